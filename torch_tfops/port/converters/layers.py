"""Convolutions, biases, pooling and normalization."""

from typing import Any

import torch

import torch_tfops as tfops

from ..._window import parse_window
from ...ops import convolution, fused_conv, max_pool
from .. import runtime
from .node import Node, converter
from .operands import require_floats, used_outputs

_CONVOLUTIONS = {"Conv2D": tfops.conv2d, "DepthwiseConv2dNative": tfops.depthwise_conv2d}


def layout(node: Node) -> dict[str, Any]:
    """The keyword for the data format, unless that is the default."""
    return {"data_format": "NCHW"} if node.require("data_format", "NHWC", "NCHW") == "NCHW" else {}


def _convolution_settings(node: Node) -> tuple[tuple[Any, Any], dict[str, Any]]:
    require_floats(node)
    options, padding = layout(node), node.attr("padding")
    pads = node.attr("explicit_paddings", []) or None
    given = node.attr("strides"), padding, node.attr("dilations", [1] * 4), pads
    settings = convolution.parse(node.op, *given, options.get("data_format", "NHWC"))
    if settings.dilations != (1, 1):
        options["dilations"] = settings.dilations
    return (settings.strides, pads if padding == "EXPLICIT" else padding), options


@converter(*_CONVOLUTIONS, ignored=["use_cudnn_on_gpu"])
def convolve(node: Node) -> Any:
    settings, options = _convolution_settings(node)
    filter = node.tensor(1)
    return node.call(_CONVOLUTIONS[node.op], node.tensor(), filter, *settings, **options)


@converter("Conv2DBackpropInput", ignored=["use_cudnn_on_gpu"])
def convolve_transposed(node: Node) -> Any:
    settings, options = _convolution_settings(node)
    tensors = node.tensor(2), node.tensor(1)
    return node.call(tfops.conv2d_transpose, *tensors, node.ints(0), *settings, **options)


@converter("FusedResizeAndPadConv2D", "FusedPadConv2D")
def convolve_fused(node: Node) -> Any:
    settings = node.attr("mode"), node.attr("strides"), node.attr("padding")
    fused_conv.parse(node.op, [[0, 0]] * 4, *settings, (False, False), "NHWC")
    if node.op == "FusedPadConv2D":
        return node.call(
            tfops.fused_pad_conv2d, node.tensor(), node.ints(1), node.tensor(2), *settings
        )
    inputs = node.tensor(), node.ints(1), node.ints(2), node.tensor(3)
    aligned = node.attr("resize_align_corners", False)
    return node.call(
        tfops.fused_resize_and_pad_conv2d, *inputs, *settings, resize_align_corners=aligned
    )


@converter("BiasAdd", "BiasAddV1")
def bias_add(node: Node) -> Any:
    input, bias = node.tensors(2)
    return node.call(runtime.bias_add, input, bias) if layout(node) else input + bias


@converter(
    "FusedBatchNorm",
    "FusedBatchNormV2",
    "FusedBatchNormV3",
    outputs=["y", "batch_mean", "batch_variance", *(f"reserve_space_{i}" for i in (1, 2, 3))],
)
def fused_batch_norm(node: Node) -> Any:
    axis = -1 if node.require("data_format", "NHWC", "NCHW", "NDHWC", "NCDHW")[-1] == "C" else 1
    options: dict[str, Any] = {} if axis == -1 else {"axis": axis}
    if node.attr("is_training", True):
        moving, options["training"] = [None, None], True
    else:
        moving = [node.tensor(3), node.tensor(4)]
    vectors = [node.tensor(1), node.tensor(2), *moving]
    epsilon = node.attr("epsilon", 1e-4)
    result = node.call(runtime.batch_norm, node.tensor(), *vectors, epsilon, **options)
    share = node.attr("exponential_avg_factor", 1.0)
    if not used_outputs(node) & {1, 2}:
        return result
    statistics: list[Any] = moving
    if "training" in options:
        both = node.call(runtime.batch_statistics, node.tensor(), axis, node.model_dtype("U"))
        statistics = [both[0], both[1]]
        if share != 1:
            statistics = [node.tensor(3 + i).lerp(statistics[i], share) for i in range(2)]
    return result, *(statistic.detach() for statistic in statistics)


@converter("BatchNormWithGlobalNormalization")
def global_batch_norm(node: Node) -> Any:
    require_floats(node)
    input, mean, variance, offset = node.tensors(4)
    factor = (variance + node.attr("variance_epsilon")).rsqrt()
    factor = factor * node.tensor(4) if node.attr("scale_after_normalization") else factor
    return (input - mean) * factor + offset


@converter("MaxPool", "MaxPoolV2")
def pool_maximum(node: Node) -> Any:
    data_format, padding = node.attr("data_format", "NHWC"), node.attr("padding")
    pads = node.attr("explicit_paddings", []) or None
    if node.op == "MaxPool":
        window = node.attr("ksize"), node.attr("strides")
        max_pool.parse(*window, padding, pads, data_format)
    else:
        window = node.ints(1), node.ints(2)
        max_pool.parse(1, 1, padding, None, data_format)
    options = {} if data_format == "NHWC" else {"data_format": data_format}
    return node.call(
        tfops.max_pool,
        node.tensor(),
        *window,
        pads if padding == "EXPLICIT" else padding,
        **options,
    )


def _window(node: Node) -> tuple[Any, ...]:
    given = node.attr("ksize"), node.attr("strides"), node.attr("padding")
    return parse_window(node.op, *given, node.attr("data_format", "NHWC"))[:3]


@converter("AvgPool")
def pool_average(node: Node) -> Any:
    return node.call(tfops.avg_pool, node.tensor(), *_window(node), **layout(node))


@converter("MaxPoolWithArgmax", outputs=["output", "argmax"])
def pool_with_argmax(node: Node) -> Any:
    results = node.call(
        tfops.max_pool_with_argmax,
        node.tensor(),
        *_window(node),
        output_dtype=node.dtype("Targmax", torch.int64),
        include_batch_in_index=node.attr("include_batch_in_index", False),
    )
    return node.several(results, 2)


@converter("LRN")
def normalize_locally(node: Node) -> Any:
    defaults = {"depth_radius": 5, "bias": 1.0, "alpha": 1.0, "beta": 0.5}
    options = {name: node.attr(name, default) for name, default in defaults.items()}
    return node.call(tfops.local_response_normalization, node.tensor(), **options)
