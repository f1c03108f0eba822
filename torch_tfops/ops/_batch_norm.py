"""Keras's batch normalization."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .._arguments import FLOATS, check_same_device, check_tensor
from .._signatures import public
from ._epilogue import Activation
from ._fusing import normalize

OP = "BatchNormalization"


def channels_of(input: Tensor, axis: int) -> int:
    check_tensor(OP, "input", input, None, FLOATS)
    if not -input.ndim <= axis < input.ndim:
        raise ValueError(f"{OP}: axis is {axis}, but input has shape {list(input.shape)}")
    return input.shape[axis]


@public()
def batch_norm(
    input: Tensor,
    gamma: Tensor | None,
    beta: Tensor | None,
    moving_mean: Tensor | None,
    moving_variance: Tensor | None,
    axis: int,
    training: bool,
    momentum: float,
    epsilon: float,
    unbiased: bool,
) -> Tensor:
    """In training, normalize by the batch's statistics and move the averages towards them."""
    like = next((vector for vector in (moving_mean, gamma, beta) if vector is not None), None)
    like = input.new_empty(channels_of(input, axis)) if like is None else like
    channels = like.shape[0]
    if channels_of(input, axis) != channels:
        raise ValueError(
            f"{OP}: input must have {channels} channels (in_channels) along axis {axis}, got "
            f"shape {list(input.shape)}"
        )
    check_same_device(OP, "input", input, "the layer", like)
    is_mixed = input.dtype.itemsize == 2 and like.dtype is torch.float32
    if input.dtype != like.dtype and not is_mixed:
        raise TypeError(f"{OP}: input is {input.dtype}, but the layer is {like.dtype}")

    mean, variance = moving_mean, moving_variance
    if training:  # With a momentum of 1, torch's kernel leaves the batch's statistics in these.
        mean, variance = torch.zeros_like(like), torch.zeros_like(like)
    if gamma is None and beta is not None:  # Or else torch's second derivative fails.
        gamma = torch.ones_like(beta)
    rest = gamma, beta, mean, variance, training, 1.0, epsilon, torch.backends.cudnn.enabled
    # torch has channels-last kernels for two and four dimensions.
    if axis % input.ndim == input.ndim - 1 and input.ndim != 4:
        output = torch.batch_norm(input.reshape(-1, channels), *rest).view(input.shape)
    else:
        output = torch.batch_norm(input.movedim(axis, 1), *rest).movedim(1, axis)

    if training and mean is not None and variance is not None:
        count = input.numel() // channels
        # torch's variance is unbiased, and so for one value it has divided by zero.
        variance = torch.zeros_like(variance) if count == 1 else variance
        factor = 1 if unbiased else (count - 1) / max(count, 1)
        _move(moving_mean, moving_variance, mean, variance, factor, momentum if count else 1)
    return output


def _move(
    moving_mean: Tensor | None,
    moving_variance: Tensor | None,
    mean: Tensor,
    variance: Tensor,
    factor: float,
    momentum: float,
) -> None:
    if moving_mean is not None and moving_variance is not None and momentum < 1:
        moving_mean.lerp_(mean, 1 - momentum)
        moving_variance.lerp_(variance if factor == 1 else variance * factor, 1 - momentum)


def fused_batch_norm(
    input: Tensor,
    vectors: Sequence[Any],
    training: bool,
    momentum: float,
    epsilon: float,
    unbiased: bool,
    activation: Activation,
    residual: Tensor | None,
) -> Tensor | None:
    """`batch_norm` of the last axis, with what follows it, if the CPU's kernel applies."""
    if (found := normalize(input, vectors, epsilon, training, activation, residual)) is None:
        return None
    output, mean, variance = found
    if training:
        count = input.numel() // input.shape[-1]
        factor = count / max(count - 1, 1) if unbiased else 1
        _move(vectors[2], vectors[3], mean, variance, factor, momentum)
    return output
