"""The fused convolution's kernels: native resampling around one of torch's convolutions.

Resizing and padding are linear and treat all channels alike, so along each axis they can come
before the filter or after it. After it, the filter runs at the input's resolution, with its taps
along that axis as extra output channels, which the resampling then shifts and sums. That divides
the products by the scale. The work goes in bands, so no intermediate image ever exists whole.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from .._layout import NCHW, NHWC, as_nhwc, from_nhwc, image_shape
from ._resample import ResampleAxis, new_images, resample, resample_adjoint

# A band's intermediates should stay in the last-level cache; a GPU wants few, large launches.
CPU_BAND_ELEMENTS = 1 << 20
GPU_BAND_ELEMENTS = 1 << 26
# Neighboring bands both need a window's worth of rows, so a band is at least this many tall.
LEAST_BAND_WINDOWS = 8

# The cost of writing an intermediate element and reading it back, in multiply-adds.
_ELEMENT_COST = 24
# Convolutions compute output channels in groups of about this many.
_CHANNEL_GROUP = 16

_convolution = torch.ops.aten.convolution.default
_convolution_backward = torch.ops.aten.convolution_backward.default


class Order(NamedTuple):
    """Along which axes the filter comes first."""

    rows: bool
    columns: bool


ORDERS = [Order(rows, columns) for rows in (False, True) for columns in (False, True)]


class _Work(NamedTuple):
    """What one image takes in one order."""

    cost: int
    elements: int
    order: Order


def _estimate(order: Order, axes: Sequence[ResampleAxis], depth: int, out_depth: int) -> _Work:
    read = written = 1
    for first, axis in zip(order, axes, strict=True):
        if first:
            read, written = read * axis.size, written * axis.size
            out_depth *= axis.taps
        else:
            read, written = read * axis.span, written * axis.outputs
    taps = (1 if order.rows else axes[0].taps) * (1 if order.columns else axes[1].taps)
    products = written * taps * depth * -(-out_depth // _CHANNEL_GROUP) * _CHANNEL_GROUP
    before = 0 if all(order) else read * depth
    after = written * out_depth if any(order) else 0
    return _Work(
        products + _ELEMENT_COST * (before + after), read * depth + written * out_depth, order
    )


def choose_work(axes: Sequence[ResampleAxis], depth: int, out_depth: int) -> _Work:
    return min(_estimate(order, axes, depth, out_depth) for order in ORDERS)


def working_dtype(input: Tensor) -> torch.dtype:
    """Few processors multiply 16-bit floats faster than float32, and many are far slower."""
    return torch.promote_types(input.dtype, torch.float32) if input.is_cpu else input.dtype


class _Band(NamedTuple):
    """Some output rows of some images, and the resampling on each side of their convolution."""

    images: slice
    input_rows: slice
    output_rows: slice
    before: tuple[ResampleAxis, ResampleAxis] | None
    after: tuple[ResampleAxis, ResampleAxis] | None


class _Plan:
    """The cheapest order for a call, with the filter arranged for it."""

    def __init__(
        self,
        input: Tensor,
        filter: Tensor,
        rows: Sequence[int],
        columns: Sequence[int],
        layout: int,
    ) -> None:
        self.input = as_nhwc(input, layout)
        self.rows, self.columns = ResampleAxis(*rows), ResampleAxis(*columns)
        depth, out_depth = self.input.shape[3], filter.shape[-1]
        if self.input.shape[1:3] != (self.rows.size, self.columns.size) or filter.shape != (
            self.rows.taps,
            self.columns.taps,
            depth,
            out_depth,
        ):
            raise ValueError("torch_tfops: this call was made or traced for other shapes")
        _, self.elements, self.order = choose_work((self.rows, self.columns), depth, out_depth)
        self.dtype = working_dtype(input)

        # [kh, kw, in, out] to [(taps that come first, out), the other taps, in].
        first = [axis for axis in (0, 1) if self.order[axis]]
        self.filter_axes = (*first, 3, *(axis for axis in (0, 1) if axis not in first), 2)
        self.arranged = _dense(filter.permute(self.filter_axes), self.dtype)
        taps = [1 if first else axis.taps for first, axis in self._axes()]
        self.weight = self.arranged.view(-1, *taps, depth).permute(0, 3, 1, 2)
        strides = [1 if first else axis.stride for first, axis in self._axes()]
        self.convolution = (strides, (0, 0), (1, 1), False, (0, 0), 1)

    def _axes(self) -> Iterator[tuple[bool, ResampleAxis]]:
        return zip(self.order, (self.rows, self.columns), strict=True)

    def bands(self) -> list[_Band]:
        """Groups of whole images if they are small, and otherwise groups of rows."""
        count, height = self.input.shape[0], self.rows.outputs
        budget = CPU_BAND_ELEMENTS if self.input.is_cpu else GPU_BAND_ELEMENTS
        shared = self.rows.taps + 2 * -(-self.rows.resized // self.rows.size)
        least_height = (
            LEAST_BAND_WINDOWS * shared // self.rows.stride if self.order.rows else self.rows.taps
        )
        row_groups = _split(height, max(height * budget // self.elements, least_height, 1))
        resamplings = [self._resampling(rows) for rows in row_groups]
        return [
            _Band(images, *resampling)
            for images in _split(count, max(budget // self.elements, 1))
            for resampling in resamplings
        ]

    def _resampling(self, output_rows: slice) -> tuple:  # type: ignore[type-arg]
        rows = self.rows.band(output_rows, self.input)
        before, after = [], []
        for first, axis in zip(self.order, (rows, self.columns), strict=True):
            held = axis.held_end - axis.held_begin
            before.append(ResampleAxis.identity(held) if first else axis.without_taps())
            after.append(axis if first else ResampleAxis.identity(axis.outputs))
        return (
            rows.held,
            output_rows,
            None if all(self.order) else tuple(before),
            tuple(after) if any(self.order) else None,
        )

    def convolution_input(self, band: _Band) -> Tensor:
        pixels = _dense(self.input[band.images, band.input_rows], self.dtype)
        resampled: Tensor = resample(pixels, *band.before) if band.before else pixels
        return resampled.permute(0, 3, 1, 2)


def _split(total: int, most: int) -> list[slice]:
    """Nearly equal parts of at most ``most``."""
    parts = -(-total // most)
    return [slice(total * part // parts, total * (part + 1) // parts) for part in range(parts)]


def _dense(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    return tensor.to(dtype, memory_format=torch.contiguous_format).contiguous()


def forward(
    input: Tensor,
    filter: Tensor,
    bias: Tensor | None,
    rows: Sequence[int],
    columns: Sequence[int],
    layout: int,
) -> Tensor:
    plan = _Plan(input, filter, rows, columns, layout)
    bias = None if bias is None else bias.to(plan.dtype)

    def convolve(band: _Band) -> Tensor:
        images = plan.convolution_input(band)
        own_bias = None if band.after else bias
        result: Tensor = _convolution(images, plan.weight, own_bias, *plan.convolution)
        result = result.permute(0, 2, 3, 1)
        if band.after:
            result = resample(result, *band.after)
            return result if bias is None else result.add_(bias)
        return result

    output: Tensor = new_images(
        input, plan.rows.outputs, plan.columns.outputs, filter.shape[3], layout
    )
    bands = plan.bands()
    if len(bands) == 1 and layout != NCHW and plan.dtype == input.dtype:
        del output  # It has shown that the result fits in memory, and is not needed.
        return from_nhwc(convolve(bands[0]), layout)
    for band in bands:
        as_nhwc(output, layout)[band.images, band.output_rows] = convolve(band)
    return output


def backward(
    grad: Tensor,
    input: Tensor,
    filter: Tensor,
    for_input: bool,
    for_filter: bool,
    rows: Sequence[int],
    columns: Sequence[int],
    layout: int,
) -> tuple[Tensor, Tensor]:
    """The gradients of the input and the filter. One that is not asked for is empty."""
    plan = _Plan(input, filter, rows, columns, layout)
    count, height, width, depth = image_shape(input, layout)
    grad = as_nhwc(grad, layout)
    if grad.shape != (count, plan.rows.outputs, plan.columns.outputs, filter.shape[3]):
        raise ValueError("torch_tfops: the gradient does not have the result's shape")
    total = torch.promote_types(input.dtype, torch.float32)
    input_grad, filter_grad = input.new_empty(0), filter.new_empty(0)
    if for_input:
        like = input.new_empty((count, 0, 0, 0), dtype=total)
        input_grad = new_images(like, height, width, depth, NHWC).zero_()
    if for_filter:
        filter_grad = torch.zeros_like(plan.arranged, dtype=total)

    for band in plan.bands():
        part = _dense(grad[band.images, band.output_rows], plan.dtype)
        part = resample_adjoint(part, *band.after) if band.after else part
        images_grad, weight_grad, _ = _convolution_backward(
            part.permute(0, 3, 1, 2),
            plan.convolution_input(band),
            plan.weight,
            None,
            *plan.convolution,
            (for_input, for_filter, False),
        )
        if for_input:
            part = images_grad.permute(0, 2, 3, 1)
            part = resample_adjoint(part, *band.before) if band.before else part
            input_grad[band.images, band.input_rows].add_(part)
        if for_filter:
            filter_grad += weight_grad.permute(0, 2, 3, 1).reshape(filter_grad.shape)

    if for_input:
        input_grad = from_nhwc(input_grad.to(input.dtype), layout)
    if for_filter:
        filter_grad = _dense(filter_grad.movedim((0, 1, 2, 3), plan.filter_axes), filter.dtype)
    return input_grad, filter_grad
