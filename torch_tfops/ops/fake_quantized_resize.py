"""The quantized resize in a form that trains: floats, with a straight-through gradient."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .._arguments import FLOATS, Ints, Pair, Scalar, check_tensor
from .._function import NativeFunction, primal, save_tensors
from .._layout import GEOMETRY, as_batch, as_nhwc, from_nhwc, layout_of, on_batch, parse_data_format
from .._portable import with_derivative_of
from .._public_function import PublicFunction, as_result, learned
from .._signatures import public
from .quantize import SCALED, decode, encode, parse_mode, parse_range, widen
from .resize import Resize, ResizeAdjoint, parse_grid, resize_axes

_OP = "fake_quantized_resize_bilinear"


@public()
def fake_quantized_resize_bilinear(
    images: Tensor,
    size: Ints,
    min: Scalar,
    max: Scalar,
    *,
    mode: str = "MIN_COMBINED",
    align_corners: bool = False,
    half_pixel_centers: bool = False,
    data_format: str | None = "NHWC",
) -> Tensor:
    """Give exactly the value of `quantize` to uint8, `quantized_resize_bilinear` and `dequantize`.

    The gradient ignores the rounding: it is that of a float resize of the images clamped to the
    range. So a pixel outside the range gets none, and passes its share to the end that clamped it,
    as in ``tf.quantization.fake_quant_with_min_max_vars``.

    Args:
        images: Floats, ``[N, H, W, C]`` or ``[N, C, H, W]``, or one image without ``N``.
        size: The new height and width.
        min: The least real value, a scalar. The range is widened to include 0.
        max: The greatest real value, a scalar.
        mode: ``"MIN_COMBINED"``, ``"MIN_FIRST"`` or ``"SCALED"``, which clamps at 0.
        align_corners: Whether the corner pixels of the input and the output coincide.
        half_pixel_centers: Whether pixels are sampled at their centers, as in ``tf.image.resize``.
        data_format: ``"NHWC"`` or ``"NCHW"``.

    >>> row = torch.tensor([0.0, 2.0]).view(1, 1, 2, 1)
    >>> fake_quantized_resize_bilinear(row, (1, 4), 0.0, 1.0).flatten()
    tensor([0.0000, 0.5020, 1.0000, 1.0000])
    """
    grid = align_corners, half_pixel_centers
    resized: Tensor = on_batch(
        _FakeQuantizedResize.call,
        images,
        *_resolve(images, size, min, max, mode, grid, data_format),
    )
    return resized


def _resolve(
    images: Tensor,
    size: Ints,
    min: Scalar,
    max: Scalar,
    mode: str,
    grid: Pair,
    data_format: str | None,
) -> tuple[Any, ...]:
    """The native op's other arguments."""
    size, grid = parse_grid(_OP, size, *grid)
    channels_first = parse_data_format(_OP, data_format) == "NCHW"
    mode_index = parse_mode(_OP, mode)
    images = as_batch(_OP, "images", images)
    check_tensor(_OP, "images", images, 4, FLOATS)
    low, high = parse_range(_OP, ("min", "max"), min, max, "images", images)
    layout = layout_of(images, channels_first)
    return low, high, mode_index, *resize_axes(_OP, "images", images, layout, size, grid), layout


class _Clamp:
    """The derivative of clamping images to a range."""

    def __init__(self, images: Tensor, low: Tensor, high: Tensor, mode: int) -> None:
        images, low, high = images.detach(), low.detach(), high.detach()
        # An end that was moved to 0 no longer depends on the given one.
        self.follows_low, self.follows_high = (low <= 0) & (mode != SCALED), high >= 0
        low, high = widen(low, high)
        # In float32, as the quantizer compares them.
        self.below = images.float() < (0 if mode == SCALED else low)
        self.above = images.float() > high

    def apply(self, images: Tensor, low: Tensor, high: Tensor) -> Tensor:
        low, high = low * self.follows_low, high * self.follows_high
        return torch.where(self.below, low, torch.where(self.above, high, images))


def _gradients(ctx: Any, grad: Tensor, wanted: Sequence[bool]) -> tuple[Any, Any, Any]:
    """Those of the images and of the range's ends."""
    images, low, high = ctx.saved_tensors
    clamp = _Clamp(images, low, high, ctx.mode)
    grad = on_batch(ResizeAdjoint.call, grad, *ctx.geometry)

    def share(clamped: Tensor, follows: Tensor, end: Tensor) -> Any:
        return (grad.where(clamped, 0).sum(dtype=end.dtype) * follows).to(end.device)

    return (
        grad.masked_fill(clamp.below | clamp.above, 0) if wanted[0] else None,
        share(clamp.below, clamp.follows_low, low) if wanted[1] else None,
        share(clamp.above, clamp.follows_high, high) if wanted[2] else None,
    )


class _FakeQuantizedResize(NativeFunction):
    schema = (
        f"fake_quantized_resize(Tensor images, Tensor min, Tensor max, int mode, {GEOMETRY})"
        " -> Tensor"
    )

    @staticmethod
    def fake(images: Tensor, low: Tensor, high: Tensor, mode: int, *geometry: Any) -> Tensor:
        return Resize.fake(images, *geometry)

    @staticmethod
    def kernel(
        images: Tensor,
        low: Tensor,
        high: Tensor,
        mode: int,
        rows: Sequence[int],
        columns: Sequence[int],
        layout: int,
    ) -> Tensor:
        codes, low, high = encode(images, low, high, torch.uint8, mode, False, False)
        values = decode(Resize.call(codes, rows, columns, layout), low, high, mode, False)
        return from_nhwc(as_nhwc(values.to(images.dtype), layout), layout)

    @staticmethod
    def portable(images: Tensor, low: Tensor, high: Tensor, mode: int, *geometry: Any) -> Tensor:
        value = _FakeQuantizedResize.kernel(images, low, high, mode, *geometry)
        clamped = _Clamp(images, low, high, mode).apply(images, low, high)
        return with_derivative_of(Resize.portable(clamped, *geometry), value)

    @classmethod
    def save(cls, ctx: Any, args: tuple[Any, ...], output: Any) -> None:
        save_tensors(ctx, *args[:3])
        ctx.mode, ctx.geometry = args[3], args[4:]

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Any, ...]:
        return *_gradients(ctx, grad, ctx.needs_input_grad[:3]), *[None] * 4

    @classmethod
    def tangent(cls, ctx: Any, *tangents: Any) -> Any:
        images, low, high = map(primal, ctx.saved_tensors)
        clamped = _Clamp(images, low, high, ctx.mode).apply(*tangents[:3])
        return on_batch(Resize.call, clamped, *ctx.geometry)


class FakeQuantizedResizeBilinearFunction(PublicFunction):
    """`fake_quantized_resize_bilinear` as a Function."""

    function = staticmethod(fake_quantized_resize_bilinear)

    @staticmethod
    def forward(
        ctx: Any,
        images: Tensor,
        size: Ints,
        min: Scalar,
        max: Scalar,
        mode: str = "MIN_COMBINED",
        align_corners: bool = False,
        half_pixel_centers: bool = False,
        data_format: str | None = "NHWC",
    ) -> Any:
        grid = align_corners, half_pixel_centers
        args = images, *_resolve(images, size, min, max, mode, grid, data_format)
        resized = on_batch(_FakeQuantizedResize.call, *args)
        _FakeQuantizedResize.save(ctx, args, resized)
        ctx.learned = learned(ctx, images, min, max)
        ctx.end_shapes = [end.shape if isinstance(end, Tensor) else () for end in (min, max)]
        return as_result(resized)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Any, ...]:
        of_images, *of_ends = _gradients(ctx, grad, ctx.learned)
        pairs = zip(of_ends, ctx.end_shapes, strict=True)
        of_min, of_max = (None if end is None else end.reshape(shape) for end, shape in pairs)
        return of_images, None, of_min, of_max, *[None] * 4

    @staticmethod
    def jvp(ctx: Any, *tangents: Any) -> Any:
        ends = (0.0 if end is None else end.reshape(()).float() for end in tangents[2:4])
        return _FakeQuantizedResize.tangent(ctx, tangents[0], *ends)
