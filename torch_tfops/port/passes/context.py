"""What the passes share."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch

from .._names import parent
from ..ir import Graph, Layer, Op, Region, Slot, Stored, Value
from ..weights.roles import layer_scope


class Context(NamedTuple):
    graph: Graph  # The whole file's.
    slots: Sequence[Slot]  # Those that the region uses.
    batch_norm_momentum: float | None  # None leaves batch norm as the graph has it.
    has_flag: bool  # Whether the region takes a training flag.

    def scope_of(self, op: Op) -> str:
        """The whole name of the layer that TensorFlow made it for. Empty if it shows none."""
        scope = layer_scope(self.graph, parent(op.name.removeprefix(op.scope), "/"), op.scope)
        return scope and op.scope + scope


Pass = Callable[[Region, Context], None]


def weight(value: Value, *ranks: int) -> Stored | None:
    """What it holds, if it is a float array of the model's, of one of these ranks or of any."""
    stored = value.stored
    if not stored or not stored.slot or not stored.tensor.is_floating_point():
        return None
    rank = stored.tensor.ndim
    return stored if stored.tensor.numel() and (rank in ranks or (rank and not ranks)) else None


def layer_of(op: Op, *kinds: str) -> Layer | None:
    return op.lowered if isinstance(op.lowered, Layer) and op.lowered.kind in kinds else None


def computes_in(op: Op, dtype: torch.dtype) -> bool:
    return op.dtype is None or op.dtype.in_torch is dtype
