"""What converters ask of their inputs, beyond what a `Node` tells them."""

import math
from typing import Any

import torch
from torch.fx import Proxy

from .node import Node
from .values import Several


def is_literal(value: Any) -> bool:
    """Whether a number, or a nested list of them, is known before the model runs."""
    return all(map(is_literal, value)) if isinstance(value, list) else not isinstance(value, Proxy)


def small_operand(node: Node, index: int) -> Any:
    """`Node.operand`, for torch functions that refuse a number which overflows the tensor's dtype.

    A model may be moved to float16. A number that may be too large for it stays a tensor.
    """
    operand = node.operand(index)
    is_large = isinstance(operand, float) and 2**15 < abs(operand) < math.inf
    return node.tensor(index) if is_large else operand


def joined_parts(node: Node, count: int) -> Any:
    """`Node.tensors`. All of one op's parts stay one list, since there can be thousands."""
    values = node.operation.inputs[:count]
    whole = node.recorder.results.get(op := values[0].op)
    if op.kind not in ("Split", "SplitV", "Unpack") or not isinstance(whole, Several):
        return node.tensors(count)
    is_all = whole.count == count and values == list(map(op.outputs.get, range(count)))
    return whole.results if is_all else node.tensors(count)


def refuse_dtypes(node: Node, *refused: torch.dtype, attribute: str = "T") -> None:
    if (dtype := node.dtype(attribute)) in refused:
        name = str(dtype).removeprefix("torch.")
        raise NotImplementedError(f"{attribute}={name} is not implemented")


def require_floats(node: Node) -> None:
    if not node.dtype().is_floating_point:
        refuse_dtypes(node, node.dtype())


def number(node: Node, index: int) -> Any:
    """A scalar input as a Python number, which is read when the model runs if it must be."""
    operand = node.operand(index)
    return operand if is_literal(operand) else operand.item()


def index_dtype(node: Node, attribute: str) -> torch.dtype:
    return node.dtype(attribute, torch.int32)


def is_inexact(dtype: torch.dtype) -> bool:
    return dtype.is_floating_point or dtype.is_complex


def used_outputs(node: Node) -> set[int]:
    return {index for index, value in node.operation.outputs.items() if value.uses}
