"""Complex numbers and Fourier transforms."""

import dataclasses
import functools
from typing import Any

import torch

from .. import runtime
from ..ir import Stored
from . import plumbing
from .node import CONVERTERS, Node, converter

_PARTS = {"Angle": torch.angle, "ComplexAbs": torch.abs, "Imag": torch.imag, "Real": torch.real}


def _in_model_precision(node: Node, reals: Any, attribute: str) -> Any:
    """A model in 16 bits has complex64 numbers, whose parts are wider than its other floats."""
    return reals.to(node.model_dtype(attribute))


@functools.wraps(plumbing.stored)
def _constant(node: Node) -> Any:
    """Complex numbers are held as pairs of floats.

    ``.double()`` would leave a complex tensor behind, and ``.to(dtype)`` drop its imaginary part.
    """
    stored = plumbing.stored(node)
    if not isinstance(stored, Stored) or not stored.tensor.is_complex():
        return stored
    pairs: Any = node.recorder.tensor(
        dataclasses.replace(stored, tensor=torch.view_as_real(stored.tensor))
    )
    return node.call(runtime.complex_of, pairs[..., 0], pairs[..., 1])


CONVERTERS["Const"] = dataclasses.replace(CONVERTERS["Const"], convert=_constant)


@converter("Complex")
def complex_of(node: Node) -> Any:
    return node.call(runtime.complex_of, *node.tensors(2))


@converter(*_PARTS)
def part(node: Node) -> Any:
    return _in_model_precision(node, node.call(_PARTS[node.op], node.tensor()), "Tout")


@converter("Conj")
def conjugate(node: Node) -> Any:
    return node.tensor().conj_physical()


@converter("ConjugateTranspose")
def conjugate_transpose(node: Node) -> Any:
    return node.tensor().permute(node.ints(1)).conj_physical()


@converter(*(kind + axes for kind in ("FFT", "IFFT", "RFFT", "IRFFT") for axes in ("", "2D", "3D")))
def fourier(node: Node) -> Any:
    kind, rank = (node.op[:-2], int(node.op[-2])) if node.op.endswith("D") else (node.op, 1)
    lengths = [node.ints(1)] if "R" in kind else []
    result = node.call(runtime.fft, kind.lower(), node.tensor(), rank, *lengths)
    return _in_model_precision(node, result, "Treal") if kind == "IRFFT" else result
