"""MaxPool."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .._arguments import (
    REALS,
    Ints,
    Paddings,
    Pair,
    check_tensor,
    window_entries,
)
from .._cache import cached_by_shape
from .._function import NativeFunction, save_tensors
from .._layout import (
    CHANNELS_LAST,
    GEOMETRY,
    NCHW,
    NHWC,
    Geometry,
    guard_traced_sizes,
    has_channels_first,
    image_shape,
    layout_of,
    parse_data_format,
    sizes,
    spatial_rank,
    spatial_sizes,
)
from .._portable import widened, with_derivative_of
from .._public_function import PublicFunction, Recomputed, as_result
from .._signatures import public
from .._window import WindowAxis, parse_padding, window_axis
from . import _onnx, _pool_nd
from ._pool_nd import Pooling, VolumeMax
from ._winners import (
    GatherWinners,
    ScatterWinners,
    empty_pooled,
    find_winners,
    gather_winners,
    winner_dtype,
)

_OP = "max_pool"
_Entries = tuple[int, ...]  # For each spatial dimension, and then for the channels.


@public(value="input")
def max_pool(
    input: Tensor,
    ksize: Ints,
    strides: Ints,
    padding: str | Paddings,
    data_format: str | None = None,
    name: str | None = None,
    *,
    explicit_paddings: Ints | Paddings | None = None,
) -> Tensor:
    """Take the maximum of each window, as ``tf.nn.max_pool`` does.

    Padding never takes part. As in TensorFlow, and unlike in torch, NaN is skipped, and a window
    that holds only NaN or -inf gives the dtype's lowest finite value. The gradient goes to the
    first tap that holds the maximum.

    Args:
        input: Floats or integers: signals ``[N, W, C]``, images ``[N, H, W, C]`` or volumes
            ``[N, D, H, W, C]``; any of them with the channels second; or ``[N, C / 4, H, W, 4]``.
        ksize: The window: an int, one for each spatial dimension, or one for each dimension in
            ``data_format`` order. A channel entry above 1 pools over channels: it must divide
            ``C``, all other entries must be 1, and ``strides`` must be the same.
        strides: The distance between windows, in the same forms.
        padding: ``"SAME"``, ``"VALID"``, ``"EXPLICIT"``, or the explicit paddings themselves.
        explicit_paddings: For ``"EXPLICIT"``: two numbers or a ``(before, after)`` pair for each
            dimension, in ``data_format`` order. Each pad must be smaller than the window.
        data_format: ``"NWC"``, ``"NCW"``, ``"NHWC"``, ``"NCHW"``, ``"NCHW_VECT_C"``, ``"NDHWC"`` or
            ``"NCDHW"``. None has the channels last.

    >>> max_pool(torch.tensor([1, 5, 2, 4, 3]).view(1, 1, 5, 1), 2, 2, "SAME").flatten()
    tensor([5, 4, 3])
    """
    resolved = _resolve(input, ksize, strides, padding, explicit_paddings, data_format)
    if isinstance(resolved, Pooling):
        return _pool_along(resolved, input)
    pooled: Tensor = _reshaped(_PoolValues.call, input, resolved[0], *resolved[1])
    return pooled


def _pool_along(pooling: Pooling, input: Tensor) -> Tensor:
    if not (input.ndim == 5 and input.requires_grad and input.dtype.itemsize == 2):
        return pooling.run(input, _on_images, VolumeMax.call)
    # Over two passes, a 16-bit gradient would be rounded twice.
    pooled = pooling.run(widened(input), _on_images, VolumeMax.call)
    return pooled.clamp(min=torch.finfo(input.dtype).min).to(input.dtype)


def _on_images(images: Tensor, rows: WindowAxis, columns: WindowAxis) -> Tensor:
    pooled: Tensor = _PoolValues.call(images, rows, columns, NHWC)
    return pooled


def parse(
    ksize: Ints,
    strides: Ints,
    padding: str | Paddings,
    explicit_paddings: Ints | Paddings | None,
    data_format: str | None,
    rank: int = 2,
) -> tuple[_Entries, _Entries, Sequence[str | Pair], str]:
    """Check the arguments that do not depend on the input. Gives the padding of each axis."""
    data_format = parse_data_format(_OP, data_format, "NCHW_VECT_C", rank=rank)
    channels_first = has_channels_first(data_format)
    window = window_entries(_OP, "ksize", ksize, channels_first, rank)
    step = window_entries(_OP, "strides", strides, channels_first, rank)

    pads = parse_padding(_OP, padding, explicit_paddings, channels_first, rank)
    for axis, pad in enumerate(pads):
        if not isinstance(pad, str) and max(pad) >= window[axis]:
            raise ValueError(f"{_OP}: padding {pads} must be smaller than ksize {window[:-1]}")

    if window[-1] > 1 or step[-1] > 1:
        if window != step or window[:-1] != (1,) * rank:
            raise ValueError(
                f"{_OP}: to pool over channels, ksize and strides must be equal, and 1 except for "
                f"the channels of {data_format}; got ksize {ksize} and strides {strides}"
            )
        if data_format == "NCHW_VECT_C":
            raise ValueError(f"{_OP}: ksize cannot span channels in NCHW_VECT_C, got {ksize}")
    return window, step, pads, data_format


class _Shapes(NamedTuple):
    """How a tensor is pooled as NHWC images of another shape, which needs no copy."""

    channels_last: bool
    images: Sequence[int]
    result: Sequence[int]


@cached_by_shape()
def _resolve(
    input: Tensor,
    ksize: Ints,
    strides: Ints,
    padding: str | Paddings,
    explicit_paddings: Ints | Paddings | None,
    data_format: str | None,
) -> tuple[_Shapes | None, Geometry] | Pooling:
    rank = spatial_rank(_OP, input, data_format)
    window, step, pads, data_format = parse(
        ksize, strides, padding, explicit_paddings, data_format, rank
    )
    check_tensor(_OP, "input", input, 5 if data_format == "NCHW_VECT_C" else rank + 2, REALS)
    if data_format == "NCHW_VECT_C":
        count, groups, height, width, four = sizes(input)
        if four != 4:
            raise ValueError(
                f"{_OP}: in NCHW_VECT_C input must be [N, C / 4, H, W, 4], got {list(input.shape)}"
            )
        rows, columns = _axes(height, width, window, step, pads)
        result = count, groups, rows[1], columns[1], 4
        return _Shapes(False, (count * groups, height, width, 4), result), (rows, columns, NHWC)
    channels_first = has_channels_first(data_format)
    layout = layout_of(input, channels_first)
    if window[-1] > 1:
        return _resolve_channels(input, window[-1], layout)
    if rank != 2:
        return _pool_nd.resolve(_OP, input, window[:-1], step[:-1], pads, channels_first, False)
    _, height, width, _ = image_shape(input, layout)
    return None, (*_axes(height, width, window, step, pads), layout)


def _axes(
    height: int, width: int, window: Sequence[int], step: Sequence[int], pads: Sequence[str | Pair]
) -> tuple[Sequence[int], Sequence[int]]:
    rows = window_axis(_OP, "ksize", height, window[0], step[0], 1, pads[0])
    columns = window_axis(_OP, "ksize", width, window[1], step[1], 1, pads[1])
    if (height == 0 and rows[1] > 0) or (width == 0 and columns[1] > 0):
        raise ValueError(f"{_OP}: input is {height}x{width}, so its windows hold only padding")
    return rows, columns


def _resolve_channels(input: Tensor, depth: int, layout: int) -> tuple[_Shapes, Geometry]:
    """The channels become an axis of one-channel images."""
    count, channels = sizes(input)[0], sizes(input)[-1 if layout == NHWC else 1]
    lengths = spatial_sizes(input, layout)
    if channels % depth:
        raise ValueError(f"{_OP}: ksize spans {depth} channels, which does not divide {channels}")
    if layout == NCHW:
        size, window = (channels, math.prod(lengths)), (depth, 1)
        result = count, channels // depth, *lengths
    else:
        size, window = (math.prod(lengths[:-1]), lengths[-1] * channels), (1, depth)
        result = count, *lengths, channels // depth
    axes = _axes(*size, window, window, ("VALID", "VALID"))
    return _Shapes(layout == CHANNELS_LAST, (count, *size, 1), result), (*axes, NHWC)


def _reshaped(op: Callable[..., Any], input: Tensor, shapes: _Shapes | None, *rest: Any) -> Any:
    """Runs an op on images, between the two shapes."""
    if shapes is None:
        return op(input, *rest)
    input = guard_traced_sizes(input)
    input = input.movedim(1, -1) if shapes.channels_last else input
    result = op(input.reshape(shapes.images), *rest).view(shapes.result)
    return result.movedim(-1, 1) if shapes.channels_last else result


class _PoolValues(NativeFunction):
    """The values alone. The winning taps are found only when a derivative will need them."""

    schema = f"max_pool(Tensor input, {GEOMETRY}) -> Tensor"
    fake = staticmethod(empty_pooled)
    onnx = staticmethod(_onnx.max_pool)

    @classmethod
    def differentiate(cls, *args: Any) -> Any:
        return PoolWithWinners.differentiate(*args)[0]

    @staticmethod
    def portable(input: Tensor, *geometry: Any) -> Tensor:
        return PoolWithWinners.portable(input, *geometry)[0]


class PoolWithWinners(NativeFunction):
    schema = f"max_pool_with_winners(Tensor input, {GEOMETRY}) -> (Tensor, Tensor)"

    @staticmethod
    def fake(input: Tensor, *geometry: Any) -> Any:
        rows, columns, layout = geometry
        winners = empty_pooled(input, rows, columns, layout, winner_dtype(rows, columns))
        return empty_pooled(input, rows, columns, layout), winners

    @staticmethod
    def portable(input: Tensor, *geometry: Any) -> tuple[Tensor, Tensor]:
        winners = find_winners(input, *geometry)
        pooled = gather_winners(input, winners, *geometry)
        if input.is_floating_point():
            lowest = pooled.new_full((), torch.finfo(input.dtype).min)
            pooled = with_derivative_of(pooled, torch.where(pooled > lowest, pooled, lowest))
        return pooled, winners

    @classmethod
    def save(cls, ctx: Any, args: tuple[Any, ...], output: Any) -> None:
        ctx.geometry = args[1:]
        ctx.set_materialize_grads(False)
        save_tensors(ctx, output[1])

    @staticmethod
    def backward(ctx: Any, grad: Tensor | None, *_: None) -> tuple[Any, ...]:
        if grad is not None:
            grad = ScatterWinners.call(grad, *ctx.saved_tensors, *ctx.geometry)
        return grad, None, None, None

    @classmethod
    def tangent(cls, ctx: Any, *tangents: Any) -> Any:
        return GatherWinners.call(tangents[0], *ctx.saved_tensors, *ctx.geometry), None


class MaxPoolFunction(PublicFunction):
    """`max_pool` as a Function."""

    function = staticmethod(max_pool)

    @staticmethod
    def forward(
        ctx: Any,
        input: Tensor,
        ksize: Ints,
        strides: Ints,
        padding: str | Paddings,
        data_format: str | None = None,
        name: str | None = None,
        explicit_paddings: Ints | Paddings | None = None,
    ) -> Any:
        def pool(images: Tensor) -> Any:
            pooled, winners = PoolWithWinners.call(images, *ctx.geometry)
            save_tensors(ctx, winners)
            return pooled

        resolved = _resolve(input, ksize, strides, padding, explicit_paddings, data_format)
        ctx.recomputed = None
        if isinstance(resolved, Pooling):
            ctx.recomputed = Recomputed(functools.partial(_pool_along, resolved))
            return ctx.recomputed.forward(ctx, input)
        shapes, ctx.geometry = resolved
        ctx.shapes = ctx.shapes_back = shapes
        if shapes:
            whole = input.movedim(1, -1).shape if shapes.channels_last else input.shape
            count, _, _, channels = shapes.images
            pooled = count, ctx.geometry[0][1], ctx.geometry[1][1], channels
            ctx.shapes_back = _Shapes(shapes.channels_last, pooled, whole)
        return as_result(_reshaped(pool, input, shapes))

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Any, ...]:
        if ctx.recomputed:
            return *ctx.recomputed.gradients(ctx, grad, [True]), *[None] * 6
        rest = *ctx.saved_tensors, *ctx.geometry
        return _reshaped(ScatterWinners.call, grad, ctx.shapes_back, *rest), *[None] * 6

    @staticmethod
    def jvp(ctx: Any, *tangents: Any) -> Any:
        if ctx.recomputed:
            return ctx.recomputed.tangent(ctx, tangents[0])
        rest = *ctx.saved_tensors, *ctx.geometry
        return _reshaped(GatherWinners.call, tangents[0], ctx.shapes, *rest)
