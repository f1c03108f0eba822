"""Resizes, patches, glimpses, crops and rearrangements."""

from collections.abc import Callable
from typing import Any

import torch

import torch_tfops as tfops

from ...ops import extract_glimpse, extract_image_patches, image_resize
from .layers import layout
from .node import Node, converter

_RESIZES: dict[str, Callable[..., Any]] = {
    "ResizeArea": tfops.resize_area,
    "ResizeBicubic": tfops.resize_bicubic,
    "ResizeBilinear": tfops.resize_bilinear,
    "ResizeNearestNeighbor": tfops.resize_nearest_neighbor,
}


def grid(node: Node) -> dict[str, bool]:
    return {
        name: True for name in ("align_corners", "half_pixel_centers") if node.attr(name, False)
    }


def as_float(node: Node, images: Any) -> Any:
    """TensorFlow's interpolating ops give float32, whatever they are given."""
    dtype = node.dtype()
    return images if dtype is torch.float32 else images.to(node.recorder.floats("dtype"))


@converter(*_RESIZES)
def resize(node: Node) -> Any:
    flags = grid(node)
    image_resize.check_grid(node.op, ("align_corners" in flags, "half_pixel_centers" in flags))
    images = node.tensor() if node.op == "ResizeNearestNeighbor" else as_float(node, node.tensor())
    return node.call(_RESIZES[node.op], images, node.ints(1), **flags)


@converter("CropAndResize")
def crop_and_resize(node: Node) -> Any:
    images, boxes, indices = node.tensors(3)
    return node.call(
        tfops.crop_and_resize,
        *(as_float(node, images), boxes, indices, node.ints(3)),
        method=node.require("method", "bilinear", "nearest"),
        extrapolation_value=node.attr("extrapolation_value", 0.0),
    )


@converter("ExtractImagePatches")
def patches(node: Node) -> Any:
    ksizes, strides, rates, padding = map(node.attr, ("ksizes", "strides", "rates", "padding"))
    settings = extract_image_patches.parse(ksizes, strides, rates, padding, "NHWC")[:4]
    return node.call(tfops.extract_image_patches, node.tensor(), *settings)


@converter("ExtractGlimpse", "ExtractGlimpseV2")
def glimpse(node: Node) -> Any:
    version = 2 if node.op == "ExtractGlimpseV2" else 1
    centered, normalized = node.attr("centered", True), node.attr("normalized", True)
    fill = node.attr("noise", "uniform"), node.attr("uniform_noise", True)
    noise = extract_glimpse.parse(1, centered, normalized, *fill, version, "NHWC")[3]
    options = {"centered": centered, "normalized": normalized, "noise": noise, "version": version}
    return node.call(tfops.extract_glimpse, node.tensor(), node.ints(1), node.tensor(2), **options)


@converter("DepthToSpace", "SpaceToDepth")
def move_depth(node: Node) -> Any:
    function = tfops.depth_to_space if node.op == "DepthToSpace" else tfops.space_to_depth
    return node.call(function, node.tensor(), node.attr("block_size"), **layout(node))


@converter("SpaceToBatchND", "BatchToSpaceND", "SpaceToBatch", "BatchToSpace")
def move_batch(node: Node) -> Any:
    function = tfops.space_to_batch_nd if node.op[0] == "S" else tfops.batch_to_space_nd
    if node.op.endswith("ND"):
        return node.call(function, node.tensor(), node.ints(1), node.ints(2))
    return node.call(function, node.tensor(), [node.attr("block_size")] * 2, node.ints(1))
