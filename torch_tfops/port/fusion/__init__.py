"""A second form of a model's graph, in which neighboring calls run as one CPU kernel.

The graph itself stays as it is, for hooks, `compare`, export and source. This form holds no layer
and no weight: it finds them by their paths on each call, so that a change counts at once.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from torch import fx
from torch.nn import Module

from ..._internals import submodule_at
from ...nn._block import is_batch_norm, is_convolution
from .attention import fuse_attention
from .chains import fuse_chain
from .flat import FlatGraph, Path, copied_forward
from .resizes import fuse_resize

__all__ = ["Program", "build", "fuse_attention", "is_current"]


class Program(NamedTuple):
    run: Callable[..., Any] | None  # It takes the model twice, then its inputs.
    # Each block, with the `forward` that was copied from it, or None if it has to be called.
    blocks: tuple[tuple[Path, Any], ...]


def is_current(program: Program, model: Module) -> bool:
    """Whether no block has been replaced, and none has gained or lost its hooks."""
    for path, forward in program.blocks:
        if copied_forward(submodule_at(model, path)) is not forward:
            return False
    return True


def build(model: fx.GraphModule, block_type: type[fx.GraphModule]) -> Program:
    if not any(is_convolution(layer) or is_batch_norm(layer) for layer in model.modules()):
        return Program(None, ())
    flat = FlatGraph(model, block_type)
    for fuse in (fuse_resize, fuse_chain):
        for node in list(flat.graph.nodes):
            if node in flat:
                fuse(flat, node)
    holder = fx.GraphModule(Module(), fx.Graph())
    holder.graph = flat.graph
    return Program(type(holder).forward, tuple(flat.blocks.items()))
