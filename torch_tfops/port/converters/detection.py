"""Suppression of boxes, and the other ops whose results have a size that depends on the values."""

from typing import Any

import torch

import torch_tfops as tfops

from .. import runtime
from .node import Node, converter
from .operands import index_dtype, number, refuse_dtypes

_LOWEST = torch.finfo(torch.float32).min  # The score threshold of the ops that have none.


@converter("NonMaxSuppression", *(f"NonMaxSuppressionV{version}" for version in (2, 3, 4, 5)))
def suppress(node: Node) -> Any:
    # TensorFlow would round each overlap to 16 bits, which decides the close cases.
    refuse_dtypes(node, torch.float16)
    refuse_dtypes(node, torch.float16, attribute="T_threshold")
    thresholds = [number(node, index) for index in range(3, node.input_count)]
    thresholds = thresholds or [node.attr("iou_threshold", 0.5)]
    arguments = *node.tensors(2), node.axis(2), *thresholds, *[_LOWEST] * (len(thresholds) == 1)
    if node.op == "NonMaxSuppressionV5":
        both = node.call(tfops.non_max_suppression_with_scores, *arguments)
        selected = [both[0], both[1]]
    else:
        selected = [node.call(tfops.non_max_suppression, *arguments)]
    if not node.op.endswith(("V4", "V5")):
        return selected
    length = arguments[2] if node.attr("pad_to_max_output_size", False) else None
    return node.several(node.call(runtime.pad_selected, selected, length), len(selected) + 1)


@converter("NonMaxSuppressionWithOverlaps")
def suppress_overlaps(node: Node) -> Any:
    settings = (number(node, index) for index in (2, 3, 4))
    return node.call(runtime.suppress_overlaps, *node.tensors(2), *settings)


@converter("CombinedNonMaxSuppression")
def suppress_by_class(node: Node) -> Any:
    results = node.call(
        tfops.combined_non_max_suppression,
        *node.tensors(2),
        *(number(node, index) for index in range(2, 6)),
        pad_per_class=node.attr("pad_per_class", False),
        clip_boxes=node.attr("clip_boxes", True),
    )
    boxes, scores, classes, counts = (results[index] for index in range(4))
    return boxes, scores, classes.to(node.model_dtype()), counts


@converter("Where")
def where(node: Node) -> Any:
    is_mask = node.dtype("T", torch.bool) is torch.bool
    return (node.tensor() if is_mask else node.tensor() != 0).nonzero()


@converter("Unique", "UniqueV2", "UniqueWithCounts", "UniqueWithCountsV2")
def unique(node: Node) -> Any:
    axes = node.ints(1) if node.op.endswith("V2") else []
    results = node.call(runtime.unique, node.tensor(), axes, index_dtype(node, "out_idx"))
    return node.several(results, 3 if "Counts" in node.op else 2)


@converter("ListDiff")
def difference(node: Node) -> Any:
    refuse_dtypes(node, torch.bool)
    results = node.call(runtime.difference, *node.tensors(2), index_dtype(node, "out_idx"))
    return node.several(results, 2)


@converter("DynamicPartition")
def partition(node: Node) -> Any:
    count = node.attr("num_partitions")
    return node.several(node.call(runtime.partition, *node.tensors(2), count), count)
