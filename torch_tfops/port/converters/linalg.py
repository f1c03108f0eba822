"""Inverses, solvers and factorizations of batches of matrices."""

from typing import Any

import torch

from .. import runtime
from .node import Node, converter
from .operands import index_dtype, refuse_dtypes, used_outputs


def _matrices(node: Node) -> Any:
    refuse_dtypes(node, torch.float16, torch.bfloat16)
    return node.tensor().mT if node.attr("adjoint", False) else node.tensor()


@converter("MatrixInverse")
def invert(node: Node) -> Any:
    return node.call(torch.inverse, _matrices(node))


@converter("MatrixDeterminant")
def determinant(node: Node) -> Any:
    return node.call(torch.det, _matrices(node))


@converter("LogMatrixDeterminant")
def log_determinant(node: Node) -> Any:
    return node.several(node.call(torch.slogdet, _matrices(node)), 2)


@converter("Cholesky")
def cholesky(node: Node) -> Any:
    return node.call(runtime.cholesky, _matrices(node))


@converter("MatrixSolve")
def solve(node: Node) -> Any:
    return node.call(runtime.linalg, "solve", _matrices(node), node.tensor(1))


@converter("MatrixTriangularSolve")
def solve_triangular(node: Node) -> Any:
    upper = node.attr("lower", True) == node.attr("adjoint", False)
    return node.call(
        runtime.linalg, "solve_triangular", _matrices(node), node.tensor(1), upper=upper
    )


@converter("MatrixSolveLs")
def least_squares(node: Node) -> Any:
    if node.attr("fast", True):
        return node.call(runtime.least_squares, _matrices(node), node.tensor(1), node.tensor(2))
    return node.call(runtime.linalg, "pinv", _matrices(node)) @ node.tensor(1)


@converter("Lu")
def lu(node: Node) -> Any:
    dtype = index_dtype(node, "output_idx_type")
    return node.several(node.call(runtime.lu, _matrices(node), dtype), 2)


@converter("Qr")
def qr(node: Node) -> Any:
    mode = "complete" if node.attr("full_matrices", False) else "reduced"
    return node.several(node.call(runtime.linalg, "qr", _matrices(node), mode), 2)


@converter("Svd", "SelfAdjointEigV2", ignored=["compute_uv", "compute_v", "full_matrices"])
def spectrum(node: Node) -> Any:
    if used_outputs(node) - {0}:
        raise NotImplementedError(
            "its vectors are not implemented, since their signs would not be TensorFlow's"
        )
    return node.call(runtime.linalg, "svdvals" if node.op == "Svd" else "eigvalsh", _matrices(node))


@converter("Cross")
def cross(node: Node) -> Any:
    return node.call(torch.cross, *node.tensors(2), -1)
