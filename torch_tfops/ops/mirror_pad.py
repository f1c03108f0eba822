"""MirrorPad."""

import math

from torch import Tensor

from .._arguments import Paddings, Pair, check_tensor, choice, integer_pairs
from .._layout import NCHW, NHWC, is_channels_last, pinned, sizes
from .._portable import widened
from ._interpolate import NEAREST, Interpolate, InterpolateAxis

_OP = "mirror_pad"


def mirror_pad(input: Tensor, paddings: Paddings, mode: str) -> Tensor:
    """Pad with mirror images, as ``tf.pad`` does in these two modes.

    Args:
        input: Of any rank and dtype.
        paddings: One ``(before, after)`` pair for each dimension, first dimension first.
        mode: ``"REFLECT"``, whose pads must be shorter than the dimension, or ``"SYMMETRIC"``,
            which repeats the edge and whose pads may be as long.

    >>> mirror_pad(torch.tensor([1, 2, 3]), [[2, 1]], "SYMMETRIC")
    tensor([2, 1, 1, 2, 3, 3])
    """
    pads, mode = parse(paddings, mode)
    check_tensor(_OP, "input", input, None, None)
    if len(pads) != input.ndim:
        raise ValueError(
            f"{_OP}: input has {input.ndim} dimensions, but paddings has {len(pads)} pairs"
        )
    symmetric = int(mode == "SYMMETRIC")
    for size, pad in zip(input.shape, pads, strict=True):
        if any(pad) and max(pad) >= size + symmetric:
            raise ValueError(
                f"{_OP}: for a size of {size}, {mode} paddings must be at most "
                f"{size - 1 + symmetric}, got {pad}"
            )
    if input.ndim == 4 and is_channels_last(input):
        nhwc = pads[0], pads[2], pads[3], pads[1]
        return _pad(input.permute(0, 2, 3, 1), nhwc, symmetric).permute(0, 3, 1, 2)
    return _pad(input, pads, symmetric)


def parse(paddings: Paddings, mode: str) -> tuple[tuple[Pair, ...], str]:
    return integer_pairs(_OP, "paddings", paddings), choice(
        _OP, "mode", mode, ("REFLECT", "SYMMETRIC")
    )


def _pad(input: Tensor, pads: tuple[Pair, ...], symmetric: int) -> Tensor:
    """Pads two neighboring dimensions at a time, as the rows and columns of images."""
    if not any(before or after for before, after in pads):
        return input.clone()
    padded = [dim for dim, pad in enumerate(pads) if any(pad)]
    # Over several passes, a 16-bit gradient would be rounded several times.
    dtype, input = input.dtype, pinned(widened(input) if padded[-1] - padded[0] > 1 else input)
    dim = input.ndim - 1
    while dim >= 0:
        if not any(pads[dim]):
            dim -= 1
            continue
        shape = list(sizes(input))
        first = dim - 1 if dim > 0 and any(pads[dim - 1]) else dim
        pair = [(1, (0, 0)), *zip(shape[first : dim + 1], pads[first : dim + 1], strict=True)][-2:]
        rows, columns = (
            InterpolateAxis(n, n + sum(pad), NEAREST, pad=pad[0], mirrors=1, symmetric=symmetric)
            for n, pad in pair
        )
        if input.ndim == 4 and (first, dim) in ((1, 2), (2, 3)):  # Images need no reshaping.
            input = Interpolate.call(input, rows, columns, NHWC if first == 1 else NCHW)
        else:
            outer, inner = math.prod(shape[:first]), math.prod(shape[dim + 1 :])
            images = input.reshape(outer, rows.size, columns.size, inner)
            shape[first : dim + 1] = [rows.outputs, columns.outputs][first - dim - 1 :]
            input = Interpolate.call(images, rows, columns, NHWC).view(shape)
        dim = first - 1
    return input.to(dtype)
