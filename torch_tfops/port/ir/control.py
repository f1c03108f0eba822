"""Branches and loops: the order of their inputs, and what a cut needs of them.

An If or a Case takes its selector, and then each branch's results. A While takes its condition's
result, and then its variables, their first values and their next ones. Its first frame is the
condition's, and holds the variables.
"""

from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

from .graph import Frame, Op, Region, Value, origin

LOOP_VARIABLE = "LoopVariable"


class Carried(NamedTuple):
    """One of a loop's variables, and the op's output that has its last value."""

    variable: Value
    first: Value
    following: Value
    place: int


def carried_by(loop: Op) -> list[Carried]:
    return [Carried(a, b, c, place) for place, (a, b, c) in _groups(loop).items()]


def branch_results(op: Op) -> list[list[Value]]:
    count = (len(op.inputs) - 1) // len(op.frames)
    return [op.inputs[1 + i * count :][:count] for i in range(len(op.frames))]


def places_of(op: Op) -> Sequence[int]:
    """The indices of the outputs that it has."""
    return op.attrs.get("places") or range(0 if op.kind == "While" else len(branch_results(op)[0]))


def inputs_for(op: Op, place: int) -> list[Value]:
    """Those that belong to an output."""
    places = places_of(op)
    return op.inputs[1 + places.index(place) :: len(places)] if place in places else []


def frame_of_input(op: Op, position: int) -> Frame | None:
    """Where an op reads that input."""
    if not op.frames:
        return op.frame
    group = (position - 1) // len(places_of(op)) if position else None
    if op.kind == "While":
        return op.frames[0] if group in (None, 0) else op.frame if group == 1 else op.frames[1]
    return op.frame if group is None else op.frames[group]


def forward_unchanged(region: Region) -> None:
    """A loop's variable that never changes is its first value, as a weight is in a frozen loop."""
    for op in region.ops:
        for index, each in enumerate(carried_by(op) if op.kind == "While" and op.frames else ()):
            if origin(each.following, ("Identity",)) is each.variable.op:
                for user in op.output(each.place).users:
                    user.controls.append(op)
                first = op.inputs[
                    1 + len(places_of(op)) + index
                ]  # An outer loop may have changed it.
                each.variable.replace_uses(first)
                op.output(each.place).replace_uses(first)


def keep_needed(region: Region, must_run: Callable[[Op, bool], bool]) -> Collection[Op]:
    """Drops the results and variables that nothing needs, such as those kept for gradients.

    Gives the branches and loops that must run.
    """
    owners = {frame: op for op in region.ops for frame in op.frames}
    groups = {op: _groups(op) for op in owners.values()}
    variables = {
        group[0]: (op, place)
        for op in groups
        for place, group in (groups[op].items() if op.kind == "While" else ())
        if group[0] is not group[1]  # Or else it has been forwarded.
    }
    kept: dict[Op, set[int]] = {}
    seen: set[tuple[Op, bool]] = set()
    waiting: list[tuple[Op, bool]] = []
    values = list(region.results)
    while values or waiting:
        if values:
            value = values.pop()
            op, place = variables.get(value, (value.op, value.index))
            if place in groups.get(op, ()) and place not in kept.setdefault(op, set()):
                kept[op].add(place)
                values += groups[op][place]
            waiting.append((value.op, True))
        elif (visit := waiting.pop()) not in seen:
            seen.add(visit)
            op, is_computed = visit
            waiting += [(control, must_run(control, True)) for control in op.controls]
            waiting += [(value.op, must_run(value.op, False)) for value in op.inputs]
            if is_computed:
                values += op.inputs[: 1 if op.frames else None]
                waiting += [(owners[op.frame], True)] if op.frame in owners else []

    for op, by_place in groups.items():
        places = sorted(kept.get(op, ()))
        dropped = [value for place in by_place.keys() - places for value in by_place[place]]
        region.ops.append(Op("", "NoOp").set_inputs(dropped))
        op.controls.append(region.ops[-1])  # They may lead to effects.
        op.attrs = {"places": places}
        columns = zip(*(by_place[place] for place in places), strict=True)
        op.set_inputs([op.inputs[0], *(value for column in columns for value in column)])
    return {op for op in groups if (op, True) in seen}


def _groups(op: Op) -> dict[int, list[Value]]:
    """The inputs that belong to each output."""
    places = places_of(op)
    return {place: op.inputs[1 + i :: len(places)] for i, place in enumerate(places)}
