"""Adds ops to a graph, and follows the dtype, the shape and the mask of what they give."""

import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.fx.node import map_aggregate

from ..._errors import PortError
from ..._names import Namer
from ...ir import Constant, DType, Graph, Op, Shape, Value, is_sizes, shapes
from ...ir.declared import DECLARED, Declared, DeclaredCall, Operand, declaring, same_shape
from ...ir.sizes import declared

MAX_OPS = 1_000_000

_COMPARISONS = ("Equal", "NotEqual", "Greater", "GreaterEqual", "Less", "LessEqual")


@dataclass(frozen=True, eq=False)
class Symbol:
    """A tensor of the graph. Arithmetic on it adds ops."""

    value: Value
    dtype: torch.dtype
    ops: "Ops"
    mask: "Symbol | None" = None

    @property
    def shape(self) -> Shape:
        if self.value.shape is None:
            raise NotImplementedError(
                "it needs its input's shape, which is not declared or depends on an earlier layer"
            )
        return self.value.shape

    @property
    def rank(self) -> int:
        return len(self.shape)

    def declared_size(self, axis: int) -> int | None:
        return None if self.value.shape is None else declared(self.shape[axis])

    def axis(self, axis: int) -> int:
        """Counted from the start."""
        return range(self.rank)[axis]

    def masked(self, mask: "Symbol | None") -> "Symbol":
        return dataclasses.replace(self, mask=mask)

    def to(self, dtype: torch.dtype) -> "Symbol":
        if dtype is self.dtype:
            return self
        types = {"SrcT": DType.of(self.dtype), "DstT": DType.of(dtype)}
        return self.ops.add("Cast", self, gives=dtype, **types).masked(self.mask)

    def real(self) -> "Symbol":
        return self.to(torch.float32)

    def apply(self, kind: str, *others: Any, **attrs: Any) -> "Symbol":
        return self.ops.add(kind, self, *others, **attrs)

    def sizes(self) -> "Symbol":
        return self.apply("Shape", gives=torch.int32)

    def size(self, axis: int) -> "Symbol":
        """As the model runs."""
        return self.sizes()[axis]

    def reduce(self, kind: str, axes: Any, keep: bool = False) -> "Symbol":
        return self.apply(kind, [axes] if isinstance(axes, int) else axes, keep_dims=keep)

    def reshape(self, shape: Any) -> "Symbol":
        return self.apply("Reshape", shape)

    def unsqueeze(self, axis: int) -> "Symbol":
        return self.apply("ExpandDims", axis)

    def squeeze(self, axis: int) -> "Symbol":
        return self.apply("Squeeze", squeeze_dims=[axis])

    def moveaxis(self, source: int, target: int) -> "Symbol":
        order = [axis for axis in range(self.rank) if axis != self.axis(source)]
        order.insert(self.axis(target), self.axis(source))
        return self if order == sorted(order) else self.apply("Transpose", order)

    def where(self, condition: "Symbol", other: Any) -> "Symbol":
        return self.ops.select(condition, self, other)

    def __getitem__(self, key: Any) -> "Symbol":
        bounds: list[list[Any]] = [[], [], []]
        masks = dict.fromkeys(("begin", "end", "ellipsis", "new_axis", "shrink_axis"), 0)
        for place, item in enumerate(key if isinstance(key, tuple) else (key,)):
            if isinstance(item, slice):
                ends = item.start or 0, item.stop or 0, item.step or 1
                marks = ["begin"] * (item.start is None) + ["end"] * (item.stop is None)
            elif item is None or item is ...:
                ends, marks = (0, 0, 1), ["new_axis" if item is None else "ellipsis"]
            elif type(item) is int or (isinstance(item, Symbol) and not item.value.shape):
                ends, marks = (item, 0, 1), ["shrink_axis"]
            else:
                raise NotImplementedError("indexing with an array is not implemented")
            for listed, end in zip(bounds, ends, strict=True):
                listed.append(end)
            masks |= {mark: masks[mark] | 1 << place for mark in marks}
        return self.apply("StridedSlice", *bounds, **{f"{k}_mask": v for k, v in masks.items()})

    __iter__ = None  # Or else indexing would stand in for it, without an end.

    def __add__(self, other: Any) -> "Symbol":
        return self.ops.binary("AddV2", self, other)

    def __sub__(self, other: Any) -> "Symbol":
        return self.ops.binary("Sub", self, other)

    def __mul__(self, other: Any) -> "Symbol":
        return self.ops.binary("Mul", self, other)

    def __truediv__(self, other: Any) -> "Symbol":
        return self.ops.binary("RealDiv", self.real(), other)

    def __and__(self, other: Any) -> "Symbol":
        return self.ops.binary("LogicalAnd", self, other)

    def __or__(self, other: Any) -> "Symbol":
        return self.ops.binary("LogicalOr", self, other)


def symbols_in(structure: Any) -> list[Symbol]:
    leaves: list[Any] = []
    map_aggregate(structure, leaves.append)
    return [leaf for leaf in leaves if isinstance(leaf, Symbol)]


def each_symbol(structure: Any, change: Callable[[Symbol], Symbol]) -> Any:
    return map_aggregate(structure, lambda leaf: change(leaf) if isinstance(leaf, Symbol) else leaf)


class Ops:
    """New ops are named inside ``scope``."""

    def __init__(self) -> None:
        self.graph, self.scope, self._namer = Graph(0), "", Namer()

    def named(self, name: str, kind: str, attrs: dict[str, Any], inputs: Sequence[Symbol]) -> Op:
        if len(self.graph.ops) >= MAX_OPS:
            raise PortError(f"the model has over {MAX_OPS:,} ops")
        op = Op(self._namer.unique(name.replace(":", "_")), kind, attrs)
        self.graph.ops[op.name] = op.set_inputs(symbol.value for symbol in inputs)
        return op

    def source(self, name: str, kind: str, attrs: dict[str, Any], shape: Any, dtype: Any) -> Symbol:
        value = self.named(name, kind, attrs, ()).output()
        value.shape = shape
        return Symbol(value, dtype, self)

    def constant(self, tensor: Tensor) -> Symbol:
        attrs, shape = {"value": Constant.of(tensor)}, list(tensor.shape)
        symbol = self.source(f"{self.scope}/Const", "Const", attrs, shape, tensor.dtype)
        symbol.value.content = tensor.tolist() if is_sizes(tensor.dtype, shape) else None
        return symbol

    def symbol(self, given: Any, dtype: torch.dtype | None = None) -> Symbol:
        """Numbers and lists become constants, of TensorFlow's default types without a dtype."""
        if isinstance(given, Symbol):
            return given
        if inside := symbols_in(given):
            parts = [self.symbol(item, inside[0].dtype).to(inside[0].dtype) for item in given]
            return self.add("Pack", *parts)
        tensor = torch.tensor(given, device="cpu")
        usual = {torch.int64: torch.int32, torch.bool: torch.bool}.get(tensor.dtype, torch.float32)
        if dtype is None or (usual.is_floating_point and not dtype.is_floating_point):
            dtype = usual
        return self.constant(torch.tensor(given, dtype=dtype, device="cpu"))

    def several(
        self, kind: str, count: int, *given: Any, gives: torch.dtype | None = None, **attrs: Any
    ) -> list[Symbol]:
        inputs = list(map(self.symbol, given))
        if kind != "Cast":
            attrs.setdefault("T", DType.of(inputs[0].dtype))
        op = self.named(f"{self.scope}/{attrs.pop('name', kind)}", kind, attrs, inputs)
        values = list(map(op.output, range(count)))
        shapes.infer(op)
        return [Symbol(value, gives or attrs["T"].in_torch, self) for value in values]

    def add(self, kind: str, *given: Any, **attrs: Any) -> Symbol:
        """``gives`` is the result's dtype, if that is not ``T``, the first input's."""
        return self.several(kind, 1, *given, **attrs)[0]

    def promoted(self, *given: Any) -> list[Symbol]:
        """In one dtype, which numbers take from the tensors."""
        like = max((s.dtype for s in symbols_in(given)), key=_precedence, default=None)
        symbols = [self.symbol(each, like) for each in given]
        dtype = max((symbol.dtype for symbol in symbols), key=_precedence)
        return [symbol.to(dtype) for symbol in symbols]

    def binary(self, kind: str, first: Any, second: Any) -> Symbol:
        gives = torch.bool if kind in _COMPARISONS else None
        result = self.add(kind, *(operands := self.promoted(first, second)), gives=gives)
        if kind.endswith("Equal") and result.value.shape is None:
            probe = Op("", "Less", inputs=[operand.value for operand in operands])
            shapes.infer(probe)
            result.value.shape = probe.output().shape
        return result

    def select(self, condition: Any, first: Any, second: Any) -> Symbol:
        first, second = self.promoted(first, second)
        condition = self.symbol(condition).to(torch.bool)
        return self.add("SelectV2", condition, first, second, T=DType.of(first.dtype))

    def concatenate(self, parts: Sequence[Any], axis: int) -> Symbol:
        return self.add("ConcatV2", *self.promoted(*parts), axis)

    def declare(
        self,
        declared: Declared,
        weights: Sequence[Symbol] = (),
        gives: Sequence[torch.dtype] = (),
        **attrs: Any,
    ) -> list[Symbol]:
        """Its arguments hold symbols, which become the op's inputs."""
        inputs: list[Symbol] = []

        def operand(leaf: Any) -> Any:
            if not isinstance(leaf, Symbol):
                return leaf
            inputs.append(leaf)
            return Operand(len(inputs) - 1)

        args, keywords = map_aggregate((tuple(declared.args), dict(declared.keywords)), operand)
        attrs |= declaring(dataclasses.replace(declared, args=args, keywords=keywords))
        count = declared.results or 1
        results = self.several(DECLARED, count, *inputs, *weights, name=declared.name, **attrs)
        dtypes = gives or [torch.float32] * count
        return [dataclasses.replace(r, dtype=d) for r, d in zip(results, dtypes, strict=True)]

    def call(
        self,
        function: Callable[..., Any],
        input: Symbol,
        *others: Any,
        shapes: Callable[..., Any] = same_shape,
        follows_mode: bool = False,
        **keywords: Any,
    ) -> Symbol:
        """Of one of torch's functions or of ours, whose result has the input's dtype."""
        declared = DeclaredCall(
            name=function.__name__,
            function=function,
            shapes=shapes,
            args=(input, *others),
            keywords=keywords,
            follows_mode=follows_mode,
        )
        return self.declare(declared, gives=[input.dtype])[0]


def _precedence(dtype: torch.dtype) -> tuple[bool, bool, bool, int]:
    return dtype.is_complex, dtype.is_floating_point, dtype is not torch.bool, dtype.itemsize


def dtype_named(name: Any) -> torch.dtype:
    """Every float is a float32, as a model's ``.to()`` expects."""
    if isinstance(name, dict):  # A policy, or TensorFlow's type.
        inner = name.get("config")
        name = inner.get("name") if isinstance(inner, dict) else inner
    name = str(name or "float32").removeprefix("mixed_").removesuffix("_float32_vars")
    if name in ("float", "half", "double", "float16", "bfloat16", "float32", "float64", "infer"):
        return torch.float32
    if (dtype := DType("int32" if name == "int" else name).in_torch) is None:
        raise NotImplementedError(f"the dtype {name!r:.80} is not supported")
    return dtype
