"""The convolution as one op: for the native methods, and for tools that mishandle torch's."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .._layout import NHWC, empty_in_layout
from .._window import VOLUME_GEOMETRY, WindowAxis
from ._bilinear import Bilinear, BilinearBackward, backward_schema, forward_schema
from ._convolve import plan_for
from ._correlation import Correlation, correlation_for, is_native
from ._resample import dense


def needs_own_op(input: Tensor, filter: Tensor) -> bool:
    """Whether it does even where torch's method is the quickest."""
    if type(input) is not Tensor and hasattr(input, "placements"):
        return True  # A DTensor would be convolved shard by shard, without their neighbors' rows.
    if not torch.compiler.is_dynamo_compiling():
        return False
    from torch.fx.experimental.symbolic_shapes import has_static_value

    # In training, Inductor fixes the sizes around a convolution, or fails on views of its tensors.
    trains = torch.is_grad_enabled() and (input.requires_grad or filter.requires_grad)
    return trains and not all(has_static_value(size) for size in input.shape[1:])


def _correlation(input: Tensor, filter: Tensor, *geometry: Any) -> Correlation:
    *axes, layout = geometry
    shapes = input.shape[0], filter.shape, _groups(input, filter, layout)
    return correlation_for(tuple(map(tuple, axes)), layout, *shapes, is_native(input))


def _groups(input: Tensor, filter: Tensor, layout: int) -> int:
    return input.shape[-1 if layout == NHWC else 1] // filter.shape[-2]


class ConvolveUntiled(Bilinear):
    """The forward pass in training, where rounding decides which ReLUs pass a gradient.

    Tiles round more than direct sums do. In the backward pass rounding decides nothing.
    """

    schema = forward_schema("convolve_untiled")

    @staticmethod
    def kernel(input: Tensor, filter: Tensor, bias: Tensor | None, *geometry: Any) -> Tensor:
        return _correlation(input, filter, *geometry).forward(input, filter, bias, tiles=False)

    @staticmethod
    def portable(input: Tensor, filter: Tensor, bias: Tensor | None, *geometry: Any) -> Tensor:
        axes, layout = [WindowAxis(*axis) for axis in geometry[:-1]], geometry[-1]
        plan = plan_for(axes, False, filter.shape[-2], _groups(input, filter, layout), layout)
        return plan.run(input, filter, bias)

    @staticmethod
    def fake(input: Tensor, filter: Tensor, bias: Tensor | None, *geometry: Any) -> Tensor:
        lengths = [WindowAxis(*axis).outputs for axis in geometry[:-1]]
        return empty_in_layout(input, geometry[-1], lengths, filter.shape[-1])


class Convolve(ConvolveUntiled):
    schema = forward_schema("convolve")

    @staticmethod
    def kernel(input: Tensor, filter: Tensor, bias: Tensor | None, *geometry: Any) -> Tensor:
        return _correlation(input, filter, *geometry).forward(input, filter, bias)

    @classmethod
    def differentiate(cls, *args: Any) -> Any:
        return ConvolveUntiled.differentiate(*args)


class ConvolveBackward(BilinearBackward):
    schema = backward_schema("convolve_backward")
    forward_op = ConvolveUntiled

    @staticmethod
    def kernel(
        grad: Tensor,
        input: Tensor,
        filter: Tensor,
        for_input: bool,
        for_filter: bool,
        *geometry: Any,
    ) -> Sequence[Tensor]:
        correlation = _correlation(input, filter, *geometry)
        of_input, of_filter = input.new_empty(0), filter.new_empty(0)
        if for_input:
            of_input = correlation.input_gradient(grad, filter)
        if for_filter:
            of_filter = dense(correlation.filter_gradient(grad, input, filter), filter.dtype)
        return of_input, of_filter


class ConvolveVolumes(ConvolveUntiled):
    schema = forward_schema("convolve_volumes", f"{VOLUME_GEOMETRY}, int layout")


class ConvolveVolumesBackward(ConvolveBackward):
    schema = backward_schema("convolve_volumes_backward", f"{VOLUME_GEOMETRY}, int layout")
    forward_op = ConvolveVolumes
