"""Copies an HDF5 file's attributes and arrays to standard output. It is run as a script.

The HDF5 library can crash or spin on a damaged file, so it gets a process of its own, with limits
on its time and memory. Each record is a line of JSON, and an array's bytes follow its record.
"""

import contextlib
import json
import math
import os
import signal
import sys
from typing import Any

MAX_OBJECTS = 1_000_000
SPARE_BYTES = 2**28  # A file's arrays may take this, and MAX_EXPANSION times its size.
MAX_EXPANSION = 16

_SECONDS = 2  # Of processor time, for each object.
_BYTES_PER_SECOND = 10**7
_WORKING_BYTES = 2**30
_SKIPPED = ("optimizer", "optimizer_weights")
_ATTRIBUTES = (
    "model_config",
    "keras_version",
    "backend",
    "layer_names",
    "weight_names",
    "nb_layers",
)


class _RefusedError(Exception):
    """A sound file that asks for what is not done."""


def _allow_time(size: int = 0) -> None:
    if hasattr(signal, "setitimer"):  # The signal ends the process, even inside the library.
        signal.signal(signal.SIGPROF, signal.SIG_DFL)
        signal.setitimer(signal.ITIMER_PROF, _SECONDS + size / _BYTES_PER_SECOND)


def _allow_memory(size: int) -> None:
    with contextlib.suppress(ImportError, OSError, ValueError):  # Not every system has this.
        import resource

        resource.setrlimit(resource.RLIMIT_DATA, (_WORKING_BYTES + size,) * 2)


def _send(**record: Any) -> None:
    sys.stdout.buffer.write(json.dumps(record).encode() + b"\n")


def _text(value: Any) -> Any:
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, list):
        return list(map(_text, value))
    return value.decode() if isinstance(value, bytes) else str(value)


def _check_storage(name: str, dataset: Any, size: int) -> None:
    if dataset.is_virtual or dataset.external:
        raise _RefusedError(f"keeps {name!r} in another file (external storage), which is refused")
    if dataset.compression is None and dataset.id.get_storage_size() < size:
        raise ValueError(f"{name!r} claims the shape {dataset.shape}, but its data is missing")


def _copy(path: str) -> None:
    import h5py
    import numpy

    room = SPARE_BYTES + MAX_EXPANSION * os.path.getsize(path)
    _allow_memory(room)
    links: list[tuple[str, int]] = []

    def note(name: bytes, link: Any) -> bool | None:
        _allow_time()
        links.append((name.decode(), link.type))
        return len(links) > MAX_OBJECTS or None

    _allow_time()
    with open(path, "rb") as stream, h5py.File(stream, "r") as file:
        if file.id.links.visit(note, info=True):
            raise _RefusedError(f"has over {MAX_OBJECTS:,} objects")
        for name, kind in links:
            if kind != h5py.h5l.TYPE_HARD:
                word = "a soft" if kind == h5py.h5l.TYPE_SOFT else "an external"
                raise _RefusedError(f"has {word} link, {name!r}, which is refused")
        for name in ("", *(name for name, _ in links if name.split("/")[0] not in _SKIPPED)):
            _allow_time()
            item = file[name or "/"]
            if isinstance(item, h5py.Group):
                keys = [key for key in item.attrs if key.startswith(_ATTRIBUTES)]
                _send(group=name, attributes={key: _text(item.attrs[key]) for key in keys})
            elif isinstance(item, h5py.Dataset) and item.shape is not None:
                size = math.prod(item.shape) * item.dtype.itemsize
                if (room := room - size) < 0:
                    raise _RefusedError(
                        f"claims the shape {item.shape} for {name!r}, which takes its arrays past "
                        f"the limit of {MAX_EXPANSION} times its size"
                    )
                _check_storage(name, item, size)
                _allow_time(size)
                # Keras stores bfloat16 as two opaque bytes.
                is_opaque = item.dtype == numpy.dtype("V2")
                if item.dtype.kind in "biuf" or is_opaque:
                    array = numpy.asarray(item[()], item.dtype.newbyteorder("="))
                    _send(array=name, dtype=array.dtype.name, shape=array.shape)
                    sys.stdout.buffer.write(array.reshape(-1).view("uint8").data)
                elif name == "model_config":  # Where it is too long for an attribute.
                    _send(group="", attributes={name: _text(item[()])})


if __name__ == "__main__":
    sys.path[:] = sys.argv[2:]
    try:
        _copy(sys.argv[1])
    except _RefusedError as refusal:
        _send(error=str(refusal))
    except Exception as error:
        _send(error=f"is truncated or corrupt ({str(error)[:200] or type(error).__name__!r})")
    else:
        _send(done=True)
    sys.stdout.flush()
    os._exit(0)  # The library's own clean-up can crash after an error.
