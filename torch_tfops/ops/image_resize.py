"""tf.image.resize, and ResizeBilinear, ResizeNearestNeighbor, ResizeBicubic and ResizeArea."""

import math
import operator

from torch import Tensor

from .._arguments import REALS, Ints, Pair, check_tensor, choice, flag, size_pair
from .._cache import cached_by_shape
from .._layout import Geometry, as_batch, layout_of, on_batch, parse_data_format, sizes
from .._portable import as_float
from .._signatures import public
from . import _filters
from ._interpolate import AREA, BICUBIC, FILTER, NEAREST, Interpolate, InterpolateAxis
from .resize import Resize, parse_grid, resize_axes

# For each of tf.image.ResizeMethod, the method without antialiasing and with it. None is bilinear.
_METHODS: dict[str, tuple[int | None, int]] = {
    "bilinear": (None, FILTER + _filters.TRIANGLE),
    "nearest": (NEAREST, NEAREST),
    "bicubic": (BICUBIC, FILTER + _filters.KEYS),
    "area": (AREA, AREA),
    "lanczos3": (FILTER + _filters.LANCZOS3,) * 2,
    "lanczos5": (FILTER + _filters.LANCZOS5,) * 2,
    "gaussian": (FILTER + _filters.GAUSSIAN,) * 2,
    "mitchellcubic": (FILTER + _filters.MITCHELL,) * 2,
}


@public()
def resize(
    images: Tensor,
    size: Ints,
    method: str = "bilinear",
    preserve_aspect_ratio: bool = False,
    antialias: bool = False,
    name: str | None = None,
    *,
    data_format: str | None = "NHWC",
) -> Tensor:
    """Resize as ``tf.image.resize`` does.

    Args:
        images: ``[N, H, W, C]`` or ``[N, C, H, W]``, or one image without ``N``. Floats keep their
            dtype. Integers give float32, except with ``"nearest"``, which keeps any dtype.
        size: The new height and width.
        method: ``"bilinear"``, ``"nearest"``, ``"bicubic"``, ``"area"``, ``"lanczos3"``,
            ``"lanczos5"``, ``"gaussian"`` or ``"mitchellcubic"``.
        preserve_aspect_ratio: Whether the result is instead the largest of the images' proportions
            that fits in ``size``.
        antialias: Whether the kernel widens where the images shrink, so that every pixel counts.
            It changes nothing for ``"nearest"`` and ``"area"``.
        data_format: ``"NHWC"`` or ``"NCHW"``.

    >>> row = torch.tensor([0, 0, 0, 7]).view(1, 4, 1)
    >>> resize(row, (1, 2)).flatten(), resize(row, (1, 2), antialias=True).flatten()
    (tensor([0.0000, 3.5000]), tensor([0.0000, 3.0000]))
    """
    op = "resize"
    if flag(op, "preserve_aspect_ratio", preserve_aspect_ratio):
        lengths, box = fixed_size(op, "images", images, data_format), size_pair(op, "size", size)
        scale = min(float32(float32(m) / n) for n, m in zip(lengths, box, strict=True))
        size = [round(float32(scale * n)) for n in lengths]
        if 0 in size:
            raise ValueError(
                f"{op}: with preserve_aspect_ratio, size {list(box)} leaves images of {lengths} "
                "no pixel"
            )
    return resize_as(op, images, size, method, antialias, data_format)


def parse_method(op: str, method: str) -> str:
    return choice(op, "method", method, tuple(_METHODS))


def resize_as(
    op: str, images: Tensor, size: Ints, method: str, antialias: bool, data_format: str | None
) -> Tensor:
    """`resize`, for messages that name ``op``."""
    antialias = flag(op, "antialias", antialias)
    chosen = _METHODS[parse_method(op, method)][1 if antialias else 0]
    return _resize(op, chosen, images, size, (False, chosen != AREA), data_format, antialias)


def float32(value: float) -> float:
    """Round to 24 bits, as TensorFlow does with sizes. torch.compile can follow this way."""
    fraction, exponent = math.frexp(value)
    return math.ldexp(round(fraction * 2**24), exponent - 24)


def fixed_size(op: str, name: str, images: Tensor, data_format: str | None) -> list[int]:
    """The height and width in float32. A compiled graph then holds only for those."""
    shape = sizes(as_batch(op, name, images))
    lengths = shape[2:] if parse_data_format(op, data_format) == "NCHW" else shape[1:3]
    if lengths[0] == 0 or lengths[1] == 0:
        raise ValueError(f"{op}: only the batch of {name} may be empty, got {list(images.shape)}")
    return [int(float32(operator.index(n))) for n in lengths]


@public()
def resize_bilinear(
    images: Tensor,
    size: Ints,
    align_corners: bool = False,
    name: str | None = None,
    half_pixel_centers: bool = False,
    *,
    data_format: str | None = "NHWC",
) -> Tensor:
    """Resize as ``tf.compat.v1.image.resize_bilinear`` does: bit for bit in float32.

    For ``tf.image.resize`` and Keras, use `resize`.

    Args:
        images: ``[N, H, W, C]`` or ``[N, C, H, W]``, or one image without ``N``. Floats keep their
            dtype. Integers give float32.
        size: The new height and width.
        align_corners: Whether the corner pixels of the input and the output coincide.
        half_pixel_centers: Whether pixels are sampled at their centers. Not with ``align_corners``.
        data_format: ``"NHWC"`` or ``"NCHW"``.

    >>> resize_bilinear(torch.tensor([6, 7]).view(1, 1, 2, 1), (1, 4)).flatten()
    tensor([6.0000, 6.5000, 7.0000, 7.0000])
    """
    grid = align_corners, half_pixel_centers
    return _resize("resize_bilinear", None, images, size, grid, data_format)


@public()
def resize_nearest_neighbor(
    images: Tensor,
    size: Ints,
    align_corners: bool = False,
    name: str | None = None,
    half_pixel_centers: bool = False,
    *,
    data_format: str | None = "NHWC",
) -> Tensor:
    """Resize as ``tf.compat.v1.image.resize_nearest_neighbor`` does, keeping any dtype.

    The arguments are those of `resize_bilinear`.

    >>> row = torch.arange(5).view(1, 1, 5, 1)
    >>> resize_nearest_neighbor(row, (1, 3), half_pixel_centers=True).flatten()
    tensor([0, 2, 4])
    """
    grid = align_corners, half_pixel_centers
    return _resize("resize_nearest_neighbor", NEAREST, images, size, grid, data_format)


@public()
def resize_bicubic(
    images: Tensor,
    size: Ints,
    align_corners: bool = False,
    name: str | None = None,
    half_pixel_centers: bool = False,
    *,
    data_format: str | None = "NHWC",
) -> Tensor:
    """Resize as ``tf.compat.v1.image.resize_bicubic`` does.

    The arguments are those of `resize_bilinear`. As in TensorFlow, ``half_pixel_centers`` also
    changes the cubic kernel, from a = -0.75 to a = -0.5.
    """
    grid = align_corners, half_pixel_centers
    return _resize("resize_bicubic", BICUBIC, images, size, grid, data_format)


@public()
def resize_area(
    images: Tensor,
    size: Ints,
    align_corners: bool = False,
    name: str | None = None,
    *,
    data_format: str | None = "NHWC",
) -> Tensor:
    """Give each output the mean of the area that it covers, as ``tf.image.resize``'s "area" does.

    The arguments are those of `resize_bilinear`.

    >>> resize_area(torch.tensor([0, 3, 6]).view(1, 1, 3, 1), (1, 2)).flatten()
    tensor([1., 5.])
    """
    return _resize("resize_area", AREA, images, size, (align_corners, False), data_format)


def check_grid(op: str, grid: Pair) -> None:
    if grid[0] and grid[1]:
        raise ValueError(f"{op}: align_corners and half_pixel_centers cannot both be true")


def _resize(
    op: str,
    method: int | None,
    images: Tensor,
    size: Ints,
    grid: Pair,
    data_format: str | None,
    antialias: bool = False,
) -> Tensor:
    geometry = _resolve(images, op, method, size, grid, data_format, antialias)
    images = images if method == NEAREST else as_float(images)
    return on_batch(Resize.call if method is None else Interpolate.call, images, *geometry)


@cached_by_shape()
def _resolve(
    images: Tensor,
    op: str,
    method: int | None,
    size: Ints,
    grid: Pair,
    data_format: str | None,
    antialias: bool,
) -> Geometry:
    size, grid = parse_grid(op, size, *grid)
    check_grid(op, grid)
    images = as_batch(op, "images", images)
    check_tensor(op, "images", images, 4, None if method == NEAREST else REALS)
    layout = layout_of(images, parse_data_format(op, data_format) == "NCHW")
    rows, columns = resize_axes(op, "images", images, layout, size, grid)
    if method is not None:
        rows, columns = (
            InterpolateAxis(n, m, method, corners, centers, antialias=int(antialias))
            for n, m, corners, centers in (rows, columns)
        )
    return rows, columns, layout
