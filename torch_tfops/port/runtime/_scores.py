"""Losses and ranks of scores along the last axis."""

import torch
from torch import Tensor

__all__ = ["cross_entropy", "in_top_k", "nth_element", "sparse_cross_entropy"]


def cross_entropy(logits: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """The losses, and their gradient: the softmax less the labels, whatever those add up to."""
    logits, labels = torch.broadcast_tensors(logits, labels)
    total = logits.logsumexp(-1)
    missing = (1 - labels.detach().sum(-1)) * (total - total.detach())  # Zero, with a slope.
    return missing - (labels * logits.log_softmax(-1)).sum(-1), logits.softmax(-1) - labels.detach()


def sparse_cross_entropy(logits: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """The same for the indices of classes."""
    labels = labels.long()[:, None]
    is_label = labels == torch.arange(logits.shape[1], device=logits.device)
    losses = -logits.log_softmax(-1).gather(1, labels)[:, 0]
    return losses, logits.softmax(-1) - is_label.to(logits.dtype)


def in_top_k(scores: Tensor, targets: Tensor, k: int) -> Tensor:
    """Ties are all in. A target out of range, or a score that is not finite, gives False."""
    exists = (targets >= 0) & (targets < scores.shape[1])
    own = scores.gather(1, (targets.long() * exists)[:, None])
    return exists & scores.isfinite().all(1) & ((scores > own).sum(1) < k)


def nth_element(input: Tensor, n: int, reverse: bool) -> Tensor:
    """Equal elements share the gradient."""
    nth = input.detach().sort(descending=reverse).values.narrow(-1, n, 1)
    if not input.is_floating_point():
        return nth.squeeze(-1)
    return input.where(input == nth, nth.where(nth.isnan(), -torch.inf)).amax(-1)
