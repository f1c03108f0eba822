"""Arithmetic, comparisons, activations and casts."""

import functools
import operator
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F

from .. import runtime
from .._node import Node, converter
from .._patterns import match_swish
from .._values import Sizes

_SAME_NAME = """
    Abs Acos Acosh Asin Asinh Atan Atanh Ceil Cos Cosh Digamma Erf Erfc Erfinv Exp Expm1 Floor
    IsFinite IsInf IsNan Lgamma Log Log1p Reciprocal Relu Round Rsqrt Sigmoid Sin Sinh Sqrt
    Square Tan Tanh
"""
_UNARY: dict[str, Callable[..., Any]] = {
    **{op: getattr(torch, op.lower()) for op in _SAME_NAME.split()},
    "Elu": F.elu,
    "Inv": torch.reciprocal,
    "Invert": torch.bitwise_not,
    "LogicalNot": torch.logical_not,
    "Neg": operator.neg,
    "OnesLike": torch.ones_like,
    "Relu6": F.relu6,
    "Rint": torch.round,
    "Selu": runtime.selu,
    "Softplus": F.softplus,
    "Softsign": F.softsign,
    "ZerosLike": torch.zeros_like,
}
# These take a constant scalar as a Python number.
BINARY: dict[str, Callable[..., Any]] = {
    "Add": operator.add,
    "AddV2": operator.add,
    "Equal": operator.eq,
    "FloorMod": operator.mod,
    "Greater": operator.gt,
    "GreaterEqual": operator.ge,
    "Less": operator.lt,
    "LessEqual": operator.le,
    "LogicalAnd": operator.and_,
    "LogicalOr": operator.or_,
    "Maximum": runtime.maximum,
    "Minimum": runtime.minimum,
    "Mul": operator.mul,
    "NotEqual": operator.ne,
    "Pow": operator.pow,
    "Sub": operator.sub,
}
# These do not. For one, a GPU would turn a division by a number into a multiplication.
_OF_TENSORS: dict[str, Callable[..., Any]] = {
    "Atan2": torch.atan2,
    "BitwiseAnd": torch.bitwise_and,
    "BitwiseOr": torch.bitwise_or,
    "BitwiseXor": torch.bitwise_xor,
    "DivNoNan": runtime.div_no_nan,
    "Mod": torch.fmod,
    "MulNoNan": runtime.mul_no_nan,
    "Select": runtime.select,
    "SelectV2": torch.where,
    "TruncateMod": torch.fmod,
}


@converter(*_UNARY)
def unary(node: Node) -> Any:
    return node.call(_UNARY[node.op], node.tensor())


@converter(*BINARY)
def binary(node: Node) -> Any:
    node.require("incompatible_shape_error", True)
    first, second = node.operand(0), node.operand(1)
    if not isinstance(second, torch.fx.Proxy) or node.op == "FloorMod":
        first = node.tensor(0)
    return node.call(BINARY[node.op], first, second)


@converter("Mul")
def multiply(node: Node) -> Any:
    builder = node.builder
    if swish := match_swish(builder.graph, f"{node.name}:0"):
        beta = builder.operand(builder.value(swish.beta)) if swish.beta else 1.0
        if isinstance(beta, float) and beta == 1:
            return node.call(F.silu, builder.tensor(builder.value(swish.input)))
    return binary(node)


@converter(*_OF_TENSORS)
def of_tensors(node: Node) -> Any:
    return node.call(_OF_TENSORS[node.op], *node.tensors(3 if "Select" in node.op else 2))


@converter("Div", "RealDiv", "TruncateDiv", "FloorDiv")
def divide(node: Node) -> Any:
    first, second = node.tensors(2)
    if not node.dtype().is_floating_point:
        return torch.div(first, second, rounding_mode="floor" if node.op == "FloorDiv" else "trunc")
    # TensorFlow rounds the quotient first, so that 1 // 0.1 is 10. torch gives 9.
    rounding = {"FloorDiv": torch.floor, "TruncateDiv": torch.trunc}.get(node.op)
    return rounding(first / second) if rounding else first / second


@converter("Xlogy", "Xlog1py", "Xdivy")
def zero_wins(node: Node) -> Any:
    """Zero wherever the first input is, whatever the second."""
    first, second = node.tensors(2)
    second = second.where(first != 0, 1)
    if node.op == "Xdivy":
        return first / second
    return first * (second.log() if node.op == "Xlogy" else second.log1p())


@converter("Sign")
def sign(node: Node) -> Any:
    return node.tensor().sign().where(node.tensor() == node.tensor(), node.tensor())  # Keeps NaN.


@converter("SquaredDifference")
def squared_difference(node: Node) -> Any:
    return torch.square(node.tensor(0) - node.operand(1))


@converter("AddN")
def add_all(node: Node) -> Any:
    return functools.reduce(operator.add, node.tensors())


@converter("ClipByValue")
def clip(node: Node) -> Any:
    below = node.call(runtime.minimum, node.tensor(), node.operand(2))
    return node.call(runtime.maximum, below, node.operand(1))


@converter("LeakyRelu")
def leaky_relu(node: Node) -> Any:
    return F.leaky_relu(node.tensor(), node.attr("alpha", 0.2))


@converter("Softmax", "LogSoftmax")
def softmax(node: Node) -> Any:
    return (torch.softmax if node.op == "Softmax" else torch.log_softmax)(node.tensor(), -1)


@converter("Cast")
def cast(node: Node) -> Any:
    source, target = node.dtype("SrcT"), node.dtype("DstT")
    if (
        node.attr("Truncate", False)
        and target.is_floating_point
        and target.itemsize < source.itemsize
    ):
        raise NotImplementedError("Truncate=True is not implemented")
    if source is target:
        return node.value(0)
    # A size keeps its precision even in a model that is moved to 16 bits.
    is_size = isinstance(sizes := node.value(0), Sizes) and sizes.rank == 0
    return node.tensor().to(target if is_size else node.model_dtype("DstT"))
