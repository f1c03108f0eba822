"""Ops for what a file states outright, as Keras's do: this is a layer, or that function's call.

No pattern has to find them, and each brings its own rule for its results' shapes.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from torch.nn import Module

from . import shapes
from .graph import Op
from .types import Stored

DECLARED = "Declared"  # The kind of such an op, and with an underscore its attribute.


@dataclass(frozen=True)
class Operand:
    """Stands for one of the op's inputs, anywhere among a call's arguments."""

    index: int


@dataclass(frozen=True, eq=False, kw_only=True)
class Declared:
    name: str  # What to call it in a listing.
    shapes: Callable[..., Any]  # From the inputs' shapes to a shape, or a tuple of them.
    args: Sequence[Any] = (Operand(0),)
    keywords: Mapping[str, Any] = field(default_factory=dict)
    results: int | None = None  # How many there are, if it gives a sequence.
    roles: Sequence[str] = ()  # The names of its weights, which are the op's last inputs.


@dataclass(frozen=True, eq=False, kw_only=True)
class DeclaredCall(Declared):
    function: Callable[..., Any]
    follows_mode: bool = False  # Whether it also takes the module's ``training``.


@dataclass(frozen=True, eq=False, kw_only=True)
class DeclaredLayer(Declared):
    """It becomes a `Layer`. ``name`` is the class, and ``keywords`` are its constructor's."""


@dataclass(frozen=True, eq=False, kw_only=True)
class DeclaredModule(Declared):
    """A submodule of any class. ``roles`` are keys of its ``state_dict``."""

    make: Callable[[], Module]
    path: str
    through: DeclaredCall | None = None  # What calls it, if it is not called directly.
    weights: Mapping[str, Stored] = field(default_factory=dict)  # Once they are no longer inputs.


def declaration(op: Op) -> Declared | None:
    return op.attr(f"_{DECLARED}", Declared)


def declaring(declared: Declared) -> dict[str, Any]:
    """The attribute that makes an op stand for this."""
    return {f"_{DECLARED}": declared}


def same_shape(first: Any, *_: Any) -> Any:
    """The rule of what acts on each element."""
    return first


@shapes._rule(shapes._SHAPES, DECLARED)
def _declared_shapes(op: Op, *inputs: Any) -> Any:
    declared = declaration(op)
    return declared and declared.shapes(*inputs)
