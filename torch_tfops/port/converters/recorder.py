"""Records torch calls into an fx graph, and remembers which of them gives each value."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch
from torch import fx
from torch.fx import Proxy

from .. import runtime
from .._errors import Problem
from .._names import BODIES, OWNER, RESERVED, Namer, identifier
from ..ir import Op, Stored, Value
from ..ir.types import as_number
from ..runtime._control import EFFECTS
from .values import Converted, Several, Sizes

_Converted = TypeVar("_Converted", bound=Converted)


class Recorder:
    """It records the ``forward`` of the submodule at ``path``, or without one the model's.

    One for a branch or a loop's body has an ``outer`` one, and reads that module's weights.
    """

    def __init__(
        self, read_stored: Callable[[Op], Stored], path: str = "", outer: "Recorder | None" = None
    ) -> None:
        self.read_stored, self.path, self.outer = read_stored, path, outer
        self.top: Recorder = outer.top if outer else self
        self.graph = fx.Graph()
        self.problems: list[Problem] = outer.problems if outer else []
        self.results: dict[Op, Sequence[Converted] | Several | None] = {}  # None if refused.
        self.stored: dict[str, Stored] = {}  # By the attribute that holds it.
        self.bodies: dict[str, Recorder] = {}  # The same, with those inside others.
        self.captured: dict[fx.Node, Proxy] = {}  # The argument for each outer value that it uses.
        self._tracer = fx.proxy.GraphAppendingTracer(self.graph)
        self._taken_out: dict[Value, Converted] = {}
        self._keys: dict[Stored, str] = {}
        self._constant_names = Namer()
        self._last_argument: fx.Node | None = None
        self._prefix = f"{OWNER}." if outer else ""
        self.attribute = functools.cache(lambda path: self.create("get_attr", self._prefix + path))
        self.floats = functools.cache(
            lambda name: self.call(getattr, self.attribute("floats"), name)
        )

    def create(self, kind: str, target: Any, /, *args: Any, **kwargs: Any) -> Proxy:
        proxy: Proxy = self._tracer.create_proxy(kind, target, args, kwargs)
        return proxy

    def call(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Proxy:
        return self.create("call_function", function, *args, **kwargs)

    def add_arguments(self, names: Sequence[str], optional: int = 0) -> list[Proxy]:
        """The last few may be ``optional``, and are then None."""
        # Left to itself, fx would rename "input" to "input_1" even if that is another argument.
        namer, proxies = Namer(names), []
        for place, name in enumerate(names):
            default = (None,) * (place >= len(names) - optional)
            last = self._last_argument
            with self.graph.inserting_after(last) if last else self.graph.inserting_before():
                node = self.graph.create_node(
                    "placeholder", name, default, name=namer.unique("argument")
                )
            self._last_argument = node
            proxies.append(self.proxy(node))
        return proxies

    def proxy(self, node: fx.Node) -> Proxy:
        return Proxy(node, self._tracer)

    def add_body(self) -> tuple["Recorder", Proxy]:
        """A recorder for a branch or a loop's body, and that module as this graph finds it."""
        name = f"{BODIES}.body_{len(self.top.bodies)}"
        self.top.bodies[name] = Recorder(self.read_stored, self.path, self)
        return self.top.bodies[name], self.attribute(name)

    def module(self, path: str) -> str:
        """How this graph names the submodule at a path."""
        return self._prefix + self.relative(path)

    def relative(self, path: str) -> str:
        return path.removeprefix(f"{self.path}.") if self.path else path

    def refuse(self, op: Op, reason: str) -> None:
        self.problems.append(Problem(op.name.removesuffix(":0"), op.kind, reason))
        self.results[op] = None

    def converted(self, value: Value) -> Converted:
        if value.stored:
            return value.stored
        if self.outer and value.op not in self.results:
            captured: Converted = self._capture(self.outer.converted(value))
            return captured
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

    def is_refused(self, op: Op) -> bool:
        if op in self.results:
            return self.results[op] is None
        return self.outer is not None and self.outer.is_refused(op)

    def _capture(self, outer: Any) -> Any:
        if isinstance(outer, Sizes):
            return dataclasses.replace(outer, value=self._capture(outer.value))
        if isinstance(outer, list):
            return list(map(self._capture, outer))
        if isinstance(outer, Proxy) and (floats := behind_cast(outer)) is not None:
            return cast_codes(self._capture(floats), outer.node.args[1])
        if isinstance(outer, Proxy) and outer.node not in self.captured:
            self.captured[outer.node] = self.add_arguments([f"outer_{len(self.captured)}"])[0]
        return self.captured[outer.node] if isinstance(outer, Proxy) else outer

    def _key(self, value: Stored) -> str:
        if value not in self._keys:
            if value.slot:
                key = self.relative(value.slot.key)
            else:
                name = identifier("_".join(value.name.split("/")[-2:]), RESERVED)
                key = f"constants.{self._constant_names.unique(name)}"
            self.stored[key], self._keys[value] = value, key
        return self._keys[value]

    def tensor(self, value: Converted) -> Proxy:
        if isinstance(value, Sizes):
            device = self.floats("device")
            return self.call(torch.tensor, value.value, dtype=value.dtype, device=device)
        if not isinstance(value, Stored):
            return value
        proxy: Proxy = self.attribute(self.top._key(value))
        if value.slot and value.slot.code_scale:  # The model holds it as floats.
            proxy = self.call(runtime.weight_codes, proxy, *value.slot.code_scale)
            proxy.node.meta["tensorflow"] = f"{value.name}:0"
            proxy = cast_codes(proxy, torch.uint8)
        proxy.node.meta["tensorflow"] = f"{value.name}:0" if value.slot else ""
        return proxy

    def operand(self, value: Converted) -> Any:
        if isinstance(value, Stored) and not value.slot and not value.tensor.ndim:
            return as_number(value.tensor)
        return self.tensor(value)

    def finish(self, results: Sequence[Any]) -> None:
        """A body gives a tuple, even of one."""
        nodes = tuple(map(self._tracer.create_arg, results))
        self.graph.output(nodes[0] if len(nodes) == 1 and not self.outer else nodes)
        for node in reversed(self.graph.nodes):
            is_needed = node.op in ("placeholder", "output") or node.target in EFFECTS
            if not node.users and not is_needed:
                self.graph.erase_node(node)
        for outer, argument in list(self.captured.items()):
            if not argument.node.users:
                self.graph.erase_node(self.captured.pop(outer).node)
        graphs = [self.graph, *(body.graph for body in self.bodies.values())]
        nodes_read = (node for graph in graphs for node in graph.find_nodes(op="get_attr"))
        used = {str(node.target).removeprefix(f"{OWNER}.") for node in nodes_read}
        self.stored = {key: stored for key, stored in self.stored.items() if key in used}


def cast_codes(floats: Proxy, dtype: Any) -> Proxy:
    """The integers for codes that are computed as floats. `codes.py` says why they are."""
    integers: Proxy = floats.to(dtype)
    integers.node.meta["float_codes"] = True
    return integers


def behind_cast(codes: Proxy) -> Proxy | None:
    floats: Any = codes.node.args[0] if "float_codes" in codes.node.meta else None
    return floats and Proxy(floats, codes.tracer)


def labeled(converted: _Converted, value: Value) -> _Converted:
    """Notes which of TensorFlow's tensors an fx node computes, for `compare` and the source."""
    proxy = converted.value if isinstance(converted, Sizes) else converted
    if isinstance(proxy, Proxy) and value.name:
        proxy.node.meta.setdefault("tensorflow", value.name)
    return converted
