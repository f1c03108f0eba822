"""Kernels that only the CPU has, for ops that can also be composed of others.

They serve the calls that `is_eager_cpu` allows. Other devices, compilers and transforms get the
composed form, so these kernels never end up in a stored graph.
"""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor

from ._function import NativeFunction, is_eager_cpu


def gradients_by_recomputing(
    function: Callable[..., Tensor], tensors: Sequence[Any], grad: Tensor, wanted: Sequence[bool]
) -> list[Tensor | None]:
    """For a ``backward``: the gradients of ``function(*tensors)``, themselves differentiable."""
    if not any(wanted):
        return [None] * len(wanted)
    records = torch.is_grad_enabled()
    with torch.enable_grad():
        # Each gets a node of its own, since one may have been computed from another.
        inputs: list[Any] = [
            t
            if t is None
            else t.view_as(t)
            if t.requires_grad
            else t.detach().requires_grad_(is_wanted)
            for t, is_wanted in zip(tensors, wanted, strict=True)
        ]
        chosen = [t for t, is_wanted in zip(inputs, wanted, strict=True) if is_wanted]
        found = iter(torch.autograd.grad(function(*inputs), chosen, grad, create_graph=records))
    return [next(found) if is_wanted else None for is_wanted in wanted]


class EagerFunction(NativeFunction):
    """Such a kernel, with another for its gradients. Higher derivatives come from ``composed``."""

    composed: ClassVar[Callable[..., Tensor]]
    # Takes the gradient and then the op's arguments, and gives one result for each tensor.
    gradient: ClassVar[type[NativeFunction]]

    @classmethod
    def save(cls, ctx: Any, args: tuple[Any, ...], output: Any) -> None:
        ctx.save_for_backward(*args[: cls.tensors])
        ctx.settings = args[cls.tensors :]

    @classmethod
    def backward(cls, ctx: Any, grad: Tensor) -> tuple[Any, ...]:
        tensors, settings = ctx.saved_tensors, ctx.settings
        if torch.is_grad_enabled() or not is_eager_cpu(grad):
            wanted = ctx.needs_input_grad[: cls.tensors]
            found = gradients_by_recomputing(
                lambda *inputs: cls.composed(*inputs, *settings), tensors, grad, wanted
            )
        else:
            found = cls.gradient.call(grad, *tensors, *settings)
        return *([found] if isinstance(found, Tensor) else found), *[None] * len(settings)
