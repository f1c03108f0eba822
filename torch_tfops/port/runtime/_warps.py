"""Ops that resample NHWC images. Coordinates are float32, whose rounding picks the pixels."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from ...ops.image_resize import resize

__all__ = ["dilate", "project", "scale_and_translate"]


def _lanczos(radius: int) -> Callable[[Tensor], Tensor]:
    return lambda x: (x.sinc() * (x / radius).sinc()).where(x <= radius, 0)


def _cubic(b: float, c: float) -> Callable[[Tensor], Tensor]:
    """Mitchell and Netravali's family."""

    def kernel(x: Tensor) -> Tensor:
        near = ((12 - 9 * b - 6 * c) * x + 12 * b + 6 * c - 18) * x * x + 6 - 2 * b
        far = (((-b - 6 * c) * x + 6 * b + 30 * c) * x - 12 * b - 48 * c) * x + 8 * b + 24 * c
        return near.where(x < 1, far).where(x < 2, 0) / 6

    return kernel


# From a distance to its weight.
KERNELS: dict[str, Callable[[Tensor], Tensor]] = {
    "lanczos3": _lanczos(3),
    "lanczos1": _lanczos(1),
    "lanczos5": _lanczos(5),
    "gaussian": lambda x: (-2 * x * x).exp().where(x < 1.5, 0),
    "box": lambda x: ((0.5 - x).sign() + 1) / 2,
    "triangle": lambda x: (1 - x).clamp(min=0),
    "keyscubic": _cubic(0, 0.5),
    "mitchellcubic": _cubic(1 / 3, 1 / 3),
}
# The method of `resize` for each kernel that it has.
_METHODS = {name: name for name in ("lanczos3", "lanczos5", "gaussian", "mitchellcubic")}
_WITH_ANTIALIAS = _METHODS | {"triangle": "bilinear", "keyscubic": "bicubic"}


def scale_and_translate(
    images: Tensor,
    size: Sequence[int],
    scale: Tensor,
    translation: Tensor,
    kernel: str,
    antialias: bool,
    resized_from: Sequence[int] = (),
) -> Tensor:
    """Only the images have a gradient. Those of the size ``resized_from`` are simply resized."""
    method = (_WITH_ANTIALIAS if antialias else _METHODS).get(kernel)
    if method and list(images.shape[1:3]) == list(resized_from):
        return resize(images, size, method, antialias=antialias)
    steps, shifts = 1 / scale.detach().float(), translation.detach().float()
    for axis, equation in enumerate(("ih,nhwc->niwc", "iw,nhwc->nhic")):
        step, length = steps[axis], images.shape[axis + 1]
        pixels, centers = (
            torch.arange(n, dtype=torch.float32, device=images.device) + 0.5
            for n in (length, size[axis])
        )
        centers = (centers * step - step * shifts[axis])[:, None]
        distances = (pixels - centers).abs() * (1 / step.clamp(min=1) if antialias else 1)
        weights = KERNELS[kernel](distances).where((centers >= 0) & (centers <= length), 0)
        totals = weights.sum(1, keepdim=True)
        weights = weights / totals.where(totals != 0, 1)
        images = torch.einsum(equation, weights.to(images.dtype), images)
    return images


def _brought_inside(x: Tensor, length: int, mode: str) -> Tensor:
    if mode == "CONSTANT":
        return x
    if mode == "REFLECT":
        folded = x.fmod(2 * length)
        before = (folded + 2 * length).where(folded < -length, -folded - 1)
        x = before.where(x < 0, folded.where(folded < length, 2 * length - folded - 1))
    elif mode == "WRAP" and length > 1:  # TensorFlow counts the turns in steps of one pixel less.
        turns = (x / (length - 1)).trunc() - (x < 0).float()
        x = (x - length * turns).where((x < 0) | (x > length - 1), x)
    return x.clamp(0, length - 1)


def _projected(
    images: Tensor, transforms: Tensor, size: Sequence[int], fill: Tensor, nearest: bool, mode: str
) -> Tensor:
    (count, height, width, _), t = images.shape, transforms.float().T[:, :, None, None]
    rows, columns = (torch.arange(n, dtype=torch.float32, device=images.device) for n in size)
    rows, items = rows[:, None], torch.arange(count, device=images.device)[:, None, None]
    depth = t[6] * columns + t[7] * rows + 1
    x = _brought_inside((t[0] * columns + t[1] * rows + t[2]) / depth, width, mode)
    y = _brought_inside((t[3] * columns + t[4] * rows + t[5]) / depth, height, mode)
    fill = fill.to(images.dtype)

    def read(y: Tensor, x: Tensor) -> Tensor:
        is_inside = (y >= 0) & (y < height) & (x >= 0) & (x < width)
        pixels = images[items, y.where(is_inside, 0).long(), x.where(is_inside, 0).long()]
        return pixels.where(is_inside[..., None], fill)

    def between(at: Tensor, value: Callable[[Tensor], Tensor]) -> Tensor:
        low = at.floor()
        return (low + 1 - at)[..., None] * value(low) + (at - low)[..., None] * value(low + 1)

    if nearest:  # Halves round away from zero.
        result = read(*(at.trunc() + (2 * at.frac()).trunc() for at in (y, x)))
    else:
        result = between(y, lambda row: between(x, lambda column: read(row, column)))
    return result.to(images.dtype).where(depth[..., None] != 0, fill)


class _Project(torch.autograd.Function):
    """TensorFlow's gradient is no derivative. It is the inverse transform of what comes back."""

    forward = staticmethod(_projected)

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        images, transforms, _, _, *ctx.options = inputs
        ctx.size = images.shape[1:3]
        ctx.save_for_backward(transforms)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> Any:
        (transforms,) = ctx.saved_tensors
        matrices = torch.constant_pad_nd(transforms.float(), [0, 1], 1).view(-1, 3, 3)
        inverse = torch.linalg.inv(matrices).flatten(1)
        inverse = inverse[:, :8] / inverse[:, 8:]
        return _projected(grads[0], inverse, ctx.size, grads[0].new_zeros(()), *ctx.options), *[
            None
        ] * 5


def project(
    images: Tensor, transforms: Tensor, size: Sequence[int], fill: Tensor, nearest: bool, mode: str
) -> Tensor:
    """TensorFlow's ImageProjectiveTransform."""
    arguments = images, transforms.detach(), size, fill.detach(), nearest, mode
    result: Tensor = _Project.apply(*arguments)  # type: ignore[no-untyped-call]
    return result


def dilate(
    images: Tensor, filter: Tensor, strides: Sequence[int], rates: Sequence[int], padding: str
) -> Tensor:
    """TensorFlow's Dilation2D: the maximum of each window plus the filter."""

    def windows(x: Tensor) -> Tensor:
        for axis, (stride, rate) in enumerate(zip(strides, rates, strict=True)):
            span, length = (filter.shape[axis] - 1) * rate + 1, x.shape[axis + 1]
            missing = max(span - 1 - (length - 1) % stride, 0) if padding == "SAME" else 0
            pads = [0, 0] * (x.ndim - 2 - axis) + [missing // 2, missing - missing // 2]
            x = torch.constant_pad_nd(x, pads).unfold(axis + 1, span, stride)[..., ::rate]
        return x

    lowest = (torch.finfo if images.is_floating_point() else torch.iinfo)(images.dtype).min
    sums = windows(images) + filter.permute(2, 0, 1)
    is_inside = windows(images.new_ones((1, *images.shape[1:3], 1), dtype=torch.bool))
    return sums.where(is_inside & (sums > lowest), lowest).flatten(-2).max(-1).values
