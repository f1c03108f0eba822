"""A bilinear resize, mirror padding, or both, and then a convolution: the fused op."""

from typing import Any

import torch
from torch import Tensor, fx
from torch.nn import Module

import torch_tfops as tfops

from ..._internals import is_unhooked, may_fuse, submodule_at
from ...nn import Conv2D
from ...nn._block import is_convolution
from .editor import is_call
from .flat import FlatGraph, Path

_NO_PADS = [[0, 0]] * 4
_GRID = "align_corners", "half_pixel_centers"


def _fits(layer: Module) -> bool:
    if not (isinstance(layer, Conv2D) and is_convolution(layer) and layer.groups in (1, None)):
        return False
    is_plain = layer.data_format == "NHWC" and isinstance(layer.padding, str)
    return is_plain and layer.dilations == (1, 1)


def run_resized(model: Module, path: Path, input: Tensor, size: Any, grid: Any, mirror: Any) -> Any:
    layer = submodule_at(model, path)
    paddings, mode = mirror or (_NO_PADS, "REFLECT")
    if _fits(layer) and is_unhooked(layer) and may_fuse((input, layer.filter, layer.bias)):
        fits = input.ndim == 4 and input.shape[-1] == layer.in_channels
        if fits and input.dtype is layer.filter.dtype is torch.float32:
            rest = paddings, layer.filter, mode, layer.strides, layer.padding
            if size is None:
                return layer.activated(tfops.fused_pad_conv2d(input, *rest, bias=layer.bias))
            output = tfops.fused_resize_and_pad_conv2d(
                input, size, *rest, grid[0], half_pixel_centers=grid[1], bias=layer.bias
            )
            return layer.activated(output)
    if size is not None:
        input = tfops.resize_bilinear(
            input, size, align_corners=grid[0], half_pixel_centers=grid[1]
        )
    return layer(tfops.mirror_pad(input, paddings, mode) if mirror else input)


def _pads_only_pixels(node: Any) -> bool:
    if not is_call(node, tfops.mirror_pad) or node.all_input_nodes != [node.args[0]]:
        return False
    return len(node.args) == 3 and len(pads := node.args[1]) == 4 and not any([*pads[0], *pads[3]])


def fuse_resize(flat: FlatGraph, last: fx.Node) -> None:
    if not (found := flat.called_layer(last, _fits)):
        return
    nodes, size, grid, mirror = [last], None, None, None
    input: Any = last.args[0]
    if flat.only_user(input) and _pads_only_pixels(input):
        nodes, mirror, input = [input, *nodes], input.args[1:], input.args[0]
    is_resized = flat.only_user(input) and is_call(input, tfops.resize_bilinear)
    if is_resized and len(input.args) == 2 and set(input.kwargs) <= set(_GRID):
        grid = [input.kwargs.get(name, False) for name in _GRID]
        nodes, size, input = [input, *nodes], input.args[1], input.args[0]
    if len(nodes) > 1:
        flat.replace(nodes, run_resized, flat.itself, found[0], input, size, grid, mirror)
