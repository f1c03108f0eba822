"""Runs ops in a wider dtype where torch lacks them in TensorFlow's, or overflows in it."""

import dataclasses
import functools
from typing import Any

import torch
from torch.fx import Proxy

from .node import CONVERTERS, Convert, Node

# torch stores uint16, and computes almost nothing in it. Narrowing wraps, as TensorFlow does.
_ARITHMETIC = """
    Add AddN AddV2 BiasAdd BiasAddV1 BitwiseAnd BitwiseOr BitwiseXor ClipByValue Cumsum Div FloorDiv
    FloorMod GatherV2 Invert MatrixBandPart Max Maximum Mean Min Minimum Mul OneHot PadV2 Prod
    RealDiv Relu Relu6 ReverseV2 Select SelectV2 Square StridedSlice Sub Sum TruncateDiv
"""
_WITH_ANOTHER_RESULT_TYPE = "ArgMax ArgMin Greater GreaterEqual Less LessEqual"
# Their gradients pass through products that overflow float16, such as the square of 256.
_OVERFLOWING = "Acosh Asinh Atan2 Pow SquaredDifference Xlog1py Xlogy"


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
    for op in ops.split():
        convert = _widened(CONVERTERS[op].convert, narrow, wide, narrows)
        CONVERTERS[op] = dataclasses.replace(CONVERTERS[op], convert=convert)


_widen(_ARITHMETIC, torch.uint16, torch.int64)
_widen(_WITH_ANOTHER_RESULT_TYPE, torch.uint16, torch.int64, narrows=False)
_widen(_OVERFLOWING, torch.float16, torch.float32)
