"""TensorFlow's distributions, drawn from torch's generator or from one that is given.

Every function that draws has "rand" in its name, by which written-out source keeps their order.
"""

import math
import zlib
from collections.abc import Sequence

import torch
from torch import Generator, Tensor

__all__ = [
    "key_and_counter",
    "random_binomial",
    "random_bits",
    "random_categories",
    "random_gamma",
    "random_generator",
    "random_integers",
    "random_poisson",
    "random_shuffle",
    "random_truncated_normal",
    "random_truncated_normal_between",
]

_LOW_HALF = 2**32 - 1


def random_generator(key: Tensor, counter: Tensor) -> Generator:
    """For a stateless op, whose numbers depend on nothing else."""
    # The CPU's generator uses only 32 bits of its seed.
    seed = zlib.crc32(repr([key.tolist(), counter.tolist()]).encode())
    return Generator(key.device).manual_seed(seed)


def random_integers(
    shape: Sequence[int], low: Tensor, high: Tensor, generator: Generator | None = None
) -> Tensor:
    """From ``low`` to below ``high``, in their dtype."""
    if math.prod(shape) == 0:
        return low.new_empty(shape)
    return torch.randint(
        int(low), int(high), list(shape), generator=generator, dtype=low.dtype, device=low.device
    )


def random_bits(
    shape: Sequence[int],
    dtype: torch.dtype,
    device: torch.device,
    generator: Generator | None = None,
) -> Tensor:
    """Over the whole range of an integer dtype."""
    words = torch.empty(shape, dtype=torch.int64, device=device)
    return words.random_(-(2**63), None, generator=generator).to(dtype)


def _between(
    shape: Sequence[int], low: Tensor, high: Tensor, generator: Generator | None = None
) -> Tensor:
    """Standard normal numbers between float64 bounds, by inverting the distribution function."""
    # That function is precise only in the lower tail, so an upper one is mirrored.
    sign = torch.where(low > 0, -1, 1)
    start, stop = (torch.erfc(-sign * end / math.sqrt(2)) / 2 for end in (low, high))
    uniform = torch.rand(shape, generator=generator, dtype=low.dtype, device=low.device)
    normal: Tensor = sign * torch.special.ndtri(start + (stop - start) * uniform)
    # Beyond 38 deviations it underflows, and all the mass is at the nearer bound.
    return normal.where(normal.isfinite(), low.where(low > 0, high)).clamp(low, high)


def random_truncated_normal(
    shape: Sequence[int],
    *,
    dtype: torch.dtype,
    device: torch.device,
    generator: Generator | None = None,
) -> Tensor:
    """Standard normal numbers that lie within two deviations."""
    bound = torch.full((), 2, dtype=torch.float64, device=device)
    return _between(shape, -bound, bound, generator).to(dtype)


def random_truncated_normal_between(shape: Sequence[int], *parameters: Tensor) -> Tensor:
    """From means, deviations, and lower and upper bounds, which lie along the first axis."""
    columns = (x.detach().double().view(-1, *[1] * (len(shape) - 1)) for x in parameters)
    mean, deviation, low, high = columns
    standard = _between(shape, (low - mean) / deviation, (high - mean) / deviation)
    return (mean + deviation * standard).to(parameters[0].dtype)


def random_categories(
    logits: Tensor, count: int, dtype: torch.dtype, generator: Generator | None = None
) -> Tensor:
    """TensorFlow's Multinomial. A logit that is not finite is never drawn."""
    if count == 0 or logits.shape[0] == 0:
        return logits.new_empty(logits.shape[0], count, dtype=dtype)
    logits = logits.detach().double()
    chances = logits.where(logits.isfinite(), torch.finfo(logits.dtype).min).softmax(-1)
    return chances.multinomial(count, replacement=True, generator=generator).to(dtype)


def random_shuffle(input: Tensor, generator: Generator | None = None) -> Tensor:
    """Along the first axis."""
    if not input.ndim:
        return input.detach()
    return input.detach()[torch.randperm(input.shape[0], generator=generator, device=input.device)]


def _spread(parameter: Tensor, shape: Sequence[int], each: bool) -> Tensor:
    return parameter.double().expand([*shape, *parameter.shape] if each else shape)


def random_gamma(
    shape: Sequence[int], alpha: Tensor, each: bool, generator: Generator | None = None
) -> Tensor:
    """With ``each``, the shape is that of the draws for each alpha, and not of the result."""
    gamma = torch.distributions.Gamma(_spread(alpha, shape, each), 1, validate_args=False)
    if generator is None:
        return gamma.rsample().to(alpha.dtype)
    # A distribution takes no generator, so torch's own stands in for it meanwhile.
    device = alpha.device
    own = torch.cuda.default_generators[device.index] if alpha.is_cuda else torch.default_generator
    state = own.get_state()
    try:
        own.set_state(generator.get_state())
        return gamma.rsample().to(alpha.dtype)
    finally:
        own.set_state(state)


def random_poisson(
    shape: Sequence[int],
    rate: Tensor,
    each: bool,
    dtype: torch.dtype,
    generator: Generator | None = None,
) -> Tensor:
    """``each`` is as in `random_gamma`."""
    return torch.poisson(_spread(rate.detach(), shape, each), generator).to(dtype)


def random_binomial(
    shape: Sequence[int],
    counts: Tensor,
    chances: Tensor,
    dtype: torch.dtype,
    generator: Generator | None = None,
) -> Tensor:
    counts, chances = (_spread(x.detach(), shape, each=False) for x in (counts, chances))
    return torch.binomial(counts, chances, generator).to(dtype)


def key_and_counter(seed: Tensor) -> tuple[Tensor, Tensor]:
    """StatelessRandomGetKeyCounter: the seed, scrambled by Philox 4x32-10 with a fixed key."""
    a, b, c, d = (number >> bits & _LOW_HALF for number in seed.long() for bits in (0, 32))
    for step in range(10):
        keys = 0x3EC8F720 + step * 0x9E3779B9, 0x02461E29 + step * 0xBB67AE85
        first, second = a * 0xD2511F53, c * 0xCD9E8D57
        words = second >> 32 ^ b ^ keys[0], second, first >> 32 ^ d ^ keys[1], first
        a, b, c, d = (word & _LOW_HALF for word in words)
    key, counter = (a | b << 32)[None], torch.stack([torch.zeros_like(c), c | d << 32])
    return key.to(torch.uint64), counter.to(torch.uint64)
