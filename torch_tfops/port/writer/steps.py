"""A module as the writer sees it: members that ``__init__`` makes, and steps of ``forward``."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from torch import Tensor
from torch.fx.node import map_aggregate


@dataclass(frozen=True)
class Code:
    """An expression that is written as it is."""

    text: str


@dataclass(eq=False)
class Member:
    """An attribute: a layer, a block, a list of those, a tensor, or a plain setting."""

    kind: Literal["layer", "list", "parameter", "buffer", "constant", "setting"]
    maker: Any  # A class, a `Definition`, or for a tensor how it starts.
    arguments: dict[str, Any]
    path: str = ""  # In the loaded model.
    state: dict[str, Tensor] = field(default_factory=dict)  # By key, which for a tensor is "".
    children: list["Member"] = field(default_factory=list)  # A list's, or those of a block's class.
    buffers: tuple[str, ...] = ()  # Weights that the class would make Parameters.
    fixed: tuple[str, ...] = ()  # Parameters that need no gradient.
    is_tied: bool = False  # It shares a weight with another member.
    is_needed_afresh: bool = False  # Some of its state is loaded even without ``weights``.

    @property
    def form(self) -> Hashable:
        """Members of one form differ only in their arguments."""
        return self.kind, self.maker, *self.arguments, self.buffers, self.fixed


@dataclass(frozen=True)
class Part:
    """One weight of a layer."""

    member: Member
    name: str


@dataclass(eq=False)
class Step:
    """A call. Its arguments may hold earlier steps, and members. A layer is its first argument.

    An item of a list that a loop has filled is in no list of steps: it is written at each use.
    """

    kind: Literal[
        "variable", "function", "method", "layer", "loop", "item", "flow", "result", "return"
    ]
    target: Any = None  # A function, a method's name, a `Loop` or a `Flow`.
    args: Any = ()
    kwargs: Any = field(default_factory=dict)
    label: str = ""  # TensorFlow's name for it, or a variable's own.
    scope: str = ""  # The block of the loaded model that it is in.
    has_effect: bool = False  # Such steps keep their order.

    def leaves(self) -> list[Any]:
        found: list[Any] = []
        map_aggregate((self.args, self.kwargs), found.append)
        return found

    def inputs(self) -> list["Step"]:
        return [leaf for leaf in self.leaves() if isinstance(leaf, Step)]

    def members(self) -> Iterator[Member]:
        for leaf in self.leaves():
            if isinstance(leaf, Member | Part):
                yield leaf if isinstance(leaf, Member) else leaf.member
        for step in self.inner():
            yield from step.members()

    def inner(self) -> list["Step"]:
        if self.kind == "flow":
            return [step for body in self.target.bodies for step in body]
        return list(self.target.body) if self.kind == "loop" else []

    def replace(self, change: Callable[[Any], Any]) -> None:
        self.args, self.kwargs = map_aggregate((self.args, self.kwargs), change)
        for step in self.inner() if self.kind == "flow" else ():
            step.replace(change)

    def form(self) -> Hashable:
        """Steps of one form differ only in their inputs, numbers, texts and members' arguments."""
        forms: list[Hashable] = []
        outline = map_aggregate((self.args, self.kwargs), lambda leaf: forms.append(_form(leaf)))
        return self.kind, self if self.kind == "result" else self.target, repr(outline), *forms

    def filled(self, leaves: Iterable[Any]) -> "Step":
        """A copy with other leaves."""
        copy, remaining = Step(**vars(self)), iter(leaves)
        copy.replace(lambda _: next(remaining))
        return copy


def _form(leaf: Any) -> Hashable:
    if isinstance(leaf, Member):
        return leaf.form
    if isinstance(leaf, Part):
        return leaf.member.form, leaf.name
    form: Hashable = type(leaf).__name__ if type(leaf) in (Step, int, float, str) else leaf
    return form


class Loop(NamedTuple):
    """Its step's arguments hold all that it reads: the lists, the first values, and the rest."""

    body: list[Step]
    count: int  # type: ignore[assignment]
    varying: list[Step]  # A variable for each list that it walks.
    carried: Mapping[Step, Step]  # A variable, and the step that gives its next value.
    collected: Mapping[Step, Step]  # A list, and the step whose values it gets.


@dataclass(eq=False)
class Flow:
    """A branch or a while loop of the model's own. Each of its bodies ends in a return.

    Its step's arguments are the selector or the first values, and the outer values that it uses.
    Each of its results is a step after it.
    """

    kind: str  # The name of the function in ``runtime``.
    bodies: list[list[Step]]
    variables: list[Step]  # A loop's, or one for each result of a branch.


@dataclass(eq=False)
class Definition:
    """A class. Its last step returns."""

    name: str
    arguments: list[Step]
    steps: list[Step]
    defaults: dict[str, Any] = field(default_factory=dict)  # Of its constructor's parameters.
    names: dict[Member, str] = field(default_factory=dict)  # In the order of a block's children.
    resets: dict[Member, Member | None] = field(default_factory=dict)  # To a copy, or to zeros.

    def members(self) -> list[Member]:
        used = (member for step in self.steps for member in step.members())
        return list(dict.fromkeys([*used, *self.resets, *filter(None, self.resets.values())]))


def last_uses(steps: list[Step]) -> dict[Step, int]:
    return {used: place for place, step in enumerate(steps) for used in step.inputs()}
