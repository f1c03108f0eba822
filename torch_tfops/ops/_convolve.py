"""Runs a convolution that has TensorFlow's filter and padding on torch's kernels.

The tensors are images or volumes.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from .._layout import NCHW, NHWC, from_nhwc, guard_traced_sizes
from .._window import WindowAxis, is_known


def weight_order(layout: int, rank: int = 2) -> tuple[int, ...]:
    """The order of a filter's axes in the memory of torch's weight, for images of that layout."""
    taps = range(rank)
    return (rank + 1, rank, *taps) if layout == NCHW else (rank + 1, *taps, rank)


def _pads_alike(axis: WindowAxis) -> bool:
    """Whether the leading pad serves at the end too: enough, yet too little for another window."""
    spare = axis.pad - (axis.reach - axis.size)
    return is_known(spare >= 0) and is_known(spare < axis.stride)


def _is_sparse(axis: WindowAxis) -> bool:
    """Whether the windows spread far beyond the image, over positions that few of them read."""
    return is_known(axis.reach + axis.pad > 2 * (axis.size + axis.outputs * axis.taps))


def _side_by_side(axis: WindowAxis) -> WindowAxis:
    """The axis once each window has been given pixels of its own."""
    return WindowAxis(axis.outputs * axis.taps, axis.outputs, axis.taps, axis.taps, 1, 0)


def _sources(axis: WindowAxis, device: torch.device) -> Tensor:
    """Where those pixels come from. One extra pixel at the end stands for all the padding."""
    positions = axis.tap_positions(device).flatten()
    return positions.where((positions >= 0) & (positions < axis.size), axis.size)


def _for_torch(input: Tensor, filter: Tensor, layout: int) -> tuple[Tensor, Tensor]:
    """Both in torch's order, and the filter in the memory format of the images."""
    input = guard_traced_sizes(input)
    images = input.movedim(-1, 1) if layout == NHWC else input
    weight = filter.permute(weight_order(layout, filter.ndim - 2))
    # Unlike `contiguous`, this also sets the strides of dimensions of size 1. torch reads the
    # memory format from those, and its backward fails if that is not the images'.
    weight = weight.contiguous().view(-1).view(weight.shape)
    return images, weight if layout == NCHW else weight.movedim(-1, 1)


class Plan(NamedTuple):
    """How to convolve tensors of certain shapes."""

    layout: int
    sparse: Sequence[tuple[int, WindowAxis]]  # Each such axis, after its dimension in NCHW.
    pads: Sequence[int] | None  # For F.pad, where the convolution's own padding does not do.
    options: tuple[Sequence[int], Sequence[int], Sequence[int], int]  # The rest of torch.conv2d's.

    def operands(self, input: Tensor, filter: Tensor) -> tuple[Tensor, Tensor]:
        """What torch's convolution takes."""
        images, weight = _for_torch(input, filter, self.layout)
        for dim, axis in self.sparse:
            images = F.pad(images, [0, 0] * (images.ndim - 1 - dim) + [0, 1])
            index: list[Any] = [*[slice(None)] * dim, _sources(axis, images.device)]
            images = images[tuple(index)]
        return F.pad(images, self.pads) if self.pads else images, weight

    def run(self, input: Tensor, filter: Tensor, bias: Tensor | None) -> Tensor:
        images, weight = self.operands(input, filter)
        convolve = torch.conv2d if images.ndim == 4 else torch.conv3d
        output = convolve(images, weight, bias, *self.options)
        return from_nhwc(output.movedim(1, -1), self.layout)


def _packed(
    axes: Sequence[WindowAxis], depth: int
) -> tuple[list[tuple[int, WindowAxis]], list[WindowAxis]]:
    """The sparse axes with their dimensions, and all axes as torch's kernel is to see them."""
    # oneDNN's gradient of a strided 1x1 filter overruns its buffer if a pixel is under a vector.
    overruns = all(axis.taps == 1 for axis in axes) and not is_known(depth >= 16)
    sparse = {
        dim: axis
        for dim, axis in enumerate(axes, 2)
        if _is_sparse(axis) or (overruns and axis.stride > 1)
    }
    packed = [_side_by_side(axis) if dim in sparse else axis for dim, axis in enumerate(axes, 2)]
    # And it misreads one channel if a stride is given for a single column of results.
    last = packed[-1]
    if is_known(depth == 1) and is_known(last.outputs == 1):
        packed[-1] = WindowAxis(last.size, 1, last.taps, 1, last.rate, last.pad)
    return list(sparse.items()), packed


def plan_for(
    axes: Sequence[WindowAxis], is_valid: bool, depth: int, groups: int, layout: int
) -> Plan:
    """``depth`` is a group's. ``is_valid`` means no padding, which symbolic sizes cannot show."""
    sparse, axes = _packed(axes, depth)
    # A single column may have lost its stride, which would leave room for more.
    is_valid = is_valid and not is_known(axes[-1].outputs == 1)
    strides, rates = [axis.stride for axis in axes], [axis.rate for axis in axes]
    if is_valid or all(map(_pads_alike, axes)):
        return Plan(layout, sparse, None, (strides, [axis.pad for axis in axes], rates, groups))
    pads = [pad for axis in axes[::-1] for pad in (axis.pad, axis.reach - axis.size)]
    return Plan(layout, sparse, pads, (strides, [0] * len(axes), rates, groups))


def convolve_transposed(
    input: Tensor,
    filter: Tensor,
    bias: Tensor | None,
    axes: Sequence[WindowAxis],
    groups: int,
    layout: int,
) -> Tensor:
    sparse, axes = _packed(axes, filter.shape[-2])
    # torch cuts both sides alike. Any other cut is left to a copy.
    pads = [(axis.pad, axis.reach - axis.size) for axis in axes]
    cuts = [before if is_known(before == after) else 0 for before, after in pads]
    rest = [cut - pad for cut, pair in zip(cuts[::-1], pads[::-1], strict=True) for pad in pair]
    images, weight = _for_torch(input, filter, layout)
    # Pixels that no window reaches are added afterwards, and need the bias too.
    grows = bool(sparse) or not all(is_known(pad <= 0) for pad in rest)
    options = [axis.stride for axis in axes], cuts, 0, groups, [axis.rate for axis in axes]
    convolve = F.conv_transpose2d if images.ndim == 4 else F.conv_transpose3d
    output = convolve(images, weight, None if grows else bias, *options)
    if not all(is_known(pad == 0) for pad in rest):
        output = F.pad(output, rest)
    for dim, axis in sparse:
        sums = output.new_zeros(axis.size + 1, *output.movedim(dim, 0).shape[1:])
        sums = sums.index_put(
            (_sources(axis, input.device),), output.movedim(dim, 0), accumulate=True
        )
        output = sums[:-1].movedim(0, dim)
    if grows and bias is not None:
        output = output + bias.view(-1, *[1] * len(axes))
    return from_nhwc(output.movedim(1, -1), layout)
