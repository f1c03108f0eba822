"""The taps that win a max pooling, and the values that move between them and the outputs.

A winner is ``tap row * window width + tap column``.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .._function import LinearFunction
from .._layout import GEOMETRY, as_nhwc, empty_images, from_nhwc
from .._portable import widened
from .._window import WindowAxis


def empty_pooled(
    like: Tensor,
    rows: Sequence[int],
    columns: Sequence[int],
    layout: int,
    dtype: torch.dtype | None = None,
) -> Tensor:
    height, width = WindowAxis(*rows).outputs, WindowAxis(*columns).outputs
    return empty_images(like, layout, height, width, dtype=dtype)


def winner_dtype(rows: Sequence[int], columns: Sequence[int]) -> torch.dtype:
    """As has_byte_winners in csrc/common/window.h."""
    return torch.uint8 if WindowAxis(*rows).taps * WindowAxis(*columns).taps <= 256 else torch.long


def winning_pixels(winners: Tensor, rows: WindowAxis, columns: WindowAxis) -> Tensor:
    """``y * width + x`` for NHWC winners."""

    def offset(taps: Tensor) -> Tensor:
        return taps // columns.taps * columns.size + taps % columns.taps

    corners = rows.starts(winners.device)[:, None] * columns.size + columns.starts(winners.device)
    if winners.dtype is not torch.uint8:
        return offset(winners) + corners
    offsets = offset(
        torch.arange(256, device=winners.device)
    )  # Looking up is quicker than dividing.
    return offsets.index_select(0, winners.flatten().int()).view(winners.shape) + corners


def _comparable(input: Tensor, layout: int) -> Tensor:
    return as_nhwc(widened(input) if input.is_floating_point() else input.long(), layout)


def find_winners(input: Tensor, rows: Sequence[int], columns: Sequence[int], layout: int) -> Tensor:
    """In plain torch ops, the first greatest tap of each window."""
    y, x = WindowAxis(*rows), WindowAxis(*columns)
    keys = _comparable(input.detach(), layout)
    keys = keys.masked_fill(keys.isnan(), -torch.inf) if keys.is_floating_point() else keys
    # Rows last, so that a tie goes to the first tap in reading order.
    ys, xs = y.pixels(input.device)[0], x.pixels(input.device)[0]
    windows = keys[:, :, xs]
    across = windows.argmax(3, keepdim=True)
    down = windows.gather(3, across)[:, ys].argmax(2, keepdim=True)
    across = across[:, ys].gather(2, down)
    # So far both count from the window's first pixel in the image.
    down = down[:, :, 0, :, 0] + y.skipped(input.device)[:, None]
    across = across[:, :, 0, :, 0] + x.skipped(input.device)
    return from_nhwc((down * x.taps + across).to(winner_dtype(rows, columns)), layout)


def gather_winners(input: Tensor, winners: Tensor, *geometry: Any) -> Tensor:
    """In plain torch ops, the winners' values."""
    rows, columns, layout = geometry
    pixels = winning_pixels(as_nhwc(winners, layout), WindowAxis(*rows), WindowAxis(*columns))
    values = _comparable(input, layout).flatten(1, 2).gather(1, pixels.flatten(1, 2))
    return from_nhwc(values.view(pixels.shape).to(input.dtype), layout)


class GatherWinners(LinearFunction):
    schema = f"gather_winners(Tensor input, Tensor winners, {GEOMETRY}) -> Tensor"
    per_image = (0, 1)
    portable = staticmethod(gather_winners)

    @staticmethod
    def fake(input: Tensor, winners: Tensor, *geometry: Any) -> Tensor:
        return empty_pooled(input, *geometry)


class ScatterWinners(LinearFunction):
    schema = f"scatter_winners(Tensor grad, Tensor winners, {GEOMETRY}) -> Tensor"
    adjoint = GatherWinners
    per_image = (0, 1)

    @staticmethod
    def fake(
        grad: Tensor, winners: Tensor, rows: Sequence[int], columns: Sequence[int], layout: int
    ) -> Tensor:
        return empty_images(grad, layout, WindowAxis(*rows).size, WindowAxis(*columns).size)
