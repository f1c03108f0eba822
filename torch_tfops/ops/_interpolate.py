"""One native linear map for the other resizes, average pooling and mirror padding.

Each output is a weighted sum of neighboring pixels, with one set of weights for each axis.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .._function import LinearFunction
from .._layout import GEOMETRY, as_nhwc, empty_images, from_nhwc
from .._portable import widened
from .._window import WindowAxis, is_known
from . import _onnx
from ._filters import filter_terms
from ._resample import ResampleAxis
from .resize import ResizeAxis

# As Method in csrc/common/sampler.h, whose first is bilinear. A filter's shape is added to FILTER.
NEAREST, BICUBIC, AREA, AVERAGE, FILTER = range(1, 6)


class InterpolateAxis(NamedTuple):
    """One axis of the map. Native ops take these fields as a list."""

    size: int
    outputs: int
    method: int
    align_corners: int = 0
    half_pixel_centers: int = 0
    taps: int = 1  # These three are the window of AVERAGE.
    stride: int = 1
    pad: int = 0
    mirrors: int = 0  # With NEAREST: not resized, but mirrored, for `pad` pixels at the start.
    symmetric: int = 0
    antialias: int = 0  # With a filter.

    @property
    def resize(self) -> ResizeAxis:
        return ResizeAxis(self.size, self.outputs, self.align_corners, self.half_pixel_centers)

    @property
    def window(self) -> WindowAxis:
        return WindowAxis(self.size, self.outputs, self.taps, self.stride, 1, self.pad)

    def picks(self, device: torch.device) -> Tensor:
        """For NEAREST, the pixel behind each output."""
        if self.mirrors:
            pads = self.pad, self.outputs - self.size - self.pad
            axis = self.size, self.size, 0, 0, self.symmetric, *pads, 1, 1, -self.pad, self.outputs
            return ResampleAxis(*axis, 0, self.size).positions(device)
        index = torch.arange(self.outputs, device=device).float()
        at = (index + 0.5 * self.half_pixel_centers) * self.resize.scale(device)
        # Adding the float below one half and flooring rounds halves up, and nothing else.
        return (at + 0.49999997 * self.align_corners).floor().long().clamp(max=self.size - 1)

    def terms(self, device: torch.device) -> tuple[Tensor, Tensor]:
        """For the other methods, each output's pixels and weights, as ``[outputs, terms]``."""
        if self.method >= FILTER:
            shape = self.method - FILTER
            return filter_terms(self.size, self.outputs, shape, self.antialias, device)
        if self.method == AVERAGE:
            pixels, weights = self.window.pixels(device)
        elif self.method == BICUBIC:
            point = self.resize.points(device)[:, None]
            taps = torch.arange(-1, 3, device=device)
            pixels = point.floor().long() + taps
            x = (((point - point.floor()) * 1024).round() / 1024 - taps).abs()
            a = -0.5 if self.half_pixel_centers else -0.75
            near, far = (
                ((a + 2) * x - (a + 3)) * x * x + 1,
                ((a * x - 5 * a) * x + 8 * a) * x - 4 * a,
            )
            weights = torch.where(x <= 1, near, far)
            if self.half_pixel_centers:
                weights = weights.where((pixels >= 0) & (pixels < self.size), 0)
        else:
            scale = self.resize.scale(device)
            edges = torch.arange(self.outputs + 1, device=device).float()[:, None] * scale
            start, end = edges[:-1], edges[1:]
            most = self.size // torch.sym_max(self.outputs - self.align_corners, 1) + 3
            pixels = start.long() + torch.arange(most, device=device)
            shares = (end.minimum(pixels + 1) - start.maximum(pixels)).clamp(min=0)
            shares = torch.where((pixels < start) & (pixels + 1 > end), scale, shares)
            return pixels.clamp(max=self.size - 1), shares / scale
        return pixels.clamp(0, self.size - 1), weights


def _along_rows(images: Tensor, axis: InterpolateAxis) -> Tensor:
    if axis.method == NEAREST:
        return images[:, axis.picks(images.device)]
    pixels, weights = axis.terms(images.device)
    weights = weights.to(images.dtype)[..., None, None]
    total = (images[:, pixels].where(weights != 0, 0) * weights).sum(2)
    normalizes = axis.method == AVERAGE or (axis.method == BICUBIC and axis.half_pixel_centers)
    return total / weights.sum(1) if normalizes else total


class Interpolate(LinearFunction):
    schema = f"interpolate(Tensor images, {GEOMETRY}) -> Tensor"

    @staticmethod
    def fake(images: Tensor, rows: Sequence[int], columns: Sequence[int], layout: int) -> Tensor:
        height, width = InterpolateAxis(*rows).outputs, InterpolateAxis(*columns).outputs
        return empty_images(images, layout, height, width)

    @staticmethod
    def portable(
        images: Tensor, rows: Sequence[int], columns: Sequence[int], layout: int
    ) -> Tensor:
        y, x = InterpolateAxis(*rows), InterpolateAxis(*columns)
        result = widened(as_nhwc(images, layout))
        # The image in between must not be large along both axes.
        if is_known(y.outputs * x.size > y.size * x.outputs):
            result = _along_rows(_along_rows(result.transpose(1, 2), x).transpose(1, 2), y)
        else:
            result = _along_rows(_along_rows(result, y).transpose(1, 2), x).transpose(1, 2)
        return from_nhwc(result.to(images.dtype), layout)

    @staticmethod
    def onnx(images: Tensor, rows: Sequence[int], columns: Sequence[int], layout: int) -> Any:
        y, x = InterpolateAxis(*rows), InterpolateAxis(*columns)
        if y.mirrors:
            pads = [pad for a in (x, y) for pad in (a.pad, a.outputs - a.size - a.pad)]
            return _onnx.mirror_pad(images, layout, pads, y.symmetric)
        if y.method == AVERAGE:
            return _onnx.pool("AveragePool", images, y.window, x.window, layout)
        if y.align_corners or y.method >= FILTER:
            return None
        if y.method == AREA:
            return _onnx.area(images, layout, (y[:2], x[:2]))
        resize = _onnx.nearest if y.method == NEAREST else _onnx.bicubic
        return resize(images, layout, (y[:2], x[:2]), y.half_pixel_centers)


class _InterpolateAdjoint(LinearFunction):
    schema = f"interpolate_adjoint(Tensor grad, {GEOMETRY}) -> Tensor"
    adjoint = Interpolate

    @staticmethod
    def fake(grad: Tensor, rows: Sequence[int], columns: Sequence[int], layout: int) -> Tensor:
        height, width = InterpolateAxis(*rows).size, InterpolateAxis(*columns).size
        return empty_images(grad, layout, height, width)
