"""Finds the files of a Keras model, and reads its config and its arrays from them."""

import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ..._errors import PortError
from . import hdf5
from .config import Version, decode

MAX_CONFIG_BYTES = 2**27

_USUAL_KERAS_3 = "3.15"  # For a file that does not say which wrote it.
_WEIGHTS_SUFFIXES = (".h5", ".hdf5", ".hdf", ".hd5", ".keras", ".weights")
# What people add to a model's name, to tell its two files apart.
_ROLE = re.compile(r"weights?|architecture|arch|structure|config|json|[\W_]")
_CONFIG_START = re.compile(rb'\s*"?\s*\{.*"(class_name|keras_version)\\?"', re.DOTALL)
_JAVASCRIPT = re.compile(rb'"(modelTopology|weightsManifest)"')


class Contents(NamedTuple):
    config: dict[str, Any]
    arrays: hdf5.Group
    version: Version
    backend: str | None
    config_file: Path | None  # None if the config is in the HDF5 file.
    weights_files: Sequence[Path]


def _start(path: Path) -> bytes:
    if not path.is_file():
        return b""
    with path.open("rb") as file:
        return file.read(2**16)


def is_hdf5(path: Path) -> bool:
    return _start(path).startswith(hdf5.SIGNATURE)


def _is_config(path: Path) -> bool:
    start = _start(path)
    start = start.decode(json.detect_encoding(start), errors="ignore").encode()
    is_model = b"class_name" in start and not _JAVASCRIPT.search(start)
    return is_model and bool(_CONFIG_START.match(start))


def is_unzipped(folder: Path) -> bool:
    """Whether it has what is inside a .keras file."""
    return (folder / "config.json").is_file() and any(folder.glob("model*.weights.*"))


def is_model(path: Path) -> bool:
    return is_unzipped(path) if path.is_dir() else is_hdf5(path) or _is_config(path)


def models_among(paths: Sequence[Path]) -> list[Path]:
    """One path for each model that these files make up."""
    if folders := sorted(filter(is_unzipped, {path.parent for path in paths})):
        return folders
    configs = [path for path in paths if path.suffix.lower() == ".json" and _is_config(path)]
    arrays = [path for path in paths if path.suffix.lower() in _WEIGHTS_SUFFIXES and is_hdf5(path)]
    return arrays and (configs or arrays)


def read(path: Path) -> Contents:
    if path.is_dir():
        return _read_unzipped(path)
    if not is_hdf5(path):
        if path.name == "config.json" and is_unzipped(path.parent):
            return _read_unzipped(path.parent)
        config, weights = _read_json(path), _weights_beside(path)
        return _contents(config, hdf5.read(weights), path, [weights])
    arrays = hdf5.read(path)
    if "model_config" in arrays.attributes:
        return _contents(_parse(arrays.attributes["model_config"], path), arrays, None, [path])
    if path.name == "model.weights.h5" and is_unzipped(path.parent):
        return _read_unzipped(path.parent)
    configs = list(filter(_is_config, sorted(path.parent.glob("*.json"))))
    if len(found := _partners(path, configs)) == 1:
        return _contents(_read_json(found[0]), arrays, found[0], [path])
    is_keras = arrays.names("layer_names") or "nb_layers" in arrays.attributes
    if not is_keras and {"vars", "layers", "model_weights"}.isdisjoint(arrays.groups):
        raise PortError(f"{path} is an HDF5 file, but holds no Keras model")
    raise PortError(
        f"{path} holds only weights, and no architecture. Put the model's JSON beside it as "
        f"{path.name.partition('.')[0]}.json, or build the model in Keras, load these weights and "
        "call model.save()"
    )


def _partners(path: Path, others: Sequence[Path]) -> list[Path]:
    """Those with the same name, or else with one that differs only by words such as "weights"."""
    stem = _ROLE.sub("", path.stem.lower())
    alike = [other for other in others if _ROLE.sub("", other.stem.lower()) == stem]
    return [other for other in alike if other.stem == path.stem] or alike


def _weights_beside(config: Path) -> Path:
    beside = sorted(config.parent.iterdir())
    named = (p for p in beside if p.suffix.lower() in _WEIGHTS_SUFFIXES or p.stem == config.stem)
    candidates = list(filter(is_hdf5, named))
    if len(found := _partners(config, candidates) or candidates) == 1:
        return found[0]
    listed = f", and not one of {[path.name for path in found[:10]]}" if found else ""
    raise PortError(
        f"{config} is a Keras model's JSON, without weights: they must be beside it, in "
        f"{config.stem}.h5{listed}"
    )


def _read_unzipped(folder: Path) -> Contents:
    config, arrays = _read_json(folder / "config.json"), hdf5.Group()
    if not (shards := sorted(folder.glob("model*.weights.h5"))):
        raise PortError(f"{folder} has no model.weights.h5: save it again with Keras's defaults")
    for shard in shards:
        hdf5.read(shard, arrays)
    metadata = _read_json(found) if (found := folder / "metadata.json").is_file() else {}
    config["keras_version"] = metadata.get("keras_version", _USUAL_KERAS_3)
    return _contents(config, arrays, folder / "config.json", shards)


def _read_json(path: Path) -> dict[str, Any]:
    if path.stat().st_size > MAX_CONFIG_BYTES:
        raise PortError(f"{path} is over the limit of {MAX_CONFIG_BYTES >> 20} MiB for a config")
    return _parse(path.read_bytes(), path)


def _parse(text: Any, path: Path) -> dict[str, Any]:
    try:
        config = decode(text)
        config = decode(config) if isinstance(config, str) else config  # json.dump(to_json())
    except (ValueError, TypeError, LookupError, RecursionError) as error:
        raise PortError(f"the JSON in {path} is truncated or corrupt ({error!r:.200})") from None
    if not isinstance(config, dict):
        raise PortError(f"the JSON in {path} is not a Keras model's")
    return config


def _contents(
    config: dict[str, Any], arrays: hdf5.Group, config_file: Path | None, weights: Sequence[Path]
) -> Contents:
    stated = arrays.attributes | config
    if "keras_version" in stated:
        version = Version.parse(str(stated["keras_version"]))
    else:  # Keras 3 leaves it out of a JSON, as the first Keras did.
        version = Version.parse(_USUAL_KERAS_3 if "module" in config else "1")
    backend = arrays.attributes.get("backend", config.get("backend"))
    return Contents(config, arrays, version, backend, config_file, weights)
