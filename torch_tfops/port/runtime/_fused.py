"""What TensorFlow spells out, and the CPU has one kernel for."""

import functools
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ..._eager import gradients_by_recomputing
from ..._internals import is_transformed, may_fuse
from ...ops._fusing import narrow_softmax, silu

__all__ = ["attend", "narrow_softmax", "silu"]


def _composed(query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
    scores = query @ key.mT
    return torch.softmax(scores if scale == 1 else scores * scale, -1) @ value


class _WithHigherDerivatives(torch.autograd.Function):
    """The fused kernel's gradient has none of its own, so for those it is passed by."""

    @staticmethod
    def forward(ctx: Any, output: Tensor, scale: float, *operands: Tensor) -> Tensor:
        ctx.scale = scale
        ctx.save_for_backward(*operands)
        return output.clone()  # The kernel reads its result again.

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Any, ...]:
        if not (torch.is_grad_enabled() or is_transformed()):
            return grad, *[None] * 4
        function, wanted = functools.partial(_composed, scale=ctx.scale), ctx.needs_input_grad[2:]
        return None, None, *gradients_by_recomputing(function, ctx.saved_tensors, grad, wanted)


def _suit_the_kernel(query: Tensor, key: Tensor, value: Tensor) -> bool:
    is_alike = query.ndim == 4 and key.shape == value.shape and query.shape[:2] == key.shape[:2]
    return bool(is_alike and query.is_cpu and query.numel() and key.numel())


def attend(
    left: Tensor, right: Tensor, value: Tensor, scale: float = 1.0, turned: bool = False
) -> Tensor:
    """``softmax(scores * scale) @ value``. The scores are ``left @ right``, or its transpose."""
    query, key = (right.mT, left) if turned else (left, right.mT)
    operands = query, key, value
    if not (may_fuse(operands) and _suit_the_kernel(*operands)):
        return _composed(*operands, scale)
    output = F.scaled_dot_product_attention(*operands, scale=scale)
    if torch.compiler.is_compiling() or not output.requires_grad:
        return output
    return _WithHigherDerivatives.apply(output, scale, *operands)  # type: ignore[no-untyped-call, no-any-return]
