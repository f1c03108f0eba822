"""Ops that change the colors or the geometry of images, as augmentation does."""

from typing import Any

import torch

from ..._window import parse_window
from .. import runtime
from ..ir.patterns import operand, operands
from ..runtime._warps import KERNELS
from .images import as_float
from .node import Node, converter
from .values import as_sizes

_ADJUSTMENTS = {
    "AdjustContrastv2": runtime.adjust_contrast,
    "AdjustHue": runtime.adjust_hue,
    "AdjustSaturation": runtime.adjust_saturation,
}


@converter(*_ADJUSTMENTS)
def adjust(node: Node) -> Any:
    return node.call(_ADJUSTMENTS[node.op], *node.tensors(2))


@converter("HSVToRGB", "RGBToHSV")
def change_color_space(node: Node) -> Any:
    if node.op == "RGBToHSV":
        return node.call(runtime.rgb_to_hsv, node.tensor())
    return node.call(runtime.hsv_to_rgb, node.tensor().detach())  # It has no gradient there.


@converter("ScaleAndTranslate")
def scale_and_translate(node: Node) -> Any:
    inputs = as_float(node, node.tensor()), node.ints(1), node.tensor(2), node.tensor(3)
    settings = node.require("kernel_type", *KERNELS), node.attr("antialias", True)
    return node.call(runtime.scale_and_translate, *inputs, *settings, **_resized_from(node))


def _resized_from(node: Node) -> dict[str, Any]:
    """``tf.image.resize`` divides the new size by the old one, and translates by nothing."""
    _, size, scale, translation = node.operation.inputs
    constant = translation.op.constant
    is_still = constant and constant.shape == [2] and not constant.read(True).any()
    for above, below in operands(scale, "RealDiv") if is_still else ():
        if operand(above, "Cast") is size and (old := operand(below, "Cast")):
            sizes = as_sizes(node.recorder.converted(old))
            return {"resized_from": sizes.value} if sizes and sizes.rank == 1 else {}
    return {}


@converter("ImageProjectiveTransformV2", "ImageProjectiveTransformV3")
def project(node: Node) -> Any:
    images, transforms = node.tensors(2)
    return node.call(
        runtime.project,
        *(images, transforms, node.ints(2)),
        node.tensor(3)
        if node.op.endswith("V3")
        else node.call(torch.zeros, [], device=node.device),
        nearest=node.require("interpolation", "BILINEAR", "NEAREST") == "NEAREST",
        mode=node.require("fill_mode", "CONSTANT", "NEAREST", "REFLECT", "WRAP"),
    )


@converter("Dilation2D")
def dilate(node: Node) -> Any:
    given = node.attr("rates"), node.attr("strides"), node.attr("padding")
    rates, strides, padding, _ = parse_window(node.op, *given, "NHWC", ksize_name="rates")
    return node.call(runtime.dilate, *node.tensors(2), strides, rates, padding)
