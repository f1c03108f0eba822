"""ExtractGlimpse and ExtractGlimpseV2."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .._arguments import (
    FLOATS,
    REALS,
    Array,
    Ints,
    Pair,
    check_tensor,
    choice,
    flag,
    integer,
    size_pair,
    tensor_for,
)
from .._cache import cached_by_shape
from .._function import NativeFunction, primal, save_tensors, transposed
from .._layout import (
    GEOMETRY,
    Geometry,
    as_nhwc,
    empty_images,
    from_nhwc,
    image_shape,
    layout_of,
    parse_data_format,
)
from .._portable import as_float, pixels_or_zero, widened
from .._public_function import PublicFunction, Recomputed, as_result, learned
from .._signatures import public

_OP = "extract_glimpse"


# In the order of Noise in csrc/common/glimpse.h.
_NOISES = ("zero", "uniform", "gaussian")
_ZERO, _UNIFORM, _GAUSSIAN = range(3)


@public()
def extract_glimpse(
    input: Tensor,
    size: Ints,
    offsets: Sequence[Sequence[float]] | Array,
    centered: bool = True,
    normalized: bool = True,
    noise: str | None = None,
    name: str | None = None,
    *,
    uniform_noise: bool | None = None,
    version: int | None = None,
    data_format: str | None = "NHWC",
    method: str = "nearest",
) -> Tensor:
    """Cut one window out of each image, as ``tf.image.extract_glimpse`` does.

    Where a glimpse overhangs its image it is filled; the fill is a constant for the gradient, and
    ``torch.manual_seed`` repeats it.

    Args:
        input: ``[N, H, W, C]`` or ``[N, C, H, W]``. Floats, or with zero fill any dtype.
        size: The glimpse's height and width.
        offsets: ``[N, 2]``, each image's ``(y, x)``. For ``"nearest"`` they are rounded to
            float32.
        centered: Whether offsets count from the image's center and not from its corner.
        normalized: Whether offsets are fractions of the image and not pixels.
        noise: The fill: ``"uniform"`` (the default) between the image's least and greatest values,
            ``"gaussian"`` with each channel's mean and deviation, or ``"zero"``.
        uniform_noise: The older way to choose the fill: True is uniform, False gaussian.
        version: 1 for code written for TensorFlow before 2.3, or for ``tf.compat.v1``; else 2.
            They place glimpses differently unless ``centered`` and ``normalized`` are both true,
            which is the only time that it may be left out.
        data_format: ``"NHWC"`` or ``"NCHW"``.
        method: ``"nearest"`` is TensorFlow's, and truncates the window's place to whole pixels, so
            the offsets' gradient is zero. ``"bilinear"`` interpolates at the exact place, so the
            offsets can be learned. With it, integers give float32.

    >>> row = torch.arange(1.0, 9.0).view(1, 1, 8, 1)
    >>> extract_glimpse(row, (1, 4), [[0.0, 1.0]], noise="zero").flatten()
    tensor([7., 8., 0., 0.])
    >>> extract_glimpse(row, (1, 4), [[0.0, 0.125]], method="bilinear").flatten()
    tensor([3.5000, 4.5000, 5.5000, 6.5000])
    """
    settings = size, centered, normalized, noise, uniform_noise, version, data_format
    blends = parse_method(method) == "bilinear"
    args = _native_arguments(input, offsets, settings, blends)
    glimpses: Tensor = (_blended if blends else _Glimpse.call)(*args)
    return glimpses


def parse_method(method: str) -> str:
    return choice(_OP, "method", method, ("nearest", "bilinear"))


def _native_arguments(
    input: Tensor, offsets: Any, settings: Sequence[Any], blends: bool
) -> tuple[Any, ...]:
    if not isinstance(offsets, Tensor):
        check_tensor(_OP, "input", input, 4, None)
        offsets = tensor_for(_OP, "offsets", offsets, torch.float32, (2,), "input", input)
    fill, geometry = _resolve(input, offsets, *settings)
    if offsets.dtype is not torch.float32 and not (blends and offsets.dtype is torch.float64):
        offsets = offsets.float()
    if blends:
        check_tensor(_OP, "input", input, 4, REALS)
    # The kernel derives its noise from these, which makes the op a pure function of its arguments.
    seeds = None if fill == _ZERO else torch.randint(2**62, input.shape[:1], device=input.device)
    return input, offsets, seeds, fill, *geometry


@cached_by_shape(tensors=2)
def _resolve(input: Tensor, offsets: Tensor, *settings: Any) -> tuple[int, Geometry]:
    size, centered, normalized, noise, version, data_format = parse(*settings)
    check_tensor(_OP, "input", input, 4, None)
    if noise != "zero" and input.dtype not in FLOATS:
        raise TypeError(
            f'{_OP}: {noise} noise needs a float input, got {input.dtype}; use noise="zero"'
        )
    layout = layout_of(input, data_format == "NCHW")
    count, height, width, _ = image_shape(input, layout)
    tensor_for(_OP, "offsets", offsets, torch.float32, (2,), "input", input)
    if offsets.shape[0] != count:
        raise ValueError(f"{_OP}: offsets must have input's {count} rows, got {offsets.shape[0]}")
    mode = int(centered), int(normalized), int(version == 1)
    return _NOISES.index(noise), ((height, size[0], *mode), (width, size[1], *mode), layout)


def parse(
    size: Ints,
    centered: bool,
    normalized: bool,
    noise: str | None,
    uniform_noise: bool | None,
    version: int | None,
    data_format: str | None,
) -> tuple[Pair, bool, bool, str, int | None, str]:
    """Check the arguments that do not depend on the input, and settle on one noise."""
    centered, normalized = flag(_OP, "centered", centered), flag(_OP, "normalized", normalized)
    if version is not None:
        version = integer(_OP, "version", version, 1)
        if version > 2:
            raise ValueError(f"{_OP}: version must be 1 or 2, got {version}")
    elif not (centered and normalized):
        raise ValueError(
            f"{_OP}: unless centered and normalized are both true, tf.image.extract_glimpse places "
            "glimpses differently by TensorFlow's version. Which was the code written for? Pass "
            "version=1 for TensorFlow 1 to 2.2, tf.compat.v1 or the op ExtractGlimpse, and "
            "version=2 for TensorFlow 2.3 and later or ExtractGlimpseV2"
        )

    if isinstance(noise, bool) and uniform_noise is None:  # TensorFlow 1 has it in this position.
        noise, uniform_noise = None, noise
    uniform = None if uniform_noise is None else flag(_OP, "uniform_noise", uniform_noise)
    if noise is None or (isinstance(noise, str | bytes) and not noise):
        noise = "gaussian" if uniform is False else "uniform"
    noise = choice(_OP, "noise", noise, _NOISES)
    if uniform and noise != "uniform":
        raise ValueError(f"{_OP}: uniform_noise=True contradicts noise={noise!r}")
    size = size_pair(_OP, "size", size, least=0)
    return size, centered, normalized, noise, version, parse_data_format(_OP, data_format)


class GlimpseAxis(NamedTuple):
    """One axis of a glimpse. Native ops take these fields as a list."""

    size: int
    outputs: int
    centered: int
    normalized: int
    version1: int

    def origins(self, offsets: Tensor) -> Tensor:
        """Each window's first position, before ``origin`` in csrc/common/glimpse.h truncates it."""
        size = offsets.new_full((), self.size)
        offset_is_center = self.version1 or (self.centered and self.normalized)
        if self.normalized:
            offsets = offsets * size
        if self.centered:
            offsets = (offsets / 2 if offset_is_center else offsets) + size / 2
        if offset_is_center:
            offsets = offsets - offsets.new_full((), self.outputs) / 2
        return torch.where(offsets.abs() < 2.0**60, offsets, size + 1)

    def positions(self, offsets: Tensor) -> Tensor:
        """``[N, outputs]`` positions in the image."""
        origins = self.origins(offsets).long()
        return origins[:, None] + torch.arange(self.outputs, device=offsets.device)

    def from_corner(self, extra: int = 0) -> "GlimpseAxis":
        """The axis whose offsets are its origins, with that many more outputs."""
        return GlimpseAxis(self.size, self.outputs + extra, 0, 0, 0)


def _blended(
    input: Tensor, offsets: Tensor, seeds: Tensor | None, noise: int, *geometry: Any
) -> Tensor:
    """Cuts a window that is one pixel larger, and blends its neighbors."""
    y, x, layout = GlimpseAxis(*geometry[0]), GlimpseAxis(*geometry[1]), geometry[2]
    origins = torch.stack([y.origins(offsets[:, 0]), x.origins(offsets[:, 1])], 1)
    corners = origins.detach().floor()
    fractions, corners = origins - corners, corners.float()
    larger = y.from_corner(1), x.from_corner(1), layout
    window = as_float(_zero_filled(input, corners, *larger))
    dtype, window = window.dtype, widened(as_nhwc(window, layout))
    down, across = fractions.to(window.dtype)[:, :, None, None, None].unbind(1)

    def blend(pixels: Tensor) -> Tensor:
        pixels = pixels[:, :-1].lerp(pixels[:, 1:], down)
        return pixels[:, :, :-1].lerp(pixels[:, :, 1:], across)

    glimpses = blend(window)
    if noise != _ZERO:
        # Each output has one draw, for its share beyond the image. A blend would vary less.
        ys, xs = larger[0].positions(corners[:, 0]), larger[1].positions(corners[:, 1])
        outside = ((ys < 0) | (ys >= y.size))[:, :, None] | ((xs < 0) | (xs >= x.size))[:, None]
        # A glimpse at NaN is all fill. Those that need none are spared the image's statistics.
        places = corners.masked_fill(outside.flatten(1).any(1, keepdim=True), torch.nan)
        fill = _Glimpse.call(
            input.detach(), places, seeds, noise, y.from_corner(), x.from_corner(), layout
        )
        glimpses = glimpses + blend(outside[..., None].to(window.dtype)) * as_nhwc(fill, layout)
    return from_nhwc(glimpses.to(dtype), layout)


def _draw_noise(images: Tensor, like: Tensor, noise: int) -> Tensor:
    """Noise in plain torch ops: the kernels' distribution, but not their numbers."""
    if images.shape[1] * images.shape[2] * images.shape[3] == 0:
        return torch.full_like(like, torch.nan)
    images = widened(images.detach())
    dims = (1, 2, 3) if noise == _UNIFORM else (1, 2)
    low, high = images.amin(dims, keepdim=True), images.amax(dims, keepdim=True)
    if noise == _UNIFORM:
        fill = low + torch.rand_like(like, dtype=images.dtype) * (high - low)
    else:
        mean = images.mean(dims, keepdim=True)
        deviation = (images - mean).square().mean(dims, keepdim=True).sqrt()
        fill = mean + torch.randn_like(like, dtype=images.dtype) * deviation
    return fill.clamp(low, high).to(like.dtype)


class _Windows(NativeFunction):
    """What the op and its adjoint share: both are linear in the images, and flat in the offsets."""

    @classmethod
    def save(cls, ctx: Any, args: tuple[Any, ...], output: Any) -> None:
        save_tensors(ctx, args[1])
        ctx.geometry = args[-3:]

    @staticmethod
    def adjoint(images: Tensor, offsets: Tensor, *geometry: Any) -> Any:
        raise NotImplementedError

    @classmethod
    def gradients(cls, ctx: Any, grad: Tensor, wanted: Sequence[bool]) -> tuple[Any, Any]:
        (offsets,) = ctx.saved_tensors
        return (
            cls.adjoint(grad, offsets.detach(), *ctx.geometry) if wanted[0] else None,
            torch.zeros_like(offsets) if wanted[1] else None,
        )

    @classmethod
    def backward(cls, ctx: Any, grad: Tensor) -> tuple[Any, ...]:
        wanted = ctx.needs_input_grad
        return *cls.gradients(ctx, grad, wanted), *[None] * (len(wanted) - 2)


def _zero_filled(images: Tensor, offsets: Tensor, *geometry: Any) -> Any:
    return _Glimpse.call(images, offsets, None, _ZERO, *geometry)


class _Glimpse(_Windows):
    schema = (
        f"extract_glimpse(Tensor input, Tensor offsets, Tensor? seeds, int noise, {GEOMETRY})"
        " -> Tensor"
    )
    per_image = (0, 1, 2)

    @staticmethod
    def fake(input: Tensor, *args: Any) -> Tensor:
        rows, columns, layout = args[-3:]
        return empty_images(
            input, layout, GlimpseAxis(*rows).outputs, GlimpseAxis(*columns).outputs
        )

    @staticmethod
    def portable(
        input: Tensor,
        offsets: Tensor,
        seeds: Tensor | None,
        noise: int,
        rows: Sequence[int],
        columns: Sequence[int],
        layout: int,
    ) -> Tensor:
        images, y, x = as_nhwc(input, layout), GlimpseAxis(*rows), GlimpseAxis(*columns)
        ys, xs = y.positions(offsets[:, 0])[:, :, None], x.positions(offsets[:, 1])[:, None, :]
        batch = torch.arange(images.shape[0], device=input.device)[:, None, None]
        glimpses = pixels_or_zero(images, batch, ys, xs)
        if noise != _ZERO:
            inside = (ys >= 0) & (ys < y.size) & (xs >= 0) & (xs < x.size)
            glimpses = torch.where(
                inside[..., None], glimpses, _draw_noise(images, glimpses, noise)
            )
        if input.is_floating_point():
            # Gives the offsets their zero gradient. Subtracting +0 changes no value.
            zeros = offsets.masked_fill(torch.ones_like(offsets, dtype=torch.bool), 0).sum()
            glimpses = glimpses - zeros
        return from_nhwc(glimpses, layout)

    @staticmethod
    def adjoint(images: Tensor, offsets: Tensor, *geometry: Any) -> Any:
        return _PlaceGlimpse.call(images, offsets, *geometry)

    @classmethod
    def tangent(cls, ctx: Any, *tangents: Any) -> Any:
        return _zero_filled(tangents[0], primal(ctx.saved_tensors[0]), *ctx.geometry)


def _empty_canvas(
    glimpses: Tensor, offsets: Tensor, rows: Sequence[int], columns: Sequence[int], layout: int
) -> Tensor:
    return empty_images(glimpses, layout, GlimpseAxis(*rows).size, GlimpseAxis(*columns).size)


def _plain_zero_filled(images: Tensor, offsets: Tensor, *geometry: Any) -> Tensor:
    return _Glimpse.portable(images, offsets, None, _ZERO, *geometry)


class _PlaceGlimpse(_Windows):
    schema = f"place_glimpse(Tensor glimpses, Tensor offsets, {GEOMETRY}) -> Tensor"
    per_image = (0, 1)
    adjoint = staticmethod(_zero_filled)
    fake = staticmethod(_empty_canvas)
    portable = staticmethod(transposed(_plain_zero_filled, _empty_canvas))

    @classmethod
    def tangent(cls, ctx: Any, *tangents: Any) -> Any:
        return cls.call(tangents[0], primal(ctx.saved_tensors[0]), *ctx.geometry)


class ExtractGlimpseFunction(PublicFunction):
    """`extract_glimpse` as a Function."""

    function = staticmethod(extract_glimpse)

    @staticmethod
    def forward(
        ctx: Any,
        input: Tensor,
        size: Ints,
        offsets: Sequence[Sequence[float]] | Array,
        centered: bool = True,
        normalized: bool = True,
        noise: str | None = None,
        name: str | None = None,
        uniform_noise: bool | None = None,
        version: int | None = None,
        data_format: str | None = "NHWC",
        method: str = "nearest",
    ) -> Any:
        settings = size, centered, normalized, noise, uniform_noise, version, data_format
        blends = parse_method(method) == "bilinear"
        args = _native_arguments(input, offsets, settings, blends)
        ctx.learned, ctx.recomputed = learned(ctx, input, offsets), None
        if blends:
            rest, dtype = args[2:], args[1].dtype
            ctx.recomputed = Recomputed(lambda x, places: _blended(x, places.to(dtype), *rest))
            given = offsets if isinstance(offsets, Tensor) else args[1]
            return ctx.recomputed.forward(ctx, input, given)
        glimpses = _Glimpse.call(*args)
        _Glimpse.save(ctx, args, glimpses)
        return as_result(glimpses)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Any, ...]:
        of_images, of_offsets = (ctx.recomputed or _Glimpse).gradients(ctx, grad, ctx.learned)
        return of_images, None, of_offsets, *[None] * 8

    @staticmethod
    def jvp(ctx: Any, *tangents: Any) -> Any:
        if ctx.recomputed:
            return ctx.recomputed.tangent(ctx, tangents[0], tangents[2])
        return _Glimpse.tangent(ctx, tangents[0])
