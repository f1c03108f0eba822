"""Checks on a convolution's input, filter and bias."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .._arguments import AXIS_NAMES, FLOATS, check_same_device, check_tensor
from .._layout import NHWC, sizes, suggest_format


def autocast(input: Tensor, filter: Tensor, bias: Tensor | None) -> tuple[Any, ...]:
    """The three, cast as autocast does for torch's convolutions."""
    if not isinstance(input, Tensor):
        return input, filter, bias
    device = "cpu" if input.is_cpu else input.device.type
    has_autocast = device == "cpu" or torch.amp.is_autocast_available(device)
    if not has_autocast or not torch.is_autocast_enabled(device):
        return input, filter, bias
    dtype = torch.get_autocast_dtype(device)
    return _cast(input, dtype), _cast(filter, dtype), _cast(bias, dtype)


def _cast(tensor: object, dtype: torch.dtype) -> object:
    if isinstance(tensor, Tensor) and tensor.dtype in FLOATS and tensor.dtype is not torch.float64:
        return tensor.to(dtype)
    return tensor


def check_tensors(
    op: str, input: Tensor, filter: Tensor, bias: Tensor | None, rank: int = 2
) -> None:
    check_tensor(op, "input", input, rank + 2, FLOATS)
    check_tensor(op, "filter", filter, rank + 2, FLOATS)
    if bias is not None:
        check_tensor(op, "bias", bias, 1, FLOATS)
    for name, weights in (("filter", filter), ("bias", bias)):
        if weights is not None:
            check_same_device(op, name, weights, "input", input)
            if weights.dtype != input.dtype:
                raise TypeError(f"{op}: {name} is {weights.dtype}, but input is {input.dtype}")
    if filter.numel() == 0:
        raise ValueError(f"{op}: filter must not be empty, got shape {list(filter.shape)}")


def check_depth(
    op: str, input: Tensor, layout: int, filter: Tensor, form: str, fits: Callable[[int], bool]
) -> None:
    """``form`` says what the filter's last two dimensions must be, with ``{}`` for the depth."""
    depth = sizes(input)[-1 if layout == NHWC else 1]
    if not fits(depth):
        raise ValueError(
            f"{op}: input has {depth} channels, so filter must be "
            f"[{AXIS_NAMES[input.ndim - 2]}, {form.format(depth)}], got {list(filter.shape)}"
            + suggest_format(input, layout != NHWC, fits)
        )


def check_bias(op: str, bias: Tensor | None, channels: int) -> None:
    if bias is not None and bias.shape[0] != channels:
        raise ValueError(
            f"{op}: bias must have the result's {channels} channels, got {bias.shape[0]}"
        )
