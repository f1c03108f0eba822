"""What a model's ops show of its inputs and outputs: the shapes that fit, and the layout."""

import heapq
from collections.abc import Mapping
from typing import Any

from .ir import Dim, Op, Region, Value
from .ir.control_shapes import infer
from .ir.declared import declaration, same_shape
from .ir.kinds import BROADCASTING, SHAPE_KEEPING
from .ir.sizes import MisfitError, Probe, declared

_RANKS = range(8)
_OPS_TRIED = 200  # After each input.


def input_limits(region: Region) -> list[dict[str, Any]]:
    """For each argument, the keywords of ``runtime.as_input`` that refuse what cannot work.

    They come from the ops, tried on inputs of each rank, since a declared shape can be wrong.
    """
    places = {op: place for place, op in enumerate(region.ops)}
    return [_limits(argument, places, region) for argument in region.arguments]


def _limits(argument: Value, places: Mapping[Op, int], region: Region) -> dict[str, Any]:
    fitting = {}
    for rank in _RANKS:
        probes = [Probe() for _ in range(rank)]
        if _fits(argument, [Dim(probe) for probe in probes], places, region):
            fitting[rank] = probes
    if _RANKS[-1] not in fitting and argument.shape and len(argument.shape) in fitting:
        fitting = {len(argument.shape): fitting[len(argument.shape)]}  # Others only broadcast.
    limits: dict[str, Any] = {} if _RANKS[-1] in fitting or not fitting else {"ranks": [*fitting]}
    for axis in (-1, 1):
        found = [probes[axis].allowed for rank, probes in fitting.items() if rank > max(axis, 0)]
        if found and all(found):
            allowed = set[int]().union(*filter(None, found))
            # A convolution's layer has the number of groups that the declared channels give it.
            shape = argument.shape or []
            stated = declared(shape[axis]) if len(shape) > 1 else None
            limits["channels"] = sorted(allowed & {stated, 1} if stated in allowed else allowed)
            return limits | ({} if axis == -1 else {"channel_axis": axis})
    return limits


def _fits(argument: Value, shape: list[Any], places: Mapping[Op, int], region: Region) -> bool:
    known = {argument: (argument.shape, argument.content)}
    argument.shape = shape
    waiting = sorted({places[user] for user in argument.users if user in places})
    seen = set(waiting)
    try:
        for _ in range(_OPS_TRIED):
            if not waiting:
                break
            op = region.ops[heapq.heappop(waiting)]
            known |= {value: (value.shape, value.content) for value in op.outputs.values()}
            infer(op)
            users = (user for value in op.outputs.values() for user in value.users)
            for place in {places[user] for user in users if user in places} - seen:
                seen.add(place)
                heapq.heappush(waiting, place)
    except MisfitError:
        return False
    finally:
        for value, facts in known.items():
            value.shape, value.content = facts
    return True


def _is_elementwise(op: Op) -> bool:
    if declared := declaration(op):
        return declared.shapes is same_shape
    return op.kind in SHAPE_KEEPING or op.kind in BROADCASTING


def _is_planar(op: Op, order: list[int]) -> bool:
    is_transposed = op.kind == "Transpose" and op.inputs[1].content == order
    return is_transposed or op.attrs.get("data_format") == "NCHW"


def takes_channels_first(argument: Value) -> bool:
    """Whether the graph itself expects NCHW: it transposes it, or its first op says so."""
    ops = argument.users
    for op in ops:
        if _is_planar(op, [0, 2, 3, 1]):
            return True
        if (_is_elementwise(op) or "Pad" in op.kind) and len(ops) < _OPS_TRIED:
            ops += op.output().users
    return False


def gives_channels_first(result: Value) -> bool:
    ops = [result.op]
    for op in ops:
        if _is_planar(op, [0, 3, 1, 2]):
            return True
        if (_is_elementwise(op) or op.kind == "ConcatV2") and len(ops) < _OPS_TRIED:
            ops += [value.op for value in op.inputs if not value.stored]
    return False
