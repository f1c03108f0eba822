"""Decodes constants: packed, sparse and quantized ones too."""

import collections
import math
from typing import Any

import numpy
import torch

from ...ir import DType
from .model import FLOAT, Array, DamagedError, Model, Operator, Sparsity, Subgraph, Tensor

_DECODING = ("DENSIFY", "DEQUANTIZE", "QUANTIZE")
_DYNAMIC = (
    "CONV_2D",
    "EMBEDDING_LOOKUP",
    "FULLY_CONNECTED",
    "LSTM",
    "UNIDIRECTIONAL_SEQUENCE_LSTM",
)
_LONGEST_CHAIN = 4
_MOST_INTEGERS = 64


def find_constants(model: Model) -> None:
    """Marks the tensors that only stand for a constant, so that they can become weights."""
    operators = (operator for subgraph in model.subgraphs for operator in subgraph.operators)
    calls = collections.Counter(callee for each in operators for callee in model.callees(each))
    calls.update(entry.subgraph for entry in model.entries.values())
    for subgraph in model.subgraphs:
        subgraph.operators = [each for each in subgraph.operators if not _fold_decoding(each)]
        for operator in subgraph.operators:
            _mend_old_weights(operator)
            callees = model.callees(operator)
            if callees and all(calls[callee] == 1 for callee in callees):
                _pass_weights(operator, callees)


def _fold_decoding(operator: Operator) -> bool:
    source = operator.optional(0) if operator.kind in _DECODING else None
    if not source or not source.is_constant or len(operator.outputs) != 1:
        return False
    (result,) = operator.outputs
    is_readable = is_known_type(source) and is_known_type(result)
    if not is_readable or result.is_constant or len(source.origins()) > _LONGEST_CHAIN:
        return False
    result.source, result.shape = source, source.shape
    return True


def _mend_old_weights(operator: Operator) -> None:
    """The first dynamic-range models had signed weights in tensors that they called unsigned."""
    if operator.kind in _DYNAMIC and [result.dtype for result in operator.outputs] == [FLOAT]:
        for tensor in filter(None, operator.inputs[1:]):
            if tensor.is_constant and tensor.quantization and tensor.dtype == DType("uint8"):
                tensor.dtype, tensor.was_unsigned = DType("int8"), True
                zeros = numpy.zeros(1, numpy.int64)
                tensor.quantization = tensor.quantization._replace(zero_points=zeros)


def _pass_weights(operator: Operator, callees: list[Subgraph]) -> None:
    """Into branches, and into loops that hand them on unchanged."""
    body = callees[-1]
    for place, given in enumerate(operator.inputs[operator.kind == "IF" :]):
        is_same = operator.kind != "WHILE" or body.inputs[place:][:1] == body.outputs[place:][:1]
        if given and is_weight(given) and is_same:
            for inner in (tensor for callee in callees for tensor in callee.inputs[place:][:1]):
                if inner.dtype == given.dtype and not inner.is_constant:
                    vars(inner).update(vars(given), index=inner.index)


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
        counts: Array = numpy.diff(segments.astype(numpy.int64))
        indices = indices.astype(numpy.int64)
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
