"""Finds out what kind of file a path is, and parses it."""

from pathlib import Path
from typing import Any

from google.protobuf import text_format
from google.protobuf.message import DecodeError

from ._errors import PortError
from ._protos import GraphDef, SavedModel

MAX_FILE_BYTES = 2**31  # protobuf's own limit.

_EXPORT = "load it in Keras, call model.export(folder), and give that folder"
_FREEZE = "restore it in TensorFlow, and save a SavedModel or a frozen graph"
# What a file starts with, from which offset.
_SIGNATURES = [
    (0, b"version https://git-lfs", "a Git LFS pointer: run `git lfs pull` to get the real file"),
    (0, b"\x89HDF\r\n", f"a Keras .h5 file: {_EXPORT}"),
    (0, b"PK\x03\x04", f"a .keras file or another zip archive: unpack an archive, or {_EXPORT}"),
    (0, b"\x1f\x8b\x08", "a gzip archive: unpack it first"),
    (4, b"TFL3", "a TensorFlow Lite (.tflite) model: give the model that it was converted from"),
    (0, b"<!DOCTYPE", "a web page: download the raw file"),
]
_SUFFIXES = {
    **dict.fromkeys([".h5", ".hdf5", ".keras"], f"a Keras file: {_EXPORT}"),
    **dict.fromkeys([".ckpt", ".index", ".meta"], f"part of a checkpoint: {_FREEZE}"),
    ".tflite": _SIGNATURES[4][2],
    ".onnx": "an ONNX model: give the TensorFlow model that it was converted from",
}


def refuse_known_formats(path: Path) -> None:
    with path.open("rb") as file:
        start = file.read(64).upper()
    for offset, signature, kind in _SIGNATURES:
        if start.startswith(signature.upper(), offset):
            raise PortError(f"{path} is {kind}")


def _find_saved_model(folder: Path) -> Path:
    for name in ("saved_model.pb", "saved_model.pbtxt"):
        if (folder / name).is_file():
            return folder / name
    inner = sorted(str(path.parent) for path in folder.glob("*/saved_model.pb"))
    hint = f"Did you mean {inner[-1]}?" if inner else f"If it is a checkpoint, {_FREEZE}."
    raise PortError(f"{folder} has no saved_model.pb, so it is not a SavedModel. {hint}")


def _has_nodes(message: Any) -> bool:
    graphs = (
        [m.graph_def for m in message.meta_graphs] if type(message) is SavedModel else [message]
    )
    return bool(graphs) and all(g.node and all(n.name and n.op for n in g.node) for g in graphs)


def _parse(kind: Any, data: bytes, as_text: bool) -> Any:
    try:
        if as_text:
            message = text_format.Parse(data.decode("utf-8-sig"), kind())
        else:
            message = kind.FromString(data)
    except (DecodeError, text_format.ParseError, ValueError, RecursionError) as error:
        return error
    return message if _has_nodes(message) else ValueError("it holds no graph")


def read(path: Path) -> tuple[Any, Path]:
    """A GraphDef or a SavedModel, and the file that it came from."""
    path = _find_saved_model(path) if path.is_dir() else path
    if path.stat().st_size > MAX_FILE_BYTES or not path.is_file():
        raise PortError(f"{path} is not a regular file of at most 2 GiB, as every graph is")
    refuse_known_formats(path)
    data, errors = path.read_bytes(), {}
    for as_text in (False, True):
        for kind in (GraphDef, SavedModel):
            if not isinstance(result := _parse(kind, data, as_text), Exception):
                return result, path
            errors[as_text, kind is SavedModel] = result
    if known := _SUFFIXES.get(path.suffix.lower()):
        raise PortError(f"{path} is {known}")
    error = errors[
        data[:256].replace(b"\n", b"").decode("latin-1").isprintable(), "saved_model" in path.name
    ]
    raise PortError(
        f"{path} is truncated, corrupt, or neither a frozen GraphDef nor a SavedModel "
        f"({str(error)[:200]!r}). Copy or export it again."
    )
