"""From floats to codes and back, with straight-through gradients."""

import torch
from torch import Tensor

from ...ops import quantize as ops
from ._codes import Quantized, as_floats, ratio, step_of, with_gradient
from ._module import straight_through


def _along(axis: int | None, tensor: Tensor, *ends: Tensor) -> list[Tensor]:
    """The ends of one range, or of one for each slice, shaped to broadcast."""
    if axis is None:
        if any(end.numel() != 1 for end in ends):
            raise ValueError(f"a range's ends must be scalars, got {[list(e.shape) for e in ends]}")
        return [end.detach().reshape(()) for end in ends]
    if not 0 <= axis < tensor.ndim or any(end.shape != (tensor.shape[axis],) for end in ends):
        raise ValueError(
            f"axis {axis} of shape {list(tensor.shape)} needs a range for each slice, got ends of "
            f"shapes {[list(end.shape) for end in ends]}"
        )
    return [end.detach().reshape(-1, *[1] * (tensor.ndim - axis - 1)) for end in ends]


def quantize(
    input: Tensor,
    low: Tensor,
    high: Tensor,
    dtype: torch.dtype = torch.uint8,
    mode: str = "MIN_COMBINED",
    *,
    round_mode: str = "HALF_AWAY_FROM_ZERO",
    narrow_range: bool = False,
    axis: int | None = None,
) -> Quantized:
    """QuantizeV2. The codes are floats, which can carry a gradient."""
    reals, (low, high) = input.detach(), _along(axis, input, low.float(), high.float())
    if axis is None:
        codes, low, high = ops.quantize(
            reals, low, high, dtype, mode, round_mode, narrow_range=narrow_range
        )
    else:
        settings = ops.MODES.index(mode), narrow_range, round_mode == "HALF_TO_EVEN"
        codes, low, high = ops._Quantize.portable(reals.float(), low, high, dtype, *settings)
    # A narrow range has one step fewer, and so is scaled as if it began one step earlier.
    is_narrow = narrow_range and mode == "SCALED"
    start = low - (high - low) / (2 ** (8 * dtype.itemsize) - 2) if is_narrow else low
    codes = with_gradient(codes, input, start, high, dtype)
    return (codes, low, high) if axis is None else (codes, low.flatten(), high.flatten())


def dequantize(
    codes: Tensor,
    low: Tensor,
    high: Tensor,
    dtype: torch.dtype = torch.uint8,
    mode: str = "MIN_COMBINED",
    *,
    narrow_range: bool = False,
    axis: int | None = None,
) -> Tensor:
    """Dequantize, to float32. ``dtype`` is that of the codes, which may come as floats."""
    integers, (low, high) = codes.detach().to(dtype), _along(axis, codes, low.float(), high.float())
    step, info = step_of(low, high, dtype), torch.iinfo(dtype)
    if mode == "SCALED":
        step = high / info.max
        step = step.maximum(low / (info.min + narrow_range)) if dtype.is_signed else step
    elif mode == "MIN_FIRST":  # It divides by the step, which may underflow.
        high = torch.where(step.float() == 0, low, high)
    if axis is None:
        reals = ops.dequantize(integers, low, high, mode, narrow_range=narrow_range)
    else:
        reals = ops._Dequantize.portable(integers, low, high, ops.MODES.index(mode), narrow_range)
    if not codes.is_floating_point():
        return reals
    return straight_through(reals, (codes * as_floats(step, dtype)).float())


def weight_codes(weights: Tensor, step: float, zero: int) -> Tensor:
    """The eight-bit codes of float weights. Clipped ones keep their gradient, to find back."""
    scaled = weights.float() / step
    return straight_through((scaled.round() + zero).clamp(0, 255), scaled)


def quantize_and_dequantize(
    input: Tensor,
    low: Tensor | float,
    high: Tensor | float,
    num_bits: int = 8,
    *,
    signed_input: bool = True,
    range_given: bool = False,
    round_mode: str = "HALF_TO_EVEN",
    narrow_range: bool = False,
    axis: int | None = None,
    clips_gradient: bool = False,
) -> Tensor:
    """QuantizeAndDequantize. Only V4 ``clips_gradient``, even to a range that it does not use."""
    if not 0 < num_bits < 63 - signed_input:
        raise ValueError(f"quantize_and_dequantize: num_bits is out of range: {num_bits}")
    x = input.detach()
    if not x.numel():
        return input.clone()
    low, high = (
        end.to(x.dtype) if isinstance(end, Tensor) else x.new_full((), end) for end in (low, high)
    )
    if range_given or clips_gradient:
        low, high = _along(axis if range_given or low.ndim else None, x, low, high)
        input = input.where((x >= low) & (x <= high), 0) if clips_gradient else input
    if not range_given:
        others = [other for other in range(x.ndim) if other != axis]
        low, high = (x.amin(others, True), x.amax(others, True)) if others else (x, x)

    highest = float(2 ** (num_bits - signed_input) - 1)
    lowest = narrow_range - highest - 1 if signed_input else 0.0
    unused = torch.finfo(x.dtype).max
    from_low = torch.where(lowest * low > 0, ratio(lowest, low), unused)
    from_high = torch.where(highest * high > 0, ratio(highest, high), unused)
    by_low = from_low < from_high
    step = torch.where(by_low, low, high) / torch.full_like(low, lowest).where(by_low, highest)
    if range_given:
        x = x.minimum(torch.where(by_low, highest * step, high))
        x = x.maximum(torch.where(by_low, low, lowest * step))
    scaled = x * from_low.minimum(from_high)
    codes = scaled.round() if round_mode == "HALF_TO_EVEN" else (scaled + 0.5).floor()
    return straight_through(codes * step, input)
