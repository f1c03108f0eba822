"""Runs a graph in TensorFlow, for `compare`. Only the nodes that it is given are run."""

from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy
import tensorflow as tf
import torch
from torch import Tensor

from .._errors import PortError, printable
from ..ir import VARIABLES, Op, Value
from ..ir.draws import FIXED_DRAWS, WITHOUT_NOISE
from ..ir.program import Given
from .graph_def import Structured
from .schema import TYPE_NAMES

v1: Any = tf.compat.v1


def run(
    allowed: Sequence[Op],
    given: Given,
    wanted: Sequence[Value],
    load_variables: Callable[[list[Op]], dict[Op, Any]],
) -> dict[Value, Tensor]:
    """An op that is not ``allowed`` does nothing, and so may only be waited for."""
    try:
        copy = _Copy(set(allowed), given)
        fetches = [copy.tensor(value) for value in wanted]
        graph_def = copy.finish()
        variables = load_variables([op for op in copy.names if op.kind in VARIABLES])
        with tf.Graph().as_default() as graph, v1.Session() as session:
            tf.graph_util.import_graph_def(graph_def, name="")
            for op, array in variables.items():
                _assign(session, graph.get_operation_by_name(copy.names[op]), array)
            stored = {op.output(): array for op, array in variables.items()}
            computed = {
                value: name
                for value, name in zip(wanted, fetches, strict=True)
                if value not in stored
            }
            arrays = stored | dict(
                zip(computed, session.run(list(computed.values()), copy.feeds), strict=True)
            )
        return {value: _to_torch(arrays[value]) for value in wanted}
    except (tf.errors.OpError, ValueError) as error:
        if isinstance(error, PortError):
            raise
        message = printable(" ".join(str(getattr(error, "message", error))[-500:].split()))
        raise PortError(f"TensorFlow cannot run this model: {message}") from None


def _assign(session: Any, variable: Any, array: Any) -> None:
    value, (handle,) = v1.placeholder(variable.get_attr("dtype")), variable.outputs
    if variable.type == "VarHandleOp":
        assignment = tf.raw_ops.AssignVariableOp(resource=handle, value=value)
    else:
        assignment = tf.raw_ops.Assign(ref=handle, value=value, validate_shape=False).op
    session.run(assignment, {value: array})


class _Copy:
    """The file's own nodes, with its calls inlined and its inputs fed."""

    def __init__(self, allowed: Collection[Op], given: Given) -> None:
        self._allowed, self._graph = allowed, v1.GraphDef()
        self._graph.versions.producer = tf.version.GRAPH_DEF_VERSION
        self._waiting: list[Op] = []
        self._given: dict[Value, str] = {}
        self.names: dict[Op, str] = {}
        self.feeds: dict[str, Any] = {}
        for value, (array, declared) in given.items():
            array = _to_numpy(array)
            dtype = tf.as_dtype(TYPE_NAMES.index(declared.name) if declared else array.dtype)
            fed = tf.as_dtype(array.dtype) if dtype.is_quantized else dtype
            name = self._add("Placeholder", [], dtype=fed)
            self.feeds[f"{name}:0"] = array
            name = self._add("Bitcast", [name], T=fed, type=dtype) if fed != dtype else name
            self._given[value] = f"{name}:0"

    def _add(self, kind: str, inputs: list[str], **types: Any) -> str:
        node = self._graph.node.add(name=f"added_{len(self._graph.node)}", op=kind, input=inputs)
        for name, dtype in types.items():
            node.attr[name].type = dtype.as_datatype_enum
        return str(node.name)

    def _name(self, op: Op) -> str:
        if op not in self.names:
            self.names[op] = f"node_{len(self.names)}"
            self._waiting.append(op)
        return self.names[op]

    def tensor(self, value: Value, controls: list[Op] | None = None) -> str:
        """A call's result is no node of the file's: its user takes over what it waits for."""
        while value not in self._given and value.op.source is None and value.op.inputs:
            (controls if controls is not None else []).extend(value.op.controls)
            value = value.op.inputs[0]
        return self._given.get(value) or f"{self._name(value.op)}:{value.index}"

    def finish(self) -> Any:
        for op in self._waiting:
            is_structured = isinstance(op.source, Structured)
            inputs = op.source.operands if is_structured else op.inputs
            controls = [control for control in op.controls if not control.frame]
            node = self._graph.node.add()
            if op in self._allowed and op.source is not None and op.kind not in ("NoOp", "Assert"):
                node.ParseFromString(
                    (op.source.node if is_structured else op.source).SerializeToString()
                )
                node.input[:] = [self.tensor(value, controls) for value in inputs]
            else:
                node.op = "NoOp"
                controls += [value.op for value in inputs if value not in self._given]
            node.name = self.names[op]
            node.input.extend(f"^{self._name(control)}" for control in controls)
            if is_structured and not self._graph.library.function:
                self._graph.library.ParseFromString(op.source.library.SerializeToString())
        _clean(self._graph.node, "")
        for function in self._graph.library.function:
            _clean(function.node_def, ":output:0")
        return self._graph


def _clean(nodes: Any, output: str) -> None:
    """Drops what may be stale, and fixes the random draws as `ir.draws` does for our model."""
    for node in list(nodes):
        node.device = ""
        for name in {"_class", "_output_shapes"} & {*node.attr}:
            del node.attr[name]
        if node.op in FIXED_DRAWS:
            dtype, shape_type = (
                node.attr["dtype"].type or 1,
                node.attr["Tshape" if "Tshape" in node.attr else "T"].type,
            )
            constant = nodes.add(name=f"{node.name}/fixed", op="Const")
            constant.attr["dtype"].type = dtype
            constant.attr["value"].tensor.CopyFrom(
                tf.make_tensor_proto(FIXED_DRAWS[node.op], dtype)
            )
            node.op, controls = "Fill", [name for name in node.input if name[0] == "^"]
            node.input[1:] = [constant.name + output, *controls]
            node.attr.clear()
            node.attr["T"].type, node.attr["index_type"].type = dtype, shape_type or 3
        elif node.op.startswith("ExtractGlimpse"):
            node.attr["noise"].s = WITHOUT_NOISE["noise"].encode()
            node.attr["uniform_noise"].b = WITHOUT_NOISE["uniform_noise"]


def _to_numpy(value: Any) -> Any:
    if isinstance(value, Tensor):
        return (value.float() if value.dtype is torch.bfloat16 else value).numpy()
    return numpy.asarray(value)


def _to_torch(array: Any) -> Tensor:
    array = numpy.array(array)
    if array.dtype.names:  # A quantized type.
        array = array.view(array.dtype[0])
    return torch.from_numpy(array.astype("float32") if array.dtype.name == "bfloat16" else array)
