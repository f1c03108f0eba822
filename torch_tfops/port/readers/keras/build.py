"""Walks a model's calls from its outputs back, and has each layer add its ops."""

import collections
from collections.abc import Iterator
from typing import Any

import torch

from ..._errors import PortError
from ..._names import RESERVED_AT_TOP, Namer, identifier
from ...ir import Dim, DType, Shape
from ...ir.sizes import MisfitError, declared
from . import supplied
from .architecture import Layer, Model, Node, input_shape, references_in, replaced
from .calls import LAYERS, Call, Parts, Place
from .config import Config, Reference
from .layers.keras_ops import keras_op
from .symbols import Symbol, dtype_named, each_symbol, symbols_in

MAX_OUTPUTS = 10_000  # Of one call.

_TAKEN = RESERVED_AT_TOP | {"regularization_loss", "reset_state"}
# What a config that Keras did not write can lead to.
DAMAGE = (ValueError, TypeError, LookupError, ArithmeticError, AttributeError, RuntimeError)

_Key = tuple[str, int]  # A layer's name, and which of its calls.


class Walk:
    def __init__(self, parts: Parts) -> None:
        self.parts, self._ops = parts, parts.ops
        self.outputs: dict[str, list[Symbol]] = collections.defaultdict(list)  # By layers' names.
        self.foreign: list[str] = []  # The layers that are not Keras's own, or that are refused.
        self._places: dict[Layer, Place] = {}
        self._namers: dict[str, Namer] = collections.defaultdict(Namer)
        self._known: dict[Layer, dict[int, Reference]] = collections.defaultdict(dict)

    def top(self, top: Layer) -> tuple[list[Symbol], list[Symbol]]:
        """Gives the model's inputs and its outputs."""
        assert top.model
        inputs = [self._placeholder(top.model.layers[end.layer]) for _, end in top.model.inputs]
        return inputs, self._run(top.model, inputs, Place(trainable=self._trains(top)), None)

    def _trains(self, layer: Layer) -> bool:
        """In Keras 3 a layer can be thawed inside a model that is frozen."""
        return layer.trainable or (self.parts.version.major > 2 and bool(layer.parts))

    def _placeholder(self, layer: Layer) -> Symbol:
        config, shape = Config(layer.config), _shape(input_shape(layer))
        attrs: dict[str, Any] = {}
        if shape is not None:
            attrs["shape"] = [-1 if (n := declared(size)) is None else n for size in shape]
        name = config.get("input_dtype", None) or config.get("dtype", None)
        try:
            dtype = dtype_named(name)
            attrs["dtype"] = DType.of(dtype)
        except NotImplementedError:  # The conversion refuses it, if it is needed.
            dtype, attrs["dtype"] = torch.float32, DType(str(name))
        if config.flag("ragged"):
            attrs["dtype"] = DType("ragged")
        scope = self._place(layer, Place()).scope
        symbol = self._ops.source(scope, "Placeholder", attrs, shape, dtype)
        self.outputs[layer.name].append(symbol)
        return symbol

    def _place(self, layer: Layer, outer: Place, name: str = "") -> Place:
        if layer not in self._places:
            attribute = self._namers[outer.scope].unique(identifier(name or layer.name, _TAKEN))
            trainable = outer.trainable and self._trains(layer)
            names = *outer.names, name or layer.name
            self._places[layer] = Place(names, (*outer.attributes, attribute), trainable)
        return self._places[layer]

    def _run(
        self, model: Model, inputs: list[Symbol], place: Place, training: bool | None
    ) -> list[Symbol]:
        if len(inputs) != len(model.inputs):
            raise ValueError(f"it has {len(model.inputs)} inputs, but is given {len(inputs)}")
        results = {(end.layer, 0): [s] for (_, end), s in zip(model.inputs, inputs, strict=True)}
        for reference in model.references():
            if not 0 <= reference.index < MAX_OUTPUTS:
                raise ValueError(f"it uses output {reference.index} of {reference.layer!r}")
            known = self._known[model.layers[reference.layer]]
            if reference.shape is not None or reference.index not in known:
                known[reference.index] = reference
        for layer in model.layers.values():
            self._place(layer.same_as or layer, place)
            if layer.kind == "AddLoss":
                self.parts.unknown_penalties[f"{layer.name} (model.add_loss)"] = None

        def given(reference: Reference) -> Symbol:
            symbol = results[reference.layer, reference.call][reference.index]
            return symbol.masked(None) if symbol in self.parts.unmasked else symbol

        for name, number in _by_depth(model):
            layer, recorded = model.layers[name], model.nodes[name][number]
            if layer.model and references_in(recorded.keywords.get("mask")):  # It puts them back.
                used = references_in(recorded.args)
                self.parts.unmasked -= {results[r.layer, r.call][r.index] for r in used}
            node = Node(*replaced(recorded, given))
            count = max(self._known[layer]) + 1
            outputs = self._call(layer.same_as or layer, node, place, training, count=count)
            results[name, number] = symbols_in(outputs)
        return [given(end) for _, end in model.outputs]

    def _call_inner(self, layer: Layer, node: Node, outer: Call, name: str = "") -> Any:
        return self._call(layer, node, outer.place, outer.training, name)

    def _call(
        self,
        layer: Layer,
        node: Node,
        outer: Place,
        training: bool | None,
        name: str = "",
        count: int = 1,
    ) -> Any:
        place, scope = self._place(layer, outer, name), self._ops.scope
        call = Call(layer, node, place, self.parts, self._call_inner)
        call.outputs_used, self._ops.scope = count, place.scope
        try:
            stated = self._stated_mode(call)
            call.training = training if stated is None else stated
            outputs = self._build(call)
            if not layer.model and (factors := call.regularizer("activity_regularizer")):
                if name:  # Versions differ in how often they count it inside a wrapper.
                    self.parts.unknown_penalties[f"activity_regularizer of {place.name}"] = None
                else:
                    outputs = each_symbol(outputs, lambda output: call.penalized(output, *factors))
        except PortError:
            raise
        except NotImplementedError as error:
            outputs = self._refused(call, node, str(error))
        except DAMAGE as error:
            why = "the shapes do not fit" if type(error) is MisfitError else f"{error!s:.300}"
            raise PortError(
                f"the layer {place.name!r} ({layer.kind}) on {_described(node)} cannot be built: "
                f"{why}. The file is corrupt, its weights are another model's, or the class is not "
                "Keras's own and must be given in custom_layers="
            ) from error
        self._ops.scope = scope
        self.outputs[place.name] += symbols_in(outputs)
        return outputs

    def _stated_mode(self, call: Call) -> bool | None:
        """Keras 3 at first wrote each layer's default there, and let the model's mode win."""
        stated = call.arguments.get("training", None)
        if stated is None or (3,) <= self.parts.version.numbers < (3, 16):
            return None
        return call.arguments.flag("training")

    def _build(self, call: Call) -> Any:
        layer = call.layer
        if (given := supplied.find(call)) is not None:
            self.foreign.append(call.place.name)
            return supplied.call_supplied(call, given)
        if layer.model:
            flat = symbols_in(_sorted(call.args or call.arguments.get("inputs")))
            outputs = self._run(layer.model, flat, call.place, call.training)
            return outputs[0] if len(outputs) == 1 else outputs
        builder = keras_op(call) or (None if layer.is_custom else LAYERS.get(layer.kind))
        if builder is None:
            is_lambda = layer.kind == "Lambda"
            raise NotImplementedError(
                "its code is never run" if is_lambda else "its class is not built in"
            )
        if builder.mask != "own":
            call.arguments.ignore("mask")
        dtype_named(call.get("dtype", None))  # A quantized one is refused.
        outputs = builder.build(call)
        if unread := call.unread() + call.arguments.unread():
            raise NotImplementedError(f"the entries {unread} are not implemented")
        if call.unused_weights and not layer.parts:
            raise NotImplementedError("it has more weights than Keras's class of that name")
        if builder.mask == "own":
            return outputs
        mask = call.mask if builder.mask == "kept" else None
        return each_symbol(outputs, lambda output: output.masked(mask))

    def _refused(self, call: Call, node: Node, why: str) -> Any:
        """An op that stops the load only if the outputs need it."""
        layer, known = call.layer, self._known[call.layer]
        self.foreign.append(call.place.name)
        kind = layer.kind if layer.kind == "Lambda" else f"{layer.kind} layer"
        op = self._ops.named(call.place.name, kind, {}, symbols_in(tuple(node)))
        outputs = []
        for index in range(call.outputs_used):
            recorded = known.get(index, Reference("", 0, 0))
            op.output(index).shape = _shape(recorded.shape) or _stated_shape(layer)
            dtype = DType(str(recorded.dtype)).in_torch or torch.float32
            outputs.append(Symbol(op.output(index), dtype, self._ops))
        facts = [f"takes {_described(node)}"]
        if any(output.value.shape is not None for output in outputs):
            facts.append(f"gives {_described(outputs)}")
        if layer.weights:
            listed = (f"{weight.name} {tuple(weight.tensor.shape)}" for weight in layer.weights)
            facts.append(f"has the weights {', '.join(listed):.1000}")
        op.refusal = f"{why}, so supply it in custom_layers=. It {' and '.join(facts)}"
        return outputs[0] if len(outputs) == 1 else outputs


def _sorted(structure: Any) -> Any:
    """Keras takes a dict's values in the order of its keys."""
    if isinstance(structure, dict):
        return [_sorted(structure[key]) for key in sorted(structure)]
    return list(map(_sorted, structure)) if isinstance(structure, list) else structure


def _shape(sizes: Any) -> Shape | None:
    if not isinstance(sizes, list) or len(sizes) > 32:
        return None
    return [Dim(declared=n if type(n) is int and 0 <= n < 2**31 else None) for n in sizes]


def _stated_shape(layer: Layer) -> Shape | None:
    sizes = layer.config.get("output_shape") if layer.kind == "Lambda" else None
    is_plain = isinstance(sizes, list) and all(n is None or type(n) is int for n in sizes)
    return _shape([None, *sizes]) if is_plain and sizes else None


def _described(structure: Any) -> str:
    shapes = (symbol.value.shape for symbol in symbols_in(tuple(structure))[:20])
    return ", ".join("?" if s is None else str(tuple(map(declared, s))) for s in shapes)


def _by_depth(model: Model) -> list[_Key]:
    """In the order in which Keras makes the calls: the farthest from the outputs first."""
    calls, depths, of_layers = list(_in_order(model)), dict[_Key, int](), dict[str, int]()
    for key in reversed(calls):
        depth = of_layers[key[0]] = depths[key] = max(depths.get(key, 0), of_layers.get(key[0], 0))
        for needed in references_in(tuple(model.nodes[key[0]][key[1]])):
            earlier = needed.layer, needed.call
            depths[earlier] = max(depth + 1, depths.get(earlier, 0))
    return sorted(filter({*calls}.__contains__, depths), key=lambda key: -depths[key])


def _in_order(model: Model) -> Iterator[_Key]:
    """The calls that the outputs need, each after those that it needs."""
    finished: dict[_Key, bool] = {(end.layer, 0): True for _, end in model.inputs}
    stack: list[tuple[_Key | None, Iterator[Reference]]]
    stack = [(None, (end for _, end in model.outputs))]
    while stack:
        if (needed := next(stack[-1][1], None)) is None:
            if key := stack.pop()[0]:
                finished[key] = True
                yield key
        elif (key := (needed.layer, needed.call)) not in finished:
            finished[key] = False
            stack.append((key, iter(references_in(tuple(model.nodes[key[0]][key[1]])))))
        elif not finished[key]:
            raise PortError(f"the model has a cycle through {needed.layer!r}")
