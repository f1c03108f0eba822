"""The registry of converters, and the view of a node that they get."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from torch.fx import Proxy

from .._errors import MalformedNodeError, PortError
from ..ir import NO_VALUE, Constant, DType, Op
from .recorder import Recorder
from .values import Converted, Several, Sizes, as_sizes

_REQUIRED: Any = object()


class Node:
    """A TensorFlow node that is being converted.

    Its inputs come as ``torch.fx`` proxies, so torch's functions and methods on them are recorded
    into the model. Any other function is recorded by `call`.
    """

    def __init__(self, recorder: Recorder, operation: Op) -> None:
        self.name, self.op, self.input_count = operation.name, operation.kind, len(operation.inputs)
        self.recorder, self.operation = recorder, operation
        self.attributes_read: set[str] = set()

    def value(self, index: int) -> Converted:
        """An input as it is, to hand on unchanged."""
        if index >= self.input_count:
            raise MalformedNodeError(f"it has only {self.input_count} inputs")
        return self.recorder.converted(self.operation.inputs[index])

    def tensor(self, index: int = 0) -> Any:
        """An input as a tensor."""
        return self.recorder.tensor(self.value(index))

    def tensors(self, count: int | None = None) -> list[Any]:
        """The first ``count`` inputs, or all of them, as tensors."""
        return [self.tensor(i) for i in range(self.input_count if count is None else count)]

    def operand(self, index: int) -> Any:
        """An input as a Python number if it is a constant scalar, or else as a tensor."""
        return self.recorder.operand(self.value(index))

    def sizes(self, index: int) -> Sizes | None:
        """An input as Python integers, if that takes no reading of a tensor."""
        return as_sizes(self.value(index))

    def ints(self, index: int) -> Any:
        """A shape, axis or the like as Python integers. Any part of it may be a proxy."""
        sizes = self.sizes(index)
        return self.tensor(index).tolist() if sizes is None else sizes.value

    def axis(self, index: int) -> Any:
        """One integer, which TensorFlow also takes as a list of one."""
        sizes = self.sizes(index)
        if sizes is None:
            return self.tensor(index).item()
        return sizes.value[0] if sizes.rank else sizes.value

    def attr(self, name: str, default: Any = _REQUIRED) -> Any:
        """An attribute as a Python value. Old graphs lack those that were added later.

        An attribute that no converter reads stops the load, unless it is a type.
        """
        self.attributes_read.add(name)
        if (value := self.operation.attrs.get(name, default)) is _REQUIRED:
            raise MalformedNodeError(f"it lacks the attribute {name!r}")
        if value is NO_VALUE:
            raise PortError(f"{name} of {self.name!r} has no value: the file is corrupt")
        return _in_torch(value)

    def require(self, name: str, *allowed: Any) -> Any:
        """An attribute that may have only these values. The first is its default."""
        if (value := self.attr(name, allowed[0])) not in allowed:
            raise NotImplementedError(f"{name}={value!r} is not implemented")
        return value

    def dtype(self, name: str = "T", default: torch.dtype = torch.float32) -> torch.dtype:
        """An attribute that is a type."""
        dtype = self.attr(name, None)
        return dtype if isinstance(dtype, torch.dtype) else default

    def model_dtype(self, name: str = "T", default: torch.dtype = torch.float32) -> Any:
        """The same, but with float32 following the model through ``.to(dtype)``."""
        if (dtype := self.dtype(name, default)) is torch.complex64:
            return self.call(torch.promote_types, self.recorder.floats("dtype"), dtype)
        return self.recorder.floats("dtype") if dtype is torch.float32 else dtype

    @property
    def device(self) -> Any:
        """The model's device."""
        return self.recorder.floats("device")

    def call(self, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """Record a call. To be written out as source, the function must be importable."""
        return self.recorder.call(function, *args, **kwargs)

    def several(self, results: Proxy, count: int) -> Several:
        """What to return for a node whose ``count`` outputs are in a tuple or a list."""
        return Several(results, count)


def _in_torch(attribute: Any) -> Any:
    if isinstance(attribute, list):
        return list(map(_in_torch, attribute))
    if isinstance(attribute, DType):
        return attribute.in_torch or attribute.name
    return attribute.read(True) if isinstance(attribute, Constant) else attribute


Convert = Callable[[Node], Any]
_Convert = TypeVar("_Convert", bound=Convert)


@dataclass
class Converter:
    convert: Convert
    outputs: Sequence[str]
    ignored: Sequence[str]
    # Tried first if all inputs are `Sizes`. It gives None to decline.
    on_sizes: Callable[..., Any] | None = None


CONVERTERS: dict[str, Converter] = {}


def converter(
    *ops: str, outputs: Sequence[str] = (), ignored: Sequence[str] = ()
) -> Callable[[_Convert], _Convert]:
    """Register a function that takes a `Node` and gives its output, or a tuple of them.

    It replaces any earlier converter. To refuse a node, raise ``NotImplementedError``.

    Args:
        ops: TensorFlow's names of the ops.
        outputs: For a custom op with several outputs, their names in its definition.
        ignored: Attributes that have no effect on the result.
    """
    if not ops or not all(isinstance(op, str) for op in ops):
        raise TypeError('converter takes the names of ops, as in @converter("Softsign")')

    def register(convert: _Convert) -> _Convert:
        CONVERTERS.update({op: Converter(convert, outputs, ignored) for op in ops})
        return convert

    return register


def is_built_in(op: str) -> bool:
    home = getattr(CONVERTERS[op].convert, "__module__", None) if op in CONVERTERS else None
    return f"{home}.".startswith(f"{__package__}.")


def output_names(op: str) -> Sequence[str]:
    return CONVERTERS[op].outputs if op in CONVERTERS else ()
