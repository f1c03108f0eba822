"""Keras's batch normalization, on torch's kernels."""

import torch
from torch import Tensor

from .._arguments import FLOATS, check_same_device, check_tensor
from .._signatures import public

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
    rest = gamma, beta, mean, variance, training, 1.0, epsilon, torch.backends.cudnn.enabled
    # torch has channels-last kernels for two and four dimensions.
    if axis % input.ndim == input.ndim - 1 and input.ndim != 4:
        output = torch.batch_norm(input.reshape(-1, channels), *rest).view(input.shape)
    else:
        output = torch.batch_norm(input.movedim(axis, 1), *rest).movedim(1, axis)

    if moving_mean is None or moving_variance is None or mean is None or variance is None:
        return output
    if training and momentum < 1 and (count := input.numel() // channels) > 0:
        if count == 1:  # torch has divided by zero.
            variance = torch.zeros_like(variance)
        elif not unbiased:
            variance = variance * ((count - 1) / count)
        moving_mean.lerp_(mean, 1 - momentum)
        moving_variance.lerp_(variance, 1 - momentum)
    return output
