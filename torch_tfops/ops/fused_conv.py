"""FusedResizeAndPadConv2D."""

from collections.abc import Sequence
from typing import Any, NamedTuple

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
from .._cache import cached_by_shape
from .._function import primal, save_tensors
from .._layout import (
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
from .._public_function import PublicFunction, as_result, learned
from .._signatures import public
from .._window import WindowAxis, at_least_zero
from . import _fused_kernel, _onnx
from ._bilinear import Bilinear, BilinearBackward, backward_schema, forward_schema
from ._convolve import plan_for
from ._resample import ResampleAxis
from ._weights import autocast, check_bias, check_depth, check_tensors
from .resize import ResizeAxis, resize_axes, resize_nhwc

_OP = "fused_resize_and_pad_conv2d"


@public(filters="filter")
def fused_resize_and_pad_conv2d(
    input: Tensor,
    size: Ints,
    paddings: Paddings,
    filter: Tensor,
    mode: str,
    strides: Ints,
    padding: str,
    resize_align_corners: bool = False,
    name: str | None = None,
    *,
    half_pixel_centers: bool = False,
    bias: Tensor | None = None,
    data_format: str | None = "NHWC",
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
    output: Tensor = _FusedConv.call(*tensors, *geometry)
    return output


@public(filters="filter")
def fused_pad_conv2d(
    input: Tensor,
    paddings: Paddings,
    filter: Tensor,
    mode: str,
    strides: Ints,
    padding: str,
    name: str | None = None,
    *,
    bias: Tensor | None = None,
    data_format: str | None = "NHWC",
) -> Tensor:
    """`fused_resize_and_pad_conv2d` without the resize, as ``tf.raw_ops.FusedPadConv2D``."""
    tensors, settings = autocast(input, filter, bias), (paddings, mode, strides, padding)
    geometry = _resolve(*tensors, "fused_pad_conv2d", None, *settings, (False, False), data_format)
    output: Tensor = _FusedConv.call(*tensors, *geometry)
    return output


@cached_by_shape(tensors=3)
def _resolve(
    input: Tensor, filter: Tensor, bias: Tensor | None, op: str, size: Any, *arguments: Any
) -> Geometry:
    size = size_pair(op, "size", size) if op == _OP else None
    settings = parse(op, *arguments)
    check_tensors(op, input, filter, bias)
    layout = layout_of(input, settings.data_format == "NCHW")
    _, height, width, _ = image_shape(input, layout)
    resizes = resize_axes(op, "input", input, layout, size or (height, width), settings.grid)
    check_depth(
        op, input, layout, filter, "{}, out_channels", lambda depth: depth == filter.shape[2]
    )
    check_bias(op, bias, filter.shape[3])
    # The taps are fixed here, even where the compiler or the tracer would let them vary.
    rows = resolve_axis(op, settings, 0, resizes[0], int(filter.shape[0]))
    columns = resolve_axis(op, settings, 1, resizes[1], int(filter.shape[1]))
    return rows, columns, layout


class Settings(NamedTuple):
    """The arguments that depend on neither the tensors nor the target size."""

    paddings: tuple[Pair, ...]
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
    data_format: str | None,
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


class _FusedConv(Bilinear):
    schema = forward_schema("fused_conv")
    kernel = staticmethod(_fused_kernel.forward)
    onnx = staticmethod(_onnx.fused_conv)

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
        windows = [WindowAxis(a.span, a.outputs, a.taps, a.stride, 1, 0) for a in (y, x)]
        plan = plan_for(windows, True, filter.shape[2], 1, NHWC)
        output = plan.run(padded, widened(filter), None if bias is None else widened(bias))
        return from_nhwc(output.to(input.dtype), layout)


class _FusedConvBackward(BilinearBackward):
    schema = backward_schema("fused_conv_backward")
    forward_op = _FusedConv
    kernel = staticmethod(_fused_kernel.backward)


class FusedResizeAndPadConv2DFunction(PublicFunction):
    """`fused_resize_and_pad_conv2d` as a Function."""

    function = staticmethod(fused_resize_and_pad_conv2d)

    @staticmethod
    def forward(
        ctx: Any,
        input: Tensor,
        size: Ints,
        paddings: Paddings,
        filter: Tensor,
        mode: str,
        strides: Ints,
        padding: str,
        resize_align_corners: bool = False,
        name: str | None = None,
        half_pixel_centers: bool = False,
        bias: Tensor | None = None,
        data_format: str | None = "NHWC",
    ) -> Any:
        tensors, grid = autocast(input, filter, bias), (resize_align_corners, half_pixel_centers)
        settings = size, paddings, mode, strides, padding, grid, data_format
        ctx.geometry = _resolve(*tensors, _OP, *settings)
        ctx.learned, ctx.dtype = learned(ctx, input, filter, bias), tensors[0].dtype
        save_tensors(ctx, input, filter)
        return as_result(_FusedConv.call(*tensors, *ctx.geometry))

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Any, ...]:
        input, filter = (tensor.to(ctx.dtype) for tensor in ctx.saved_tensors)
        of_input, of_filter, of_bias = _FusedConv.gradients(
            grad, input, filter, ctx.learned, ctx.geometry
        )
        return of_input, None, None, of_filter, *[None] * 6, of_bias, None

    @staticmethod
    def jvp(ctx: Any, *tangents: Any) -> Any:
        moved = tangents[0], tangents[3], tangents[10] if len(tangents) > 10 else None
        input, filter = (primal(tensor).to(ctx.dtype) for tensor in ctx.saved_tensors)
        changes = [None if tangent is None else tangent.to(ctx.dtype) for tangent in moved]
        return _FusedConv.change(input, filter, changes, ctx.geometry)
