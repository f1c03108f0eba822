"""Ops that write or accumulate at indices: scatters, segments and histograms."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ._arrays import index

__all__ = [
    "bincount",
    "histogram",
    "invert_permutation",
    "scatter_nd",
    "segments",
    "set_slice",
    "sparse_matmul",
    "sparse_to_dense",
    "stitch",
    "unsorted_segments",
]


def _rows(input: Tensor, indices: Tensor) -> Tensor:
    """With one first axis in place of those that the indices have."""
    return input.reshape(indices.numel(), *input.shape[indices.ndim :])


def _last_at(positions: Tensor, count: int) -> Tensor:
    """For each of ``count`` positions, the last entry that names it, or else -1."""
    order = torch.arange(positions.shape[0], device=positions.device)
    return order.new_full((count,), -1).scatter_reduce(0, positions, order, "amax")


def _combine(kind: str, target: Tensor, positions: Tensor, rows: Tensor) -> Tensor:
    """``kind`` is ``"set"`` or a reduction of ``scatter_reduce``."""
    spread = positions.view(-1, *[1] * (rows.ndim - 1)).expand_as(rows)
    if kind != "set":
        return target.scatter_reduce(0, spread, rows, kind)
    # Of rows with one position the last wins, which torch leaves open. All get the gradient.
    result = target.scatter(0, spread, rows)
    result.detach().scatter_(
        0, spread, rows.detach()[_last_at(positions, target.shape[0])[positions]]
    )
    return result


def scatter_nd(kind: str, input: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
    """TensorFlow's TensorScatter ops. ``kind`` is "set", "sum", "amin" or "amax"."""
    indices = indices.long() if indices.ndim > 1 else indices.long()[:, None]
    indexed, rest = input.shape[: indices.shape[-1]], input.shape[indices.shape[-1] :]
    positions = indices.new_zeros(indices.shape[:-1])
    is_inside = torch.ones_like(positions, dtype=torch.bool)
    for size, along in zip(indexed, indices.unbind(-1), strict=True):
        positions, is_inside = positions * size + along, is_inside & (along >= 0) & (along < size)
    positions = positions.where(is_inside, -1).flatten()  # torch refuses that, as TensorFlow does.
    target, rows = input.reshape(math.prod(indexed), *rest), updates.reshape(len(positions), *rest)
    return _combine(kind, target, positions, rows).reshape(input.shape)


def set_slice(input: Tensor, key: Sequence[Any], value: Tensor) -> Tensor:
    """A copy with ``[key] = value``, where steps may be negative."""
    positions = index(torch.arange(input.numel(), device=input.device).view(input.shape), key)
    values = value.expand(positions.shape).flatten()
    return input.flatten().scatter(0, positions.flatten(), values).view(input.shape)


def sparse_to_dense(indices: Tensor, shape: Sequence[int], values: Tensor, fill: Tensor) -> Tensor:
    indices = torch.atleast_1d(indices)
    return scatter_nd("set", fill.expand(*shape), indices, values.expand(indices.shape[0]))


def sparse_matmul(indices: Tensor, values: Tensor, rows: int, dense: Tensor) -> Tensor:
    """The product of a sparse matrix of that many rows with a dense one."""
    terms = values[:, None] * dense.index_select(0, indices[:, 1])
    return dense.new_zeros(rows, dense.shape[1]).index_add(0, indices[:, 0], terms)


def stitch(indices: Sequence[Tensor], parts: Sequence[Tensor]) -> Tensor:
    """TensorFlow's DynamicStitch. The last row with an index wins, and one with none is zero."""
    positions = torch.cat([part.flatten() for part in indices]).long()
    rows = torch.cat(list(map(_rows, parts, indices)))
    return torch.cat([rows, rows.new_zeros(1, *rows.shape[1:])])[
        _last_at(positions, _count(positions))
    ]


def invert_permutation(order: Tensor) -> Tensor:
    positions = torch.arange(order.shape[0], dtype=order.dtype, device=order.device)
    return torch.zeros_like(order).scatter(0, order.long(), positions)


def _count(ids: Tensor) -> Any:
    return ids.max().item() + 1 if ids.numel() else 0


def unsorted_segments(kind: str, input: Tensor, ids: Tensor, count: int) -> Tensor:
    """``kind`` is "sum", "prod", "amin" or "amax". A negative id drops its row."""
    start: float = kind == "prod"
    if kind in ("amin", "amax"):
        ends = (torch.finfo if input.is_floating_point() else torch.iinfo)(input.dtype)
        start = ends.max if kind == "amin" else ends.min
    rows = _rows(input, ids)
    target = rows.new_full((count + 1, *rows.shape[1:]), start)
    return _combine(kind, target, ids.flatten().long().clamp(min=-1) + 1, rows)[1:]


def segments(kind: str, input: Tensor, ids: Tensor, count: int | None = None) -> Tensor:
    """The same for sorted ids, also with "mean" and "sqrtn". An empty one is 0, or 1 in "prod"."""
    count = _count(ids) if count is None else count
    result = unsorted_segments("sum" if kind in ("mean", "sqrtn") else kind, input, ids, count)
    if kind in ("sum", "prod"):
        return result
    sizes = unsorted_segments("sum", torch.ones_like(ids, dtype=torch.int64), ids, count)
    sizes = sizes.view(-1, *[1] * (input.ndim - 1))
    if kind in ("amin", "amax"):
        return result.where(sizes > 0, 0)
    sizes = sizes.clamp(min=1)
    if not input.is_floating_point():
        return result.div(sizes, rounding_mode="trunc").to(input.dtype)
    return result / (sizes if kind == "mean" else sizes.to(input.dtype).sqrt())


def bincount(
    input: Tensor, size: int, weights: Tensor, by_row: bool = False, binary: bool = False
) -> Tensor:
    """Empty weights stand for ones. Values from ``size`` on are left out."""
    has_rows = by_row and input.ndim == 2
    ids = (input if has_rows else input.reshape(1, input.numel())).long().clamp(max=size)
    terms = weights.reshape(ids.shape) if weights.numel() else weights.new_ones(ids.shape)
    bins = weights.new_zeros(ids.shape[0], size + 1)
    bins = bins.scatter(1, ids, 1) if binary else bins.scatter_add(1, ids, terms)
    return bins[:, :size] if has_rows else bins[0, :size]


def histogram(input: Tensor, ends: Tensor, count: int, dtype: torch.dtype) -> Tensor:
    """TensorFlow's HistogramFixedWidth. Values outside the ends go to the outer bins."""
    low, high = ends.double().unbind()
    offsets = input.clamp(min=ends[0]).double() - low
    ids = (offsets / ((high - low) / count)).clamp(max=count - 1)
    return bincount(ids, count, input.new_empty(0, dtype=dtype))
