"""Fitting images to a frame, by cropping, by padding, or by resizing and padding."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from .._arguments import Pair, integer, real
from .._layout import (
    NCHW,
    as_batch,
    as_nhwc,
    from_nhwc,
    guard_traced_sizes,
    image_shape,
    layout_of,
    parse_data_format,
)
from .._signatures import public
from .._window import at_least_zero
from .image_resize import fixed_size, float32, resize_as


@public()
def resize_with_pad(
    image: Tensor,
    target_height: int,
    target_width: int,
    method: str = "bilinear",
    antialias: bool = False,
    *,
    data_format: str | None = "NHWC",
) -> Tensor:
    """Resize to fit the target and pad both sides with zeros, as ``tf.image.resize_with_pad`` does.

    The aspect ratio is kept. The other arguments are those of `resize`.

    >>> resize_with_pad(torch.ones(1, 2, 1), 4, 4)[:, 0, 0]
    tensor([0., 1., 1., 0.])
    """
    op = "resize_with_pad"
    target = _target(op, target_height, target_width)
    lengths = fixed_size(op, "image", image, data_format)
    # Where TensorFlow's float32 falls just short of a whole number, it loses a row or a column.
    ratio = max(float32(n / float32(m)) for n, m in zip(lengths, target, strict=True))
    exact = [float32(n / ratio) for n in lengths]
    size = [min(math.floor(n), m) for n, m in zip(exact, target, strict=True)]
    if 0 in size:
        raise ValueError(
            f"{op}: image of {lengths} is too narrow to leave a pixel at a target_height and "
            f"target_width of {list(target)}"
        )
    before = [max(math.floor(float32(m - n) / 2), 0) for n, m in zip(exact, target, strict=True)]
    resized = resize_as(op, image, size, method, antialias, data_format)
    pads = [(pad, m - n - pad) for pad, n, m in zip(before, size, target, strict=True)]
    return _padded(op, resized, pads, data_format)


@public()
def resize_with_crop_or_pad(
    image: Tensor, target_height: int, target_width: int, *, data_format: str | None = "NHWC"
) -> Tensor:
    """Crop or pad with zeros around the center, as ``tf.image.resize_with_crop_or_pad`` does.

    ``image`` is a batch or a single image, of any dtype. An odd row or column is the last.

    >>> resize_with_crop_or_pad(torch.arange(1, 5).view(1, 4, 1), 2, 1).flatten()
    tensor([2, 0])
    """
    op, pads = "resize_with_crop_or_pad", []
    target = _target(op, target_height, target_width)
    for length, wanted in zip(_size(op, image, data_format), target, strict=True):
        before = at_least_zero(wanted - length) // 2 - at_least_zero(length - wanted) // 2
        pads.append((before, wanted - length - before))
    return _padded(op, image, pads, data_format)


@public()
def central_crop(
    image: Tensor, central_fraction: float, *, data_format: str | None = "NHWC"
) -> Tensor:
    """Keep the middle of each axis, as ``tf.image.central_crop`` does.

    ``image`` is a batch or a single image, of any dtype. ``central_fraction`` is above 0 and at
    most 1. Both ends lose the same whole number of pixels, so a little more may be left.

    >>> central_crop(torch.arange(5).view(1, 5, 1), 0.5).flatten()
    tensor([1, 2, 3])
    """
    op = "central_crop"
    fraction = real(op, "central_fraction", central_fraction)
    if not 0 < fraction <= 1:
        raise ValueError(f"{op}: central_fraction must be above 0 and at most 1, got {fraction}")
    cuts = [math.trunc((n - n * fraction) / 2) for n in _size(op, image, data_format)]
    return _padded(op, image, [(-cut, -cut) for cut in cuts], data_format)


def _target(op: str, height: int, width: int) -> Pair:
    return integer(op, "target_height", height, 1), integer(op, "target_width", width, 1)


def _as_batch(op: str, image: Tensor, data_format: str | None) -> tuple[Tensor, int]:
    images = as_batch(op, "image", image)
    return images, layout_of(images, parse_data_format(op, data_format) == "NCHW")


def _size(op: str, image: Tensor, data_format: str | None) -> Sequence[int]:
    return image_shape(*_as_batch(op, image, data_format))[1:3]


def _padded(op: str, image: Tensor, pads: Sequence[Pair], data_format: str | None) -> Tensor:
    """Negative pads crop."""
    images, layout = _as_batch(op, image, data_format)
    images, flat = guard_traced_sizes(images), [*pads[1], *pads[0]]
    if layout == NCHW:
        padded = torch.constant_pad_nd(images, flat).contiguous()
    else:
        padded = from_nhwc(torch.constant_pad_nd(as_nhwc(images, layout), [0, 0, *flat]), layout)
    return padded.squeeze(0) if image.ndim == 3 else padded
