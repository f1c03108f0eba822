"""Turns a config into layers, and a model's into calls of them, whichever Keras wrote it."""

import collections
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from torch import Tensor
from torch.fx.node import map_aggregate

from ..._errors import PortError
from . import spellings
from .config import Reference, Version

MAX_DEPTH = 12  # Of models and wrappers inside each other.
MAX_CALLS = 100_000


class Weight(NamedTuple):
    name: str  # The file's.
    tensor: Tensor


class Node(NamedTuple):
    """One call of a layer. Its tensors are `Reference`s."""

    args: list[Any]
    keywords: dict[str, Any]


@dataclass(eq=False)
class Layer:
    kind: str
    name: str
    config: dict[str, Any]
    saved_as: dict[str, Any]  # The entry in the file, with its class's name and config.
    is_custom: bool = False  # Whether the class is known not to be Keras's.
    trainable: bool = True
    inner: dict[str, "Layer"] = field(default_factory=dict)  # A wrapper's layers, by attribute.
    model: "Model | None" = None
    weights: list[Weight] = field(default_factory=list)
    same_as: "Layer | None" = None  # Where several models share one layer, its first mention.

    @property
    def parts(self) -> list["Layer"]:
        return list((self.model.layers if self.model else self.inner).values())

    def walk(self) -> Iterator["Layer"]:
        yield self
        for part in self.parts:
            yield from part.walk()

    def count_calls(self) -> int:
        nodes = self.model.nodes if self.model else {}
        return 1 + sum(len(nodes.get(part.name, "1")) * part.count_calls() for part in self.parts)


@dataclass
class Model:
    layers: dict[str, Layer] = field(default_factory=dict)
    nodes: dict[str, list[Node]] = field(default_factory=dict)  # By the layer's name.
    inputs: list[tuple[str, Reference]] = field(default_factory=list)  # With their names.
    outputs: list[tuple[str, Reference]] = field(default_factory=list)

    def add(self, layer: Layer, nodes: list[Node]) -> Reference:
        if layer.name in self.layers:
            raise PortError(f"two layers are named {layer.name!r}")
        self.layers[layer.name], self.nodes[layer.name] = layer, nodes
        return Reference(layer.name, 0, 0)

    def references(self) -> list[Reference]:
        nodes = [tuple(node) for nodes in self.nodes.values() for node in nodes]
        return references_in([nodes, self.outputs])


def is_from_keras(module: Any) -> bool:
    return str(module).partition(".")[0] in ("keras", "tf_keras", "tensorflow")


def references_in(structure: Any) -> list[Reference]:
    leaves: list[Any] = []
    map_aggregate(structure, leaves.append)
    return [leaf for leaf in leaves if isinstance(leaf, Reference)]


def replaced(structure: Any, change: Callable[[Reference], Any]) -> Any:
    if isinstance(structure, dict):
        return {key: replaced(item, change) for key, item in structure.items()}
    if isinstance(structure, list | tuple):
        return [replaced(item, change) for item in structure]
    return change(structure) if isinstance(structure, Reference) else structure


def parse(entry: dict[str, Any], version: Version) -> Layer:
    top = parse_layer(entry, version)
    if not top.model:
        raise PortError(
            f"the model is of the class {top.kind!r}, whose code is not in the file: only "
            "Sequential and Functional models say what they compute. In Keras, call "
            "model.export(folder), and give that folder"
        )
    if top.count_calls() > MAX_CALLS:
        raise PortError(f"the model calls its layers over {MAX_CALLS:,} times")
    _complete_layouts(list(top.walk()))
    return top


def _complete_layouts(layers: list[Layer]) -> None:
    """Some versions left the layout of these to the user's settings, which the others show."""
    images = [layer for layer in layers if re.search(r"[23]D", layer.kind)]
    if {layer.config.get("data_format") for layer in images} - {None} == {"channels_first"}:
        for layer in images:
            if layer.kind.startswith(("ZeroPadding", "UpSampling", "Cropping", "SpatialDropout")):
                layer.config.setdefault("data_format", "channels_first")


def parse_layer(entry: dict[str, Any], version: Version, depth: int = 0) -> Layer:
    if depth > MAX_DEPTH:
        raise PortError(f"models and wrappers are nested more than {MAX_DEPTH} deep")
    kind, config = spellings.class_name(entry["class_name"]), entry["config"]
    config = {"layers": config} if isinstance(config, list) else dict(config)
    if version.major < 2:
        config = spellings.from_keras_1(kind, config)
    name = entry.get("name") or config.get("name") or kind.lower()
    if not isinstance(name, str):
        raise TypeError(f"a layer is named {name!r:.80}")
    layer = Layer(kind, name, config, entry, trainable=bool(config.get("trainable", True)))
    layer.is_custom = not is_from_keras(entry.get("module", "keras"))
    layer.is_custom |= spellings.is_too_new(kind, version)

    def parse_inner(inner: dict[str, Any]) -> Layer:
        return parse_layer(inner, version, depth + 1)

    if kind == "Sequential":
        layer.model = Model()
        built = config.get("build_input_shape") or entry.get("build_config", {}).get("input_shape")
        last = _add_chain(layer.model, config["layers"], built, parse_inner)
        layer.model.outputs = [(last.layer, last)]
    elif "output_layers" in config:
        layer.model = _functional(config, version, parse_inner)
    elif not layer.is_custom:
        layer.inner = {key: parse_inner(inner) for key, inner in _wrapped(kind, config).items()}
    return layer


def _wrapped(kind: str, config: dict[str, Any]) -> dict[str, Any]:
    """By where a .keras file keeps their weights."""
    if kind == "Bidirectional":
        forward = config["layer"]
        turned = forward["config"] | {"go_backwards": not forward["config"].get("go_backwards")}
        backward = config.get("backward_layer") or forward | {"config": turned}
        return {"forward_layer": forward, "backward_layer": backward}
    if kind == "StackedRNNCells":
        return {f"cell_{index}": cell for index, cell in enumerate(config["cells"])}
    key = {"TimeDistributed": "layer", "RNN": "cell"}.get(kind)
    return {key: config[key]} if key else {}


def input_shape(layer: Layer) -> Any:
    config = layer.config
    if layer.model and layer.model.inputs:
        return input_shape(layer.model.layers[layer.model.inputs[0][1].layer])
    shape = config.get("batch_shape") or config.get("batch_input_shape")
    if not shape and layer.kind == "Bidirectional" and layer.inner:
        return input_shape(layer.parts[0])
    return shape


def _add_chain(
    model: Model, entries: list[Any], built_shape: Any, parse_inner: Callable[[Any], Layer]
) -> Reference:
    """Adds a Sequential's layers, and gives its output."""
    first, *others = layers = list(map(parse_inner, entries))
    given: Any
    if first.kind == "InputLayer":
        given, layers = model.add(first, []), others
        model.inputs.append((first.name, given))
    elif first.kind == "Merge":  # Its config holds the models that it joins.
        branches = (branch["config"] for branch in first.config.pop("layers"))
        listed = (each["layers"] if isinstance(each, dict) else each for each in branches)
        given = [_add_chain(model, each, None, parse_inner) for each in listed]
    else:
        dtype = first.config.get("input_dtype")
        config = {"batch_shape": input_shape(first) or built_shape, "dtype": dtype}
        given = model.add(Layer("InputLayer", f"{first.name}_input", config, {}), [])
        model.inputs.append((given.layer, given))
    for layer in layers:
        if "name" not in layer.config and layer.name in model.layers:  # As an old Sequential is.
            layer.name += f"_{len(model.layers)}"
        if (known := model.layers.get(layer.name)) and known.config == layer.config:
            model.nodes[layer.name].append(Node([given], {}))
            given = Reference(layer.name, len(model.nodes[layer.name]) - 1, 0)
        else:
            given = model.add(layer, [Node([given], {})])
    return given  # type: ignore[no-any-return]


def _is_tensor(item: Any) -> bool:
    """As Keras 1 and 2 write one: the layer, its call, its output, and perhaps keywords."""
    is_listed = isinstance(item, list) and len(item) in (3, 4)
    return is_listed and isinstance(item[0], str) and type(item[1]) is int


def _old_node(data: Any) -> Node:
    keywords: dict[str, Any] = {}

    def converted(item: Any) -> Any:
        if _is_tensor(item):
            keywords.update(converted(item[3]) if len(item) == 4 and item[3] else {})
            return item[2] if item[0] == "_CONSTANT_VALUE" else Reference(*item[:3])
        if isinstance(item, dict):
            return {key: converted(value) for key, value in item.items()}
        return list(map(converted, item)) if isinstance(item, list) else item

    first = converted(data)
    is_single = isinstance(first, list) and len(first) == 1 and not _is_tensor(data)
    return Node([first[0] if is_single else first], keywords)


def _ends(structure: Any, name: str = "") -> Iterator[tuple[str, Reference]]:
    """A model's inputs or outputs, in Keras's flat order."""
    if _is_tensor(structure):
        yield name or structure[0], Reference(*structure[:3])
    elif isinstance(structure, dict):
        yield from (end for key in sorted(structure) for end in _ends(structure[key], key))
    elif isinstance(structure, list):
        yield from (end for item in structure for end in _ends(item))
    else:
        raise TypeError(f"an input or an output is given as {structure!r:.80}")


def _functional(
    config: dict[str, Any], version: Version, parse_inner: Callable[[Any], Layer]
) -> Model:
    model = Model()
    for entry in config["layers"]:
        nodes = [
            Node(data["args"], data["kwargs"]) if "kwargs" in data else _old_node(data)
            for data in entry["inbound_nodes"]
        ]
        model.add(parse_inner(entry), nodes)
    model.inputs = list(_ends(config["input_layers"]))
    for name, end in _ends(config["output_layers"]):
        # Only here does Keras 3 count a Functional's own graph as its first call.
        layer = model.layers.get(end.layer)
        skips = version.major > 2 and layer and layer.model and layer.kind != "Sequential"
        model.outputs.append((name, Reference(end.layer, end.call - bool(skips), end.index)))
    _renumber_calls(model)
    return model


def _renumber_calls(model: Model) -> None:
    """From zero. Versions differ in whether they count calls that are not part of this model."""
    used = collections.defaultdict(set)
    for reference in model.references():
        if reference.layer not in model.layers:
            raise PortError(f"the model has no layer {reference.layer!r}: the file is corrupt")
        used[reference.layer].add(reference.call)
    numbers: dict[str, dict[int, int]] = {}
    for name, calls in used.items():
        count = max(len(model.nodes[name]), 1)
        if count == 1:
            numbers[name] = dict.fromkeys(calls, 0)
        elif count == len(calls):
            numbers[name] = {call: place for place, call in enumerate(sorted(calls))}
        elif calls <= {*range(count)} and not model.layers[name].model:
            numbers[name] = {call: call for call in calls}
        else:
            raise PortError(f"the calls of {name!r} do not match their uses: the file is corrupt")

    def renumbered(old: Reference) -> Reference:
        return Reference(old.layer, numbers[old.layer][old.call], old.index, old.shape, old.dtype)

    for nodes in model.nodes.values():
        nodes[:] = [Node(*replaced(node, renumbered)) for node in nodes]
    model.outputs = [(name, renumbered(end)) for name, end in model.outputs]
