"""A convolution and its gradients, each by the quickest method there is.

On x86 processors, float32 has two native methods beside torch's: the direct one, which takes the
filter as TensorFlow stores it, and Winograd's, which needs up to a quarter of the products. A
depthwise filter has a method of its own.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .._internals import kernel_of
from .._layout import NCHW, NHWC, as_nhwc
from .._library import LIBRARY, available_instruction_sets
from .._window import WindowAxis
from ._convolve import convolve_transposed, plan_for, weight_order
from ._epilogue import ACTIVATION, BETA, BIAS, FILTER, GAMMA, INPUT, RESIDUAL, bare_op
from ._resample import dense, dense_images

# The result is written to `room` if that is contiguous.
LIBRARY.define(
    "correlate(Tensor input, Tensor filter, Tensor? bias, Tensor(a!)? room, int[] axes, int method)"
    " -> Tensor"
)
_correlate = kernel_of(torch.ops.torch_tfops.correlate.default)

_HAS_FUSED_MULTIPLY_ADD = "avx2" in available_instruction_sets()
_MAX_SPAN = 1 << 10  # As in csrc/ops/cpu/correlate.cpp.

# Costs are in multiply-adds of vectors of this many channels.
LANES = 16
LEAST_DEPTH = LANES // 2  # With fewer input channels, their gradient leaves vectors mostly idle.
# Those of transforming one vector of a tile's pixels, of its outputs, and of the filter.
_PIXELS_COST, _OUTPUTS_COST, _FILTER_COST = 250, 250, 700
_CACHED_FILTER_VECTORS = 512  # Beyond this, the transformed filter costs twice as much.
# Smaller jobs gain little from tiles, and so keep sums of whole numbers exact.
LEAST_TILED_COST = 100_000
_MOST_FILTER_VECTORS = 8192  # Transformed, these take 19 MB. More would fall out of the cache.
_LARGE_COST = 5_000_000  # From here on, the set-up of torch's method does not show.


# The methods, as in csrc/ops/cpu/correlate.cpp.
TORCH, DIRECT, TILED, DEPTHWISE = range(4)


def _gradients_like(grad: Tensor, kept: Any, input: Tensor, filter: Tensor, *rest: Any) -> Any:
    shapes = {INPUT: input.shape, RESIDUAL: grad.shape, FILTER: filter.shape}
    shapes |= dict.fromkeys([BIAS, GAMMA, BETA], grad.shape[-1:])
    return [grad.new_empty(shape) for bit, shape in shapes.items() if bit & rest[-1]]


# It gives the gradients that are `wanted`. `kept` shows the activation's derivative.
conv_layer_backward = bare_op(
    "conv_layer_backward(Tensor grad, Tensor? kept, Tensor input, Tensor filter, Tensor? bias, "
    f"Tensor? gamma, Tensor? mean, Tensor? variance, float epsilon, {ACTIVATION}, int[] axes, "
    "int input_method, int filter_method, int wanted) -> Tensor[]",
    _gradients_like,
)


def _vectors(channels: int) -> int:
    return -(-channels // LANES)


def direct_cost(axes: Sequence[WindowAxis], count: int, depth: int, out_depth: int) -> int:
    return count * math.prod([a.outputs * a.taps for a in axes]) * depth * _vectors(out_depth)


def fits_natively(axes: Sequence[WindowAxis]) -> bool:
    """Whether every window reaches the image, and the padding is small enough to be copied."""
    for axis in axes:
        span = (axis.taps - 1) * axis.rate + 1
        touches = axis.pad < span and axis.reach - span < axis.size and axis.size > 0
        if not touches or axis.taps * axis.rate > _MAX_SPAN or span > 3 * axis.size + 2 * axis.taps:
            return False
    return _HAS_FUSED_MULTIPLY_ADD


def choose(
    axes: Sequence[WindowAxis], count: int, depth: int, out_depth: int, tiles: bool = True
) -> tuple[int, int]:
    """The method for float32 on the CPU, and its cost."""
    direct = direct_cost(axes, count, depth, out_depth)
    if not (direct and fits_natively(axes)):
        return TORCH, direct
    is_dense = all(axis.stride == 1 and axis.rate == 1 for axis in axes)
    if tiles and direct >= LEAST_TILED_COST and is_dense and len(axes) == 2:
        y, x = axes
        # csrc/cpu/correlate_tiles.cpp explains the phases.
        down, across = -(-y.taps // 3), -(-x.taps // 3)
        tile_count = count * -(-y.outputs // (4 * down)) * -(-x.outputs // (4 * across))
        results = down * across * _vectors(out_depth)
        each = results * (36 * down * across * depth + _OUTPUTS_COST)
        each += (2 * down - 1) * _vectors((2 * across - 1) * depth) * _PIXELS_COST
        filter = results * depth
        tiled = tile_count * each + filter * _FILTER_COST * (1 + (filter > _CACHED_FILTER_VECTORS))
        if tiled < 0.85 * direct and filter <= _MOST_FILTER_VECTORS:
            return TILED, tiled
    # Signals and volumes have no tiles, and at a stride of 1 oneDNN is faster on large ones.
    is_other_rank = len(axes) in (1, 3) or (len(axes) == 2 and axes[0].size == 1)
    has_windows = any(axis.taps > 1 for axis in axes)
    is_large = direct >= _LARGE_COST and depth >= LANES
    return TORCH if is_other_rank and has_windows and is_dense and is_large else DIRECT, direct


class Methods(NamedTuple):
    forward: int = TORCH
    untiled: int = TORCH  # For a forward pass that must round as direct sums do.
    for_input: int = TORCH
    for_filter: int = TORCH


def methods_for(
    axes: Sequence[WindowAxis], count: int, depth: int, out_depth: int, groups: int = 1
) -> Methods:
    """For float32 on the CPU. ``depth`` is a group's."""
    if groups > 1:
        is_depthwise = depth == 1 and out_depth == groups and len(axes) < 3
        return (
            Methods(*[DEPTHWISE] * 4)
            if is_depthwise and count and fits_natively(axes)
            else Methods()
        )
    forward = choose(axes, count, depth, out_depth)[0]
    untiled = choose(axes, count, depth, out_depth, tiles=False)[0]
    for_input = forward if depth >= LEAST_DEPTH else TORCH
    # At a stride of 1, the input's gradient is a convolution with the filter turned around.
    if forward != TORCH and all(axis.stride == 1 for axis in axes):
        turned = [
            WindowAxis(a.outputs, a.size, a.taps, 1, a.rate, (a.taps - 1) * a.rate - a.pad)
            for a in axes
        ]
        for_input, cost = choose(turned, count, out_depth, depth)
        # Unlike torch's method, it also multiplies the zeros around the gradient.
        if cost >= max(_LARGE_COST, 1.5 * direct_cost(axes, count, out_depth, depth)):
            for_input = TORCH
    # Each tile's sums over few channels do not repay transforming its gradient.
    return Methods(forward, untiled, for_input, forward if depth >= LEAST_DEPTH else untiled)


def flattened(axes: Sequence[WindowAxis]) -> list[int]:
    return [field for axis in axes for field in axis]


class Correlation:
    """For tensors of certain sizes. ``filter`` has TensorFlow's shape, and any strides."""

    def __init__(
        self,
        fields: Sequence[Sequence[int]],
        layout: int,
        count: int,
        filter_shape: Sequence[int],
        groups: int,
        is_native: bool,
    ) -> None:
        self.axes = axes = [WindowAxis(*axis) for axis in fields]
        self.layout, self.groups = layout, groups
        depth, out_depth = filter_shape[-2:]
        self.torch = plan_for(axes, False, depth, groups, layout)
        self.fields = flattened(axes)
        # Two transposing copies would take longer than a depthwise filter does.
        is_native = is_native and (groups == 1 or layout != NCHW)
        self.methods = (
            methods_for(axes, count, depth, out_depth, groups) if is_native else Methods()
        )

    def forward(
        self,
        images: Tensor,
        filter: Tensor,
        bias: Tensor | None,
        tiles: bool = True,
        room: Tensor | None = None,
    ) -> Tensor:
        """``room`` is a float32 NHWC tensor that may be used for the result."""
        if (method := self.methods.forward if tiles else self.methods.untiled) == TORCH:
            return self.torch.run(images, self._for_torch(filter), bias)
        tensors = as_nhwc(images, self.layout), self._for_native(filter), bias, room
        return self._in_layout(_correlate(*tensors, self.fields, method))

    def input_gradient(self, grad: Tensor, filter: Tensor) -> Tensor:
        if self.methods.for_input == TORCH:
            filter = self._for_torch(filter)
            return convolve_transposed(grad, filter, None, self.axes, self.groups, self.layout)
        shape = len(grad), *(axis.size for axis in self.axes), filter.shape[-2] * self.groups
        like = grad.new_empty(()).expand(shape)
        return self._in_layout(
            self._native_gradient(grad, like, filter, self.methods.for_input, INPUT)
        )

    def filter_gradient(self, grad: Tensor, images: Tensor, filter: Tensor) -> Tensor:
        if (method := self.methods.for_filter) != TORCH:
            images = as_nhwc(images, self.layout)
            return self._native_gradient(grad, images, filter, method, FILTER).view(filter.shape)
        grad = as_nhwc(grad, self.layout)
        strides, pads, rates, groups = self.torch.options
        operands = grad.movedim(-1, 1), *self.torch.operands(images, self._for_torch(filter))
        options = None, strides, pads, rates, False, [0] * len(pads), groups, (False, True, False)
        of_weight: Tensor = torch.ops.aten.convolution_backward(*operands, *options)[1]
        return of_weight.movedim((0, 1), (-1, -2))

    def _for_torch(self, filter: Tensor) -> Tensor:
        """Already in the memory order of torch's method, whose own copy is several times slower."""
        order = weight_order(self.layout, len(self.axes))
        return dense(filter.permute(order), filter.dtype).movedim(tuple(range(filter.ndim)), order)

    def _for_native(self, filter: Tensor) -> Tensor:
        return filter if self.groups == 1 else filter.transpose(-1, -2)

    def _in_layout(self, images: Tensor) -> Tensor:
        return images if self.layout == NHWC else dense_images(images, images.dtype, self.layout)

    def _native_gradient(
        self, grad: Tensor, images: Tensor, filter: Tensor, method: int, wanted: int
    ) -> Tensor:
        tensors = as_nhwc(grad, self.layout), None, images, self._for_native(filter), *[None] * 4
        settings = 0.0, 0, 0.0, self.fields, method, method, wanted
        result: Tensor = conv_layer_backward(*tensors, *settings)[0]
        return result


correlation_for = functools.lru_cache(maxsize=1024)(Correlation)


def is_native(images: Tensor) -> bool:
    """Whether the native methods could take these."""
    return (images.is_cpu or images.is_meta) and images.dtype is torch.float32
