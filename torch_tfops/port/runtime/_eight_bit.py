"""The eight-bit ops. They take codes as integers or as floats, and give them as floats."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, int32, uint8

import torch_tfops as tfops

from ._codes import (
    Quantized,
    as_ends,
    as_floats,
    code_of,
    encode,
    ratio,
    real_of,
    round_away,
    saturated,
    step_of,
    with_gradient,
)
from ._module import straight_through
from ._quantize import dequantize, quantize, quantize_and_dequantize, weight_codes

__all__ = [
    "dequantize",
    "quantize",
    "quantize_and_dequantize",
    "quantized_add",
    "quantized_avg_pool",
    "quantized_bias_add",
    "quantized_concat",
    "quantized_conv2d",
    "quantized_instance_norm",
    "quantized_matmul",
    "quantized_mul",
    "quantized_relu",
    "quantized_resize",
    "requantization_range",
    "requantize",
    "weight_codes",
]

_FRACTION_BITS = 16  # Of Requantize's fixed point.


def _factors(x: Tensor, y: Tensor, ends: Sequence[Tensor]) -> tuple[Tensor, ...]:
    """The codes less those of zero, and their product's range. float64 holds the sums exactly."""
    x_low, x_high, y_low, y_high = as_ends(*ends)
    x = x.double() - code_of(0, x_low, x_high, uint8)
    y = y.double() - code_of(0, y_low, y_high, uint8)
    step = step_of(x_low, x_high, uint8).float() * step_of(y_low, y_high, uint8).float()
    return x, y, step * -(2.0**31), step * 2.0**31


def quantized_mul(x: Tensor, y: Tensor, *ends: Tensor) -> Quantized:
    """``ends`` are those of the first's range and then the second's, here and below."""
    x, y, low, high = _factors(x, y, ends)
    return saturated(x * y, int32), low, high


def quantized_matmul(x: Tensor, y: Tensor, *ends: Tensor) -> Quantized:
    x, y, low, high = _factors(x, y, ends)
    return saturated(torch.mm(x, y), int32), low, high


def quantized_conv2d(
    images: Tensor, filter: Tensor, *ends: Tensor, stride: int, padding: str
) -> Quantized:
    images, filter, low, high = _factors(images, filter, ends)
    if images.ndim != 4 or filter.ndim != 4 or images.shape[3] != filter.shape[2]:
        raise ValueError(
            f"quantized_conv2d: NHWC images of shape {list(images.shape)} do not fit a filter of "
            f"shape {list(filter.shape)}"
        )
    columns, rows = (_pads(images.shape[i + 1], filter.shape[i], stride, padding) for i in (1, 0))
    sums = tfops.conv2d(F.pad(images, (0, 0, *columns, *rows)), filter, stride, "VALID")
    # A convolution by transforms is not exact.
    return saturated(straight_through(sums.round(), sums), int32), low, high


def _pads(size: int, window: int, stride: int, padding: str) -> tuple[int, int]:
    """Unlike Conv2D's they can be negative: unused pixels are split between the two ends."""
    is_valid = padding == "VALID"
    count = (size - (window if is_valid else 1)) // stride + 1
    if is_valid and count < 1:
        return 0, 0
    total = (count - 1) * stride + window - size
    before = total // 2 if total >= 0 else -((-total - is_valid) // 2)
    return before, total - before


def quantized_add(x: Tensor, y: Tensor, *ends: Tensor) -> Quantized:
    x_low, x_high, y_low, y_high = as_ends(*ends)
    limit = x_low.minimum(y_low).abs().maximum(x_high.maximum(y_high).abs()) * 2**14

    def widened(codes: Tensor, low: Tensor, high: Tensor, is_scalar: bool) -> Tensor:
        def exact(code: Tensor | float) -> Tensor:
            return code_of(real_of(code, low, high, uint8), -limit, limit, int32)

        # A tensor's codes are put on the line through the first two.
        wide = exact(codes) if is_scalar else exact(0) + codes.double() * (exact(1) - exact(0))
        reals = dequantize(codes, low, high, uint8, "MIN_FIRST")
        return with_gradient(wide, reals, -limit, limit, int32)

    x_is_scalar = x.numel() == 1
    x = widened(x, x_low, x_high, x_is_scalar)
    y = widened(y, y_low, y_high, y.numel() == 1 and not x_is_scalar)
    return saturated(x + y, int32), -limit, limit


def quantized_bias_add(input: Tensor, bias: Tensor, *ends: Tensor) -> Quantized:
    if input.ndim < 2 or bias.shape != input.shape[-1:]:
        raise ValueError(
            f"quantized_bias_add: a bias of shape {list(bias.shape)} does not fit an input of "
            f"shape {list(input.shape)}"
        )
    low, high, bias_low, bias_high = as_ends(*ends)
    limit = torch.stack([high, -low, bias_high, -bias_low]).amax() * 2**17
    input, bias = (
        encode(dequantize(*term, uint8, "MIN_FIRST"), -limit, limit, int32)
        for term in ((input, low, high), (bias, bias_low, bias_high))
    )
    return saturated(input + (bias + code_of(0, -limit, limit, int32)), int32), -limit, limit


def requantization_range(codes: Tensor, low: Tensor, high: Tensor) -> tuple[Tensor, Tensor]:
    """The range that 32-bit codes use, which starts at zero or below."""
    low, high = as_ends(low, high)
    least, greatest = real_of(torch.stack(codes.detach().aminmax()), low, high, int32)
    return least.clamp(max=0), greatest


def requantize(
    codes: Tensor, low: Tensor, high: Tensor, new_low: Tensor, new_high: Tensor
) -> Quantized:
    """From 32 bits to eight, in TensorFlow's fixed point."""
    low, high, new_low, new_high = as_ends(low, high, new_low, new_high)
    one, width = 2**_FRACTION_BITS, (new_high - new_low).double()
    terms = [
        (high - low).double() * (255 * one) / width,
        ((low + high) / 2 * ratio(255, width).float() * one).double(),
        round_away(new_low.double() * (255 * one) / width),
    ]
    scale, middle, start = torch.stack(terms).where(width != 0, 0).long()
    fixed = (codes.detach().long() * scale >> 32) + (middle - start + one // 2)
    narrow = saturated(fixed >> _FRACTION_BITS, uint8)
    reals = codes.double() * step_of(low, high, int32) + (low + high) / 2
    return with_gradient(narrow, reals, new_low, new_high, uint8), new_low, new_high


def quantized_relu(
    codes: Tensor, low: Tensor, high: Tensor, dtype: torch.dtype = uint8, cap: float | None = None
) -> Tensor:
    codes, (low, high) = as_floats(codes, dtype), as_ends(low, high)
    floor = saturated(code_of(0, low, high, dtype), dtype)
    codes = codes.where(codes > floor, as_floats(floor, dtype))
    if cap is None:
        return codes
    ceiling = code_of(cap, low, high, dtype)
    return codes.where(codes < ceiling, as_floats(saturated(ceiling, dtype), dtype))


def quantized_avg_pool(codes: Tensor, *window: Any) -> Tensor:
    means = tfops.avg_pool(codes.double(), *window)
    # TensorFlow divides integers. A mean that should be whole may have come out just below.
    return straight_through((means + 1e-10).floor(), means).float()


def quantized_resize(
    codes: Tensor, size: Sequence[int], dtype: torch.dtype = uint8, **grid: Any
) -> Tensor:
    """QuantizedResizeBilinear's codes, with the gradient of its blend of floats."""
    exact, blended = (
        tfops.quantized_resize_bilinear(images, size, 0.0, 0.0, **grid).resized_images
        for images in (codes.detach().to(dtype), as_floats(codes, dtype))
    )
    return straight_through(as_floats(exact, dtype), blended)


def quantized_concat(
    parts: Sequence[Tensor],
    lows: Sequence[Tensor],
    highs: Sequence[Tensor],
    axis: int,
    dtype: torch.dtype = uint8,
) -> Quantized:
    lows, highs = as_ends(*lows), as_ends(*highs)
    new_low, new_high = torch.stack(lows).amin().clamp(max=0), torch.stack(highs).amax()
    if dtype.is_signed:
        new_high = new_high.abs().maximum(-new_low)
        new_low = -new_high

    def recoded(codes: Tensor, low: Tensor, high: Tensor) -> Tensor:
        new = encode(dequantize(codes, low, high, dtype, "MIN_FIRST"), new_low, new_high, dtype)
        return torch.where((low == new_low) & (high == new_high), as_floats(codes, dtype), new)

    joined = torch.cat([recoded(*part) for part in zip(parts, lows, highs, strict=True)], axis)
    return joined, new_low, new_high


def quantized_instance_norm(
    codes: Tensor,
    low: Tensor,
    high: Tensor,
    epsilon: float,
    min_separation: float,
    given_range: Sequence[float] | None = None,
) -> Quantized:
    if codes.ndim != 4:
        raise ValueError(f"quantized_instance_norm: needs NHWC images, got {list(codes.shape)}")
    codes, (low, high) = codes.float(), as_ends(low, high)
    centered = (codes - codes.mean((1, 2), keepdim=True)) * step_of(low, high, uint8).float()
    normal = centered * (centered.square().mean((1, 2), keepdim=True) + epsilon).rsqrt()
    if given_range:
        low, high = (normal.new_full((), end) for end in given_range)
    else:
        low, high = normal.detach().aminmax()
    high = torch.where(high - low < min_separation, low + min_separation, high)
    return encode(normal, low, high, uint8), low, high
