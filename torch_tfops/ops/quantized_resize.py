"""QuantizedResizeBilinear."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from .._arguments import FLOATS, Ints, Scalar, check_tensor, range_end
from .._cache import cached_by_shape
from .._layout import Geometry, as_batch, layout_of, on_batch, parse_data_format
from .._public_function import PublicFunction, as_result, learned
from .._signatures import public
from .resize import Resize, ResizeAdjoint, parse_grid, resize_axes

_OP = "quantized_resize_bilinear"
_DTYPES = (torch.uint8, torch.int32, *FLOATS)


class QuantizedResized(NamedTuple):
    """What `quantized_resize_bilinear` returns."""

    resized_images: Tensor
    out_min: Tensor
    out_max: Tensor


@public()
def quantized_resize_bilinear(
    images: Tensor,
    size: Ints,
    min: Scalar,
    max: Scalar,
    align_corners: bool = False,
    half_pixel_centers: bool = False,
    name: str | None = None,
    *,
    data_format: str | None = "NHWC",
) -> QuantizedResized:
    """Resize quantized images, bit for bit as ``tf.raw_ops.QuantizedResizeBilinear`` does.

    Integers are blended in TensorFlow's fixed point. Floats are blended as floats, and are
    differentiable. The range never affects the pixels: it passes through, as does its gradient.

    Args:
        images: ``[N, H, W, C]`` or ``[N, C, H, W]``, or one image without ``N``; uint8 (quint8),
            int32 (qint32) or floats.
        size: The new height and width.
        min: The real value of the lowest code, a scalar.
        max: The real value of the highest code, a scalar.
        align_corners: Whether the corner pixels of the input and the output coincide.
        half_pixel_centers: Whether pixels are sampled at their centers, as in ``tf.image.resize``.
        data_format: ``"NHWC"`` or ``"NCHW"``.

    Returns:
        The resized images in the input's dtype, and ``min`` and ``max`` as tensors.

    >>> row = torch.tensor([0, 255], dtype=torch.uint8).view(1, 1, 2, 1)
    >>> quantized_resize_bilinear(row, (1, 6), 0.0, 1.0).resized_images.flatten().tolist()
    [0, 84, 169, 255, 255, 255]
    """
    geometry = _resolve(images, size, align_corners, half_pixel_centers, data_format)
    out_min, out_max = _pass_through("min", min, images), _pass_through("max", max, images)
    return QuantizedResized(on_batch(Resize.call, images, *geometry), out_min, out_max)


@cached_by_shape()
def _resolve(
    images: Tensor,
    size: Ints,
    align_corners: bool,
    half_pixel_centers: bool,
    data_format: str | None,
) -> Geometry:
    size, grid = parse_grid(_OP, size, align_corners, half_pixel_centers)
    channels_first = parse_data_format(_OP, data_format) == "NCHW"
    images = as_batch(_OP, "images", images)
    check_tensor(_OP, "images", images, 4, _DTYPES)
    layout = layout_of(images, channels_first)
    return *resize_axes(_OP, "images", images, layout, size, grid), layout


def _pass_through(name: str, value: Scalar, images: Tensor) -> Tensor:
    end = range_end(_OP, name, value, "images", images)
    if isinstance(end, Tensor):
        return end.clone()
    return torch.scalar_tensor(end, dtype=torch.float32, device=images.device)


class QuantizedResizeBilinearFunction(PublicFunction):
    """`quantized_resize_bilinear` as a Function. ``backward`` takes three gradients."""

    function = staticmethod(quantized_resize_bilinear)

    @classmethod
    def apply(cls, *args: Any, **kwargs: Any) -> Any:
        results = super().apply(*args, **kwargs)  # torch makes any tuple a plain one.
        is_whole = isinstance(results, tuple) and len(results) == len(QuantizedResized._fields)
        return QuantizedResized(*results) if is_whole else results

    @staticmethod
    def forward(
        ctx: Any,
        images: Tensor,
        size: Ints,
        min: Scalar,
        max: Scalar,
        align_corners: bool = False,
        half_pixel_centers: bool = False,
        name: str | None = None,
        data_format: str | None = "NHWC",
    ) -> Any:
        ctx.geometry = _resolve(images, size, align_corners, half_pixel_centers, data_format)
        ctx.learned = learned(ctx, images, min, max)
        ctx.ends = _pass_through("min", min, images), _pass_through("max", max, images)
        ctx.end_shapes = [end.shape if isinstance(end, Tensor) else () for end in (min, max)]
        return as_result(on_batch(Resize.call, images, *ctx.geometry)), *(
            end.clone() for end in ctx.ends
        )

    @staticmethod
    def backward(ctx: Any, grad: Tensor, of_min: Tensor, of_max: Tensor) -> tuple[Any, ...]:
        for_images, for_min, for_max = ctx.learned
        return (
            on_batch(ResizeAdjoint.call, grad, *ctx.geometry) if for_images else None,
            None,
            of_min.reshape(ctx.end_shapes[0]) if for_min else None,
            of_max.reshape(ctx.end_shapes[1]) if for_max else None,
            *[None] * 4,
        )

    @staticmethod
    def jvp(ctx: Any, *tangents: Any) -> Any:
        ends = (
            torch.zeros_like(end) if tangent is None else tangent.reshape(()).clone()
            for end, tangent in zip(ctx.ends, tangents[2:4], strict=True)
        )
        return None if tangents[0] is None else on_batch(
            Resize.call, tangents[0], *ctx.geometry
        ), *ends
