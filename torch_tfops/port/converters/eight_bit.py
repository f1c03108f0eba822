"""The eight-bit ops, for the types that TensorFlow has kernels for."""

from collections.abc import Callable
from typing import Any

import torch
from torch import int32, uint8

import torch_tfops as tfops

from ..._window import parse_window
from .. import runtime
from .codes import give_codes, range_options, take_codes
from .node import Node, converter

_ARITHMETIC: dict[str, Callable[..., Any]] = {
    "QuantizedAdd": runtime.quantized_add,
    "QuantizedBiasAdd": runtime.quantized_bias_add,
    "QuantizedMul": runtime.quantized_mul,
}


def _require_types(node: Node, dtype: torch.dtype, *names: str) -> None:
    for name in names:
        node.require(name, dtype)


def _with_range(node: Node, results: Any, dtype: torch.dtype) -> Any:
    return give_codes(node, results[0], dtype), results[1], results[2]


def _in_same_range(node: Node, codes: Any, dtype: torch.dtype, first_end: int = 1) -> Any:
    return give_codes(node, codes, dtype), node.tensor(first_end), node.tensor(first_end + 1)


def _operands(node: Node) -> list[Any]:
    """Two tensors of eight-bit codes, and the ends of their ranges."""
    _require_types(node, uint8, "T1", "T2", "Tinput", "Tfilter")
    _require_types(node, int32, "Toutput", "out_type")
    return [take_codes(node, 0), take_codes(node, 1), *map(node.tensor, range(2, 6))]


def _operand(node: Node) -> list[Any]:
    return [take_codes(node), node.tensor(1), node.tensor(2)]


@converter(*_ARITHMETIC)
def arithmetic(node: Node) -> Any:
    return _with_range(node, node.call(_ARITHMETIC[node.op], *_operands(node)), int32)


@converter("QuantizedMatMul")
def matmul(node: Node) -> Any:
    a, b, *ends = _operands(node)
    a = a.t() if node.attr("transpose_a", False) else a
    b = b.t() if node.attr("transpose_b", False) else b
    return _with_range(node, node.call(runtime.quantized_matmul, a, b, *ends), int32)


@converter("QuantizedConv2D")
def convolve(node: Node) -> Any:
    node.require("dilations", [1, 1, 1, 1])
    strides, padding = node.attr("strides"), node.require("padding", "SAME", "VALID")
    if len(strides) != 4 or strides != [1, strides[1], strides[1], 1] or strides[1] < 1:
        raise NotImplementedError(f"strides={strides} is not implemented, in TensorFlow either")
    settings = {"stride": strides[1], "padding": padding}
    results = node.call(runtime.quantized_conv2d, *_operands(node), **settings)
    return _with_range(node, results, int32)


@converter("RequantizationRange")
def requantization_range(node: Node) -> Any:
    _require_types(node, int32, "Tinput")
    return node.several(node.call(runtime.requantization_range, *_operand(node)), 2)


@converter("Requantize", "QuantizeDownAndShrinkRange")
def requantize(node: Node) -> Any:
    _require_types(node, int32, "Tinput")
    _require_types(node, uint8, "out_type")
    if node.op == "Requantize":
        ends: Any = node.tensor(3), node.tensor(4)
    else:
        ends = node.call(runtime.requantization_range, *_operand(node))
    results = node.call(runtime.requantize, *_operand(node), ends[0], ends[1])
    return _with_range(node, results, uint8)


@converter("QuantizedRelu", "QuantizedRelu6")
def relu(node: Node) -> Any:
    dtype = node.require("Tinput", uint8, int32)
    if node.dtype("out_type", uint8) is not dtype:
        raise NotImplementedError("a change of type is not implemented, in TensorFlow either")
    options = {"cap": 6.0} if node.op == "QuantizedRelu6" else {}
    codes = node.call(runtime.quantized_relu, *_operand(node), dtype, **options)
    return _in_same_range(node, codes, dtype)


@converter("QuantizedAvgPool", "QuantizedMaxPool")
def pool(node: Node) -> Any:
    _require_types(node, uint8, "T")
    given = node.attr("ksize"), node.attr("strides"), node.attr("padding")
    window = parse_window(node.op, *given, "NHWC")[:3]
    if node.op == "QuantizedAvgPool":
        codes = node.call(runtime.quantized_avg_pool, take_codes(node), *window)
    else:
        codes = node.call(tfops.max_pool, take_codes(node).float(), *window)
    return _in_same_range(node, codes, uint8)


@converter("QuantizedReshape")
def reshape(node: Node) -> Any:
    codes = node.call(runtime.reshape, take_codes(node), node.ints(1))
    return _in_same_range(node, codes, node.dtype(default=uint8), first_end=2)


@converter("QuantizedConcat")
def concatenate(node: Node) -> Any:
    dtype, count = node.require("T", uint8, int32), node.input_count // 3
    parts = [take_codes(node, 1 + index) for index in range(count)]
    ends = [node.tensor(index) for index in range(1 + count, 1 + 3 * count)]
    inputs = parts, ends[:count], ends[count:], node.axis(0), dtype
    return _with_range(node, node.call(runtime.quantized_concat, *inputs), dtype)


@converter("QuantizedInstanceNorm")
def instance_norm(node: Node) -> Any:
    _require_types(node, uint8, "T")
    settings = [node.attr("variance_epsilon", 1e-5), node.attr("min_separation", 1e-3)]
    given = node.attr("given_y_min", 0.0), node.attr("given_y_max", 0.0)
    settings += [given] if node.attr("output_range_given", False) else []
    results = node.call(runtime.quantized_instance_norm, *_operand(node), *settings)
    return _with_range(node, results, uint8)


@converter(*(f"QuantizeAndDequantize{version}" for version in ("", "V2", "V3", "V4")))
def quantize_and_dequantize(node: Node) -> Any:
    options = range_options(node)
    if not node.attr("signed_input", True):
        options["signed_input"] = False
    if node.attr("range_given", node.op.endswith("V3")):
        options["range_given"] = True
    if node.require("round_mode", "HALF_TO_EVEN", "HALF_UP") == "HALF_UP":
        options["round_mode"] = "HALF_UP"
    if node.op.endswith("V4"):
        options["clips_gradient"] = True
    if node.op == "QuantizeAndDequantize":
        ends = [node.attr("input_min", 0.0), node.attr("input_max", 0.0)]
    else:
        ends = node.tensors(3)[1:]
    bits = node.axis(3) if node.op.endswith("V3") else node.attr("num_bits", 8)
    return node.call(runtime.quantize_and_dequantize, node.tensor(), *ends, bits, **options)
