"""Hands each layer its arrays, from either of the two ways in which Keras lays them out."""

import collections
import itertools
import re
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from ..._errors import PortError
from .architecture import Layer, Weight
from .config import Version
from .hdf5 import Group

_STATISTIC = re.compile(r"(moving|running)_(mean|var|std)[^/]*$")
_GATES = {"LSTM": 4, "GRU": 3, "ConvLSTM2D": 4}
# Where a .keras file has a model's layers, and the parts of a layer in the order of their weights.
_CONTAINERS = ("layers", "_layer_checkpoint_dependencies", "_pipeline_layers")
_PARTS = ("cell", "query_dense", "key_dense", "value_dense", "output_dense")


def assign(top: Layer, arrays: Group, version: Version) -> None:
    listed = arrays.groups.get("model_weights", arrays)
    if (names := listed.names("layer_names")) is not None:
        _assign_listed(top, listed, names, version)
    elif "nb_layers" in arrays.attributes:
        raise PortError("the weights are from before Keras 1, whose layout is not supported")
    else:
        _assign_by_place(top, arrays, version, {})


def expected_count(layer: Layer, version: Version) -> int:
    """How many weights a built-in layer has, besides its moving statistics. Others count as 0."""
    kind, config = layer.kind, layer.config
    bias = bool(config.get("use_bias", True))
    if layer.is_custom and not layer.model:
        return 0
    if layer.parts:
        return sum(expected_count(part, version) for part in layer.parts)
    if (
        version.major < 2
        and kind in _GATES
        and layer.saved_as["config"].get("consume_less") != "gpu"
    ):
        return 3 * _GATES[kind]
    if re.fullmatch(r"Dense|(Depthwise)?Conv\dD(Transpose)?|LocallyConnected\dD", kind):
        return 1 + bias
    if re.fullmatch(r"SeparableConv\dD|(CuDNN)?(LSTM|GRU|SimpleRNN)(Cell)?|ConvLSTM\dD", kind):
        return 2 + bias
    if re.fullmatch(r"(Batch|Layer|Group)Normalization", kind):
        center = config.get("center", True) and not config.get("rms_scaling")
        return bool(config.get("scale", True)) + bool(center)
    if kind in ("MultiHeadAttention", "GroupedQueryAttention"):
        return 4 * (1 + bias)
    if kind in ("Attention", "AdditiveAttention"):
        return bool(config.get("use_scale")) + (config.get("score_mode") == "concat")
    if kind == "EinsumDense":
        return 1 + bool(config.get("bias_axes"))
    if kind == "Normalization":
        return 3 * (config.get("mean") is None)
    return kind in ("Embedding", "PReLU", "LayerScale", "RMSNormalization")


def _assign_listed(top: Layer, root: Group, names: list[str], version: Version) -> None:
    """An .h5 file has a flat list of weights for each of the outermost model's layers."""
    lists = {name: list(_listed(root.at(name), name)) for name in names}
    lists = {name: weights for name, weights in lists.items() if weights}
    layers = {layer.name: layer for layer in top.parts}
    weighted = [layer for layer in top.parts if expected_count(layer, version)]
    if lists.keys() <= layers.keys() and all(layer.name in lists for layer in weighted):
        weighted = [layers[name] for name in lists]
    elif len(weighted) != len(lists):  # Or else Keras would go by their order.
        odd = sorted(lists.keys() ^ {layer.name for layer in weighted})[:5]
        raise PortError(
            f"the weights are for {len(lists)} layers and the model has {len(weighted)} with "
            f"weights. Only one of them has {odd}: the file is corrupt, or another model's"
        )
    for layer, weights in zip(weighted, lists.values(), strict=True):
        _share_out(layer, weights, version)
    first: dict[object, Layer] = {}
    for layer in top.walk():
        if (number := layer.saved_as.get("shared_object_id")) is not None:
            earlier = first.setdefault((number, layer.kind, layer.name), layer)
            layer.same_as = None if earlier is layer else earlier


def _listed(group: Group, layer: str) -> Iterator[Weight]:
    for name in group.names("weight_names") or ():
        if (tensor := group.array(name)) is None:
            raise PortError(f"the weight {name!r} of {layer!r} is missing: the file is corrupt")
        if not _is_seed(tensor):
            yield Weight(name, tensor)


def _is_seed(tensor: Tensor) -> bool:
    """Some versions save the state of a layer's random generator among its weights."""
    return tensor.dtype in (torch.uint32, torch.int64) and tensor.shape in ((2,), (3,))


def _share_out(layer: Layer, weights: Sequence[Weight], version: Version) -> None:
    layer.weights = list(weights)  # A module that the user supplies for all of it takes these.
    if not layer.parts or not weights:
        return
    if len(layer.parts) == 1:
        return _share_out(layer.parts[0], weights, version)
    units = list(_units(layer)) if layer.model else layer.parts
    shares = layer.model and _by_names(units, weights, version)
    for unit, share in (shares or _by_order(layer, units, weights, version)).items():
        _share_out(unit, share, version)


def _units(layer: Layer) -> Iterator[Layer]:
    """A model's layers, with those of the models inside it."""
    for part in layer.parts:
        is_nested = any(inner.model for inner in part.walk())
        yield from _units(part) if is_nested else [part]


def _by_names(
    units: Sequence[Layer], weights: Sequence[Weight], version: Version
) -> dict[Layer, list[Weight]] | None:
    """None unless each weight's name has its layer's in it, which renaming a layer undoes."""
    named = {unit.name: unit for unit in units}
    shares = collections.defaultdict(list)
    for weight in weights:
        separator = "/" if "/" in weight.name else "_"
        parts = weight.name.split(separator, 32)[:-1]
        spans = itertools.combinations(range(len(parts) + 1), 2)
        # The earliest start, and then the longest name.
        names = (separator.join(parts[a:b]) for a, b in sorted(spans, key=lambda s: (s[0], -s[1])))
        if (name := next(filter(named.__contains__, names), None)) is None:
            return None
        shares[named[name]].append(weight)
    is_whole = all(len(shares[unit]) >= expected_count(unit, version) for unit in units)
    return shares if is_whole else None


def _by_order(
    owner: Layer, units: Sequence[Layer], weights: Sequence[Weight], version: Version
) -> dict[Layer, list[Weight]]:
    """The weights that train come first, and then the others, each in the order of the layers."""
    statistics = [weight for weight in weights if _STATISTIC.search(weight.name)]
    learned = [weight for weight in weights if not _STATISTIC.search(weight.name)]
    norms = [u for u in units if any(part.kind == "BatchNormalization" for part in u.walk())]
    counts = {unit: expected_count(unit, version) for unit in units}
    if (sum(counts.values()), 2 * len(norms)) != (len(learned), len(statistics)):
        raise PortError(
            f"the {len(weights)} weights of {owner.name!r} match its layers neither by name nor in "
            "number: the file is corrupt, or a custom layer in it has been renamed"
        )
    shares, remaining = {}, iter(learned)
    for unit in sorted(units, key=lambda unit: not unit.trainable or unit.kind == "Normalization"):
        shares[unit] = list(itertools.islice(remaining, counts[unit]))
    for index, norm in enumerate(norms):
        shares[norm] += statistics[2 * index : 2 * index + 2]
    return shares


def _assign_by_place(
    layer: Layer, group: Group, version: Version, seen: dict[tuple[str, str], Layer]
) -> None:
    """A .keras file names each layer's group by its class, and numbers the repeats."""
    layer.weights = list(_all_in(group, ""))
    container = "cells" if layer.kind == "StackedRNNCells" else None
    if not layer.model and not container:
        for key, part in layer.inner.items():
            _assign_by_place(part, group.at(key), version, seen)
        return
    holders = (group.at(name) for name in ([container] if container else _CONTAINERS))
    groups = _by_class(next((each for each in holders if any(_all_in(each, ""))), Group()), version)
    counts = collections.Counter[str]()
    for part in layer.parts:
        kind = re.sub(r"[\W_]", "", part.saved_as.get("class_name", "").rpartition(">")[2]).lower()
        kind = kind if groups[kind] else part.kind.lower()  # A class can have two names.
        inner = groups[kind].get(counts[kind], Group())
        # A layer that models share is stored once. Keras 2 then does not count it again.
        earlier = seen.setdefault((part.kind, part.name), part)
        is_marked = version.major < 3 and "shared_object_id" in part.saved_as
        if earlier is not part and earlier.weights and (is_marked or not any(_all_in(inner, ""))):
            part.same_as = earlier
            counts[kind] += version.major > 2
        else:
            _assign_by_place(part, inner, version, seen)
            counts[kind] += 1


def _by_class(holder: Group, version: Version) -> dict[str, dict[int, Group]]:
    groups: dict[str, dict[int, Group]] = collections.defaultdict(dict)
    for name, group in holder.groups.items():
        stem, _, number = name.rpartition("_")
        stem, number = (stem, number) if number.isdecimal() else (name, "0")
        groups[stem.replace("_", "")][int(number)] = group
    if version.major < 3:  # Keras 2.13 counts each layer with weights twice, which leaves gaps.
        for kind, numbered in groups.items():
            groups[kind] = dict(enumerate(numbered[number] for number in sorted(numbered)))
    return groups


def _all_in(group: Group, path: str) -> Iterator[Weight]:
    own = group.groups.get("vars", Group()).arrays
    for number in sorted(own, key=lambda number: (len(number), number)):
        if not _is_seed(own[number]):
            yield Weight(path + number, own[number])
    order = {name: place for place, name in enumerate(_PARTS)}
    for name in sorted(group.groups, key=lambda name: order.get(name.lstrip("_"), len(order))):
        if name != "vars":
            yield from _all_in(group.groups[name], f"{path}{name}/")
