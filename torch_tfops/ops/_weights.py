"""Checks on a convolution's input, filter and bias."""

from typing import Any

import torch
from torch import Tensor

from .._arguments import FLOATS, check_same_device, check_tensor


def autocast(input: Tensor, filter: Tensor, bias: Tensor | None) -> tuple[Any, ...]:
    """The three, cast as autocast does for torch's convolutions."""
    if torch._C._is_any_autocast_enabled():
        return _cast(input), _cast(filter), _cast(bias)
    return input, filter, bias


def _cast(tensor: object) -> object:
    if not isinstance(tensor, Tensor) or tensor.dtype not in FLOATS or tensor.is_meta:
        return tensor
    device = tensor.device.type
    if tensor.dtype is torch.float64 or not torch.is_autocast_enabled(device):
        return tensor
    return tensor.to(torch.get_autocast_dtype(device))


def check_tensors(op: str, input: Tensor, filter: Tensor, bias: Tensor | None) -> None:
    check_tensor(op, "input", input, 4, FLOATS)
    check_tensor(op, "filter", filter, 4, FLOATS)
    if bias is not None:
        check_tensor(op, "bias", bias, 1, FLOATS)
    for name, weights in (("filter", filter), ("bias", bias)):
        if weights is not None:
            check_same_device(op, name, weights, "input", input)
            if weights.dtype != input.dtype:
                raise TypeError(f"{op}: {name} is {weights.dtype}, but input is {input.dtype}")
    if filter.numel() == 0:
        raise ValueError(f"{op}: filter must not be empty, got shape {list(filter.shape)}")


def check_depth(op: str, fits: bool, depth: int, filter: Tensor, form: str) -> None:
    """``form`` says what the filter's last two dimensions must be, with ``{}`` for the depth."""
    if not fits:
        raise ValueError(
            f"{op}: input has {depth} channels, so filter must be "
            f"[height, width, {form.format(depth)}], got {list(filter.shape)}"
        )


def check_bias(op: str, bias: Tensor | None, channels: int) -> None:
    if bias is not None and bias.shape[0] != channels:
        raise ValueError(
            f"{op}: bias must have the result's {channels} channels, got {bias.shape[0]}"
        )
