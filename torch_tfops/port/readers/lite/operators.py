"""The operators without weights. Most are TensorFlow's ops under other names."""

import math
from typing import Any

from ...ir import DType, Op, Value
from ...ir.kinds import SLICE_MASKS
from .constants import integers, is_weight, real_values
from .grids import activated, grid_attributes
from .model import FLOAT
from .step import Step, translates

_IN_CAMEL_CASE = """
    ABS ADD_N ARG_MAX ARG_MIN ATAN2 BITCAST BITWISE_XOR BROADCAST_ARGS BROADCAST_TO BUCKETIZE CEIL
    COMPLEX_ABS COS CUMSUM DEPTH_TO_SPACE DIV ELU EQUAL EXP EXPAND_DIMS FILL FLOOR FLOOR_DIV
    FLOOR_MOD GATHER_ND GREATER GREATER_EQUAL IMAG LESS LESS_EQUAL LOG LOG_SOFTMAX
    LOGICAL_AND LOGICAL_NOT LOGICAL_OR MATRIX_DIAG MATRIX_SET_DIAG MAXIMUM MEAN MINIMUM MULTINOMIAL
    NEG NOT_EQUAL ONE_HOT PACK PAD POW RANDOM_STANDARD_NORMAL RANDOM_UNIFORM RANGE RANK REAL RELU
    RELU6 RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR REVERSE_SEQUENCE REVERSE_V2 RIGHT_SHIFT ROUND
    RSQRT SCATTER_ND SEGMENT_SUM SELECT SELECT_V2 SHAPE SIGN SIN SPACE_TO_DEPTH SPARSE_TO_DENSE
    SPLIT SPLIT_V SQRT SQUARE SQUARED_DIFFERENCE SQUEEZE SUM TANH TILE TRANSPOSE UNIQUE UNPACK
    UNSORTED_SEGMENT_MAX UNSORTED_SEGMENT_MIN UNSORTED_SEGMENT_PROD UNSORTED_SEGMENT_SUM WHERE
    ZEROS_LIKE
"""
_KINDS = {
    **{name: name.title().replace("_", "") for name in _IN_CAMEL_CASE.split()},
    **{f"REDUCE_{kind.upper()}": kind for kind in ("All", "Any", "Max", "Min", "Prod")},
    "BATCH_TO_SPACE_ND": "BatchToSpaceND",
    "DYNAMIC_UPDATE_SLICE": "LiteUpdateSlice",
    "FAKE_QUANT": "FakeQuantWithMinMaxArgs",
    "GELU": "LiteGelu",
    "L2_NORMALIZATION": "LiteL2Normalize",
    "LOCAL_RESPONSE_NORMALIZATION": "LRN",
    "LOGISTIC": "Sigmoid",
    "PADV2": "PadV2",
    "RFFT2D": "RFFT2D",
    "SPACE_TO_BATCH_ND": "SpaceToBatchND",
    "TOPK_V2": "TopKV2",
}
# The options that are attributes. A second name is TensorFlow's.
_OPTIONS = {
    **dict.fromkeys(["All", "Any", "Max", "Mean", "Min", "Prod", "Sum"], "keep_dims"),
    **dict.fromkeys(["DepthToSpace", "SpaceToDepth"], "block_size"),
    **dict.fromkeys(["OneHot", "Pack"], "axis"),
    **dict.fromkeys(
        ["ResizeBilinear", "ResizeNearestNeighbor"], "align_corners half_pixel_centers"
    ),
    **dict.fromkeys(["Split", "SplitV"], "num_splits:num_split"),
    "Bucketize": "boundaries",
    "Cumsum": "exclusive reverse",
    "FakeQuantWithMinMaxArgs": "min max num_bits narrow_range",
    "LRN": "radius:depth_radius bias alpha beta",
    "LiteGelu": "approximate",
    "ReverseSequence": "seq_dim batch_dim",
    "Squeeze": "squeeze_dims",
    "Unpack": "num axis",
}
# The attribute that holds the type of the last result. Otherwise T is that of the first input.
_RESULT_TYPES = {
    **dict.fromkeys(["ArgMax", "ArgMin"], "output_type"),
    **dict.fromkeys(["ComplexAbs", "Imag", "Real"], "Tout"),
    **dict.fromkeys(["Fill", "OneHot", "ScatterNd", "Select", "SelectV2"], "T"),
    **dict.fromkeys(["SparseToDense", "Split"], "T"),
    **dict.fromkeys(["RandomStandardNormal", "RandomUniform"], "dtype"),
    "Bitcast": "type",
    "GatherNd": "Tparams",
    "Multinomial": "output_dtype",
    "Range": "Tidx",
    "Shape": "out_type",
    "TopKV2": "index_type",
    "Unique": "out_idx",
}
_ARITHMETIC = {"ADD": "AddV2", "MUL": "Mul", "SUB": "Sub"}
# Between these ratios of scales the interpreter adds eight-bit codes in 20-bit fixed point.
_FIXED_POINT = 2**-10, 2**8


@translates(*_KINDS)
def renamed(step: Step) -> Op:
    kind = _KINDS[step.operator.kind]
    attrs: dict[str, Any] = {"T": step.tensor().held_as}
    for names in _OPTIONS.get(kind, "").split():
        attrs[names.rpartition(":")[2]] = step.option(names.partition(":")[0])
    if kind in _RESULT_TYPES:
        attrs[_RESULT_TYPES[kind]] = step.operator.outputs[-1].held_as
    if kind == "Bitcast" and (step.tensor().is_quantized or step.result.is_quantized):
        raise NotImplementedError("it is not implemented for quantized tensors")
    return step.op(kind, *step.inputs(), **attrs)


def _operand(step: Step, index: int) -> Value:
    """An array that is added or multiplied is what is left of a normalization, or a bias."""
    tensor = step.tensor(index)
    if not is_weight(tensor) or math.prod(tensor.shape) < 2:
        return step.input(index)
    role = "scale" if step.operator.kind == "MUL" else "offset"
    # The converter merges equal constants, which need not stay equal.
    return step.parameter(role, (step.operator, index), tensor.shape, lambda: real_values(tensor))


@translates(*_ARITHMETIC)
def arithmetic(step: Step) -> Value:
    kind, tensors = _ARITHMETIC[step.operator.kind], (step.tensor(0), step.tensor(1))
    operands = _operand(step, 0), _operand(step, 1)
    first, second, result = (tensor.grid for tensor in (*tensors, step.result))
    if kind == "Mul":
        step.factors = tensors
    elif first and second and result and result.dtype.name != "int16":
        scales = [first.scale, second.scale]
        if all(_FIXED_POINT[0] <= scale / result.scale < _FIXED_POINT[1] for scale in scales):
            step.is_rounded = True
            attrs = {"input_scales": scales, "subtracts": kind == "Sub"}
            return step.add("LiteAdd", *operands, **attrs, **grid_attributes(step.result))
    return step.add(kind, *operands)


@translates("RELU_0_TO_1", "RELU_N1_TO_1")
def clip(step: Step) -> Value:
    return activated(step, step.input(), step.operator.kind)


@translates("SOFTMAX")
def softmax(step: Step) -> Value:
    logits, beta = step.input(), step.option("beta")
    return step.add("Softmax", logits if beta == 1 else step.add("Mul", logits, step.number(beta)))


def padding_of(step: Step) -> str:
    return {0: "SAME", 1: "VALID"}[step.option("padding")]


@translates("AVERAGE_POOL_2D", "L2_POOL_2D", "MAX_POOL_2D")
def pool(step: Step) -> Value:
    window = {
        "ksize": [1, step.option("filter_height"), step.option("filter_width"), 1],
        "strides": [1, step.option("stride_h"), step.option("stride_w"), 1],
        "padding": padding_of(step),
    }
    if step.operator.kind == "MAX_POOL_2D":
        return step.add("MaxPool", step.input(), **window)
    step.require_reals(0)
    if step.operator.kind == "AVERAGE_POOL_2D":
        return step.add("AvgPool", step.input(), **window)
    return step.add("Sqrt", step.add("AvgPool", step.add("Square", step.input()), **window))


@translates("CONCATENATION")
def concatenate(step: Step) -> Value:
    return step.add("ConcatV2", *step.inputs(), step.literal(step.option("axis")))


@translates("MIRROR_PAD")
def mirror_pad(step: Step) -> Value:
    mode = {0: "REFLECT", 1: "SYMMETRIC"}[step.option("mode")]
    return step.add("MirrorPad", *step.inputs(), mode=mode)


def reshaped(step: Step, value: Value, shape: list[int]) -> Value:
    """The first input in a shape that is for one item, with the batch put in."""
    dtype, sizes = step.tensor().held_as, list[int | Value](shape)
    if (axis := step.batch_axis) is None:
        return step.add("Reshape", value, step.literal(shape), T=dtype)
    # A -1 would also turn a larger image into more items.
    old_axis, int32 = step.builder.batch.axes[step.tensor()], DType("int32")
    size, old, new = (
        step.size(value, old_axis),
        step.tensor().shape[old_axis],
        step.result.shape[axis],
    )
    if old != new:
        size = size if old == 1 else step.add("FloorDiv", size, step.literal(old), T=int32)
        size = size if new == 1 else step.add("Mul", size, step.literal(new), T=int32)
    sizes[axis] = size
    return step.add("Reshape", value, step.sizes(sizes), T=dtype)


@translates("RESHAPE")
def reshape(step: Step) -> Value:
    given = step.operator.optional(1)
    if not given or len(given.shape) != 1 or given.dtype.name != "int32":
        shape = step.option("new_shape") or []
        shape = [] if shape == [0] else shape  # How old files spell a scalar.
    elif (shape := integers(given)) is None:
        return step.add("Reshape", step.input(), step.input(1), T=step.tensor().held_as)
    return reshaped(step, step.input(), shape)


@translates("SLICE")
def slice_by_size(step: Step) -> Value:
    sizes = step.input(2)
    if (axis := step.batch_axis) is not None:
        sizes = step.literal(
            [-1 if i == axis else n for i, n in enumerate(integers(step.tensor(2)))]
        )
    return step.add("Slice", step.input(0), step.input(1), sizes)


@translates("STRIDED_SLICE")
def strided_slice(step: Step) -> Value:
    (input, begin, end, strides), masks = step.inputs(), {m: step.option(m) for m in SLICE_MASKS}
    if step.option("offset"):
        end = step.add("AddV2", begin, end, T=step.tensor(1).dtype)
    if step.batch_axis is not None:
        for name in ("begin_mask", "end_mask"):
            masks[name] |= 1 << step.builder.batch.axes[step.tensor()]
    return step.add("StridedSlice", input, begin, end, strides, **masks)


@translates("NON_MAX_SUPPRESSION_V4", "NON_MAX_SUPPRESSION_V5")
def suppress(step: Step) -> Op:
    """Unlike TensorFlow's, these drop a box whose overlap equals the threshold."""
    inputs, version = step.inputs(), step.operator.kind[-1]
    if version == "5" and (not step.tensor(5).is_constant or real_values(step.tensor(5)).any()):
        raise NotImplementedError("soft suppression is not implemented")
    inputs[3] = step.add("NextAfter", inputs[3], step.literal(0, FLOAT), T=FLOAT)
    return step.op(f"NonMaxSuppressionV{version}", *inputs, T=FLOAT, pad_to_max_output_size=True)
