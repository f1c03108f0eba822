"""Decodes constants: packed, sparse and quantized ones too."""

import math
from typing import Any

import numpy
import torch

from ...ir import DType
from .model import FLOAT, Array, DamagedError, Sparsity, Subgraph, Tensor

_DECODING = ("DENSIFY", "DEQUANTIZE", "QUANTIZE")
_LONGEST_CHAIN = 4
_MOST_INTEGERS = 64


def fold_decoding(subgraph: Subgraph) -> None:
    """Drops the operators that only decode a constant. Their results become constants."""
    kept, depths = [], dict[Tensor, int]()
    for operator in subgraph.operators:
        source = operator.optional(0) if operator.kind in _DECODING else None
        if source and source.is_constant and len(operator.outputs) == 1:
            (result,), depth = operator.outputs, depths.get(source, 0) + 1
            is_readable = is_known_type(source) and is_known_type(result)
            if is_readable and not result.is_constant and depth <= _LONGEST_CHAIN:
                result.source, result.shape, depths[result] = source, source.shape, depth
                continue
        kept.append(operator)
    subgraph.operators = kept


def is_known_type(tensor: Tensor) -> bool:
    return tensor.held_as.in_torch is not None


def _damaged(tensor: Tensor, what: str) -> DamagedError:
    return DamagedError(f"the {what} of the tensor {tensor.name[:200]!r} do not fit its shape")


def _elements(tensor: Tensor, count: int) -> torch.Tensor:
    assert tensor.data is not None
    is_packed = tensor.dtype == DType("int4")
    dtype = tensor.dtype.in_torch or torch.int8
    if len(tensor.data) != ((count + 1) // 2 if is_packed else count * dtype.itemsize):
        raise _damaged(tensor, "data")
    data = torch.from_numpy(tensor.data.copy())
    if is_packed:  # The low half of each byte comes first.
        return (torch.stack([data << 4, data], 1).view(dtype) >> 4).flatten()[:count]
    return data != 0 if dtype is torch.bool else data.view(dtype)


def _densified(tensor: Tensor, sparsity: Sparsity) -> torch.Tensor:
    """Each level picks, for every place that the earlier ones have, some indices of one axis."""
    (order, blocked_axes, levels), rank = sparsity, len(tensor.shape)
    if not sorted(order) == [*range(len(levels))] == [*range(rank + len(blocked_axes))]:
        raise _damaged(tensor, "sparse axes")
    sizes = list(tensor.shape)
    strides = [math.prod(sizes[axis + 1 :]) for axis in range(rank)]
    for inner, axis in enumerate(blocked_axes, rank):
        block = levels[order.index(inner)].size
        if not 0 <= axis < rank or block < 1 or sizes[axis] % block:
            raise _damaged(tensor, "blocks")
        sizes, strides = [*sizes, block], [*strides, strides[axis]]
        sizes[axis], strides[axis] = sizes[axis] // block, strides[axis] * block
    assert tensor.data is not None
    places: Array = numpy.zeros(1, numpy.int64)
    most = 8 * len(tensor.data) + sum(len(s) for _, s, _ in levels if s is not None)
    for axis, (size, segments, indices) in zip(order, levels, strict=True):
        if segments is None or indices is None:
            if size != sizes[axis] or len(places) * size > most:
                raise _damaged(tensor, "sparse axes")
            places = (places[:, None] + numpy.arange(size) * strides[axis]).ravel()
            continue
        counts, indices = numpy.diff(segments.astype(numpy.int64)), indices.astype(numpy.int64)
        is_sound = len(counts) == len(places) and counts.sum() == len(indices)
        if not is_sound or (counts < 0).any() or ((indices < 0) | (indices >= sizes[axis])).any():
            raise _damaged(tensor, "sparse indices")
        places = places.repeat(counts) + indices * strides[axis]
    values = _elements(tensor, len(places))
    dense = values.new_zeros(math.prod(tensor.shape))
    dense[torch.from_numpy(places)] = values
    return dense


def stored_values(tensor: Tensor) -> torch.Tensor:
    """As the interpreter holds them. A quantized tensor's are its codes."""
    if min(tensor.shape, default=0) < 0:
        raise _damaged(tensor, "data")
    if not (source := tensor.source):
        if tensor.sparsity:
            return _densified(tensor, tensor.sparsity).view(tensor.shape)
        return _elements(tensor, math.prod(tensor.shape)).view(tensor.shape)
    if source.sparsity and source.dtype == tensor.dtype:
        return stored_values(source)
    dtype = tensor.dtype.in_torch or torch.int8
    if not tensor.is_quantized:
        return real_values(source).to(dtype)
    scales, zero_points = _along_axis(tensor)
    codes = (real_values(source) / scales).round() + zero_points
    return codes.clamp(torch.iinfo(dtype).min, torch.iinfo(dtype).max).to(dtype)


def _along_axis(tensor: Tensor) -> list[torch.Tensor]:
    assert tensor.quantization
    (*arrays, axis), rank = tensor.quantization, len(tensor.shape)
    axis, count = axis if rank > 1 else 0, len(tensor.quantization.scales)
    if count > 1 and not (0 <= axis < rank and tensor.shape[axis] == count):
        raise _damaged(tensor, "scales")
    shape = [-1 if other == axis else 1 for other in range(rank)]
    return [
        torch.from_numpy(array.astype(numpy.float32)).view(shape if len(array) > 1 else [])
        for array in arrays
    ]


def real_values(tensor: Tensor) -> torch.Tensor:
    values = stored_values(tensor)
    if not tensor.is_quantized:
        return values
    scales, zero_points = _along_axis(tensor)
    return (values.float() - zero_points) * scales


def integers(tensor: Tensor | None) -> Any:
    """A few constant integers as a number or nested lists, or else None."""
    is_integer = tensor is not None and tensor.dtype.name in ("int32", "int64")
    if not tensor or not is_integer or not tensor.is_constant:
        return None
    is_few = all(size <= _MOST_INTEGERS for size in (*tensor.shape, math.prod(tensor.shape)))
    return stored_values(tensor).tolist() if is_few else None


def is_weight(tensor: Tensor) -> bool:
    """Whether it is a constant array of real numbers."""
    return tensor.is_constant and tensor.held_as == FLOAT and bool(tensor.shape)
