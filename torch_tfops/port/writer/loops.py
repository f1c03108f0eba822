"""Rolls steps that repeat one after another into a loop, where that gives exactly the same."""

import collections
import itertools
import operator
from collections.abc import Hashable, Sequence
from typing import Any

from .names import block_path
from .steps import Definition, Loop, Member, Part, Step, last_uses

_LEAST_ROUNDS = 3
_LONGEST_BODY = 500
_PERIODS_TRIED = 16
_MOST_LISTS = 3


def roll_loops(definition: Definition, over_layers: bool) -> None:
    """With ``over_layers``, a run of layers that are alike becomes a list of them."""
    definition.steps = _Roller(definition.steps, over_layers).rolled()


def _identity(leaf: Any) -> Hashable:
    if isinstance(leaf, Member) and leaf.kind == "constant":
        return repr(leaf.arguments)
    return leaf if isinstance(leaf, Step | Member | Part) else repr(leaf)


class _Roller:
    def __init__(self, steps: list[Step], over_layers: bool) -> None:
        self._steps, self._over_layers = steps, over_layers
        self._places = {step: place for place, step in enumerate(steps)}
        self._leaves = [step.leaves() for step in steps]
        self._last_uses = last_uses(steps)
        self._member_uses = collections.Counter(m for step in steps for m in step.members())
        numbers: dict[Hashable, int] = {}
        self._forms = [numbers.setdefault(step.form(), len(numbers)) for step in steps]
        self._next: list[int] = [0] * len(steps)  # Of the same form, or 0.
        seen: dict[int, int] = {}
        for place in reversed(range(len(steps))):
            self._next[place], seen[self._forms[place]] = seen.get(self._forms[place], 0), place
        self._replaced: dict[Step, Any] = {}

    def rolled(self) -> list[Step]:
        steps, start = [], 0
        while start < len(self._steps):
            period, count = max(self._repetitions(start), key=lambda r: r[0] * r[1], default=(1, 1))
            if count > 1 and (shift := self._best_shift(start, period)):
                period, count = shift, 1
            loop = self._loop(start, period, count) if count > 1 else None
            for step in [loop] if loop else self._steps[start : start + period * count]:
                step.replace(self._current)
                steps.append(step)
            start += period * count
        return steps

    def _current(self, leaf: Any) -> Any:
        return self._replaced.get(leaf, leaf) if isinstance(leaf, Step) else leaf

    def _repetitions(self, start: int) -> list[tuple[int, int]]:
        """Each period, with its number of rounds."""
        found: list[tuple[int, int]] = []
        place = start
        for _ in range(_PERIODS_TRIED):
            if not (place := self._next[place]) or (period := place - start) > _LONGEST_BODY:
                break
            if any(period % shorter == 0 and period < shorter * n for shorter, n in found):
                continue
            count = 1
            while self._repeats(start, period, count):
                count += 1
            is_worth_it = period * count > _LEAST_ROUNDS or self._steps[start].kind == "layer"
            if count >= _LEAST_ROUNDS and is_worth_it:
                found.append((period, count))
        return found

    def _best_shift(self, start: int, period: int) -> int:
        """A repetition can start anywhere in its first round. The fewest values should cross it."""

        def cost(shift: int) -> tuple[int, bool]:
            first = start + shift + period
            leaves = (
                leaf for place in range(first, first + period) for leaf in self._leaves[place]
            )
            places = {self._places.get(leaf, -1) for leaf in leaves if isinstance(leaf, Step)}
            carried = sum(first - period <= place < first for place in places)
            return carried, self._steps[first].kind != "layer"

        shift = min(range(period), key=cost)
        return shift if all(self._repeats(start + shift, period, n) for n in (1, 2)) else 0

    def _source(self, leaf: Step, start: int, round_start: int) -> int | None:
        """How far from its round's start a step is. None if it is from before the loop."""
        place = self._places.get(leaf, -1)
        return None if place < start else place - round_start

    def _repeats(self, start: int, period: int, index: int) -> bool:
        """Whether that round is like the second, or the second like the first."""
        own = start + index * period
        other = start + period * (index > 1)
        if self._forms[own : own + period] != self._forms[other : other + period]:
            return False
        first_values: dict[int, Step] = {}
        for offset in range(period):
            for leaf, like in zip(
                self._leaves[own + offset], self._leaves[other + offset], strict=True
            ):
                if isinstance(leaf, Step):
                    source, expected = (
                        self._source(leaf, start, own),
                        self._source(like, start, other),
                    )
                    if index == 1 and expected is None and source is not None and source < 0:
                        if first_values.setdefault(source, like) is not like:
                            return False
                    elif source != expected:
                        return False
                elif isinstance(leaf, Member | Part) and not self._may_replace(leaf, like, period):
                    return False
        return True

    def _may_replace(self, leaf: Member | Part, other: Member | Part, period: int) -> bool:
        are_listable = period == 1 and self._is_listable(leaf) and self._is_listable(other)
        return are_listable or _identity(leaf) == _identity(other)

    def _is_listable(self, leaf: Member | Part) -> bool:
        is_layer = isinstance(leaf, Member) and leaf.kind == "layer" and not leaf.is_tied
        return self._over_layers and is_layer and self._member_uses[leaf] == 1  # type: ignore[index]

    def _loop(self, start: int, period: int, count: int) -> Step | None:
        body: list[Step] = []
        lists: dict[Hashable, tuple[Step, Any]] = {}
        carried: dict[int, tuple[Step, Step]] = {}  # By the next value's offset: variable, first.
        read: list[Step] = []

        def leaf_for(column: Sequence[Any]) -> Any:
            source = (
                self._source(column[1], start, start + period)
                if isinstance(column[1], Step)
                else None
            )
            if source is not None and source >= 0:
                return body[source]
            if source is not None:
                return carried.setdefault(source + period, (Step("variable"), column[0]))[0]
            if len(set(key := tuple(map(_identity, column)))) == 1:
                read.extend(column[:1] if isinstance(column[0], Step) else ())
                return self._current(column[0])
            return lists.setdefault(key, _walked(column))[0]

        end = start + period * count
        for place in range(start, start + period):
            columns = zip(*self._leaves[place:end:period], strict=True)
            body.append(self._steps[place].filled([leaf_for(column) for column in columns]))
        if len(lists) > _MOST_LISTS:
            return None

        collected = {}
        for offset, step in enumerate(body):
            rounds = self._steps[start + offset : end : period]
            if any(self._last_uses.get(each, 0) >= end for each in rounds[:-1]):
                collected[items := Step("variable")] = step
                for index, each in enumerate(rounds):
                    self._replaced[each] = Step(
                        "item", operator.getitem, (items, index), {"count": count}
                    )
            else:
                self._replaced[rounds[-1]] = step
        variables = {variable: body[offset] for offset, (variable, _) in carried.items()}
        loop = Loop(body, count, [variable for variable, _ in lists.values()], variables, collected)
        firsts = [first for _, first in carried.values()]
        return Step("loop", loop, ([items for _, items in lists.values()], firsts, read))


def _walked(column: Sequence[Any]) -> tuple[Step, Any]:
    """A loop's variable, and what it walks over."""
    if isinstance(column[0], Member):
        layers = Member("list", None, {}, block_path(column), children=list(column))
        layers.is_needed_afresh = any(member.is_needed_afresh for member in column)
        return Step("variable", label="block" if column[0].children else "layer"), layers
    if (
        type(column[0]) is int
        and len(strides := {b - a for a, b in itertools.pairwise(column)}) == 1
    ):
        return Step("variable", label="step"), range(
            column[0], column[-1] + min(strides), min(strides)
        )
    return Step("variable", label="item"), list(column)
