"""Ops whose results have a size that depends on the values: what follows a detector's network."""

from collections.abc import Sequence

import torch
from torch import Tensor

__all__ = ["difference", "pad_selected", "partition", "suppress_overlaps", "unique"]


def pad_selected(selected: Sequence[Tensor], length: int | None) -> tuple[Tensor, ...]:
    """Each vector, filled up with zeros if there is a length, and then how many were selected."""
    count = selected[0].shape[0]
    padded = (
        x if length is None else torch.constant_pad_nd(x, [0, length - count]) for x in selected
    )
    return *padded, selected[0].new_full((), count)


def suppress_overlaps(
    overlaps: Tensor, scores: Tensor, limit: int, overlap_threshold: float, score_threshold: float
) -> Tensor:
    """TensorFlow's NonMaxSuppressionWithOverlaps."""
    order = scores.argsort(descending=True, stable=True)
    order = order[scores[order] > score_threshold]
    yields_to = (overlaps[order][:, order] > overlap_threshold).tril(-1)
    # Each round settles at least one more box, and usually most of them.
    kept = torch.ones_like(order, dtype=torch.bool)
    while not torch.equal(kept, unopposed := ~(yields_to & kept).any(1)):
        kept = unopposed
    return order[kept][:limit].int()


def unique(input: Tensor, axes: Sequence[int], dtype: torch.dtype) -> tuple[Tensor, Tensor, Tensor]:
    """The distinct slices in order of appearance, each slice's place among them, and the counts."""
    axis = axes[0] if axes else 0
    groups = input.detach().unique(return_inverse=True)[1].movedim(axis, 0)
    if groups.ndim > 1:  # The column of zeros is for slices without elements.
        rows = torch.constant_pad_nd(groups.flatten(1), [0, 1])
        groups = rows.unique(dim=0, return_inverse=True)[1]
    counts, positions = groups.bincount(), torch.arange(groups.shape[0], device=input.device)
    firsts = torch.zeros_like(counts).scatter_reduce(
        0, groups, positions, "amin", include_self=False
    )
    firsts, order = firsts.sort()
    places = order.argsort()[groups]
    return input.index_select(axis, firsts), places.to(dtype), counts[order].to(dtype)


def difference(input: Tensor, removed: Tensor, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    """TensorFlow's ListDiff: the elements that are left, and their positions."""
    positions = torch.isin(input, removed, invert=True).nonzero()[:, 0]
    return input[positions], positions.to(dtype)


def partition(input: Tensor, parts: Tensor, count: int) -> Sequence[Tensor]:
    """TensorFlow's DynamicPartition."""
    sizes = parts.flatten().bincount(minlength=count).tolist()
    if len(sizes) > count:
        raise ValueError(f"DynamicPartition: parts must be below {count}, got {len(sizes) - 1}")
    rows = input.reshape(parts.numel(), *input.shape[parts.ndim :])
    return rows.index_select(0, parts.flatten().argsort(stable=True)).split_with_sizes(sizes)
