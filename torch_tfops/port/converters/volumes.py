"""Convolutions, pooling and patches in three dimensions."""

from typing import Any

import torch_tfops as tfops

from ..._window import parse_window
from ...ops import convolution, extract_volume_patches
from .node import Node, converter
from .operands import require_floats


def _layout(node: Node) -> tuple[str, dict[str, Any]]:
    """The data format, and its keyword unless it is the default."""
    data_format = node.require("data_format", "NDHWC", "NCDHW")
    return data_format, {} if data_format == "NDHWC" else {"data_format": data_format}


@converter("Conv3D", "Conv3DBackpropInputV2")
def convolve(node: Node) -> Any:
    require_floats(node)
    (data_format, options), padding = _layout(node), node.attr("padding")
    given = node.attr("strides"), padding, node.attr("dilations", [1] * 5)
    settings = convolution.parse(node.op, *given, None, data_format, 3)
    if settings.dilations != (1, 1, 1):
        options["dilations"] = settings.dilations
    if node.op == "Conv3D":
        return node.call(tfops.conv3d, *node.tensors(2), settings.strides, padding, **options)
    inputs = node.tensor(2), node.tensor(1), node.ints(0)
    return node.call(tfops.conv3d_transpose, *inputs, settings.strides, padding, **options)


@converter("AvgPool3D", "MaxPool3D")
def pool(node: Node) -> Any:
    data_format, options = _layout(node)
    given = node.attr("ksize"), node.attr("strides"), node.attr("padding")
    window = parse_window(node.op, *given, data_format, 3)[:3]
    function = tfops.avg_pool3d if node.op == "AvgPool3D" else tfops.max_pool3d
    return node.call(function, node.tensor(), *window, **options)


@converter("ExtractVolumePatches")
def patches(node: Node) -> Any:
    ksizes, strides, padding = map(node.attr, ("ksizes", "strides", "padding"))
    settings = extract_volume_patches.parse(ksizes, strides, padding, "NDHWC")[:3]
    return node.call(tfops.extract_volume_patches, node.tensor(), *settings)
