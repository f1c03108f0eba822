"""Complex numbers and Fourier transforms. A model in 16 bits computes them in 32."""

from collections.abc import Sequence

import torch
from torch import Tensor

__all__ = ["as_complex", "complex_of", "fft"]


def _at_least_single(input: Tensor) -> Tensor:
    return input.to(torch.promote_types(input.dtype, torch.float32))


def complex_of(real: Tensor, imaginary: Tensor) -> Tensor:
    return torch.complex(_at_least_single(real), _at_least_single(imaginary))


def as_complex(input: Tensor, like: torch.dtype) -> Tensor:
    """As complex numbers whose parts have the precision of that dtype."""
    return input.to(torch.promote_types(like, torch.complex64))


def fft(kind: str, input: Tensor, rank: int, lengths: Sequence[int] | None = None) -> Tensor:
    """``kind`` is "fft", "ifft", "rfft" or "irfft", along the last ``rank`` axes."""
    transform, axes = getattr(torch.fft, f"{kind}n"), list(range(-rank, 0))
    input = _at_least_single(input)
    if input.shape[:-rank].numel() == 0:  # torch refuses an empty batch, so it gets one signal.
        signals = input.flatten(0, -rank - 1)
        one = transform(
            torch.cat([signals, signals.new_zeros(1, *signals.shape[1:])]), lengths, axes
        )
        empty: Tensor = one[:0].reshape(*input.shape[:-rank], *one.shape[1:])
        return empty
    result: Tensor = transform(input, lengths, axes)
    return result
