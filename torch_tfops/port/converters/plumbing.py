"""Constants, variables, assertions, and ops that hand their input on."""

from typing import Any

from .. import runtime
from .._errors import printable
from ..ir import IDENTITIES, VARIABLES
from .node import Node, converter

_MESSAGE_LENGTH = 300


@converter("Const", ignored=["value"])
@converter(
    *VARIABLES, ignored=["container", "shared_name", "debug_name", "allowed_devices", "shape"]
)
def stored(node: Node) -> Any:
    return node.recorder.read_stored(node.operation)


@converter(*IDENTITIES, "PlaceholderWithDefault", "EnsureShape", ignored=["shape"])
@converter("Print", ignored=["U", "first_n", "message", "summarize"])  # It prints nothing here.
def identity(node: Node) -> Any:
    return node.value(0)


@converter("IdentityN")
def identity_n(node: Node) -> Any:
    values = [node.value(index) for index in range(node.input_count)]
    if not node.operation.gradient:  # tf.custom_gradient marks its results with one.
        return values
    message = (
        f"node {node.name!r} has a custom gradient in TensorFlow, which is not ported. To train "
        "through it, register a converter for IdentityN."
    )
    # After the results come their arguments, which a result may hide from torch's autograd.
    tensors = node.tensors()
    results = node.call(runtime.refuse_gradients, tensors, message)
    return node.several(results, len(tensors))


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
    text = printable(str(node.attr("_message"))[:_MESSAGE_LENGTH])
    return node.call(runtime.check, condition, f"the model's assertion {node.name!r} fails: {text}")


@converter("CheckNumerics")
def check_numerics(node: Node) -> Any:
    text = printable(node.attr("message")[:_MESSAGE_LENGTH])
    message = f"node {node.name!r} met NaN or infinity: {text}"
    node.call(runtime.check, node.tensor().isfinite(), message)
    return node.value(0)
