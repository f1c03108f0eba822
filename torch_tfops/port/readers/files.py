"""Finds out what kind of file a path is, and parses it."""

import json
import re
from pathlib import Path
from typing import Any

from google.protobuf import text_format
from google.protobuf.message import DecodeError

from .._errors import PortError
from .schema import GraphDef, MetaGraphDef, SavedModel

MAX_FILE_BYTES = 2**31  # protobuf's own limit.

# Fields that TensorFlow writes and the schema leaves out. In other text an unknown one is a typo.
_UNDECLARED = re.compile(r"\b(experimental_\w+|debug_info|library|\w+_val)\s*:?\s*[{<]")

_ORIGINAL = "give the TensorFlow model that it was converted from"
_CHECKPOINT = "part of a checkpoint, whose other files are missing or damaged"
_LITE = "named like a TensorFlow Lite file, but is empty, corrupt or something else"
_JAVASCRIPT = f"part of a TensorFlow.js model: {_ORIGINAL}"
# How each kind of file starts.
_STARTS = {
    rb"version https://git-lfs": "a Git LFS pointer: run `git lfs pull` to get the real file",
    rb"PK\x03\x04": "an archive inside another: unpack it first",
    rb"\x1f\x8b\x08|BZh\d1AY&SY|\xfd7zXZ\0": "compressed, and inside an archive: unpack it first",
    rb"\x28\xb5\x2f\xfd": "a zstd archive: unpack it first",
    rb"7z\xbc\xaf\x27\x1c": "a 7z archive: unpack it first",
    rb"Rar!\x1a\x07": "a RAR archive: unpack it first",
    rb"\s*(?i:<!doctype|<html)": "a web page: download the raw file",
}
# These are tried only on what is no graph, since a graph could match by chance.
_OTHER_STARTS = {
    rb'\s*\{.*"(modelTopology|weightsManifest|graph-model|layers-model)"': _JAVASCRIPT,
    rb'\s*(\{|\[\s*\{)\s*"': f"a JSON file, as of a TensorFlow.js model: {_ORIGINAL}",
    rb"model_checkpoint_path:": _CHECKPOINT,
    rb"\x93NUMPY": "a NumPy array, and not a model",
    rb"\x80[\x02-\x05]": "a Python pickle, and not a TensorFlow model",
}
_NAMES = {
    r".*\.(h5|hdf5|keras)": "named like a Keras file, but is empty, corrupt or something else",
    r"variables\.(index|data-\d+-of-\d+)|keras_metadata\.pb|fingerprint\.pb": (
        "one file of a SavedModel or a checkpoint: give the folder that holds saved_model.pb"
    ),
    r".*\.(ckpt(-\d+)?|index|data-\d+-of-\d+)": _CHECKPOINT,
    r".*\.(tflite|lite)": _LITE,
    r"group\d+-shard\d+of\d+(\.bin)?": _JAVASCRIPT,
    r".*\.tar": "a tar archive that is damaged, very old or inside another: unpack it first",
    r".*\.onnx": f"an ONNX model: {_ORIGINAL}",
}


def _refuse_by_start(path: Path, kinds: dict[bytes, str]) -> None:
    with path.open("rb") as file:
        start = file.read(4096)
    for pattern, kind in kinds.items():
        if re.match(pattern, start, re.DOTALL):
            raise PortError(f"{path} is {kind}")


def refuse_known_formats(path: Path) -> None:
    _refuse_by_start(path, _STARTS)


def _refuse_by_name(path: Path) -> None:
    for pattern, kind in _NAMES.items():
        if re.fullmatch(pattern, path.name.lower()):
            raise PortError(f"{path} is {kind}")


def _has_nodes(message: Any) -> bool:
    holders = message.meta_graphs if type(message) is SavedModel else [message]
    graphs = [getattr(holder, "graph_def", holder) for holder in holders]
    return bool(graphs) and all(graph.node and all(map(_is_node, graph.node)) for graph in graphs)


def _is_node(node: Any) -> bool:
    # Read as a graph, a MetaGraphDef has a node whose op is a message, which starts with this byte.
    return bool(node.name and node.op) and node.op[0] != "\n"


def _parse(kind: Any, data: bytes, as_text: bool) -> Any:
    try:
        if as_text:
            text = data.decode(json.detect_encoding(data))  # Windows PowerShell writes UTF-16.
            is_generated = kind is not GraphDef or bool(_UNDECLARED.search(text))
            message = text_format.Parse(text, kind(), allow_unknown_field=is_generated)
        else:
            message = kind.FromString(data)
    except (DecodeError, text_format.ParseError, ValueError, RecursionError) as error:
        return error
    return message if _has_nodes(message) else ValueError("it holds no graph")


def read(path: Path) -> Any:
    """A GraphDef, a SavedModel or a MetaGraphDef."""
    size = path.stat().st_size
    if path.is_file():
        refuse_known_formats(path)
    if size > MAX_FILE_BYTES or not path.is_file():
        _refuse_by_name(path)
        raise PortError(f"{path} is not a regular file of at most 2 GiB, as every graph is")
    data, errors = path.read_bytes(), {}
    for as_text in (False, True):
        for kind in (GraphDef, SavedModel, MetaGraphDef):
            if not isinstance(result := _parse(kind, data, as_text), Exception):
                return result
            errors[as_text, kind] = result
    _refuse_by_name(path)
    _refuse_by_start(path, _OTHER_STARTS)
    start = data[:256].decode(json.detect_encoding(data), errors="replace")
    is_text = "\ufffd" not in start[:-1] and "".join(start.split()).isprintable()
    named = MetaGraphDef if ".meta" in path.name else GraphDef
    error = errors[is_text, SavedModel if "saved_model" in path.name else named]
    raise PortError(
        f"{path} is truncated, corrupt, or neither a frozen GraphDef nor a SavedModel nor a "
        f"MetaGraphDef ({str(error)[:200]!r}). Copy or export it again."
    )
