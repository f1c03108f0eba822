"""Writes to variables. Each gives the variable itself, as TF1's do."""

from typing import Any

import torch

from .. import runtime
from ..ir import Stored
from .arrays import subscript
from .node import Node, converter
from .values import Sizes

_LOCKS = ["use_locking", "validate_shape", "bad_indices_policy"]
_COMBINING = ("Update", "Add", "Sub", "Mul", "Div", "Min", "Max")


def _variable(node: Node) -> Any:
    if not isinstance(variable := node.value(0), Stored) or not variable.slot:
        raise NotImplementedError("the variable that it changes is chosen as the model runs")
    return node.tensor()


@converter("Assign", "AssignVariableOp", ignored=_LOCKS)
def assign(node: Node) -> Any:
    node.call(runtime.assign, _variable(node), node.tensor(1))
    return node.value(0)


@converter("AssignAdd", "AssignSub", "AssignAddVariableOp", "AssignSubVariableOp", ignored=_LOCKS)
def change(node: Node) -> Any:
    variable, amount = _variable(node), node.operand(1)
    node.call(
        runtime.assign, variable, variable + amount if "Add" in node.op else variable - amount
    )
    return node.value(0)


@converter(
    *(f"{kind}Scatter{how}" for kind in ("", "Resource") for how in _COMBINING),
    *(
        f"{kind}ScatterNd{how}"
        for kind in ("", "Resource")
        for how in _COMBINING
        if how not in ("Mul", "Div")
    ),
    ignored=_LOCKS,
)
def scatter(node: Node) -> Any:
    how = node.op.partition("Scatter")[2]
    variable, indices = _variable(node), node.tensor(1)
    indices = indices if how.startswith("Nd") else indices.unsqueeze(-1)
    node.call(
        runtime.assign_rows, variable, indices, node.tensor(2), how.removeprefix("Nd").lower()
    )
    return node.value(0)


@converter("StridedSliceAssign", "ResourceStridedSliceAssign")
def assign_slice(node: Node) -> Any:
    node.call(runtime.assign_slice, _variable(node), subscript(node), node.tensor(4))
    return node.value(0)


@converter("VarIsInitializedOp", "IsVariableInitialized")
def is_initialized(node: Node) -> Any:
    return Sizes(True, 0, torch.bool)  # One without a value is refused.


@converter("VariableShape")
def variable_shape(node: Node) -> Any:
    return Sizes(node.call(getattr, node.tensor(), "shape"), 1, node.dtype("out_type", torch.int32))
