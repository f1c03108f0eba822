"""The weights of csrc/common/filter.h, in plain torch ops."""

import math

import torch
from torch import Tensor

# As Filter::Shape there.
TRIANGLE, KEYS, MITCHELL, GAUSSIAN, LANCZOS3, LANCZOS5 = range(6)
_RADII = (1, 2, 2, 1.5, 3, 5)


def _kernel(shape: int, x: Tensor) -> Tensor:
    """For ``x`` from 0 up to the radius."""
    if shape == TRIANGLE:
        return 1 - x
    if shape == KEYS:
        return torch.where(x < 1, (1.5 * x - 2.5) * x * x + 1, ((2.5 - 0.5 * x) * x - 4) * x + 2)
    if shape == MITCHELL:
        far = ((2 - 7 / 18 * x) * x - 10 / 3) * x + 16 / 9
        return torch.where(x < 1, (7 / 6 * x - 2) * x * x + 8 / 9, far)
    if shape == GAUSSIAN:
        return (-2 * x * x).exp()
    angle, radius = math.pi * x, _RADII[shape]
    return (radius * angle.sin() * (angle / radius).sin() / (angle * angle)).where(x > 1e-3, 1)


def filter_terms(
    size: int, outputs: int, shape: int, antialias: int, device: torch.device
) -> tuple[Tensor, Tensor]:
    """Each output's pixels and their weights, as ``[outputs, terms]``."""
    one, n, m = (torch.full((), count, device=device).float() for count in (1, size, outputs))
    step = one / (m / n)
    stretch, radius = step.clamp(min=1) if antialias else one, _RADII[shape]
    centers = ((torch.arange(outputs, device=device).float() + 0.5) * step)[:, None]
    most = int(2 * radius) * (size // outputs + 1 if antialias else 1) + 2
    first = (centers - radius * stretch - 0.5).ceil().long().clamp(min=0)
    pixels = first + torch.arange(most, device=device)
    x = ((pixels.float() + 0.5 - centers) * (one / stretch)).abs()
    weights = _kernel(shape, x).where((x < radius) & (pixels < size), 0)
    return pixels.clamp(max=size - 1), weights / weights.sum(1, keepdim=True)
