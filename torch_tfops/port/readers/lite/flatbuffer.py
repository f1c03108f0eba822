"""Parses the file into records. The schema's accessors check no bounds, so this does."""

import functools
import re
import struct
from collections.abc import Iterator
from typing import Any

import numpy
import tflite

from ..._names import Namer, natural_order
from ...ir import DType
from .model import (
    Array,
    DamagedError,
    Entry,
    Level,
    Model,
    Operator,
    Quantization,
    Sparsity,
    Subgraph,
    Tensor,
    item,
)

MAX_TABLES = 1_000_000  # Tensors, operators and the like, together.
_MAX_RANK = 32
_NUMBER_BYTES = 2**20  # What a small file may hold beyond its size, by sharing names and shapes.
_TYPE_NAMES = {"float32": "float", "float16": "half", "float64": "double"}
_NOT_A_FIELD = re.compile(r"_.*|Init|GetRootAs.*|.*(HasIdentifier|AsNumpy|Length|IsNone)")


@functools.cache
def _names(enumeration: type) -> dict[int, str]:
    return {number: name for name, number in vars(enumeration).items() if name[0] != "_"}


def parse(content: bytes) -> Model:
    try:
        return _Parser(content).model()
    except DamagedError:
        raise
    except (struct.error, ValueError, TypeError, IndexError, OverflowError, AttributeError):
        raise DamagedError("one of its tables is out of bounds") from None


class _Parser:
    def __init__(self, content: bytes) -> None:
        self._content, self._root = content, tflite.Model.GetRootAs(content, 0)
        # Many tables may point at one vector, so the file's size alone does not bound the work.
        self._tables_left, self._bytes_left = MAX_TABLES, 4 * len(content) + _NUMBER_BYTES

    def _tables(self, table: Any, name: str) -> Iterator[Any]:
        count = getattr(table, f"{name}Length")()
        if 4 * count > len(self._content):
            raise DamagedError(f"it claims to have {count:,} {name.lower()}")
        self._tables_left -= count
        if self._tables_left < 0:
            raise DamagedError(f"it has over {MAX_TABLES:,} tensors, buffers and operators")
        return map(getattr(table, name), range(count))

    def _spend(self, count: int) -> None:
        self._bytes_left -= count
        if self._bytes_left < 0:
            raise DamagedError("its names and shapes are larger than the file")

    def _array(self, table: Any, name: str) -> Array:
        found = getattr(table, f"{name}AsNumpy")()
        array = found if isinstance(found, numpy.ndarray) else numpy.zeros(0, numpy.int32)
        self._spend(array.nbytes)
        return array

    def _list(self, table: Any, name: str) -> list[Any]:
        numbers: list[Any] = self._array(table, name).tolist()
        return numbers

    def _text(self, text: bytes | None) -> str:
        self._spend(len(text or b""))
        return (text or b"").decode(errors="replace")

    def _outside(self, offset: int, size: int) -> Array:
        """Large models keep their weights after the flatbuffer."""
        if offset + size > len(self._content):
            raise DamagedError("its weights lie beyond its end")
        return numpy.frombuffer(self._content, numpy.uint8, size, offset)

    def model(self) -> Model:
        if (version := self._root.Version()) != 3:
            raise DamagedError(f"its schema has the version {version}, and not 3")
        self._buffers = list(map(self._buffer, self._tables(self._root, "Buffers")))
        self._codes = list(map(self._code, self._tables(self._root, "OperatorCodes")))
        self._tensors: list[list[Tensor]] = []
        subgraphs = list(map(self._subgraph, self._tables(self._root, "Subgraphs")))
        model, main = Model(self._content, subgraphs), item(subgraphs, 0, "subgraph")
        for table in self._tables(self._root, "SignatureDefs"):
            subgraph = item(subgraphs, table.SubgraphIndex(), "subgraph")
            sides = (self._side(table, name, subgraph) for name in ("Inputs", "Outputs"))
            model.entries[self._text(table.SignatureKey())] = Entry(subgraph, *sides)
        if not model.entries:
            model.entries["serving_default"] = Entry(
                main, *map(_named, (main.inputs, main.outputs))
            )
        return model

    def _side(self, signature: Any, name: str, subgraph: Subgraph) -> dict[str, Tensor]:
        tensors = self._tensors[subgraph.index]
        found = {
            self._text(pair.Name()): item(tensors, pair.TensorIndex(), "tensor")
            for pair in self._tables(signature, name)
        }
        return {key: found[key] for key in sorted(found, key=natural_order)}

    def _buffer(self, table: Any) -> Array | None:
        if table.Offset() > 1:
            return self._outside(table.Offset(), table.Size())
        return table.DataAsNumpy() if table.DataLength() else None

    def _code(self, table: Any) -> tuple[str, bool]:
        """An operator's name, and whether it is custom."""
        if (number := table.BuiltinCode()) == tflite.BuiltinOperator.CUSTOM:
            return self._text(table.CustomCode()), True
        return _names(tflite.BuiltinOperator).get(number, f"BUILTIN_{number}"), False

    def _subgraph(self, table: Any) -> Subgraph:
        tensors = [self._tensor(*pair) for pair in enumerate(self._tables(table, "Tensors"))]
        self._tensors.append(tensors)
        inputs, outputs = (
            [item(tensors, index, "tensor") for index in self._list(table, name)]
            for name in ("Inputs", "Outputs")
        )
        for tensor in inputs:
            tensor.data = None  # Some converters leave a sample there.
        operators = [self._operator(each, tensors) for each in self._tables(table, "Operators")]
        return Subgraph(len(self._tensors) - 1, inputs, outputs, operators)

    def _tensor(self, index: int, table: Any) -> Tensor:
        name, shape = self._text(table.Name()), self._list(table, "Shape")
        signature = self._list(table, "ShapeSignature")
        if len(shape) > _MAX_RANK or min(shape, default=0) < -1:
            raise DamagedError(f"the tensor {name[:200]!r} has an invalid shape")
        kind = _names(tflite.TensorType).get(table.Type(), f"number {table.Type()}").lower()
        parameters = table.Quantization()
        if parameters and parameters.DetailsType():
            kind += " with blockwise or custom quantization"
        return Tensor(
            index,
            name,
            DType(_TYPE_NAMES.get(kind, kind)),
            shape,
            signature if len(signature) == len(shape) else shape,
            item(self._buffers, table.Buffer(), "buffer") if table.Buffer() else None,
            parameters and self._quantization(parameters, name),
            table.Sparsity() and self._sparsity(table.Sparsity()),
            table.IsVariable(),
        )

    def _quantization(self, table: Any, name: str) -> Quantization | None:
        scales, zero_points = self._array(table, "Scale"), self._array(table, "ZeroPoint")
        if not scales.any():
            return None
        is_sound = numpy.isfinite(scales).all() and scales.min() >= 0
        if not is_sound or len(zero_points) not in (1, len(scales)):
            raise DamagedError(f"the tensor {name[:200]!r} has invalid scales or zero points")
        return Quantization(scales, zero_points, table.QuantizedDimension())

    def _sparsity(self, table: Any) -> Sparsity:
        levels = [
            Level(level.DenseSize(), None, None)
            if level.Format() == tflite.DimensionType.DENSE
            else Level(0, self._indices(level, "Segments"), self._indices(level, "Indices"))
            for level in self._tables(table, "DimMetadata")
        ]
        return Sparsity(self._list(table, "TraversalOrder"), self._list(table, "BlockMap"), levels)

    def _indices(self, level: Any, name: str) -> Array:
        return self._array(_union(level, f"Array{name}", tflite.SparseIndexVector), "Values")

    def _operator(self, table: Any, tensors: list[Tensor]) -> Operator:
        kind, is_custom = item(self._codes, table.OpcodeIndex(), "operator code")
        inputs = [
            None if i == -1 else item(tensors, i, "tensor") for i in self._list(table, "Inputs")
        ]
        outputs = [item(tensors, index, "tensor") for index in self._list(table, "Outputs")]
        if not is_custom:
            first = _union(table, "BuiltinOptions", tflite.BuiltinOptions)
            options = first or _union(table, "BuiltinOptions2", tflite.BuiltinOptions2)
            return Operator(kind, inputs, outputs, self._fields(options) if options else {})
        if (offset := table.LargeCustomOptionsOffset()) > 1:
            self._spend(size := table.LargeCustomOptionsSize())
            return Operator(kind, inputs, outputs, {}, self._outside(offset, size).tobytes())
        return Operator(kind, inputs, outputs, {}, self._array(table, "CustomOptions").tobytes())

    def _fields(self, table: Any) -> dict[str, Any]:
        fields = {}
        for accessor, name in _accessors(table.__class__).items():
            is_vector = hasattr(table, f"{accessor}AsNumpy")
            value = self._list(table, accessor) if is_vector else getattr(table, accessor)()
            fields[name] = self._text(value) if isinstance(value, bytes) else value
        return fields


@functools.cache
def _accessors(cls: type) -> dict[str, str]:
    found = (name for name in vars(cls) if not _NOT_A_FIELD.fullmatch(name))
    return {name: re.sub(r"(?<=.)(?=[A-Z])", "_", name).lower() for name in found}


def _union(table: Any, name: str, enumeration: type) -> Any:
    """The table that a field holds, or None."""
    cls = getattr(tflite, _names(enumeration).get(getattr(table, f"{name}Type")(), ""), None)
    if cls is None or (place := getattr(table, name)()) is None:
        return None
    member = cls()
    member.Init(place.Bytes, place.Pos)
    return member


def _named(tensors: list[Tensor]) -> dict[str, Tensor]:
    namer = Namer()
    return {namer.unique(tensor.name or f"tensor_{tensor.index}"): tensor for tensor in tensors}
