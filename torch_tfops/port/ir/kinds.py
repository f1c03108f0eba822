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
    Abs Acos Acosh Asin Asinh Atan Atanh BiasAddV1 Cast Ceil CheckNumerics ClipByValue Cos Cosh
    Cumsum Dequantize Digamma Elu EnsureShape Erf Erfc Erfinv Exp Expm1 FakeQuantWithMinMaxArgs
    FakeQuantWithMinMaxVars FakeQuantWithMinMaxVarsPerChannel Floor Identity Inv Invert IsFinite
    IsInf IsNan LRN LeakyRelu Lgamma Log Log1p LogSoftmax LogicalNot Neg OnesLike
    PlaceholderWithDefault PreventGradient QuantizeV2 ReadVariableOp Reciprocal Relu Relu6 ReverseV2
    Rint Roll Round Rsqrt Selu Sigmoid Sign Sin Sinh Snapshot Softmax Softplus Softsign Sqrt Square
    StopGradient Tan Tanh ZerosLike
    """.split()  # noqa: SIM905
)
# Elementwise, on all their inputs broadcast together.
BROADCASTING = frozenset(
    """
    Add AddN AddV2 Atan2 BitwiseAnd BitwiseOr BitwiseXor Div DivNoNan FloorDiv FloorMod Greater
    GreaterEqual Less LessEqual LogicalAnd LogicalOr Maximum Minimum Mod Mul MulNoNan Pow RealDiv
    SelectV2 SquaredDifference Sub TruncateDiv TruncateMod Xdivy Xlog1py Xlogy
    """.split()  # noqa: SIM905
)

SLICE_MASKS = ("begin_mask", "end_mask", "ellipsis_mask", "new_axis_mask", "shrink_axis_mask")
