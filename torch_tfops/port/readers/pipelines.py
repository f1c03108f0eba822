"""Leaves out a graph's input pipeline: what comes out of it becomes the model's inputs."""

import re

from ..ir import DType, Graph, Op, origin
from .protos import shape_of

_SOURCES = re.compile(
    r"IteratorGetNext(Sync)?|MultiDeviceIteratorGetNextFromShard|QueueDequeue(Many|UpTo)?(V2)?"
    r"|ReaderRead(UpTo)?(V2)?|Unstage"
)
_CONTROL_FLOW = re.compile(r"(Ref)?(Enter|Switch)")


def replace_with_placeholders(graph: Graph) -> None:
    """One for each output. The first has the node's name, and the others their tensors'."""
    ops = {}
    for op in graph.ops.values():
        ops[op.name] = op
        if not _SOURCES.fullmatch(op.kind) or not _runs_once(op):
            continue
        if not (outputs := _declared_outputs(op)):
            continue
        op.kind, op.attrs, op.controls = "Placeholder", outputs[0], []
        op.set_inputs([])
        for index, attrs in enumerate(outputs[1:], 1):
            ops[f"{op.name}:{index}"] = other = Op(f"{op.name}:{index}", "Placeholder", attrs)
            if index in op.outputs:
                op.outputs.pop(index).replace_uses(other.output())
    graph.ops = ops


def _runs_once(op: Op) -> bool:
    """In a loop it would give another value at each step."""
    before = (*(origin(value) for value in op.inputs), *op.controls)
    before += tuple(origin(control.output()) for control in op.controls)
    return not op.scope and not any(_CONTROL_FLOW.fullmatch(other.kind) for other in before)


def _declared_outputs(op: Op) -> list[dict[str, object]]:
    if op.kind.startswith("Reader"):
        return [{"dtype": DType("string")}] * 2
    listed = (op.attr(name, list) for name in ("output_types", "component_types", "dtypes"))
    dtypes = next(filter(None, listed), [])
    shapes = op.attr("output_shapes", list) or _queued_shapes(op)
    if not shapes and "_output_shapes" in op.source.attr:
        shapes = list(map(shape_of, op.source.attr["_output_shapes"].list.shape))
    if len(shapes) != len(dtypes):
        shapes = [None] * len(dtypes)
    return [{"dtype": dtype, "shape": shape} for dtype, shape in zip(dtypes, shapes, strict=True)]


def _queued_shapes(dequeue: Op) -> list[list[int] | None]:
    shapes = origin(dequeue.inputs[0]).attr("shapes", list) if dequeue.inputs else None
    batch = [-1] * (len(dequeue.inputs) > 1)
    return [batch + shape if isinstance(shape, list) else None for shape in shapes or ()]
