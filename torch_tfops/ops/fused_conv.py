"""FusedResizeAndPadConv2D."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .._arguments import (
    Ints,
    Paddings,
    Pair,
    choice,
    flag,
    size_pair,
    spatial_paddings,
    spatial_pair,
)
from .._function import NativeFunction, primal, save_tensors
from .._layout import (
    GEOMETRY,
    NHWC,
    Geometry,
    as_nhwc,
    empty_images,
    from_nhwc,
    image_shape,
    layout_of,
    parse_data_format,
)
from .._portable import pixels_or_zero, widened
from .._remember import remembered
from .._window import at_least_zero
from . import _fused_kernel
from ._resample import ResampleAxis
from ._weights import autocast, check_bias, check_depth, check_tensors
from .resize import ResizeAxis, resize_axes, resize_nhwc

_OP = "fused_resize_and_pad_conv2d"


def fused_resize_and_pad_conv2d(
    input: Tensor,
    size: Ints,
    paddings: Paddings,
    filter: Tensor,
    mode: str,
    strides: Ints,
    padding: str,
    *,
    resize_align_corners: bool = False,
    half_pixel_centers: bool = False,
    bias: Tensor | None = None,
    data_format: str = "NHWC",
) -> Tensor:
    """Resize bilinearly, mirror-pad and convolve, as ``tf.raw_ops.FusedResizeAndPadConv2D`` does.

    The resized image never exists whole. Unlike TensorFlow's op, this one computes every image of
    a batch, and has gradients.

    Args:
        input: Floats, ``[N, H, W, C]`` or ``[N, C, H, W]``.
        size: The height and width to resize to.
        paddings: Four ``(before, after)`` pairs in ``data_format`` order, for the resized image.
        filter: ``[height, width, C, out_channels]`` in both layouts, of the input's dtype.
        mode: ``"REFLECT"``, or ``"SYMMETRIC"``, which repeats the edge pixel.
        strides: The convolution's: an int, ``(h, w)``, or four entries in ``data_format`` order.
        padding: ``"VALID"``, or ``"SAME"``, which adds zeros outside the mirrored border.
        resize_align_corners: Whether the corner pixels of the input and the resized image coincide.
        half_pixel_centers: Whether pixels are sampled at their centers, as in ``tf.image.resize``.
        bias: ``[out_channels]``, added to the result.
        data_format: ``"NHWC"`` or ``"NCHW"``.

    >>> row, pads = torch.tensor([6.0, 7.0]).view(1, 1, 2, 1), [[0, 0], [0, 0], [1, 0], [0, 0]]
    >>> one = torch.ones(1, 1, 1, 1)
    >>> fused_resize_and_pad_conv2d(row, (1, 4), pads, one, "REFLECT", 1, "VALID").flatten()
    tensor([6.5000, 6.0000, 6.5000, 7.0000, 7.0000])
    """
    tensors, grid = autocast(input, filter, bias), (resize_align_corners, half_pixel_centers)
    geometry = _resolve(*tensors, _OP, size, paddings, mode, strides, padding, grid, data_format)
    output: Tensor = FusedResizeAndPadConv2DFunction.call(*tensors, *geometry)
    return output


def fused_pad_conv2d(
    input: Tensor,
    paddings: Paddings,
    filter: Tensor,
    mode: str,
    strides: Ints,
    padding: str,
    *,
    bias: Tensor | None = None,
    data_format: str = "NHWC",
) -> Tensor:
    """`fused_resize_and_pad_conv2d` without the resize, as ``tf.raw_ops.FusedPadConv2D``."""
    tensors, settings = autocast(input, filter, bias), (paddings, mode, strides, padding)
    geometry = _resolve(*tensors, "fused_pad_conv2d", None, *settings, (False, False), data_format)
    output: Tensor = FusedResizeAndPadConv2DFunction.call(*tensors, *geometry)
    return output


@remembered(tensors=3)
def _resolve(
    input: Tensor, filter: Tensor, bias: Tensor | None, op: str, size: Any, *arguments: Any
) -> Geometry:
    size = size_pair(op, "size", size) if op == _OP else None
    settings = parse(op, *arguments)
    check_tensors(op, input, filter, bias)
    layout = layout_of(input, settings.data_format == "NCHW")
    _, height, width, depth = image_shape(input, layout)
    resizes = resize_axes(op, "input", input, layout, size or (height, width), settings.grid)
    check_depth(op, filter.shape[2] == depth, depth, filter, "{}, out_channels")
    check_bias(op, bias, filter.shape[3])
    # The taps are fixed here, even where the compiler or the tracer would let them vary.
    rows = resolve_axis(op, settings, 0, resizes[0], int(filter.shape[0]))
    columns = resolve_axis(op, settings, 1, resizes[1], int(filter.shape[1]))
    return rows, columns, layout


class Settings(NamedTuple):
    """The arguments that depend on neither the tensors nor the target size."""

    paddings: tuple[Pair, Pair]
    mode: str
    strides: Pair
    padding: str
    grid: tuple[bool, bool]
    data_format: str


def parse(
    op: str,
    paddings: Paddings,
    mode: str,
    strides: Ints,
    padding: str,
    grid: tuple[bool, bool],
    data_format: str,
) -> Settings:
    data_format = parse_data_format(op, data_format)
    grid = (
        flag(op, "resize_align_corners", grid[0]),
        flag(op, "half_pixel_centers", grid[1]),
    )
    if grid[0] and grid[1]:
        raise ValueError(f"{op}: resize_align_corners and half_pixel_centers cannot both be true")
    return Settings(
        spatial_paddings(op, "paddings", paddings, data_format == "NCHW"),
        choice(op, "mode", mode, ("REFLECT", "SYMMETRIC")),
        spatial_pair(op, "strides", strides, data_format == "NCHW"),
        choice(op, "padding", padding, ("SAME", "VALID")),
        grid,
        data_format,
    )


def resolve_axis(
    op: str, settings: Settings, axis: int, resize: Sequence[int], taps: int
) -> Sequence[int]:
    """The fields of a `ResampleAxis`, from those of a `ResizeAxis`."""
    size, resized = resize[:2]
    (before, after), stride = settings.paddings[axis], settings.strides[axis]
    symmetric = int(settings.mode == "SYMMETRIC")
    longest = resized - 1 + symmetric
    if before > longest or after > longest:
        raise ValueError(
            f"{op}: for a size of {resized}, {settings.mode} paddings must be at most {longest}, "
            f"got {(before, after)}"
        )
    padded, same = resized + before + after, settings.padding == "SAME"
    if not same and taps > padded:
        raise ValueError(
            f"{op}: filter has {taps} taps along an axis that is only {padded} long after resizing "
            "and padding"
        )
    outputs = (padded + stride - (1 if same else taps)) // stride
    # Unlike Conv2D, TensorFlow's fused op also centers windows that leave pixels over.
    overhang = (outputs - 1) * stride + taps - padded + (0 if same else 1)
    zeros = at_least_zero(overhang) // 2 - at_least_zero(-overhang) // 2
    return (*resize, symmetric, before, after, taps, stride, -before - zeros, outputs, 0, size)


def _sum(*terms: Tensor | None) -> Tensor | None:
    """The sum of the terms that are there."""
    present = [term for term in terms if term is not None]
    return sum(present[1:], present[0]) if present else None


def _convolve(input: Tensor | None, filter: Tensor | None, geometry: Sequence[Any]) -> Any:
    """The op without a bias. None stands for zeros."""
    if input is None or filter is None:
        return None
    return FusedResizeAndPadConv2DFunction.call(input, filter, None, *geometry)


def _gradients(
    grad: Tensor | None,
    input: Tensor,
    filter: Tensor,
    wanted: Sequence[bool],
    geometry: Sequence[Any],
) -> list[Any]:
    """The gradients of the input and the filter, or None for those that are not wanted."""
    if grad is None or not any(wanted):
        return [None, None]
    results = _FusedGradients.call(grad, input, filter, *wanted, *geometry)
    return [result if want else None for result, want in zip(results, wanted, strict=True)]


class FusedResizeAndPadConv2DFunction(NativeFunction):
    """``apply`` takes the arguments of `fused_resize_and_pad_conv2d`."""

    schema = f"fused_conv(Tensor input, Tensor filter, Tensor? bias, {GEOMETRY}) -> Tensor"
    kernel = staticmethod(_fused_kernel.forward)

    @classmethod
    def apply(cls, *args: Any, **kwargs: Any) -> Tensor:
        return fused_resize_and_pad_conv2d(*args, **kwargs)

    @staticmethod
    def fake(input: Tensor, filter: Tensor, bias: Tensor | None, *geometry: Any) -> Tensor:
        rows, columns, layout = geometry
        height, width = ResampleAxis(*rows).outputs, ResampleAxis(*columns).outputs
        return empty_images(input, layout, height, width, filter.shape[3])

    @staticmethod
    def portable(input: Tensor, filter: Tensor, bias: Tensor | None, *geometry: Any) -> Tensor:
        y, x, layout = ResampleAxis(*geometry[0]), ResampleAxis(*geometry[1]), geometry[2]
        resized = resize_nhwc(
            widened(as_nhwc(input, layout)), ResizeAxis(*y[:4]), ResizeAxis(*x[:4])
        )
        padded = pixels_or_zero(
            resized, y.positions(input.device)[:, None], x.positions(input.device)
        )
        output = torch.nn.functional.conv2d(
            padded.permute(0, 3, 1, 2),
            widened(filter).permute(3, 2, 0, 1).contiguous(),
            None if bias is None else widened(bias),
            (y.stride, x.stride),
        )
        return from_nhwc(output.permute(0, 2, 3, 1).to(input.dtype), layout)

    @classmethod
    def save(cls, ctx: Any, args: tuple[Any, ...], output: Any) -> None:
        save_tensors(ctx, *args[:2])
        ctx.geometry = args[3:]
        ctx.set_materialize_grads(False)

    @staticmethod
    def backward(ctx: Any, grad: Tensor | None) -> tuple[Any, ...]:
        input, filter = ctx.saved_tensors
        bias_grad = None
        if grad is not None and ctx.needs_input_grad[2]:
            bias_grad = as_nhwc(grad, ctx.geometry[2]).sum((0, 1, 2))
        gradients = _gradients(grad, input, filter, ctx.needs_input_grad[:2], ctx.geometry)
        return *gradients, bias_grad, None, None, None

    @classmethod
    def tangent(cls, ctx: Any, *tangents: Any) -> Any:
        input, filter = map(primal, ctx.saved_tensors)
        d_input, d_filter, d_bias = tangents[:3]
        if d_bias is not None:
            zeros = cls.fake(input, filter, None, *ctx.geometry).zero_()
            d_bias = zeros + (d_bias if ctx.geometry[2] == NHWC else d_bias[:, None, None])
        return _sum(
            _convolve(d_input, filter, ctx.geometry),
            _convolve(input, d_filter, ctx.geometry),
            d_bias,
        )


class _FusedGradients(NativeFunction):
    """The input's gradient is bilinear in (grad, filter), and the filter's in (grad, input)."""

    schema = (
        "fused_conv_backward(Tensor grad, Tensor input, Tensor filter, bool for_input, "
        f"bool for_filter, {GEOMETRY}) -> (Tensor, Tensor)"
    )
    kernel = staticmethod(_fused_kernel.backward)
    per_image = ()  # The filter's gradient is a sum over the batch.

    @staticmethod
    def fake(
        grad: Tensor,
        input: Tensor,
        filter: Tensor,
        for_input: bool,
        for_filter: bool,
        *geometry: Any,
    ) -> tuple[Tensor, Tensor]:
        _, height, width, _ = image_shape(input, geometry[2])
        return (
            empty_images(input, geometry[2], height, width) if for_input else input.new_empty(0),
            filter.new_empty(filter.shape if for_filter else 0),
        )

    @classmethod
    def save(cls, ctx: Any, args: tuple[Any, ...], output: Any) -> None:
        save_tensors(ctx, *args[:3])
        ctx.wanted, ctx.geometry = args[3:5], args[5:]
        ctx.set_materialize_grads(False)

    @staticmethod
    def backward(ctx: Any, of_input: Tensor | None, of_filter: Tensor | None) -> tuple[Any, ...]:
        grad, input, filter = ctx.saved_tensors
        of_input, of_filter = (
            of_input if ctx.wanted[0] else None,
            of_filter if ctx.wanted[1] else None,
        )
        for_grad, for_input, for_filter = ctx.needs_input_grad[:3]
        grad_grad = None
        if for_grad:
            grad_grad = _sum(
                _convolve(of_input, filter, ctx.geometry), _convolve(input, of_filter, ctx.geometry)
            )
        others = _crossed(grad, input, filter, of_input, of_filter, (for_input, for_filter), ctx)
        return grad_grad, *others, *[None] * 5

    @classmethod
    def tangent(cls, ctx: Any, *tangents: Any) -> Any:
        grad, input, filter = map(primal, ctx.saved_tensors)
        d_grad, d_input, d_filter = tangents[:3]
        terms = zip(
            _gradients(d_grad, input, filter, ctx.wanted, ctx.geometry),
            _crossed(grad, input, filter, d_input, d_filter, ctx.wanted, ctx),
            (empty.zero_() for empty in cls.fake(grad, input, filter, *ctx.wanted, *ctx.geometry)),
            strict=True,
        )
        return tuple(_sum(*each) for each in terms)


def _crossed(
    grad: Tensor,
    input: Tensor,
    filter: Tensor,
    new_input: Tensor | None,
    new_filter: Tensor | None,
    wanted: Sequence[bool],
    ctx: Any,
) -> list[Any]:
    """The input's gradient under a new filter, and the filter's under a new input."""
    return _gradients(
        grad,
        input if new_input is None else new_input,
        filter if new_filter is None else new_filter,
        (wanted[0] and new_filter is not None, wanted[1] and new_input is not None),
        ctx.geometry,
    )
