"""Runs a graph in TensorFlow, for `compare`. Only nodes that have a converter are run."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy
import tensorflow as tf
import torch
from torch import Tensor

from .._errors import PortError, printable
from ..ir import IDENTITIES, VARIABLES, Op, Value
from ..ir.program import Given
from .schema import TYPE_NAMES


def run(
    order: Sequence[Op],
    given: Given,
    wanted: Sequence[Value],
    load_variables: Callable[[list[Op]], dict[Op, Any]],
) -> dict[Value, Tensor]:
    try:
        variables = load_variables([op for op in order if op.kind in VARIABLES])
        given = {**given, **{op.output(): (array, op.dtype) for op, array in variables.items()}}
        return _run(order, given, wanted)
    except tf.errors.OpError as error:
        message = printable(" ".join(error.message[-500:].split()))
        raise PortError(f"TensorFlow cannot run this model: {message}") from None


def _run(order: Sequence[Op], given: Given, wanted: Sequence[Value]) -> dict[Value, Tensor]:
    tensors, feeds = {}, {}
    with tf.Graph().as_default() as graph:
        for value, (array, declared) in given.items():
            array = _to_numpy(array)
            dtype = tf.as_dtype(TYPE_NAMES.index(declared.name) if declared else array.dtype)
            placeholder = tf.compat.v1.placeholder(array.dtype if dtype.is_quantized else dtype)
            feeds[placeholder] = array
            tensors[value] = tf.bitcast(placeholder, dtype) if dtype.is_quantized else placeholder
        for op in order:
            if op.kind not in ("Assert", "NoOp", *VARIABLES):
                results = _create(graph, op, [tensors[value] for value in op.inputs])
                for index, result in enumerate(results):
                    tensors.setdefault(op.output(index), result)
        fetched = [value for value in wanted if value in tensors]
        with tf.compat.v1.Session() as session:
            arrays = session.run([tensors[value] for value in fetched], feeds)
    return dict(zip(fetched, map(_to_torch, arrays), strict=True))


def _create(graph: Any, op: Op, inputs: list[Any]) -> Sequence[Any]:
    if op.kind in (*IDENTITIES, "IdentityN", "PlaceholderWithDefault"):
        return inputs
    if op.kind == "ResourceGather":
        return [tf.gather(*inputs, batch_dims=op.attrs.get("batch_dims", 0))]
    attrs = {
        name: tf.compat.v1.AttrValue.FromString(value.SerializeToString())
        for name, value in op.source.attr.items()
        if name[:1] != "_"
    }
    return list(graph.create_op(op.kind, inputs, attrs=attrs).outputs)


def _to_numpy(value: Any) -> Any:
    if isinstance(value, Tensor):
        return (value.float() if value.dtype is torch.bfloat16 else value).numpy()
    return numpy.asarray(value)


def _to_torch(array: Any) -> Tensor:
    array = numpy.array(array)
    if array.dtype.names:  # A quantized type.
        array = array.view(array.dtype[0])
    return torch.from_numpy(array.astype("float32") if array.dtype.name == "bfloat16" else array)
