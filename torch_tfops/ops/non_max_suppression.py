"""NonMaxSuppressionV3 and V5, and CombinedNonMaxSuppression.

The choice of boxes is sequential, and runs on the CPU wherever the tensors are.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .._arguments import (
    LIMIT,
    REALS,
    Array,
    check_same_device,
    check_tensor,
    flag,
    integer,
    real,
    tensor_for,
)
from .._function import NativeFunction
from .._signatures import public
from .._window import is_known

_Boxes = Sequence[Sequence[float]] | Array
_Scores = Sequence[float] | Array


class Selected(NamedTuple):
    """What `non_max_suppression_with_scores` returns."""

    selected_indices: Tensor
    selected_scores: Tensor


class Detections(NamedTuple):
    """What `combined_non_max_suppression` returns."""

    nmsed_boxes: Tensor
    nmsed_scores: Tensor
    nmsed_classes: Tensor
    valid_detections: Tensor


@public()
def non_max_suppression(
    boxes: _Boxes,
    scores: _Scores,
    max_output_size: int,
    iou_threshold: float = 0.5,
    score_threshold: float = -math.inf,
    name: str | None = None,
) -> Tensor:
    """Keep the best of each group of overlapping boxes, as ``tf.image.non_max_suppression`` does.

    Boxes are taken from the highest score down, and of equal scores the first. Numbers are compared
    in float32. A box without area overlaps none.

    Args:
        boxes: ``[B, 4]`` as ``(y1, x1, y2, x2)``, which are any two opposite corners.
        scores: ``[B]``.
        max_output_size: The most boxes to keep.
        iou_threshold: From 0 to 1. A box is dropped if its intersection over union with one that
            was kept is greater.
        score_threshold: Only greater scores count.

    Returns:
        The int32 indices of the boxes that were kept, in that order.

    >>> non_max_suppression([[0, 0, 2, 2], [0, 0, 2, 3], [5, 5, 6, 6]], [0.8, 0.9, 0.1], 10)
    tensor([1, 2], dtype=torch.int32)
    """
    settings = max_output_size, iou_threshold, score_threshold, 0.0
    return _suppress("non_max_suppression", boxes, scores, *settings).selected_indices


@public()
def non_max_suppression_with_scores(
    boxes: _Boxes,
    scores: _Scores,
    max_output_size: int,
    iou_threshold: float = 0.5,
    score_threshold: float = -math.inf,
    soft_nms_sigma: float = 0.0,
    name: str | None = None,
) -> Selected:
    """`non_max_suppression`, with the scores of the boxes that were kept. They have no gradient.

    With ``soft_nms_sigma`` above 0 an overlap drops no box, so ``iou_threshold`` plays no part. It
    multiplies the box's score by ``exp(-iou ** 2 / (2 * soft_nms_sigma))`` instead.

    >>> non_max_suppression_with_scores([[0, 0, 1, 1]] * 2, [1, 1], 2, soft_nms_sigma=0.5)[1]
    tensor([1.0000, 0.3679])
    """
    settings = max_output_size, iou_threshold, score_threshold, soft_nms_sigma
    return _suppress("non_max_suppression_with_scores", boxes, scores, *settings)


@public()
def combined_non_max_suppression(
    boxes: Tensor,
    scores: Tensor,
    max_output_size_per_class: int,
    max_total_size: int,
    iou_threshold: float = 0.5,
    score_threshold: float = -math.inf,
    pad_per_class: bool = False,
    clip_boxes: bool = True,
    name: str | None = None,
) -> Detections:
    """Suppress within each class of each image, as ``tf.image.combined_non_max_suppression`` does.

    Args:
        boxes: ``[N, B, classes, 4]``, or ``[N, B, 1, 4]`` if the classes share them.
        scores: ``[N, B, classes]``.
        max_output_size_per_class: The most boxes to keep of each class.
        max_total_size: The most boxes to keep of each image, and the length of its results.
        iou_threshold: As in `non_max_suppression`, like ``score_threshold``.
        pad_per_class: Whether that length is at most ``classes * max_output_size_per_class``.
        clip_boxes: Whether the resulting corners are clipped to lie from 0 to 1.

    Returns:
        Each image's best boxes, their scores and their classes, as floats that are padded with
        zeros and have no gradient; and how many each image has, as int32.

    >>> scores = torch.tensor([[[0.9, 0.1], [0.8, 0.7]]])
    >>> boxes = torch.tensor([0.0, 0, 1, 1]).expand(1, 2, 1, 4)
    >>> combined_non_max_suppression(boxes, scores, 2, 3)[1:]
    (tensor([[0.9000, 0.7000, 0.0000]]), tensor([[0., 1., 0.]]), tensor([2], dtype=torch.int32))
    """
    op = "combined_non_max_suppression"
    check_tensor(op, "boxes", boxes, 4, REALS)
    check_tensor(op, "scores", scores, 3, REALS)
    check_same_device(op, "scores", scores, "boxes", boxes)
    images, count, classes = scores.shape
    if boxes.shape != (images, count, 1, 4) and boxes.shape != (images, count, classes, 4):
        raise ValueError(
            f"{op}: for scores of shape {list(scores.shape)}, boxes must be "
            f"[{images}, {count}, 1 or {classes}, 4], got {list(boxes.shape)}"
        )
    limit = integer(op, "max_output_size_per_class", max_output_size_per_class, 1)
    total = integer(op, "max_total_size", max_total_size, 1)
    if flag(op, "pad_per_class", pad_per_class):
        total = torch.sym_min(total, limit * classes)
    settings = *_thresholds(op, iou_threshold, score_threshold), flag(op, "clip_boxes", clip_boxes)
    *floats, valid = _SuppressByClass.call(*_on_cpu(op, boxes, scores), limit, total, *settings)
    return Detections(
        _like(boxes, floats[0]),
        _like(scores, floats[1]),
        floats[2].to(scores.device),
        valid.to(scores.device),
    )


def _suppress(op: str, boxes: Any, scores: Any, *settings: Any) -> Selected:
    max_output_size, iou_threshold, score_threshold, soft_nms_sigma = settings
    if isinstance(boxes, Tensor):
        name, main = "boxes", boxes
    else:
        name, main = "scores", scores if isinstance(scores, Tensor) else torch.empty(0)
    boxes = tensor_for(op, "boxes", boxes, torch.float32, (4,), name, main)
    scores = tensor_for(op, "scores", scores, torch.float32, (), name, main)
    if scores.shape[0] != boxes.shape[0]:
        raise ValueError(
            f"{op}: scores must have one entry for each of {boxes.shape[0]} boxes, got "
            f"{scores.shape[0]}"
        )
    limit = integer(op, "max_output_size", max_output_size, 0)
    thresholds = _thresholds(op, iou_threshold, score_threshold)
    if not (sigma := real(op, "soft_nms_sigma", soft_nms_sigma)) >= 0:
        raise ValueError(f"{op}: soft_nms_sigma must be at least 0, got {sigma}")
    indices, kept = _Suppress.call(*_on_cpu(op, boxes, scores), limit, *thresholds, sigma)
    return Selected(indices.to(scores.device), _like(scores, kept))


def _thresholds(op: str, iou_threshold: float, score_threshold: float) -> tuple[float, float]:
    iou, score = (
        real(op, "iou_threshold", iou_threshold),
        real(op, "score_threshold", score_threshold),
    )
    if not 0 <= iou <= 1:
        raise ValueError(f"{op}: iou_threshold must be from 0 to 1, got {iou}")
    if not score >= -math.inf:
        raise ValueError(f"{op}: score_threshold must not be NaN")
    return iou, score


def _on_cpu(op: str, boxes: Tensor, scores: Tensor) -> list[Tensor]:
    count = scores.shape[0 if scores.ndim == 1 else 1]
    if is_known(count > LIMIT):
        raise ValueError(f"{op}: there may be {LIMIT} boxes, got {count}")
    return [t.detach().to(t.device if t.is_meta else "cpu", torch.float32) for t in (boxes, scores)]


def _like(given: Tensor, result: Tensor) -> Tensor:
    return result.to(given.device, given.dtype if given.is_floating_point() else torch.float32)


_THRESHOLDS = "float iou_threshold, float score_threshold"


class _Suppress(NativeFunction):
    schema = (
        f"suppress(Tensor boxes, Tensor scores, SymInt limit, {_THRESHOLDS}, float sigma)"
        " -> (Tensor, Tensor)"
    )
    differentiable = False
    per_image = ()

    @staticmethod
    def fake(boxes: Tensor, scores: Tensor, *settings: Any) -> tuple[Tensor, Tensor]:
        kept = torch.library.get_ctx().new_dynamic_size()
        return scores.new_empty(kept, dtype=torch.int32), scores.new_empty(kept)


class _SuppressByClass(NativeFunction):
    schema = (
        f"suppress_by_class(Tensor boxes, Tensor scores, SymInt limit, SymInt total, {_THRESHOLDS},"
        " bool clips) -> (Tensor, Tensor, Tensor, Tensor)"
    )
    differentiable = False
    per_image = (0, 1)

    @staticmethod
    def fake(boxes: Tensor, scores: Tensor, limit: int, total: int, *_: Any) -> tuple[Tensor, ...]:
        images = scores.shape[0]
        floats = [scores.new_empty((images, total, *row)) for row in ([4], [], [])]
        return *floats, scores.new_empty(images, dtype=torch.int32)
