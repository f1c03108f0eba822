"""The registry of translations, and the view of an operator that they get."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import torch

from ...ir import DType, Op, Value
from .builder import Builder
from .constants import is_weight, real_values
from .model import FLOAT, DamagedError, Operator, Tensor
from .names import plain_name

INT32 = DType("int32")


class Step:
    """An operator that is being translated into TensorFlow's ops."""

    def __init__(
        self, builder: Builder, operator: Operator, values: Mapping[Tensor, Value]
    ) -> None:
        self.builder, self.operator, self._values = builder, operator, values
        self.option, self.tensor = operator.option, operator.input
        self.layer = builder.layers.get(operator)
        named = [plain_name(tensor) for tensor in operator.outputs[:1]]
        self.name = self.layer or "".join(named) or operator.kind.lower()
        # What a quantized result's sum of products counts, if it is one: the operands' two scales.
        self.factors: tuple[Tensor, Tensor] | None = None
        self.is_rounded = False  # Whether the translation puts the result on its grid itself.

    @property
    def result(self) -> Tensor:
        return self.operator.outputs[0]

    @property
    def batch_axis(self) -> int | None:
        """That of its results, if the file fixes the batch and it has been freed."""
        return self.builder.batch.axes.get(self.result)

    def input(self, index: int = 0) -> Value:
        tensor = self.tensor(index)
        return value_of(tensor, self._values, self.builder, f"{self.name}/constant")

    def inputs(self) -> list[Value]:
        return [self.input(i) for i, tensor in enumerate(self.operator.inputs) if tensor]

    def op(self, kind: str, /, *inputs: Value, **attrs: Any) -> Op:
        name = f"{self.layer}/{kind}" if self.layer else self.name
        return self.builder.add(name, kind, inputs, **attrs)

    def add(self, kind: str, /, *inputs: Value, **attrs: Any) -> Value:
        """The type ``T`` is that of the operator's result, unless it is given."""
        return self.op(kind, *inputs, **{"T": self.result.held_as} | attrs).output()

    def literal(self, numbers: Any, dtype: DType = INT32) -> Value:
        values = torch.tensor(numbers, dtype=dtype.in_torch, device="cpu")
        return self.builder.literal(f"{self.name}/Const", values)

    def number(self, number: float) -> Value:
        return self.literal(number, self.result.held_as)

    def size(self, value: Value, axis: int) -> Value:
        shape = self.op("Shape", value).output()
        return self.add("GatherV2", shape, self.literal(axis), self.literal(0), T=INT32)

    def sizes(self, sizes: Sequence[int | Value]) -> Value:
        items = (self.literal(size) if isinstance(size, int) else size for size in sizes)
        return self.add("Pack", *items, T=INT32)

    def weight(self, index: int, role: str, order: Sequence[int] = ()) -> Value:
        """An input with its axes in that order. A constant becomes a Parameter."""
        tensor = self.tensor(index)
        if order and len(order) != len(tensor.shape):
            raise DamagedError(f"the {role} of {self.name!r} has the shape {tensor.shape}")
        if not is_weight(tensor):
            value = self.input(index)
            return self.add("Transpose", value, self.literal(list(order))) if order else value
        order = tuple(order or range(len(tensor.shape)))
        shape = [tensor.shape[axis] for axis in order]
        return self.parameter(
            role, (tensor, order), shape, lambda: real_values(tensor).permute(order)
        )

    def parameter(
        self, role: str, key: object, shape: Sequence[int], read: Callable[[], torch.Tensor]
    ) -> Value:
        """Operators that give the same key share it."""
        if key not in self.builder.shared:
            self.builder.shared[key] = self.builder.variable(f"{self.name}/{role}", shape, read)
        return self.builder.shared[key]

    def require_reals(self, *indices: int) -> None:
        for tensor in (*map(self.tensor, indices), self.result):
            if not tensor.held_as.is_float:
                raise NotImplementedError(f"it is not implemented for plain {tensor.dtype.name}")
        if len({tensor.held_as for tensor in (*map(self.tensor, indices), self.result)}) > 1:
            raise NotImplementedError("it is not implemented for floats of mixed widths")


def value_of(tensor: Tensor, values: Mapping[Tensor, Value], builder: Builder, name: str) -> Value:
    """``name`` is for a constant that has not been added yet."""
    if tensor in values:
        return values[tensor]
    if tensor.is_constant:
        return builder.constant(name, tensor)
    if 0 in tensor.shape and len(tensor.shape) < 8 and max(tensor.shape) < 2**8:  # It has no data.
        dtype = (tensor.held_as.in_torch and tensor.held_as) or FLOAT
        shape = [max(size, 0) for size in tensor.shape]
        return builder.literal(name, torch.zeros(shape, dtype=dtype.in_torch, device="cpu"))
    raise DamagedError(f"the tensor {tensor.name[:200]!r} is used before anything computes it")


Translate = Callable[[Step], Value | Op | Sequence[Value]]  # An op stands for all its outputs.
_Translate = TypeVar("_Translate", bound=Translate)
TRANSLATIONS: dict[str, Translate] = {}


def translates(*kinds: str) -> Callable[[_Translate], _Translate]:
    """To refuse an operator, raise ``NotImplementedError``."""

    def register(translate: _Translate) -> _Translate:
        TRANSLATIONS.update(dict.fromkeys(kinds, translate))
        return translate

    return register
