"""Arithmetic, comparisons, activations and casts."""

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy
import torch
import torch.nn.functional as F

from .. import runtime
from .node import Node, converter
from .operands import is_inexact, is_literal, require_floats, small_operand
from .values import Sizes

_SAME_NAME = """
    Abs Acos Acosh Asin Asinh Atan Atanh Ceil Cos Cosh Erf Erfc Erfinv Exp Expm1 Floor IsFinite
    IsInf IsNan Log Log1p Relu Round Rsqrt Sigmoid Sin Sinh Sqrt Square Tan Tanh
"""
_UNARY: dict[str, Callable[..., Any]] = {
    **{op: getattr(torch, op.lower()) for op in _SAME_NAME.split()},
    "Elu": F.elu,
    "Invert": torch.bitwise_not,
    "LogicalNot": torch.logical_not,
    "Neg": operator.neg,
    "OnesLike": torch.ones_like,
    "Relu6": F.relu6,
    "Rint": torch.round,
    "Selu": runtime.selu,
    "Softsign": F.softsign,
    "ZerosLike": torch.zeros_like,
}
# These take a constant scalar as a Python number.
BINARY: dict[str, Callable[..., Any]] = {
    "Add": operator.add,
    "AddV2": operator.add,
    "Equal": operator.eq,
    "Greater": operator.gt,
    "GreaterEqual": operator.ge,
    "Less": operator.lt,
    "LessEqual": operator.le,
    "LogicalAnd": operator.and_,
    "LogicalOr": operator.or_,
    "Mul": operator.mul,
    "NotEqual": operator.ne,
    "Sub": operator.sub,
}
# These do not. For one, a GPU would turn a division by a number into a multiplication.
_OF_TENSORS: dict[str, Callable[..., Any]] = {
    "Atan2": torch.atan2,
    "BitwiseAnd": torch.bitwise_and,
    "BitwiseOr": torch.bitwise_or,
    "BitwiseXor": torch.bitwise_xor,
    "DivNoNan": runtime.div_no_nan,
    "MulNoNan": runtime.mul_no_nan,
    "Select": runtime.select,
    "SelectV2": torch.where,
    "Xdivy": runtime.xdivy,
    "Xlogy": runtime.xlogy,
}


@converter(*_UNARY)
def unary(node: Node) -> Any:
    return node.call(_UNARY[node.op], node.tensor())


@converter("Inv", "Reciprocal")
def reciprocal(node: Node) -> Any:
    if not node.dtype().is_complex:
        require_floats(node)
    return torch.reciprocal(node.tensor())


@converter("Digamma", "Lgamma")
def gamma(node: Node) -> Any:
    """TensorFlow's digamma is -inf at both zeros. torch's is only at +0, which adding 0 gives."""
    return node.call(getattr(torch, node.op.lower()), node.tensor() + 0)


@converter("Softplus")
def softplus(node: Node) -> Any:
    # From 20 on torch returns the input itself, which is exact only up to float32.
    options = {"threshold": 40} if node.dtype() is torch.float64 else {}
    return node.call(F.softplus, node.tensor(), **options)


@converter(*BINARY)
def binary(node: Node) -> Any:
    first, second = node.operand(0), node.operand(1)
    return node.call(BINARY[node.op], node.tensor(0) if is_literal(second) else first, second)


@converter("Maximum", "Minimum")
def extreme(node: Node) -> Any:
    second = small_operand(node, 1)
    first = node.tensor(0) if is_literal(second) else small_operand(node, 0)
    return node.call(runtime.maximum if node.op == "Maximum" else runtime.minimum, first, second)


@converter("Equal", "NotEqual")
def equality(node: Node) -> Any:
    is_strict = node.attr("incompatible_shape_error", True)
    if is_strict or is_literal(node.operand(0)) or is_literal(node.operand(1)):
        return binary(node)
    return node.call(runtime.equal if node.op == "Equal" else runtime.not_equal, *node.tensors(2))


@converter("Pow")
def power(node: Node) -> Any:
    if is_literal(exponent := small_operand(node, 1)):
        return node.tensor() ** exponent
    return node.call(runtime.power, *node.tensors(2))


@converter(*_OF_TENSORS)
def of_tensors(node: Node) -> Any:
    return node.call(_OF_TENSORS[node.op], *node.tensors(3 if "Select" in node.op else 2))


def _rounding(node: Node) -> str:
    return "floor" if node.op.startswith("Floor") else "trunc"


@converter("Div", "RealDiv", "TruncateDiv", "FloorDiv")
def divide(node: Node) -> Any:
    first, second = node.tensors(2)
    if not is_inexact(node.dtype()):
        return node.call(runtime.divide_integers, first, second, _rounding(node))
    # TensorFlow rounds the quotient first, so that 1 // 0.1 is 10. torch gives 9.
    rounding = {"FloorDiv": torch.floor, "TruncateDiv": torch.trunc}.get(node.op)
    # Detached, or the rounding's gradient of 0 would be divided by a divisor of 0.
    return rounding((first / second).detach()) if rounding else first / second


@converter("FloorMod", "Mod", "TruncateMod")
def remainder(node: Node) -> Any:
    return node.call(runtime.remainder, *node.tensors(2), _rounding(node))


@converter("Xlog1py")
def xlog1py(node: Node) -> Any:
    return node.call(runtime.xlogy, *node.tensors(2), plus_one=True)


@converter("Sign")
def sign(node: Node) -> Any:
    input = node.tensor()
    return input.sign().where(input == input, input.detach())  # Keeps NaN.


@converter("SquaredDifference")
def squared_difference(node: Node) -> Any:
    return torch.square(node.tensor(0) - node.operand(1))


@converter("ApproximateEqual")
def approximately_equal(node: Node) -> Any:
    require_floats(node)
    return (node.tensor(0) - node.tensor(1)).abs() <= node.attr("tolerance", 1e-5)


@converter("AddN")
@converter("AccumulateNV2", ignored=["shape"])
def add_all(node: Node) -> Any:
    return functools.reduce(operator.add, node.tensors())


@converter("ClipByValue")
def clip(node: Node) -> Any:
    bounds = small_operand(node, 1), small_operand(node, 2)
    return node.call(runtime.clip, node.tensor(), *bounds)


@converter("LeakyRelu")
def leaky_relu(node: Node) -> Any:
    alpha = node.attr("alpha", 0.2)
    if node.dtype() is torch.float64:  # The attribute is a float32, and here the digits show.
        alpha = float(numpy.float32(alpha))
    return F.leaky_relu(node.tensor(), alpha)


@converter("Softmax", "LogSoftmax")
def softmax(node: Node) -> Any:
    return (torch.softmax if node.op == "Softmax" else torch.log_softmax)(node.tensor(), -1)


@converter("Cast")
def cast(node: Node) -> Any:
    source, target = node.dtype("SrcT"), node.dtype("DstT")
    narrows = is_inexact(target) and target.to_real().itemsize < source.to_real().itemsize
    if node.attr("Truncate", False) and narrows:
        raise NotImplementedError("Truncate=True is not implemented")
    if source is target:
        return node.value(0)
    if target.is_complex:
        like = node.recorder.floats("dtype") if target is torch.complex64 else target
        return node.call(runtime.as_complex, node.tensor(), like)
    if source.is_complex and not target.is_floating_point:
        raise NotImplementedError("a cast of complex numbers to integers is not implemented")
    if source.is_complex:
        return torch.real(node.tensor()).to(node.model_dtype("DstT"))
    if source.is_floating_point and target in (torch.uint8, torch.int8, torch.uint16, torch.int16):
        return node.call(runtime.saturate, node.tensor(), target)
    # A size keeps its precision even in a model that is moved to 16 bits.
    is_size = isinstance(sizes := node.value(0), Sizes) and sizes.rank == 0
    return node.tensor().to(target if is_size else node.model_dtype("DstT"))
