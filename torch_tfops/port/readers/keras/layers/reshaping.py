"""Layers that reshape, pad, crop and repeat."""

import functools
from typing import Any

import torch

from .... import runtime
from ....ir import Shape, sizes
from ....ir.shapes import of_rank
from ..calls import Call, layer, spatial_rank
from ..config import Config
from ..symbols import Symbol

METHODS = ("nearest", "bilinear", "bicubic", "area", "lanczos3", "lanczos5", "gaussian")
METHODS += ("mitchellcubic",)  # type: ignore[assignment]


def _flattened(shape: Any) -> Shape:
    return [shape[0], sizes.product(shape[1:])]


@layer("Flatten")
def flatten(call: Call) -> Symbol:
    x, is_planar = call.input, call.channels_first
    if x.value.shape is not None and x.rank == 1:
        return x.unsqueeze(1)
    x = x.moveaxis(1, -1) if is_planar else x
    shapes = lambda shape: _flattened(shape or of_rank(None, 2))  # noqa: E731
    return call.ops.call(torch.flatten, x, start_dim=1, shapes=shapes)


@layer("Reshape")
def reshape(call: Call) -> Symbol:
    target = call.integers("target_shape", least=-1)
    return call.input.reshape([call.input.size(0), *target])


@layer("Permute")
def permute(call: Call) -> Symbol:
    return call.input.apply("Transpose", [0, *call.integers("dims")])


@layer("RepeatVector")
def repeat_vector(call: Call) -> Symbol:
    return call.input.unsqueeze(1).apply("Tile", [1, call.integer("n"), 1])


def _margins(call: Call, key: str) -> list[tuple[int, ...]]:
    """Before and after, for every axis."""
    rank, given = spatial_rank(call), call.get(key)
    is_pair = rank == 1 and isinstance(given, list) and len(given) == 2
    given = given if isinstance(given, list) and not is_pair else [given] * rank
    if len(given) != rank:
        raise ValueError(f"its {key} is {given}")
    pairs = [Config({key: pair}).integers(key, 2, least=0) for pair in given]
    return [(0, 0), (0, 0), *pairs] if call.channels_first else [(0, 0), *pairs, (0, 0)]


@layer("ZeroPadding#D")
def zero_padding(call: Call) -> Symbol:
    return call.input.apply("Pad", _margins(call, "padding"))


@layer("Cropping#D")
def cropping(call: Call) -> Symbol:
    return call.input[tuple(slice(a or None, -b or None) for a, b in _margins(call, "cropping"))]


def _enlarged(factors: dict[int, int], shape: Any) -> Shape:
    return [sizes.multiply(size, factors.get(axis, 1)) for axis, size in enumerate(shape)]


@layer("UpSampling#D")
def upsampling(call: Call) -> Symbol:
    x, factors = call.input.real(), call.integers("size", spatial_rank(call))
    if len(factors) == 2:
        x = x.apply("Transpose", [0, 2, 3, 1]) if call.channels_first else x
        shapes = lambda shape: _enlarged(dict(enumerate(factors, 1)), of_rank(shape, 4))  # noqa: E731
        method = call.choice("interpolation", *METHODS)
        x = call.ops.call(runtime.upsample, x, factors, method, shapes=shapes)
        return x.apply("Transpose", [0, 3, 1, 2]) if call.channels_first else x
    for axis, factor in enumerate(factors, 1 + call.channels_first):
        rule = functools.partial(_enlarged, {axis: factor})
        x = call.ops.call(torch.repeat_interleave, x, factor, axis, shapes=rule)
    return x
