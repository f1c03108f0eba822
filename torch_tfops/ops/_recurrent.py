"""Keras's recurrent cells over a whole sequence, on torch's fused kernels where those agree."""

from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor

from ._gru import gru


class Cell(NamedTuple):
    """Weights as Keras has them: an LSTM's gates are i, f, c and o, and a GRU's z, r and h.

    `recur` needs the activations as functions.
    """

    kind: Literal["lstm", "gru", "gru_reset_before", "simple"]
    kernel: Tensor
    recurrent_kernel: Tensor
    bias: Tensor | None
    activation: Any
    gate: Any = "sigmoid"
    recurrent_bias: Tensor | None = None


def recur(
    cell: Cell,
    sequences: Tensor,
    states: Sequence[Tensor],
    mask: Tensor | None,
    zero_output_for_mask: bool,
    needs_states: bool,
) -> tuple[Tensor, Sequence[Tensor]]:
    """For ``[steps, batch, channels]``, every step's output and, if needed, the last states.

    A step that the mask leaves out keeps the states, and gives the previous output, or zeros.
    """
    if not sequences.shape[0]:
        return states[0].new_empty(0, *states[0].shape), states
    is_fused = _has_kernel(cell) and sequences.shape[1] > 0
    if mask is None:
        return (_fused if is_fused else _stepwise)(cell, sequences, states)
    # With each row's steps moved to the front, those that are left out come after all that counts.
    counts = mask.cumsum(0)
    if is_fused and not (needs_states and cell.kind == "lstm"):
        order = (~mask).argsort(dim=0, stable=True)
        outputs = _picked(
            _fused(cell, _picked(sequences, order), states)[0], (counts - 1).clamp(min=0)
        )
        states = [outputs[-1].where(counts[-1, :, None] > 0, states[0])]
    else:
        outputs, states = _stepwise(cell, sequences, states, mask)
    return outputs.where((mask if zero_output_for_mask else counts > 0)[..., None], 0), states


def _picked(sequences: Tensor, steps: Tensor) -> Tensor:
    rows = steps * steps.shape[1] + torch.arange(steps.shape[1], device=steps.device)
    return sequences.flatten(0, 1).index_select(0, rows.flatten()).view(*steps.shape, -1)


def _has_kernel(cell: Cell) -> bool:
    if cell.kind == "simple":
        return cell.activation in (torch.tanh, torch.relu)
    is_usual = cell.activation is torch.tanh and cell.gate is torch.sigmoid
    return is_usual and cell.kind != "gru_reset_before"


def _fused(
    cell: Cell, sequences: Tensor, states: Sequence[Tensor]
) -> tuple[Tensor, Sequence[Tensor]]:
    if cell.kind == "gru":
        own = cell.kernel, cell.bias, cell.recurrent_kernel, cell.recurrent_bias
        if (outputs := gru(sequences, states[0], own, _composed_gru)) is not None:
            return outputs, [outputs[-1].clone()]
    weights = [cell.kernel.t(), cell.recurrent_kernel.t()]
    if cell.bias is not None:
        has_own = cell.recurrent_bias is not None
        weights += [cell.bias, cell.recurrent_bias if has_own else torch.zeros_like(cell.bias)]  # type: ignore[list-item]
    if cell.kind == "gru":  # torch has r before z.
        weights = [torch.cat([r, z, h]) for z, r, h in (weight.chunk(3) for weight in weights)]
    # The kernels keep what backward needs only in training, which without dropout changes no value.
    options = cell.bias is not None, 1, 0.0, torch.is_grad_enabled(), False, False
    rest = [weight.contiguous() for weight in weights], *options
    first = [state.contiguous()[None] for state in states]
    if cell.kind == "lstm":
        outputs, *last = torch.lstm(sequences, first, *rest)
    else:
        simple = torch.rnn_tanh if cell.activation is torch.tanh else torch.rnn_relu
        outputs, *last = (torch.gru if cell.kind == "gru" else simple)(sequences, first[0], *rest)
    return outputs, [state[0] for state in last]


def _stepwise(
    cell: Cell, sequences: Tensor, states: Sequence[Tensor], mask: Tensor | None = None
) -> tuple[Tensor, Sequence[Tensor]]:
    """The inputs' products are made for all steps at once."""
    step, outputs = _STEPS[cell.kind](cell), []
    projected = torch.nn.functional.linear(sequences, cell.kernel.t(), cell.bias)
    for index, input in enumerate(projected.unbind()):
        new = step(input, *states)
        if mask is not None:
            new = [a.where(mask[index, :, None], b) for a, b in zip(new, states, strict=True)]
        outputs.append((states := new)[0])
    return torch.stack(outputs), states


_Step = Callable[..., Sequence[Tensor]]


def _simple(cell: Cell) -> _Step:
    return lambda input, h: [cell.activation(input.addmm(h, cell.recurrent_kernel))]


def _lstm(cell: Cell) -> _Step:
    def step(input: Tensor, h: Tensor, c: Tensor) -> Sequence[Tensor]:
        i, f, candidate, o = input.addmm(h, cell.recurrent_kernel).chunk(4, 1)
        c = (cell.gate(f) * c).addcmul(cell.gate(i), cell.activation(candidate))
        return cell.gate(o) * cell.activation(c), c

    return step


def _gru(cell: Cell) -> _Step:
    units = cell.recurrent_kernel.shape[0]
    parts = 2 * units, units
    for_gates, for_candidate = cell.recurrent_kernel.split(parts, 1)

    def step(input: Tensor, h: Tensor) -> Sequence[Tensor]:
        gates, candidate = input.split(parts, 1)
        if cell.kind == "gru":
            both = torch.nn.functional.linear(h, cell.recurrent_kernel.t(), cell.recurrent_bias)
            to_gates, to_candidate = both.split(parts, 1)
            z, r = cell.gate(gates + to_gates).chunk(2, 1)
            candidate = candidate.addcmul(r, to_candidate)
        else:
            z, r = cell.gate(gates.addmm(h, for_gates)).chunk(2, 1)
            candidate = candidate.addmm(r * h, for_candidate)
        candidate = cell.activation(candidate)
        return [candidate.addcmul(z, h - candidate)]

    return step


def _composed_gru(inputs: Tensor, h: Tensor, kernel: Tensor, bias: Tensor | None) -> Tensor:
    step = _gru(Cell("gru", kernel, kernel, None, torch.tanh, torch.sigmoid, bias))
    return torch.stack([h := step(input, h)[0] for input in inputs.unbind()])


_STEPS = {"simple": _simple, "lstm": _lstm, "gru": _gru, "gru_reset_before": _gru}
