"""Checks a ported model's inputs, and brings them into the graph's dtype and layout."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor


def as_input(
    value: Any,
    name: str,
    dtype: torch.dtype | None,
    device: torch.device,
    *,
    ranks: Sequence[int] = (),
    channels: Sequence[int] = (),
    channel_axis: int = -1,
    channels_first: bool = False,
) -> Tensor:
    """An input in the graph's dtype, unless that would change its values by more than rounding.

    ``ranks`` and ``channels`` list what the graph can take. ``channels_first`` says that a 4-D
    input comes as NCHW, and is wanted as NHWC.
    """
    tensor = (
        _converted(value, name, dtype)
        if isinstance(value, Tensor)
        else _read(value, name, dtype).to(device)
    )
    shape, moves = tensor.shape, channels_first and tensor.ndim == 4
    if ranks and len(shape) not in ranks:
        lacks_batch = len(shape) + 1 in ranks
        raise ValueError(
            f"input {name!r} must have {_either(ranks)} dimensions, got shape {list(shape)}"
            + ". For a single item, add a batch axis" * lacks_batch
        )
    axis = 1 if moves else channel_axis
    if channels and len(shape) > max(axis, 0) and not _is_among(shape[axis], channels):
        hint = ""
        if len(shape) == 4 and channel_axis == -1 and _is_among(shape[-axis], channels):
            layout = "NHWC" if moves else "NCHW"
            hint = f'. If it is {layout}, load the model with data_format="{layout}"'
        raise ValueError(
            f"input {name!r} must have {_either(channels)} channels along axis {axis}, got shape "
            f"{list(shape)}{hint}"
        )
    return tensor.permute(0, 2, 3, 1).contiguous() if moves else tensor


def _is_among(size: int, allowed: Sequence[int]) -> bool:
    return any(size == option for option in allowed)  # `in` would fix a symbolic size.


def _either(options: Sequence[int]) -> str:
    return " or ".join(map(str, options))


def _read(value: Any, name: str, dtype: torch.dtype | None) -> Tensor:
    try:
        # The compiler has its own arrays, which are tensors underneath.
        if not torch.compiler.is_dynamo_compiling() and hasattr(value, "__array__"):
            tensor = _from_array(value.__array__())
        else:
            exact = (
                dtype
                if dtype is not None and (dtype.is_floating_point or dtype.is_complex)
                else None
            )
            tensor = torch.as_tensor(value, dtype=exact, device="cpu")
    except (TypeError, ValueError, RuntimeError) as error:
        raise TypeError(f"input {name!r} must be a tensor or an array: {error}") from None
    return _converted(tensor, name, dtype)


def _from_array(array: Any) -> Tensor:
    if array.dtype.names and len(array.dtype) == 1:  # One of TensorFlow's quantized types.
        array = array.view(array.dtype[0])
    if array.dtype.name == "bfloat16":
        return _from_array(array.view("int16")).view(torch.bfloat16)
    # A copy, since torch refuses negative strides and the other byte order.
    return torch.from_numpy(array.astype(array.dtype.newbyteorder("="), order="C"))


def _converted(tensor: Tensor, name: str, dtype: torch.dtype | None) -> Tensor:
    if dtype is None or tensor.dtype is dtype:
        return tensor
    converted = tensor.to(dtype) if dtype.is_complex or not tensor.is_complex() else None
    if converted is not None and (dtype.is_floating_point or dtype.is_complex):
        return converted
    is_exact = converted is not None and not (tensor.is_floating_point() and tensor.numel())
    if converted is None or not is_exact or not (converted.long() == tensor.long()).all():
        raise TypeError(f"input {name!r} must be {dtype}, got {tensor.dtype} values that are not")
    return converted
