"""The fused convolution's kernels: native resampling around one of torch's convolutions.

_fused_plan.py explains the steps. Images are NHWC in memory throughout.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from .._layout import NCHW, NHWC, as_nhwc, from_nhwc
from ._fused_plan import Band, plan_for
from ._resample import copy_into, new_images, resample, resample_adjoint

_SMALL_COPY = 1 << 14  # Below this, calling the native copy costs more than it saves.

_convolution_backward = torch.ops.aten.convolution_backward.default


def working_dtype(input: Tensor) -> torch.dtype:
    """Few processors multiply 16-bit floats faster than float32, and many are far slower."""
    return torch.float32 if input.is_cpu and input.itemsize == 2 else input.dtype


def _dense(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    if tensor.dtype is dtype and (tensor.is_contiguous() or tensor.numel() < _SMALL_COPY):
        return tensor.contiguous()
    dense = tensor.new_empty(tensor.shape, dtype=dtype)
    copy_into(dense, tensor)
    return dense


def _result(images: Tensor, dtype: torch.dtype, layout: int) -> Tensor:
    """NHWC images as a dense tensor of this dtype and layout."""
    if layout == NCHW:
        return _dense(images.permute(0, 3, 1, 2), dtype)
    return from_nhwc(_dense(images, dtype), layout)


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
        _, height, width, depth = images.shape
        *window, out_depth = filter.shape
        self.plan = plan_for(tuple(rows), tuple(columns), depth, out_depth, images.is_cpu, backward)
        y, x = self.plan.axes
        if [height, width, *window] != [y.size, x.size, y.taps, x.taps, depth]:
            raise ValueError("torch_tfops: this call was made or traced for other shapes")
        self.output_shape = y.outputs, x.outputs, out_depth
        self.dtype = working_dtype(images)
        self.arranged = _dense(filter.permute(self.plan.filter_axes), self.dtype)
        self.weight = self.arranged.view(-1, *self.plan.taps, depth).permute(0, 3, 1, 2)

    def _convolution_input(self, images: Tensor, band: Band) -> Tensor:
        images = _dense(images, self.dtype)
        if band.before:
            images = resample(images, *band.before)
        return images.permute(0, 3, 1, 2)

    def forward(self, images: Tensor, bias: Tensor | None, band: Band) -> Tensor:
        source = self._convolution_input(images, band)
        result = torch.conv2d(source, self.weight, None if band.after else bias, self.plan.strides)
        result = result.permute(0, 2, 3, 1)
        if not band.after:
            return result
        summed: Tensor = resample(result, *band.after)
        return summed if bias is None else summed.add_(bias)

    def backward(
        self, grad: Tensor, images: Tensor, band: Band, for_images: bool, for_filter: bool
    ) -> tuple[Tensor, Tensor]:
        """The gradients of the images and of ``weight``, or None for one that is not wanted."""
        grad = _dense(grad, self.dtype)
        grad = resample_adjoint(grad, *band.after) if band.after else grad
        tensors = grad.permute(0, 3, 1, 2), self._convolution_input(images, band), self.weight
        options = None, self.plan.strides, (0, 0), (1, 1), False, (0, 0), 1
        grad, weight_grad, _ = _convolution_backward(
            *tensors, *options, (for_images, for_filter, False)
        )
        if for_images:
            grad = grad.permute(0, 2, 3, 1)
            grad = resample_adjoint(grad, *band.before) if band.before else grad
        return grad, weight_grad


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
    bias = None if bias is None else _dense(bias, steps.dtype)
    if count and plan.fits_one_band(count, copies=layout == NCHW):
        return _result(steps.forward(images, bias, plan.whole), input.dtype, layout)

    output: Tensor = new_images(input, *steps.output_shape, layout)
    for group in plan.image_groups(count):
        for band in plan.bands:
            part = steps.forward(images[group, band.input_rows], bias, band)
            copy_into(as_nhwc(output, layout)[group, band.output_rows], part)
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
        input_grad = _result(images_grad, input.dtype, layout)
    if for_filter:
        arranged = weight_grad.permute(0, 2, 3, 1).reshape(steps.arranged.shape)
        filter_grad = _dense(arranged.movedim((0, 1, 2, 3), plan.filter_axes), filter.dtype)
    return input_grad, filter_grad


def _sum_over_bands(
    steps: _Steps, grad: Tensor, images: Tensor, for_images: bool, for_filter: bool
) -> tuple[Tensor, Tensor]:
    count, height, width, depth = images.shape
    total = torch.promote_types(images.dtype, torch.float32)
    like = images.new_empty((count if for_images else 0, 0, 0, 0), dtype=total)
    images_grad = new_images(like, height, width, depth, NHWC).zero_()
    weight_grad = torch.zeros_like(steps.weight, dtype=total)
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
