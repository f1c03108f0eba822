"""Ops on the bits of numbers."""

from typing import Any

import torch

from .. import runtime
from .node import Node, converter
from .operands import is_inexact, refuse_dtypes


@converter("Bitcast")
def bitcast(node: Node) -> Any:
    refuse_dtypes(node, torch.bool)
    refuse_dtypes(node, torch.bool, torch.complex64, torch.complex128, attribute="type")
    # The bits are those of the file's dtypes, even if the model has been moved to others.
    input = node.tensor().to(node.dtype()) if is_inexact(node.dtype()) else node.tensor()
    result = node.call(runtime.bitcast, input, node.dtype("type"))
    return result.to(node.model_dtype("type")) if node.dtype("type") is torch.float32 else result


@converter("LeftShift", "RightShift")
def shift(node: Node) -> Any:
    return node.call(runtime.shift, *node.tensors(2), left=node.op == "LeftShift")


@converter("PopulationCount")
def count_bits(node: Node) -> Any:
    return node.call(runtime.count_bits, node.tensor())


@converter("CompareAndBitpack")
def compare_and_pack(node: Node) -> Any:
    return node.call(runtime.pack_bits, node.tensor() > node.tensor(1))
