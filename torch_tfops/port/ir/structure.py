"""Takes what some results need out of a graph, with its branches and loops made whole."""

import functools
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from .control import LOOP_VARIABLE, forward_unchanged, keep_needed
from .effects import has_effect, storage, variable_behind, written_variables
from .graph import Op, Region, Value
from .order import ancestors, extract, ordered
from .switches import fold_constant_branches, recover

_READS = ("ReadVariableOp", "ResourceGather", "ResourceGatherNd")
# A branch keeps what its gradient needs in optionals.
_WITHOUT_EFFECT = ("Placeholder", LOOP_VARIABLE, "OptionalFromValue", "OptionalNone")


def structured(
    results: Sequence[Value],
    given: Mapping[Value, Mapping[str, Any]],
    skipped: Collection[str],
    known_kinds: Collection[str],
) -> Region:
    """The effects of the ops that are named in ``skipped`` are left out."""
    needed = ancestors((value.op for value in results if value not in given), given)
    region = extract(needed, given, results)
    fold_constant_branches(region)
    recover(region)
    forward_unchanged(region)
    written = {storage(variable) for op in region.ops for variable in written_variables(op)}

    @functools.cache
    def matters(op: Op, is_control: bool) -> bool:
        # An unknown op that is waited for is surely there for its effect.
        is_known = op.kind in known_kinds or op.kind in _WITHOUT_EFFECT or op.frames or op.refusal
        # A read that a write waits for must not be put off until its value is used.
        variable = variable_behind(op.inputs[0]) if op.kind in _READS and op.inputs else None
        is_timed = variable is not None and storage(variable) in written
        return (
            (is_control and not is_known) or is_timed or has_effect(op)
        ) and op.name not in skipped

    running = keep_needed(region, matters) if any(op.frames for op in region.ops) else ()
    order = ordered(
        region.results, set(region.arguments), lambda op, c: op in running or matters(op, c)
    )
    for op in set(region.ops).difference(order):
        op.set_inputs([])
    for op in order:
        op.controls = []  # The order stands for them.
    region.ops = order
    return region
