"""TensorFlow's geometry of a sliding window."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from ._arguments import Ints, Paddings, Pair, choice, spatial_entries, spatial_paddings
from ._layout import has_channels_first, parse_data_format

# How the schema of an op on volumes ends: the fields of each axis.
VOLUME_GEOMETRY = "SymInt[] slices, SymInt[] rows, SymInt[] columns"


class WindowAxis(NamedTuple):
    """Tap ``a`` of output ``i`` reads position ``i * stride - pad + a * rate`` of ``size``.

    Native ops take these fields as a list.
    """

    size: int
    outputs: int
    taps: int
    stride: int
    rate: int
    pad: int

    @property
    def reach(self) -> int:
        """The position after the last one that any window reads."""
        return (self.outputs - 1) * self.stride + (self.taps - 1) * self.rate + 1 - self.pad

    def tap_positions(self, device: torch.device) -> Tensor:
        """The position that each tap reads, with shape ``[outputs, taps]``."""
        return self.starts(device) + torch.arange(self.taps, device=device) * self.rate

    def starts(self, device: torch.device) -> Tensor:
        """The position of each output's first tap, with shape ``[outputs, 1]``."""
        return torch.arange(self.outputs, device=device)[:, None] * self.stride - self.pad

    def skipped(self, device: torch.device) -> Tensor:
        """For a rate of 1, how many of each window's taps lie before the image, in that shape."""
        return (-self.starts(device)).clamp(min=0)

    def pixels(self, device: torch.device) -> tuple[Tensor, Tensor]:
        """For a rate of 1, each window's pixels in the image as ``[outputs, taps]``.

        A window with fewer repeats its last one. The second result is false for those repeats.
        """
        starts = self.starts(device)
        taps = self.taps - at_least_zero(self.taps - 1 - at_least_zero(self.size - 1))  # 1 to size.
        pixels = starts.clamp(min=0) + torch.arange(taps, device=device)
        last = (starts + self.taps).clamp(max=self.size) - 1
        return pixels.minimum(last), pixels <= last


def unit_axis(size: int) -> WindowAxis:
    """An axis whose every position is a window of its own."""
    return WindowAxis(size, size, 1, 1, 1, 0)


def parse_window(
    op: str,
    ksize: Ints,
    strides: Ints,
    padding: str,
    data_format: str | None,
    rank: int = 2,
    ksize_name: str = "ksize",
) -> tuple[tuple[int, ...], tuple[int, ...], str, str]:
    data_format = parse_data_format(op, data_format, rank=rank)
    channels_first = has_channels_first(data_format)
    return (
        spatial_entries(op, ksize_name, ksize, channels_first, rank),
        spatial_entries(op, "strides", strides, channels_first, rank),
        choice(op, "padding", padding, ("SAME", "VALID")),
        data_format,
    )


def parse_padding(
    op: str,
    padding: str | Paddings,
    explicit_paddings: Ints | Paddings | None,
    channels_first: bool,
    rank: int = 2,
) -> Sequence[str | Pair]:
    """For each axis, ``"SAME"``, ``"VALID"`` or its pads. ``padding`` may be the pads."""
    if explicit_paddings is None and not isinstance(padding, str | bytes) and padding is not None:
        return spatial_paddings(op, "padding", padding, channels_first, rank)
    mode = choice(op, "padding", padding, ("SAME", "VALID", "EXPLICIT"))
    if mode != "EXPLICIT":
        return (mode,) * rank
    if explicit_paddings is None:
        raise ValueError(f'{op}: padding "EXPLICIT" needs explicit_paddings')
    return spatial_paddings(op, "explicit_paddings", explicit_paddings, channels_first, rank)


def at_least_zero(value: int) -> int:
    """``max(value, 0)``, which does not tie a compiled graph to the sign of a symbolic value."""
    # torch.compile takes symbolic sizes for ints, and traces `max` on them as this does.
    return max(value, 0) if isinstance(value, int) else torch.sym_max(value, 0)


def is_known(condition: bool) -> bool:
    """Whether a condition on sizes holds, and for every size that a traced graph may be given."""
    if not torch.compiler.is_compiling() and not isinstance(condition, torch.SymBool):
        return bool(condition)
    from torch.fx.experimental.symbolic_shapes import statically_known_true

    return statically_known_true(condition)


def window_axis(
    op: str, name: str, size: int, taps: int, stride: int, rate: int, padding: str | Pair
) -> Sequence[int]:
    """The fields of a `WindowAxis`, for ``"SAME"``, ``"VALID"`` or a pair of pads."""
    span = (taps - 1) * rate + 1
    if padding == "SAME":
        outputs = (size + stride - 1) // stride
        pad = at_least_zero((outputs - 1) * stride + span - size) // 2
        return size, outputs, taps, stride, rate, pad
    before, after = (0, 0) if isinstance(padding, str) else padding
    room = size + before + after - span + stride
    # TensorFlow divides toward zero, so a window that is a little too large gives an empty result.
    if room <= -stride:
        raise ValueError(
            f"{op}: {name} gives a window of {span} pixels, too large for an axis of "
            f"{size + before + after}"
        )
    return size, at_least_zero(room) // stride, taps, stride, rate, before
