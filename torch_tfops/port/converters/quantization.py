"""Quantized tensors, and the simulation of them in quantization-aware graphs."""

from collections.abc import Callable
from typing import Any

import torch

import torch_tfops as tfops

from .. import runtime
from .codes import give_codes, range_options, take_codes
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


def _mode(node: Node) -> str:
    mode: str = node.require("mode", *_MODES)
    if mode == "MIN_FIRST" and node.attr("axis", -1) != -1:
        raise NotImplementedError("MIN_FIRST with an axis is not implemented, in TensorFlow either")
    return mode


@converter("QuantizeV2", outputs=["output", "output_min", "output_max"])
def quantize(node: Node) -> Any:
    node.require("ensure_minimum_range", 0.01)
    options, dtype = range_options(node), node.dtype(default=torch.uint8)
    if node.require("round_mode", "HALF_AWAY_FROM_ZERO", "HALF_TO_EVEN") == "HALF_TO_EVEN":
        options["round_mode"] = "HALF_TO_EVEN"
    results = node.call(runtime.quantize, *node.tensors(3), dtype, _mode(node), **options)
    return give_codes(node, results[0], dtype), results[1], results[2]


@converter("Dequantize")
def dequantize(node: Node) -> Any:
    inputs = take_codes(node), node.tensor(1), node.tensor(2), node.dtype(default=torch.uint8)
    floats = node.call(runtime.dequantize, *inputs, _mode(node), **range_options(node))
    return floats.to(node.model_dtype("dtype"))


@converter("QuantizedResizeBilinear", outputs=["resized_images", "out_min", "out_max"])
def quantized_resize(node: Node) -> Any:
    if (dtype := node.dtype()) is torch.int8:
        raise NotImplementedError("T=qint8 is not implemented, in TensorFlow either")
    if dtype.is_floating_point:
        inputs = node.tensor(), node.ints(1), node.tensor(2), node.tensor(3)
        return node.several(node.call(tfops.quantized_resize_bilinear, *inputs, **grid(node)), 3)
    codes = node.call(runtime.quantized_resize, take_codes(node), node.ints(1), dtype, **grid(node))
    return give_codes(node, codes, dtype), node.tensor(2), node.tensor(3)
