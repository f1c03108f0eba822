"""Runs ops in a wider dtype where torch lacks them in TensorFlow's, or overflows in it."""

import collections
import dataclasses
import functools
from typing import Any

import torch
from torch.fx import Proxy

from .node import CONVERTERS, Convert, Node

# torch stores the unsigned types from 16 bits on, and computes almost nothing in them. Narrowing
# wraps, as TensorFlow does. These give the same bits whether or not the top one is a sign.
_MODULAR = """
    Add AddN AddV2 BiasAdd BiasAddV1 BitwiseAnd BitwiseOr BitwiseXor Cumsum GatherV2 Invert
    MatrixBandPart Mul OneHot PadV2 Prod ReverseV2 Select SelectV2 Square StridedSlice Sub Sum
"""
# These do not, so int64 cannot stand in for uint64.
_ORDERED = """
    ClipByValue Div FloorDiv FloorMod Max Maximum Mean Min Minimum RealDiv Relu Relu6 TruncateDiv
"""
_WITH_ANOTHER_RESULT_TYPE = "ArgMax ArgMin Greater GreaterEqual Less LessEqual"
# Their gradients pass through products that overflow float16, such as the square of 256.
_OVERFLOWING = "Acosh Asinh Atan2 Pow SquaredDifference Xlog1py Xlogy"

WIDENED: dict[torch.dtype, list[str]] = collections.defaultdict(list)  # The ops, by narrow dtype.


class _WidenedNode(Node):
    """The same node, whose tensors come in another dtype."""

    def __init__(self, node: Node, wide: torch.dtype) -> None:
        vars(self).update(vars(node))
        self._wide = wide

    def tensor(self, index: int = 0) -> Any:
        is_condition = index == 0 and self.op.startswith("Select")
        return super().tensor(index) if is_condition else super().tensor(index).to(self._wide)

    def operand(self, index: int) -> Any:
        operand = super().operand(index)
        if isinstance(operand, int) and operand >= 2**63:
            return operand - 2**64
        return operand.to(self._wide) if isinstance(operand, Proxy) else operand


def _widened(convert: Convert, narrow: torch.dtype, wide: torch.dtype, narrows: bool) -> Convert:
    @functools.wraps(convert)
    def convert_wide(node: Node) -> Any:
        if node.dtype("Tparams" if node.op == "GatherV2" else "T") is not narrow:
            return convert(node)
        result = convert(_WidenedNode(node, wide))
        return result.to(narrow) if narrows else result

    return convert_wide


def _widen(ops: str, narrow: torch.dtype, wide: torch.dtype, *, narrows: bool = True) -> None:
    WIDENED[narrow] += ops.split()
    for op in ops.split():
        convert = _widened(CONVERTERS[op].convert, narrow, wide, narrows)
        CONVERTERS[op] = dataclasses.replace(CONVERTERS[op], convert=convert)


for _narrow in (torch.uint16, torch.uint32):
    _widen(_MODULAR + _ORDERED, _narrow, torch.int64)
    _widen(_WITH_ANOTHER_RESULT_TYPE, _narrow, torch.int64, narrows=False)
_widen(_MODULAR, torch.uint64, torch.int64)
_widen(_OVERFLOWING, torch.float16, torch.float32)
