"""Ops, the values between them, and the two things that hold them: a graph and a region."""

import difflib
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

from .._errors import PortError
from .kinds import IDENTITIES, VARIABLES
from .types import Constant, DType, Shape, Stored

_LONGEST_CHAIN = 400  # Of identities to look through. Cycles are found later.

_T = TypeVar("_T")


def tensor_name(name: str) -> str:
    """``node`` means ``node:0``."""
    node, colon, index = name.rpartition(":")
    is_index = colon and index.isascii() and index.isdigit() and len(index) < 10
    return f"{node}:{int(index)}" if is_index else f"{name}:0"


@dataclass(eq=False, repr=False)
class Value:
    """One of an op's outputs. What is known of it is filled in as the model loads."""

    op: "Op"
    index: int
    uses: dict[tuple["Op", int], None] = field(default_factory=dict)  # Each op and position.
    shape: Shape | None = None
    content: Any = None  # Its elements, if they are a few sizes.
    stored: Stored | None = None
    is_sizes: bool = False  # Whether the model holds it as Python integers.
    alias: str | None = None  # The tensor of the file's that it stands for, if not its op's.

    @property
    def name(self) -> str:
        """Empty if the file has no such tensor."""
        if self.alias is not None:
            return self.alias
        return f"{self.op.name}:{self.index}" if self.index else tensor_name(self.op.name)

    @property
    def users(self) -> list["Op"]:
        return [user for user, _ in self.uses]

    def replace_uses(self, new: "Value") -> None:
        for user, position in self.uses:
            user.inputs[position] = new
        new.uses |= self.uses
        self.uses = {}


class Call(NamedTuple):
    """A function that a pass has put in the place of several ops. It takes the op's inputs."""

    function: Callable[..., Any]
    arguments: Mapping[str, Any]  # More keywords. A `Stored` is passed as its tensor.
    follows_mode: bool = False  # Whether it also takes the module's ``training``.


@dataclass(eq=False)
class Layer:
    """A submodule that takes the op's inputs: a class of ``torch_tfops.nn``, or else a region."""

    kind: str
    arguments: dict[str, Any] = field(default_factory=dict)
    weights: dict[str, Stored] = field(default_factory=dict)  # By the class's names for them.
    body: "Region | None" = None
    path: str = ""  # In the model.
    keywords: Sequence[str] = ()  # For the inputs after the first. One that repeats takes a list.
    results: int = 1


@dataclass(eq=False, repr=False)
class Frame:
    """A branch, or a loop's condition or body. Its ops run only when its owner runs it.

    They stay in the one list of ops, each marked with its frame, and use outer values directly.
    """

    owner: str  # The name of an If, a Case or a While.


@dataclass(eq=False, repr=False)
class Op:
    """A node. One that is named like a tensor stands for just that one, as a call's result does."""

    name: str
    kind: str
    attrs: Mapping[str, Any] = field(default_factory=dict)
    scope: str = ""  # The calls that it was inlined from, with which its name starts.
    gradient: str = ""  # TensorFlow's name for a gradient that replaces the op's own.
    source: Any = None  # What the reader made it from. Only the reader looks inside.
    # By what names a function uses the outputs, if their order is not known.
    unordered_outputs: Collection[str] = ()
    inputs: list[Value] = field(default_factory=list)
    controls: list["Op"] = field(default_factory=list)  # What it waits for.
    outputs: dict[int, Value] = field(default_factory=dict)  # A file does not say how many.
    is_opaque: bool = False  # A user's converter gives it its meaning, so no pass may assume one.
    lowered: Call | Layer | None = None
    frame: Frame | None = None  # The one that it is in.
    frames: Sequence[Frame] = ()  # Those that it owns. `control.py` has the order of its inputs.
    refusal: str = ""  # Why it cannot be converted, whatever its kind.

    def output(self, index: int = 0) -> Value:
        if index not in self.outputs:
            self.outputs[index] = Value(self, index)
        return self.outputs[index]

    def set_inputs(self, values: Iterable[Value]) -> "Op":
        values = list(values)
        for position, value in enumerate(self.inputs):
            del value.uses[self, position]
        self.inputs = values
        for position, value in enumerate(values):
            value.uses[self, position] = None
        return self

    def lower(self, to: Call | Layer, inputs: Iterable[Value]) -> None:
        """Makes this op stand for those that lead up to it. It keeps its name and its uses."""
        self.kind, self.attrs, self.lowered = type(to).__name__, {}, to
        self.set_inputs(inputs)

    def attr(self, name: str, kind: type[_T]) -> _T | None:
        """None also if it is of another kind, as in a damaged file."""
        value = self.attrs.get(name)
        return value if isinstance(value, kind) else None

    @property
    def constant(self) -> Constant | None:
        return self.attr("value", Constant) if self.kind == "Const" else None

    @property
    def stored_shape(self) -> list[int] | None:
        """The shape of a constant or a variable."""
        if constant := self.constant:
            return constant.shape
        shape = self.attr("shape", list) if self.kind in VARIABLES else None
        return shape if all(type(size) is int for size in shape or ()) else None

    @property
    def dtype(self) -> DType | None:
        """What it computes in, or holds."""
        if constant := self.constant:
            return constant.dtype
        return self.attr("T", DType) or self.attr("dtype", DType)


def origin(value: Value, past: Collection[str] = IDENTITIES) -> Op:
    """The op behind a value, past those that only hand on their first input."""
    op = value.op
    for _ in range(_LONGEST_CHAIN):
        if op.kind not in past or not op.inputs or op.gradient or op.is_opaque:
            break
        op = op.inputs[0].op
    return op


class Graph:
    """All of a file's ops by their names, in the file's order. Loading never changes it."""

    def __init__(self, version: int) -> None:
        self.ops: dict[str, Op] = {}
        self.version = version  # Of the TensorFlow that wrote it.

    def value(self, tensor: str) -> Value:
        """For a name with its index."""
        if tensor in self.ops:
            return self.ops[tensor].output()
        node, _, index = tensor.rpartition(":")
        return self.ops[node].output(int(index))

    def find(self, name: str) -> Value | None:
        """A tensor as the user names it. Inside a function, the calls around it may be left out."""
        node, _, index = tensor_name(name).rpartition(":")
        if node in self.ops:
            return self.value(f"{node}:{index}")
        ops = [op for op in self.ops.values() if op.name == op.scope + node]
        found = [op.name for op in [op for op in ops if not op.frame] or ops]
        if len(found) > 1:
            raise PortError(f"{name!r} could be any of {found[:5]}: give the whole name")
        return self.value(f"{found[0]}:{index}") if found else None

    def not_found(self, name: str) -> PortError:
        node = tensor_name(name).rpartition(":")[0]
        last = node.rpartition("/")[2].lower()
        similar = [other for other in self.ops if last in other.lower()][:5]
        similar = similar or difflib.get_close_matches(node, list(self.ops)[:2000])
        return PortError(f"the graph has no node {name!r}" + f"; it has {similar}" * bool(similar))


class Region:
    """Ops in the order in which they run, from arguments to results: a model, or a layer's body."""

    def __init__(self, arguments: list[Value], ops: list[Op], results: Iterable[Value]) -> None:
        self.arguments, self.ops = arguments, ops
        self.end = Op("", "Return").set_inputs(results)  # So that results count as uses.

    @property
    def results(self) -> list[Value]:
        return self.end.inputs

    def walk(self) -> Iterator[Op]:
        """Its ops, each followed by those of the region that it has."""
        for op in self.ops:
            yield op
            if isinstance(op.lowered, Layer) and op.lowered.body:
                yield from op.lowered.body.walk()

    def remove_unused(self, has_effect: Callable[[Op], bool]) -> None:
        kept = []
        for op in reversed(self.ops):
            if any(value.uses for value in op.outputs.values()) or has_effect(op):
                kept.append(op)
            else:
                op.set_inputs([])
        self.ops = kept[::-1]
