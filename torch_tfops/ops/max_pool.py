"""MaxPool."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .._arguments import (
    FLOATS,
    Ints,
    Paddings,
    Pair,
    check_tensor,
    choice,
    spatial_paddings,
    window_entries,
)
from .._function import LinearFunction, NativeFunction, save_tensors
from .._layout import (
    CHANNELS_LAST,
    NCHW,
    NHWC,
    as_nhwc,
    empty_images,
    from_nhwc,
    image_shape,
    layout_of,
)
from .._portable import widened, with_derivative_of
from .._window import WindowAxis, window_axis

_OP = "max_pool"
_DTYPES = (*FLOATS, torch.uint8, torch.int8, torch.uint16, torch.int16, torch.int32, torch.int64)
_GEOMETRY = "SymInt[] rows, SymInt[] columns, int layout"

_Entries = tuple[int, int, int]  # For the height, the width and the channels.


def max_pool(
    input: Tensor,
    ksize: Ints,
    strides: Ints,
    padding: str | Paddings,
    *,
    explicit_paddings: Ints | Paddings | None = None,
    data_format: str = "NHWC",
) -> Tensor:
    """Take the maximum of each window, as ``tf.nn.max_pool2d`` does.

    Padding never takes part. As in TensorFlow, and unlike in torch, NaN is skipped, and a window
    that holds only NaN or -inf gives the dtype's lowest finite value. The gradient goes to the
    first tap that holds the maximum.

    Args:
        input: ``[N, H, W, C]``, ``[N, C, H, W]`` or ``[N, C / 4, H, W, 4]``; floats or integers.
        ksize: The window: an int, ``(h, w)``, or four entries in ``data_format`` order. A channel
            entry above 1 pools over channels: it must divide ``C``, all other entries must be 1,
            and ``strides`` must be the same.
        strides: The distance between windows, in the same forms.
        padding: ``"SAME"``, ``"VALID"``, ``"EXPLICIT"``, or the explicit paddings themselves.
        explicit_paddings: For ``"EXPLICIT"``: eight numbers or four ``(before, after)`` pairs, in
            ``data_format`` order. Each pad must be smaller than the window.
        data_format: ``"NHWC"``, ``"NCHW"`` or ``"NCHW_VECT_C"``.

    >>> max_pool(torch.tensor([1, 5, 2, 4, 3]).view(1, 1, 5, 1), 2, 2, "SAME").flatten()
    tensor([5, 4, 3])
    """
    window, step, pads, data_format = parse(ksize, strides, padding, explicit_paddings, data_format)
    if data_format == "NCHW_VECT_C":
        check_tensor(_OP, "input", input, 5, _DTYPES)
        if input.shape[4] != 4:
            raise ValueError(
                f"{_OP}: in NCHW_VECT_C input must be [N, C / 4, H, W, 4], got {list(input.shape)}"
            )
        pooled = _pool(input.flatten(0, 1), window, step, pads, NHWC)
        return pooled.view(*input.shape[:2], *pooled.shape[1:])
    check_tensor(_OP, "input", input, 4, _DTYPES)
    layout = layout_of(input, data_format == "NCHW")
    if window[2] > 1:
        return _pool_channels(input, window[2], layout)
    return _pool(input, window, step, pads, layout)


def parse(
    ksize: Ints,
    strides: Ints,
    padding: str | Paddings,
    explicit_paddings: Ints | Paddings | None,
    data_format: str,
) -> tuple[_Entries, _Entries, Sequence[str | Pair], str]:
    """Check the arguments that do not depend on the input. Gives the padding of each axis."""
    data_format = choice(_OP, "data_format", data_format, ("NHWC", "NCHW", "NCHW_VECT_C"))
    channels_first = data_format != "NHWC"
    window = window_entries(_OP, "ksize", ksize, channels_first)
    step = window_entries(_OP, "strides", strides, channels_first)

    if explicit_paddings is None and not isinstance(padding, str | bytes) and padding is not None:
        name, explicit_paddings, mode = "padding", padding, "EXPLICIT"
    else:
        name = "explicit_paddings"
        mode = choice(_OP, "padding", padding, ("SAME", "VALID", "EXPLICIT"))
    pads: Sequence[str | Pair] = (mode, mode)
    if mode == "EXPLICIT":
        if explicit_paddings is None:
            raise ValueError(f'{_OP}: padding "EXPLICIT" needs explicit_paddings')
        pads = rows, columns = spatial_paddings(_OP, name, explicit_paddings, channels_first)
        if max(rows) >= window[0] or max(columns) >= window[1]:
            raise ValueError(f"{_OP}: {name} {pads} must be smaller than ksize {window[:2]}")

    if window[2] > 1 or step[2] > 1:
        if window != step or window[:2] != (1, 1):
            raise ValueError(
                f"{_OP}: to pool over channels, ksize and strides must be equal, and 1 except for "
                f"the channels of {data_format}; got ksize {ksize} and strides {strides}"
            )
        if data_format == "NCHW_VECT_C":
            raise ValueError(f"{_OP}: ksize cannot span channels in NCHW_VECT_C, got {ksize}")
    return window, step, pads, data_format


def _pool(
    input: Tensor,
    window: Sequence[int],
    step: Sequence[int],
    pads: Sequence[str | Pair],
    layout: int,
) -> Tensor:
    _, height, width, _ = image_shape(input, layout)
    rows = window_axis(_OP, "ksize", height, window[0], step[0], 1, pads[0])
    columns = window_axis(_OP, "ksize", width, window[1], step[1], 1, pads[1])
    if (height == 0 and rows[1] > 0) or (width == 0 and columns[1] > 0):
        raise ValueError(f"{_OP}: input is {height}x{width}, so its windows hold only padding")
    pooled: Tensor = _PoolValues.call(input, rows, columns, layout)
    return pooled


def _pool_channels(input: Tensor, depth: int, layout: int) -> Tensor:
    """Pools the channels as an axis of one-channel images, which needs no copy."""
    _, height, width, channels = image_shape(input, layout)
    if channels % depth:
        raise ValueError(f"{_OP}: ksize spans {depth} channels, which does not divide {channels}")
    valid = ("VALID", "VALID")
    if layout == NCHW:
        pooled = _pool(input.flatten(2)[..., None], (depth, 1), (depth, 1), valid, NHWC)
        return pooled.view(input.shape[0], channels // depth, height, width)
    pooled = _pool(
        as_nhwc(input, layout).flatten(2)[..., None], (1, depth), (1, depth), valid, NHWC
    )
    pooled = pooled.view(input.shape[0], height, width, channels // depth)
    return pooled.permute(0, 3, 1, 2) if layout == CHANNELS_LAST else pooled


def _empty_pooled(
    like: Tensor,
    rows: Sequence[int],
    columns: Sequence[int],
    layout: int,
    dtype: torch.dtype | None = None,
) -> Tensor:
    height, width = WindowAxis(*rows).outputs, WindowAxis(*columns).outputs
    return empty_images(like, layout, height, width, dtype=dtype)


def _pool_axis(images: Tensor, dim: int, axis: WindowAxis) -> Tensor:
    """The first greatest value of each window along one axis."""
    starts = axis.starts(images.device)
    # Taps past the image repeat the window's last pixel, which never beats itself.
    taps = starts.clamp(min=0) + torch.arange(
        torch.sym_max(torch.sym_min(axis.taps, axis.size), 1), device=images.device
    )
    taps = torch.minimum(taps, (starts + axis.taps).clamp(max=axis.size) - 1)
    windows = images[:, taps] if dim == 1 else images[:, :, taps]
    keys = (
        windows.masked_fill(windows.isnan(), -torch.inf) if images.is_floating_point() else windows
    )
    return windows.gather(dim + 1, keys.argmax(dim + 1, keepdim=True)).squeeze(dim + 1)


class _PoolValues(NativeFunction):
    """The values alone. The winning taps are found only when a derivative will need them."""

    schema = f"max_pool(Tensor input, {_GEOMETRY}) -> Tensor"
    fake = staticmethod(_empty_pooled)

    @classmethod
    def differentiate(cls, *args: Any) -> Any:
        return MaxPoolFunction.differentiate(*args)[0]

    @staticmethod
    def portable(input: Tensor, rows: Sequence[int], columns: Sequence[int], layout: int) -> Tensor:
        images = as_nhwc(widened(input) if input.is_floating_point() else input.long(), layout)
        # Rows last, so that a tie goes to the first tap in reading order.
        pooled = _pool_axis(_pool_axis(images, 2, WindowAxis(*columns)), 1, WindowAxis(*rows))
        if input.is_floating_point():
            lowest = pooled.new_full((), torch.finfo(input.dtype).min)
            pooled = with_derivative_of(pooled, torch.where(pooled > lowest, pooled, lowest))
        return from_nhwc(pooled.to(input.dtype), layout)


class MaxPoolFunction(NativeFunction):
    """``apply`` takes the arguments of `max_pool`."""

    schema = f"max_pool_with_winners(Tensor input, {_GEOMETRY}) -> (Tensor, Tensor)"

    @classmethod
    def apply(cls, *args: Any, **kwargs: Any) -> Tensor:
        return max_pool(*args, **kwargs)

    @staticmethod
    def fake(
        input: Tensor, rows: Sequence[int], columns: Sequence[int], layout: int
    ) -> tuple[Tensor, Tensor]:
        # As has_byte_winners in csrc/common/window.h.
        fits_byte = WindowAxis(*rows).taps * WindowAxis(*columns).taps <= 256
        winners = _empty_pooled(
            input, rows, columns, layout, torch.uint8 if fits_byte else torch.long
        )
        return _empty_pooled(input, rows, columns, layout), winners

    @classmethod
    def save(cls, ctx: Any, args: tuple[Any, ...], output: Any) -> None:
        ctx.geometry = args[1:]
        ctx.set_materialize_grads(False)
        save_tensors(ctx, output[1])

    @staticmethod
    def backward(ctx: Any, grad: Tensor | None, _: None) -> tuple[Any, ...]:
        if grad is not None:
            grad = _ScatterWinners.call(grad, *ctx.saved_tensors, *ctx.geometry)
        return grad, None, None, None

    @classmethod
    def tangent(cls, ctx: Any, *tangents: Any) -> Any:
        return _GatherWinners.call(tangents[0], *ctx.saved_tensors, *ctx.geometry), None


class _GatherWinners(LinearFunction):
    schema = f"gather_winners(Tensor input, Tensor winners, {_GEOMETRY}) -> Tensor"
    per_image = (0, 1)

    @staticmethod
    def fake(input: Tensor, winners: Tensor, *geometry: Any) -> Tensor:
        return _empty_pooled(input, *geometry)


class _ScatterWinners(LinearFunction):
    schema = f"scatter_winners(Tensor grad, Tensor winners, {_GEOMETRY}) -> Tensor"
    adjoint = _GatherWinners
    per_image = (0, 1)

    @staticmethod
    def fake(
        grad: Tensor, winners: Tensor, rows: Sequence[int], columns: Sequence[int], layout: int
    ) -> Tensor:
        return empty_images(grad, layout, WindowAxis(*rows).size, WindowAxis(*columns).size)
