"""ExtractImagePatches."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .._arguments import Ints, Pair, check_tensor, choice, spatial_pair
from .._function import LinearFunction
from .._layout import as_nhwc, empty_images, from_nhwc, image_shape, layout_of, parse_data_format
from .._portable import pixels_or_zero
from .._window import WindowAxis, window_axis

_OP = "extract_image_patches"


def extract_image_patches(
    images: Tensor,
    ksizes: Ints,
    strides: Ints,
    rates: Ints,
    padding: str,
    *,
    data_format: str = "NHWC",
) -> Tensor:
    """Copy each window of the images into the depth axis, as ``tf.image.extract_patches`` does.

    Args:
        images: ``[N, H, W, C]`` or ``[N, C, H, W]``, of any dtype.
        ksizes: The window's taps: an int, ``(h, w)``, or four entries in ``data_format`` order.
        strides: The distance between windows, in the same forms.
        rates: The distance between a window's taps, in the same forms.
        padding: ``"SAME"``, which pads with zeros, or ``"VALID"``.
        data_format: ``"NHWC"`` or ``"NCHW"``.

    Returns:
        ``[N, rows, columns, kh * kw * C]`` or ``[N, kh * kw * C, rows, columns]``. In both, the
        depth is ordered by tap row, then tap column, then channel.

    >>> extract_image_patches(torch.arange(6).view(1, 2, 3, 1), 2, 1, 1, "VALID")
    tensor([[[[0, 1, 3, 4],
              [1, 2, 4, 5]]]])
    """
    ksizes, strides, rates, padding, data_format = parse(
        ksizes, strides, rates, padding, data_format
    )
    check_tensor(_OP, "images", images, 4, None)
    layout = layout_of(images, data_format == "NCHW")
    _, height, width, _ = image_shape(images, layout)
    rows = window_axis(_OP, "ksizes", height, ksizes[0], strides[0], rates[0], padding)
    columns = window_axis(_OP, "ksizes", width, ksizes[1], strides[1], rates[1], padding)
    patches: Tensor = ExtractImagePatchesFunction.call(images, rows, columns, layout)
    return patches


def parse(
    ksizes: Ints, strides: Ints, rates: Ints, padding: str, data_format: str
) -> tuple[Pair, Pair, Pair, str, str]:
    """Check the arguments that do not depend on the images."""
    data_format = parse_data_format(_OP, data_format)
    channels_first = data_format == "NCHW"
    return (
        spatial_pair(_OP, "ksizes", ksizes, channels_first),
        spatial_pair(_OP, "strides", strides, channels_first),
        spatial_pair(_OP, "rates", rates, channels_first),
        choice(_OP, "padding", padding, ("SAME", "VALID")),
        data_format,
    )


class ExtractImagePatchesFunction(LinearFunction):
    """``apply`` takes the arguments of `extract_image_patches`."""

    schema = "extract_patches(Tensor images, SymInt[] rows, SymInt[] columns, int layout) -> Tensor"

    @classmethod
    def apply(cls, *args: Any, **kwargs: Any) -> Tensor:
        return extract_image_patches(*args, **kwargs)

    @staticmethod
    def fake(images: Tensor, rows: Sequence[int], columns: Sequence[int], layout: int) -> Tensor:
        y, x = WindowAxis(*rows), WindowAxis(*columns)
        depth = y.taps * x.taps * image_shape(images, layout)[3]
        return empty_images(images, layout, y.outputs, x.outputs, depth)

    @staticmethod
    def portable(
        images: Tensor, rows: Sequence[int], columns: Sequence[int], layout: int
    ) -> Tensor:
        ys, xs = (
            axis.starts(images.device) + torch.arange(axis.taps, device=images.device) * axis.rate
            for axis in (WindowAxis(*rows), WindowAxis(*columns))
        )
        taps = pixels_or_zero(as_nhwc(images, layout), ys[:, None, :, None], xs[None, :, None, :])
        return from_nhwc(taps.flatten(3), layout)


class _SumPatches(LinearFunction):
    schema = "sum_patches(Tensor patches, SymInt[] rows, SymInt[] columns, int layout) -> Tensor"
    adjoint = ExtractImagePatchesFunction

    @staticmethod
    def fake(patches: Tensor, rows: Sequence[int], columns: Sequence[int], layout: int) -> Tensor:
        y, x = WindowAxis(*rows), WindowAxis(*columns)
        channels = image_shape(patches, layout)[3] // (y.taps * x.taps)
        return empty_images(patches, layout, y.size, x.size, channels)
