"""Follows the batch through a graph that was converted for one item.

A tensor has a batch axis if, for several items, it is to be their tensors joined along that axis.
A rule gives the axis of an operator's results, or None if the operator would mix or drop items.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from .constants import integers
from .model import Operator, Subgraph, Tensor

Axes = Mapping[Tensor, int]
_Rule = Callable[[Operator, Axes], int | None]
_RULES: dict[str, _Rule] = {}

_ELEMENTWISE = """
    ABS ADD ADD_N ATAN2 BITWISE_XOR BUCKETIZE CAST CEIL COMPLEX_ABS COS DEQUANTIZE DIV ELU EQUAL EXP
    FAKE_QUANT FLOOR FLOOR_DIV FLOOR_MOD GELU GREATER GREATER_EQUAL HARD_SWISH IMAG LEAKY_RELU LESS
    LESS_EQUAL LOG LOGICAL_AND LOGICAL_NOT LOGICAL_OR LOGISTIC MAXIMUM MINIMUM MUL NEG NOT_EQUAL POW
    PRELU QUANTIZE REAL RELU RELU6 RELU_0_TO_1 RELU_N1_TO_1 RIGHT_SHIFT ROUND RSQRT SELECT SELECT_V2
    SIGN SIN SQRT SQUARE SQUARED_DIFFERENCE SUB TANH ZEROS_LIKE
"""
_ON_IMAGES = """
    AVERAGE_POOL_2D BATCH_TO_SPACE_ND CONV_2D CONV_3D Convolution2DTransposeBias DEPTH_TO_SPACE
    DEPTHWISE_CONV_2D L2_POOL_2D LOCAL_RESPONSE_NORMALIZATION LSTM MAX_POOL_2D RESIZE_BILINEAR
    RESIZE_NEAREST_NEIGHBOR SPACE_TO_BATCH_ND SPACE_TO_DEPTH
"""
# They may stand between SPACE_TO_BATCH_ND and its inverse, where the items are interleaved.
_IN_ANY_ORDER = ("BATCH_TO_SPACE_ND", "CONV_2D", "DEPTHWISE_CONV_2D")


class Batch:
    """The batch axes of the tensors that have one."""

    def __init__(self) -> None:
        self.axes: dict[Tensor, int] = {}
        self._interleaved: set[Tensor] = set()

    def start_at(self, subgraph: Subgraph) -> None:
        """A graph whose batch is declared free looks after it, unless a reshape fixes it again."""
        is_fixed = any(map(_fixes_size, subgraph.operators))
        for input in subgraph.inputs:
            if len(input.shape) > 1 and input.shape[0] == 1:
                is_only_free_size = -1 not in input.signature[1:]
                if input.signature[0] == 1 or (is_fixed and is_only_free_size):
                    self.axes[input] = 0

    def follow(self, operator: Operator) -> bool:
        """Notes the axes of its results. False if it can take only one item."""
        batched = [tensor for tensor in operator.inputs if tensor and tensor in self.axes]
        if not batched or operator.kind in ("RANK", "SHAPE"):
            return True
        is_interleaved = not self._interleaved.isdisjoint(batched)
        if is_interleaved and operator.kind not in _IN_ANY_ORDER:
            return False
        try:
            axis = _RULES[operator.kind](operator, self.axes)
            # A custom op's results may have no declared shapes.
            declared = operator.outputs if operator.custom_options is None else ()
            if axis is None or any(result.shape[axis] < 1 for result in declared):
                return False
        except (LookupError, TypeError, ValueError, ZeroDivisionError):
            return False  # There is no rule, or it needs what is known only when the model runs.
        if operator.kind == "BATCH_TO_SPACE_ND":
            if not is_interleaved:
                return False
        elif is_interleaved or operator.kind == "SPACE_TO_BATCH_ND":
            self._interleaved.update(operator.outputs)
        self.axes |= dict.fromkeys(operator.outputs, axis)
        return True


def _fixes_size(operator: Operator) -> bool:
    shape = integers(operator.optional(1)) if operator.kind == "RESHAPE" else None
    return isinstance(shape, list) and -1 not in shape and -1 in operator.input().signature


def _rule(kinds: str) -> Callable[[_Rule], _Rule]:
    def register(rule: _Rule) -> _Rule:
        _RULES.update(dict.fromkeys(kinds.split(), rule))
        return rule

    return register


def _only(operator: Operator, axes: Axes, index: int = 0) -> int:
    """The axis of the one input that may have one."""
    (position,) = (i for i, tensor in enumerate(operator.inputs) if tensor in axes)
    return {position: axes[operator.input(position)]}[index]


def _listed(numbers: Any, rank: int) -> list[int]:
    return [number % rank for number in (numbers if isinstance(numbers, list) else [numbers])]


def _without(axis: int, removed: Sequence[int]) -> int | None:
    return None if axis in removed else axis - sum(other < axis for other in set(removed))


def _rank(operator: Operator, index: int = 0) -> int:
    return len(operator.input(index).shape)


@_rule(_ELEMENTWISE)
def _broadcast(operator: Operator, axes: Axes) -> int | None:
    tensors, result = list(filter(None, operator.inputs)), operator.outputs[0].shape
    (axis,) = {axes[tensor] - len(tensor.shape) for tensor in tensors if tensor in axes}
    for tensor in tensors:
        size = tensor.shape[axis] if len(tensor.shape) >= -axis else 1
        if size != (result[axis] if tensor in axes else 1):
            return None
    is_by_rows = operator.kind == "SELECT" and 0 < _rank(operator) < len(result)
    return None if is_by_rows else axis + len(result)


_rule(_ON_IMAGES)(lambda operator, axes: None if _only(operator, axes) else 0)
_rule("TRANSPOSE_CONV CONV_3D_TRANSPOSE")(lambda op, axes: None if _only(op, axes, 2) else 0)
_rule("EMBEDDING_LOOKUP")(_only)


@_rule("TFLite_Detection_PostProcess")
def _detection(operator: Operator, axes: Axes) -> int | None:
    return 0 if list(map(axes.get, map(operator.input, range(3)))) == [0, 0, None] else None


@_rule("UNIDIRECTIONAL_SEQUENCE_LSTM")
def _sequences(operator: Operator, axes: Axes) -> int | None:
    return axis if (axis := _only(operator, axes)) == operator.option("time_major") else None


@_rule("L2_NORMALIZATION LOG_SOFTMAX SOFTMAX TOPK_V2 RFFT2D")
def _on_last_axes(operator: Operator, axes: Axes) -> int | None:
    axis, used = _only(operator, axes), 2 if operator.kind == "RFFT2D" else 1
    return axis if axis < _rank(operator) - used else None


@_rule("RESHAPE FULLY_CONNECTED")
def _reshape(operator: Operator, axes: Axes) -> int | None:
    """The first axis that has as many elements before it."""
    axis, old, new = _only(operator, axes), operator.input().shape, operator.outputs[0].shape
    if operator.kind == "FULLY_CONNECTED":
        if operator.option("keep_num_dims"):
            return axis if axis < len(old) - 1 else None
        new = new[:-1]
    elif ((shape := operator.optional(1)) and not shape.is_constant) or math.prod(old) != math.prod(
        new
    ):
        return None
    return [math.prod(new[:end]) for end in range(len(new))].index(math.prod(old[:axis]))


@_rule("ARG_MAX ARG_MIN MEAN REDUCE_ALL REDUCE_ANY REDUCE_MAX REDUCE_MIN REDUCE_PROD SUM")
@_rule("CUMSUM REVERSE_V2")
def _along_axes(operator: Operator, axes: Axes) -> int | None:
    axis, used = _only(operator, axes), _listed(integers(operator.input(1)), _rank(operator))
    keeps_rank = len(operator.outputs[0].shape) == _rank(operator)
    return axis if keeps_rank and axis not in used else _without(axis, used)


@_rule("SQUEEZE")
def _squeeze(operator: Operator, axes: Axes) -> int | None:
    shape = operator.input().shape
    removed = operator.option("squeeze_dims") or [i for i, size in enumerate(shape) if size == 1]
    return _without(_only(operator, axes), _listed(removed, len(shape)))


@_rule("UNPACK")
def _unpack(operator: Operator, axes: Axes) -> int | None:
    return _without(_only(operator, axes), _listed(operator.option("axis"), _rank(operator)))


@_rule("EXPAND_DIMS")
def _expand(operator: Operator, axes: Axes) -> int | None:
    axis, (new,) = _only(operator, axes), _listed(integers(operator.input(1)), _rank(operator) + 1)
    return axis + (new <= axis)


@_rule("CONCATENATION PACK")
def _join(operator: Operator, axes: Axes) -> int | None:
    (axis,) = {axes[tensor] for tensor in operator.inputs if tensor}
    (joined,) = _listed(operator.option("axis"), len(operator.outputs[0].shape))
    return axis + (joined <= axis) if operator.kind == "PACK" else None if joined == axis else axis


@_rule("SPLIT SPLIT_V")
def _split(operator: Operator, axes: Axes) -> int | None:
    data, position = (1, 0) if operator.kind == "SPLIT" else (0, 2)
    axis = _only(operator, axes, data)
    split = _listed(integers(operator.input(position)), _rank(operator, data))
    return None if axis in split else axis


@_rule("TRANSPOSE")
def _transpose(operator: Operator, axes: Axes) -> int | None:
    return _listed(integers(operator.input(1)), _rank(operator)).index(_only(operator, axes))


@_rule("MIRROR_PAD PAD PADV2 SLICE TILE")
def _keeping_axis(operator: Operator, axes: Axes) -> int | None:
    axis = _only(operator, axes)
    is_known = all(tensor.is_constant for tensor in operator.inputs[1:] if tensor)
    is_whole = operator.input().shape[axis] == operator.outputs[0].shape[axis]
    return axis if is_known and is_whole else None


@_rule("STRIDED_SLICE")
def _strided_slice(operator: Operator, axes: Axes) -> int | None:
    axis, strides = _only(operator, axes), integers(operator.input(3))
    moves = operator.option("ellipsis_mask") | operator.option("new_axis_mask")
    if moves & ((2 << axis) - 1) or strides[axis] != 1 or integers(operator.input(1)) is None:
        return None
    shrunk = [i for i in range(axis + 1) if operator.option("shrink_axis_mask") >> i & 1]
    if (found := _without(axis, shrunk)) is None or integers(operator.input(2)) is None:
        return None
    return found if operator.input().shape[axis] == operator.outputs[0].shape[found] else None


@_rule("GATHER")
def _gather(operator: Operator, axes: Axes) -> int | None:
    table, indices = operator.input(0), operator.input(1)
    (gathered,) = _listed(operator.option("axis"), len(table.shape))
    if operator.option("batch_dims"):
        return 0 if axes[table] == axes[indices] == 0 else None
    if indices in axes:
        return gathered + _only(operator, axes, 1)
    axis = axes[table]
    return None if axis == gathered else axis + (len(indices.shape) - 1) * (axis > gathered)


@_rule("BATCH_MATMUL")
def _product(operator: Operator, axes: Axes) -> int | None:
    axis, rank = _broadcast(operator, axes), len(operator.outputs[0].shape)
    return axis if axis is not None and axis < rank - 2 else None
