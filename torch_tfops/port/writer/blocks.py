"""Finds the runs of steps that repeat with layers of their own, and makes each kind a class."""

import collections
import operator
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

import torch.nn.functional as F

from .. import runtime
from .._names import RESERVED, Namer
from .flatten import ACTIVATIONS
from .members import REQUIRED, defaults_of
from .names import block_path, class_name, member_names, setting_name
from .steps import Code, Definition, Member, Part, Step

_LONGEST_BLOCK = 300  # In steps.
_LONGEST_CHAIN = 8
_MOST_INPUTS = 3
_ROUNDS = 12

Span = tuple[int, int]


def find_blocks(whole: Definition) -> list[Definition]:
    """Rewrites ``whole`` to call the classes, which come before those that use them."""
    finder = _Finder(whole)
    finder.outline(finder.scopes)
    finder.outline(finder.layers_with_norms)
    for candidates in (finder.forks, finder.best_chain):
        for _ in range(_ROUNDS):
            if not finder.outline(candidates):
                break
    return finder.classes


def _is_flag(step: Step) -> bool:
    return step.target is runtime.training_flag


def _is_norm(step: Step) -> bool:
    return step.kind == "layer" and "Norm" in getattr(step.args[0].maker, "__name__", "")


def _is_activation(step: Step) -> bool:
    is_prelu = step.kind == "layer" and getattr(step.args[0].maker, "__name__", "") == "PReLU"
    return is_prelu or step.target in ACTIVATIONS or step.target is F.leaky_relu


def _is_periodic(forms: list[int]) -> bool:
    return (
        any(forms == forms[:n] * (len(forms) // n) for n in range(1, len(forms) // 2 + 1))
        or len(forms) < 2
    )


class _Finder:
    def __init__(self, whole: Definition) -> None:
        self.whole, self.classes = whole, list[Definition]()
        self._class_names = collections.Counter(["Model", "Path", "F"])
        self._residual: set[Definition] = set()

    def _survey(self) -> None:
        self.steps = steps = self.whole.steps
        self._places = {step: place for place, step in enumerate(steps)}
        self._inputs = [[used for used in step.inputs() if not _is_flag(used)] for step in steps]
        self._leaves = [step.leaves() for step in steps]
        numbers: dict[Hashable, int] = {}
        self._forms = [numbers.setdefault(step.form(), len(numbers)) for step in steps]
        self._uses: dict[Step | Member, list[int]] = collections.defaultdict(list)
        for place, step in enumerate(steps):
            used: list[Step | Member] = [*step.inputs(), *step.members()]
            for each in used:
                self._uses[each].append(place)

    def _is_within(self, used: Step | Member, start: int, end: int) -> bool:
        places = self._uses[used]
        return not places or start <= places[0] <= places[-1] < end

    def _key(self, start: int, end: int, most_inputs: int = _MOST_INPUTS) -> Hashable | None:
        """The same for spans that one class can stand for. None if it could be no class."""
        if end - start < 2 or end >= len(self.steps):
            return None
        inputs: dict[Step, int] = {}
        members: dict[Member, int] = {}
        key: list[Hashable] = []
        for place in range(start, end):
            if place < end - 1 and not self._is_within(self.steps[place], start, end):
                return None
            key.append(self._forms[place])
            for leaf in self._leaves[place]:
                if isinstance(leaf, Step):
                    inside = self._places.get(leaf, -1) - start
                    key.append(inside if inside >= 0 else -1 - inputs.setdefault(leaf, len(inputs)))
                elif isinstance(leaf, Member | Part):
                    member = leaf if isinstance(leaf, Member) else leaf.member
                    if member.is_tied or not self._is_within(member, start, end):
                        return None
                    key.append(members.setdefault(member, len(members)))
        has_weights = any(member.kind != "constant" for member in members)
        return (
            tuple(key)
            if has_weights and 0 < sum(not _is_flag(step) for step in inputs) <= most_inputs
            else None
        )

    def _follows(self, place: int, *tests: Callable[[Step], bool]) -> bool:
        """Whether a step passes a test, and alone takes just the one before it."""
        before = self.steps[place - 1]
        is_chained = self._inputs[place] == [before] and self._uses[before] == [place]
        return is_chained and any(test(self.steps[place]) for test in tests)

    def _extended(self, end: int, *tests: Callable[[Step], bool]) -> int:
        while self._follows(end, *tests):
            end += 1
        return end

    def scopes(self) -> Iterator[Span]:
        start = 0
        for end, step in enumerate(self.steps):
            if step.scope != self.steps[start].scope:
                if self.steps[start].scope:
                    yield start, end
                start = end

    def layers_with_norms(self) -> Iterator[Span]:
        for start, step in enumerate(self.steps):
            if step.kind == "layer" and not _is_norm(step) and not _is_activation(step):
                yield start, self._extended(start + 1, _is_norm, _is_activation)

    def forks(self) -> Iterator[Span]:
        """From where a value goes several ways to where those meet again."""
        for last, step in enumerate(self.steps[:-1]):
            needed = set(self._inputs[last])
            for start in (
                range(last - 1, max(last - _LONGEST_BLOCK, -1), -1) if len(needed) > 1 else ()
            ):
                if not self._is_within(self.steps[start], start, last + 1):
                    break
                needed = needed - {self.steps[start]} | {*self._inputs[start]}
                if len(needed) == 1:
                    # A residual block's input may go elsewhere too.
                    if step.target is operator.add or self._is_within(
                        needed.pop(), start, last + 1
                    ):
                        yield start, self._extended(last + 1, _is_activation)
                    break

    def best_chain(self) -> list[Span]:
        """The sequence of layers whose class would save the most lines."""
        groups: dict[Hashable, list[Span]] = collections.defaultdict(list)
        for start, step in enumerate(self.steps):
            is_first = step.kind == "layer" and not self._follows(start, _is_norm, _is_activation)
            for end in (
                range(start + 1, min(start + _LONGEST_CHAIN + 1, len(self.steps)))
                if is_first
                else ()
            ):
                if self._is_in_run(end - 1):
                    break
                is_whole = not self._follows(end, _is_norm, _is_activation)
                if (
                    is_whole
                    and not _is_periodic(self._forms[start:end])
                    and (key := self._key(start, end, 1))
                ):
                    spans = groups[key]
                    spans += [(start, end)] if not spans or spans[-1][1] <= start else []

        def saving(spans: list[Span]) -> int:
            return (len(spans) - 1) * (spans[0][1] - spans[0][0] - 1)

        best = max(groups.values(), key=saving, default=[])
        return best if best and saving(best) >= 3 else []

    def _is_in_run(self, place: int) -> bool:
        """Of residual blocks, which is better written as a loop."""
        step, forms = self.steps[place], self._forms
        is_residual = step.kind == "layer" and step.args[0].maker in self._residual
        return is_residual and forms[place] in (forms[place - 1], forms[place + 1])

    def outline(self, candidates: Callable[[], Any]) -> bool:
        """The shortest go first, and one that overlaps them must wait for the next round."""
        self._survey()
        groups = collections.defaultdict(list)
        for span in candidates():
            if key := self._key(*span):
                groups[key].append(span)
        taken: set[int] = set()
        for spans in sorted(groups.values(), key=lambda spans: spans[0][1] - spans[0][0]):
            free: list[Span] = []
            for start, end in spans:
                if taken.isdisjoint(range(start, end)) and (not free or free[-1][1] <= start):
                    free.append((start, end))
            if len(free) > 1:
                self._define([self.steps[start:end] for start, end in free])
                taken.update(place for span in free for place in range(*span))
        self.whole.steps = [step for step in self.steps if step.kind != "variable"]
        return bool(taken)

    def _define(self, instances: list[list[Step]]) -> None:
        definition, members, inputs = _generalized(instances)
        paths = [block_path(own) for own in members]
        self._class_names[name := class_name(definition, paths)] += 1
        definition.name = name + str(self._class_names[name]) * (self._class_names[name] > 1)
        definition.names = dict(zip(definition.names, member_names(members, paths), strict=True))
        arguments = _parameters(definition, members)
        self.classes.append(definition)
        if any(step.target is operator.add for step in definition.steps[-3:]):
            self._residual.add(definition)
        for steps, own, given, path, values in zip(
            instances, members, inputs, paths, arguments, strict=True
        ):
            block = Member("layer", definition, values, path, children=own)
            block.is_needed_afresh = any(member.is_needed_afresh for member in own)
            call = Step("layer", None, (block, *given), label=steps[-1].label)
            call.has_effect = any(step.has_effect for step in steps)
            for step in steps:
                step.kind = "variable"  # It is gone.
            vars(steps[-1]).update(vars(call))


def _generalized(
    instances: list[list[Step]],
) -> tuple[Definition, list[list[Member]], list[list[Step]]]:
    """A class without names yet, and for each instance its members and its inputs."""
    definition = Definition("", [], [])
    members: list[list[Member]] = [[] for _ in instances]
    inputs: list[list[Step]] = [[] for _ in instances]
    stand_ins: dict[Any, Any] = {}

    def add_member(column: Sequence[Member]) -> Member:
        member = Member(**vars(column[0]))
        definition.names[member] = ""
        for own, each in zip(members, column, strict=True):
            own.append(each)
        return member

    def leaf_for(column: Sequence[Any], step: Step, index: int) -> Any:
        first = column[0]
        if isinstance(first, Part):
            return Part(leaf_for([part.member for part in column], step, index), first.name)
        if isinstance(first, Member | Step) and first in stand_ins:
            return stand_ins[first]
        if isinstance(first, Member):
            return stand_ins.setdefault(first, add_member(column))
        if isinstance(first, Step):
            for given, each in zip(inputs, column, strict=True):
                given.append(each)
            taken = [argument.label for argument in definition.arguments]
            name = Namer(taken).unique(
                "training" if _is_flag(first) else next(n for n in "xyz" if n not in taken)
            )
            definition.arguments.append(Step("variable", label=name))
            return stand_ins.setdefault(first, definition.arguments[-1])
        if len(set(map(repr, column))) == 1:
            return first
        if (key := (name := setting_name(step, index), repr(column))) not in stand_ins:
            stand_ins[key] = add_member(
                [Member("setting", None, {"value": v}, name) for v in column]
            )
        return stand_ins[key]

    for steps in zip(*instances, strict=True):
        columns = zip(*(step.leaves() for step in steps), strict=True)
        stand_ins[steps[0]] = steps[0].filled(
            [leaf_for(c, steps[0], i) for i, c in enumerate(columns)]
        )
        definition.steps.append(stand_ins[steps[0]])
    definition.steps.append(Step("return", args=(definition.steps[-1],)))
    return definition, members, inputs


def _parameters(definition: Definition, members: list[list[Member]]) -> list[dict[str, Any]]:
    """Makes a parameter of each argument that differs. Gives each instance's values for them."""
    namer = Namer([*RESERVED, "self", "torch", "tfops", "runtime", "F"])
    names: dict[str, str] = {}
    values: list[dict[str, Any]] = [{} for _ in members]
    columns = zip(definition.names.items(), zip(*members, strict=True), strict=True)
    # Layers go first, since their arguments have the best names.
    for (member, attribute), column in sorted(columns, key=lambda pair: pair[0][0].kind != "layer"):
        member.arguments, defaults = dict(member.arguments), defaults_of(member.maker)
        for argument in member.arguments:
            given = [each.arguments[argument] for each in column]
            if len(set(map(repr, given))) == 1:
                continue
            if repr(given) not in names:
                is_taken = argument in definition.defaults or member.kind != "layer"
                name = f"{attribute}_{argument}" if is_taken else argument
                name = names[repr(given)] = namer.unique(
                    name.removesuffix("_values").removesuffix("_value")
                )
                default = defaults.get(argument, REQUIRED)
                definition.defaults[name] = default if default in given else REQUIRED
                for own, value in zip(values, given, strict=True):
                    own[name] = value
            member.arguments[argument] = Code(names[repr(given)])
    order = sorted(definition.defaults, key=lambda name: definition.defaults[name] is not REQUIRED)
    definition.defaults = {name: definition.defaults[name] for name in order}
    return [{name: own[name] for name in order} for own in values]
