"""How TensorFlow's eight-bit kernels go between codes and real numbers, rounding for rounding.

Integers have no gradients, so inside a model codes are floats with whole values: float32 for eight
bits, and float64 for 32. Ranges are constants to the gradient.
"""

import torch
from torch import Tensor

from ._module import straight_through

Quantized = tuple[Tensor, Tensor, Tensor]  # Codes, and the ends of their range.


def as_floats(codes: Tensor, dtype: torch.dtype) -> Tensor:
    return codes.to(torch.float64 if dtype is torch.int32 else torch.float32)


def as_ends(*ends: Tensor) -> list[Tensor]:
    return [end.detach().float().reshape(()) for end in ends]


def round_away(x: Tensor) -> Tensor:
    """Rounds halves away from zero."""
    whole = x.trunc()
    return whole + (2 * (x - whole)).trunc()


def ratio(number: float, divisor: Tensor) -> Tensor:
    """Rounded once, whereas ``number / tensor`` multiplies by the reciprocal."""
    return torch.full_like(divisor, number) / divisor


def step_of(low: Tensor, high: Tensor, dtype: torch.dtype) -> Tensor:
    """The real distance between two codes, in float64."""
    width = (high - low).double()
    return width / torch.full_like(width, 2 ** (8 * dtype.itemsize) - 1)


def _padded_width(low: Tensor, high: Tensor, dtype: torch.dtype) -> tuple[Tensor, int]:
    """The range's width with one more step, and the number of codes."""
    count = 2 ** (8 * dtype.itemsize)
    return (high - low).double() * (count / (count - 1)), count


def code_of(real: Tensor | float, low: Tensor, high: Tensor, dtype: torch.dtype) -> Tensor:
    """As kernels find a single code, in float64. It may lie beyond the dtype's."""
    width, count = _padded_width(low, high, dtype)
    scale = torch.where(low == high, 0, ratio(count, width))
    real = real.double() if isinstance(real, Tensor) else real
    return round_away(real * scale) - round_away(low.double() * scale) + torch.iinfo(dtype).min


def real_of(code: Tensor | float, low: Tensor, high: Tensor, dtype: torch.dtype) -> Tensor:
    """As kernels find a single code's value."""
    width, count = _padded_width(low, high, dtype)
    step = width / count
    first = (round_away(low / step.float()) * step.float()).double()
    code = code.float().double() if isinstance(code, Tensor) else code
    real = first + (code - torch.iinfo(dtype).min) * step
    return torch.where(step.float() == 0, low, real.float())


def saturated(codes: Tensor, dtype: torch.dtype) -> Tensor:
    return codes.clamp(torch.iinfo(dtype).min, torch.iinfo(dtype).max)


def encode(reals: Tensor, low: Tensor, high: Tensor, dtype: torch.dtype) -> Tensor:
    """As kernels find a whole tensor's codes, in float32."""
    lowest, highest = torch.iinfo(dtype).min, min(torch.iinfo(dtype).max, 2**31 - 128)
    steps = 2 ** (8 * dtype.itemsize) - 1
    scale = torch.where(low == high, 0, ratio(steps, (high - low).double())).float()
    codes = round_away(reals.detach() * scale) - (round_away(low * scale) - lowest)
    return with_gradient(codes.clamp(lowest, highest), reals, low, high, dtype)


def with_gradient(
    codes: Tensor, reals: Tensor, low: Tensor, high: Tensor, dtype: torch.dtype
) -> Tensor:
    """The codes, with the gradient of scaling the reals. Those that were clipped get none."""
    step = step_of(low, high, dtype)
    scale = as_floats(torch.where(step > 0, 1 / step, 0), dtype).nan_to_num(0, 0, 0)
    # Rounding can put a value from which the range was taken just outside it.
    margin = step_of(low, high, torch.uint8).float()
    inside = (reals >= low - margin) & (reals <= high + margin)
    scaled = as_floats(reals, dtype).where(inside, 0) * scale
    return straight_through(as_floats(codes, dtype), scaled)
