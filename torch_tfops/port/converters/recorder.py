"""Records torch calls into an fx graph, and remembers which of them gives each value."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch
from torch import fx
from torch.fx import Proxy

from .. import runtime
from .._errors import Problem
from .._names import RESERVED, Namer, identifier
from ..ir import Op, Stored, Value
from ..ir.types import as_number
from .values import Converted, Several, Sizes

_Converted = TypeVar("_Converted", bound=Converted)


class Recorder:
    """It records the ``forward`` of the submodule at ``path``, or without one the model's."""

    def __init__(self, read_stored: Callable[[Op], Stored], path: str = "") -> None:
        self.read_stored, self.path = read_stored, path
        self.graph = fx.Graph()
        self.problems: list[Problem] = []
        self.results: dict[Op, Sequence[Converted] | Several | None] = {}  # None if refused.
        self.stored: dict[str, Stored] = {}  # By the attribute that holds it.
        self._tracer = fx.proxy.GraphAppendingTracer(self.graph)
        self._taken_out: dict[Value, Converted] = {}
        self._tensors: dict[Stored, Proxy] = {}
        self._constant_names = Namer()
        self.attribute = functools.cache(lambda path: self.create("get_attr", path))
        self.floats = functools.cache(
            lambda name: self.call(getattr, self.attribute("floats"), name)
        )

    def create(self, kind: str, target: Any, /, *args: Any, **kwargs: Any) -> Proxy:
        proxy: Proxy = self._tracer.create_proxy(kind, target, args, kwargs)
        return proxy

    def call(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Proxy:
        return self.create("call_function", function, *args, **kwargs)

    def add_arguments(self, names: Sequence[str]) -> list[Proxy]:
        # Left to itself, fx would rename "input" to "input_1" even if that is another argument.
        namer = Namer(names)
        nodes = [
            self.graph.create_node("placeholder", name, name=namer.unique("argument"))
            for name in names
        ]
        return [Proxy(node, self._tracer) for node in nodes]

    def relative(self, path: str) -> str:
        return path.removeprefix(f"{self.path}.") if self.path else path

    def refuse(self, op: Op, reason: str) -> None:
        self.problems.append(Problem(op.name.removesuffix(":0"), op.kind, reason))
        self.results[op] = None

    def converted(self, value: Value) -> Converted:
        if value.stored:
            return value.stored
        results = self.results.get(value.op)
        if results is not None and value.index >= (
            results.count if isinstance(results, Several) else len(results)
        ):
            reason = f"its output {value.index} does not exist, or is only for training"
            self.refuse(value.op, reason)
        elif isinstance(results, Several):
            if value not in self._taken_out:
                self._taken_out[value] = labeled(results.results[value.index], value)
            return self._taken_out[value]
        elif results is not None:
            return results[value.index]
        stand_in: Proxy = self.attribute("floats")  # To go on, and find other problems.
        return stand_in

    def tensor(self, value: Converted) -> Proxy:
        if isinstance(value, Sizes):
            device = self.floats("device")
            return self.call(torch.tensor, value.value, dtype=value.dtype, device=device)
        if not isinstance(value, Stored):
            return value
        if value not in self._tensors:
            if value.slot:
                key = self.relative(value.slot.key)
            else:
                name = identifier("_".join(value.name.split("/")[-2:]), RESERVED)
                key = f"constants.{self._constant_names.unique(name)}"
            self.stored[key], self._tensors[value] = value, self.create("get_attr", key)
            self._tensors[value].node.meta["tensorflow"] = f"{value.name}:0"
        return self._tensors[value]

    def operand(self, value: Converted) -> Any:
        if isinstance(value, Stored) and not value.slot and not value.tensor.ndim:
            return as_number(value.tensor)
        return self.tensor(value)

    def finish(self, results: Sequence[Proxy]) -> None:
        nodes = tuple(result.node for result in results)
        self.graph.output(nodes[0] if len(nodes) == 1 else nodes)
        for node in reversed(self.graph.nodes):
            is_needed = node.op in ("placeholder", "output") or node.target is runtime.check
            if not node.users and not is_needed:
                self.graph.erase_node(node)
        used = (str(node.target) for node in self.graph.find_nodes(op="get_attr"))
        self.stored = {key: self.stored[key] for key in used if key in self.stored}


def labeled(converted: _Converted, value: Value) -> _Converted:
    """Notes which of TensorFlow's tensors an fx node computes, for `compare` and the source."""
    proxy = converted.value if isinstance(converted, Sizes) else converted
    if isinstance(proxy, Proxy):
        proxy.node.meta.setdefault("tensorflow", value.name)
    return converted
