"""Suggests parts of an unsupported model that load."""

import collections
import itertools
import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from ._build import Conversion
from ._errors import PortError
from .ir import Graph, Op, Value

_CUTS_SHOWN = 3
_CUTS_TRIED = 8
_NAMES_SHOWN = 12


class _Part(NamedTuple):
    weights: int  # How many numbers it can train.
    size: int  # How many ops it has.
    inputs: list[str]
    outputs: list[str]


def suggest_cuts(conversion: Conversion) -> str:
    """Each suggestion has been converted. Those with the most weights come first."""
    slots = (conversion.slots.get(op.name) for op in conversion.region.ops)
    has_weights = any(slot and slot.trainable for slot in slots)
    parts = [part for part in _Finder(conversion).parts() if part.weights or not has_weights]
    parts.sort(key=lambda part: (-part.weights, -part.size))
    lines = (
        f"For a part with {part.size:,} nodes and {part.weights:,} weights, cut at {arguments}."
        for part in parts[:_CUTS_TRIED]
        if (arguments := _working_arguments(conversion, part))
    )
    none = "No cut was found that leaves them out" + " and keeps any weights" * has_weights
    return "\n".join(itertools.islice(lines, _CUTS_SHOWN)) or f"{none}."


def _working_arguments(conversion: Conversion, part: _Part) -> str | None:
    """Only one of the two where the other's default will do."""
    opened, forms = conversion.opened, [{"inputs": part.inputs, "outputs": part.outputs}]
    if opened.is_whole:
        if all(opened.graph.value(tensor).op.kind == "Placeholder" for tensor in part.inputs):
            forms.insert(0, {"outputs": part.outputs})
        elif set(part.outputs) == {value.name for _, value in opened.outputs}:
            forms.insert(0, {"inputs": part.inputs})
    for form in forms:
        try:
            cut = opened.recut(form.get("inputs"), form.get("outputs"))
            if not Conversion(cut, conversion.slots, fill=False).problems:
                return ", ".join(f"{argument}={names}" for argument, names in form.items())
        except PortError:
            continue
    return None


def _waiting_for(graph: Graph, names: Iterable[str]) -> set[str]:
    """The Identities that wait for these, as a call's results do for its loops and assignments."""
    waiters = collections.defaultdict(list)
    for op in graph.ops.values():
        for control in op.controls:
            waiters[control.name].append(op)
    found, awaited = set[str](), list(names)
    for name in awaited:
        for waiter in waiters.pop(name, ()):
            if waiter.kind == "NoOp":
                awaited.append(waiter.name)
            elif waiter.kind == "Identity":
                found.add(waiter.name)
    return found


class _Finder:
    """A part is a connected set of convertible ops, all behind equally many that are not."""

    def __init__(self, conversion: Conversion) -> None:
        self._conversion, graph = conversion, conversion.opened.graph
        ops = [*(value.op for value in conversion.region.arguments), *conversion.region.ops]
        refused = {problem.node for problem in conversion.problems}
        bad = {op.name for op in ops if op.name.removesuffix(":0") in refused}
        bad |= _waiting_for(graph, bad)
        self._bad = {op for op in ops if op.name in bad}
        self._positions = {op: index for index, op in enumerate(ops)}
        self._places_in_file = {name: place for place, name in enumerate(graph.ops)}
        self._stages: dict[Op, int] = {}  # Constants, and what they alone give, have none.
        self._learned: set[Op] = set()  # The constants that depend on a weight.
        for op in ops:
            producers = [p for _, p in self._sources(op) if p in self._stages]
            if producers or op in self._bad or op.kind == "Placeholder":
                stages = (self._stages[p] + (p in self._bad) for p in producers)
                self._stages[op] = max(stages, default=0)
            elif slot := conversion.slots.get(op.name):
                if slot.trainable:
                    self._learned.add(op)
            elif any(producer in self._learned for _, producer in self._sources(op)):
                self._learned.add(op)

    def _sources(self, op: Op) -> list[tuple[Value, Op]]:
        return [(value, value.op) for value in op.inputs]

    def _is_inside(self, op: Op) -> bool:
        is_source = op in self._bad or op.kind == "Placeholder"
        return op in self._stages and not is_source

    def parts(self) -> Iterator[_Part]:
        neighbours = collections.defaultdict(list)
        leaving = collections.defaultdict(list)  # Its tensors that other parts use.
        for tensor in self._conversion.region.results:
            leaving[tensor.op].append(tensor)
        for user in self._stages:
            for tensor, producer in self._sources(user):
                is_joined = self._is_inside(user) and producer not in self._bad
                if is_joined and self._stages[user] == self._stages.get(producer):
                    neighbours[user].append(producer)
                    neighbours[producer].append(user)
                else:
                    leaving[producer].append(tensor)
        seen: set[Op] = set()
        for first in filter(self._is_inside, self._stages):
            if first in seen:
                continue
            seen.add(first)
            members = [first]
            for member in members:
                members += (new := [n for n in dict.fromkeys(neighbours[member]) if n not in seen])
                seen.update(new)
            members = sorted(filter(self._is_inside, members), key=self._positions.__getitem__)
            part = self._part(members, leaving)
            if part.outputs and 0 < len(part.inputs) <= _NAMES_SHOWN:
                yield part

    def _part(self, members: list[Op], leaving: dict[Op, list[Value]]) -> _Part:
        inside, weighted = set(members), set[Op]()
        for member in members:
            producers = [producer for _, producer in self._sources(member)]
            if any(producer in weighted or producer in self._learned for producer in producers):
                weighted.add(member)
        # What no weight affects is left out. The last results are the likeliest to be wanted.
        ends = [m for m in members if leaving[m] and (m in weighted or not weighted)]
        ends.sort(key=lambda end: self._places_in_file[end.name])
        outputs = list(dict.fromkeys(t for end in ends for t in leaving[end]))[-_NAMES_SHOWN:]
        needed = {tensor.op for tensor in outputs}
        for member in reversed(members):
            if member in needed:
                needed.update(producer for _, producer in self._sources(member))
        sources = [pair for member in members if member in needed for pair in self._sources(member)]
        inputs = dict.fromkeys(t for t, p in sources if p in self._stages and p not in inside)
        weights = self._weights(producer for _, producer in sources)
        return _Part(
            weights,
            len(needed & inside),
            *([v.name for v in values] for values in (inputs, outputs)),
        )

    def _weights(self, producers: Iterable[Op]) -> int:
        """How many trainable numbers are behind those of these ops that are constant."""
        total, seen = 0, set[Op]()
        waiting = list(producers)
        while waiting:
            if (op := waiting.pop()) in seen or op not in self._learned:
                continue
            seen.add(op)
            if not (slot := self._conversion.slots.get(op.name)):
                waiting += [producer for _, producer in self._sources(op)]
            else:
                total += abs(math.prod(slot.decoded_shape or op.stored_shape or []))
        return total
