"""The same ops on shapes, which stay Python integers. A rule gives None to leave it to tensors."""

import math
import operator
from collections.abc import Callable
from typing import Any

import torch
from torch.fx import Proxy

from .. import runtime
from ..runtime._sizes import broadcast_pairs
from .arrays import subscript
from .elementwise import BINARY
from .node import CONVERTERS, Node
from .operands import is_literal
from .values import Sizes

_LONGEST = 64  # Longer lists are not shapes.
_BINARY: dict[str, Callable[..., Any]] = {
    **BINARY,
    "FloorDiv": operator.floordiv,
    "FloorMod": operator.mod,
    "Maximum": runtime.larger,
    "Minimum": runtime.smaller,
}


def _rule(*ops: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    def register(rule: Callable[..., Any]) -> Callable[..., Any]:
        for op in ops:
            CONVERTERS[op].on_sizes = rule
        return rule

    return register


def _is_int(sizes: Sizes, value: int) -> bool:
    return sizes.rank == 0 and isinstance(sizes.value, int) and sizes.value == value


def _known_numbers(sizes: Sizes) -> list[int]:
    items = sizes.value if isinstance(sizes.value, list) else [sizes.value]
    return [item for item in items if isinstance(item, int)]


def _apply(node: Node, function: Callable[..., Any], dtype: torch.dtype, *numbers: Any) -> Any:
    if not is_literal(list(numbers)):
        return node.call(function, *numbers)
    result = function(*numbers)
    half = 2 ** (8 * dtype.itemsize - 1)
    return result if isinstance(result, bool) else (result + half) % (2 * half) - half


@_rule(*_BINARY)
def binary(node: Node, first: Sizes, second: Sizes) -> Any:
    may_differ = not node.attr("incompatible_shape_error", True)
    if may_differ and first.rank and second.rank:  # Then the result's rank depends on the lengths.
        return None
    if node.op in ("FloorDiv", "FloorMod") and 0 in _known_numbers(second):
        return None  # An error, once it runs.
    function = _BINARY[node.op]
    name = function.__name__
    dtype = torch.bool if name in ("eq", "ne", "lt", "le", "gt", "ge") else first.dtype
    rank = max(first.rank, second.rank)
    if rank == 0:
        return Sizes(_apply(node, function, dtype, first.value, second.value), 0, dtype)
    if rank > 1:
        return None
    a, b = ([sizes.value] if sizes.rank == 0 else sizes.value for sizes in (first, second))
    if not isinstance(a, list) or not isinstance(b, list):
        return Sizes(node.call(runtime.each, name, first.value, second.value), 1, dtype)
    return Sizes([_apply(node, function, dtype, *pair) for pair in broadcast_pairs(a, b)], 1, dtype)


@_rule("Neg")
def negate(node: Node, sizes: Sizes) -> Any:
    return (
        None
        if sizes.rank
        else Sizes(_apply(node, operator.neg, sizes.dtype, sizes.value), 0, sizes.dtype)
    )


@_rule("Cast")
def cast(node: Node, sizes: Sizes) -> Any:
    node.attr("Truncate", False)
    target = node.dtype("DstT")
    is_exact = target is sizes.dtype or (target is torch.int64 and sizes.dtype is torch.int32)
    # Sizes that the model measures fit 32 bits, but a constant may not.
    is_measured = (
        target is torch.int32 and sizes.dtype is torch.int64 and not is_literal(sizes.value)
    )
    return Sizes(sizes.value, sizes.rank, target) if is_exact or is_measured else None


@_rule("Pack")
def pack(node: Node, *items: Sizes) -> Any:
    if not 0 < len(items) <= _LONGEST or items[0].rank > 1 or node.attr("axis", 0) != 0:
        return None
    return Sizes([item.value for item in items], items[0].rank + 1, items[0].dtype)


@_rule("Unpack")
def unpack(node: Node, sizes: Sizes) -> Any:
    count = node.attr("num")
    if sizes.rank == 0 or count > _LONGEST or node.attr("axis", 0) != 0:
        return None
    if isinstance(sizes.value, Proxy):
        message = f"node {node.name!r} needs a tensor of {count} dimensions"
        node.call(runtime.check, node.call(len, sizes.value) == count, message)
    elif len(sizes.value) != count:
        return None
    return [Sizes(sizes.value[i], sizes.rank - 1, sizes.dtype) for i in range(count)]


@_rule("ConcatV2")
def concatenate(node: Node, *inputs: Sizes) -> Any:
    *parts, axis = inputs
    if not (_is_int(axis, 0) or _is_int(axis, -parts[0].rank)) or parts[0].rank == 0:
        return None
    lists = [part.value for part in parts]
    if not all(isinstance(value, list) for value in lists):
        return Sizes(node.call(runtime.join, *lists), parts[0].rank, parts[0].dtype)
    joined = runtime.join(*lists)
    return Sizes(joined, parts[0].rank, parts[0].dtype) if len(joined) <= _LONGEST else None


def _take(node: Node, sizes: Sizes, item: Any) -> Sizes:
    is_known = isinstance(item, int) and isinstance(sizes.value, list)
    if is_known and not -len(sizes.value) <= item < len(sizes.value):
        raise ValueError(f"the index {item} is out of range for a length of {len(sizes.value)}")
    bounds = [item.start, item.stop, item.step] if isinstance(item, slice) else item
    value = (
        sizes.value[item] if is_literal(bounds) else node.call(operator.getitem, sizes.value, item)
    )
    return Sizes(value, sizes.rank - (not isinstance(item, slice)), sizes.dtype)


@_rule("StridedSlice")
def strided_slice(node: Node, sizes: Sizes, *_: Sizes) -> Any:
    key = subscript(node)
    if (
        sizes.rank == 0
        or not isinstance(key, tuple)
        or len(key) != 1
        or key[0] is None
        or key[0] is ...
    ):
        return None
    taken = _take(node, sizes, key[0])
    # A list of no rows has lost their length.
    return None if taken.rank > 1 and not (isinstance(taken.value, list) and taken.value) else taken


@_rule("Slice")
def slice_by_size(node: Node, sizes: Sizes, begin: Sizes, size: Sizes) -> Any:
    if sizes.rank != 1 or not is_literal(size.value):
        return None
    start, length = begin.value[0], size.value[0]
    return _take(node, sizes, slice(start, None if length == -1 else start + length))


@_rule("Gather", "GatherV2")
def gather(node: Node, sizes: Sizes, indices: Sizes, *axis: Sizes) -> Any:
    if sizes.rank != 1 or indices.rank > 1 or node.attr("batch_dims", 0):
        return None
    if any(index < 0 for index in _known_numbers(indices)):
        return None  # An error, once it runs.
    if indices.rank == 0:
        return _take(node, sizes, indices.value)
    if isinstance(indices.value, list):
        return Sizes([_take(node, sizes, index).value for index in indices.value], 1, sizes.dtype)
    return Sizes(node.call(runtime.pick, sizes.value, indices.value), 1, sizes.dtype)


@_rule("Prod", "Sum", "All", "Any")
def reduce(node: Node, sizes: Sizes, axes: Sizes) -> Any:
    keep = node.attr("keep_dims", False)
    if not is_literal(axes.value):
        return None
    if axes.value == []:
        return sizes
    if sizes.rank != 1:
        return None
    functions: dict[str, Any] = {"Prod": math.prod, "Sum": sum, "All": all, "Any": any}
    total = _apply(node, functions[node.op], sizes.dtype, sizes.value)
    return Sizes([total] if keep else total, int(keep), sizes.dtype)


@_rule("ExpandDims")
def expand_dims(node: Node, sizes: Sizes, axis: Sizes) -> Any:
    is_outermost = sizes.rank == 0 or (sizes.rank == 1 and _is_int(axis, 0))
    return Sizes([sizes.value], sizes.rank + 1, sizes.dtype) if is_outermost else None


@_rule("Range")
def range_of(node: Node, *bounds: Sizes) -> Any:
    numbers = [bound.value for bound in bounds]
    if not is_literal(numbers) or len(range(*numbers)[: _LONGEST + 1]) > _LONGEST:
        return None
    return Sizes(list(range(*numbers)), 1, bounds[0].dtype)
