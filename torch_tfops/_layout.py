"""Where the axes of a batch of images are, in its shape and in memory."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from ._arguments import check_tensor, choice
from ._internals import is_tracing

# As Layout in csrc/ops/tensors.h. A native op's result is dense in the layout that it is given,
# whatever its input's strides. CHANNELS_LAST is NCHW in shape and NHWC in memory. Signals and
# volumes have the same three layouts.
NHWC, NCHW, CHANNELS_LAST = range(3)

# How the schema of an op on images ends: the fields of each axis, and the layout.
GEOMETRY = "SymInt[] rows, SymInt[] columns, int layout"
Geometry = tuple[Sequence[int], Sequence[int], int]


# By the number of spatial dimensions: channels last, and channels first.
_FORMATS = {1: ("NWC", "NCW"), 2: ("NHWC", "NCHW"), 3: ("NDHWC", "NCDHW")}
_KERAS_FORMATS = ("channels_last", "channels_first")
CHANNELS_LAST_FORMATS = tuple(last for last, _ in _FORMATS.values())


def parse_data_format(op: str, data_format: Any, *others: str, rank: int = 2) -> str:
    """One of the two names for that many spatial dimensions, or one of ``others``.

    As in TensorFlow, None has the channels last.
    """
    names = _FORMATS[rank]
    if data_format is None:
        return names[0]
    name = choice(op, "data_format", data_format, (*names, *others, *_KERAS_FORMATS))
    return names[_KERAS_FORMATS.index(name)] if name in _KERAS_FORMATS else name


def has_channels_first(data_format: str) -> bool:
    return data_format[1] == "C"


def spatial_rank(op: str, input: Tensor, data_format: Any) -> int:
    """One, two or three: as many as ``data_format`` names, or else as ``input`` has."""
    if data_format is not None:
        names = [name for pair in _FORMATS.values() for name in pair]
        name = choice(op, "data_format", data_format, (*names, "NCHW_VECT_C", *_KERAS_FORMATS))
        if name not in _KERAS_FORMATS:
            return len(name.removesuffix("_VECT_C")) - 2
    check_tensor(op, "input", input, None, None)
    if input.ndim - 2 not in _FORMATS:
        raise ValueError(f"{op}: input must have 3, 4 or 5 dimensions, got {list(input.shape)}")
    return input.ndim - 2


def suggest_format(images: Tensor, channels_first: bool, fits: Callable[[int], bool]) -> str:
    """The end of a message on the wrong number of channels, if the other format's would fit."""
    if not fits(images.shape[-1 if channels_first else 1]):
        return ""
    other = _FORMATS[images.ndim - 2][not channels_first]
    return f'. If its shape {list(images.shape)} is {other}, pass data_format="{other}"'


def is_channels_last(images: Tensor) -> bool:
    """Whether an NCHW tensor keeps its channels innermost. Contiguous 1x1 images do not count."""
    strides = images.stride()
    return strides[1] == 1 and strides[2] > 1


def layout_of(images: Tensor, channels_first: bool) -> int:
    if not channels_first:
        return NHWC
    return CHANNELS_LAST if is_channels_last(images) else NCHW


def sizes(tensor: Tensor) -> Sequence[int]:
    """The shape. torch.jit.trace makes sizes tensors; this fixes all but the first."""
    shape = tensor.shape
    first: object = shape[0]
    return (shape[0], *map(int, shape[1:])) if isinstance(first, Tensor) else shape


def guard_traced_sizes(tensor: Tensor) -> Tensor:
    """Makes a trace raise for other `sizes`. Native ops check theirs, but torch's would go on."""
    if not torch.compiler.is_compiling() and is_tracing():
        for dim, size in enumerate(sizes(tensor)[1:], 1):
            (tensor,) = tensor.split_with_sizes([size], dim)
    return tensor


def image_shape(images: Tensor, layout: int) -> tuple[int, int, int, int]:
    """The batch size, height, width and channels."""
    first, second, third, fourth = sizes(images)
    return (first, second, third, fourth) if layout == NHWC else (first, third, fourth, second)


def spatial_sizes(tensor: Tensor, layout: int) -> Sequence[int]:
    """The sizes other than the batch's and the channels', at any rank."""
    return sizes(tensor)[1:-1] if layout == NHWC else sizes(tensor)[2:]


def as_batch(op: str, name: str, images: Tensor) -> Tensor:
    """A batch of images, or one image as a batch."""
    check_tensor(op, name, images, None, None)
    if images.ndim not in (3, 4):
        raise ValueError(
            f"{op}: {name} must have 3 or 4 dimensions, got shape {list(images.shape)}"
        )
    return images if images.ndim == 4 else images.unsqueeze(0)


def on_batch(op: Callable[..., Tensor], images: Tensor, *rest: Any) -> Tensor:
    """Run an op on a batch of images, or on one image without that dimension."""
    return op(images, *rest) if images.ndim == 4 else op(images.unsqueeze(0), *rest).squeeze(0)


def as_nhwc(images: Tensor, layout: int) -> Tensor:
    return images if layout == NHWC else images.movedim(1, -1)


def from_nhwc(images: Tensor, layout: int) -> Tensor:
    """NHWC images as a tensor that is dense in ``layout``."""
    if layout == NCHW:
        return images.movedim(-1, 1).contiguous()
    return images.contiguous() if layout == NHWC else images.contiguous().movedim(-1, 1)


def empty_in_layout(like: Tensor, layout: int, lengths: Sequence[int], channels: int) -> Tensor:
    """`empty_images` at any rank."""
    if layout == NCHW:
        return like.new_empty((like.shape[0], channels, *lengths))
    return from_nhwc(like.new_empty((like.shape[0], *lengths, channels)), layout)


def empty_images(
    like: Tensor,
    layout: int,
    height: int,
    width: int,
    channels: int | None = None,
    dtype: torch.dtype | None = None,
    count: int | None = None,
) -> Tensor:
    """The result of a native op, for its shape rule. What is not given is as in ``like``."""
    own_count, _, _, own_channels = image_shape(like, layout)
    count = own_count if count is None else count
    channels = own_channels if channels is None else channels
    return torch.empty(
        (count, height, width, channels) if layout == NHWC else (count, channels, height, width),
        dtype=dtype or like.dtype,
        device=like.device,
        memory_format=torch.channels_last if layout == CHANNELS_LAST else torch.contiguous_format,
    )
