"""Bands of diagonals, packed into rows as TensorFlow's MatrixDiag ops pack them.

``k`` is one diagonal, or the lowest and the highest. ``align`` says to which side the short
diagonals above and below the main one are pushed, as in ``"RIGHT_LEFT"``.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

__all__ = [
    "diagonal_part",
    "from_diagonals",
    "matrix_diagonals",
    "set_diagonals",
    "tensor_diagonal",
]

_Band = int | Sequence[int]


def _ends(k: _Band) -> tuple[int, int]:
    return (k[0], k[-1]) if isinstance(k, Sequence) else (k, k)


def _extent(diagonals: Tensor, matrices: Tensor, longest: int, align: str) -> tuple[Tensor, Tensor]:
    """Where each of these diagonals starts in its packed row, and its length."""
    rows, columns = matrices.shape[-2:]
    lengths = torch.minimum(rows + diagonals.clamp(max=0), columns - diagonals.clamp(min=0))
    is_left = (diagonals >= 0) & align.startswith("LEFT") | (diagonals <= 0) & align.endswith(
        "LEFT"
    )
    return (longest - lengths).masked_fill(is_left, 0), lengths


def matrix_diagonals(input: Tensor, k: _Band, padding: Tensor, align: str) -> Tensor:
    (low, high), (rows, columns) = _ends(k), input.shape[-2:]
    if low == high:
        return input.diagonal(low, -2, -1)
    longest = min(rows + min(high, 0), columns - max(low, 0))
    diagonals = torch.arange(high, low - 1, -1, device=input.device)[:, None]
    starts, lengths = _extent(diagonals, input, longest, align)
    steps = torch.arange(longest, device=input.device) - starts
    is_inside = (steps >= 0) & (steps < lengths)
    row, column = steps - diagonals.clamp(max=0), steps + diagonals.clamp(min=0)
    return input[..., row * is_inside, column * is_inside].where(is_inside, padding)


def set_diagonals(input: Tensor, packed: Tensor, k: _Band = 0, align: str = "LEFT_LEFT") -> Tensor:
    low, high = _ends(k)
    if low == high:
        return input.contiguous().diagonal_scatter(packed, low, -2, -1)
    row = torch.arange(input.shape[-2], device=input.device)[:, None]
    column = torch.arange(input.shape[-1], device=input.device)
    diagonals = column - row
    is_inside = (diagonals >= low) & (diagonals <= high)
    steps = torch.minimum(row, column) + _extent(diagonals, input, packed.shape[-1], align)[0]
    return packed[..., (high - diagonals) * is_inside, steps * is_inside].where(is_inside, input)


def from_diagonals(
    packed: Tensor, k: _Band, rows: int, columns: int, padding: Tensor, align: str
) -> Tensor:
    """A size of -1 is the least that fits. If both are, the matrices are square."""
    low, high = _ends(k)
    least = packed.shape[-1] - min(high, 0), packed.shape[-1] + max(low, 0)
    if rows == -1 and columns == -1:
        rows = columns = max(least)
    size = least[0] if rows == -1 else rows, least[1] if columns == -1 else columns
    batch = packed.shape[: -1 if low == high else -2]
    return set_diagonals(padding.expand(*batch, *size), packed, k, align)


def tensor_diagonal(input: Tensor) -> Tensor:
    """TensorFlow's Diag, whose result has the input's axes twice."""
    return input.flatten().diag_embed().reshape(*input.shape, *input.shape)


def diagonal_part(input: Tensor) -> Tensor:
    """The inverse of `tensor_diagonal`."""
    shape = input.shape[: input.ndim // 2]
    return input.reshape(shape.numel(), shape.numel()).diagonal().reshape(shape)
