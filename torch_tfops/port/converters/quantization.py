"""Quantized tensors, and the simulation of them in quantization-aware graphs."""

from collections.abc import Callable
from typing import Any

import torch

import torch_tfops as tfops

from .images import grid
from .node import Node, converter

_MODES = ("MIN_COMBINED", "MIN_FIRST", "SCALED")
_FAKE: dict[str, Callable[..., Any]] = {
    "FakeQuantWithMinMaxArgs": tfops.fake_quant_with_min_max_args,
    "FakeQuantWithMinMaxVars": tfops.fake_quant_with_min_max_vars,
    "FakeQuantWithMinMaxVarsPerChannel": tfops.fake_quant_with_min_max_vars_per_channel,
}


@converter(*_FAKE)
def fake_quantize(node: Node) -> Any:
    if node.op.endswith("Args"):
        ends = [node.attr("min", -6.0), node.attr("max", 6.0)]
    else:
        ends = node.tensors(3)[1:]
    bits = node.require("num_bits", 8, *range(2, 17))
    options = {} if bits == 8 else {"num_bits": bits}
    options |= {"narrow_range": True} if node.attr("narrow_range", False) else {}
    return node.call(_FAKE[node.op], node.tensor(), *ends, **options)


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
