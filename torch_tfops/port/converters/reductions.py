"""Reductions, sorting and matrix products."""

from typing import Any

import torch

from .. import runtime
from .node import Node, converter
from .operands import is_inexact, refuse_dtypes, require_floats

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


@converter("EuclideanNorm")
def norm(node: Node) -> Any:
    require_floats(node)
    input, keepdims = node.tensor(), node.attr("keep_dims", False)
    return node.call(runtime.reduce, "sum", input * input, node.ints(1), keepdims).sqrt()


@converter("Cumprod", "Cumsum", "CumulativeLogsumexp")
def cumulate(node: Node) -> Any:
    flags = {name: node.attr(name, False) for name in ("exclusive", "reverse")}
    if node.op == "Cumsum":
        return node.call(runtime.cumsum, node.tensor(), node.axis(1), **flags)
    kind = "cumprod" if node.op == "Cumprod" else "logcumsumexp"
    return node.call(runtime.cumulate, kind, node.tensor(), node.axis(1), **flags)


@converter("TopK", "TopKV2", outputs=["values", "indices"], ignored=["sorted"])
def top_k(node: Node) -> Any:
    dtype = node.dtype("index_type", torch.int32)
    k = node.attr("k") if node.op == "TopK" else node.axis(1)
    return node.several(node.call(runtime.top_k, node.tensor(), k, dtype), 2)


# The grad attributes only tell a compiler that the product is part of a gradient.
@converter("MatMul", ignored=["grad_a", "grad_b"])
@converter("BatchMatMul", "BatchMatMulV2", "BatchMatMulV3", ignored=["grad_x", "grad_y"])
def matmul(node: Node) -> Any:
    if node.op == "BatchMatMulV3" and len({node.dtype(t) for t in ("Ta", "Tb", "Tout")}) > 1:
        raise NotImplementedError("a product of mixed types is not implemented")
    flags = ("transpose_a", "transpose_b") if node.op == "MatMul" else ("adj_x", "adj_y")
    conjugates = node.op != "MatMul" and node.dtype("Ta", node.dtype()).is_complex
    first, second = (
        (tensor.mH if conjugates else tensor.mT) if node.attr(flag, False) else tensor
        for tensor, flag in zip(node.tensors(2), flags, strict=True)
    )
    return first @ second


@converter("Einsum")
def einsum(node: Node) -> Any:
    refuse_dtypes(node, torch.bool)
    result = node.call(torch.einsum, node.attr("equation"), *node.tensors())
    # torch sums integers in int64.
    return result if is_inexact(node.dtype()) else result.to(node.dtype())
