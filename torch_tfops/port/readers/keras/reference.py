"""Runs a file in Keras, for `compare`."""

import functools
import importlib
import shutil
import tempfile
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy
import torch
from torch import Tensor

from ..._errors import PortError
from ...ir import Op, Value
from ...ir.program import Given
from .architecture import Layer, input_shape, is_from_keras
from .files import Contents, is_unzipped

_ONLY_LAYERS = "compare can cut a Keras model only between layers, and {!r} is inside one"


def run(
    contents: Contents,
    top: Layer,
    by_layer: Mapping[str, Sequence[Value]],
    foreign: Sequence[str],
    order: Sequence[Op],
    given: Given,
    wanted: Sequence[Value],
) -> dict[Value, Tensor]:
    """Keras reads the file for itself. Each layer's outputs are noted, or replaced at a cut."""
    if code := [*foreign, *_code_in(contents.config)]:
        raise PortError(
            f"compare has Keras open the whole file, which would run or need the code of {code[:5]}"
        )
    assert top.model
    model = _open(contents)
    arrays = {value: _array(array) for value, (array, _) in given.items()}
    found: dict[Value, Tensor] = {}
    for name, layer in _layers(model, ""):
        if (values := by_layer.get(name)) and not hasattr(layer, "layers"):
            _watch(layer, values, arrays, found)
    batch, inputs = len(next(iter(arrays.values()), "1")), []
    for _, end in top.model.inputs:
        if (array := arrays.get(by_layer[end.layer][0])) is None:  # It is cut off.
            shape = input_shape(top.model.layers[end.layer]) or [None, None]
            if None in shape[1:]:
                raise PortError(f"compare needs a value for {end.layer!r}, whose shape is open")
            array = numpy.zeros([batch, *shape[1:]], "float32")
        inputs.append(array)
        found[by_layer[end.layer][0]] = _tensor(array)
    structure = getattr(model, "_inputs_struct", getattr(model, "_nested_inputs", None))
    packed = (
        dict(zip(sorted(structure), inputs, strict=True)) if isinstance(structure, dict) else None
    )
    model(packed or (inputs[0] if len(inputs) == 1 else inputs), training=False)
    if unreached := [value.name for value in given if value not in found]:
        raise PortError(_ONLY_LAYERS.format(unreached[0]))
    return _Found((value, found[value]) for value in wanted if value in found)


class _Found(dict[Value, Tensor]):
    def __missing__(self, value: Value) -> Tensor:
        raise PortError(_ONLY_LAYERS.format(value.name))


def _code_in(config: Any) -> Iterator[str]:
    """What Keras would unmarshal or import, even for a layer that nothing uses."""
    waiting = [config]
    for item in waiting:
        if isinstance(item, dict):
            kind, module = item.get("class_name"), item.get("module")
            is_plain = module in (None, "builtins") or is_from_keras(module)
            if kind in ("Lambda", "__lambda__", "TorchModuleWrapper", "TFSMLayer") or not is_plain:
                yield str(item.get("name", kind))
        if isinstance(item, dict | list):
            waiting += item.values() if isinstance(item, dict) else item


def _open(contents: Contents) -> Any:
    """In the Keras of the file's own generation, or else in the other."""
    packages = ("keras", "tf_keras") if contents.version.major > 2 else ("tf_keras", "keras")
    errors = {}
    for package in packages:
        try:
            keras = importlib.import_module(package)
        except ImportError:
            continue
        try:
            with tempfile.TemporaryDirectory(prefix="torch_tfops-") as folder:
                return _load(keras, contents, Path(folder))
        except Exception as error:  # Keras raises all kinds.
            errors[package] = f"{error!r:.300}"
    if not errors:
        raise ModuleNotFoundError(f"compare needs Keras: pip install tensorflow {packages[0]}")
    hint = "" if packages[0] in errors else f". Try pip install {packages[0]}"
    raise PortError(f"compare needs a Keras that opens the file, and these do not: {errors}{hint}")


def _load(keras: Any, contents: Contents, folder: Path) -> Any:
    """Keras goes by a file's suffix, so it gets copies with the right ones."""
    config, (weights, *_) = contents.config_file, contents.weights_files
    if config and config.name == "config.json" and is_unzipped(config.parent):
        with zipfile.ZipFile(folder / "model.keras", "w") as archive:
            for member in {*config.parent.glob("m*.json"), config, *contents.weights_files}:
                archive.write(member, member.name)
        return keras.models.load_model(str(folder / "model.keras"), compile=False)
    is_listed = "model_weights" in contents.arrays.groups or contents.arrays.names("layer_names")
    copy = str(shutil.copy(weights, folder / ("model.h5" if is_listed else "model.weights.h5")))
    if config is None:
        return keras.models.load_model(copy, compile=False)
    model = keras.models.model_from_json(config.read_text())
    model.load_weights(copy)
    return model


def _layers(model: Any, scope: str) -> Iterator[tuple[str, Any]]:
    for layer in getattr(model, "operations", None) or getattr(model, "layers", ()):
        yield scope + layer.name, layer
        yield from _layers(layer, f"{scope}{layer.name}/")


def _watch(
    layer: Any,
    values: Sequence[Value],
    given: Mapping[Value, Any],
    found: dict[Value, Tensor],
) -> None:
    inner, remaining = layer.call, iter(values)  # They are in the order of Keras's calls.

    def call(*args: Any, **kwargs: Any) -> Any:
        flat = _flat(results := inner(*args, **kwargs))
        for index, value in zip(range(len(flat)), remaining, strict=False):
            if value in given:  # The sum makes a tensor of it.
                flat[index] = flat[index][:1] * 0 + given[value]
            found[value] = _tensor(flat[index])
        return flat if isinstance(results, list | tuple) else flat[0]

    object.__setattr__(layer, "call", functools.wraps(inner)(call))


def _flat(results: Any) -> list[Any]:
    if isinstance(results, dict):
        results = [results[key] for key in sorted(results)]
    is_nested = isinstance(results, list | tuple)
    return [leaf for item in results for leaf in _flat(item)] if is_nested else [results]


def _array(value: Any) -> Any:
    array = numpy.asarray(value.detach() if isinstance(value, Tensor) else value)
    return array.astype("float32") if array.dtype.kind == "f" else array


def _tensor(result: Any) -> Tensor:
    array = numpy.array(_array(result))
    return torch.from_numpy(array.astype("float32") if array.dtype.name == "bfloat16" else array)
