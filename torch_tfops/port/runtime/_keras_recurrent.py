"""Keras's recurrent layers with dropout, and its convolutional LSTM."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn import Module

from ... import conv1d, conv2d, conv3d
from ...nn._keras import activate

__all__ = ["conv_lstm", "dropout_recurrent"]

_Step = Callable[..., Sequence[Tensor]]


def _scan(
    step: _Step,
    inputs: Tensor,
    states: Sequence[Tensor],
    mask: Tensor | None,
    *,
    return_sequences: bool,
    return_state: bool,
    go_backwards: bool,
    zero_output_for_mask: bool,
) -> Any:
    """Steps along the second axis. The first state is the output."""
    outputs, output = [], torch.zeros_like(states[0])
    for index in range(inputs.shape[1])[:: -1 if go_backwards else 1]:
        new = step(inputs[:, index], *states)
        if mask is None:
            output, states = new[0], new
        else:
            kept = mask[:, index].view(-1, *[1] * (output.ndim - 1))
            output = new[0].where(kept, 0 if zero_output_for_mask else output)
            states = [a.where(kept, b) for a, b in zip(new, states, strict=True)]
        outputs.append(output)
    output = torch.stack(outputs, 1) if return_sequences else output
    return (output, *states) if return_state else output


def _lstm_step(gates: Sequence[Tensor], c: Tensor, activation: Any, gate: Any) -> list[Tensor]:
    i, f, candidate, o = gates
    c = activate(gate, f) * c + activate(gate, i) * activate(activation, candidate)
    return [activate(gate, o) * activate(activation, c), c]


def _masks(like: Tensor, rate: float, count: int, per_gate: bool) -> list[Tensor]:
    """One for each gate."""
    drawn = [F.dropout(torch.ones_like(like), rate) for _ in range(count if per_gate else 1)]
    return drawn if per_gate else drawn * count


def dropout_recurrent(
    layer: Module,
    sequences: Tensor,
    initial_state: Sequence[Tensor] | None = None,
    mask: Tensor | None = None,
    *,
    dropout: float,
    recurrent_dropout: float,
    per_gate: bool = False,
    per_step: bool = False,
    training: bool,
) -> Any:
    """Calls an LSTM, a GRU or a SimpleRNN, in training with dropout on its inputs and its state."""
    if training and not (recurrent_dropout or per_gate):  # The fused kernels can do this.
        (kept,) = _masks(sequences if per_step else sequences[:, :1], dropout, 1, False)
        sequences, training = sequences * kept, False
    if not training:
        return layer(sequences, initial_state=initial_state, mask=mask)
    cell: Any = layer
    count = cell.kernel.shape[1] // cell.units
    zeros = sequences.new_zeros(sequences.shape[0], cell.units)
    states = initial_state or [zeros] * cell.state_count
    on_inputs = _masks(sequences[:, :1], dropout, count, per_gate)
    on_state = _masks(zeros, recurrent_dropout, count, per_gate)
    biases = cell.kernel.new_zeros(2, cell.kernel.shape[1])
    if cell.bias is not None:
        biases = cell.bias if cell.bias.ndim == 2 else torch.stack([cell.bias, biases[1]])
    pairs = zip(on_inputs, cell.kernel.chunk(count, 1), strict=True)
    projected = torch.cat([(sequences * kept) @ kernel for kept, kernel in pairs], -1) + biases[0]
    kernels, offsets = cell.recurrent_kernel.chunk(count, 1), biases[1].chunk(count)

    def step(input: Tensor, h: Tensor, *c: Tensor) -> Sequence[Tensor]:
        def recurrent(gate: int, state: Tensor = h) -> Tensor:
            return torch.addmm(offsets[gate], state * on_state[gate], kernels[gate])

        parts = input.chunk(count, -1)
        if count == 1:
            return [activate(cell.activation, input + recurrent(0))]
        if count == 4:
            gates = [part + recurrent(gate) for gate, part in enumerate(parts)]
            return _lstm_step(gates, c[0], cell.activation, cell.recurrent_activation)
        z, r = (activate(cell.recurrent_activation, parts[i] + recurrent(i)) for i in (0, 1))
        candidate = parts[2] + (r * recurrent(2) if cell.reset_after else recurrent(2, r * h))
        return [z * h + (1 - z) * activate(cell.activation, candidate)]

    flags = ("return_sequences", "return_state", "go_backwards", "zero_output_for_mask")
    return _scan(step, projected, states, mask, **{name: getattr(cell, name) for name in flags})


def conv_lstm(
    sequences: Tensor,
    kernel: Tensor,
    recurrent_kernel: Tensor,
    bias: Tensor | None,
    initial_state: Sequence[Tensor] | None = None,
    mask: Tensor | None = None,
    *,
    strides: Sequence[int],
    padding: str,
    dilations: Sequence[int],
    activation: str | None,
    recurrent_activation: str | None,
    dropout: float,
    recurrent_dropout: float,
    training: bool,
    **flags: bool,
) -> Any:
    """Keras's ConvLSTM1D, 2D and 3D, with the channels last."""
    convolve: Any = (conv1d, conv2d, conv3d)[kernel.ndim - 3]

    def gates_of(input: Tensor, masks: Any, filter: Tensor, *window: Any, **rates: Any) -> Tensor:
        if masks is None:
            return convolve(input, filter, *window, **rates)  # type: ignore[no-any-return]
        pairs = zip(masks, filter.chunk(4, -1), strict=True)
        return torch.cat([convolve(input * m, part, *window, **rates) for m, part in pairs], -1)

    on_inputs = on_state = None
    if training and dropout:
        masks = _masks(sequences[:, :1], dropout, 4, True)
        on_inputs = [each.expand_as(sequences).flatten(0, 1) for each in masks]
    frames = sequences.flatten(0, 1)
    projected = gates_of(frames, on_inputs, kernel, strides, padding, dilations=dilations)
    projected = (projected if bias is None else projected + bias).unflatten(0, sequences.shape[:2])
    zeros = torch.zeros_like(projected[:, 0].chunk(4, -1)[0])
    if training and recurrent_dropout:
        on_state = _masks(zeros, recurrent_dropout, 4, True)

    def step(input: Tensor, h: Tensor, c: Tensor) -> Sequence[Tensor]:
        gates = (input + gates_of(h, on_state, recurrent_kernel, 1, "SAME")).chunk(4, -1)
        return _lstm_step(gates, c, activation, recurrent_activation)

    return _scan(step, projected, initial_state or [zeros] * 2, mask, **flags)
