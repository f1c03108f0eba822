"""Quantized tensors, and the simulation of them in quantization-aware graphs."""

from typing import Any

import torch

import torch_tfops as tfops

from .. import runtime
from .._node import Node, converter
from .images import grid

_MODES = ("MIN_COMBINED", "MIN_FIRST", "SCALED")


@converter(
    "FakeQuantWithMinMaxArgs", "FakeQuantWithMinMaxVars", "FakeQuantWithMinMaxVarsPerChannel"
)
def fake_quantize(node: Node) -> Any:
    if node.op.endswith("Args"):
        ends = [node.attr("min", -6.0), node.attr("max", 6.0)]
    else:
        ends = node.tensors(3)[1:]
    bits, narrow = node.require("num_bits", 8, *range(2, 17)), node.attr("narrow_range", False)
    return node.call(runtime.fake_quant, node.tensor(), *ends, num_bits=bits, narrow_range=narrow)


@converter("QuantizeV2", outputs=["output", "output_min", "output_max"])
def quantize(node: Node) -> Any:
    node.require("axis", -1)
    node.require("ensure_minimum_range", 0.01)
    mode = node.require("mode", *_MODES)
    rounding = node.require("round_mode", "HALF_AWAY_FROM_ZERO", "HALF_TO_EVEN")
    narrow = node.attr("narrow_range", False)
    results = node.call(
        tfops.quantize, *node.tensors(3), node.dtype(), mode, rounding, narrow_range=narrow
    )
    return node.several(results, 3)


@converter("Dequantize")
def dequantize(node: Node) -> Any:
    node.require("axis", -1)
    mode, narrow = node.require("mode", *_MODES), node.attr("narrow_range", False)
    floats = node.call(tfops.dequantize, *node.tensors(3), mode, narrow_range=narrow)
    return floats.to(node.model_dtype("dtype"))


@converter("QuantizedResizeBilinear", outputs=["resized_images", "out_min", "out_max"])
def quantized_resize(node: Node) -> Any:
    if node.dtype() is torch.int8:
        raise NotImplementedError("T=qint8 is not implemented, in TensorFlow either")
    inputs = node.tensor(), node.ints(1), node.tensor(2), node.tensor(3)
    return node.several(node.call(tfops.quantized_resize_bilinear, *inputs, **grid(node)), 3)
