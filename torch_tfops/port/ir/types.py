"""Dtypes, sizes and constants."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

import numpy
import torch
from torch import Tensor

from .._errors import PortError

NO_VALUE: Any = object()  # An attribute that a damaged file names and does not give.

_TORCH_DTYPES = {
    "float": torch.float32,
    "double": torch.float64,
    "half": torch.float16,
    "bfloat16": torch.bfloat16,
    "bool": torch.bool,
    "complex64": torch.complex64,
    "complex128": torch.complex128,
    "int64": torch.int64,
    "int32": torch.int32,
    "int16": torch.int16,
    "int8": torch.int8,
    "uint64": torch.uint64,
    "uint32": torch.uint32,
    "uint16": torch.uint16,
    "uint8": torch.uint8,
    "qint32": torch.int32,
    "qint8": torch.int8,
    "quint8": torch.uint8,
}


@dataclass(frozen=True)
class DType:
    """One of TensorFlow's types, by its name in lower case."""

    name: str

    @property
    def in_torch(self) -> torch.dtype | None:
        """None for a type that cannot be loaded."""
        return _TORCH_DTYPES.get(self.name)

    @property
    def is_float(self) -> bool:
        return self.in_torch is not None and self.in_torch.is_floating_point

    @classmethod
    def of(cls, dtype: torch.dtype) -> "DType":
        return cls(next(name for name, known in _TORCH_DTYPES.items() if known is dtype))


@dataclass(frozen=True)
class Dim:
    """A size that depends on the inputs: ``symbol * scale + shift``.

    ``declared`` is what it comes to at the sizes that the file declares, which are not enforced.
    """

    symbol: object = field(default_factory=object)
    scale: int = 1
    shift: int = 0
    declared: int | None = field(default=None, compare=False)

    def times_plus(self, factor: int, term: int) -> "Dim":
        declared = None if self.declared is None else self.declared * factor + term
        scale, shift = self.scale * factor, self.shift * factor + term
        return replace(self, scale=scale, shift=shift, declared=declared)


Shape: TypeAlias = list[int | Dim]


@dataclass(frozen=True, eq=False)
class Constant:
    """A tensor in the file, which is decoded only when it is needed.

    ``read(False)`` may give a meta tensor in place of a large one that is stored abridged.
    """

    dtype: DType
    shape: list[int] | None
    read: Callable[[bool], Tensor]
    texts: Sequence[bytes] = ()  # Its elements, if they are strings.

    @classmethod
    def of(cls, tensor: Tensor) -> "Constant":
        return cls(DType.of(tensor.dtype), list(tensor.shape), lambda _: tensor)


@dataclass(eq=False)
class Slot:
    """Where a constant or a variable goes in the module's ``state_dict``."""

    name: str  # TensorFlow's.
    trainable: bool
    key: str = ""
    plain_key: str = ""  # What `name` alone gives. Format version 1 stored it under this.
    is_frozen: bool = False  # By the user.
    is_moving: bool = False  # A batch norm's mean or variance.
    decoded_shape: list[int] | None = None  # Set if the graph computes it from stored codes.
    # For eight-bit codes that are held as floats: the distance between two, and the code of zero.
    code_scale: tuple[float, int] | None = None


@dataclass(eq=False)
class Stored:
    """A constant or a variable. It joins the module only if something needs it as a tensor."""

    name: str
    tensor: Tensor
    slot: Slot | None  # None for what is part of the program: scalars and shapes.


def is_sizes(dtype: torch.dtype | None, shape: Sequence[int]) -> bool:
    """Whether a constant is small enough to be written as Python integers."""
    is_small = len(shape) <= 2 and max(shape, default=0) <= 16 and all(shape[:-1])
    return is_small and dtype in (torch.int32, torch.int64, torch.bool)


def element_count(shape: list[int] | None, what: str) -> int:
    if shape is None or len(shape) > 32 or any(size < 0 for size in shape):
        raise PortError(f"{what} has an invalid shape: the file is corrupt")
    return math.prod(shape)


def short_float(value: float) -> float:
    """The shortest decimal that torch takes for the same float32."""
    exact = numpy.float32(value)
    short = float(numpy.format_float_scientific(exact, unique=True))
    # The largest float32's is beyond it, which torch calls an overflow. And a decimal is rounded
    # twice on its way back, first to a double, which can give the neighbour.
    is_safe = abs(short) <= torch.finfo(torch.float32).max and numpy.float32(short) == exact
    return short if is_safe else float(exact)


def as_number(scalar: Tensor) -> Any:
    number = scalar.item()
    return short_float(number) if scalar.dtype is torch.float32 else number
