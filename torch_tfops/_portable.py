"""Pieces that the ops' forms in plain torch ops share."""

from typing import Any

import torch
from torch import Tensor


def widened(tensor: Tensor) -> Tensor:
    """16-bit floats as float32, so that values and gradients are rounded only once."""
    return tensor.float() if tensor.dtype in (torch.float16, torch.bfloat16) else tensor


def as_float(tensor: Tensor) -> Tensor:
    """Integers and bools as float32."""
    return tensor if tensor.is_floating_point() or tensor.is_complex() else tensor.float()


def pixels_or_zero(images: Tensor, *index: Tensor) -> Tensor:
    """``images[..., rows, columns, :]`` of NHWC images, with zeros for positions outside them.

    ``index`` is the rows and the columns, or the images, the rows and the columns.
    """
    *batch, rows, columns = index
    height, width = images.shape[1:3]
    rows = torch.where((rows >= 0) & (rows < height), rows, height)
    columns = torch.where((columns >= 0) & (columns < width), columns, width)
    padded = torch.nn.functional.pad(widened(images), (0, 0, 0, 1, 0, 1))
    picked = padded[batch[0], rows, columns] if batch else padded[:, rows, columns]
    return picked.to(images.dtype)


class _Substitute(torch.autograd.Function):
    generate_vmap_rule = True

    @staticmethod
    def forward(surrogate: Tensor, value: Tensor) -> Tensor:
        return value.clone()

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        pass

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        return grad, None

    @staticmethod
    def jvp(ctx: Any, surrogate: Tensor, value: Tensor) -> Tensor:
        return surrogate


def with_derivative_of(surrogate: Tensor, value: Tensor) -> Tensor:
    """Exactly ``value``, differentiated as ``surrogate``, even where that is not finite."""
    result: Tensor = _Substitute.apply(surrogate, value.detach())  # type: ignore[no-untyped-call]
    return result
