"""MaxPoolWithArgmax."""

from typing import NamedTuple

import torch
from torch import Tensor

from .._arguments import REALS, Ints, Pair, check_tensor, flag
from .._layout import as_nhwc, from_nhwc, image_shape, layout_of
from .._window import WindowAxis, parse_window, window_axis
from ._winners import GatherWinners, find_winners, gather_winners, winning_pixels
from .max_pool import MaxPoolFunction

_OP = "max_pool_with_argmax"


class MaxPooled(NamedTuple):
    """What `max_pool_with_argmax` returns."""

    output: Tensor
    argmax: Tensor


def max_pool_with_argmax(
    input: Tensor,
    ksize: Ints,
    strides: Ints,
    padding: str,
    *,
    output_dtype: torch.dtype = torch.int64,
    include_batch_in_index: bool = False,
    data_format: str = "NHWC",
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
    geometry, y, x = (rows, columns, layout), WindowAxis(*rows), WindowAxis(*columns)

    if input.is_floating_point():
        winners = MaxPoolFunction.call(input.detach(), *geometry)[1]
        # TensorFlow starts from the first tap in the image, and nothing is greater than NaN.
        ys, xs = y.starts(input.device), x.starts(input.device)
        first = (y.skipped(input.device)[:, None] * x.taps + x.skipped(input.device)).to(
            winners.dtype
        )
        starts = as_nhwc(input.detach(), layout).index_select(1, ys[:, 0].clamp(min=0))
        is_nan = starts.index_select(2, xs[:, 0].clamp(min=0)).isnan()
        winners = from_nhwc(first.where(is_nan, as_nhwc(winners, layout)), layout)
        output = GatherWinners.call(input, winners, *geometry)
    else:
        winners = find_winners(input, *geometry)
        output = gather_winners(input, winners, *geometry)

    offsets = torch.arange(channels, device=input.device)
    if include_batch_in_index:
        offsets = offsets + torch.arange(count, device=input.device).view(-1, 1, 1, 1) * image
    argmax = winning_pixels(as_nhwc(winners, layout), y, x) * channels + offsets
    return MaxPooled(output, from_nhwc(argmax.to(output_dtype), layout))


def parse(
    ksize: Ints,
    strides: Ints,
    padding: str,
    output_dtype: torch.dtype,
    include_batch_in_index: bool,
    data_format: str,
) -> tuple[Pair, Pair, str, torch.dtype, bool, str]:
    if output_dtype not in (torch.int32, torch.int64):
        raise TypeError(
            f"{_OP}: output_dtype must be torch.int32 or torch.int64, got {output_dtype!r}"
        )
    ksize, strides, padding, data_format = parse_window(_OP, ksize, strides, padding, data_format)
    with_batch = flag(_OP, "include_batch_in_index", include_batch_in_index)
    return ksize, strides, padding, output_dtype, with_batch, data_format
