"""LRN."""

from typing import Any

import torch
from torch import Tensor

from .._arguments import FLOATS, check_tensor, integer, real
from .._eager import EagerFunction
from .._function import NativeFunction, is_eager_cpu
from .._layout import (
    NCHW,
    as_nhwc,
    empty_images,
    from_nhwc,
    guard_traced_sizes,
    image_shape,
    layout_of,
    parse_data_format,
    sizes,
)
from .._portable import widened
from .._signatures import public
from . import _onnx

_OP = "local_response_normalization"
_MOST_NATIVE_RADIUS = 32  # The kernel adds a window's terms one by one.


@public()
def local_response_normalization(
    input: Tensor,
    depth_radius: int = 5,
    bias: float = 1.0,
    alpha: float = 1.0,
    beta: float = 0.5,
    name: str | None = None,
    *,
    data_format: str | None = "NHWC",
) -> Tensor:
    """``input / (bias + alpha * s) ** beta``, as ``tf.nn.local_response_normalization`` gives it.

    ``s`` is the sum of squares over the channels within ``depth_radius``. torch's own op takes
    their mean, so the same ``alpha`` means something else there.

    Args:
        input: Floats, ``[N, H, W, C]`` or ``[N, C, H, W]``.
        depth_radius: How many channels count on each side.
        data_format: ``"NHWC"`` or ``"NCHW"``.

    >>> local_response_normalization(torch.tensor([3.0, 4.0]).view(1, 1, 1, 2), bias=0).flatten()
    tensor([0.6000, 0.8000])
    """
    depth_radius, bias, alpha, beta, data_format = parse(
        depth_radius, bias, alpha, beta, data_format
    )
    check_tensor(_OP, "input", input, 4, FLOATS)
    layout = layout_of(input, data_format == "NCHW")
    if alpha > 0 and beta > 0:  # Runtimes refuse others.
        size, shape = 2 * depth_radius + 1, image_shape(input, layout)[1:]
        settings = {"size": size, "alpha": alpha * size, "beta": beta, "bias": bias}
        if (own := _onnx.if_exporting("LRN", input, layout, shape, **settings)) is not None:
            return own
    fits = depth_radius <= _MOST_NATIVE_RADIUS
    is_native = fits and input.dtype is torch.float32 and is_eager_cpu(input)
    run = _Normalize.call if is_native else _composed
    return run(input, depth_radius, bias, alpha, beta, layout)


def _composed(
    input: Tensor, depth_radius: int, bias: float, alpha: float, beta: float, layout: int
) -> Tensor:
    images, dim = (input, 1) if layout == NCHW else (as_nhwc(input, layout), 3)
    images = widened(guard_traced_sizes(images))
    channels = sizes(images)[dim]
    radius = min(depth_radius, channels)
    squares = torch.nn.functional.pad(images * images, [0, 0] * (3 - dim) + [radius, radius])
    # Runs of 1, 2, 4, ... channels add up to the window in a few passes, with no subtraction.
    total, start, run = squares.narrow(dim, 0, channels), 1, 1
    while 2 * run <= 2 * radius + 1:
        length = squares.shape[dim] - run
        squares, run = squares.narrow(dim, 0, length) + squares.narrow(dim, run, length), 2 * run
        if (2 * radius + 1) & run:
            total, start = total + squares.narrow(dim, start, channels), start + run
    output = (images * (total * alpha + bias) ** -beta).to(input.dtype)
    return output.contiguous() if layout == NCHW else from_nhwc(output, layout)


def parse(
    depth_radius: int, bias: float, alpha: float, beta: float, data_format: str | None
) -> tuple[int, float, float, float, str]:
    return (
        integer(_OP, "depth_radius", depth_radius, 0),
        real(_OP, "bias", bias),
        real(_OP, "alpha", alpha),
        real(_OP, "beta", beta),
        parse_data_format(_OP, data_format),
    )


_ARGUMENTS = "Tensor input, int radius, float bias, float alpha, float beta, int layout"


def _empty_like(input: Tensor, *rest: Any) -> Tensor:
    return empty_images(input, rest[-1], *image_shape(input, rest[-1])[1:3])


class _NormalizeGradient(NativeFunction):
    schema = f"normalize_backward(Tensor grad, {_ARGUMENTS}) -> Tensor"
    differentiable = False
    per_image = (0, 1)
    fake = staticmethod(_empty_like)


class _Normalize(EagerFunction):
    schema = f"normalize({_ARGUMENTS}) -> Tensor"
    composed = staticmethod(_composed)
    gradient = _NormalizeGradient
    fake = staticmethod(_empty_like)
