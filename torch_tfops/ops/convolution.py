"""Convolutions and their transposes, with TensorFlow's filters and padding.

One path serves every rank. A signal goes through it as an image of one row.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from torch import Tensor
from torch.compiler import is_compiling

from .._arguments import Ints, Paddings, Pair, integers, spatial_entries
from .._cache import cached_by_shape
from .._internals import is_tracing
from .._layout import (
    NCHW,
    NHWC,
    has_channels_first,
    layout_of,
    parse_data_format,
    sizes,
    spatial_sizes,
)
from .._signatures import public
from .._window import WindowAxis, at_least_zero, is_known, parse_padding, unit_axis, window_axis
from ._bilinear import plus_bias
from ._convolution_op import (
    Convolve,
    ConvolveBackward,
    ConvolveVolumes,
    ConvolveVolumesBackward,
    needs_own_op,
)
from ._convolve import Plan, convolve_transposed, plan_for
from ._correlation import LEAST_DEPTH, TORCH, is_native, methods_for
from ._weights import autocast, check_bias, check_depth, check_tensors

# oneDNN counts in 32 bits, and crashes beyond them.
_MAX_SPAN = 2**30


@public(filters="filter")
def conv2d(
    input: Tensor,
    filter: Tensor,
    strides: Ints,
    padding: str | Paddings,
    data_format: str | None = "NHWC",
    dilations: Ints | None = None,
    name: str | None = None,
    *,
    explicit_paddings: Ints | Paddings | None = None,
    bias: Tensor | None = None,
    use_cudnn_on_gpu: bool = True,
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
        use_cudnn_on_gpu: Ignored, as ``name`` is.

    >>> conv2d(torch.arange(4.0).view(1, 1, 4, 1), torch.ones(1, 3, 1, 1), 2, "SAME").flatten()
    tensor([3., 5.])
    """
    settings = strides, padding, dilations, explicit_paddings, data_format, 2
    return _convolve("conv2d", input, filter, bias, settings)


@public(value="input", filters="filter", strides="stride")
def conv1d(
    input: Tensor,
    filter: Tensor,
    stride: Ints,
    padding: str | Paddings,
    data_format: str | None = "NWC",
    dilations: Ints | None = None,
    name: str | None = None,
    *,
    bias: Tensor | None = None,
) -> Tensor:
    """Convolve signals, ``[N, W, C]`` or ``[N, C, W]``, as ``tf.nn.conv1d`` does.

    ``filter`` is ``[width, C / groups, out_channels]``, and ``data_format`` is ``"NWC"`` or
    ``"NCW"``. The other arguments are those of `conv2d`, with one dimension fewer.

    >>> conv1d(torch.arange(4.0).view(1, 4, 1), torch.ones(3, 1, 1), 2, "SAME").flatten()
    tensor([3., 5.])
    """
    settings = stride, padding, dilations, None, data_format, 1
    return _convolve("conv1d", input, filter, bias, settings)


@public(filters="filter")
def conv3d(
    input: Tensor,
    filter: Tensor,
    strides: Ints,
    padding: str | Paddings,
    data_format: str | None = "NDHWC",
    dilations: Ints | None = None,
    name: str | None = None,
    *,
    bias: Tensor | None = None,
) -> Tensor:
    """Convolve volumes, ``[N, D, H, W, C]`` or ``[N, C, D, H, W]``, as ``tf.nn.conv3d`` does.

    ``filter`` is ``[depth, height, width, C / groups, out_channels]``, and ``data_format`` is
    ``"NDHWC"`` or ``"NCDHW"``. The other arguments are those of `conv2d`, with one dimension more.
    """
    settings = strides, padding, dilations, None, data_format, 3
    return _convolve("conv3d", input, filter, bias, settings)


@public(filters="filter", rate="dilations")
def depthwise_conv2d(
    input: Tensor,
    filter: Tensor,
    strides: Ints,
    padding: str | Paddings,
    data_format: str | None = "NHWC",
    dilations: Ints | None = None,
    name: str | None = None,
    *,
    explicit_paddings: Ints | Paddings | None = None,
    bias: Tensor | None = None,
) -> Tensor:
    """Convolve each channel on its own, as ``tf.nn.depthwise_conv2d`` does.

    ``filter`` is ``[height, width, C, multiplier]``, and channel ``c`` gives the result's channels
    from ``c * multiplier`` on. The other arguments are those of `conv2d`.
    """
    settings = strides, padding, dilations, explicit_paddings, data_format, 2
    return _convolve("depthwise_conv2d", input, filter, bias, settings)


@public(value="input", filters="filter")
def conv2d_transpose(
    input: Tensor,
    filter: Tensor,
    output_shape: Ints,
    strides: Ints,
    padding: str | Paddings = "SAME",
    data_format: str | None = "NHWC",
    dilations: Ints | None = None,
    name: str | None = None,
    *,
    explicit_paddings: Ints | Paddings | None = None,
    bias: Tensor | None = None,
) -> Tensor:
    """The gradient of `conv2d` by its input, as ``tf.nn.conv2d_transpose`` gives it.

    ``filter`` is ``[height, width, out_channels, C]``. ``output_shape`` is the result's four sizes
    in ``data_format`` order, where the batch may be -1, or just its height and width. The other
    arguments are those of the `conv2d` that would turn the result into ``input``.

    >>> row, taps = torch.tensor([1.0, 2]).view(1, 1, 2, 1), torch.tensor([1.0, 10, 100])
    >>> conv2d_transpose(row, taps.view(1, 3, 1, 1), (1, 4), (1, 2), "SAME").flatten()
    tensor([  1.,  10., 102.,  20.])
    """
    settings = strides, padding, dilations, explicit_paddings, data_format, 2
    return _transpose("conv2d_transpose", input, filter, bias, output_shape, settings)


@public(value="input", filters="filter")
def conv1d_transpose(
    input: Tensor,
    filter: Tensor,
    output_shape: Ints,
    strides: Ints,
    padding: str | Paddings = "SAME",
    data_format: str | None = "NWC",
    dilations: Ints | None = None,
    name: str | None = None,
    *,
    bias: Tensor | None = None,
) -> Tensor:
    """The gradient of `conv1d` by its input, as ``tf.nn.conv1d_transpose`` gives it.

    ``filter`` is ``[width, out_channels, C]``. The rest is as in `conv2d_transpose`.
    """
    settings = strides, padding, dilations, None, data_format, 1
    return _transpose("conv1d_transpose", input, filter, bias, output_shape, settings)


@public(value="input", filters="filter")
def conv3d_transpose(
    input: Tensor,
    filter: Tensor,
    output_shape: Ints,
    strides: Ints,
    padding: str | Paddings = "SAME",
    data_format: str | None = "NDHWC",
    dilations: Ints | None = None,
    name: str | None = None,
    *,
    bias: Tensor | None = None,
) -> Tensor:
    """The gradient of `conv3d` by its input, as ``tf.nn.conv3d_transpose`` gives it.

    ``filter`` is ``[depth, height, width, out_channels, C]``. The rest is as in `conv2d_transpose`.
    """
    settings = strides, padding, dilations, None, data_format, 3
    return _transpose("conv3d_transpose", input, filter, bias, output_shape, settings)


class Settings(NamedTuple):
    """The arguments that do not depend on the tensors, with an entry for each spatial dimension."""

    strides: tuple[int, ...]
    pads: Sequence[str | Pair]
    dilations: tuple[int, ...]
    data_format: str


def parse(
    op: str,
    strides: Ints,
    padding: str | Paddings,
    dilations: Ints | None,
    explicit_paddings: Ints | Paddings | None,
    data_format: str | None,
    rank: int = 2,
) -> Settings:
    # For signals, TensorFlow also takes the formats of images.
    data_format = parse_data_format(op, data_format, *["NHWC", "NCHW"] * (rank == 1), rank=rank)
    data_format = data_format.replace("H", "") if rank == 1 else data_format
    first = has_channels_first(data_format)
    return Settings(
        spatial_entries(op, "stride" if op == "conv1d" else "strides", strides, first, rank),
        parse_padding(op, padding, explicit_paddings, first, rank),
        spatial_entries(op, "dilations", 1 if dilations is None else dilations, first, rank),
        data_format,
    )


def window_axes(
    op: str, size: Sequence[int], filter: Sequence[int], settings: Settings
) -> list[WindowAxis]:
    """Two or three: a signal gets an axis for its one row."""
    axes = [unit_axis(1)] if len(size) == 1 else []
    for i in range(len(size)):
        taps = int(filter[i])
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
                f"{op}: filter of shape {list(filter)} does not fit images of {list(size)}"
            )
        # Any stride past the image gives the same one output, and a huge one crashes oneDNN.
        if is_known(axis.outputs == 1) and is_known(axis.stride > axis.size):
            axis = WindowAxis(axis.size, 1, taps, int(axis.size) + 1, axis.rate, axis.pad)
        axes.append(axis)
    return axes


def _can_be_native(input: Tensor) -> bool:
    return not (is_compiling() or is_tracing()) and is_native(input)  # Compilers tune torch's op.


@cached_by_shape(tensors=3)
def _resolve(
    input: Tensor, filter: Tensor, bias: Tensor | None, op: str, *arguments: Any
) -> tuple[Plan | None, list[WindowAxis], int]:
    """There is no plan for torch's method if a native one is quicker."""
    settings = parse(op, *arguments)
    check_tensors(op, input, filter, bias, len(settings.strides))
    layout = layout_of(input, has_channels_first(settings.data_format))
    count, depth = sizes(input)[0], sizes(input)[-1 if layout == NHWC else 1]
    inner, outer = filter.shape[-2:]

    def makes_groups(depth: int) -> bool:
        return depth > 0 and depth % inner == 0 and outer % (depth // inner) == 0

    if op == "depthwise_conv2d":
        check_depth(op, input, layout, filter, "{}, multiplier", lambda n: n == inner)
        groups, out_depth = int(depth), depth * outer
    else:
        check_depth(op, input, layout, filter, "{} / groups, a multiple of groups", makes_groups)
        groups, out_depth = int(depth // inner), outer
    check_bias(op, bias, out_depth)
    axes = window_axes(op, spatial_sizes(input, layout), filter.shape, settings)
    can_be_native = (groups == 1 or layout != NCHW) and _can_be_native(input)
    if (
        can_be_native
        and methods_for(axes, count, depth // groups, out_depth, groups).forward != TORCH
    ):
        return None, axes, layout
    is_valid = settings.pads[0] == "VALID"
    return plan_for(axes, is_valid, depth // groups, groups, layout), axes, layout


def _convolve(
    op: str, input: Tensor, filter: Tensor, bias: Tensor | None, settings: Sequence[Any]
) -> Tensor:
    input, filter, bias = autocast(input, filter, bias)
    plan, axes, layout = _resolve(input, filter, bias, op, *settings)
    row = 1 if layout == NHWC else 2
    if is_signal := input.ndim == 3:
        input, filter = input.unsqueeze(row), filter.unsqueeze(0)
    elif op == "depthwise_conv2d":
        filter = filter.flatten(2).unsqueeze(2)
    if plan and not needs_own_op(input, filter):
        output = plan.run(input, filter, bias)
    else:
        run = Convolve.call if len(axes) == 2 else ConvolveVolumes.call
        output = run(input, filter, bias, *axes, layout)
    return output.squeeze(row) if is_signal else output


def _transposed_axes(
    op: str, input: Tensor, filter: Tensor, output_shape: Ints, settings: Settings, layout: int
) -> list[WindowAxis]:
    """Those of the convolution that would turn the result into ``input``."""
    rank, count, depth = len(settings.strides), sizes(input)[0], filter.shape[-2]
    size = integers(op, "output_shape", output_shape, -1, (rank, rank + 2))
    if len(size) > rank:
        batch, channels = size[0], size[-1 if layout == NHWC else 1]
        size = size[1:-1] if layout == NHWC else size[2:]
        if channels != depth or (batch != -1 and batch != count):
            raise ValueError(
                f"{op}: output_shape must have input's batch, {count}, and filter's {depth} "
                f"channels, got {batch} and {channels}"
            )
    axes = window_axes(op, [at_least_zero(n) for n in size], filter.shape, settings)
    outputs, given = [axis.outputs for axis in axes[-rank:]], list(spatial_sizes(input, layout))
    if any(n != m for n, m in zip(outputs, given, strict=True)):
        raise ValueError(f"{op}: output_shape {size} convolves to {outputs}, but input is {given}")
    return axes


def _transpose(
    op: str,
    input: Tensor,
    filter: Tensor,
    bias: Tensor | None,
    output_shape: Ints,
    arguments: Sequence[Any],
) -> Tensor:
    settings = parse(op, *arguments)
    input, filter, bias = autocast(input, filter, bias)
    check_tensors(op, input, filter, bias, len(settings.strides))
    layout = layout_of(input, has_channels_first(settings.data_format))
    check_depth(op, input, layout, filter, "out_channels, {}", lambda n: n == filter.shape[-1])
    check_bias(op, bias, filter.shape[-2])
    axes = _transposed_axes(op, input, filter, output_shape, settings, layout)
    if input.ndim > 3:
        return _run_transposed(input, filter, bias, axes, layout)
    row = 1 if layout == NHWC else 2
    output = _run_transposed(input.unsqueeze(row), filter.unsqueeze(0), bias, axes, layout)
    return output.squeeze(row)


def _run_transposed(
    input: Tensor, filter: Tensor, bias: Tensor | None, axes: Sequence[WindowAxis], layout: int
) -> Tensor:
    goes_native = _can_be_native(input) and input.numel() and filter.shape[-2] >= LEAST_DEPTH
    if not (goes_native or needs_own_op(input, filter)):
        return convolve_transposed(input, filter, bias, axes, 1, layout)
    # The gradient by an input does not depend on its values, but on its shape.
    count, size, depth = input.shape[0], [axis.size for axis in axes], filter.shape[-2]
    shape = (count, *size, depth) if layout == NHWC else (count, depth, *size)
    like = input.detach()[(slice(None), *[slice(1)] * (input.ndim - 1))].expand(shape)
    run = ConvolveBackward.call if len(axes) == 2 else ConvolveVolumesBackward.call
    output: Tensor = run(input, like, filter, True, False, *axes, layout)[0]
    return output if bias is None else plus_bias(output, bias, layout)
