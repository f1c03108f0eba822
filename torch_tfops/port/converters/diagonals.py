"""Ops that read and write the diagonals of matrices."""

from typing import Any

import torch

from .. import runtime
from .node import Node, converter


def _alignment(node: Node) -> Any:
    if node.op.endswith("V2"):
        return "LEFT_LEFT"
    return node.require("align", "RIGHT_LEFT", "LEFT_RIGHT", "LEFT_LEFT", "RIGHT_RIGHT")


@converter("Diag", "DiagPart")
def of_tensors(node: Node) -> Any:
    function = runtime.tensor_diagonal if node.op == "Diag" else runtime.diagonal_part
    return node.call(function, node.tensor())


@converter("MatrixDiag", "MatrixDiagV2", "MatrixDiagV3")
def from_diagonals(node: Node) -> Any:
    if node.op == "MatrixDiag":
        return node.call(torch.diag_embed, node.tensor())
    layout = node.ints(1), node.axis(2), node.axis(3), node.tensor(4).detach(), _alignment(node)
    return node.call(runtime.from_diagonals, node.tensor(), *layout)


@converter("MatrixDiagPart", "MatrixDiagPartV2", "MatrixDiagPartV3")
def to_diagonals(node: Node) -> Any:
    if node.op == "MatrixDiagPart":
        return node.tensor().diagonal(0, -2, -1)
    layout = node.ints(1), node.tensor(2).detach(), _alignment(node)
    return node.call(runtime.matrix_diagonals, node.tensor(), *layout)


@converter("MatrixSetDiag", "MatrixSetDiagV2", "MatrixSetDiagV3")
def set_diagonals(node: Node) -> Any:
    layout = () if node.op == "MatrixSetDiag" else (node.ints(2), _alignment(node))
    return node.call(runtime.set_diagonals, *node.tensors(2), *layout)
