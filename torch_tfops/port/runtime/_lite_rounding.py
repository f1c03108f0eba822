"""How the Lite interpreter's default kernels round.

A quantized tensor is held as the real numbers that its codes stand for. Gradients pass straight
through the rounding, except where a value is clipped.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from ._codes import ratio, round_away
from ._module import straight_through

__all__ = ["lite_add", "lite_codes", "lite_input", "lite_look_up", "lite_round", "lite_round_rows"]

_TIE = 0.5 + 2**-13  # An average that is exactly halfway may have come out just short of it.
_SMALLEST_MULTIPLIER = 1e-20


def _single(number: float) -> float:
    """The nearest float32, in arithmetic that the compiler can follow."""
    unit = 2.0 ** (math.floor(math.log2(number)) - 23)
    return round(number / unit) * unit


def _wide(values: Tensor) -> Tensor:
    return values.detach().to(torch.promote_types(values.dtype, torch.float32))


def _on_grid(
    steps: Tensor, reals: Tensor, scale: float, zero_point: int, dtype: torch.dtype
) -> Tensor:
    """Whole steps from the zero point as real numbers, with the gradient of ``reals``."""
    low, high = torch.iinfo(dtype).min - zero_point, torch.iinfo(dtype).max - zero_point
    values = (steps.clamp(low, high) * scale).to(reals.dtype)
    return straight_through(values, reals.clamp((low - 1) * scale, (high + 1) * scale))


def lite_round(
    input: Tensor,
    scale: float,
    zero_point: int,
    dtype: torch.dtype,
    multipliers: Tensor | float | None = None,
    *,
    ties: str = "even",
) -> Tensor:
    """The nearest values that codes of ``dtype`` stand for.

    A kernel has a sum of products as an integer, which ``multipliers`` turn into steps. Finding
    that integer again removes the float sum's error, and so decides the close cases alike.
    ``ties`` go to the ``"even"`` step, ``"up"``, or ``"away"`` from the code 0.
    """
    steps = _wide(input) * _single(1 / _single(scale))
    if isinstance(multipliers, Tensor):
        multipliers = _wide(multipliers).clamp(min=_SMALLEST_MULTIPLIER)
    elif multipliers is not None:
        multipliers = max(multipliers, _SMALLEST_MULTIPLIER)
    if multipliers is not None:
        steps = (steps / multipliers).round() * multipliers
    if ties == "away":
        codes = steps + zero_point
        steps = (codes + codes.sign() * _TIE).trunc() - zero_point
    else:
        steps = (steps + _TIE).floor() if ties == "up" else steps.round()
    return _on_grid(steps, input, scale, zero_point, dtype)


def lite_add(
    first: Tensor,
    second: Tensor,
    input_scales: Sequence[float],
    scale: float,
    zero_point: int,
    dtype: torch.dtype,
    *,
    subtracts: bool = False,
) -> Tensor:
    """The sum of two eight-bit tensors, whose ratios of scales the kernel keeps to 21 bits."""
    ratios = [_single(own / _single(scale)) for own in input_scales]
    shift = 20 - math.floor(math.log2(max(ratios)))
    a, b = (
        (_wide(term) / own).round().int() * round(factor * 2**shift)
        for term, own, factor in zip((first, second), input_scales, ratios, strict=True)
    )
    steps = ((a - b if subtracts else a + b) + 2 ** (shift - 1)) >> shift
    reals = first - second if subtracts else first + second
    return _on_grid(steps.float(), reals, scale, zero_point, dtype)


def lite_codes(input: Tensor, scale: float, zero_point: int) -> Tensor:
    """The codes of values that are on their grid, as floats."""
    return (_wide(input) / scale).round() + zero_point


def lite_look_up(result: Tensor, input: Tensor, table: Tensor, scale: float, first: int) -> Tensor:
    """The table's values for the input's steps from ``first`` on, with the result's gradient."""
    places = lite_codes(input, scale, -first).long().clamp(0, table.shape[0] - 1)
    return straight_through(table[places], result)


def lite_input(
    input: Tensor, name: str, scale: float, zero_point: int, dtype: torch.dtype, floats: torch.dtype
) -> Tensor:
    """Integers are a quantized input's codes, and floats are the real numbers."""
    if input.is_floating_point():
        return lite_round(input.to(floats), scale, zero_point, dtype)
    if input.dtype is not dtype:
        limits = torch.iinfo(dtype)
        # The other narrow types are surely codes of another kind, such as an image's bytes.
        is_wide = input.dtype in (torch.int32, torch.int64)
        if not is_wide or ((input < limits.min) | (input > limits.max)).any():
            raise TypeError(
                f"input {name!r} must be {dtype} codes, or the floats that they stand for, "
                f"(code - {zero_point}) * {scale}. Got {input.dtype} values that are neither."
            )
    return ((input.float() - zero_point) * scale).to(floats)


def lite_round_rows(input: Tensor, axes: int, *, symmetric: bool = False) -> Tensor:
    """Dynamic-range quantization: each slice of the last ``axes`` gets 8 bits over its range."""
    values, last = _wide(input), tuple(range(-axes, 0))
    if symmetric:
        width = values.abs().amax(last, keepdim=True)
        factor = ratio(127, width.where(width > 0, 1))
        steps = round_away(values * factor)
    else:
        low = values.amin(last, keepdim=True).clamp(max=0)
        width = values.amax(last, keepdim=True).clamp(min=0) - low
        factor = ratio(255, width.where(width > 0, 1))
        lowest = (low * factor).round()
        steps = (values * factor).round().clamp(lowest, lowest + 255)
    return straight_through((steps / factor).to(input.dtype), input)
