"""A variable's value once TensorFlow's loader has restored it and run the init op."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from ._errors import PortError
from ._opened import OpenedModel
from .ir import Op, Value, Variable, Variables
from .ir.kinds import RANDOM

_SIGNS = {"Assign": 0, "AssignAdd": 1, "AssignSub": -1}
_REFUSAL = "the SavedModel's init op {}: that is not supported"

Evaluate = Callable[[Value, Sequence[int], torch.dtype], Tensor]


def read_variable(op: Op, name: str, opened: OpenedModel, evaluate: Evaluate, fill: bool) -> Tensor:
    """``name`` is that of the first of the nodes that share the variable."""
    variables, shape = opened.program.variables or Variables(), op.stored_shape
    dtype = (op.dtype and op.dtype.in_torch) or torch.float32
    if name in variables.initializers and opened.runs_init_op:
        sign, value = _initializer(name, variables, opened)
        tensor = evaluate(value, [max(size, 0) for size in shape or []], dtype)
        tensor = (
            _saved(variables.by_node[name]).add(tensor, alpha=sign) if sign and fill else tensor
        )
    else:
        tensor = _saved(variables.by_node[name])
    if tensor.dtype != dtype or (shape and -1 not in shape and shape != list(tensor.shape)):
        raise PortError(f"the saved value of {op.name!r} does not fit it: it is another model's")
    return tensor


def _saved(variable: Variable) -> Tensor:
    if variable.read is None:
        raise NotImplementedError("it is read before it has a value")
    return variable.read()


def _initializer(name: str, variables: Variables, opened: OpenedModel) -> tuple[int, Value]:
    """With which sign the init op adds a value, or 0 if it assigns it."""
    assignment, *others = variables.initializers[name]
    sign = _SIGNS.get(assignment.kind.removesuffix("VariableOp"))
    if others:
        raise NotImplementedError(_REFUSAL.format("changes it more than once"))
    if assignment.frame:
        raise NotImplementedError(_REFUSAL.format("changes it in a branch or a loop"))
    if sign is None or len(assignment.inputs) != 2:
        raise NotImplementedError(_REFUSAL.format(f"changes it with {assignment.kind}"))
    for source in opened.part(assignment.inputs[1]).needed():
        other = variables.first_nodes.get(source)
        if (
            source.kind == "Placeholder"
            or source.kind in RANDOM
            or (other != name and other in variables.initializers)
        ):
            raise NotImplementedError(_REFUSAL.format(f"sets it from {source.name}, which varies"))
    return sign, assignment.inputs[1]
