"""Keras's usual GRU on the CPU, where torch's records a dozen small ops for every step."""

from typing import Any

import torch
from torch import Tensor

from .._eager import gradients_by_recomputing
from .._internals import is_transformed, may_fuse


def gru_applies(sequences: Tensor, *others: Tensor | None) -> bool:
    if torch.compiler.is_compiling() or not may_fuse((sequences, *others)):
        return False
    return sequences.is_cpu and sequences.dtype in (torch.float32, torch.float64)


def _steps(
    projected: Tensor, state: Tensor, kernel: Tensor, bias: Tensor | None
) -> list[list[Tensor]]:
    """Each step's output, gates, candidate and recurrent term of that candidate."""
    parts, steps = (2 * len(kernel), len(kernel)), []
    for to_gates, to_candidate in zip(*projected.split(parts, 2), strict=True):
        both = state.mm(kernel) if bias is None else bias.addmm(state, kernel)
        of_gates, term = both.split_with_sizes(parts, 1)
        gates = (to_gates + of_gates).sigmoid_()
        keeps, resets = gates.chunk(2, 1)
        candidate = to_candidate.addcmul(resets, term).tanh_()
        state = candidate.lerp(state, keeps)
        steps.append([state, gates, candidate, term])
    return steps


def _composed(*tensors: Any) -> Tensor:
    return torch.stack([step[0] for step in _steps(*tensors)])


class _Gru(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *tensors: Any) -> Tensor:
        outputs, *rest = map(list, zip(*_steps(*tensors), strict=True))
        previous = [tensors[1], *outputs[:-1]]
        ctx.save_for_backward(*tensors, *map(torch.stack, (previous, *rest)))
        return torch.stack(outputs)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Any, ...]:
        *tensors, previous, gates, candidates, terms = ctx.saved_tensors
        if torch.is_grad_enabled() or is_transformed():
            return (*gradients_by_recomputing(_composed, tensors, grad, ctx.needs_input_grad),)
        # Each of a step's three sums has its output's gradient times a factor that is known already.
        keeps, resets = gates.chunk(2, 2)
        to_candidate = (1 - keeps) * (1 - candidates.square())
        to_keep, to_term = (previous - candidates) * keeps * (1 - keeps), to_candidate * resets
        of_sums = torch.stack([to_keep, to_term * terms * (1 - resets), to_term], 2)
        flat, turned = of_sums.flatten(2), tensors[2].t().contiguous()
        carried, of_outputs = torch.zeros_like(grad[0]), []
        steps = zip(grad, of_sums.transpose(1, 2), flat, keeps, strict=True)
        for of_output, factors, row, keep in reversed(list(steps)):
            of_outputs.append(total := of_output + carried)
            factors.mul_(total)
            carried = (total * keep).addmm_(row, turned)
        of_kernel = previous.flatten(0, 1).t() @ flat.flatten(0, 1)
        of_bias = None if tensors[3] is None else flat.sum((0, 1))
        # The input's part of the candidate passes no reset gate.
        of_sums[:, :, 2] = to_candidate * torch.stack(of_outputs[::-1])
        return flat, carried, of_kernel, of_bias


def gru(projected: Tensor, state: Tensor, kernel: Tensor, bias: Tensor | None) -> Tensor:
    """Every step's output, from the inputs' products and the recurrent weights."""
    return _Gru.apply(projected, state, kernel, bias)  # type: ignore[no-untyped-call, no-any-return]
