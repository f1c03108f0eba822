"""Has TensorFlow load a SavedModel's variables, so that `compare` checks our reading of them."""

import functools
import re
from collections.abc import Collection, Sequence
from typing import Any

import numpy
import tensorflow as tf

from .._errors import PortError
from ..ir import Graph, Op
from ..ir.effects import WRITES
from .saved_model import Saved, init_op, storage_of

# Besides what has a converter. None of these writes a file or runs code.
_FOR_LOADING = re.compile(
    r"Placeholder|Restore(V2|Slice)|(Stateful)?PartitionedCall|VarIsInitializedOp|DisableCopyOnRead"
    rf"|\w*HashTable\w*|LookupTableImport\w*|{WRITES.pattern}"
)


def load_variables(
    meta: Any, graph: Graph, saved: Saved, wanted: Sequence[Op], known_ops: Collection[str]
) -> dict[Op, Any]:
    """As TensorFlow's loader does: it runs the saver's restore op, and then the init op.

    It gets only that part of the graph, since the rest may hold anything.
    """
    variables, saver = saved.variables, meta.saver_def
    whole = tf.compat.v1.GraphDef.FromString(meta.graph_def.SerializeToString())
    restore = [saver.restore_op_name.removesuffix(":0")] if saver.restore_op_name else []
    init = [name] if (name := init_op(meta)) else []
    if _unsafe_ops(_part(whole, init), known_ops):  # Then only what the wanted ones need.
        changes = (variables.initializers.get(variables.first_nodes[v], ()) for v in wanted)
        init = [_outermost(graph, change) for listed in changes for change in listed]
    part = _part(whole, [*restore, *init])
    if unsafe := _unsafe_ops(part, known_ops):
        raise PortError(f"to load this model's variables, TensorFlow would have to run {unsafe}")

    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        tf.graph_util.import_graph_def(part, name="")
        if restore:
            session.run(restore, {saver.filename_tensor_name: str(saved.prefix)})
        else:
            _restore_by_name(session, graph, saved)
        session.run(init)
        return dict(zip(wanted, session.run([_read(v) for v in wanted]), strict=True))


def _outermost(graph: Graph, op: Op) -> str:
    """The node of the file's graph that the op is, or was inlined from."""
    calls = (
        o.name for o in graph.ops.values() if not o.scope and op.scope.startswith(f"{o.name}/")
    )
    return max(calls, key=len, default=op.name)


def _part(whole: Any, names: Sequence[str]) -> Any:
    """These nodes, with all the nodes and functions that they need."""
    nodes = {node.name: node for node in whole.node}
    functions = {function.signature.name: function for function in whole.library.function}
    part, waiting = tf.compat.v1.GraphDef(versions=whole.versions), list(names)
    while waiting:
        if node := nodes.pop(re.sub(r"^\^|:\d+$", "", waiting.pop()), None):
            part.node.append(node)
            waiting += node.input
    callers = list(part.node)
    for node in callers:
        for name in (node.op, *(attribute.func.name for attribute in node.attr.values())):
            if function := functions.pop(name, None):
                part.library.function.append(function)
                callers += function.node_def
    for node in (*part.node, *(n for f in part.library.function for n in f.node_def)):
        node.device = ""
        for name in {"_class", "_output_shapes"} & {*node.attr}:  # They may be stale.
            del node.attr[name]
    return part


def _unsafe_ops(part: Any, known_ops: Collection[str]) -> list[str]:
    functions = part.library.function
    ops = {node.op for nodes in (part.node, *(f.node_def for f in functions)) for node in nodes}
    ops -= {*known_ops, *(function.signature.name for function in functions)}
    return sorted(op for op in ops if not _FOR_LOADING.fullmatch(op))


def _handle(variable: Op) -> Any:
    container, name = storage_of(variable)
    dtype, shape = (
        tf.compat.v1.AttrValue.FromString(variable.source.attr[key].SerializeToString())
        for key in ("dtype", "shape")
    )
    make = tf.raw_ops.VarHandleOp if variable.kind == "VarHandleOp" else tf.raw_ops.VariableV2
    return make(dtype=dtype.type, shape=shape.shape, container=container, shared_name=name)


def _read(variable: Op) -> Any:
    if variable.kind != "VarHandleOp":
        return tf.identity(_handle(variable))
    return tf.raw_ops.ReadVariableOp(
        resource=_handle(variable), dtype=variable.source.attr["dtype"].type
    )


def _restore_by_name(session: Any, graph: Graph, saved: Saved) -> None:
    """What TensorFlow's default saver does for a model that has none."""
    assignments, feeds = [], {}
    reader = functools.cache(lambda: tf.train.load_checkpoint(str(saved.prefix)))
    for node, place in saved.places.items():
        operation = graph.ops[node]
        value = numpy.asarray(reader().get_tensor(place.key.decode()))[place.part]
        feeds[given := tf.compat.v1.placeholder(operation.source.attr["dtype"].type)] = value
        if operation.kind == "VarHandleOp":
            assignment = tf.raw_ops.AssignVariableOp(resource=_handle(operation), value=given)
        else:
            assignment = tf.raw_ops.Assign(ref=_handle(operation), value=given).op
        assignments.append(assignment)
    session.run(assignments, feeds)
