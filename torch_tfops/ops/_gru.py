"""Keras's usual GRU on the CPU, where torch's records a dozen small ops for every step."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .._eager import gradients_by_recomputing
from .._internals import is_transformed, may_fuse
from ._correlation import DIRECT, conv_layer_backward
from ._epilogue import BIAS, FILTER, NO_ACTIVATION, bare_op
from ._fusing import PRODUCT, convolve


def _results_like(inputs: Tensor, states: Tensor, *weights: Any) -> tuple[Tensor, Tensor]:
    shape = len(inputs), *states.shape
    return inputs.new_empty(shape), inputs.new_empty(5, *shape)


def _gradients_like(grad: Tensor, *rest: Tensor) -> tuple[Tensor, ...]:
    gates = *grad.shape[:2], 3 * grad.shape[2]
    return grad.new_empty(gates), grad.new_empty(gates), grad.new_empty(grad.shape[1:])


_steps = bare_op(
    "gru_steps(Tensor inputs, Tensor states, Tensor kernel, Tensor? bias) -> (Tensor, Tensor)",
    _results_like,
)
_steps_backward = bare_op(
    "gru_steps_backward(Tensor grad, Tensor kept, Tensor turned) -> (Tensor, Tensor, Tensor)",
    _gradients_like,
)


class _Steps(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, composed: Callable[..., Tensor], *tensors: Any) -> Any:
        outputs, kept = _steps(*tensors)
        ctx.composed = composed
        ctx.save_for_backward(kept, *tensors)
        return outputs

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Any, ...]:
        (kept, *tensors), wanted = ctx.saved_tensors, ctx.needs_input_grad[1:]
        if torch.is_grad_enabled() or is_transformed():
            return None, *gradients_by_recomputing(ctx.composed, tensors, grad, wanted)
        of_inputs, of_terms, of_states = _steps_backward(grad, kept, tensors[2].t())
        product: Any = of_terms, None, kept[0], tensors[2], *[None] * 4, 0.0, *NO_ACTIVATION, []
        of_kernel, of_bias = conv_layer_backward(*product, DIRECT, DIRECT, FILTER | BIAS)
        return None, of_inputs, of_states, of_kernel, of_bias if wanted[3] else None


def gru(
    sequences: Tensor,
    states: Tensor,
    weights: tuple[Tensor, Tensor | None, Tensor, Tensor | None],
    composed: Callable[..., Tensor],
) -> Tensor | None:
    """Every step's output, or None where the CPU's kernel does not apply.

    ``weights`` are the inputs' kernel and bias, and then the recurrent ones. ``composed`` is the
    same in torch's ops, of the inputs' products, the states and the recurrent weights.
    """
    rest = states, *weights[2:]
    if torch.compiler.is_compiling() or not may_fuse(rest):
        return None
    if not all(t is None or (t.is_cpu and t.dtype is torch.float32) for t in rest):
        return None
    inputs = convolve(sequences, *weights[:2], PRODUCT, NO_ACTIVATION)
    return None if inputs is None else _Steps.apply(composed, inputs, *rest)  # type: ignore[no-untyped-call]
