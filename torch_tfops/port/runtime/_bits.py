"""Ops on the bits of numbers."""

import torch
from torch import Tensor

__all__ = ["bitcast", "count_bits", "pack_bits", "shift"]


def bitcast(input: Tensor, dtype: torch.dtype) -> Tensor:
    """A narrower dtype adds a last axis, and a wider one takes it away."""
    shape, old, new = list(input.shape), input.dtype.itemsize, dtype.itemsize
    if old != new:
        shape = [*shape, old // new] if old > new else shape[:-1]
    # A copy, since a view needs dense and aligned memory.
    flat = input.new_empty(input.numel()).copy_(input.detach().flatten())
    return flat.view(dtype).reshape(shape)


def shift(input: Tensor, count: Tensor, left: bool) -> Tensor:
    """The count stops at 0 and at one less than the dtype's width."""
    bits, steps, most = input.long(), count.long(), 8 * input.dtype.itemsize - 1
    if input.dtype is torch.uint64:  # Its upper half reads as negative.
        steps = steps.where(steps >= 0, most)
    steps = steps.clamp(0, most)
    shifted = bits << steps if left else bits >> steps
    if input.dtype is torch.uint64 and not left:
        shifted = shifted & ~(-2 << (most - steps))
    return shifted.to(input.dtype)


def count_bits(input: Tensor) -> Tensor:
    places = torch.arange(8 * input.dtype.itemsize, device=input.device)
    return (input.long()[..., None] >> places & 1).sum(-1, dtype=torch.uint8)


def pack_bits(flags: Tensor) -> Tensor:
    """Each eight along the last axis become a byte, the first as its highest bit."""
    places = torch.arange(7, -1, -1, device=flags.device)
    return (torch.unflatten(flags, -1, (-1, 8)).long() << places).sum(-1, dtype=torch.uint8)
