"""The rearrangements' kernel on the CPU: one copy that pads a tensor and splits it into blocks."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from torch import Tensor

from .._arguments import Pair
from .._function import LinearFunction


class Blocks(NamedTuple):
    """How a whole tensor lies in its blocks. The native ops take these fields."""

    sizes: Sequence[int]  # Of the whole tensor.
    split: Sequence[int]  # For each of its dimensions, the number of blocks and their length.
    pads: Sequence[int]  # The zeros before each dimension.
    order: Sequence[int]  # Of the dimensions of `split`, in the tensor of blocks.
    shape: Sequence[int]  # That tensor's shape, in which neighbors are merged.


def blocks_of(
    sizes: Sequence[int],
    first: int,
    lengths: Sequence[int],
    pads: Sequence[Pair],
    into: int,
    shape: Sequence[int],
) -> Blocks:
    """Split the dimensions from ``first`` on. Positions within a block go to ``into``."""
    split, before = [n for size in sizes for n in (size, 1)], [0] * len(sizes)
    for dim, (length, pad) in enumerate(zip(lengths, pads, strict=True), first):
        split[2 * dim : 2 * dim + 2] = (sizes[dim] + sum(pad)) // length, length
        before[dim] = pad[0]
    outer, inner = range(0, len(split), 2), range(1, len(split), 2)
    return Blocks(sizes, split, before, [*outer[:into], *inner, *outer[into:]], shape)


_FIELDS = "SymInt[] sizes, SymInt[] split, SymInt[] pads, SymInt[] order, SymInt[] shape"


class ToBlocks(LinearFunction):
    schema = f"to_blocks(Tensor whole, {_FIELDS}) -> Tensor"
    per_image = ()

    @staticmethod
    def fake(whole: Tensor, *fields: Any) -> Tensor:
        return whole.new_empty(Blocks(*fields).shape)


class FromBlocks(LinearFunction):
    schema = f"from_blocks(Tensor blocks, {_FIELDS}) -> Tensor"
    adjoint = ToBlocks
    per_image = ()

    @staticmethod
    def fake(blocks: Tensor, *fields: Any) -> Tensor:
        return blocks.new_empty(Blocks(*fields).sizes)
