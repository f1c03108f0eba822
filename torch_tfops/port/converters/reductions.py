"""Reductions, sorting and matrix products."""

from typing import Any

import torch

from .. import runtime
from .node import Node, converter
from .operands import refuse_dtypes

_KINDS = {
    "All": "all",
    "Any": "any",
    "Max": "amax",
    "Mean": "mean",
    "Min": "amin",
    "Prod": "prod",
    "Sum": "sum",
}


@converter(*_KINDS)
def reduce(node: Node) -> Any:
    options = {"keepdims": True} if node.attr("keep_dims", False) else {}
    return node.call(runtime.reduce, _KINDS[node.op], node.tensor(), node.ints(1), **options)


@converter("ArgMax", "ArgMin")
def arg_extreme(node: Node) -> Any:
    dtype, name = node.dtype(), node.op.lower()
    input = node.tensor().byte() if dtype is torch.bool else node.tensor()
    function = getattr(runtime if dtype.is_floating_point else torch, name)
    index = node.call(function, input, node.axis(1))
    return index.to(node.dtype("output_type", torch.int64))


@converter("L2Loss")
def l2_loss(node: Node) -> Any:
    input = node.tensor()
    return (input * input).sum() / 2  # The gradient of `square` doubles first, and can overflow.


@converter("Cumsum")
def cumsum(node: Node) -> Any:
    flags = {name: node.attr(name, False) for name in ("exclusive", "reverse")}
    return node.call(runtime.cumsum, node.tensor(), node.axis(1), **flags)


@converter("TopKV2", outputs=["values", "indices"], ignored=["sorted"])
def top_k(node: Node) -> Any:
    dtype = node.dtype("index_type", torch.int32)
    return node.several(node.call(runtime.top_k, node.tensor(), node.axis(1), dtype), 2)


# The grad attributes only tell a compiler that the product is part of a gradient.
@converter("MatMul", ignored=["grad_a", "grad_b"])
@converter("BatchMatMul", "BatchMatMulV2", "BatchMatMulV3", ignored=["grad_x", "grad_y"])
def matmul(node: Node) -> Any:
    if node.op == "BatchMatMulV3" and len({node.dtype(t) for t in ("Ta", "Tb", "Tout")}) > 1:
        raise NotImplementedError("a product of mixed types is not implemented")
    refuse_dtypes(node, torch.uint16, attribute="Ta" if node.op == "BatchMatMulV3" else "T")
    flags = ("transpose_a", "transpose_b") if node.op == "MatMul" else ("adj_x", "adj_y")
    first, second = (
        tensor.mT if node.attr(flag, False) else tensor
        for tensor, flag in zip(node.tensors(2), flags, strict=True)
    )
    return first @ second


@converter("Einsum")
def einsum(node: Node) -> Any:
    refuse_dtypes(node, torch.uint16, torch.bool)
    result = node.call(torch.einsum, node.attr("equation"), *node.tensors())
    # torch sums integers in int64.
    return result if node.dtype().is_floating_point else result.to(node.dtype())
