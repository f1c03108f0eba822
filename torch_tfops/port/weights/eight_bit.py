"""Finds the filters, matrices and biases of eight-bit ops."""

import math
from collections.abc import Collection, Iterable

from ..ir import DType, Op, Value, origin
from .uses import any_in, uses

# The ends of the range of the input at position i are at 2 * i + 2 and 2 * i + 3.
_WEIGHT_INPUTS: dict[str, Collection[int]] = {
    **dict.fromkeys(["QuantizedConv2D", "QuantizedBiasAdd"], (1,)),
    # A folded batch norm is a product and a sum.
    **dict.fromkeys(["QuantizedMatMul", "QuantizedMul", "QuantizedAdd"], (0, 1)),
}
# Within these, float32 tells any two codes apart.
_SMALLEST_STEP, _FARTHEST_ZERO = 1e-30, 2**16


def is_quantized_as_weight(found: Iterable[tuple[Op, int]]) -> bool:
    """Whether a float array with these uses is made into the codes of a weight."""
    quantizers = (user for user, position in found if (user.kind, position) == ("QuantizeV2", 0))
    return any(any_in(_WEIGHT_INPUTS, uses(quantizer)) for quantizer in quantizers)


def code_scale(constant: Op) -> tuple[float, int] | None:
    """The step and the code of zero, if it is codes that serve only as a weight with one range."""
    ranges = set()
    for user, position in uses(constant) if constant.dtype == DType("quint8") else ():
        if position not in _WEIGHT_INPUTS.get(user.kind, ()) or len(user.inputs) != 6:
            return None
        ranges.add(tuple(map(_number, user.inputs[2 * position + 2 :][:2])))
    if len(ranges) != 1:
        return None
    ((low, high),) = ranges
    step = (high - low) / 255
    if not _SMALLEST_STEP < step < math.inf or abs(low / step) > _FARTHEST_ZERO:
        return None
    return step, math.floor(0.5 - low / step)


def _number(value: Value) -> float:
    """NaN unless it is a constant scalar."""
    constant = origin(value).constant
    is_number = constant and constant.shape == [] and constant.dtype.is_float
    return float(constant.read(True)) if constant and is_number else math.nan
