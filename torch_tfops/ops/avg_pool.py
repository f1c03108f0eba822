"""AvgPool."""

from collections.abc import Sequence

from torch import Tensor

from .._arguments import FLOATS, Ints, check_tensor
from .._cache import cached_by_shape
from .._layout import NHWC, Geometry, has_channels_first, image_shape, layout_of, spatial_rank
from .._portable import widened
from .._signatures import public
from .._window import WindowAxis, parse_window, window_axis
from . import _pool_nd
from ._interpolate import AVERAGE, Interpolate, InterpolateAxis
from ._pool_nd import Pooling, VolumeSum

_OP = "avg_pool"


@public(value="input")
def avg_pool(
    input: Tensor,
    ksize: Ints,
    strides: Ints,
    padding: str,
    data_format: str | None = None,
    name: str | None = None,
) -> Tensor:
    """Take the mean of each window, as ``tf.nn.avg_pool`` does. Padding is not counted.

    Args:
        input: Floats: signals ``[N, W, C]``, images ``[N, H, W, C]`` or volumes
            ``[N, D, H, W, C]``, or any of them with the channels second.
        ksize: The window: an int, one for each spatial dimension, or one for each dimension in
            ``data_format`` order.
        strides: The distance between windows, in the same forms.
        padding: ``"SAME"`` or ``"VALID"``.
        data_format: ``"NWC"``, ``"NCW"``, ``"NHWC"``, ``"NCHW"``, ``"NDHWC"`` or ``"NCDHW"``. None
            has the channels last.

    >>> avg_pool(torch.tensor([10.0, 20.0]).view(1, 1, 2, 1), 3, 2, "SAME").item()
    15.0
    """
    resolved = _resolve(input, ksize, strides, padding, data_format)
    if not isinstance(resolved, Pooling):
        pooled: Tensor = Interpolate.call(input, *resolved)
        return pooled
    wide = widened(input) if input.ndim == 5 else input  # Two passes must not round twice.
    return resolved.run(wide, _on_images, _in_one_pass).to(input.dtype)


def _averaging(fields: Sequence[int]) -> InterpolateAxis:
    size, outputs, taps, stride, _, pad = fields
    return InterpolateAxis(size, outputs, AVERAGE, 0, 0, taps, stride, pad)


def _on_images(images: Tensor, rows: WindowAxis, columns: WindowAxis) -> Tensor:
    pooled: Tensor = Interpolate.call(images, _averaging(rows), _averaging(columns), NHWC)
    return pooled


def _in_one_pass(volumes: Tensor, *axes: WindowAxis) -> Tensor:
    pooled: Tensor = VolumeSum.call(volumes, None, *axes)
    return pooled


@cached_by_shape()
def _resolve(
    input: Tensor, ksize: Ints, strides: Ints, padding: str, data_format: str | None
) -> Geometry | Pooling:
    rank = spatial_rank(_OP, input, data_format)
    window, step, padding, data_format = parse_window(
        _OP, ksize, strides, padding, data_format, rank
    )
    check_tensor(_OP, "input", input, rank + 2, FLOATS)
    channels_first = has_channels_first(data_format)
    if rank != 2:
        return _pool_nd.resolve(_OP, input, window, step, [padding] * rank, channels_first, True)
    layout = layout_of(input, channels_first)
    rows, columns = (
        _averaging(window_axis(_OP, "ksize", size, taps, stride, 1, padding))
        for size, taps, stride in zip(image_shape(input, layout)[1:3], window, step, strict=True)
    )
    return rows, columns, layout
