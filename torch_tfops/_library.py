"""Loads the native library, and reports what is in use."""

import importlib.util
import os
from pathlib import Path
from typing import NamedTuple

import torch

from ._arguments import choice

# In the order of InstructionSet in csrc/cpu/dispatch.h.
INSTRUCTION_SETS = ("baseline", "avx2", "avx512")

# Schemas are declared in Python, beside each op's shape rule. The native libraries add the kernels.
LIBRARY = torch.library.Library("torch_tfops", "FRAGMENT")
LIBRARY.define("get_instruction_set() -> (int, int)")
LIBRARY.define("set_instruction_set(int index) -> ()")


def _load_cpu_library() -> None:
    spec = importlib.util.find_spec("._cpu", __package__)
    if spec is None:
        raise ImportError(
            f"torch_tfops has no compiled library in {Path(__file__).parent}. If that is a source "
            "checkout, start Python in another folder, or build it with `pip install -e .`"
        )
    try:
        torch.ops.load_library(spec.origin)
    except OSError as error:
        raise ImportError(
            f"torch_tfops cannot load {spec.origin} under torch {torch.__version__}: "
            f"{error.__cause__ or error}"
        ) from error


class BackendInfo(NamedTuple):
    """What `backend_info` returns."""

    instruction_set: str
    available_instruction_sets: tuple[str, ...]
    version: str
    torch_version: str


def backend_info() -> BackendInfo:
    """Report which kernels are in use, and the versions of torch_tfops and torch."""
    from . import __version__

    current, best = torch.ops.torch_tfops.get_instruction_set()
    return BackendInfo(
        INSTRUCTION_SETS[current], INSTRUCTION_SETS[: best + 1], __version__, str(torch.__version__)
    )


def set_instruction_set(name: str) -> None:
    """Make the CPU kernels use ``"baseline"``, ``"avx2"`` or ``"avx512"``, in every thread.

    The default is the environment variable ``TORCH_TFOPS_ISA``, or else the best that the
    processor has.
    """
    available = INSTRUCTION_SETS[: torch.ops.torch_tfops.get_instruction_set()[1] + 1]
    name = choice("set_instruction_set", "name (or TORCH_TFOPS_ISA)", name, available)
    torch.ops.torch_tfops.set_instruction_set(available.index(name))


def has_kernels(tensor: torch.Tensor) -> bool:
    """Whether native ops run on the tensor's device."""
    return tensor.is_cpu or tensor.is_meta


_load_cpu_library()
if _requested := os.environ.get("TORCH_TFOPS_ISA"):
    set_instruction_set(_requested)
