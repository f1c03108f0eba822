"""Batch normalization of the last axis with a residual and an activation, as one CPU kernel."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ._epilogue import (
    ACTIVATION,
    BETA,
    GAMMA,
    INPUT,
    LEAKY_RELU,
    RESIDUAL,
    EpilogueFunction,
    bare_op,
    needs_gradient,
)

_VECTORS = "Tensor? gamma, Tensor? beta, Tensor? mean, Tensor? variance"
# `of_batch` says that the mean and the variance are the input's own.
_SETTINGS = f"float epsilon, {ACTIVATION}, bool of_batch"
_ARGUMENTS = f"Tensor input, Tensor? residual, {_VECTORS}, {_SETTINGS}"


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


def _moments_like(input: Tensor) -> tuple[Tensor, Tensor]:
    return input.new_empty(input.shape[-1]), input.new_empty(input.shape[-1])


def _result_like(input: Tensor, *rest: Any) -> Tensor:
    return input.new_empty(input.shape)


def _gradients_like(grad: Tensor, *rest: Any) -> list[Tensor]:
    shapes = {INPUT: grad.shape, RESIDUAL: grad.shape}
    shapes |= dict.fromkeys([GAMMA, BETA], grad.shape[-1:])
    return [grad.new_empty(shape) for bit, shape in shapes.items() if bit & rest[-1]]


# Each channel's mean and biased variance.
channel_moments = bare_op("channel_moments(Tensor input) -> (Tensor, Tensor)", _moments_like)
_norm_layer = bare_op(f"norm_layer({_ARGUMENTS}) -> Tensor", _result_like)
_norm_layer_backward = bare_op(
    f"norm_layer_backward(Tensor grad, Tensor? kept, Tensor input, {_VECTORS}, {_SETTINGS}, "
    "int wanted) -> Tensor[]",
    _gradients_like,
)


class NormLayer(EpilogueFunction):
    schema = f"recorded_norm_layer({_ARGUMENTS}) -> Tensor"
    kernel, fake = staticmethod(_norm_layer), staticmethod(_result_like)
    bits = INPUT, RESIDUAL, GAMMA, BETA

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
        return _norm_layer_backward(grad, kept, *tensors, *settings, wanted)  # type: ignore[no-any-return]


_record = NormLayer.recorder()


def norm_layer(*args: Any) -> Tensor:
    return (_record if needs_gradient(args[:4]) else _norm_layer)(*args)  # type: ignore[no-any-return]
