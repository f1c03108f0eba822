"""FakeQuantWithMinMaxArgs, FakeQuantWithMinMaxVars and FakeQuantWithMinMaxVarsPerChannel."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from .._arguments import (
    FLOATS,
    Array,
    Scalar,
    check_tensor,
    flag,
    integer,
    range_end,
    real,
    tensor_for,
)
from .._eager import EagerFunction
from .._function import NativeFunction, is_eager_cpu
from .._layout import is_channels_last
from .._portable import widened
from .._signatures import public


@public()
def fake_quant_with_min_max_vars(
    inputs: Tensor,
    min: Scalar,
    max: Scalar,
    num_bits: int = 8,
    narrow_range: bool = False,
    name: str | None = None,
) -> Tensor:
    """Round to a few evenly spaced levels, bit for bit as ``tf.quantization``'s op does in float32.

    The range first moves so that 0 is one of its levels. The gradient ignores the rounding: inside
    the range it goes to ``inputs``, and outside it to the nearer of ``min`` and ``max``. A range of
    (0, 0) is unset: it gives zeros, and passes the whole gradient to ``inputs``.

    Args:
        inputs: Floats of any shape. The levels are those of float32 for every dtype.
        min: The least value, a scalar.
        max: The greatest value, a scalar.
        num_bits: From 2 to 16. There are ``2 ** num_bits`` levels.
        narrow_range: Whether there is one level fewer.

    >>> fake_quant_with_min_max_vars(torch.tensor([-1.0, 0.4, 1.6, 9.0]), 0, 3, num_bits=2)
    tensor([0., 0., 2., 3.])
    """
    op = "fake_quant_with_min_max_vars"
    ends = _scalar_range(op, inputs, min, max)
    return _fake_quant(inputs, *ends, *_levels(op, num_bits, narrow_range), divides=True)


@public()
def fake_quant_with_min_max_args(
    inputs: Tensor,
    min: float = -6,
    max: float = 6,
    num_bits: int = 8,
    narrow_range: bool = False,
    name: str | None = None,
) -> Tensor:
    """`fake_quant_with_min_max_vars` for a fixed range. Some ties round the other way."""
    op = "fake_quant_with_min_max_args"
    ends = _scalar_range(op, inputs, real(op, "min", min), real(op, "max", max))
    return _fake_quant(inputs, *ends, *_levels(op, num_bits, narrow_range), divides=False)


@public()
def fake_quant_with_min_max_vars_per_channel(
    inputs: Tensor,
    min: Sequence[float] | Array,
    max: Sequence[float] | Array,
    num_bits: int = 8,
    narrow_range: bool = False,
    name: str | None = None,
) -> Tensor:
    """`fake_quant_with_min_max_vars` with one range for each position of the last axis.

    >>> fake_quant_with_min_max_vars_per_channel(torch.tensor([1.4, 1.4]), [0, 0], [3, 6], 2)
    tensor([1., 2.])
    """
    op = "fake_quant_with_min_max_vars_per_channel"
    check_tensor(op, "inputs", inputs, None, FLOATS)
    ends = []
    for argument, given in (("min", min), ("max", max)):
        end = tensor_for(op, argument, given, torch.float32, (), "inputs", inputs)
        if end.shape != inputs.shape[-1:]:
            raise ValueError(
                f"{op}: {argument} must have the last size of inputs, whose shape is "
                f"{list(inputs.shape)}, got {end.shape[0]}"
            )
        ends.append(end.float())
    if not isinstance(min, Tensor) and not isinstance(max, Tensor):
        for low, high in zip(min, max, strict=True):  # type: ignore[arg-type]
            _check_range(op, float(low), float(high))
    return _fake_quant(inputs, ends[0], ends[1], *_levels(op, num_bits, narrow_range), False)


def _check_range(op: str, low: float, high: float) -> None:
    if not (-math.inf < low < high < math.inf or low == high == 0):
        raise ValueError(f"{op}: min must be below max, and both finite, got {low} and {high}")


def _scalar_range(op: str, inputs: Tensor, min: Scalar, max: Scalar) -> tuple[Tensor, Tensor]:
    """Tensors' values are not checked: a learned range may pass through any, as in TensorFlow."""
    check_tensor(op, "inputs", inputs, None, FLOATS)
    low = range_end(op, "min", min, "inputs", inputs)
    high = range_end(op, "max", max, "inputs", inputs)
    if not isinstance(low, Tensor) and not isinstance(high, Tensor):
        _check_range(op, low, high)

    def as_tensor(end: float | Tensor) -> Tensor:
        if isinstance(end, Tensor):
            return end.to(inputs.device, torch.float32)
        return inputs.new_full((), end, dtype=torch.float32)

    return as_tensor(low), as_tensor(high)


def _levels(op: str, num_bits: int, narrow_range: bool) -> tuple[int, int]:
    """The numbers of the first level and the last."""
    if (bits := integer(op, "num_bits", num_bits, 2)) > 16:
        raise ValueError(f"{op}: num_bits must be from 2 to 16, got {bits}")
    return int(flag(op, "narrow_range", narrow_range)), 2**bits - 1


def _fake_quant(
    inputs: Tensor, low: Tensor, high: Tensor, first: int, last: int, divides: bool
) -> Tensor:
    if low.ndim == 0 and inputs.ndim > 3 and is_channels_last(inputs):
        rounded = _fake_quant(inputs.movedim(1, -1).flatten(1), low, high, first, last, divides)
        return rounded.view(inputs.movedim(1, -1).shape).movedim(-1, 1)
    is_native = inputs.dtype is torch.float32 and is_eager_cpu(inputs, low, high)
    return (_FakeQuant.call if is_native else _composed)(inputs, low, high, first, last, divides)


def _composed(
    inputs: Tensor, low: Tensor, high: Tensor, first: int, last: int, divides: bool
) -> Tensor:
    """Every step rounds as in csrc/cpu/fake_quant.cpp."""
    wide, least, greatest = widened(inputs), low.detach(), high.detach()
    unset = (least == 0) & (greatest == 0)
    width = (greatest - least).masked_fill(unset, 1)
    steps = torch.full_like(width, last - first)  # torch would multiply by a number's reciprocal.
    step, inverse = width / steps, steps / width
    level = (first - least / step).clamp(first, last)
    level = level.floor() + (level - level.floor() >= 0.5)
    start, end = (first - level) * step, (last - level) * step

    shifted = wide.detach().minimum(end).maximum(start) - start
    levels = (shifted / step if divides else shifted * inverse) - (0.5 - start * inverse).floor()
    value = ((levels + 0.5).floor() * step).masked_fill(unset, 0)

    below = wide < start.masked_fill(unset, -math.inf)
    above = wide > end.masked_fill(unset, math.inf)
    followed = torch.where(below, low, torch.where(above, high, wide))
    return (value - (followed.detach() - followed).nan_to_num()).to(inputs.dtype).contiguous()


_ARGUMENTS = "Tensor inputs, Tensor min, Tensor max, int first, int last, bool divides"


class _FakeQuantGradient(NativeFunction):
    schema = f"fake_quant_backward(Tensor grad, {_ARGUMENTS}) -> (Tensor, Tensor, Tensor)"
    differentiable = False
    per_image = ()

    @staticmethod
    def fake(grad: Tensor, *args: Tensor) -> tuple[Tensor, ...]:
        return tuple(tensor.new_empty(tensor.shape) for tensor in args[:3])


class _FakeQuant(EagerFunction):
    schema = f"fake_quant({_ARGUMENTS}) -> Tensor"
    composed = staticmethod(_composed)
    gradient = _FakeQuantGradient
    per_image = ()

    @staticmethod
    def fake(inputs: Tensor, *args: object) -> Tensor:
        return inputs.new_empty(inputs.shape)
