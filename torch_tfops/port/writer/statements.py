"""Writes the body of a ``forward``: which steps get a variable, and what it is called."""

import collections
import functools
import itertools
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

from .. import runtime
from .expressions import Expressions
from .names import TAKEN, is_special, keeps_meaning, value_name
from .steps import Definition, Flow, Loop, Member, Part, Step

_LONGEST_INLINED = 64  # In characters, of an expression with others written into it.

_End = Callable[[Any], Iterable[str]]  # Writes what becomes of a body's results.


class Statements:
    """A variable is used again once its value is dead, which also frees that value's memory."""

    def __init__(self, attributes: Mapping[Member, str], imports: set[str]) -> None:
        self._attributes, self._expressions = attributes, Expressions(imports, self._name_of)
        self._names: dict[Step, str] = {}
        self._inlined: set[Step] = set()
        self._live: set[str] = set()
        self._numbers: dict[str, int] = collections.defaultdict(lambda: 1)

    def _name_of(self, value: Any) -> str | None:
        if isinstance(value, Member | Part):
            member, part = (
                (value, "") if isinstance(value, Member) else (value.member, f".{value.name}")
            )
            return f"self.{self._attributes[member]}{part}"
        if not isinstance(value, Step) or value in self._inlined or value.kind == "item":
            return None
        return self._names.get(value, "variable")  # Until it has one, for measuring.

    def write(self, definition: Definition) -> list[str]:
        self._names = {argument: argument.label for argument in definition.arguments}
        self._live = set(self._names.values())
        self._uses = collections.Counter(u for step in _all(definition.steps) for u in _read(step))
        self._inline(definition.steps)
        self._main_line = _longest_way(definition.steps)
        self._side_line = "features" if definition.name == "Model" else "branch"
        return list(self._statements(definition.steps, ()))

    def _inline(self, steps: list[Step]) -> None:
        """A value that is used once is written where it is used, while that stays short."""
        own, heavy = set(steps), set[Step]()
        statements: list[Step] = []
        for step in steps:
            if step.kind == "layer" or step.has_effect:
                heavy.add(step)
            for used in () if step.kind in ("loop", "flow", "result") else step.inputs()[::-1]:
                if used not in own or used.kind == "result" or self._uses[used] != 1:
                    continue
                # Layers and effects keep their order, and a line has one at most.
                if used in heavy and (step in heavy or statements[-1:] != [used]):
                    continue
                self._inlined.add(used)
                if step.kind != "return" and len(self._expressions.call(step)) > _LONGEST_INLINED:
                    self._inlined.remove(used)
                elif used in heavy:
                    heavy.add(step)
                while statements and statements[-1] in self._inlined:
                    statements.pop()
            statements.append(step)

    def _variables(self, step: Step) -> Iterator[Step]:
        for used in step.inputs():
            if used in self._inlined or used.kind == "item":
                yield from self._variables(used)
            else:
                yield used

    def _statements(
        self, steps: list[Step], kept: Collection[Step], end: _End | None = None
    ) -> Iterator[str]:
        """The variables of ``kept`` are needed afterwards."""
        steps = [step for step in steps if step not in self._inlined]
        reads = [list(dict.fromkeys(self._variables(step))) for step in steps]
        last = {used: place for place, read in enumerate(reads) for used in read}
        for place, step in enumerate(steps):
            dying = [
                used
                for used in reads[place]
                if last[used] == place and used not in kept and used.kind != "flow"
            ]
            if step.kind == "loop":
                yield from self._loop(step, dying, last)
            elif step.kind == "flow":
                yield from self._flow(step, dying)
            elif step.kind == "result":
                self._names[step] = self._names[step.target]
            elif step.kind == "return" and end:
                yield from end(step.args[0])
            elif step.kind == "return":
                yield f"return {self._expressions.text(step.args[0])}"
            else:
                text = self._expressions.call(step)
                self._live -= {self._names[used] for used in dying}
                if self._uses[step] and step not in self._names:
                    self._take(step, self._wanted(step, dying))
                yield f"{self._names[step]} = {text}" if self._uses[step] else text

    def _wanted(self, step: Step, dying: list[Step]) -> str:
        """The main line of values is ``x``. Another keeps its name while it is the same thing."""
        is_input = step.target is runtime.as_input and self._uses[step] > 1
        if (is_input or step.target is runtime.training_flag) and step.args[0] in dying:
            return self._names[step.args[0]]
        source = step
        while keeps_meaning(source) and (inputs := source.inputs()) and inputs[0] in self._inlined:
            source = inputs[0]
        names = [self._names[used] for used in dying]
        layer = self._attributes.get(source.args[0], "") if source.kind == "layer" else ""
        own = value_name(source, layer, self._side_line)
        if is_special(own):
            return own
        if "x" in names or (step in self._main_line and "x" not in self._live):
            return "x"
        if keeps_meaning(source) and source.inputs()[:1] and source.inputs()[0] in dying:
            return self._names[source.inputs()[0]]
        return next((name for name in names if name.startswith(self._side_line)), own)

    def _take(self, step: Step, wanted: str) -> str:
        name = wanted
        if name in self._live or name in TAKEN:
            stem = wanted.rstrip("0123456789").rstrip("_") or "value"
            first = max(self._numbers[stem] - 8, 2)  # Low numbers are used again.
            number = next(n for n in itertools.count(first) if f"{stem}{n}" not in self._live)
            name, self._numbers[stem] = f"{stem}{number}", number
        self._live.add(name)
        self._names[step] = name
        return name

    def _loop(self, step: Step, dying: list[Step], used_later: Collection[Step]) -> Iterator[str]:
        loop: Loop = step.target
        (lists, firsts, _), text = step.args, self._expressions.text
        needed = collections.Counter(self._variables(step))
        for variable, first in zip(loop.carried, firsts, strict=True):
            if first in dying and needed[first] == 1:
                self._names[variable] = self._names[first]
                dying.remove(first)
            else:
                name = self._take(variable, "state" if len(firsts) > 1 else self._side_line)
                yield f"{name} = {text(first)}"
        for items in loop.collected:
            yield f"{self._take(items, 'outputs')} = []"
        targets = ", ".join(self._take(variable, variable.label) for variable in loop.varying)
        walked = ", ".join(map(text, lists)) or f"range({loop.count})"
        walked = f"zip({walked}, strict=True)" if len(lists) > 1 else walked
        yield f"for {targets or '_'} in {walked}:"

        # A next value takes its variable at once if nothing after it reads the old one.
        places = {inner: place for place, inner in enumerate(loop.body)}
        self._inline(loop.body)
        statements = [inner for inner in loop.body if inner not in self._inlined]
        last = {used: places[inner] for inner in statements for used in self._variables(inner)}
        for variable, following in loop.carried.items():
            if last.get(variable, 0) <= places[following]:
                self._names[following] = self._names[variable]
        lasting = {*loop.carried.values(), *loop.collected.values()}
        lasting |= {inner for inner in loop.body if inner in used_later}
        outer = {used for inner in statements for used in self._variables(inner)} - places.keys()
        lines = list(self._statements(loop.body, lasting | outer))
        lines += [f"{text(items)}.append({text(inner)})" for items, inner in loop.collected.items()]
        lines += [f"{text(v)} = {text(n)}" for v, n in loop.carried.items() if text(v) != text(n)]
        yield from (f"    {line}" for line in lines)
        ended = (*dying, *loop.varying, *loop.carried, *lasting)
        self._live -= {self._names[each] for each in ended}
        self._live |= {self._names[each] for each in lasting if each in used_later}

    def _body(self, steps: list[Step], end: _End) -> list[str]:
        """Indented. What it names is free again afterwards."""
        self._inline(steps)
        live, own = set(self._live), set(steps)
        outer = {used for step in steps for used in self._variables(step) if used not in own}
        lines = [f"    {line}" for line in self._statements(steps, outer, end)]
        self._live = live
        return lines or ["    pass"]

    def _flow(self, step: Step, dying: list[Step]) -> Iterator[str]:
        flow: Flow = step.target
        given, text = step.args[0], self._expressions.text
        needed = collections.Counter(self._variables(step))
        for index, variable in enumerate(flow.variables):
            first = given[index] if flow.kind == "while_loop" else None
            if isinstance(first, Step) and first in dying and needed[first] == 1:
                self._names[variable] = self._names[first]
                dying.remove(first)
            elif flow.kind == "while_loop":
                name = self._take(variable, "step" if type(first) is int else "state")
                yield f"{name} = {text(first)}"
            else:
                self._take(variable, "chosen")
        assign = functools.partial(self._assignments, flow.variables)
        if flow.kind == "while_loop":
            *before, test, _ = self._body(flow.bodies[0], lambda found: (text(found[0]), ""))
            if before:
                yield from (
                    "while True:",
                    *before,
                    f"    if not ({test.strip()}):",
                    "        break",
                )
            else:
                yield f"while {test.strip()}:"
            yield from self._body(flow.bodies[1], assign)
        else:
            count = len(flow.bodies)
            tests = [text(given)]
            if flow.kind == "case":
                number = (
                    f"{self._expressions.importable(runtime.case_number)}({text(given)}, {count})"
                )
                tests = [f"{number} == {index}" for index in range(count - 1)] or ["True"]
            heads = [f"{'el' * bool(i)}if {test}:" for i, test in enumerate(tests)] + ["else:"]
            for head, body in zip(heads, flow.bodies, strict=False):
                yield from (head, *self._body(body, assign))
        self._live -= {self._names[used] for used in dying}

    def _assignments(self, variables: list[Step], values: Sequence[Any]) -> list[str]:
        """One after another, unless a value needs a variable that would already have changed."""
        text, changed = self._expressions.text, set[str]()
        pairs = [
            (text(v), value)
            for v, value in zip(variables, values, strict=True)
            if text(v) != text(value)
        ]
        for name, value in pairs:
            if changed & {
                self._names[used] for used in self._variables(Step("return", args=(value,)))
            }:
                return [
                    f"{', '.join(name for name, _ in pairs)} = {text(tuple(v for _, v in pairs))}"
                ]
            changed.add(name)
        return [f"{name} = {text(value)}" for name, value in pairs]


def _longest_way(steps: list[Step]) -> set[Step]:
    """The steps on the longest way from an argument to the result, with loops' among them."""
    depths: dict[Step, int] = {}
    before: dict[Step, Step] = {}
    for step in _all(steps):
        inputs = [used.args[0] if used.kind == "item" else used for used in step.inputs()]
        if step.kind == "loop":
            for result in (*step.target.body, *step.target.carried, *step.target.collected):
                before[result] = step
        if inputs and step not in before:
            before[step] = max(inputs, key=lambda used: depths.get(used, 0))
        depths[step] = depths.get(before.get(step, step), 0) + 1
    way, step = set(), steps[-1]
    while step in before:
        way.add(step := before[step])
    return way


def _all(steps: list[Step]) -> Iterator[Step]:
    for step in steps:
        yield step
        yield from _all(step.target.body) if step.kind == "loop" else ()
        for body in step.target.bodies if step.kind == "flow" else ():
            yield from _all(body)


def _read(step: Step) -> list[Step]:
    """What a loop carries or collects needs a variable, so that counts twice."""
    if step.kind != "loop":
        return step.inputs()
    return [*step.inputs(), *step.target.carried.values(), *step.target.collected.values()] * 2
