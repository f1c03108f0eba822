"""MaxPoolWithArgmax."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from .._arguments import REALS, Ints, check_tensor, dtype_of, flag
from .._layout import GEOMETRY, as_nhwc, from_nhwc, image_shape, layout_of
from .._signatures import public
from .._window import WindowAxis, parse_window, window_axis
from ._winners import empty_pooled, find_winners, gather_winners, winning_pixels
from .max_pool import PoolWithWinners

_OP = "max_pool_with_argmax"


class MaxPooled(NamedTuple):
    """What `max_pool_with_argmax` returns."""

    output: Tensor
    argmax: Tensor


@public(Targmax="output_dtype")
def max_pool_with_argmax(
    input: Tensor,
    ksize: Ints,
    strides: Ints,
    padding: str,
    data_format: str | None = "NHWC",
    output_dtype: torch.dtype = torch.int64,
    include_batch_in_index: bool = False,
    name: str | None = None,
) -> MaxPooled:
    """Take each window's maximum and its index, as ``tf.nn.max_pool_with_argmax`` does.

    Unlike in `max_pool`, the value can be -inf, and it is NaN if the window starts with NaN.

    Args:
        input: ``[N, H, W, C]`` or ``[N, C, H, W]``; floats or integers.
        ksize: The window: an int, ``(h, w)``, or four entries in ``data_format`` order.
        strides: The distance between windows, in the same forms.
        padding: ``"SAME"`` or ``"VALID"``.
        output_dtype: That of the indices: ``torch.int64`` or ``torch.int32``.
        include_batch_in_index: Whether indices count from the batch's start, not the image's.
        data_format: ``"NHWC"`` or ``"NCHW"``.

    Returns:
        The maxima, and for each ``(y * W + x) * C + c``, in both layouts.

    >>> max_pool_with_argmax(torch.tensor([1, 5, 2, 4]).view(1, 1, 4, 1), 2, 2, "SAME")[1].flatten()
    tensor([1, 3])
    """
    ksize, strides, padding, output_dtype, include_batch_in_index, data_format = parse(
        ksize, strides, padding, output_dtype, include_batch_in_index, data_format
    )
    check_tensor(_OP, "input", input, 4, REALS)
    layout = layout_of(input, data_format == "NCHW")
    count, height, width, channels = image_shape(input, layout)
    image = height * width * channels
    if output_dtype is torch.int32 and (count if include_batch_in_index else 1) * image > 2**31:
        raise ValueError(
            f"{_OP}: output_dtype int32 cannot index input of shape {list(input.shape)}"
        )
    rows = window_axis(_OP, "ksize", height, ksize[0], strides[0], 1, padding)
    columns = window_axis(_OP, "ksize", width, ksize[1], strides[1], 1, padding)
    run = _PoolWithArgmax.call if input.is_floating_point() else _PoolWithArgmax.portable
    output, _, argmax = run(input, rows, columns, layout)
    if include_batch_in_index:
        argmax = argmax + torch.arange(count, device=input.device).view(-1, 1, 1, 1) * image
    return MaxPooled(output, argmax.to(output_dtype))


def parse(
    ksize: Ints,
    strides: Ints,
    padding: str,
    output_dtype: torch.dtype,
    include_batch_in_index: bool,
    data_format: str | None,
) -> tuple[tuple[int, ...], tuple[int, ...], str, torch.dtype, bool, str]:
    output_dtype = dtype_of(_OP, "output_dtype", output_dtype, (torch.int32, torch.int64))
    ksize, strides, padding, data_format = parse_window(_OP, ksize, strides, padding, data_format)
    with_batch = flag(_OP, "include_batch_in_index", include_batch_in_index)
    return ksize, strides, padding, output_dtype, with_batch, data_format


class _PoolWithArgmax(PoolWithWinners):
    """The values, the winning taps, and their indices within each image."""

    schema = f"max_pool_with_argmax(Tensor input, {GEOMETRY}) -> (Tensor, Tensor, Tensor)"

    @staticmethod
    def fake(input: Tensor, *geometry: Any) -> Any:
        rows, columns, layout = geometry
        argmax = empty_pooled(input, rows, columns, layout, torch.int64)
        return *PoolWithWinners.fake(input, *geometry), argmax

    @staticmethod
    def portable(input: Tensor, *geometry: Any) -> Any:
        y, x, layout = WindowAxis(*geometry[0]), WindowAxis(*geometry[1]), geometry[2]
        device, images = input.device, as_nhwc(input.detach(), layout)
        taps = as_nhwc(find_winners(input, *geometry), layout)
        if input.is_floating_point():
            # TensorFlow starts from the first tap in the image, and nothing is greater than NaN.
            ys, xs = (axis.starts(device)[:, 0].clamp(min=0) for axis in (y, x))
            first = (y.skipped(device)[:, None] * x.taps + x.skipped(device)).to(taps.dtype)
            taps = first.where(images.index_select(1, ys).index_select(2, xs).isnan(), taps)
        winners, channels = from_nhwc(taps, layout), images.shape[3]
        argmax = winning_pixels(taps, y, x) * channels + torch.arange(channels, device=device)
        return gather_winners(input, winners, *geometry), winners, from_nhwc(argmax, layout)

    @classmethod
    def tangent(cls, ctx: Any, *tangents: Any) -> Any:
        return *super().tangent(ctx, *tangents), None
