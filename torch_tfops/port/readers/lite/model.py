"""A Lite model as plain records."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias, TypeVar

from numpy.typing import NDArray

from ...ir import DType

Array: TypeAlias = NDArray[Any]

FLOAT = DType("float")
CODE_TYPES = ("int4", "int8", "uint8", "int16")
SUBGRAPH_OPTIONS = {
    "IF": ("then_subgraph_index", "else_subgraph_index"),
    "STABLEHLO_COMPOSITE": ("decomposition_subgraph_index",),
    "WHILE": ("cond_subgraph_index", "body_subgraph_index"),
}

_T = TypeVar("_T")


class DamagedError(ValueError):
    """Says what is wrong with the file."""


def item(items: Sequence[_T], index: int, what: str) -> _T:
    if not 0 <= index < len(items):
        raise DamagedError(f"it refers to {what} {index}, and has {len(items)}")
    return items[index]


class Grid(NamedTuple):
    """A code ``q`` stands for ``(q - zero_point) * scale``."""

    scale: float
    zero_point: int
    dtype: DType


class Quantization(NamedTuple):
    scales: Array
    zero_points: Array
    axis: int


class Level(NamedTuple):
    """One dimension of a sparse tensor: all of ``size``, or the rows of a CSR matrix."""

    size: int
    segments: Array | None
    indices: Array | None


class Sparsity(NamedTuple):
    order: list[int]
    blocked_axes: list[int]
    levels: list[Level]


@dataclass(eq=False, repr=False)
class Tensor:
    index: int
    name: str
    dtype: DType
    shape: list[int]
    signature: list[int]  # The shape, with -1 for the sizes that are free.
    data: Array | None  # Bytes.
    quantization: Quantization | None
    sparsity: Sparsity | None
    is_variable: bool
    was_unsigned: bool = False  # Whether the file calls these signed weights unsigned.
    source: "Tensor | None" = None  # The constant that an operator only decodes into this one.

    def origins(self) -> list["Tensor"]:
        """Itself, and each constant that it is decoded from."""
        return [self, *(self.source.origins() if self.source else ())]

    @property
    def is_constant(self) -> bool:
        return self.data is not None or self.source is not None

    @property
    def is_quantized(self) -> bool:
        return self.quantization is not None and self.dtype.name in CODE_TYPES

    @property
    def grid(self) -> Grid | None:
        """None also if each channel has its own."""
        if not self.quantization or not self.is_quantized or len(self.quantization.scales) > 1:
            return None
        scales, zero_points, _ = self.quantization
        return Grid(float(scales[0]), int(zero_points[0]), self.dtype)

    @property
    def held_as(self) -> DType:
        """The model holds the real numbers that codes stand for."""
        return FLOAT if self.is_quantized else self.dtype


@dataclass(eq=False, repr=False)
class Operator:
    kind: str  # A builtin's name, such as CONV_2D, or a custom op's.
    inputs: list[Tensor | None]
    outputs: list[Tensor]
    options: Mapping[str, Any]  # By the schema's names, in snake case.
    custom_options: bytes | None = None  # None for a builtin.

    def option(self, name: str) -> Any:
        """Without a table of options the interpreter takes zeros."""
        return self.options.get(name, 0)

    def optional(self, index: int) -> Tensor | None:
        return self.inputs[index] if index < len(self.inputs) else None

    def input(self, index: int = 0) -> Tensor:
        if (tensor := self.optional(index)) is None:
            raise DamagedError(f"an operator {self.kind} lacks its input {index}")
        return tensor


@dataclass(eq=False, repr=False)
class Subgraph:
    index: int
    inputs: list[Tensor]
    outputs: list[Tensor]
    operators: list[Operator]


class Entry(NamedTuple):
    """A signature."""

    subgraph: Subgraph
    inputs: dict[str, Tensor]
    outputs: dict[str, Tensor]


@dataclass(eq=False, repr=False)
class Model:
    content: bytes
    subgraphs: list[Subgraph]
    entries: dict[str, Entry] = field(default_factory=dict)

    def callees(self, operator: Operator) -> list[Subgraph]:
        names = SUBGRAPH_OPTIONS.get(operator.kind, ()) if operator.custom_options is None else ()
        return [item(self.subgraphs, operator.option(name), "subgraph") for name in names]
