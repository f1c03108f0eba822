"""TensorFlow's fused recurrent ops, and others on batches of sequences."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils import rnn

from ._module import straight_through

__all__ = [
    "block_lstm",
    "ctc_greedy_decode",
    "cudnn_rnn",
    "fused_block_lstm",
    "gru_block_cell",
    "lstm_block_cell",
    "reverse_sequence",
]

_GATES = {"lstm": 4, "gru": 3, "rnn_tanh": 1, "rnn_relu": 1}


def reverse_sequence(input: Tensor, lengths: Tensor, axis: int, batch_axis: int) -> Tensor:
    rows = input.movedim((batch_axis, axis), (0, 1))
    items, steps = (torch.arange(n, device=input.device) for n in rows.shape[:2])
    sources = torch.where(steps < lengths[:, None], lengths[:, None] - 1 - steps, steps)
    return rows[items[:, None], sources].movedim((0, 1), (batch_axis, axis))


def ctc_greedy_decode(
    logits: Tensor, lengths: Tensor, merge_repeated: bool, blank: int
) -> tuple[Tensor, ...]:
    """The labels as a sparse tensor's indices, values and shape; then the paths' negated scores."""
    scores, labels = logits.detach().transpose(0, 1).max(-1)
    is_step = torch.arange(logits.shape[0], device=logits.device) < lengths[:, None]
    is_kept = is_step & (labels != blank % logits.shape[2])
    if merge_repeated:
        is_kept &= labels != torch.constant_pad_nd(labels, [1, 0], -1)[:, :-1]
    indices = torch.stack([is_kept.nonzero()[:, 0], is_kept.cumsum(1)[is_kept] - 1], 1)
    longest = torch.constant_pad_nd(is_kept.sum(1), [0, 1]).max()
    shape = torch.stack([longest.new_full((), logits.shape[1]), longest])
    return indices, labels[is_kept], shape, -scores.where(is_step, 0).sum(1, keepdim=True)


def gru_block_cell(
    x: Tensor, h: Tensor, gate_kernel: Tensor, kernel: Tensor, gate_bias: Tensor, bias: Tensor
) -> tuple[Tensor, ...]:
    """The reset and update gates, the candidate, and the new state."""
    reset, update = torch.addmm(gate_bias, torch.cat([x, h], 1), gate_kernel).sigmoid().chunk(2, 1)
    candidate = torch.addmm(bias, torch.cat([x, h * reset], 1), kernel).tanh()
    return reset, update, candidate, update * (h - candidate) + candidate


def _in_torch_order(gates: Tensor, order: str, forget_bias: float = 0) -> list[Tensor]:
    """The input, forget, cell and output parts of the last axis, which has them in that order."""
    parts = dict(zip(order, gates.chunk(4, -1), strict=True))
    return [parts["i"], parts["f"] + forget_bias, parts["c"], parts["o"]]


def lstm_block_cell(
    x: Tensor,
    cell: Tensor,
    h: Tensor,
    kernel: Tensor,
    bias: Tensor,
    *,
    peepholes: Sequence[Tensor] = (),
    order: str = "icfo",
    forget_bias: float = 0,
    clip: float = 0,
) -> tuple[Tensor, ...]:
    """TensorFlow's ``i, cs, f, o, ci, co, h``. Only ``cs`` and ``h`` have gradients."""
    gates = torch.addmm(bias, torch.cat([x, h], 1), kernel)
    i, f, candidate, o = _in_torch_order(gates, order, forget_bias)
    if peepholes:
        i, f = i + cell * peepholes[0], f + cell * peepholes[1]
    i, f, candidate = i.sigmoid(), f.sigmoid(), candidate.tanh()
    cell = candidate * i + cell * f
    if clip > 0:  # TensorFlow's gradient ignores the clipping.
        cell = straight_through(cell.clamp(-clip, clip), cell)
    o, squashed = (o + cell * peepholes[2] if peepholes else o).sigmoid(), cell.tanh()
    return i.detach(), cell, *(y.detach() for y in (f, o, candidate, squashed)), squashed * o


def _with_idle_steps(steps: Tensor, count: int) -> Tensor:
    return torch.constant_pad_nd(steps, [0, 0, 0, 0, 0, count - steps.shape[0]])


def block_lstm(
    length: int, x: Tensor, cell: Tensor, h: Tensor, kernel: Tensor, bias: Tensor, **options: Any
) -> tuple[Tensor, ...]:
    """`lstm_block_cell` for the first ``length`` steps. The results of the others are zero."""
    steps = []
    for step in x[:length]:
        steps.append(lstm_block_cell(step, cell, h, kernel, bias, **options))
        cell, h = steps[-1][1], steps[-1][6]
    if not steps:
        return (h.new_zeros(x.shape[0], *h.shape),) * 7
    return tuple(_with_idle_steps(torch.stack(y), x.shape[0]) for y in zip(*steps, strict=True))


def fused_block_lstm(
    length: int,
    x: Tensor,
    cell: Tensor,
    h: Tensor,
    kernel: Tensor,
    bias: Tensor,
    *,
    order: str = "icfo",
    forget_bias: float = 0,
) -> Tensor:
    """The last result of `block_lstm` without peepholes or clipping, from torch's fused kernel."""
    if length == 0:
        return h.new_zeros(x.shape[0], *h.shape)
    matrices = torch.cat(_in_torch_order(kernel, order), 1).T.tensor_split([x.shape[2]], 1)
    bias = torch.cat(_in_torch_order(bias, order, forget_bias))
    weights = [*(matrix.contiguous() for matrix in matrices), bias, torch.zeros_like(bias)]
    settings = True, 1, 0.0, torch.is_grad_enabled(), False, False
    outputs = torch.lstm(x[:length], [h[None], cell[None]], weights, *settings)[0]
    return _with_idle_steps(outputs, x.shape[0])


def _cudnn_weights(params: Tensor, mode: str, depth: int, h: Tensor, ways: int) -> list[Tensor]:
    """cuDNN's buffer has the two matrices of each layer and direction, and then their biases."""
    count, units = h.shape[0], h.shape[2]
    rows = _GATES[mode] * units
    widths = [n for i in range(count) for n in (depth if i < ways else ways * units, units)]
    sizes = [rows * width for width in widths] + [rows] * len(widths)
    parts = params[: sum(sizes)].split_with_sizes(sizes)
    matrices, biases = [part.view(rows, -1) for part in parts[: len(widths)]], parts[len(widths) :]
    return [w for i in range(0, len(widths), 2) for w in (*matrices[i : i + 2], *biases[i : i + 2])]


def cudnn_rnn(
    x: Tensor,
    h: Tensor,
    cell: Tensor,
    params: Tensor,
    lengths: Tensor | None = None,
    *,
    mode: str = "lstm",
    bidirectional: bool = False,
    time_major: bool = True,
) -> tuple[Tensor, ...]:
    """The outputs, which are zero after a sequence's end, and the last states."""
    x, *states = (
        y if time_major else y.transpose(0, 1) for y in (x, h, cell)[: 2 + (mode == "lstm")]
    )
    ways = 1 + bidirectional
    weights = _cudnn_weights(params, mode, x.shape[2], states[0], ways)
    settings = (
        weights,
        True,
        states[0].shape[0] // ways,
        0.0,
        torch.is_grad_enabled(),
        bidirectional,
    )

    def run(inputs: Sequence[Tensor], first: Sequence[Tensor], *batch_first: bool) -> Any:
        first = [state.contiguous() for state in first]
        state = first if mode == "lstm" else first[0]
        return getattr(torch, mode)(*inputs, state, *settings, *batch_first)

    if lengths is None:
        outputs, *last = run([x], states, False)
    else:  # torch refuses an empty sequence, so it runs for a step that is then discarded.
        packed = rnn.pack_padded_sequence(x, lengths.clamp(min=1).cpu(), enforce_sorted=False)
        data, *last = run(packed[:2], [state[:, packed.sorted_indices] for state in states])
        outputs = rnn.pad_packed_sequence(packed._replace(data=data), total_length=x.shape[0])[0]
        has_steps = lengths[:, None] > 0
        outputs, pairs = outputs.where(has_steps, 0), zip(last, states, strict=True)
        last = [new[:, packed.unsorted_indices].where(has_steps, old) for new, old in pairs]
    return tuple(y if time_major else y.transpose(0, 1) for y in (outputs, *last))
