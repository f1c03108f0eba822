"""A convolution and its gradients, each by the quickest method there is.

On x86 processors, float32 has two native methods beside torch's: the direct one, which takes the
filter as TensorFlow stores it, and Winograd's, which needs up to a quarter of the products.
"""

import enum
import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .._internals import kernel_of
from .._layout import NHWC, as_nhwc
from .._library import LIBRARY, available_instruction_sets
from .._window import WindowAxis
from ._convolve import convolve_transposed, plan_for, weight_order
from ._resample import dense, dense_images

_AXES = "int[] rows, int[] columns, bool tiled"
# Each gives None if tiles have met NaN or infinity, which they would spread too far.
# The result is written to `room` if that is contiguous.
LIBRARY.define(
    f"correlate(Tensor images, Tensor filter, Tensor? bias, Tensor(a!)? room, {_AXES}) -> Tensor?"
)
LIBRARY.define(f"correlate_for_filter(Tensor images, Tensor grad, {_AXES}) -> Tensor?")
_correlate = kernel_of(torch.ops.torch_tfops.correlate.default)
_correlate_for_filter = kernel_of(torch.ops.torch_tfops.correlate_for_filter.default)

_HAS_FUSED_MULTIPLY_ADD = "avx2" in available_instruction_sets()
_MAX_SPAN = 1 << 10  # As in csrc/ops/correlate.cpp.

# Costs are in multiply-adds of vectors of this many channels.
LANES = 16
# Those of transforming one vector of a tile's pixels, of its outputs, and of the filter.
_PIXELS_COST, _OUTPUTS_COST, _FILTER_COST = 250, 250, 700
# Smaller jobs gain little from tiles, and so keep sums of whole numbers exact.
LEAST_TILED_COST = 100_000
_MOST_FILTER_VECTORS = 8192  # Transformed, these take 19 MB. More would fall out of the cache.
# With this much work at a stride of 1, and pixels to repay its copy of the filter, oneDNN is level.
_LARGE_COST, _MANY_PIXELS = 5_000_000, 4096


class Method(enum.Enum):
    TORCH = enum.auto()
    DIRECT = enum.auto()
    TILED = enum.auto()


def _vectors(channels: int) -> int:
    return -(-channels // LANES)


def direct_cost(axes: Sequence[WindowAxis], count: int, depth: int, out_depth: int) -> int:
    y, x = axes
    return count * y.outputs * x.outputs * y.taps * x.taps * depth * _vectors(out_depth)


def choose(
    axes: Sequence[WindowAxis], count: int, depth: int, out_depth: int, tiles: bool = True
) -> tuple[Method, int]:
    """The method for float32 on the CPU, and its cost."""
    y, x = axes
    direct = direct_cost(axes, count, depth, out_depth)
    if not (_HAS_FUSED_MULTIPLY_ADD and direct and all(map(_fits_natively, axes))):
        return Method.TORCH, direct
    if tiles and direct >= LEAST_TILED_COST and y.stride == x.stride == y.rate == x.rate == 1:
        # csrc/cpu/correlate_tiles.cpp explains the phases.
        down, across = -(-y.taps // 3), -(-x.taps // 3)
        tile_count = count * -(-y.outputs // (4 * down)) * -(-x.outputs // (4 * across))
        results = down * across * _vectors(out_depth)
        each = results * (36 * down * across * depth + _OUTPUTS_COST)
        each += (2 * down - 1) * _vectors((2 * across - 1) * depth) * _PIXELS_COST
        tiled = tile_count * each + results * depth * _FILTER_COST
        if tiled < 0.85 * direct and results * depth <= _MOST_FILTER_VECTORS:
            return Method.TILED, tiled
    is_large = direct >= _LARGE_COST and count * y.outputs * x.outputs >= _MANY_PIXELS
    is_level = is_large and depth >= LANES and y.stride == x.stride == 1
    return Method.TORCH if is_level else Method.DIRECT, direct


def _fits_natively(axis: WindowAxis) -> bool:
    """Whether every window reaches the image, and the padding is small enough to be copied."""
    span = (axis.taps - 1) * axis.rate + 1
    touches = axis.pad < span and axis.reach - span < axis.size and axis.size > 0
    return touches and axis.taps * axis.rate <= _MAX_SPAN and span <= axis.size + 2 * axis.taps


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
        self.method = self.untiled_method = self.input_method = self.filter_method = Method.TORCH
        if is_native and groups == 1:
            self.method = choose(axes, count, depth, out_depth)[0]
            self.untiled_method = choose(axes, count, depth, out_depth, tiles=False)[0]
            # Each tile's sums over few channels do not repay transforming its gradient.
            self.filter_method = self.method if depth >= 8 else self.untiled_method
        # At a stride of 1, the input's gradient is a convolution with the filter turned around.
        if self.method is not Method.TORCH and axes[0].stride == axes[1].stride == 1:
            self.turned = [
                WindowAxis(a.outputs, a.size, a.taps, 1, a.rate, (a.taps - 1) * a.rate - a.pad)
                for a in axes
            ]
            method, cost = choose(self.turned, count, out_depth, depth)
            # Unlike torch's method, it also multiplies the zeros around the gradient.
            if cost < max(_LARGE_COST, 1.5 * direct_cost(axes, count, out_depth, depth)):
                self.input_method = method

    def forward(
        self,
        images: Tensor,
        filter: Tensor,
        bias: Tensor | None,
        tiles: bool = True,
        room: Tensor | None = None,
    ) -> Tensor:
        """``room`` is a float32 NHWC tensor that may be used for the result."""
        method = self.method if tiles else self.untiled_method
        output = self._correlate(method, images, filter, bias, room, self.axes)
        return self.torch.run(images, self._for_torch(filter), bias) if output is None else output

    def input_gradient(self, grad: Tensor, filter: Tensor) -> Tensor:
        if self.input_method is not Method.TORCH:
            turned = dense(filter.flip(0, 1).transpose(2, 3), filter.dtype)
            result = self._correlate(self.input_method, grad, turned, None, None, self.turned)
            if result is not None:
                return result
        filter = self._for_torch(filter)
        return convolve_transposed(grad, filter, None, self.axes, self.groups, self.layout)

    def filter_gradient(self, grad: Tensor, images: Tensor, filter: Tensor) -> Tensor:
        grad = as_nhwc(grad, self.layout)
        if self.filter_method is not Method.TORCH:
            tensors = as_nhwc(images, self.layout), grad
            result = _natively(_correlate_for_filter, self.filter_method, *tensors, *self.axes)
            if result is not None:
                return result
        strides, pads, rates, groups = self.torch.options
        operands = grad.movedim(-1, 1), *self.torch.operands(images, self._for_torch(filter))
        options = None, strides, pads, rates, False, [0] * len(pads), groups, (False, True, False)
        of_weight: Tensor = torch.ops.aten.convolution_backward(*operands, *options)[1]
        return of_weight.movedim((0, 1), (-1, -2))

    def _for_torch(self, filter: Tensor) -> Tensor:
        """Already in the memory order of torch's method, whose own copy is several times slower."""
        order = weight_order(self.layout, len(self.axes))
        return dense(filter.permute(order), filter.dtype).movedim(tuple(range(filter.ndim)), order)

    def _correlate(
        self,
        method: Method,
        images: Tensor,
        filter: Tensor,
        bias: Tensor | None,
        room: Tensor | None,
        axes: Any,
    ) -> Tensor | None:
        if method is Method.TORCH:
            return None
        output = _natively(
            _correlate, method, as_nhwc(images, self.layout), filter, bias, room, *axes
        )
        if output is None or self.layout == NHWC:
            return output
        return dense_images(output, output.dtype, self.layout)


correlation_for = functools.lru_cache(maxsize=1024)(Correlation)


def _natively(op: Any, method: Method, *args: Any) -> Tensor | None:
    result: Tensor | None = op(*args, True) if method is Method.TILED else None
    return op(*args, False) if result is None else result


def is_native(images: Tensor) -> bool:
    """Whether the native methods could take these. Volumes always take torch's."""
    return images.ndim < 5 and (images.is_cpu or images.is_meta) and images.dtype is torch.float32
