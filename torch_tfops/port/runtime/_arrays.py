"""TensorFlow's ops that select and move elements."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor


def slice_key(
    begin: Sequence[int], end: Sequence[int], strides: Sequence[int], masks: Sequence[int]
) -> tuple[Any, ...]:
    """StridedSlice as a subscript. The masks are begin, end, ellipsis, new axis and shrink axis."""
    key: list[Any] = []
    for i, (start, stop, step) in enumerate(zip(begin, end, strides, strict=True)):
        open_start, open_stop, ellipsis, new_axis, shrink = [mask >> i & 1 for mask in masks]
        if ellipsis or new_axis or shrink:
            key.append(... if ellipsis else None if new_axis else start)
        else:
            is_one = isinstance(step, int) and step == 1
            key.append(
                slice(
                    None if open_start else start,
                    None if open_stop else stop,
                    None if is_one else step,
                )
            )
    return tuple(key)


def index(input: Tensor, key: Sequence[Any]) -> Tensor:
    """``input[key]``, with negative steps too. Those are positive ones along the flipped axis."""
    axes = [item for item in key if item is not None]
    forward, flipped, axis = [], [], 0
    for item in key:
        if isinstance(item, slice) and item.step is not None and item.step < 0:
            flipped.append(axis)
            start, stop = (None if end is None else -1 - end for end in (item.start, item.stop))
            item = slice(start, stop, -item.step)
        forward.append(item)
        axis += input.ndim - len(axes) + 1 if item is ... else item is not None
    return (input.flip(flipped) if flipped else input)[tuple(forward)]


def slice_by_size(input: Tensor, begin: Sequence[int], size: Sequence[int]) -> Tensor:
    """TensorFlow's Slice. A size of -1 runs to the end."""
    for axis, (start, length) in enumerate(zip(begin, size, strict=True)):
        if start < 0:
            raise ValueError(f"Slice: begin must not be negative, got {list(begin)}")
        input = input.narrow(axis, start, input.shape[axis] - start if length == -1 else length)
    return input


def split(input: Tensor, parts: int | Sequence[int], axis: int) -> Sequence[Tensor]:
    """Into that many equal parts, or into those sizes, of which one may be -1."""
    total = input.shape[axis]
    if isinstance(parts, int):
        sizes = [total // parts] * parts
    else:
        sizes = [total - sum(parts) - 1 if size == -1 else size for size in parts]
    return input.split_with_sizes(sizes, axis)


def reshape(input: Tensor, shape: int | Sequence[int]) -> Tensor:
    """TensorFlow's Reshape. If both shapes have a 0, a -1 is worked out from the other sizes."""
    sizes = list(shape) if isinstance(shape, Sequence) else [shape]
    if input.numel() == 0 and 0 in sizes:
        given = math.prod([size for size in input.shape if size != 0])
        named = math.prod([size for size in sizes if size > 0])
        sizes = [given // named if size == -1 else size for size in sizes]
    return input.reshape(sizes)


def roll(input: Tensor, shifts: int | list[int], axes: int | list[int]) -> Tensor:
    """No axes means no rolling, where torch's takes it to mean the flattened tensor."""
    return input if isinstance(axes, Sequence) and not axes else input.roll(shifts, axes)


def squeeze(input: Tensor, axes: Sequence[int]) -> Tensor:
    """Unlike torch's, this refuses an axis that is longer than 1."""
    if any(input.shape[axis] != 1 for axis in axes):
        raise ValueError(f"Squeeze: axes {axes} must have size 1, got shape {list(input.shape)}")
    return input.squeeze(sorted({axis % input.ndim for axis in axes}))


def unstack(input: Tensor, count: int, axis: int) -> Sequence[Tensor]:
    if input.shape[axis] != count:
        raise ValueError(
            f"Unpack: axis {axis} must have size {count}, got shape {list(input.shape)}"
        )
    return input.unbind(axis)


def pad(input: Tensor, paddings: Sequence[Sequence[int]], value: float | Tensor = 0) -> Tensor:
    """TensorFlow's Pad: one ``(before, after)`` pair for each axis."""
    flat = [pad for pair in paddings[::-1] for pad in pair]
    if len(paddings) != input.ndim or any(pad < 0 for pad in flat):
        raise ValueError(f"Pad: needs {input.ndim} pairs that are not negative, got {paddings}")
    if not isinstance(value, Tensor):
        return torch.constant_pad_nd(input, flat, value)
    inside = torch.constant_pad_nd(torch.ones_like(input, dtype=torch.bool), flat)
    return torch.where(inside, torch.constant_pad_nd(input, flat), value)


def gather(input: Tensor, indices: Tensor, axis: int = 0, batch_dims: int = 0) -> Tensor:
    """TensorFlow's GatherV2. As there, a negative index is an error."""
    axis = axis + input.ndim if axis < 0 else axis
    batch_dims = batch_dims + indices.ndim if batch_dims < 0 else batch_dims
    before, after, picked = input.shape[:axis], input.shape[axis + 1 :], indices.shape[batch_dims:]
    if batch_dims == 0:
        return input.index_select(axis, indices.flatten().long()).reshape(
            [*before, *picked, *after]
        )
    count = math.prod(picked)
    spread = [*before[:batch_dims], *[1] * (axis - batch_dims), count, *[1] * len(after)]
    positions = indices.long().reshape(spread).expand(*before, count, *after)
    return input.gather(axis, positions).reshape([*before, *picked, *after])


def gather_nd(input: Tensor, indices: Tensor) -> Tensor:
    """TensorFlow's GatherNd. As there, a negative index is an error."""
    indices = indices.long().where(indices >= 0, 2**62)
    if indices.shape[-1] == 0:
        return input.expand(*indices.shape[:-1], *input.shape)
    return input[indices[None].unbind(-1)][0]


def select(condition: Tensor, first: Tensor, second: Tensor) -> Tensor:
    """TensorFlow's Select, whose condition may be a vector along the first axis."""
    if condition.ndim == 1:
        condition = condition.view(-1, *[1] * (first.ndim - 1))
    return torch.where(condition, first, second)


def band_part(input: Tensor, lower: int, upper: int) -> Tensor:
    """Keeps that many diagonals below and above the main one. A negative count keeps all."""
    input = input if lower < 0 else input.triu(-lower)
    return input if upper < 0 else input.tril(upper)


def one_hot(indices: Tensor, depth: int, on: Tensor, off: Tensor, axis: int) -> Tensor:
    is_on = indices[..., None] == torch.arange(depth, device=indices.device)
    return torch.where(is_on.movedim(-1, axis), on, off)


def top_k(input: Tensor, k: int, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    """Of equal values the first comes first, which ``torch.topk`` does not promise."""
    values, indices = input.sort(dim=-1, descending=True, stable=True)
    return values.narrow(-1, 0, k), indices.narrow(-1, 0, k).to(dtype)


def cumulate(kind: str, input: Tensor, axis: int, exclusive: bool, reverse: bool) -> Tensor:
    """``kind`` is "cumsum", "cumprod" or "logcumsumexp"."""
    input = input.flip(axis) if reverse else input
    totals: Tensor = getattr(input, kind)(axis).to(input.dtype)
    if exclusive and input.shape[axis]:
        neutral = {"cumsum": 0, "cumprod": 1, "logcumsumexp": -math.inf}[kind]
        start = torch.full_like(totals.narrow(axis, 0, 1), neutral)
        totals = torch.cat([start, totals.narrow(axis, 0, totals.shape[axis] - 1)], axis)
    return totals.flip(axis) if reverse else totals


def cumsum(input: Tensor, axis: int, exclusive: bool, reverse: bool) -> Tensor:
    return cumulate("cumsum", input, axis, exclusive, reverse)


def range_of(start: Tensor, limit: Tensor, delta: Tensor) -> Tensor:
    """TensorFlow's Range of floats, whose length is rounded in their own precision."""
    count = math.ceil(((limit - start) / delta).item())
    return start + torch.arange(count, dtype=start.dtype, device=start.device) * delta


def linspace(start: Tensor, stop: Tensor, count: int) -> Tensor:
    """TensorFlow's LinSpace, which steps from the start and ends on ``stop`` exactly."""
    steps = torch.arange(count - 1, dtype=start.dtype, device=start.device)
    last = stop if count > 1 else start
    return torch.cat([start + (stop - start) / (count - 1) * steps, last[None]])


def unravel_index(indices: Tensor, shape: Tensor) -> Tensor:
    """With the coordinates along the first axis."""
    sizes = shape.view(-1, *[1] * indices.ndim)
    return indices // cumulate("cumprod", sizes, 0, exclusive=True, reverse=True) % sizes
