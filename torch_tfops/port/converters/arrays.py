"""Ops that make, reshape, join, split and index tensors."""

from typing import Any

import torch

import torch_tfops as tfops

from .. import runtime
from ..ir.kinds import SLICE_MASKS
from .node import Node, converter
from .operands import is_literal, joined_parts, small_operand
from .values import Sizes


@converter("Shape", "ShapeN")
def shape(node: Node) -> Any:
    dtype = node.dtype("out_type", torch.int32)
    return [Sizes(node.call(getattr, tensor, "shape"), 1, dtype) for tensor in node.tensors()]


@converter("Size", "Rank")
def count(node: Node) -> Any:
    number = node.tensor().numel() if node.op == "Size" else node.tensor().dim()
    return Sizes(number, 0, node.dtype("out_type", torch.int32))


@converter("Reshape")
def reshape(node: Node) -> Any:
    shape = node.ints(1)
    if isinstance(shape, list) and is_literal(shape) and 0 not in shape:
        return node.tensor().reshape(shape)
    return node.call(runtime.reshape, node.tensor(), shape)


@converter("ExpandDims")
def expand_dims(node: Node) -> Any:
    return node.tensor().unsqueeze(node.axis(1))


@converter("Squeeze")
def squeeze(node: Node) -> Any:
    axes = node.attr("squeeze_dims", [])
    return node.call(runtime.squeeze, node.tensor(), axes) if axes else node.tensor().squeeze()


@converter("Transpose")
def transpose(node: Node) -> Any:
    return node.tensor().permute(node.ints(1))


@converter("Tile")
def tile(node: Node) -> Any:
    return node.tensor().tile(node.ints(1))


@converter("BroadcastTo")
def broadcast_to(node: Node) -> Any:
    return node.tensor().expand(node.ints(1))


@converter("Fill")
def fill(node: Node) -> Any:
    value, shape = small_operand(node, 1), node.ints(0)
    if is_literal(value) and isinstance(shape, list):
        return node.call(torch.full, shape, value, dtype=node.model_dtype(), device=node.device)
    return node.tensor(1).squeeze().expand(node.ints(0)).contiguous()


@converter("Range")
def range_of(node: Node) -> Any:
    dtype = node.dtype("Tidx", torch.int32)
    if dtype.is_floating_point:
        return node.call(runtime.range_of, *node.tensors(3)).detach()  # As in TensorFlow.
    return node.call(torch.arange, *map(node.axis, range(3)), dtype=dtype, device=node.device)


@converter("LinSpace")
def linspace(node: Node) -> Any:
    return node.call(runtime.linspace, *node.tensors(2), node.axis(2)).detach()  # As in TensorFlow.


@converter("Empty")
def empty(node: Node) -> Any:
    if not node.attr("init", False):
        raise NotImplementedError("with init=False its values are not defined")
    return node.call(torch.zeros, node.ints(0), dtype=node.model_dtype("dtype"), device=node.device)


@converter("DeepCopy")
def copy(node: Node) -> Any:
    return node.tensor().clone()


@converter("UnravelIndex")
def unravel_index(node: Node) -> Any:
    return node.call(runtime.unravel_index, *node.tensors(2))


@converter("OneHot")
def one_hot(node: Node) -> Any:
    # TensorFlow gives the two values no gradient.
    values, axis = [node.tensor(i).detach() for i in (2, 3)], node.attr("axis", -1)
    return node.call(runtime.one_hot, node.tensor(), node.axis(1), *values, axis)


@converter("ReverseV2")
def reverse(node: Node) -> Any:
    return node.tensor().flip(node.ints(1))


@converter("Reverse")
def reverse_by_flags(node: Node) -> Any:
    if not isinstance(flags := node.ints(1), list) or not is_literal(flags):
        return node.tensor().flip(node.tensor(1).nonzero().flatten().tolist())
    return node.tensor().flip([axis for axis, flag in enumerate(flags) if flag])


@converter("MatrixBandPart")
def band_part(node: Node) -> Any:
    return node.call(runtime.band_part, node.tensor(), node.axis(1), node.axis(2))


@converter("Roll")
def roll(node: Node) -> Any:
    return node.call(runtime.roll, node.tensor(), node.ints(1), node.ints(2))


@converter("BroadcastArgs")
def broadcast_shapes(node: Node) -> Any:
    shape = node.call(torch.broadcast_shapes, node.ints(0), node.ints(1))
    return Sizes(shape, 1, node.dtype("T", torch.int32))


@converter("ConcatV2")
def concatenate(node: Node) -> Any:
    last = node.input_count - 1
    return node.call(torch.cat, joined_parts(node, last), node.axis(last))


@converter("Concat")
def concatenate_axis_first(node: Node) -> Any:
    return node.call(torch.cat, node.tensors()[1:], node.axis(0))


@converter("ParallelConcat", ignored=["shape"])
def concatenate_rows(node: Node) -> Any:
    return node.call(torch.cat, node.tensors()).detach()  # As in TensorFlow.


@converter("Pack")
def pack(node: Node) -> Any:
    return node.call(torch.stack, joined_parts(node, node.input_count), node.attr("axis", 0))


@converter("Unpack")
def unpack(node: Node) -> Any:
    count, axis = node.attr("num"), node.attr("axis", 0)
    return node.several(node.call(runtime.unstack, node.tensor(), count, axis), count)


@converter("Split")
def split(node: Node) -> Any:
    count = node.attr("num_split")
    return node.several(node.call(runtime.split, node.tensor(1), count, node.axis(0)), count)


@converter("SplitV")
def split_by_sizes(node: Node) -> Any:
    parts = node.call(runtime.split, node.tensor(), node.ints(1), node.axis(2))
    return node.several(parts, node.attr("num_split"))


@converter("Slice")
def slice_by_size(node: Node) -> Any:
    return node.call(runtime.slice_by_size, node.tensor(), node.ints(1), node.ints(2))


def subscript(node: Node) -> Any:
    """A StridedSlice's: a tuple, or a proxy if the number of its entries is not known yet."""
    bounds, masks = [node.ints(i) for i in (1, 2, 3)], [node.attr(mask, 0) for mask in SLICE_MASKS]
    if all(isinstance(bound, list) for bound in bounds):
        return runtime.slice_key(bounds[0], bounds[1], bounds[2], masks)
    return node.call(runtime.slice_key, *bounds, masks)


@converter("StridedSlice")
def strided_slice(node: Node) -> Any:
    key = subscript(node)
    if isinstance(key, tuple) and not any(isinstance(i, slice) and i.step is not None for i in key):
        return node.tensor()[key]
    return node.call(runtime.index, node.tensor(), key)


@converter("Pad", "PadV2")
def pad(node: Node) -> Any:
    if node.op == "Pad":
        return node.call(runtime.pad, node.tensor(), node.ints(1))
    value = small_operand(node, 2)
    value = value if is_literal(value) else value.detach()  # TensorFlow gives it no gradient.
    return node.call(runtime.pad, node.tensor(), node.ints(1), value)


@converter("MirrorPad")
def mirror_pad(node: Node) -> Any:
    mode = node.require("mode", "REFLECT", "SYMMETRIC")
    return node.call(tfops.mirror_pad, node.tensor(), node.ints(1), mode)


@converter("Gather", "GatherV2", "ResourceGather", ignored=["validate_indices"])
def gather(node: Node) -> Any:
    batch_dims = node.attr("batch_dims", 0)
    axis = node.axis(2) if node.op == "GatherV2" else batch_dims
    return node.call(runtime.gather, *node.tensors(2), axis, batch_dims)


@converter("GatherNd")
def gather_nd(node: Node) -> Any:
    node.require("bad_indices_policy", "", "DEFAULT", "ERROR")
    return node.call(runtime.gather_nd, *node.tensors(2))
