"""TensorFlow's arithmetic, where torch's has other values, gradients or arguments."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor


def maximum(first: Any, second: Any) -> Tensor:
    """At a tie the first gets the whole gradient, where torch gives each half."""
    return torch.where((first >= second) | (first != first), first, second)


def minimum(first: Any, second: Any) -> Tensor:
    """At a tie the first gets the whole gradient, where torch gives each half."""
    return torch.where((first <= second) | (first != first), first, second)


def selu(input: Tensor) -> Tensor:
    """At zero the slope is that of the positive side, where torch takes the other."""
    return torch.where(input == 0, input * 1.0507009873554805, torch.selu(input))


def div_no_nan(first: Tensor, second: Tensor) -> Tensor:
    return (first / second.where(second != 0, 1)).where(second != 0, 0)


def mul_no_nan(first: Tensor, second: Tensor) -> Tensor:
    return first.where((second != 0) | first.isfinite(), 0) * second


def bias_add(input: Tensor, bias: Tensor) -> Tensor:
    """With the channels second."""
    return input + bias.view(-1, *[1] * (input.ndim - 2))


def reduce(kind: str, input: Tensor, axes: int | Sequence[int], keepdims: bool = False) -> Tensor:
    """``kind`` names torch's reduction. No axes means no reduction, and dtypes are kept."""
    dims: list[Any] = list(axes) if isinstance(axes, list | tuple) else [axes]
    if not dims:
        return input
    if kind == "mean" and not input.is_floating_point():
        count = math.prod([input.shape[dim] for dim in dims])
        return input.sum(dims, keepdims).div(count, rounding_mode="trunc").to(input.dtype)
    if kind == "prod":
        for dim in dims:
            input = input.prod(dim, keepdim=True, dtype=input.dtype)
        return input if keepdims else input.squeeze(dims)
    result: Tensor = getattr(input, kind)(dims, keepdims)
    return result if result.is_floating_point() else result.to(input.dtype)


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
) -> Tensor:
    """Training uses the batch's statistics, and updates ``mean`` and ``variance`` if given."""
    if mean is not None and variance is not None and not training:
        is_learned = mean.requires_grad or variance.requires_grad
        if is_learned or input.ndim < 2 or input.shape[axis] != mean.shape[0]:
            shape = [-1] + [1] * (input.ndim - 1 - axis if axis >= 0 else -1 - axis)
            factor = (variance + epsilon).rsqrt() * (1 if scale is None else scale)
            shift = (0 if offset is None else offset) - mean * factor
            return input * factor.view(shape) + shift.view(shape)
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


def fake_quant(
    input: Tensor, min: Tensor | float, max: Tensor | float, num_bits: int, narrow_range: bool
) -> Tensor:
    """TensorFlow's FakeQuantWithMinMax ops. A range of vectors is for the last axis."""
    divides = isinstance(min, Tensor) and min.ndim == 0  # The other two forms round differently.
    dtype = torch.promote_types(input.dtype, torch.float32)
    low, high = (torch.as_tensor(end, dtype=dtype, device=input.device) for end in (min, max))
    first, last = int(narrow_range), 2**num_bits - 1
    with torch.no_grad():
        # The range moves so that zero is one of its levels.
        steps, unset = torch.full_like(low, last - first), (low == 0) & (high == 0)
        width = (high - low).masked_fill(unset, 1)
        scale, inverse = width / steps, steps / width
        zero = (first - low / scale).clamp(first, last)
        zero = zero.floor() + (zero - zero.floor() >= 0.5)
        start, end = (first - zero) * scale, (last - zero) * scale
        shifted = input.to(dtype).clamp(start, end) - start
        levels = (shifted / scale if divides else shifted * inverse) - (
            0.5 - start * inverse
        ).floor()
        value = ((levels + 0.5).floor() * scale).masked_fill(unset, 0)
    # The gradient goes to the input inside the range, and outside it to the nearer end.
    passed = torch.where(
        (input < start) & ~unset, low, torch.where((input > end) & ~unset, high, input)
    )
    return (value + (passed - passed.detach())).to(input.dtype)
