"""Takes a layer's call to the CPU's fused kernels.

`convolve` and `normalize` give None where those do not apply, bad input included. The caller then
takes the general path, which raises its own errors.
"""

import functools
import math
import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_compiling

from .._arguments import Pair
from .._internals import constant_when_compiled, may_fuse
from .._signatures import public
from . import convolution
from ._conv_layer import NO_NORM, Geometry, conv_layer, geometry_for
from ._correlation import TORCH
from ._epilogue import FUNCTIONS, SILU, Activation, needs_gradient
from ._norm_layer import channel_moments, norm_layer

# With fewer rows, a product only streams its matrix, and torch's does that without packing it.
_LEAST_ROWS = 4
FEW_CLASSES, _MANY_VALUES = 8, 1 << 13
_USUAL_BATCH = 8  # Stands for a symbolic one when the method is chosen.


# A convolution's strides, padding, dilations and channels-last format, and whether it is depthwise.
Window = tuple[tuple[int, ...], Any, tuple[int, ...], str, bool]
PRODUCT: Window = (), "VALID", (), "NHWC", False


def _resolve(
    shape: Sequence[int], filter: Sequence[int], window: Window, pads: Sequence[Pair] | None
) -> Geometry | None:
    strides, padding, dilations, data_format, is_depthwise = window
    rank, (depth, out_depth) = len(strides), filter[-2:]
    if len(filter) != rank + 2 or (pads and padding != "VALID"):
        return None
    if (len(shape) != rank + 2 if rank else not shape) or shape[-1] != depth:
        return None
    count = math.prod(shape[: -1 - rank])
    if not rank:
        return geometry_for([], count, depth, out_depth, False) if count >= _LEAST_ROWS else None
    if is_depthwise and out_depth > 1:
        return None
    settings = convolution.parse("", strides, pads or padding, dilations, None, data_format, rank)
    axes = convolution.window_axes("", shape[1:-1], filter, settings)[-rank:]
    return geometry_for(axes, count, depth, depth if is_depthwise else out_depth, is_depthwise)


_resolve_once = functools.lru_cache(maxsize=4096)(_resolve)


def _resolve_compiled(shape: Sequence[int], filter: Sequence[int], *rest: Any) -> Geometry | None:
    """The kernels take fixed sizes, but for those that only count pixels."""
    from torch.fx.experimental.symbolic_shapes import has_static_value

    free = len(shape) + 1 - len(filter)
    if not all(has_static_value(size) for size in (*shape[free:], *filter)):
        return None
    sizes = [operator.index(size) if has_static_value(size) else _USUAL_BATCH for size in shape]
    found = _resolve_in_advance(
        tuple(sizes), tuple([operator.index(size) for size in filter]), *rest
    )
    return None if found is None else Geometry(*found)


@constant_when_compiled
def _resolve_in_advance(*arguments: Any) -> Any:
    try:
        geometry = _resolve(*arguments)
    except ValueError:
        return None
    return geometry and tuple(map(tuple, geometry))  # Only plain tuples pass for constants.


def _is_float32_on_cpu(tensor: Tensor) -> bool:
    is_strided = tensor.layout is torch.strided and not tensor.is_nested
    return tensor.dtype is torch.float32 and tensor.is_cpu and is_strided


def convolve(
    input: Tensor,
    filter: Tensor,
    bias: Tensor | None,
    window: Window,
    activation: Activation,
    norm: Sequence[Any] = NO_NORM,
    residual: Tensor | None = None,
    pads: Sequence[Pair] | None = None,
    may_change: bool = True,
) -> Tensor | None:
    """``pads`` are zeros around each of the input's dimensions. `conv_layer` explains the rest."""
    tensors = input, filter, bias, residual, *norm[:4]
    if input is None or not may_fuse(tensors):
        return None
    if not (_is_float32_on_cpu(input) and filter.dtype is torch.float32):
        return None
    trains = needs_gradient(tensors)
    try:
        resolve = _resolve_compiled if is_compiling() else _resolve_once
        geometry = resolve(input.shape, filter.shape, window, pads)
        if geometry is None or (trains and input.requires_grad and geometry.methods[2] == TORCH):
            return None
        if residual is not None:
            shape = *input.shape[: -len(geometry.shape)], *geometry.shape
            if residual.shape != shape or not _is_float32_on_cpu(residual):
                return None
        weights = filter, bias, *norm
        return conv_layer(input, residual, weights, activation, geometry, trains, may_change)
    except (RuntimeError, TypeError, ValueError):
        return None


def normalize(
    input: Tensor,
    vectors: Sequence[Any],
    epsilon: float,
    of_batch: bool,
    activation: Activation,
    residual: Tensor | None = None,
) -> tuple[Tensor, Tensor, Tensor] | None:
    """Batch normalization of the last axis, by gamma, beta, the mean and the variance.

    It gives the result, and the mean and the variance that it has used.
    """
    if input is None or not (may_fuse((input, residual, *vectors)) and _is_float32_on_cpu(input)):
        return None
    if not (input.ndim and input.numel()):
        return None
    if residual is not None and (residual.shape != input.shape or not _is_float32_on_cpu(residual)):
        return None
    for vector in (
        vectors if of_batch or is_compiling() else ()
    ):  # The op checks those that it gets.
        if vector is not None and (vector.shape != input.shape[-1:] or vector.dtype != input.dtype):
            return None
    gamma, beta, mean, variance = vectors
    try:
        if of_batch:
            mean, variance = channel_moments(input.detach() if is_compiling() else input)
        elif mean is None or variance is None or mean.requires_grad or variance.requires_grad:
            return None
        settings = epsilon, *activation, of_batch
        return norm_layer(input, residual, gamma, beta, mean, variance, *settings), mean, variance
    except (RuntimeError, ValueError):
        return None


@public()
def silu(input: Tensor) -> Tensor:
    """``F.silu``, rounded as the fused kernels do, so that fusing changes no bit."""
    is_native = may_fuse((input,)) and _is_float32_on_cpu(input) and input.is_contiguous()
    if is_native and input.ndim and input.numel():
        return norm_layer(input, *[None] * 5, 0.0, SILU, 0.0, False)
    return torch.nn.functional.silu(input)


@public()
def narrow_softmax(input: Tensor) -> Tensor:
    """Of the last axis. If that is short, torch's CPU kernel is far faster along another."""
    if not (may_fuse((input,)) and input.is_cpu and not is_compiling()):
        return torch.softmax(input, -1)
    if input.numel() < _MANY_VALUES or input.shape[-1] > FEW_CLASSES:
        return torch.softmax(input, -1)
    return torch.stack(torch.softmax(torch.stack(input.unbind(-1)), 0).unbind(), -1)


def activated(input: Tensor, activation: Activation) -> Tensor:
    return silu(input) if activation.kind == SILU else activation.apply(input)


# The kind of each function that the kernels can apply.
KINDS: dict[Any, int] = {function: kind for kind, function in FUNCTIONS.items()} | {silu: SILU}
