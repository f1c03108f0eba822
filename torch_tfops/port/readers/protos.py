"""Decodes the types, shapes, tensors and attributes in TensorFlow's messages."""

import functools
from typing import Any

import numpy
import torch
from torch import Tensor

from .._errors import PortError
from ..ir import NO_VALUE, Constant, DType
from ..ir.types import element_count, short_float
from .schema import REFERENCE, TYPE_NAMES

_ALWAYS_FILLED = 256  # Converters read shapes and scalars, which have no more elements.
# The field of a tensor that lists its values. That of the other integers is int_val.
_FIELDS = {
    "float": "float_val",
    "double": "double_val",
    "half": "half_val",
    "bfloat16": "half_val",
    "bool": "bool_val",
    "int64": "int64_val",
    "uint32": "uint32_val",
    "uint64": "uint64_val",
    "complex64": "scomplex_val",
    "complex128": "dcomplex_val",
}
_NOTES = ("_class", "_input_shapes", "_output_shapes")  # They are bulky, and may be stale.


@functools.cache
def dtype_of(number: int) -> DType:
    plain = number - REFERENCE if number > REFERENCE else number
    return DType(TYPE_NAMES[plain] if 0 <= plain < len(TYPE_NAMES) else f"number {number}")


def shape_of(shape: Any) -> list[int] | None:
    """None if the rank is unknown. An unknown size is -1."""
    return None if shape.unknown_rank else [dim.size for dim in shape.dim]


def from_bytes(data: bytes, dtype: torch.dtype, shape: list[int], what: str) -> Tensor:
    if len(data) != element_count(shape, what) * dtype.itemsize:
        raise PortError(f"{what} has {len(data)} bytes for shape {shape}: the file is corrupt")
    tensor = torch.empty(shape, dtype=dtype, device="cpu")
    if data:
        tensor.view(-1).view(torch.uint8).numpy()[:] = numpy.frombuffer(data, numpy.uint8)
    return tensor


def _tensor_of(proto: Any, what: str, fill: bool) -> Tensor:
    kind, shape = dtype_of(proto.dtype), [dim.size for dim in proto.tensor_shape.dim]
    if (dtype := kind.in_torch) is None:
        raise NotImplementedError(f"tensors of type {kind.name} are not supported")
    if content := proto.tensor_content:
        return from_bytes(content, dtype, shape, what)
    field = _FIELDS.get(kind.name, "int_val")
    count, listed = element_count(shape, what), getattr(proto, field)
    listed = numpy.array(listed, numpy.uint64 if field == "uint64_val" else None)
    if dtype.is_complex:  # The parts alternate.
        if len(listed) % 2:
            raise PortError(f"{what} has half of a complex number: the file is corrupt")
        listed = listed.astype(numpy.float64).view(numpy.complex128)
    if len(listed) > count:
        raise PortError(f"{what} has {len(listed)} values for shape {shape}: the file is corrupt")
    if not fill and count > max(len(listed), _ALWAYS_FILLED):
        return torch.empty(shape, dtype=dtype, device="meta")
    values = torch.from_numpy(listed)
    values = values.to(torch.int16).view(dtype) if field == "half_val" else values.to(dtype)
    tensor = torch.zeros(count, dtype=dtype, device="cpu")
    if len(values):  # The last value stands for those that are left out.
        tensor[: len(values)], tensor[len(values) :] = values, values[-1]
    return tensor.view(shape)


def _decoded(kind: str, value: Any, node: str) -> Any:
    if kind == "tensor":
        read = functools.partial(_tensor_of, value, f"constant {node!r}")
        return Constant(dtype_of(value.dtype), shape_of(value.tensor_shape), read, value.string_val)
    if kind == "list":
        fields = value.ListFields()
        return [_decoded(field.name, item, node) for field, items in fields for item in items]
    return _DECODERS[kind](value) if kind in _DECODERS else value


_DECODERS: dict[str, Any] = {
    "s": lambda text: text.decode(errors="replace"),
    "f": short_float,
    "type": dtype_of,
    "shape": shape_of,
    "func": lambda function: function.name,
    "placeholder": lambda _: NO_VALUE,
}


def attributes_of(node: Any) -> dict[str, Any]:
    """As numbers, strings, lists, `DType`s and `Constant`s. A function is given by its name."""
    attrs = {}
    for name, attribute in node.attr.items():
        if name not in _NOTES:
            kind = attribute.WhichOneof("which")
            attrs[name] = _decoded(kind, getattr(attribute, kind), node.name) if kind else NO_VALUE
    return attrs
