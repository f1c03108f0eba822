"""Ops that write or accumulate at indices: scatters, segments and histograms."""

from typing import Any

import torch

from .. import runtime
from .arrays import subscript
from .node import Node, converter
from .operands import index_dtype, refuse_dtypes

# The reduction for the end of an op's name.
_KINDS = {
    **dict.fromkeys(["Add", "Sub", "Sum"], "sum"),
    **{"Max": "amax", "Mean": "mean", "Min": "amin", "Prod": "prod", "SqrtN": "sqrtn"},
    "Update": "set",
}


def _kind(node: Node) -> str:
    return next(kind for word, kind in _KINDS.items() if word in node.op)


def _zeros(node: Node, shape: Any) -> Any:
    return node.call(torch.zeros, shape, dtype=node.model_dtype(), device=node.device)


@converter("ScatterNd")
def scatter_into_zeros(node: Node) -> Any:
    node.require("bad_indices_policy", "", "DEFAULT", "ERROR")
    return node.call(runtime.scatter_nd, "sum", _zeros(node, node.ints(2)), *node.tensors(2))


@converter(*(f"TensorScatter{kind}" for kind in ("Add", "Max", "Min", "Sub", "Update")))
def scatter(node: Node) -> Any:
    node.require("bad_indices_policy", "", "DEFAULT", "ERROR")
    if not node.op.endswith("Update"):
        refuse_dtypes(node, torch.bool)
    input, indices, updates = node.tensors(3)
    updates = -updates if node.op.endswith("Sub") else updates
    return node.call(runtime.scatter_nd, _kind(node), input, indices, updates)


@converter("TensorStridedSliceUpdate")
def set_slice(node: Node) -> Any:
    return node.call(runtime.set_slice, node.tensor(), subscript(node), node.tensor(4))


@converter("SparseToDense", ignored=["validate_indices"])
def sparse_to_dense(node: Node) -> Any:
    values = node.tensor(2), node.tensor(3)
    return node.call(runtime.sparse_to_dense, node.tensor(), node.ints(1), *values)


@converter("SparseTensorDenseAdd")
def add_sparse(node: Node) -> Any:
    return node.call(runtime.scatter_nd, "sum", node.tensor(3), *node.tensors(2))


@converter("SparseTensorDenseMatMul")
def sparse_matmul(node: Node) -> Any:
    refuse_dtypes(node, torch.bool)
    (indices, values), is_adjoint = node.tensors(2), node.attr("adjoint_a", False)
    indices, rows = indices.flip(1) if is_adjoint else indices, node.ints(2)[int(is_adjoint)]
    dense = node.tensor(3).mT if node.attr("adjoint_b", False) else node.tensor(3)
    return node.call(runtime.sparse_matmul, indices, values, rows, dense)


@converter("DynamicStitch", "ParallelDynamicStitch")
def stitch(node: Node) -> Any:
    tensors, count = node.tensors(), node.input_count // 2
    return node.call(runtime.stitch, tensors[:count], tensors[count:])


@converter("InvertPermutation")
def invert_permutation(node: Node) -> Any:
    return node.call(runtime.invert_permutation, node.tensor())


@converter(*(f"Segment{kind}" for kind in ("Max", "Mean", "Min", "Prod", "Sum")))
def segments(node: Node) -> Any:
    return node.call(runtime.segments, _kind(node), *node.tensors(2))


@converter(*(f"UnsortedSegment{kind}" for kind in ("Max", "Min", "Prod", "Sum")))
def unsorted_segments(node: Node) -> Any:
    return node.call(runtime.unsorted_segments, _kind(node), *node.tensors(2), node.axis(2))


@converter(
    *(f"SparseSegment{k}{n}" for k in ("Mean", "SqrtN", "Sum") for n in ("", "WithNumSegments")),
    ignored=["sparse_gradient"],
)
def segments_of_rows(node: Node) -> Any:
    rows = node.call(runtime.gather, *node.tensors(2))
    count = [node.axis(3)] if node.op.endswith("NumSegments") else []
    return node.call(runtime.segments, _kind(node), rows, node.tensor(2), *count)


@converter("Bincount", "DenseBincount")
def bincount(node: Node) -> Any:
    is_dense = node.op == "DenseBincount"
    options = {"by_row": True, "binary": node.attr("binary_output", False)} if is_dense else {}
    return node.call(runtime.bincount, node.tensor(), node.axis(1), node.tensor(2), **options)


@converter("HistogramFixedWidth")
def histogram(node: Node) -> Any:
    return node.call(runtime.histogram, *node.tensors(2), node.axis(2), index_dtype(node, "dtype"))


@converter("Bucketize")
def bucketize(node: Node) -> Any:
    # The boundaries are float32, and only float64 values are compared with them in more bits.
    input = node.tensor() if node.dtype().is_floating_point else node.tensor().float()
    ends = node.call(torch.tensor, node.attr("boundaries"), dtype=torch.float32, device=node.device)
    return node.call(torch.bucketize, input.contiguous(), ends, out_int32=True, right=True)


@converter("LowerBound", "UpperBound")
def search_sorted(node: Node) -> Any:
    refuse_dtypes(node, torch.bool)
    tensors = (tensor.contiguous() for tensor in node.tensors(2))
    places = node.call(torch.searchsorted, *tensors, right=node.op == "UpperBound")
    return places.to(index_dtype(node, "out_type"))
