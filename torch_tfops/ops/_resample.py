"""Resizing, mirror padding and a filter's taps as one linear map: the fused op's native part."""

from typing import NamedTuple

import torch
from torch import Tensor

from .._library import LIBRARY

# These run only inside the fused op's kernels, so they need no shape rules or derivatives.
LIBRARY.define("resample(Tensor input, int[] rows, int[] columns) -> Tensor")
LIBRARY.define("resample_adjoint(Tensor grad, int[] rows, int[] columns) -> Tensor")
LIBRARY.define("resample_sources(int[] axis) -> (int, int)")
LIBRARY.define("new_images(Tensor like, int height, int width, int channels, int layout) -> Tensor")
LIBRARY.define("copy_into(Tensor(a!) target, Tensor source) -> ()")

copy_into = torch.ops.torch_tfops.copy_into.default
resample = torch.ops.torch_tfops.resample.default
resample_adjoint = torch.ops.torch_tfops.resample_adjoint.default
new_images = torch.ops.torch_tfops.new_images.default
_resample_sources = torch.ops.torch_tfops.resample_sources.default


class ResampleAxis(NamedTuple):
    """One axis of the map; csrc/common/resample.h explains it. Native ops take it as a list."""

    size: int
    resized: int
    align_corners: int
    half_pixel_centers: int
    symmetric: int
    before: int
    after: int
    taps: int
    stride: int
    start: int
    outputs: int
    held_begin: int
    held_end: int

    @staticmethod
    def identity(size: int) -> "ResampleAxis":
        return ResampleAxis(size, size, 0, 0, 0, 0, 0, 1, 1, 0, size, 0, size)

    @property
    def held(self) -> slice:
        return slice(self.held_begin, self.held_end)

    @property
    def span(self) -> int:
        """The number of positions that the outputs' windows cover."""
        return (self.outputs - 1) * self.stride + self.taps

    def without_taps(self) -> "ResampleAxis":
        """The axis that resizes and pads all those positions, for a convolution to follow."""
        return ResampleAxis(*self[:7], 1, 1, self.start, self.span, *self[11:])

    def band(self, outputs: slice) -> "ResampleAxis":
        """The axis for some of the outputs, holding only the pixels that they read."""
        start = self.start + outputs.start * self.stride
        fields = (*self[:9], start, outputs.stop - outputs.start)
        return ResampleAxis(*fields, *_resample_sources((*fields, 0, self.size)))

    def positions(self, device: torch.device) -> Tensor:
        """The resized pixel at each position of the span, or -1 beyond the mirrored border."""
        at = torch.arange(self.span, device=device) + self.start
        mirrored = torch.where(at < 0, -at - self.symmetric, at)
        mirrored = mirrored.where(at < self.resized, 2 * self.resized - 2 + self.symmetric - at)
        return mirrored.where((at >= -self.before) & (at < self.resized + self.after), -1)
