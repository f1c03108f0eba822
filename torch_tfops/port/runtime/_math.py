"""Biases, reductions, batch norm and simulated quantization, as TensorFlow computes them."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ...ops.fake_quant import (
    fake_quant_with_min_max_args,
    fake_quant_with_min_max_vars,
    fake_quant_with_min_max_vars_per_channel,
)

# Stored pickles look for these here.
from ._elementwise import div_no_nan, maximum, minimum, mul_no_nan, selu  # noqa: F401


def bias_add(input: Tensor, bias: Tensor) -> Tensor:
    """With the channels second."""
    return input + bias.view(-1, *[1] * (input.ndim - 2))


def reduce(kind: str, input: Tensor, axes: int | Sequence[int], keepdims: bool = False) -> Tensor:
    """``kind`` names torch's reduction. No axes means no reduction, and dtypes are kept."""
    dims: list[Any] = list(axes) if isinstance(axes, list | tuple) else [axes]
    if not dims:
        return input
    if kind in ("amax", "amin") and input.numel() == 0:
        return _extreme_of_nothing(kind, input.sum(dims, keepdims, dtype=input.dtype))
    if kind == "mean" and not (input.is_floating_point() or input.is_complex()):
        count = math.prod([input.shape[dim] for dim in dims]) if input.numel() else 1
        return input.sum(dims, keepdims).div(count, rounding_mode="trunc").to(input.dtype)
    if kind == "prod":
        for dim in dims:
            input = input.prod(dim, keepdim=True, dtype=input.dtype)
        return input if keepdims else input.squeeze(dims)
    result: Tensor = getattr(input, kind)(dims, keepdims)
    return result if result.is_floating_point() else result.to(input.dtype)


def _extreme_of_nothing(kind: str, zeros: Tensor) -> Tensor:
    """The value that every other would beat."""
    if zeros.is_floating_point():
        return zeros + (-math.inf if kind == "amax" else math.inf)
    ends = torch.iinfo(zeros.dtype)
    return zeros + (ends.min if kind == "amax" else ends.max)


def argmax(input: Tensor, axis: int) -> Tensor:
    """TensorFlow looks for more than the lowest finite value, so NaN never wins."""
    return input.nan_to_num(torch.finfo(input.dtype).min, posinf=math.inf).argmax(axis)


def argmin(input: Tensor, axis: int) -> Tensor:
    """TensorFlow looks for less than the highest finite value, so NaN never wins."""
    return input.nan_to_num(torch.finfo(input.dtype).max, neginf=-math.inf).argmin(axis)


def batch_norm(
    input: Tensor,
    scale: Tensor | None,
    offset: Tensor | None,
    mean: Tensor | None,
    variance: Tensor | None,
    epsilon: float,
    axis: int = -1,
    training: bool = False,
    momentum: float = 0.99,
    rank: int = 1,
) -> Tensor:
    """Training uses the batch's statistics, and updates ``mean`` and ``variance`` if given.

    The vectors broadcast against the input as tensors of ``rank`` axes that lie along ``axis``.
    """
    if input.ndim < rank:
        input = input[(None,) * (rank - input.ndim)]
    if mean is not None and variance is not None:
        is_learned = mean.requires_grad or variance.requires_grad
        fits = input.ndim > 1 and input.shape[axis] == mean.shape[0]
        if is_learned or not fits or (training and input.numel() == mean.shape[0]):
            shape = [-1] + [1] * (input.ndim - 1 - axis if axis >= 0 else -1 - axis)
            if training:
                mean, variance = _track_statistics(input, mean, variance, shape, momentum)
            factor = (variance + epsilon).rsqrt() * (1 if scale is None else scale)
            result = (input - mean.view(shape)) * factor.view(shape)
            return (result if offset is None else result + offset.view(shape)).to(input.dtype)
    rest = (
        scale,
        offset,
        mean,
        variance,
        training,
        1 - momentum,
        epsilon,
        torch.backends.cudnn.enabled,
    )
    if axis == -1 and input.ndim != 4:  # torch has channels-last kernels for 2 and 4 dimensions.
        return torch.batch_norm(input.flatten(0, -2), *rest).view_as(input)
    return torch.batch_norm(input.movedim(axis, 1), *rest).movedim(1, axis)


def batch_statistics(input: Tensor, axis: int, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    """Each channel's mean and unbiased variance, which is 0 for a single value."""
    rows = input.movedim(axis, -1).flatten(0, -2).to(dtype)
    return rows.mean(0), rows.var(0, correction=1 if rows.shape[0] > 1 else 0)


def _track_statistics(
    input: Tensor, mean: Tensor, variance: Tensor, shape: Sequence[int], momentum: float
) -> tuple[Tensor, Tensor]:
    """The batch's mean and variance, towards which the moving ones step.

    One value to a channel has a variance of 0, where torch's unbiased estimate is NaN.
    """
    spread = torch.broadcast_tensors(input.to(mean.dtype), mean.view(shape))[0]
    if spread.numel() == 0:
        return mean, variance
    rows = spread.movedim(-len(shape), -1).reshape(-1, mean.shape[0])
    batch_variance, batch_mean = torch.var_mean(rows, 0, correction=0)
    count = rows.shape[0]
    with torch.no_grad():
        mean.lerp_(batch_mean, 1 - momentum)
        variance.lerp_(batch_variance * (count / max(count - 1, 1)), 1 - momentum)
    return batch_mean, batch_variance


def fake_quant(
    input: Tensor, min: Tensor | float, max: Tensor | float, num_bits: int, narrow_range: bool
) -> Tensor:
    """Any of TensorFlow's FakeQuantWithMinMax ops, as stored models call it."""
    if not isinstance(min, Tensor) or not isinstance(max, Tensor):
        return fake_quant_with_min_max_args(input, float(min), float(max), num_bits, narrow_range)
    function = (
        fake_quant_with_min_max_vars_per_channel if min.ndim else fake_quant_with_min_max_vars
    )
    return function(input, min, max, num_bits, narrow_range)
