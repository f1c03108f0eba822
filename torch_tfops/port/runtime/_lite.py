"""The operators of TensorFlow Lite that TensorFlow lacks."""

from collections.abc import Callable, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from ...ops.non_max_suppression import non_max_suppression
from ._lite_rounding import lite_round, lite_round_rows

__all__ = ["lite_detect", "lite_lstm", "lite_single", "lite_update_slice"]

_ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "none": torch.clone,
    "relu": torch.relu,
    "relu6": F.relu6,
    "tanh": torch.tanh,
}


def lite_single(input: Tensor, axis: int, size: int, user: str) -> Tensor:
    """The input of an operator that would mix or drop the items of a batch."""
    if input.ndim > axis and input.shape[axis] != size:
        raise ValueError(
            f"this model takes one item at a time, since its {user} was converted for a batch of 1"
        )
    return input


def lite_update_slice(input: Tensor, update: Tensor, starts: Sequence[int]) -> Tensor:
    """A start is moved as far as needed for the update to fit."""
    result = input.clone()
    window = result
    for axis, (start, size) in enumerate(zip(starts, update.shape, strict=True)):
        window = window.narrow(axis, min(max(start, 0), input.shape[axis] - size), size)
    window.copy_(update)
    return result


def lite_lstm(
    input: Tensor,
    hidden: Tensor,
    cell: Tensor,
    *,
    kernel: Tensor,
    recurrent_kernel: Tensor,
    bias: Tensor,
    peepholes: Tensor | None = None,
    gamma: Tensor | None = None,
    projection: Tensor | None = None,
    projection_bias: Tensor | None = None,
    activation: str = "tanh",
    cell_clip: float = 0.0,
    proj_clip: float = 0.0,
    time_major: bool = False,
    rounding: str | None = None,
    hidden_grid: Sequence[float] | None = None,
    cell_scale: float | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    """The outputs and the last states, for a sequence or for one step of ``[batch, channels]``.

    The gates are i, f, c and o. With only three, i is ``1 - f``. A state from a batch of another
    size starts again at zero. ``rounding`` is for dynamic ranges, and the grids for integers.
    """

    def product(rows: Tensor, matrix: Tensor) -> Tensor:
        if rounding:
            rows = lite_round_rows(rows, 1, symmetric=rounding == "symmetric")
        return rows @ matrix

    steps = input[None] if input.ndim == 2 else input if time_major else input.transpose(0, 1)
    batch, units, function = steps.shape[1], cell.shape[-1], _ACTIVATIONS[activation]
    if hidden.shape[0] != batch:
        hidden, cell = hidden.new_zeros(batch, hidden.shape[-1]), cell.new_zeros(batch, units)
    names = "ifco"[-(kernel.shape[1] // units) :]

    def by_gate(joined: Tensor | None, names: str) -> dict[str, Tensor]:
        return {} if joined is None else dict(zip(names, joined.split(units, -1), strict=True))

    biases, gammas = by_gate(bias, names), by_gate(gamma, names)
    diagonals = by_gate(peepholes, names.replace("c", ""))

    def gate(name: str, sums: dict[str, Tensor], cell: Tensor) -> Tensor:
        total = sums[name] + diagonals[name] * cell if name in diagonals else sums[name]
        if gammas:
            total = F.layer_norm(total, [units], gammas[name], eps=1e-8)
        total = total + biases[name]
        if cell_scale:  # The kernel has 16 bits for it, 12 of them after the point.
            total = lite_round(total, 2**-12, 0, torch.int16)
        return function(total) if name == "c" else total.sigmoid()

    outputs = []
    for projected in product(steps, kernel).unbind():
        sums = by_gate(projected + product(hidden, recurrent_kernel), names)
        forget = gate("f", sums, cell)
        admit = gate("i", sums, cell) if "i" in names else 1 - forget
        cell = forget * cell + admit * gate("c", sums, cell)
        cell = cell.clamp(-cell_clip, cell_clip) if cell_clip > 0 else cell
        cell = lite_round(cell, cell_scale, 0, torch.int16) if cell_scale else cell
        hidden = gate("o", sums, cell) * function(cell)
        if projection is not None:
            hidden = product(hidden, projection)
            hidden = hidden if projection_bias is None else hidden + projection_bias
            hidden = hidden.clamp(-proj_clip, proj_clip) if proj_clip > 0 else hidden
        if hidden_grid:
            hidden = lite_round(hidden, hidden_grid[0], int(hidden_grid[1]), torch.int8)
        outputs.append(hidden)
    return hidden if input.ndim == 2 else torch.stack(outputs, 1 - time_major), hidden, cell


def _decoded_boxes(encodings: Tensor, anchors: Tensor, scales: Sequence[float]) -> Tensor:
    """Corners from offsets to anchors, which are centers and sizes. Keypoints may follow."""
    offsets, sizes = encodings[..., :4].double(), anchors[:, 2:].double()
    offsets = offsets / offsets.new_tensor(scales)
    centers = (offsets[..., :2] * sizes + anchors[:, :2]).to(encodings.dtype)
    halves = (offsets[..., 2:].exp() * sizes / 2).to(encodings.dtype)
    return torch.cat([centers - halves, centers + halves], -1)


def lite_detect(
    encodings: Tensor,
    scores: Tensor,
    anchors: Tensor,
    *,
    scales: Sequence[float],
    classes: int,
    max_detections: int,
    classes_per_box: int,
    iou_threshold: float,
    score_threshold: float,
    boxes_per_class: int | None = None,
) -> tuple[Tensor, ...]:
    """TFLite_Detection_PostProcess: boxes, classes and scores, filled up with zeros, and counts.

    With ``boxes_per_class`` each class is suppressed apart. Otherwise a box has its best score.
    """

    def kept(boxes: Tensor, scores: Tensor, limit: int) -> Tensor:
        (rows,) = (scores >= score_threshold).nonzero(as_tuple=True)
        return rows[non_max_suppression(boxes[rows], scores[rows], limit, iou_threshold).long()]

    def detect(boxes: Tensor, scores: Tensor) -> list[Tensor]:
        if boxes_per_class is None:
            rows = kept(boxes, scores.amax(1), max_detections)
            labels = scores[rows].argsort(dim=1, descending=True, stable=True)[:, :classes_per_box]
            rows = rows[:, None].expand_as(labels)
        else:  # Of equal scores, the later class's comes first.
            found = [kept(boxes, column, boxes_per_class) for column in scores.unbind(1)]
            labels = torch.cat([torch.full_like(own, n) for n, own in enumerate(found)][::-1])
            rows = torch.cat(found[::-1])
            order = scores[rows, labels].argsort(descending=True, stable=True)[:max_detections]
            rows, labels = rows[order, None], labels[order, None]
        width = classes_per_box if boxes_per_class is None else 1
        pads = [0, width - rows.shape[1], 0, max_detections * classes_per_box // width - len(rows)]
        return [
            F.pad(boxes[rows], [0, 0, *pads]).flatten(0, 1),
            F.pad(labels.to(scores.dtype), pads).flatten(),
            F.pad(scores[rows, labels], pads).flatten(),
            scores.new_full((), len(rows)),
        ]

    # A first column is the background's.
    items = zip(_decoded_boxes(encodings, anchors, scales), scores[..., -classes:], strict=True)
    return tuple(map(torch.stack, zip(*(detect(*item) for item in items), strict=True)))
