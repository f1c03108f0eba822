"""Branches and loops. Each of their frames is recorded as a module of its own."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import torch

from .. import runtime
from ..ir import ADDS, Frame, Op, Value, origin
from ..ir.codes import codes_dtype
from ..ir.control import Carried, branch_results, carried_by, places_of
from ..ir.patterns import literal, operands
from .moved_codes import as_codes, float_codes
from .node import Node
from .recorder import Recorder, labeled
from .values import Converted, Sizes, as_sizes

Frames = Mapping[Frame | None, Sequence[Op]]
Run = Callable[[Iterable[Op], Recorder], None]
# How a value crosses into or out of a frame: like these sizes, as codes of this dtype, or as it is.
Kind = Sizes | torch.dtype | None


def _captured(body: Recorder, outer: Recorder) -> list[Any]:
    return [outer.proxy(node) for node in body.captured]


def _plain(recorder: Recorder, value: Converted, kind: Kind) -> Any:
    if isinstance(kind, torch.dtype):
        return float_codes(recorder, value, kind)
    sizes = as_sizes(value) if kind else None
    return sizes.value if sizes else recorder.tensor(value)


def _received(plain: Any, value: Value, kind: Kind) -> Converted:
    if isinstance(kind, torch.dtype):
        return as_codes(plain, value, kind)
    return Sizes(plain, kind.rank, kind.dtype) if kind else plain


def _outputs(node: Node, results: Any, kinds: Sequence[Kind]) -> list[Converted]:
    """An op's outputs by their indices, among which those that are not needed leave gaps."""
    places = places_of(node.operation)
    outputs: list[Converted] = [results] * (max(places, default=-1) + 1)
    for index, (place, kind) in enumerate(zip(places, kinds, strict=True)):
        value = node.operation.output(place)
        outputs[place] = labeled(_received(results[index], value, kind), value)
    return outputs


def convert_branch(node: Node, frames: Frames, run: Run) -> list[Converted]:
    op, bodies = node.operation, [node.recorder.add_body() for _ in node.operation.frames]
    results = []
    for (body, _), frame, values in zip(bodies, op.frames, branch_results(op), strict=True):
        run(frames[frame], body)
        results.append(list(map(body.converted, values)))
    kinds: list[Kind] = []
    for place, *column in zip(places_of(op), *results, strict=True):
        found = [as_sizes(value) for value in column]  # They stay so if all are that.
        sizes = found[0] if len({s and (s.rank, s.dtype) for s in found}) == 1 else None
        kinds.append(sizes or codes_dtype(op.output(place)))
    for (body, _), own in zip(bodies, results, strict=True):
        body.finish([_plain(body, value, kind) for value, kind in zip(own, kinds, strict=True)])
    branches = [(module, _captured(body, node.recorder)) for body, module in bodies]
    sizes = node.sizes(0)
    selector = sizes.value if sizes and not sizes.rank else node.tensor()
    if op.kind == "If":
        selector = node.call(runtime.is_true, selector) if not sizes or sizes.rank else selector
    choose = runtime.if_else if op.kind == "If" else runtime.case
    return _outputs(node, node.call(choose, selector, branches), kinds)


def _is_counter(carried: Carried) -> bool:
    """Only these stay Python integers, since those do not wrap around as TensorFlow's do."""
    return any(
        origin(a) is carried.variable.op and type(step := literal(b)) is int and abs(step) < 2**10
        for a, b in operands(origin(carried.following).output(), *ADDS, "Sub")
    )


def _needed_of(frame: Frame, values: Iterable[Value], ops: Sequence[Op]) -> list[Op]:
    """Those of a frame's ops that lead to the values."""
    waiting, found = [value.op for value in values], set()
    while waiting:
        if (op := waiting.pop()) not in found and op.frame is frame:
            found.add(op)
            waiting += [value.op for value in op.inputs]
    return [op for op in ops if op in found]


def convert_loop(node: Node, frames: Frames, run: Run) -> list[Converted]:
    op, outer, carried = node.operation, node.recorder, carried_by(node.operation)
    firsts = [outer.converted(each.first) for each in carried]
    found = [
        as_sizes(first) if _is_counter(each) else None
        for first, each in zip(firsts, carried, strict=True)
    ]
    kinds: list[Kind] = [
        kind if kind and kind.rank == 0 else codes_dtype(op.output(each.place))
        for kind, each in zip(found, carried, strict=True)
    ]

    def record(ops: Iterable[Op], results: Iterable[Value], result_kinds: Iterable[Kind]) -> Any:
        body, module = outer.add_body()
        arguments = body.add_arguments([f"variable_{index}" for index in range(len(carried))])
        for each, kind, argument in zip(carried, kinds, arguments, strict=True):
            body.results[each.variable.op] = [_received(argument, each.variable, kind)]
        run(ops, body)
        values = zip(map(body.converted, results), result_kinds, strict=True)
        body.finish([_plain(body, value, kind) for value, kind in values])
        return module, _captured(body, outer)

    testing, stepping = op.frames
    following = [each.following for each in carried]
    # TF1's body may use what its condition computes.
    inner = (v for other in _within(stepping, frames) for v in other.inputs)
    shared = _needed_of(testing, [*inner, *following], frames[testing])
    condition = record(frames[testing], op.inputs[:1], [Sizes(True, 0, torch.bool)])
    step = record([*shared, *frames[stepping]], following, kinds)
    given = [_plain(outer, first, kind) for first, kind in zip(firsts, kinds, strict=True)]
    return _outputs(node, node.call(runtime.while_loop, condition, step, given), kinds)


def _within(frame: Frame, frames: Frames) -> Iterable[Op]:
    for op in frames[frame]:
        yield op
        for inner in op.frames:
            yield from _within(inner, frames)
