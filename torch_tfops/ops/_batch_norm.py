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
    moving_mean: Tensor,
    moving_variance: Tensor,
    axis: int,
    training: bool,
    momentum: float,
    epsilon: float,
    unbiased: bool,
) -> Tensor:
    """In training, normalize by the batch's statistics and move the averages towards them."""
    channels = moving_mean.shape[0]
    if channels_of(input, axis) != channels:
        raise ValueError(
            f"{OP}: input must have {channels} channels (in_channels) along axis {axis}, got "
            f"shape {list(input.shape)}"
        )
    check_same_device(OP, "input", input, "the layer", moving_mean)
    is_mixed = input.dtype.itemsize == 2 and moving_mean.dtype is torch.float32
    if input.dtype != moving_mean.dtype and not is_mixed:
        raise TypeError(f"{OP}: input is {input.dtype}, but the layer is {moving_mean.dtype}")

    mean, variance = moving_mean, moving_variance
    if training:  # With a momentum of 1, torch's kernel leaves the batch's statistics in these.
        mean, variance = torch.zeros_like(mean), torch.zeros_like(variance)
    rest = gamma, beta, mean, variance, training, 1.0, epsilon, torch.backends.cudnn.enabled
    # torch has channels-last kernels for two and four dimensions.
    if axis % input.ndim == input.ndim - 1 and input.ndim != 4:
        output = torch.batch_norm(input.reshape(-1, channels), *rest).view(input.shape)
    else:
        output = torch.batch_norm(input.movedim(axis, 1), *rest).movedim(1, axis)

    if training and (count := input.numel() // channels) > 0:
        if count == 1:  # torch has divided by zero.
            variance = torch.zeros_like(variance)
        elif not unbiased:
            variance = variance * ((count - 1) / count)
        moving_mean.lerp_(mean, 1 - momentum)
        moving_variance.lerp_(variance, 1 - momentum)
    return output
