"""Finds the graph's file and the variables that a path, a folder or an archive stands for."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from google.protobuf import text_format

from .._errors import PortError
from ..ir import VARIABLES
from . import files, keras, lite
from .checkpoint import OBJECT_GRAPH, Checkpoint, is_single_file
from .schema import CheckpointState, GraphDef

_SAVED_MODELS = ("saved_model.pb", "saved_model.pbtxt")
_CHECKPOINT_PART = re.compile(r"\.(index|data-\d+-of-\d+)$")
_META = re.compile(r"\.meta(\.txt|\.pbtxt|txt)?$")
_STEP = re.compile(r"-(\d+)$")
_MAX_STATE_BYTES = 2**24
_NAMES_SHOWN = 10


class Location(NamedTuple):
    graph: Path  # Or a Keras model.
    variables: Path | None = None  # A checkpoint's prefix, if the path has named one.


def locate(path: Path) -> Location:
    if keras.is_model(path) or lite.is_lite(path):
        return Location(path)
    if path.is_dir():
        return _in_folder(path)
    if path.name == "checkpoint" and path.is_file() and (prefix := _latest_checkpoint(path.parent)):
        return _of_checkpoint(prefix)
    prefix = Path(_CHECKPOINT_PART.sub("", str(path)))
    if prefix.name == "variables" and (saved := _saved_model(prefix.absolute().parent.parent)):
        return Location(saved)
    if path.is_file() and prefix == path and not is_single_file(path):
        return Location(path)
    if _has_values(prefix) or _sibling(prefix, ".meta").is_file():
        return _of_checkpoint(prefix)
    return Location(path)


def variables_beside(meta: Path) -> Path:
    """For a MetaGraphDef: the checkpoint of its name or, if that has no step, its folder's."""
    own = meta.with_name(_META.sub("", meta.name) if _META.search(meta.name) else meta.stem)
    if _has_values(own) or _STEP.search(own.name):
        return own
    # Another .meta says that the values are another model's.
    others = (p for p in _prefixes(meta.parent) if _series(p) == own.name or not _graph_of(p))
    return _latest_checkpoint(meta.parent, list(others)) or own


def in_archive(archive: Path, folder: Path, members: Sequence[Path]) -> Location:
    """Its SavedModel, or else its frozen graph, or else its checkpoint, or else its Keras model."""
    if len(members) == 1:
        return locate(members[0])
    saved = {member.parent for member in members if member.name in _SAVED_MODELS}
    newest = {_newest_version(f.parent) if f.name.isdecimal() else f for f in saved}
    found = [f for f in newest if f and saved.isdisjoint(f.parents)]
    for suffix in (".pb", ".pbtxt"):
        found = found or [m for m in members if m.suffix == suffix and _is_frozen(m)]
    metas = [member for member in members if _META.search(member.name)]
    found = found or list({meta.parent for meta in metas if _prefixes(meta.parent)}) or metas
    found = found or keras.models_among(members) or list(filter(lite.is_lite, members))
    if len(found) > 1:
        names = _listed(path.relative_to(folder) for path in found)
        raise PortError(f"{archive} holds several models. Unpack it, and give one of {names}")
    if found:
        return locate(found[0])
    for member in members:  # For the reason why it is no model.
        if member.suffix in (".index", ".pb"):
            files.read(locate(member).graph)
        elif member.suffix in (".h5", ".keras", ".tflite") or member.name == "model.json":
            files.read(member)
    names = _listed(member.relative_to(folder) for member in members)
    raise PortError(
        f"{archive} holds no SavedModel, frozen graph or checkpoint, and no whole Keras model. "
        f"It has {names}"
    )


def _listed(paths: Iterable[Path]) -> str:
    names = sorted(map(str, paths))
    return f"{names[:_NAMES_SHOWN]}" + " and more" * (len(names) > _NAMES_SHOWN)


def _is_frozen(path: Path) -> bool:
    try:
        message = files.read(path)
    except PortError:
        if path.suffix == ".pb" and "frozen" in path.name:  # Not to load another in its place.
            raise
        return False
    graph = message if type(message) is GraphDef else getattr(message, "graph_def", None)
    return graph is not None and not has_variables(graph)


def has_variables(graph_def: Any) -> bool:
    return any(node.op in VARIABLES for node in graph_def.node)


def _in_folder(folder: Path) -> Location:
    if saved := _saved_model(folder) or _saved_model(_newest_version(folder) or folder):
        return Location(saved)
    if prefix := _latest_checkpoint(folder):
        return _of_checkpoint(prefix)
    models = keras.models_among(sorted(folder.iterdir()))
    if [model.suffix for model in models] == [".json"]:  # An architecture and its weights.
        return Location(models[0])
    if (folder / "model.json").is_file():
        files.read(folder / "model.json")
    inner = [path.parent for path in folder.glob("*/saved_model.pb")]
    inner += [*folder.glob("*.pb"), *folder.glob("*.meta"), *folder.glob("*.keras"), *models]
    inner += folder.glob("*.tflite")
    hint = f" Did you mean one of {_listed(inner)}?" if inner else ""
    raise PortError(
        f"{folder} has no saved_model.pb, so it is not a SavedModel, and it has no numbered "
        f"versions of one and no checkpoint.{hint}"
    )


def _saved_model(folder: Path) -> Path | None:
    return next((folder / name for name in _SAVED_MODELS if (folder / name).is_file()), None)


def _newest_version(folder: Path) -> Path | None:
    versions = [path for path in folder.iterdir() if path.name.isdecimal() and _saved_model(path)]
    return max(versions, key=lambda path: int(path.name), default=None)


def _sibling(prefix: Path, suffix: str) -> Path:
    return Path(f"{prefix}{suffix}")


def _has_values(prefix: Path) -> bool:
    return _sibling(prefix, ".index").is_file() or is_single_file(prefix)


def _step(prefix: Path) -> int:
    return int(match[1]) if (match := _STEP.search(prefix.name)) else -1


def _series(prefix: Path) -> str:
    return _STEP.sub("", prefix.name)


def _prefixes(folder: Path) -> list[Path]:
    named = {path.with_suffix("") for path in folder.glob("?*.index")}
    named |= {path.with_suffix("") for path in folder.glob("?*.meta")}
    return sorted(filter(_has_values, named | {*folder.glob("*.ckpt*")}))


def _stated_name(folder: Path) -> str | None:
    """From the file ``checkpoint``, without its folder, which is stale once files have moved."""
    state = folder / "checkpoint"
    if not state.is_file() or state.stat().st_size > _MAX_STATE_BYTES:
        return None
    try:
        parsed = text_format.Parse(state.read_bytes(), CheckpointState(), allow_unknown_field=True)
    except (text_format.ParseError, ValueError, RecursionError):
        return None
    return str(re.split(r"[/\\]", parsed.model_checkpoint_path)[-1])


def _latest_checkpoint(folder: Path, prefixes: Sequence[Path] | None = None) -> Path | None:
    """By steps and not by the files' times, which copying changes."""
    prefixes, stated = _prefixes(folder) if prefixes is None else prefixes, _stated_name(folder)
    prefixes = [prefix for prefix in prefixes if prefix.name == stated] or prefixes
    latest = {_series(prefix): prefix for prefix in sorted(prefixes, key=_step)}
    if len(latest) > 1:
        raise PortError(f"{folder} has several checkpoints: give one of {_listed(latest.values())}")
    return next(iter(latest.values()), None)


def _graph_of(prefix: Path) -> Path | None:
    """Its own .meta. A long run may write one only once, and then that of its series will do."""
    if (own := _sibling(prefix, ".meta")).is_file():
        return own
    others = [meta.with_suffix("") for meta in prefix.parent.glob("?*.meta")]
    others = [other for other in others if _series(other) == _series(prefix)]
    return _sibling(max(others, key=_step), ".meta") if others else None


def _of_checkpoint(prefix: Path) -> Location:
    if graph := _graph_of(prefix):
        return Location(graph, prefix)
    if not is_single_file(prefix) and OBJECT_GRAPH in Checkpoint(prefix):
        raise PortError(
            f"{prefix} is a TF2 checkpoint, which holds weights and no graph: build the model in "
            "TensorFlow, restore it, and save a SavedModel"
        )
    raise PortError(
        f"{prefix} is a checkpoint without its graph, {prefix.name}.meta. If the graph is in a "
        "MetaGraphDef of another name, put that beside it and give its path"
    )
