"""Resizing, mirror padding and a filter's taps as one linear map: the fused op's native part."""

from typing import NamedTuple

import torch
from torch import Tensor

from .._internals import kernel_of
from .._layout import NCHW, from_nhwc
from .._library import LIBRARY

# These run only inside the fused op's kernels, so they need no shape rules or derivatives.
LIBRARY.define("resample(Tensor input, int[] rows, int[] columns) -> Tensor")
LIBRARY.define("resample_adjoint(Tensor grad, int[] rows, int[] columns) -> Tensor")
LIBRARY.define("resample_sources(int[] axis) -> (int, int)")
LIBRARY.define("new_images(Tensor like, int height, int width, int channels, int layout) -> Tensor")
LIBRARY.define("copy_into(Tensor(a!) target, Tensor source) -> ()")

copy_into = kernel_of(torch.ops.torch_tfops.copy_into.default)
resample = kernel_of(torch.ops.torch_tfops.resample.default)
resample_adjoint = kernel_of(torch.ops.torch_tfops.resample_adjoint.default)
new_images = kernel_of(torch.ops.torch_tfops.new_images.default)
_resample_sources = torch.ops.torch_tfops.resample_sources.default

_SMALL_COPY = 1 << 14  # Below this, calling the native copy costs more than it saves.


def dense(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    """``tensor.to(dtype).contiguous()``, but quicker where that transposes."""
    if tensor.dtype is dtype and (tensor.is_contiguous() or tensor.numel() < _SMALL_COPY):
        return tensor.contiguous()
    result = tensor.new_empty(tensor.shape, dtype=dtype)
    copy_into(result, tensor)
    return result


def dense_images(images: Tensor, dtype: torch.dtype, layout: int) -> Tensor:
    """NHWC images as a dense tensor of this dtype and layout."""
    if layout == NCHW:
        return dense(images.movedim(-1, 1), dtype)
    return from_nhwc(dense(images, dtype), layout)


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
