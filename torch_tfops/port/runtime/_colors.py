"""Adjustments of RGB images, whose last axis is the channels."""

import torch
from torch import Tensor

__all__ = ["adjust_contrast", "adjust_hue", "adjust_saturation", "hsv_to_rgb", "rgb_to_hsv"]


def adjust_contrast(images: Tensor, factor: Tensor) -> Tensor:
    mean = images.mean((-3, -2), keepdim=True)
    return (images - mean) * factor + mean


def rgb_to_hsv(images: Tensor) -> Tensor:
    red, green, blue = images.unbind(-1)
    value, brightest = images.max(-1)
    chroma = value - images.min(-1).values
    differences = torch.stack([green - blue, blue - red, red - green], -1)
    turn = differences.gather(-1, brightest[..., None])[..., 0] / chroma.where(chroma > 0, 1)
    hue = ((turn + 2 * brightest) / 6).where(chroma > 0, 0)
    saturation = (chroma / value.where(value > 0, 1)).where(value > 0, 0)
    return torch.stack([hue.where(hue >= 0, hue + 1), saturation, value], -1)


def _pure_color(hue: Tensor) -> Tensor:
    sixths = hue * 6
    ramps = (sixths - 3).abs() - 1, 2 - (sixths - 2).abs(), 2 - (sixths - 4).abs()
    return torch.cat(ramps, -1).clamp(0, 1)


def hsv_to_rgb(images: Tensor) -> Tensor:
    hue, saturation, value = images.chunk(3, -1)
    return (1 - saturation + saturation * _pure_color(hue)) * value


def adjust_hue(images: Tensor, delta: Tensor) -> Tensor:
    low, high = images.amin(-1, keepdim=True), images.amax(-1, keepdim=True)
    return low + (high - low) * _pure_color((rgb_to_hsv(images)[..., :1] + delta) % 1)


def adjust_saturation(images: Tensor, factor: Tensor) -> Tensor:
    hue, saturation, value = rgb_to_hsv(images).unbind(-1)
    return hsv_to_rgb(torch.stack([hue, (saturation * factor).clamp(0, 1), value], -1))
