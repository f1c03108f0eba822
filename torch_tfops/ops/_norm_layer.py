"""Batch normalization of the last axis with a residual and an activation, as one CPU kernel."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .._function import NativeFunction
from ._epilogue import ACTIVATION, BETA, GAMMA, INPUT, LEAKY_RELU, RESIDUAL, EpilogueFunction

_VECTORS = "Tensor? gamma, Tensor? beta, Tensor? mean, Tensor? variance"
# `of_batch` says that the mean and the variance are the input's own.
_SETTINGS = f"float epsilon, {ACTIVATION}, bool of_batch"


def normalized(
    input: Tensor,
    gamma: Tensor | None,
    beta: Tensor | None,
    mean: Tensor | None,
    variance: Tensor | None,
    epsilon: float,
) -> Tensor:
    """In torch's ops. Without a variance there is no norm."""
    if mean is None or variance is None:
        return input
    scale = (variance + epsilon).rsqrt()
    output = (input - mean) * (scale if gamma is None else scale * gamma)
    return output if beta is None else output + beta


class ChannelMoments(NativeFunction):
    """Each channel's mean and biased variance."""

    schema = "channel_moments(Tensor input) -> (Tensor, Tensor)"
    differentiable = False

    @staticmethod
    def fake(input: Tensor) -> tuple[Tensor, Tensor]:
        return input.new_empty(input.shape[-1]), input.new_empty(input.shape[-1])


class NormLayerBackward(NativeFunction):
    schema = (
        f"norm_layer_backward(Tensor grad, Tensor? kept, Tensor input, {_VECTORS}, {_SETTINGS}, "
        "int wanted) -> Tensor[]"
    )
    differentiable = False

    @staticmethod
    def fake(grad: Tensor, *rest: Any) -> list[Tensor]:
        shapes = {INPUT: grad.shape, RESIDUAL: grad.shape}
        shapes |= dict.fromkeys([GAMMA, BETA], grad.shape[-1:])
        return [grad.new_empty(shape) for bit, shape in shapes.items() if bit & rest[-1]]


class NormLayer(EpilogueFunction):
    schema = f"norm_layer(Tensor input, Tensor? residual, {_VECTORS}, {_SETTINGS}) -> Tensor"
    bits = INPUT, RESIDUAL, GAMMA, BETA

    @staticmethod
    def fake(input: Tensor, *rest: Any) -> Tensor:
        return input.new_empty(input.shape)

    @classmethod
    def save(cls, ctx: Any, args: tuple[Any, ...], output: Tensor) -> None:
        # Without a residual, the input gives the activation's argument again.
        cls.keep(ctx, args, output if args[1] is not None and 0 < args[7] <= LEAKY_RELU else None)

    @classmethod
    def composed(cls, *args: Any) -> Tensor:
        input, gamma, beta, mean, variance, epsilon, _, _, of_batch = args
        if of_batch:
            variance, mean = torch.var_mean(input.reshape(-1, input.shape[-1]), 0, correction=0)
        return normalized(input, gamma, beta, mean, variance, epsilon)

    @classmethod
    def native_gradients(
        cls, grad: Tensor, kept: Tensor | None, tensors: Sequence[Any], settings: Any, wanted: int
    ) -> Sequence[Tensor]:
        return NormLayerBackward.call(grad, kept, *tensors, *settings, wanted)  # type: ignore[no-any-return]


# torch.compile cannot trace a Function's attributes.
channel_moments, norm_layer = ChannelMoments.call, NormLayer.call
