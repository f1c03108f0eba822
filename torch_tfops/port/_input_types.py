"""The dtype of a tensor at which a graph is cut. A GraphDef states it only on the nodes around."""

from typing import Any

from .converters.node import is_built_in
from .ir import DType, Op, Value
from .ir.kinds import RANDOM

_FLOAT, _BOOL, _INT32, _INT64 = map(DType, ("float", "bool", "int32", "int64"))
_AXES = ("", "2D", "3D")

# The type of each of an op's first inputs: an attribute's name or a type. None leaves it open.
# Of the other ops, the first input has the type T.
_INPUTS: dict[str, tuple[str | DType | None, ...]] = {
    **dict.fromkeys(["Gather", "GatherV2", "GatherNd"], ("Tparams", "Tindices")),
    **dict.fromkeys(["Select", "SelectV2"], (_BOOL, "T", "T")),
    **dict.fromkeys(["LogicalAnd", "LogicalOr"], (_BOOL, _BOOL)),
    **dict.fromkeys(["LogicalNot", "All", "Any", "Assert"], (_BOOL,)),
    **dict.fromkeys(["ExtractGlimpse", "ExtractGlimpseV2"], (_FLOAT, None, _FLOAT)),
    **dict.fromkeys(["Fill", "Split", "Concat"], (None, "T")),
    **dict.fromkeys(["ReadVariableOp", "PlaceholderWithDefault"], ("dtype",)),
    **dict.fromkeys(["FusedBatchNormV2", "FusedBatchNormV3"], ("T", *["U"] * 4)),
    **{
        op: (_FLOAT,) * 3
        for form in ("Args", "Vars", "VarsPerChannel")
        for op in ("QuantizeV2", f"FakeQuantWithMinMax{form}")
    },
    **dict.fromkeys(
        ["QuantizedAdd", "QuantizedBiasAdd", "QuantizedMatMul", "QuantizedMul"],
        ("T1", "T2", *[_FLOAT] * 4),
    ),
    **dict.fromkeys(
        ["QuantizedRelu", "QuantizedRelu6", "QuantizeDownAndShrinkRange", "RequantizationRange"],
        ("Tinput", _FLOAT, _FLOAT),
    ),
    **dict.fromkeys(
        ["QuantizedAvgPool", "QuantizedInstanceNorm", "QuantizedMaxPool"], ("T", _FLOAT, _FLOAT)
    ),
    **{f"QuantizeAndDequantizeV{version}": ("T",) * 3 for version in (2, 3, 4)},
    "QuantizedConv2D": ("Tinput", "Tfilter", *[_FLOAT] * 4),
    "QuantizedReshape": ("T", None, _FLOAT, _FLOAT),
    "Requantize": ("Tinput", *[_FLOAT] * 4),
    **dict.fromkeys(RANDOM, ()),
    **dict.fromkeys(["Multinomial", "RandomShuffle"], ("T",)),
    **dict.fromkeys(["StatelessMultinomial", "StatelessShuffle"], ("T",)),
    **dict.fromkeys(
        ["StatelessRandomGetKeyCounter", "StatelessRandomGetKeyCounterAlg"], ("Tseed",)
    ),
    **{f"{kind}{axes}": ("Tcomplex",) for kind in ("FFT", "IFFT", "IRFFT") for axes in _AXES},
    **{f"RFFT{axes}": ("Treal",) for axes in _AXES},
    **{f"NonMaxSuppressionV{version}": ("T", "T") for version in (2, 3, 4, 5)},
    **dict.fromkeys(["NonMaxSuppression", "NonMaxSuppressionWithOverlaps"], (_FLOAT, _FLOAT)),
    **dict.fromkeys(["AdjustContrastv2", "AdjustHue", "AdjustSaturation"], ("T", _FLOAT)),
    **{f"ImageProjectiveTransformV{version}": ("dtype", _FLOAT) for version in (2, 3)},
    **dict.fromkeys(["BlockLSTM", "BlockLSTMV2"], (_INT64, *["T"] * 8)),
    **dict.fromkeys(["CudnnRNN", "CudnnRNNV2", "CudnnRNNV3"], (*["T"] * 4, _INT32)),
    **dict.fromkeys(["CudnnRNNCanonicalToParams", "CudnnRNNCanonicalToParamsV2"], ()),
    **dict.fromkeys(["CTCGreedyDecoder", "DynamicPartition"], ("T", _INT32)),
    **dict.fromkeys(["InTopK", "InTopKV2"], (_FLOAT, "T")),
    **dict.fromkeys(["MatrixSetDiag", "MatrixSetDiagV2", "MatrixSetDiagV3"], ("T", "T")),
    **dict.fromkeys(["HistogramFixedWidth", "LinSpace", "MatrixSolveLs"], ("T", "T")),
    **{f"SparseTensorDense{kind}": ("Tindices", "T", None, "T") for kind in ("Add", "MatMul")},
    **{
        f"{family}{kind}": ("T", "Tindices", *["T"] * (family == "TensorScatter"))
        for family in ("Segment", "TensorScatter", "UnsortedSegment")
        for kind in ("Add", "Max", "Mean", "Min", "Prod", "Sub", "Sum", "Update")
    },
    "Bincount": (_INT32, None, "T"),
    "CombinedNonMaxSuppression": (_FLOAT, _FLOAT),
    "Conv3DBackpropInputV2": (None, "T", "T"),
    "DenseBincount": ("Tidx", None, "T"),
    "Empty": (),
    "ReverseSequence": ("T", "Tlen"),
    "ScaleAndTranslate": ("T", None, _FLOAT, _FLOAT),
    "ScatterNd": ("Tindices", "T"),
    "SparseSoftmaxCrossEntropyWithLogits": ("T", "Tlabels"),
    "SparseToDense": ("Tindices", None, "T", "T"),
    "UnravelIndex": ("Tidx", "Tidx"),
    "BatchMatMulV3": ("Ta", "Tb"),
    "Cast": ("SrcT",),
    "Conv2DBackpropInput": (None, "T", "T"),
    "CropAndResize": ("T", _FLOAT),
    "Dequantize": ("T", _FLOAT, _FLOAT),
    "FusedPadConv2D": ("T", None, "T"),
    "FusedResizeAndPadConv2D": ("T", None, None, "T"),
    "OneHot": ("TI", None, "T", "T"),
    "PadV2": ("T", None, "T"),
    "QuantizedResizeBilinear": ("T", None, _FLOAT, _FLOAT),
    "Range": ("Tidx",) * 3,
    "ResourceGather": ("dtype", "Tindices"),
}
_ALL_OF_TYPE_T = """
    AccumulateNV2 Add AddN AddV2 ApproximateEqual Atan2 BatchMatMul BatchMatMulV2
    BatchNormWithGlobalNormalization Betainc BiasAdd BiasAddV1 BitwiseAnd BitwiseOr BitwiseXor
    ClipByValue Complex Conv2D Conv3D Cross DepthwiseConv2dNative Dilation2D Div DivNoNan Einsum
    Equal FloorDiv FloorMod FusedBatchNorm GRUBlockCell Greater GreaterEqual IdentityN Igamma
    Igammac LSTMBlockCell LeftShift Less LessEqual ListDiff LowerBound MatMul MatrixSolve
    MatrixTriangularSolve Maximum Minimum Mod Mul MulNoNan NextAfter NotEqual Pack ParallelConcat
    Polygamma Pow RealDiv RightShift ShapeN SoftmaxCrossEntropyWithLogits SquaredDifference Sub
    TruncateDiv TruncateMod UpperBound Xdivy Xlog1py Xlogy Zeta
""".split()  # noqa: SIM905
# A SavedModel leaves out an attribute that has its default value.
_FLOAT_BY_DEFAULT = """
    AdjustContrastv2 AdjustHue AdjustSaturation CTCGreedyDecoder Complex HSVToRGB LRN LeakyRelu
    MaxPool MaxPoolV2 NextAfter NonMaxSuppressionV2 NonMaxSuppressionV3 NonMaxSuppressionV4
    NonMaxSuppressionV5 RFFT RFFT2D RFFT3D RGBToHSV
""".split()  # noqa: SIM905
# For a tensor that the ops after it only read as a size, or that is itself an output.
_OUTPUT_ATTRIBUTES = ("DstT", "out_type", "output_type", "dtype")


def _input_rule(op: Op, position: int) -> str | DType | None:
    kind = op.kind
    if kind in _ALL_OF_TYPE_T or (kind == "Concat" and position):
        return "T"
    if kind == "QuantizedConcat" and position:
        return "T" if position <= len(op.inputs) // 3 else _FLOAT
    if kind == "ConcatV2":
        return "T" if position < len(op.inputs) - 1 else None
    if kind in ("DynamicStitch", "ParallelDynamicStitch"):
        return "T" if 2 * position >= len(op.inputs) else _INT32
    rules = _INPUTS.get(kind, ("T",) if is_built_in(kind) else ())
    return rules[position] if position < len(rules) else None


def _input_type(op: Op, position: int) -> DType | None:
    rule = _input_rule(op, position)
    if not isinstance(rule, str):
        return rule
    if rule not in op.attrs:
        return _FLOAT if op.kind in _FLOAT_BY_DEFAULT else None
    found = next(iter((op.attr(rule, list) or [])[position:]), op.attrs[rule])
    return found if isinstance(found, DType) else None


def _type_of(value: Value) -> DType | None:
    values = [value]
    for used in values:
        for user, position in used.uses:
            dtype = _input_type(user, position)
            if dtype and dtype.name not in ("invalid", "resource"):
                return dtype
            if user.kind == "Identity" and not position and user.output() is not value:
                values.append(user.output())
    op = value.op
    names = _OUTPUT_ATTRIBUTES if is_built_in(op.kind) and not value.index else ()
    found = (op.attr(name, DType) for name in (("T",) if op.kind == "Identity" else names))
    return next(filter(None, found), None)


def input_attributes(value: Value) -> dict[str, Any]:
    """Those of a placeholder that would stand for the tensor."""
    is_input = value.op.kind in ("Placeholder", "PlaceholderWithDefault")
    attrs = dict(value.op.attrs) if is_input else {}
    if "dtype" not in attrs and (dtype := _type_of(value)):
        attrs["dtype"] = dtype
    return attrs
