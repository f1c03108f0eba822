"""What a reader makes of a file."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from torch import Tensor

from .graph import Graph, Op, Value
from .types import DType


class Signature(NamedTuple):
    """Tensors by their keys. None stands for a sparse or ragged one."""

    inputs: dict[str, str | None]
    outputs: dict[str, str | None]


class Variable(NamedTuple):
    name: str
    trainable: bool
    read: Callable[[], Tensor] | None  # None if only the init op gives it a value.


@dataclass
class Variables:
    """The saved variables, by the name of their first node. Several nodes may share one."""

    by_node: dict[str, Variable] = field(default_factory=dict)
    first_nodes: dict[Op, str] = field(default_factory=dict)
    initializers: dict[str, list[Op]] = field(
        default_factory=dict
    )  # What the init op does to each.


# Runs ops in the file's own runtime, with some values given, and gives the wanted ones.
Given = Mapping[Value, tuple[Any, DType | None]]
Reference = Callable[[Sequence[Op], Given, Sequence[Value]], dict[Value, Tensor]]


class Penalty(NamedTuple):
    """The factors of a weight's regularizer."""

    l1: float
    l2: float
    counts_if_frozen: bool


@dataclass
class Program:
    graph: Graph
    reference: Reference
    signatures: dict[str, Signature] = field(default_factory=dict)
    variables: Variables | None = None  # None for a frozen graph, which has no saver either.
    is_checkpoint: bool = False
    # What a Keras file states: the outputs of each layer's calls, and penalties by their nodes.
    layers: Mapping[str, Sequence[Value]] = field(default_factory=dict)
    penalties: Mapping[str, Penalty] = field(default_factory=dict)
    unknown_penalties: Sequence[str] = ()
