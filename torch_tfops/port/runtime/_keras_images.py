"""Keras's layers that resize, crop and augment images, whose last three axes are H, W and C."""

import math
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ...ops.image_resize import resize
from ._colors import adjust_contrast
from ._warps import project

__all__ = [
    "center_crop",
    "crop_to_aspect_ratio",
    "pad_to_aspect_ratio",
    "random_brightness",
    "random_contrast",
    "random_crop",
    "random_flip",
    "random_rotation",
    "random_stretch",
    "random_translation",
    "random_zoom",
    "upsample",
]

Range = Sequence[float]


def upsample(images: Tensor, factors: Sequence[int], method: str) -> Tensor:
    return resize(images, (images.shape[1] * factors[0], images.shape[2] * factors[1]), method)


def _middle(images: Tensor, height: int, width: int) -> Tensor:
    top, left = (images.shape[-3] - height) // 2, (images.shape[-2] - width) // 2
    return images[..., top : top + height, left : left + width, :]


def crop_to_aspect_ratio(images: Tensor, size: Sequence[int]) -> Tensor:
    """The largest middle part that has the proportions of ``size``."""
    height, width = images.shape[-3:-1]
    rows, columns = width * size[0] // size[1], height * size[1] // size[0]
    return _middle(images, max(min(height, rows), 1), max(min(width, columns), 1))


def pad_to_aspect_ratio(images: Tensor, size: Sequence[int], fill: float) -> Tensor:
    height, width = images.shape[-3:-1]
    rows = max(width * size[0] // size[1] - height, 0) // 2
    columns = max(height * size[1] // size[0] - width, 0) // 2
    return F.pad(images, (0, 0, columns, columns, rows, rows), value=fill)


def _holds(images: Tensor, size: Sequence[int]) -> bool:
    return images.shape[-3] >= size[0] and images.shape[-2] >= size[1]


def center_crop(images: Tensor, size: Sequence[int]) -> Tensor:
    """Images that are too small are enlarged."""
    if _holds(images, size):
        return _middle(images, *size)
    return resize(crop_to_aspect_ratio(images, size), size)


def random_crop(images: Tensor, size: Sequence[int], *, resizes: bool, training: bool) -> Tensor:
    """One window for the whole batch. ``resizes`` says whether evaluation gives that size too."""
    if not (training or resizes):
        return images
    if not (training and _holds(images, size)):
        return resize(crop_to_aspect_ratio(images, size), size)
    top, left = (int(torch.randint(images.shape[a - 3] - size[a] + 1, ())) for a in (0, 1))
    return images[..., top : top + size[0], left : left + size[1], :]


def _draw(images: Tensor, bounds: Range) -> Tensor:
    """A number for each image."""
    return bounds[0] + (bounds[1] - bounds[0]) * torch.rand(images.shape[:-3], device=images.device)


def _spread(images: Tensor, bounds: Range) -> Tensor:
    return _draw(images, bounds).to(images.dtype)[..., None, None, None]


def random_flip(images: Tensor, flips: Sequence[Sequence[int]], *, training: bool) -> Tensor:
    """Each of ``flips`` lists axes that are reversed together, in half of the images."""
    for axes in flips if training else ():
        images = images.flip(list(axes)).where(_spread(images, (0, 1)) < 0.5, images)
    return images


def _warped(
    images: Tensor,
    matrix: Sequence[Any],
    shift: Sequence[Any],
    nearest: bool,
    mode: str,
    fill: float,
) -> Tensor:
    """Each pixel is read from where the matrix, about the center, and the shift take it."""
    (a, b, c, d), (y, x) = matrix, ((size - 1) / 2 for size in images.shape[-3:-1])
    entries = a, b, x - a * x - b * y + shift[0], c, d, y - c * x - d * y + shift[1], 0, 0
    zeros = torch.zeros(images.shape[:-3], device=images.device)
    transforms = torch.stack([zeros + entry for entry in entries], -1).reshape(-1, 8)
    batch, outside = images.reshape(-1, *images.shape[-3:]), images.new_full((), fill)
    return project(batch, transforms, images.shape[-3:-1], outside, nearest, mode).view_as(images)


def random_rotation(images: Tensor, turns: Range, *, training: bool, **sampling: Any) -> Tensor:
    if not training:
        return images
    angles = 2 * math.pi * _draw(images, turns)
    cos, sin = angles.cos(), angles.sin()
    return _warped(images, (cos, -sin, sin, cos), (0, 0), **sampling)


def random_zoom(
    images: Tensor, height: Range, width: Range | None, *, training: bool, **sampling: Any
) -> Tensor:
    """Without ``width`` the proportions stay."""
    if not training:
        return images
    rows = 1 + _draw(images, height)
    columns = rows if width is None else 1 + _draw(images, width)
    return _warped(images, (columns, 0, 0, rows), (0, 0), **sampling)


def random_translation(
    images: Tensor, height: Range, width: Range, *, training: bool, **sampling: Any
) -> Tensor:
    if not training:
        return images
    shift = -_draw(images, width) * images.shape[-2], -_draw(images, height) * images.shape[-3]
    return _warped(images, (1, 0, 0, 1), shift, **sampling)


def random_stretch(
    images: Tensor, axis: int, change: Range, method: str, *, training: bool
) -> Tensor:
    """Resizes the whole batch's height, which is axis 0, or its width."""
    if not training:
        return images
    size = list(images.shape[-3:-1])
    size[axis] = int(size[axis] * (1 + change[0] + (change[1] - change[0]) * torch.rand(())))
    return resize(images, size, method)


def random_contrast(
    images: Tensor, factors: Range, limits: Range, *, per_image: bool, training: bool
) -> Tensor:
    if not training:
        return images
    factor = _spread(images if per_image else images.new_empty(0, 0, 0), factors)
    return adjust_contrast(images, factor).clamp(*limits)


def random_brightness(images: Tensor, change: Range, limits: Range, *, training: bool) -> Tensor:
    if not training:
        return images
    return (images + _spread(images, change) * (limits[1] - limits[0])).clamp(*limits)
