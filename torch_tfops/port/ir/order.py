"""Walks over a graph: what comes before an op, what after, and in which order they run."""

import dataclasses
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

from .._errors import PortError
from .graph import Op, Region, Value, origin

WITH_MESSAGES = ("Assert", "Print")  # Only their first input is computed. The others are shown.


def ancestors(ops: Iterable[Op], given: Collection[Value] = ()) -> list[Op]:
    """These ops, and all that TensorFlow would run before them if some values were given."""
    found = list(dict.fromkeys(ops))
    seen = set(found)
    for op in found:
        for earlier in (*(value.op for value in op.inputs if value not in given), *op.controls):
            if earlier not in seen:
                seen.add(earlier)
                found.append(earlier)
    return found


def downstream(sources: Iterable[Op], given: Collection[Value] = ()) -> set[Op]:
    """These ops, and all that is computed from them by way of no ``given`` value."""
    reached = set(sources)
    waiting = list(reached)
    while waiting:
        values = (value for value in waiting.pop().outputs.values() if value not in given)
        new = {user for value in values for user in value.users} - reached
        reached |= new
        waiting += new
    return reached


def ordered(
    results: Iterable[Value], given: Collection[Value], must_run: Callable[[Op, bool], bool]
) -> list[Op]:
    """What the results need when some values are given, with each op after its inputs.

    What is only waited for is left out unless ``must_run`` says otherwise. That is also told
    whether the op is a control input itself, or only comes before one.
    """

    def needs(op: Op, computed: bool) -> Iterator[tuple[Op, bool]]:
        for control in op.controls:
            yield control, must_run(control, True)
        for position, value in enumerate(op.inputs):
            is_read = computed and not (position and op.kind in WITH_MESSAGES)
            if value not in given:
                yield value.op, is_read or must_run(value.op, False)

    order: list[Op] = []
    finished: dict[tuple[Op, bool], bool] = {}
    roots = ((value.op, True) for value in results if value not in given)
    stack: list[tuple[Any, Iterator[tuple[Op, bool]]]] = [(None, roots)]
    while stack:
        visit, waiting = stack[-1]
        if (need := next(waiting, None)) is None:
            stack.pop()
            finished[visit] = True
            if visit and visit[1]:
                order.append(visit[0])
        elif need not in finished:
            finished[need] = False
            stack.append((need, needs(*need)))
        # A loop in TF1's form passes through NextIteration, and is reported as control flow.
        elif not finished[need] and not any("NextIteration" in o.kind for o in _path(stack, need)):
            raise PortError(f"the graph has a cycle through {need[0].name!r}")
    return order


def _path(stack: Sequence[tuple[Any, Any]], start: tuple[Op, bool]) -> Iterator[Op]:
    """The ops from the top of the stack back to ``start``."""
    for visit, _ in reversed(stack):
        yield visit[0]
        if visit == start:
            return


def extract(
    ops: Sequence[Op], given: Mapping[Value, Mapping[str, Any]], results: Iterable[Value]
) -> Region:
    """Copies ops into a region, which may be changed. What is not among them is not waited for.

    Each given value becomes an argument, made by a placeholder with those attributes.
    """
    arguments = {
        value: Op(value.name, "Placeholder", attrs, value.op.scope).output()
        for value, attrs in given.items()
    }
    copies = {op: dataclasses.replace(op, inputs=[], controls=[], outputs={}) for op in ops}

    def copied(value: Value) -> Value:
        return arguments.get(value) or copies[value.op].output(value.index)

    for op, copy in copies.items():
        inputs, copy.controls = op.inputs, [copies[c] for c in op.controls if c in copies]
        if op.kind in WITH_MESSAGES:
            constants = filter(None, (origin(value).constant for value in inputs[1:]))
            text = b" ".join(text for constant in constants for text in constant.texts)
            copy.attrs, inputs = {"_message": text.decode(errors="replace"), **op.attrs}, inputs[:1]
        copy.set_inputs(map(copied, inputs))
    return Region(list(arguments.values()), list(copies.values()), map(copied, results))
