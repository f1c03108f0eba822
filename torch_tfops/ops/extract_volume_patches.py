"""ExtractVolumePatches: the patches of each slice, and then those of the slices."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .._arguments import Ints, check_tensor
from .._cache import cached_by_shape
from .._function import NativeFunction, is_eager_cpu
from .._layout import NCHW, NHWC, as_nhwc, guard_traced_sizes, layout_of, sizes, spatial_sizes
from .._portable import widened
from .._signatures import public
from .._window import (
    VOLUME_GEOMETRY,
    WindowAxis,
    at_least_zero,
    parse_window,
    unit_axis,
    window_axis,
)
from .extract_image_patches import ExtractPatches, SumPatches

_OP = "extract_volume_patches"


@public(sizes="ksizes")
def extract_volume_patches(
    input: Tensor,
    ksizes: Ints,
    strides: Ints,
    padding: str,
    name: str | None = None,
    *,
    data_format: str | None = "NDHWC",
) -> Tensor:
    """Copy each window of the volumes into the channels, as ``tf.extract_volume_patches`` does.

    Args:
        input: ``[N, D, H, W, C]`` or ``[N, C, D, H, W]``, of any dtype.
        ksizes: The window: an int, ``(d, h, w)``, or five entries in ``data_format`` order.
        strides: The distance between windows, in the same forms.
        padding: ``"SAME"``, which pads with zeros, or ``"VALID"``.
        data_format: ``"NDHWC"`` or ``"NCDHW"``.

    Returns:
        Volumes of ``kd * kh * kw * C`` channels. In both layouts those are ordered by the tap's
        slice, row and column, and then by the input's channel.

    >>> extract_volume_patches(torch.arange(6).view(1, 3, 1, 2, 1), (2, 1, 2), 1, "VALID").squeeze()
    tensor([[0, 1, 2, 3],
            [2, 3, 4, 5]])
    """
    layout, axes, skips = _resolve(input, ksizes, strides, padding, data_format)
    volumes = guard_traced_sizes(input if layout == NCHW else as_nhwc(input, layout))
    for index, skip in skips.items():
        volumes = volumes.narrow(index + (2 if layout == NCHW else 1), skip, axes[index].size)
    if layout != NCHW and is_eager_cpu(input):
        patches: Tensor = _ExtractVolumePatches.call(volumes, *axes)
    else:  # Over two passes, a 16-bit gradient would be rounded twice.
        volumes = widened(volumes) if input.requires_grad else volumes
        patches = (_planar if layout == NCHW else _packed)(volumes, *axes).to(input.dtype)
    return patches if layout in (NHWC, NCHW) else patches.movedim(-1, 1)


def parse(
    ksizes: Ints, strides: Ints, padding: str, data_format: str | None
) -> tuple[Sequence[int], Sequence[int], str, str]:
    return parse_window(_OP, ksizes, strides, padding, data_format, 3, "ksizes")


@cached_by_shape()
def _resolve(input: Tensor, *settings: Any) -> tuple[int, list[WindowAxis], dict[int, int]]:
    """The last result says how many positions some axes skip at their start."""
    ksizes, strides, padding, data_format = parse(*settings)
    check_tensor(_OP, "input", input, 5, None)
    layout = layout_of(input, data_format == "NCDHW")
    axes, skips = [], {}
    for index, size in enumerate(spatial_sizes(input, layout)):
        axis = WindowAxis(
            *window_axis(_OP, "ksizes", size, ksizes[index], strides[index], 1, padding)
        )
        # Unlike every other op, this one centers windows that leave the end of an axis unread.
        if padding == "SAME" and axis.stride >= axis.taps + 2:
            skips[index] = at_least_zero(size - axis.reach) // 2
            axis = WindowAxis(size - skips[index], *axis[1:])
        axes.append(axis)
    return layout, axes, skips


def _packed(volumes: Tensor, slices: WindowAxis, rows: WindowAxis, columns: WindowAxis) -> Tensor:
    flat = ExtractPatches.call(volumes.flatten(0, 1), rows, columns, NHWC)
    flat = flat.unflatten(0, sizes(volumes)[:2]).flatten(2, 3)
    patches: Tensor = ExtractPatches.call(flat, slices, _positions(rows, columns), NHWC)
    return torch.unflatten(patches, 2, (rows.outputs, columns.outputs))


def _planar(volumes: Tensor, slices: WindowAxis, rows: WindowAxis, columns: WindowAxis) -> Tensor:
    flat = ExtractPatches.call(volumes.flatten(1, 2), rows, columns, NCHW)
    channels = rows.taps * columns.taps * sizes(volumes)[1]
    flat = flat.unflatten(1, (channels, slices.size)).flatten(3)
    patches: Tensor = ExtractPatches.call(flat, slices, _positions(rows, columns), NCHW)
    return torch.unflatten(patches, 3, (rows.outputs, columns.outputs))


def _positions(rows: WindowAxis, columns: WindowAxis) -> WindowAxis:
    """A slice's windows as the columns of an image, whose rows are the slices."""
    return unit_axis(rows.outputs * columns.outputs)


class _ExtractVolumePatches(NativeFunction):
    """`_packed` in one pass, on the CPU."""

    schema = f"extract_volume_patches(Tensor volumes, {VOLUME_GEOMETRY}) -> Tensor"

    @staticmethod
    def fake(volumes: Tensor, *fields: Any) -> Tensor:
        axes = [WindowAxis(*axis) for axis in fields]
        channels = math.prod([axis.taps for axis in axes]) * volumes.shape[4]
        return volumes.new_empty((volumes.shape[0], *(axis.outputs for axis in axes), channels))

    @classmethod
    def save(cls, ctx: Any, args: tuple[Any, ...], output: Any) -> None:
        ctx.axes = [WindowAxis(*axis) for axis in args[1:]]

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Any, ...]:
        slices, rows, columns = ctx.axes
        count, places = grad.shape[0], _positions(rows, columns)
        flat = widened(grad).reshape(count, slices.outputs, places.size, grad.shape[4])
        flat = SumPatches.call(flat, slices, places, NHWC)
        flat = flat.view(count * slices.size, rows.outputs, columns.outputs, flat.shape[3])
        sums = SumPatches.call(flat, rows, columns, NHWC).to(grad.dtype)
        return sums.view(count, slices.size, *sums.shape[1:]), None, None, None
