"""Non-max suppression against TensorFlow, bit for bit, ties included."""

import functools
import math

import numpy as np
import pytest
import tensorflow as tf
import torch
from compare import assert_same_bits
from hypothesis import given, settings
from hypothesis import strategies as st
from oracle import to_torch

import torch_tfops as tfops

BOXES, SCORES = (
    torch.tensor([[0, 0, 2, 2], [0, 0, 2, 3], [5, 5, 6, 6.0]]),
    torch.tensor([0.8, 0.9, 0.1]),
)


def random_boxes(rng, shape):
    """Some have flipped corners or no area. On a grid, overlaps hit the thresholds exactly."""
    corners = rng.uniform(-0.1, 1, (*shape, 2))
    boxes = np.concatenate([corners, corners + rng.normal(0.15, 0.2, corners.shape)], -1)
    return np.float32(np.round(boxes * 8) / 8 if rng.random() < 0.4 else boxes)


def random_scores(rng, shape):
    scores = rng.uniform(rng.choice([0, -0.9]), 1, shape)
    return np.float32(np.round(scores * 10) / 10 if rng.random() < 0.5 else scores)


@functools.cache
def case(op, seed):
    rng = np.random.default_rng(seed)
    count = int(rng.integers(1, rng.choice([8, 100, 600])))
    thresholds = float(rng.choice([0, 0.25, 0.5, 0.7, 1])), float(rng.choice([-np.inf, 0, 0.3]))
    limit = int(rng.choice([1, 5, 70, 1000]))
    if op == "combined_non_max_suppression":
        images, classes = rng.integers(1, 4), rng.integers(1, 6)
        boxes = random_boxes(rng, (images, count, rng.choice([1, classes])))
        tensors = boxes, random_scores(rng, (images, count, classes))
        rest = limit, int(rng.choice([1, 10, 300])), *thresholds, seed % 3 == 0, seed % 2 == 0
    else:
        tensors = random_boxes(rng, [count]), random_scores(rng, count)
        sigma = [float(rng.choice([0, 0.1, 0.5, 2]))] if op.endswith("scores") else []
        rest = limit, *thresholds, *sigma
    expected = tf.nest.flatten(getattr(tf.image, op)(*tensors, *rest))
    return (*map(torch.from_numpy, tensors), *rest), [to_torch(each) for each in expected]


@pytest.mark.parametrize(
    "op", ["non_max_suppression", "non_max_suppression_with_scores", "combined_non_max_suppression"]
)
def test_results_are_tensorflows(op, backend):
    for seed in range(200):
        arguments, expected = case(op, seed)
        results = getattr(tfops, op)(*arguments)
        for ours, theirs in zip(
            [results] if len(expected) == 1 else results, expected, strict=True
        ):
            assert_same_bits(ours, theirs, f"seed {seed}")


@settings(derandomize=True, deadline=None, max_examples=50)
@given(st.integers(0, 9999), st.integers(0, 300), st.floats(0, 1))
def test_suppressing_again_changes_nothing(seed, count, threshold):
    rng = np.random.default_rng(seed)
    boxes, scores = map(torch.from_numpy, (random_boxes(rng, [count]), random_scores(rng, count)))
    kept = tfops.non_max_suppression(boxes, scores, count, threshold)
    again = tfops.non_max_suppression(boxes[kept], scores[kept], count, threshold)
    assert again.tolist() == list(range(len(kept)))
    assert (scores[kept].diff() <= 0).all()


def test_nothing_to_choose_from():
    assert tfops.non_max_suppression([], [], 5).shape == (0,)
    assert tfops.non_max_suppression(BOXES, SCORES, 0).shape == (0,)
    for images, count, classes in [(0, 3, 2), (2, 0, 2), (2, 3, 0)]:
        tensors = torch.ones(images, count, 1, 4), torch.ones(images, count, classes)
        results = tfops.combined_non_max_suppression(*tensors, 2, 5)
        assert results.nmsed_boxes.shape == (images, 5, 4)
        assert not any(result.any() for result in results)


def test_nan_scores_never_count_and_nan_boxes_overlap_none():
    boxes = torch.cat([BOXES, torch.full((1, 4), torch.nan)])
    assert tfops.non_max_suppression(boxes, [0.8, math.nan, 0.1, 1], 9).tolist() == [3, 0, 2]


def test_very_low_scores_are_not_lost_to_the_padding():
    results = tfops.combined_non_max_suppression(
        BOXES[None, :, None], SCORES[None, :, None] - 5, 3, 3
    )
    assert_same_bits(results.nmsed_scores, torch.cat([SCORES[1:] - 5, torch.zeros(1)])[None])


def test_arguments_as_people_write_them():
    for boxes, scores in [
        (BOXES.numpy(), SCORES.numpy()),
        (BOXES.long(), SCORES.tolist()),
        (BOXES.t().contiguous().t().half(), SCORES.double().requires_grad_()),
    ]:
        kept = tfops.non_max_suppression(boxes, scores, np.int64(2**31 - 1), torch.tensor(0.5))
        assert kept.tolist() == [1, 2]
    scores = tfops.non_max_suppression_with_scores(BOXES, SCORES.half(), 9).selected_scores
    assert_same_bits(scores, SCORES.half()[1:])


class Detect(torch.nn.Module):
    def forward(self, boxes, scores):
        kept = tfops.non_max_suppression(boxes[0, :, 0], scores[0, :, 0], 20, 0.3)
        best = tfops.combined_non_max_suppression(boxes, scores, 4, 9, 0.3)
        return boxes[0, kept], best.nmsed_boxes, best.valid_detections


def detections(count, images=2):
    rng = np.random.default_rng(count)
    arrays = random_boxes(rng, (images, count, 1)), random_scores(rng, (images, count, 3))
    return tuple(map(torch.from_numpy, arrays))


def test_transforms_and_compilers():
    count = {1: torch.export.Dim.DYNAMIC}
    for model in (
        torch.compile(Detect(), fullgraph=True, dynamic=True, backend="aot_eager"),
        torch.export.export(Detect(), detections(30), dynamic_shapes=[count, count]).module(),
        torch.fx.symbolic_trace(Detect()),
    ):
        for inputs in map(detections, (30, 50)):
            torch.testing.assert_close(model(*inputs), Detect()(*inputs), rtol=0, atol=0)
    boxes, scores = detections(30, 6)
    combined = functools.partial(
        tfops.combined_non_max_suppression, max_output_size_per_class=4, max_total_size=9
    )
    mapped = torch.vmap(combined)(boxes.unflatten(0, (2, 3)), scores.unflatten(0, (2, 3)))
    torch.testing.assert_close([each.flatten(0, 1) for each in mapped], [*combined(boxes, scores)])
    ops = torch.ops.torch_tfops
    torch.library.opcheck(ops.suppress.default, (BOXES, SCORES, 5, 0.5, 0.0, 0.5))
    torch.library.opcheck(ops.suppress_by_class.default, (boxes, scores, 4, 9, 0.5, 0.0, True))


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("boxes", [BOXES[:, :3], BOXES[None], "boxes", None, BOXES > 0]),
        ("scores", [SCORES[:2], SCORES[None], None, SCORES.to("meta")]),
        ("max_output_size", [-1, 2.5, 2**31, None]),
        ("iou_threshold", [-0.1, 1.5, math.nan, "0.5"]),
        ("score_threshold", [math.nan, None]),
        ("soft_nms_sigma", [-1, math.nan]),
    ],
)
def test_bad_arguments_are_named(name, values):
    good = {"boxes": BOXES, "scores": SCORES, "max_output_size": 2}
    for value in values:
        with pytest.raises((ValueError, TypeError), match=name):
            tfops.non_max_suppression_with_scores(**good | {name: value})


def test_bad_combined_arguments_are_named():
    boxes, scores = detections(5)
    good = {"boxes": boxes, "scores": scores, "max_output_size_per_class": 2, "max_total_size": 2}
    for name, value in [
        ("boxes", boxes.expand(2, 5, 2, 4)),
        ("boxes", boxes[:, :, 0]),
        ("scores", scores[:, :4]),
        ("max_output_size_per_class", 0),
        ("max_total_size", 0),
        ("clip_boxes", "False"),
    ]:
        with pytest.raises((ValueError, TypeError), match=name):
            tfops.combined_non_max_suppression(**good | {name: value})
