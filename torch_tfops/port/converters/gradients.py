"""Nodes whose gradient was replaced, by ``gradient_override_map`` or a function's own."""

from collections.abc import Sequence

from torch.fx import Proxy

from .. import runtime
from ..ir import Stored
from .node import Node
from .values import Converted, Several

# Their results have their input's shape and dtype, and so can take Identity's gradient.
_ELEMENTWISE = (
    *("Abs", "Ceil", "Elu", "FakeQuantWithMinMaxArgs", "Floor", "LeakyRelu", "Relu", "Relu6"),
    *("Rint", "Round", "Sigmoid", "Sign", "Softmax", "Softsign", "StopGradient", "Tanh"),
)


def _is_differentiable(value: Converted) -> bool:
    return isinstance(value, Proxy) or (type(value) is Stored and value.tensor.is_floating_point())


def with_replaced_gradient(
    node: Node, results: Sequence[Converted] | Several
) -> Sequence[Converted] | Several:
    """Identity's gradient is followed. Any other is code that is not in the file, and raises."""
    gradient, recorder = node.operation.gradient, node.recorder
    is_handled = node.op == "IdentityN" or "_gradient_op_type" in node.attributes_read
    inputs = [node.value(index) for index in range(node.input_count if gradient else 0)]
    if is_handled or not any(map(_is_differentiable, inputs)):
        return results
    if isinstance(results, Several):
        results = [results.results[index] for index in range(results.count)]
    if not results or not all(map(_is_differentiable, results)):
        return results
    tensors = [recorder.tensor(result) for result in results]
    if gradient == "Identity" and node.op in _ELEMENTWISE:
        is_float = node.dtype().is_floating_point
        return (
            [node.call(runtime.straight_through, *tensors, node.tensor())] if is_float else results
        )
    message = (
        f"node {node.name!r} has the custom gradient {gradient!r} in TensorFlow, which is not "
        "ported. To train through it, write the model out as source and edit that node."
    )
    # With its inputs, since the op may hide them from torch's autograd.
    tensors += [recorder.tensor(value) for value in inputs if _is_differentiable(value)]
    return Several(node.call(runtime.refuse_gradients, tensors, message), len(results))
