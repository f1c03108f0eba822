"""Dropout and noise."""

import functools
from typing import Any

import torch
import torch.nn.functional as F

from .... import runtime
from ..calls import Call, layer, spatial_rank
from ..symbols import Symbol


def dropped(call: Call, x: Symbol, rate: float, path: str) -> Symbol:
    if call.training is None:
        return call.module(functools.partial(torch.nn.Dropout, rate), "Dropout", x, path)
    return call.ops.call(F.dropout, x, p=rate, training=True) if call.training else x


def _noise_shape(call: Call) -> Any:
    shape = call.get("noise_shape", None)
    if shape is not None and not all(n is None or (type(n) is int and n > 0) for n in shape):
        raise ValueError(f"its noise_shape is {shape}")
    return shape


@layer("Dropout", mask="kept")
def dropout(call: Call) -> Any:
    x, rate, shape = call.input.real(), call.share("rate"), _noise_shape(call)
    if shape is None:
        return dropped(call, x, rate, call.place.path)
    return call.in_training(runtime.shaped_dropout, x, rate, shape)


@layer("SpatialDropout#D", mask="kept")
def spatial_dropout(call: Call) -> Any:
    call.ignore("noise_shape")
    space: list[int | None] = [1] * spatial_rank(call)
    shape = [None, None, *space] if call.channels_first else [None, *space, None]
    return call.in_training(runtime.shaped_dropout, call.input.real(), call.share("rate"), shape)


@layer("StochasticDepth")
def stochastic_depth(call: Call) -> Any:
    x, rate = call.input.real(), call.share("drop_path_rate")
    return call.in_training(runtime.shaped_dropout, x, rate, [None, *[1] * (x.rank - 1)])


@layer("AlphaDropout", mask="kept")
def alpha_dropout(call: Call) -> Any:
    rate, shape = call.share("rate"), _noise_shape(call)
    return call.in_training(runtime.shaped_alpha_dropout, call.input.real(), rate, shape)


@layer("GaussianDropout", mask="kept")
def gaussian_dropout(call: Call) -> Any:
    return call.in_training(runtime.gaussian_dropout, call.input.real(), call.share("rate"))


@layer("GaussianNoise", mask="kept")
def gaussian_noise(call: Call) -> Any:
    return call.in_training(runtime.random_noise, call.input.real(), call.number("stddev"))
