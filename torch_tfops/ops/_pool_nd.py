"""Pooling along one or three spatial dimensions.

A signal is an image of one row. A volume is pooled as a stack of images and then along its depth,
which keeps the first of equal maxima. Where windows overlap little, the CPU does both in one pass.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .._arguments import Pair
from .._function import LinearFunction, NativeFunction, is_eager_cpu
from .._layout import NCHW, NHWC, as_nhwc, guard_traced_sizes, layout_of, sizes, spatial_sizes
from .._window import VOLUME_GEOMETRY, WindowAxis, unit_axis, window_axis

# Takes NHWC images and their two axes.
_Pool = Callable[[Tensor, WindowAxis, WindowAxis], Tensor]

_MOST_TAPS = 256  # As kMaxByteTaps in csrc/common/window.h.
_MOST_OVERLAP = 12  # With more windows over each pixel, two passes read less.
_LEAST_CHANNELS = 8  # Fewer leave vectors idle, which the kernels for images avoid.
_MOST_SIGNAL_TAPS = 1 << 13  # Means of up to that many channels, as in csrc/cpu/jobs.h.


class Pooling(NamedTuple):
    """How to pool tensors of a certain shape."""

    layout: int
    axes: Sequence[WindowAxis]  # Three. A signal's first two have one position.
    fits_one_pass: bool

    def run(self, input: Tensor, on_images: _Pool, in_one_pass: Callable[..., Tensor]) -> Tensor:
        input = guard_traced_sizes(input)
        is_planar, is_signal = self.layout == NCHW, input.ndim == 3
        volumes = input.flatten(0, 1).unsqueeze(-1) if is_planar else as_nhwc(input, self.layout)
        if self.fits_one_pass and is_eager_cpu(input):
            pooled = in_one_pass(volumes[:, None, None] if is_signal else volumes, *self.axes)
            pooled = pooled.flatten(1, 3) if is_signal else pooled
        elif is_signal:
            pooled = on_images(volumes.unsqueeze(1), *self.axes[1:]).squeeze(1)
        else:
            pooled = self._in_two_passes(volumes, on_images)
        if is_planar:
            return torch.unflatten(pooled.squeeze(-1), 0, sizes(input)[:2])
        return pooled if self.layout == NHWC else pooled.movedim(-1, 1)

    def _in_two_passes(self, volumes: Tensor, on_images: _Pool) -> Tensor:
        slices, rows, columns = self.axes
        if _is_idle(slices) or not (_is_idle(rows) and _is_idle(columns)):
            images = on_images(volumes.flatten(0, 1), rows, columns)
            volumes = images.unflatten(0, sizes(volumes)[:2])
        if _is_idle(slices):
            return volumes
        # Each slice is one wide pixel.
        pooled = on_images(volumes.flatten(2).unsqueeze(2), slices, unit_axis(1))
        return torch.unflatten(pooled.squeeze(2), 2, sizes(volumes)[2:])


def _is_idle(axis: WindowAxis) -> bool:
    return axis.taps == 1 and axis.stride == 1


def resolve(
    op: str,
    input: Tensor,
    window: Sequence[int],
    strides: Sequence[int],
    pads: Sequence[str | Pair],
    channels_first: bool,
    averages: bool,
) -> Pooling:
    layout = layout_of(input, channels_first)
    axes = [unit_axis(1)] * (3 - len(window))
    for size, taps, stride, pad in zip(
        spatial_sizes(input, layout), window, strides, pads, strict=True
    ):
        axes.append(WindowAxis(*window_axis(op, "ksize", size, taps, stride, 1, pad)))
        if size == 0 and axes[-1].outputs > 0:
            raise ValueError(
                f"{op}: input is {list(input.shape)}, so its windows hold only padding"
            )
    is_fixed = not torch.compiler.is_compiling() and all(type(n) is int for n in input.shape)
    return Pooling(layout, axes, is_fixed and _fits_one_pass(input, layout, axes, averages))


def _fits_one_pass(input: Tensor, layout: int, axes: Sequence[WindowAxis], averages: bool) -> bool:
    if input.dtype not in (torch.float32, torch.float64) or not all(axis.outputs for axis in axes):
        return False
    channels, taps = (
        1 if layout == NCHW else input.shape[-1 if layout == NHWC else 1],
        math.prod(axis.taps for axis in axes),
    )
    if averages and input.ndim == 3 and channels <= _LEAST_CHANNELS:
        return taps <= _MOST_SIGNAL_TAPS
    if taps > _MOST_TAPS or math.prod(-(-a.taps // a.stride) for a in axes) > _MOST_OVERLAP:
        return False
    return channels >= _LEAST_CHANNELS and (input.ndim == 3 or not _is_idle(axes[0]))


def _empty(like: Tensor, axes: Sequence[Sequence[int]], field: str) -> Tensor:
    lengths = [getattr(WindowAxis(*axis), field) for axis in axes]
    return like.new_empty((like.shape[0], *lengths, like.shape[4]))


class VolumeSum(LinearFunction):
    """Each window's winning tap or, without winners, its mean. Volumes are NDHWC."""

    schema = f"volume_sum(Tensor input, Tensor? winners, {VOLUME_GEOMETRY}) -> Tensor"
    per_image = (0, 1)

    @staticmethod
    def fake(input: Tensor, winners: Tensor | None, *axes: Any) -> Tensor:
        return _empty(input, axes, "outputs")


class _VolumeSumAdjoint(LinearFunction):
    schema = f"volume_sum_adjoint(Tensor grad, Tensor? winners, {VOLUME_GEOMETRY}) -> Tensor"
    adjoint = VolumeSum
    per_image = (0, 1)

    @staticmethod
    def fake(grad: Tensor, winners: Tensor | None, *axes: Any) -> Tensor:
        return _empty(grad, axes, "size")


class VolumeMax(NativeFunction):
    """The values alone. The winning taps are found only when a gradient will need them."""

    schema = f"volume_max(Tensor input, {VOLUME_GEOMETRY}) -> Tensor"

    @staticmethod
    def fake(input: Tensor, *axes: Any) -> Tensor:
        return _empty(input, axes, "outputs")

    @classmethod
    def differentiate(cls, *args: Any) -> Any:
        return _VolumeMaxWithWinners.differentiate(*args)[0]


class _VolumeMaxWithWinners(NativeFunction):
    schema = f"volume_max_with_winners(Tensor input, {VOLUME_GEOMETRY}) -> (Tensor, Tensor)"

    @staticmethod
    def fake(input: Tensor, *axes: Any) -> tuple[Tensor, Tensor]:
        values = _empty(input, axes, "outputs")
        return values, torch.empty_like(values, dtype=torch.uint8)

    @classmethod
    def save(cls, ctx: Any, args: tuple[Any, ...], output: Any) -> None:
        ctx.axes = args[1:]
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(output[1])

    @staticmethod
    def backward(ctx: Any, grad: Tensor | None, *_: None) -> tuple[Any, ...]:
        if grad is not None:
            grad = _VolumeSumAdjoint.call(grad, *ctx.saved_tensors, *ctx.axes)
        return grad, None, None, None
