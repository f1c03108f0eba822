"""The fused convolution's kernels: native resampling around a plain convolution.

_fused_plan.py explains the steps. Images are NHWC in memory throughout.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .._layout import NCHW, NHWC, as_nhwc
from ._correlation import Correlation, correlation_for
from ._fused_plan import Band, plan_for
from ._resample import copy_into, dense, dense_images, new_images, resample, resample_adjoint


def working_dtype(input: Tensor) -> torch.dtype:
    """Few processors multiply 16-bit floats faster than float32, and many are far slower."""
    return torch.float32 if input.is_cpu and input.itemsize == 2 else input.dtype


class _Steps:
    """One call's plan, with the filter arranged for it."""

    def __init__(
        self,
        images: Tensor,
        filter: Tensor,
        rows: Sequence[int],
        columns: Sequence[int],
        backward: bool,
    ) -> None:
        count, height, width, depth = images.shape
        *window, out_depth = filter.shape
        self.dtype = working_dtype(images)
        self.is_native = images.is_cpu and self.dtype is torch.float32
        sizes = tuple(rows), tuple(columns), count, depth, out_depth
        self.plan = plan = plan_for(*sizes, images.is_cpu, self.is_native, backward)
        y, x = plan.axes
        if [height, width, *window] != [y.size, x.size, y.taps, x.taps, depth]:
            raise ValueError("torch_tfops: this call was made or traced for other shapes")
        self.output_shape = y.outputs, x.outputs, out_depth
        if self.is_native and not any(plan.order):
            self.filter = dense(filter, self.dtype)
        elif self.is_native:
            self.filter = dense(filter.permute(plan.filter_axes), self.dtype).view(
                *plan.taps, depth, -1
            )
        else:  # In the memory order of torch's method.
            rest = 4 - 1 - sum(plan.order)
            arranged = dense(
                filter.permute(*plan.filter_axes[rest:], *plan.filter_axes[:rest]), self.dtype
            )
            self.filter = arranged.view(-1, *plan.taps, depth).permute(1, 2, 3, 0)

    def _correlation(self, count: int, band: Band) -> Correlation:
        rows, columns = band.windows
        return correlation_for((rows, columns), NHWC, count, self.filter.shape, 1, self.is_native)

    def _convolution_input(self, images: Tensor, band: Band) -> Tensor:
        images = dense(images, self.dtype)
        return resample(images, *band.before) if band.before else images

    def forward(
        self, images: Tensor, bias: Tensor | None, band: Band, room: Tensor | None = None
    ) -> Tensor:
        source = self._convolution_input(images, band)
        correlation = self._correlation(images.shape[0], band)
        if not band.after:
            return correlation.forward(source, self.filter, bias, room=room)
        summed: Tensor = resample(correlation.forward(source, self.filter, None), *band.after)
        return summed if bias is None else summed.add_(bias)

    def backward(
        self, grad: Tensor, images: Tensor, band: Band, for_images: bool, for_filter: bool
    ) -> tuple[Any, Any]:
        """The gradients of the images and of ``filter``, or None for one that is not wanted."""
        grad = dense(grad, self.dtype)
        grad = resample_adjoint(grad, *band.after) if band.after else grad
        correlation = self._correlation(len(images), band)
        of_images = of_filter = None
        if for_filter:
            source = self._convolution_input(images, band)
            of_filter = correlation.filter_gradient(grad, source, self.filter)
            del source  # Its memory serves its gradient.
        if for_images:
            of_images = correlation.input_gradient(grad, self.filter)
            of_images = resample_adjoint(of_images, *band.before) if band.before else of_images
        return of_images, of_filter


def forward(
    input: Tensor,
    filter: Tensor,
    bias: Tensor | None,
    rows: Sequence[int],
    columns: Sequence[int],
    layout: int,
) -> Tensor:
    images = as_nhwc(input, layout)
    steps = _Steps(images, filter, rows, columns, backward=False)
    plan, count = steps.plan, images.shape[0]
    bias = None if bias is None else dense(bias, steps.dtype)
    if count and plan.fits_one_band(count, copies=layout == NCHW):
        return dense_images(steps.forward(images, bias, plan.whole), input.dtype, layout)

    output: Tensor = new_images(input, *steps.output_shape, layout)
    for group in plan.image_groups(count):
        for band in plan.bands:
            target = as_nhwc(output, layout)[group, band.output_rows]
            room = target if target.is_contiguous() and target.dtype is steps.dtype else None
            part = steps.forward(images[group, band.input_rows], bias, band, room)
            if part is not target:
                copy_into(target, part)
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
    images, grad = as_nhwc(input, layout), as_nhwc(grad, layout)
    steps = _Steps(images, filter, rows, columns, backward=True)
    plan, count = steps.plan, images.shape[0]
    if grad.shape != (count, *steps.output_shape):
        raise ValueError("torch_tfops: the gradient does not have the result's shape")
    if count and plan.fits_one_band(count, copies=not grad.is_contiguous()):
        images_grad, weight_grad = steps.backward(grad, images, plan.whole, for_input, for_filter)
    else:
        images_grad, weight_grad = _sum_over_bands(steps, grad, images, for_input, for_filter)

    input_grad, filter_grad = input.new_empty(0), filter.new_empty(0)
    if for_input:
        input_grad = dense_images(images_grad, input.dtype, layout)
    if for_filter:
        arranged = weight_grad.reshape([filter.shape[axis] for axis in plan.filter_axes])
        filter_grad = dense(arranged.movedim((0, 1, 2, 3), plan.filter_axes), filter.dtype)
    return input_grad, filter_grad


def _sum_over_bands(
    steps: _Steps, grad: Tensor, images: Tensor, for_images: bool, for_filter: bool
) -> tuple[Tensor, Tensor]:
    count, height, width, depth = images.shape
    total = torch.promote_types(images.dtype, torch.float32)
    like = images.new_empty((count if for_images else 0, 0, 0, 0), dtype=total)
    images_grad = new_images(like, height, width, depth, NHWC).zero_()
    weight_grad = torch.zeros_like(steps.filter, dtype=total)
    for group in steps.plan.image_groups(count):
        for band in steps.plan.bands:
            rows = group, band.input_rows
            part = grad[group, band.output_rows]
            of_images, of_weight = steps.backward(part, images[rows], band, for_images, for_filter)
            if for_images:
                images_grad[rows].add_(of_images)
            if for_filter:
                weight_grad += of_weight
    return images_grad, weight_grad
