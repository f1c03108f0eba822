"""Factorizations and solvers, with TensorFlow's results."""

from typing import Any

import torch
from torch import Tensor

__all__ = ["cholesky", "least_squares", "linalg", "lu"]


def linalg(name: str, *args: Any, **kwargs: Any) -> Any:
    """That function of ``torch.linalg``."""
    return getattr(torch.linalg, name)(*args, **kwargs)


def cholesky(input: Tensor) -> Tensor:
    """A matrix that is not positive definite gives NaN."""
    factor, failures = torch.linalg.cholesky_ex(input)
    return torch.where(failures[..., None, None] == 0, factor, torch.nan).tril()


def lu(input: Tensor, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    """Both factors in one matrix, and the order of the input's rows in their product."""
    factors, pivots = torch.linalg.lu_factor(input)
    permutation = torch.lu_unpack(factors.detach(), pivots, unpack_data=False)[0]
    return factors, permutation.argmax(-2).to(dtype)


def least_squares(matrix: Tensor, right: Tensor, regularizer: Tensor) -> Tensor:
    """By the normal equations. With fewer rows than columns, the solution of least norm."""
    is_tall = matrix.shape[-2] >= matrix.shape[-1]
    gram = matrix.mT @ matrix if is_tall else matrix @ matrix.mT
    identity = torch.eye(gram.shape[-1], dtype=gram.dtype, device=gram.device)
    factor = cholesky(gram + regularizer.detach().to(gram.dtype) * identity)
    if is_tall:
        return torch.cholesky_solve(matrix.mT @ right, factor)
    return matrix.mT @ torch.cholesky_solve(right, factor)
