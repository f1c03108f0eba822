"""Finds the stateless random ops that may draw from torch's generator."""

import collections
from collections.abc import Callable

from ..ir import Op, Region, Value
from ..ir.effects import WRITES
from ..ir.kinds import RANDOM
from ..ir.state import touches_state
from .context import Context

_MOST_STEPS = 200  # Between a variable and the op that it seeds.
_LONGEST_SEED = 4


def drop_private_seeds(region: Region, context: Context) -> None:
    """Marks each op whose seed is new at every run and its alone, as most of Keras's are.

    Two layers that were given one seed must keep drawing alike, to flip an image and its mask.
    """
    written = {op.inputs[0] for op in region.ops if WRITES.fullmatch(op.kind)}
    starts = {variable: start for variable in written if (start := _first_value(variable))}
    counts = collections.Counter(starts.values())
    for op in region.ops:
        if op.kind in RANDOM and op.kind.startswith("Stateless") and not op.is_opaque:
            start = starts.get(variable) if (variable := _advancing_seed(op)) else None
            if start and counts[start] == 1:
                op.attrs = {**op.attrs, "_ignores_seed": True}


def _first_value(variable: Value) -> str | None:
    if not variable.stored or (tensor := variable.stored.tensor).is_meta:
        return None
    return repr(tensor.tolist()) if tensor.numel() <= _LONGEST_SEED else None


def _advancing_seed(draw: Op) -> Value | None:
    """The variable that seeds an op, if it is advanced once for each op that it seeds."""
    seed = draw.inputs[2 if draw.kind == "StatelessMultinomial" else 1]
    before = _walk(seed.op, lambda op: [] if touches_state(op) else [v.op for v in op.inputs])
    reads = [op for op in before if touches_state(op)]
    if len(reads) != 1:
        return None
    variable = reads[0].inputs[0]
    by_read, by_variable = (
        [op for op in _walk(start, _users_before_draws) if op.kind in RANDOM]
        for start in (reads[0], variable.op)
    )
    writes = [op for op in variable.users if WRITES.fullmatch(op.kind)]
    in_step = all(op.frame is draw.frame for op in (*reads, *writes))
    return (
        variable if in_step and by_read == [draw] and 0 < len(by_variable) <= len(writes) else None
    )


def _users_before_draws(op: Op) -> list[Op]:
    return [] if op.kind in RANDOM else [u for value in op.outputs.values() for u in value.users]


def _walk(start: Op, step: Callable[[Op], list[Op]]) -> list[Op]:
    """Empty if it goes on for too long."""
    found = [start]
    for op in found:
        found += [other for other in dict.fromkeys(step(op)) if other not in found]
        if len(found) > _MOST_STEPS:
            return []
    return found
