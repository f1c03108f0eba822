"""DepthToSpace, SpaceToDepth, SpaceToBatchND and BatchToSpaceND, which only move elements."""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from .._arguments import Ints, Paddings, Pair, check_tensor, integer, integer_pairs, integers
from .._function import is_eager_cpu
from .._layout import (
    NCHW,
    NHWC,
    as_nhwc,
    from_nhwc,
    guard_traced_sizes,
    image_shape,
    layout_of,
    parse_data_format,
    suggest_format,
)
from .._signatures import public
from . import _onnx
from ._blocks import FromBlocks, ToBlocks, blocks_of


@public()
def depth_to_space(
    input: Tensor, block_size: int, data_format: str | None = "NHWC", name: str | None = None
) -> Tensor:
    """Spread each pixel's channels over a block of pixels, as ``tf.nn.depth_to_space`` does.

    The depth is read as (row, column, channel) in both layouts, unlike in ``pixel_shuffle``.

    Args:
        input: ``[N, H, W, C]`` or ``[N, C, H, W]`` of any dtype.
        block_size: The side of a block. Its square must divide ``C``.
        data_format: ``"NHWC"`` or ``"NCHW"``.

    >>> depth_to_space(torch.arange(8).view(1, 1, 1, 8), 2)[0, :, :, 0]
    tensor([[0, 2],
            [4, 6]])
    """
    op = "depth_to_space"
    block, layout = _parse_images(op, input, block_size, data_format)
    count, height, width, depth = image_shape(input, layout)
    if depth % (block * block):
        raise ValueError(
            f"{op}: the square of block_size {block} must divide input's {depth} channels"
            + suggest_format(input, layout != NHWC, lambda depth: depth % (block * block) == 0)
        )
    channels = depth // (block * block)
    shape = height * block, width * block, channels
    if (
        own := _onnx.if_exporting("DepthToSpace", input, layout, shape, blocksize=block)
    ) is not None:
        return own
    if is_eager_cpu(input):
        return _copy_natively(FromBlocks.call, input, layout, block, (count, *shape))
    blocks = as_nhwc(guard_traced_sizes(input), layout).unflatten(3, (block, block, channels))
    return _copy_images(blocks.transpose(2, 3), (count, *shape), 1, layout)


@public()
def space_to_depth(
    input: Tensor, block_size: int, data_format: str | None = "NHWC", name: str | None = None
) -> Tensor:
    """The inverse of `depth_to_space`. ``block_size`` must divide the height and the width."""
    op = "space_to_depth"
    block, layout = _parse_images(op, input, block_size, data_format)
    count, height, width, channels = image_shape(input, layout)
    if height % block or width % block:
        raise ValueError(
            f"{op}: block_size {block} must divide input's height {height} and width {width}"
        )
    height, width = height // block, width // block
    shape = height, width, block * block * channels
    if (
        own := _onnx.if_exporting("SpaceToDepth", input, layout, shape, blocksize=block)
    ) is not None:
        return own
    if is_eager_cpu(input):
        return _copy_natively(ToBlocks.call, input, layout, block, image_shape(input, layout))
    blocks = (
        as_nhwc(guard_traced_sizes(input), layout)
        .unflatten(2, (width, block))
        .unflatten(1, (height, block))
    )
    return _copy_images(blocks.transpose(2, 3), (count, *shape), 3, layout)


def parse_block(op: str, block_size: int, data_format: str | None) -> tuple[int, str]:
    return integer(op, "block_size", block_size, 1), parse_data_format(op, data_format)


def _parse_images(
    op: str, input: Tensor, block_size: int, data_format: str | None
) -> tuple[int, int]:
    block, data_format = parse_block(op, block_size, data_format)
    check_tensor(op, "input", input, 4, None)
    return block, layout_of(input, data_format == "NCHW")


def _copy_natively(
    op: Callable[..., Tensor], input: Tensor, layout: int, block: int, shape: Sequence[int]
) -> Tensor:
    """``shape`` is that of the larger images, in NHWC."""
    count, height, width, channels = shape
    size, depth = (height // block, width // block), block * block * channels
    window = (block, block), [(0, 0)] * 2
    if layout == NCHW:
        planar = count, channels, height, width
        return op(input, *blocks_of(planar, 2, *window, 1, (count, depth, *size)))
    blocks = blocks_of(shape, 1, *window, 3, (count, *size, depth))
    return from_nhwc(op(as_nhwc(input, layout), *blocks), layout)


def _copy(view: Tensor, shape: Sequence[int]) -> Tensor:
    """Unlike ``reshape``, this never gives a view of its input."""
    return view.clone(memory_format=torch.contiguous_format).view(shape)


def _copy_images(view: Tensor, shape: Sequence[int], depth_dims: int, layout: int) -> Tensor:
    """Images of this NHWC shape in one copy, from a view whose last dimensions form the depth."""
    if layout != NCHW:
        return from_nhwc(_copy(view, shape), layout)
    planar = view.movedim(tuple(range(-depth_dims, 0)), tuple(range(1, depth_dims + 1)))
    return _copy(planar, (shape[0], shape[3], shape[1], shape[2]))


@public()
def space_to_batch_nd(
    input: Tensor,
    block_shape: Ints,
    paddings: Paddings,
    name: str | None = None,
    *,
    data_format: str | None = "NHWC",
) -> Tensor:
    """Pad with zeros and move each position within a block to the batch, as ``tf.space_to_batch``.

    Args:
        input: ``[N, *spatial, *rest]``, or in NCHW ``[N, C, *spatial, *rest]``, of any dtype.
        block_shape: One block length for each spatial dimension. It must divide the padded length.
        paddings: One ``(before, after)`` pair for each spatial dimension.
        data_format: ``"NHWC"`` or ``"NCHW"``.

    >>> space_to_batch_nd(torch.tensor([[1, 2, 3]]), [2], [[0, 1]])
    tensor([[1, 3],
            [2, 0]])
    """
    op = "space_to_batch_nd"
    blocks, pads, data_format = parse_blocks(op, block_shape, "paddings", paddings, data_format)
    if _is_channels_last(op, input, blocks, data_format):
        return space_to_batch_nd(input.permute(0, 2, 3, 1), blocks, pads).permute(0, 3, 1, 2)
    first = 1 if data_format == "NHWC" else 2
    shape = [input.shape[0] * math.prod(blocks), *input.shape[1:]]
    for dim, (block, pad) in enumerate(zip(blocks, pads, strict=True), first):
        if (padded := shape[dim] + sum(pad)) % block:
            raise ValueError(
                f"{op}: block_shape {blocks} does not divide {padded}, a size with paddings"
            )
        shape[dim] = padded // block
    if is_eager_cpu(input):
        output: Tensor = ToBlocks.call(
            input, *blocks_of(input.shape, first, blocks, pads, 0, shape)
        )
        return output
    input = _pad(guard_traced_sizes(input), first, pads)
    for dim in reversed(range(first, first + len(blocks))):
        input = input.unflatten(dim, (shape[dim], blocks[dim - first]))
    return _copy(input.movedim(_block_dims(first, blocks), tuple(range(len(blocks)))), shape)


@public()
def batch_to_space_nd(
    input: Tensor,
    block_shape: Ints,
    crops: Paddings,
    name: str | None = None,
    *,
    data_format: str | None = "NHWC",
) -> Tensor:
    """The inverse of `space_to_batch_nd`, as ``tf.batch_to_space``. It crops what that pads."""
    op = "batch_to_space_nd"
    blocks, cuts, data_format = parse_blocks(op, block_shape, "crops", crops, data_format)
    if _is_channels_last(op, input, blocks, data_format):
        return batch_to_space_nd(input.permute(0, 2, 3, 1), blocks, cuts).permute(0, 3, 1, 2)
    first, per_image = 1 if data_format == "NHWC" else 2, math.prod(blocks)
    if input.shape[0] % per_image:
        raise ValueError(
            f"{op}: the product of block_shape {blocks} must divide input's batch, {input.shape[0]}"
        )
    shape = [input.shape[0] // per_image, *input.shape[1:]]
    cropped = list(shape)
    for dim, (block, cut) in enumerate(zip(blocks, cuts, strict=True), first):
        shape[dim] = shape[dim] * block
        cropped[dim] = shape[dim] - sum(cut)
        if cropped[dim] < 0:
            raise ValueError(f"{op}: crops {cut} are longer than their dimension, {shape[dim]}")
    if is_eager_cpu(input) and all(cropped):
        whole: Tensor = FromBlocks.call(
            input, *blocks_of(cropped, first, blocks, cuts, 0, input.shape)
        )
        return whole
    split = guard_traced_sizes(input).unflatten(0, (*blocks, shape[0]))
    output = _copy(split.movedim(tuple(range(len(blocks))), _block_dims(first, blocks)), shape)
    return _pad(output, first, [(-before, -after) for before, after in cuts])


def _pad(input: Tensor, first: int, pads: Sequence[Pair]) -> Tensor:
    """Pads the dimensions from ``first`` on. A negative pad cuts."""
    flat = [pad for pair in reversed(pads) for pad in pair]
    if not any(flat):
        return input
    return torch.nn.functional.pad(input, [0, 0] * (input.ndim - first - len(pads)) + flat)


def parse_blocks(
    op: str, block_shape: Ints, name: str, margins: Paddings, data_format: str | None
) -> tuple[tuple[int, ...], tuple[Pair, ...], str]:
    pairs = integer_pairs(op, name, margins)
    blocks = integers(f"{op}: with these {name}", "block_shape", block_shape, 1, (len(pairs),))
    return tuple(blocks), pairs, parse_data_format(op, data_format)


def _is_channels_last(
    op: str, input: Tensor, blocks: Sequence[int], data_format: str | None
) -> bool:
    """Also checks that the input has the dimensions that the blocks need."""
    check_tensor(op, "input", input, None, None)
    least = len(blocks) + (1 if data_format == "NHWC" else 2)
    if input.ndim < least:
        raise ValueError(
            f"{op}: for block_shape {blocks}, input needs {least} dimensions, got {input.ndim}"
        )
    is_image = data_format == "NCHW" and input.ndim == 4
    return is_image and layout_of(input, channels_first=True) != NCHW


def _block_dims(first: int, blocks: Sequence[int]) -> tuple[int, ...]:
    """Where the positions within blocks lie, once each spatial dimension is split in two."""
    return tuple(range(first + 1, first + 2 * len(blocks), 2))
