"""Families of TensorFlow's ops."""

import re

ADDS = ("Add", "AddV2")
IDENTITIES = ("Identity", "ReadVariableOp", "Snapshot")
VARIABLES = ("VarHandleOp", "VariableV2", "Variable")
FUSED_BATCH_NORMS = ("FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3")
MATRIX_PRODUCTS = ("MatMul", "BatchMatMul", "BatchMatMulV2", "BatchMatMulV3")
GIVING_CODES = re.compile(r"Quantized\w+|QuantizeV2|QuantizeDownAndShrinkRange|Requantize")

# Their result has the shape of their first input.
SHAPE_KEEPING = frozenset(
    """
    Abs Acos Acosh AdjustContrastv2 AdjustHue AdjustSaturation Angle Asin Asinh Atan Atanh
    BatchNormWithGlobalNormalization BesselI0 BesselI0e BesselI1 BesselI1e BiasAddV1 Bucketize Cast
    Ceil CheckNumerics ClipByValue ComplexAbs Conj Cos Cosh Cumprod Cumsum CumulativeLogsumexp
    DeepCopy Dequantize Digamma Elu EnsureShape Erf Erfc Erfinv Exp Expm1 FFT FFT2D FFT3D
    FakeQuantWithMinMaxArgs FakeQuantWithMinMaxVars FakeQuantWithMinMaxVarsPerChannel Floor HSVToRGB
    IFFT IFFT2D IFFT3D Identity Imag Inv Invert IsFinite IsInf IsNan LRN LeakyRelu Lgamma Log Log1p
    LogSoftmax LogicalNot Ndtri Neg OnesLike PlaceholderWithDefault PopulationCount PreventGradient
    QuantizeV2 RGBToHSV RandomShuffle ReadVariableOp Real Reciprocal Relu Relu6 Reverse
    ReverseSequence ReverseV2 Rint Roll Round Rsqrt Selu Sigmoid Sign Sin Sinh Snapshot Softmax
    Softplus Softsign Sqrt Square StopGradient Tan Tanh TensorScatterAdd TensorScatterMax
    TensorScatterMin TensorScatterSub TensorScatterUpdate ZerosLike
    LiteCodes LiteGelu LiteHardSwish LiteInput LiteL2Normalize LiteLookUp LiteReals LiteRound
    LiteRoundRows LiteSingle LiteUpdateSlice
    """.split()  # noqa: SIM905
)
# Elementwise, on all their inputs broadcast together.
BROADCASTING = frozenset(
    """
    Add AddN AddV2 Atan2 BitwiseAnd BitwiseOr BitwiseXor Complex Div DivNoNan FloorDiv FloorMod
    Greater GreaterEqual Igamma Igammac LeftShift Less LessEqual LogicalAnd LogicalOr Maximum
    Minimum Mod Mul MulNoNan NextAfter Polygamma Pow RealDiv RightShift SelectV2 SquaredDifference
    Sub TruncateDiv TruncateMod Xdivy Xlog1py Xlogy Zeta LiteAdd
    """.split()  # noqa: SIM905
)
# They draw from torch's generator, so each run of one gives another result.
RANDOM = frozenset(
    """
    Multinomial ParameterizedTruncatedNormal RandomGamma RandomPoisson RandomPoissonV2 RandomShuffle
    RandomStandardNormal RandomUniform RandomUniformInt StatelessMultinomial StatelessRandomBinomial
    StatelessRandomGammaV2 StatelessRandomGammaV3 StatelessRandomNormal StatelessRandomNormalV2
    StatelessRandomPoisson StatelessRandomUniform StatelessRandomUniformFullInt
    StatelessRandomUniformFullIntV2 StatelessRandomUniformInt StatelessRandomUniformIntV2
    StatelessRandomUniformV2 StatelessShuffle StatelessTruncatedNormal StatelessTruncatedNormalV2
    TruncatedNormal
    """.split()  # noqa: SIM905
)

SLICE_MASKS = ("begin_mask", "end_mask", "ellipsis_mask", "new_axis_mask", "shrink_axis_mask")
