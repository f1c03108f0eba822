"""Constants, variables, assertions, and ops that hand their input on."""

from typing import Any

import torch

from .. import _protos, runtime
from .._errors import PortError
from .._graph import IDENTITIES, VARIABLES
from .._node import Node, converter
from .._patterns import constant_shape, match_swish
from .._values import Stored

_MESSAGE_LENGTH = 300


def _stored(node: Node, tensor: torch.Tensor) -> Stored:
    slot = node.builder.slots.get(node.name)
    if slot and not tensor.is_floating_point():
        slot.trainable = False
    return Stored(node.name, tensor, slot)


@converter("Const")
def constant(node: Node) -> Any:
    proto = node.attr("value")
    if _protos.dtype_of(getattr(proto, "dtype", 0)) is None:
        raise NotImplementedError("its value is not a tensor of a supported type")
    return _stored(node, _protos.tensor_of(proto, f"constant {node.name!r}"))


@converter(
    *VARIABLES, ignored=["container", "shared_name", "debug_name", "allowed_devices", "shape"]
)
def variable(node: Node) -> Any:
    variables = node.builder.opened.variables
    if not variables or node.name not in variables.by_node:
        raise NotImplementedError("it has no saved value: freeze the graph, or save a SavedModel")
    tensor = variables.read(variables.by_node[node.name])
    shape = constant_shape(node.operation)
    if tensor.dtype != node.dtype("dtype") or (
        shape and -1 not in shape and shape != list(tensor.shape)
    ):
        raise PortError(f"the saved value of {node.name!r} does not fit it: it is another model's")
    return _stored(node, tensor)


@converter(*IDENTITIES, "PlaceholderWithDefault", "EnsureShape", ignored=["shape"])
def identity(node: Node) -> Any:
    return node.value(0)


@converter("IdentityN")
def identity_n(node: Node) -> Any:
    values = [node.value(index) for index in range(node.input_count)]
    # tf.custom_gradient marks its results so. Swish's is simply its derivative.
    if not node.attr("_gradient_op_type", "") or match_swish(
        node.builder.graph, node.operation.inputs[0]
    ):
        return values
    message = (
        f"node {node.name!r} has a custom gradient in TensorFlow, which is not ported. To train "
        "through it, register a converter for IdentityN."
    )
    return [node.call(runtime.refuse_gradient, tensor, message) for tensor in node.tensors()]


@converter("StopGradient")
def stop_gradient(node: Node) -> Any:
    return node.sizes(0) or node.tensor().detach()


@converter("PreventGradient", ignored=["message"])
def prevent_gradient(node: Node) -> Any:
    return node.call(runtime.refuse_gradient, node.tensor(), f"node {node.name!r} has no gradient")


@converter("NoOp")
def no_op(node: Node) -> Any:
    return ()


@converter("Assert", ignored=["T", "summarize"])
def assertion(node: Node) -> Any:
    sizes = node.sizes(0)
    if sizes and sizes.value is True:
        return ()
    condition = sizes.value if sizes and sizes.rank == 0 else node.tensor()
    data = (node.builder.graph.origin(tensor) for tensor in node.operation.inputs[1:])
    texts = [t for c in data if c.op == "Const" for t in c.attrs["value"].tensor.string_val]
    text = b" ".join(texts)[:_MESSAGE_LENGTH].decode(errors="replace")
    return node.call(runtime.check, condition, f"the model's assertion {node.name!r} fails: {text}")


@converter("CheckNumerics")
def check_numerics(node: Node) -> Any:
    message = f"node {node.name!r} met NaN or infinity: {node.attr('message')[:_MESSAGE_LENGTH]}"
    node.call(runtime.check, node.tensor().isfinite(), message)
    return node.value(0)
