"""Losses and ranks of scores."""

from typing import Any

from .. import runtime
from .node import Node, converter


@converter("SoftmaxCrossEntropyWithLogits", "SparseSoftmaxCrossEntropyWithLogits")
def cross_entropy(node: Node) -> Any:
    is_sparse = node.op.startswith("Sparse")
    function = runtime.sparse_cross_entropy if is_sparse else runtime.cross_entropy
    return node.several(node.call(function, *node.tensors(2)), 2)


@converter("InTopK", "InTopKV2")
def in_top_k(node: Node) -> Any:
    k = node.attr("k") if node.op == "InTopK" else node.axis(2)
    return node.call(runtime.in_top_k, *node.tensors(2), k)


@converter("NthElement")
def nth_element(node: Node) -> Any:
    return node.call(runtime.nth_element, node.tensor(), node.axis(1), node.attr("reverse", False))
