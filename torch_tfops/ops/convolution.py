"""Conv2D, DepthwiseConv2dNative and Conv2DBackpropInput: torch's, with TensorFlow's padding."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from .._arguments import Ints, Paddings, Pair, integers, spatial_pair
from .._layout import (
    NCHW,
    NHWC,
    from_nhwc,
    image_shape,
    layout_of,
    parse_data_format,
    pinned,
)
from .._remember import remembered
from .._window import WindowAxis, at_least_zero, parse_padding, window_axis
from ._weights import autocast, check_bias, check_depth, check_tensors

# oneDNN counts in 32 bits, and crashes beyond them.
_MAX_SPAN = 2**30


def conv2d(
    input: Tensor,
    filter: Tensor,
    strides: Ints,
    padding: str | Paddings,
    *,
    dilations: Ints = 1,
    explicit_paddings: Ints | Paddings | None = None,
    bias: Tensor | None = None,
    data_format: str = "NHWC",
) -> Tensor:
    """Convolve as ``tf.nn.conv2d`` does.

    Args:
        input: Floats, ``[N, H, W, C]`` or ``[N, C, H, W]``.
        filter: ``[height, width, C / groups, out_channels]`` in both layouts. Its shape alone says
            how many groups there are.
        strides: An int, ``(h, w)``, or four entries in ``data_format`` order.
        padding: ``"SAME"``, ``"VALID"``, ``"EXPLICIT"``, or the explicit paddings themselves.
        dilations: The distance between the filter's taps, in the same forms as ``strides``.
        explicit_paddings: For ``"EXPLICIT"``: eight numbers or four ``(before, after)`` pairs, in
            ``data_format`` order.
        bias: ``[out_channels]``, added to the result.
        data_format: ``"NHWC"`` or ``"NCHW"``.

    >>> conv2d(torch.arange(4.0).view(1, 1, 4, 1), torch.ones(1, 3, 1, 1), 2, "SAME").flatten()
    tensor([3., 5.])
    """
    input, filter, bias = autocast(input, filter, bias)
    settings = strides, padding, dilations, explicit_paddings, data_format
    return _convolve(input, filter, bias, _resolve(input, filter, bias, "conv2d", *settings))


def depthwise_conv2d(
    input: Tensor,
    filter: Tensor,
    strides: Ints,
    padding: str | Paddings,
    *,
    dilations: Ints = 1,
    explicit_paddings: Ints | Paddings | None = None,
    bias: Tensor | None = None,
    data_format: str = "NHWC",
) -> Tensor:
    """Convolve each channel on its own, as ``tf.nn.depthwise_conv2d`` does.

    ``filter`` is ``[height, width, C, multiplier]``, and channel ``c`` gives the result's channels
    from ``c * multiplier`` on. The other arguments are those of `conv2d`.
    """
    input, filter, bias = autocast(input, filter, bias)
    settings = strides, padding, dilations, explicit_paddings, data_format
    plan = _resolve(input, filter, bias, "depthwise_conv2d", *settings)
    return _convolve(input, filter.flatten(2).unsqueeze(2), bias, plan)


def conv2d_transpose(
    input: Tensor,
    filter: Tensor,
    output_shape: Ints,
    strides: Ints,
    padding: str | Paddings,
    *,
    dilations: Ints = 1,
    explicit_paddings: Ints | Paddings | None = None,
    bias: Tensor | None = None,
    data_format: str = "NHWC",
) -> Tensor:
    """The gradient of `conv2d` by its input, as ``tf.nn.conv2d_transpose`` gives it.

    ``filter`` is ``[height, width, out_channels, C]``. ``output_shape`` is the result's four sizes
    in ``data_format`` order, where the batch may be -1, or just its height and width. The other
    arguments are those of the `conv2d` that would turn the result into ``input``.

    >>> row, taps = torch.tensor([1.0, 2]).view(1, 1, 2, 1), torch.tensor([1.0, 10, 100])
    >>> conv2d_transpose(row, taps.view(1, 3, 1, 1), (1, 4), (1, 2), "SAME").flatten()
    tensor([  1.,  10., 102.,  20.])
    """
    op = "conv2d_transpose"
    settings = parse(op, strides, padding, dilations, explicit_paddings, data_format)
    input, filter, bias = autocast(input, filter, bias)
    check_tensors(op, input, filter, bias)
    layout = layout_of(input, settings.data_format == "NCHW")
    count, height, width, depth = image_shape(input, layout)
    check_depth(op, filter.shape[3] == depth, depth, filter, "out_channels, {}")
    check_bias(op, bias, filter.shape[2])

    size = integers(op, "output_shape", output_shape, -1, (2, 4))
    if len(size) == 4:
        batch, channels = size[0], size[3 if layout == NHWC else 1]
        size = size[1:3] if layout == NHWC else size[2:]
        if channels != filter.shape[2] or (batch != -1 and batch != count):
            raise ValueError(
                f"{op}: output_shape must have input's batch, {count}, and filter's "
                f"{filter.shape[2]} channels, got {batch} and {channels}"
            )
    axes = _axes(op, (at_least_zero(size[0]), at_least_zero(size[1])), filter, settings)
    if axes[0].outputs != height or axes[1].outputs != width:
        raise ValueError(
            f"{op}: output_shape {size} convolves to {[axis.outputs for axis in axes]}, but input "
            f"is {[height, width]}"
        )

    # torch cuts both sides alike. Any other cut is left to a copy.
    pads = [(axis.pad, _reach(axis) - axis.size) for axis in axes]
    cuts = [before if _is_known(before == after) else 0 for before, after in pads]
    rest = [cut - pad for cut, pair in zip(cuts[::-1], pads[::-1], strict=True) for pad in pair]
    images, weight = _for_torch(input, filter, layout)
    # Pixels that no window reaches are added afterwards, and need the bias too.
    grows = not all(_is_known(pad <= 0) for pad in rest)
    options = [axis.stride for axis in axes], cuts, 0, 1, [axis.rate for axis in axes]
    output = F.conv_transpose2d(images, weight, None if grows else bias, *options)
    if not all(_is_known(pad == 0) for pad in rest):
        output = F.pad(output, rest)
    if grows and bias is not None:
        output = output + bias[:, None, None]
    return from_nhwc(output.permute(0, 2, 3, 1), layout)


class Settings(NamedTuple):
    """The arguments that do not depend on the tensors."""

    strides: Pair
    pads: Sequence[str | Pair]
    dilations: Pair
    data_format: str


def parse(
    op: str,
    strides: Ints,
    padding: str | Paddings,
    dilations: Ints,
    explicit_paddings: Ints | Paddings | None,
    data_format: str,
) -> Settings:
    data_format = parse_data_format(op, data_format)
    channels_first = data_format == "NCHW"
    return Settings(
        spatial_pair(op, "strides", strides, channels_first),
        parse_padding(op, padding, explicit_paddings, channels_first),
        spatial_pair(op, "dilations", dilations, channels_first),
        data_format,
    )


def _axes(op: str, size: Sequence[int], filter: Tensor, settings: Settings) -> list[WindowAxis]:
    axes = []
    for i in (0, 1):
        taps = int(filter.shape[i])
        if (taps - 1) * settings.dilations[i] >= _MAX_SPAN:
            raise ValueError(
                f"{op}: with dilations {settings.dilations}, filter spans over {_MAX_SPAN} pixels"
            )
        window = (
            taps,
            settings.strides[i],
            settings.dilations[i] if taps > 1 else 1,
            settings.pads[i],
        )
        axis = WindowAxis(*window_axis(op, "filter", size[i], *window))
        if axis.outputs == 0:
            raise ValueError(
                f"{op}: filter of shape {list(filter.shape)} does not fit images of {list(size)}"
            )
        # Any stride past the image gives the same one output, and a huge one crashes oneDNN.
        if _is_known(axis.outputs == 1) and _is_known(axis.stride > axis.size):
            axis = WindowAxis(axis.size, 1, taps, int(axis.size) + 1, axis.rate, axis.pad)
        axes.append(axis)
    return axes


def _reach(axis: WindowAxis) -> int:
    """The position after the last one that any window reads."""
    return (axis.outputs - 1) * axis.stride + (axis.taps - 1) * axis.rate + 1 - axis.pad


def _is_known(condition: bool) -> bool:
    """Whether a condition on sizes holds, and for every size that a compiled graph may be given."""
    if not torch.compiler.is_compiling():
        return bool(condition)
    from torch.fx.experimental.symbolic_shapes import statically_known_true

    return statically_known_true(condition)


def _pads_alike(axis: WindowAxis, padding: str | Pair) -> bool:
    """Whether the leading pad serves at the end too: enough, yet too little for another window."""
    spare = axis.pad - (_reach(axis) - axis.size)
    return padding == "VALID" or (_is_known(spare >= 0) and _is_known(spare < axis.stride))


def _torch_strides(filter: Tensor, planar: bool) -> tuple[int, int, int, int]:
    height, width, depth, _ = filter.shape
    inner = (width, 1, height * width) if planar else (width * depth, depth, 1)
    return *inner, height * width * depth


def in_torch_order(filter: Tensor, data_format: str) -> Tensor:
    """A copy with TensorFlow's shape over torch's order in memory, which spares each call one."""
    strides = _torch_strides(filter, data_format == "NCHW")
    return filter.new_empty_strided(filter.shape, strides).copy_(filter)


def _for_torch(input: Tensor, filter: Tensor, layout: int) -> tuple[Tensor, Tensor]:
    """Both in torch's order, and the filter in the memory format of the images."""
    images = pinned(input).permute(0, 3, 1, 2) if layout == NHWC else pinned(input)
    if _is_known(filter.stride() == _torch_strides(filter, layout == NCHW)):
        return images, filter.permute(3, 2, 0, 1)
    weight = filter.permute((3, 2, 0, 1) if layout == NCHW else (3, 0, 1, 2))
    # Unlike `contiguous`, this also sets the strides of dimensions of size 1. torch reads the
    # memory format from those, and its backward fails if that is not the images'.
    weight = weight.contiguous().view(-1).view(weight.shape)
    return images, weight if layout == NCHW else weight.permute(0, 3, 1, 2)


class _Plan(NamedTuple):
    layout: int
    pads: Sequence[int] | None  # For F.pad, where the convolution's own padding does not do.
    options: tuple[Sequence[int], Sequence[int], Sequence[int], int]  # The rest of torch.conv2d's.


@remembered(tensors=3)
def _resolve(input: Tensor, filter: Tensor, bias: Tensor | None, op: str, *arguments: Any) -> _Plan:
    settings = parse(op, *arguments)
    check_tensors(op, input, filter, bias)
    layout = layout_of(input, settings.data_format == "NCHW")
    _, height, width, depth = image_shape(input, layout)
    if op == "depthwise_conv2d":
        groups = int(depth)
        check_depth(op, filter.shape[2] == depth, depth, filter, "{}, multiplier")
        check_bias(op, bias, depth * filter.shape[3])
    else:
        groups = int(depth // filter.shape[2])
        fits = groups > 0 and depth == groups * filter.shape[2] and filter.shape[3] % groups == 0
        check_depth(op, fits, depth, filter, "{} / groups, a multiple of groups")
        check_bias(op, bias, filter.shape[3])
    axes = _axes(op, (height, width), filter, settings)
    strides, rates = [axis.stride for axis in axes], [axis.rate for axis in axes]
    if all(map(_pads_alike, axes, settings.pads)):
        return _Plan(layout, None, (strides, [axis.pad for axis in axes], rates, groups))
    pads = [pad for axis in axes[::-1] for pad in (axis.pad, _reach(axis) - axis.size)]
    return _Plan(layout, pads, (strides, [0, 0], rates, groups))


def _convolve(input: Tensor, filter: Tensor, bias: Tensor | None, plan: _Plan) -> Tensor:
    images, weight = _for_torch(input, filter, plan.layout)
    images = F.pad(images, plan.pads) if plan.pads else images
    output = torch.conv2d(images, weight, bias, *plan.options)
    return from_nhwc(output.permute(0, 2, 3, 1), plan.layout)
