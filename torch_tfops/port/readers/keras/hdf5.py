"""Reads an HDF5 file, by way of `hdf5_worker`."""

import importlib
import itertools
import json
import os
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ..._errors import PortError
from . import hdf5_worker

SIGNATURE = b"\x89HDF\r\n\x1a\n"

# No filter may load a library, and the worker needs no threads.
_ENVIRONMENT = {"HDF5_PLUGIN_PRELOAD": "::", "OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}
_MAX_DEPTH = 128


@dataclass
class Group:
    attributes: dict[str, Any] = field(default_factory=dict)  # Texts, and lists of them.
    groups: dict[str, "Group"] = field(default_factory=dict)
    arrays: dict[str, Tensor] = field(default_factory=dict)

    def at(self, path: str) -> "Group":
        """The group at a path, which is made if there is none. Keras on Windows wrote ``\\``."""
        group = self
        for name in filter(None, path.replace("\\", "/").split("/", _MAX_DEPTH)):
            group = group.groups.setdefault(name, Group())
        return group

    def array(self, path: str) -> Tensor | None:
        folder, _, name = path.rpartition("/")
        return self.at(folder).arrays.get(name)

    def names(self, attribute: str) -> list[str] | None:
        """A list that is too long for one attribute is spread over numbered ones."""
        numbered = (f"{attribute}{index}" for index in itertools.count())
        keys = list(itertools.takewhile(self.attributes.__contains__, numbered))
        keys = [attribute] if attribute in self.attributes else keys
        return [name for key in keys for name in self.attributes[key]] if keys else None


def read(path: Path, root: Group | None = None) -> Group:
    """With a ``root``, the contents are added to it."""
    try:
        importlib.import_module("h5py")
    except ImportError as error:
        raise ModuleNotFoundError(
            "Keras files need h5py: install torch_tfops with the extra [port]", name="h5py"
        ) from error
    root = root or Group()
    command = [sys.executable, "-I", hdf5_worker.__file__, str(path), *map(str, sys.path)]
    streams: dict[str, Any] = {"stdin": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    environment = os.environ | _ENVIRONMENT
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=environment, **streams) as worker:
        try:
            problem = _receive(worker.stdout, root)
        finally:
            worker.kill()
    if problem:
        raise PortError(f"{path} {problem}")
    return root


def _receive(stream: Any, root: Group) -> str:
    """Gives what is wrong with the file, if anything."""
    while (line := stream.readline()).endswith(b"\n"):
        record = json.loads(line)
        if "group" in record:
            root.at(record["group"]).attributes |= record["attributes"]
        elif "array" in record:
            dtype = getattr(torch, record["dtype"].replace("void16", "bfloat16"), None)
            if dtype is None:
                return f"holds {record['array']!r} as {record['dtype']}, which is not supported"
            tensor = torch.empty(record["shape"], dtype=dtype, device="cpu")
            if tensor.numel():
                stream.readinto(tensor.view(-1).view(torch.uint8).numpy())
            folder, _, name = record["array"].rpartition("/")
            root.at(folder).arrays[name] = tensor
        else:
            return str(record.get("error", ""))
    return "is corrupt: the HDF5 library crashed on it, or did not come to an end"
