"""One call of a Keras layer, as the function that adds its ops sees it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol, TypeVar

import torch
from torch import Tensor
from torch.nn import Module

from ... import runtime
from ...ir import DType, Variable, Variables
from ...ir.declared import DeclaredLayer, DeclaredModule, same_shape
from ...ir.program import Penalty
from .architecture import Layer, Node, Weight
from .config import Config, Version
from .symbols import Ops, Symbol


class Place(NamedTuple):
    """Where a layer is in the model: by Keras's names, and by ones that can be attributes."""

    names: tuple[str, ...] = ()
    attributes: tuple[str, ...] = ()
    trainable: bool = True

    @property
    def name(self) -> str:
        return "/".join(self.names)

    @property
    def scope(self) -> str:
        return "/".join(self.attributes)

    @property
    def path(self) -> str:
        return ".".join(self.attributes)


@dataclass
class Parts:
    """What the calls of a model's layers add up to."""

    version: Version
    supplied: Mapping[str, Any]
    is_theano: bool
    ops: Ops = field(default_factory=Ops)
    variables: Variables = field(default_factory=Variables)
    weights: dict[str, Symbol] = field(default_factory=dict)  # By their scoped names.
    # What is called in the place of a cell, or as a layer's activation. Each call gets the same.
    stand_ins: dict[Layer, Layer] = field(default_factory=dict)
    unmasked: set[Symbol] = field(default_factory=set)  # A layer has taken their masks away.
    penalties: dict[str, Penalty] = field(default_factory=dict)
    unknown_penalties: dict[str, None] = field(default_factory=dict)


class Caller(Protocol):
    def __call__(self, layer: Layer, node: Node, outer: "Call", name: str = "") -> Any:
        """Calls a layer that is inside another, and gives its outputs."""


class Call(Config):
    """It is also the layer's config. ``arguments`` are the call's keywords."""

    def __init__(
        self, layer: Layer, node: Node, place: Place, parts: Parts, call_inner: Caller
    ) -> None:
        super().__init__(layer.config)
        self.layer, self.args, self.place, self.parts = layer, node.args, place, parts
        self.arguments, self.call_inner = Config(node.keywords), call_inner
        self.ops, self.version = parts.ops, parts.version
        self.unused_weights: list[Weight] = list(layer.weights)
        self.training: bool | None = None  # Set if the call fixes the mode.
        self.outputs_used = 1

    def argument(self, position: int, name: str) -> Any:
        """None if it is not given."""
        return self.args[position] if position < len(self.args) else self.arguments.get(name, None)

    @property
    def input(self) -> Symbol:
        given = self.args[0]
        given = given[0] if isinstance(given, list) and len(given) == 1 else given
        if not isinstance(given, Symbol):
            raise NotImplementedError("it takes one tensor in Keras, but is given something else")
        return given

    @property
    def inputs(self) -> list[Symbol]:
        if not isinstance(self.args[0], list):
            raise NotImplementedError("it takes a list in Keras, but is given one tensor")
        return list(map(self.ops.symbol, self.args[0]))

    @property
    def mask(self) -> Symbol | None:
        """Of the one input."""
        given = self.arguments.get("mask", None)
        given = given[0] if isinstance(given, list) else given
        return self.input.mask if given is None else self.ops.symbol(given).to(torch.bool)

    @property
    def channels_first(self) -> bool:
        return bool(
            self.choice("data_format", "channels_last", "channels_first") != "channels_last"
        )

    def next_array(self, role: str) -> Tensor:
        if not self.unused_weights:
            raise NotImplementedError(f"the file lacks its weight {role!r}")
        return self.unused_weights.pop(0).tensor

    def weight(
        self,
        role: str,
        shape: Sequence[int | None],
        array: Tensor | None = None,
        *,
        trainable: bool = True,
        regularizer: str = "",
    ) -> Symbol:
        """The layer's next weight, or else this array. None in the shape allows any size."""
        array = self.next_array(role) if array is None else array
        sizes = list(array.shape)
        if len(sizes) != len(shape) or any(
            not size or wanted not in (None, size)
            for size, wanted in zip(sizes, shape, strict=True)
        ):
            raise ValueError(f"its {role} has the shape {sizes}, where {list(shape)} is needed")
        if not array.is_floating_point():
            raise NotImplementedError(f"its {role} is quantized, which is not supported")
        symbol = self.variable(role, array.float(), trainable)
        name = regularizer or f"{role.removesuffix('_kernel').rpartition('/')[2]}_regularizer"
        if factors := self.regularizer(name):
            # Keras 3 leaves out the penalties of frozen weights.
            self.parts.penalties[symbol.value.op.name] = Penalty(*factors, self.version.major < 3)
        return symbol

    def variable(self, role: str, array: Tensor, trainable: bool) -> Symbol:
        """Each call of a shared layer gets the same one."""
        name, parts = f"{self.place.scope}/{role}", self.parts
        if name not in parts.weights:
            shape, node = list(array.shape), f"{self.place.name}/{role}"
            attrs = {"dtype": DType.of(array.dtype), "shape": shape}
            parts.weights[name] = self.ops.source(node, "VariableV2", attrs, shape, array.dtype)
            op, trains = parts.weights[name].value.op, trainable and self.place.trainable
            parts.variables.by_node[op.name] = Variable(name, trains, lambda: array)
            parts.variables.first_nodes[op] = op.name
        return parts.weights[name]

    def regularizer(self, key: str) -> tuple[float, float] | None:
        """Its L1 and L2 factors. One of another kind is noted as not ported."""
        if not (entry := self.get(key, None)):
            return None
        entry = entry if isinstance(entry, dict) else {"class_name": entry}
        kind, config = entry.get("class_name", entry.get("name")), entry.get("config", entry)
        known = ("L1", "L2", "L1L2", "L1L2Regularizer", "WeightRegularizer", "ActivityRegularizer")
        if kind not in known or "class_name" in config:
            self.parts.unknown_penalties[f"{key} of {self.place.name} ({kind})"] = None
            return None
        factors = Config(config).number("l1", 0), Config(config).number("l2", 0)
        return factors if any(factors) else None

    def layer_of(
        self,
        kind: str,
        input: Symbol,
        weights: Mapping[str, Symbol | None],
        shapes: Callable[..., Any] = same_shape,
        *,
        is_planar: bool = False,
        **arguments: Any,
    ) -> Symbol:
        """Calls a class of ``torch_tfops.nn``. ``weights`` are by its names for them."""
        held = {role: weight for role, weight in weights.items() if weight}
        declared = DeclaredLayer(
            name=kind, shapes=shapes, args=[input], keywords=arguments, roles=list(held)
        )
        layout: dict[str, Any] = {"data_format": "NCHW"} if is_planar else {}
        return self.ops.declare(declared, list(held.values()), **layout)[0]

    def module(self, make: Callable[[], Module], name: str, input: Symbol, path: str) -> Symbol:
        """Calls a module that has no weights, and keeps its input's shape."""
        declared = DeclaredModule(name=name, make=make, path=path, shapes=same_shape, args=[input])
        return self.ops.declare(declared)[0]

    def in_training(
        self, function: Callable[..., Any], input: Symbol, *args: Any, **kw: Any
    ) -> Any:
        """Calls a function that takes ``training``."""
        kw |= {"follows_mode": True} if self.training is None else {"training": self.training}
        return self.ops.call(function, input, *args, **kw)

    def penalized(self, output: Symbol, l1: float, l2: float) -> Symbol:
        """Adds a penalty on an output. Keras 1.2 to 2.3 and 3.0 to 3.13 sum it over the batch."""
        version = self.version
        is_summed = version.since(1, 2) and (version.is_standalone or version.major > 2)
        per_item = not is_summed or version.since(3, 14)
        scope, self.ops.scope = self.ops.scope, f"{self.place.scope}_activity"
        # Each call has its own module, since each has its own penalty.
        path = self.ops.named(self.ops.scope, "NoOp", {}, ()).name.replace("/", ".")
        make = lambda: runtime.ActivityPenalty(l1, l2, per_item)  # noqa: E731
        result = self.module(make, "ActivityPenalty", output, path).masked(output.mask)
        self.ops.scope = scope
        return result


Build = Callable[[Call], Any]
_Build = TypeVar("_Build", bound=Build)


class Builder(NamedTuple):
    build: Build
    mask: str  # What becomes of the input's mask: it is "kept", "dropped", or the build's "own".


LAYERS: dict[str, Builder] = {}


def layer(*kinds: str, mask: str = "dropped") -> Callable[[_Build], _Build]:
    """Registers what adds the ops of these classes. A ``#`` stands for 1, 2 and 3."""

    def register(build: _Build) -> _Build:
        names = (kind.replace("#", rank) for kind in kinds for rank in "123")
        LAYERS.update(dict.fromkeys(names, Builder(build, mask)))
        return build

    return register


def spatial_rank(call: Call) -> int:
    """The number in the class's name."""
    return int(next(filter(str.isdigit, call.layer.kind)))
