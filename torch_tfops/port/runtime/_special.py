"""Special functions for which torch lacks a kernel, or a derivative that TensorFlow has."""

from typing import Any

import torch
from torch import Tensor

__all__ = ["betainc", "igamma", "polygamma", "special", "zeta"]

_MOST_TERMS = 10_000  # Of a continued fraction. It needs about the root of its larger parameter.
_TINY = 1e-300


class _WithSlope(torch.autograd.Function):
    """The value, which depends on the input with that slope besides what it already depends on."""

    @staticmethod
    def forward(value: Tensor, input: Tensor, slope: Tensor) -> Tensor:
        return value.clone()

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        ctx.save_for_backward(inputs[2])

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> Any:
        return grads[0], grads[0] * ctx.saved_tensors[0], None


_with_slope: Any = _WithSlope.apply


def special(name: str, *inputs: Tensor) -> Tensor:
    """That function of ``torch.special``, which lacks some of them in 16 bits."""
    wide = (x.to(torch.promote_types(x.dtype, torch.float32)) for x in inputs)
    result: Tensor = getattr(torch.special, name)(*wide)
    return result.to(inputs[0].dtype)


def igamma(a: Tensor, x: Tensor, upper: bool = False) -> Tensor:
    """The regularized incomplete gamma function."""
    function, dtype = torch.igammac if upper else torch.igamma, x.dtype
    a, x = torch.broadcast_tensors(a.double(), x.double())
    value = function(a.detach(), x).where(a > 0, torch.nan)
    if a.requires_grad:
        with torch.no_grad():  # A central difference of fourth order.
            step = torch.minimum(a, a.sqrt()) / 100
            near, far = (function(a + h, x) - function(a - h, x) for h in (step, 2 * step))
        value = _with_slope(value, a, (8 * near - far) / (12 * step))
    return (value if upper else value.where(x != 0, 0)).to(dtype)


def _is_pole(x: Tensor) -> Tensor:
    return (x <= 0) & (x == x.floor())


def zeta(power: Tensor, x: Tensor) -> Tensor:
    """Hurwitz's. The power has no gradient. A pole gives NaN unless both its sides are positive."""
    value = special("zeta", power.detach(), x)
    return value.masked_fill(_is_pole(x) & (power > 1) & (power % 2 != 0), torch.nan)


def polygamma(order: Tensor, x: Tensor) -> Tensor:
    """The order has no gradient, and gives NaN unless it is a whole number from 0 on."""
    dtype, order, x = x.dtype, order.detach().double(), x.double()
    n = order.clamp(min=1)
    higher = (2 * (n % 2) - 1) * (n + 1).lgamma().exp() * zeta(n + 1, x)
    value = torch.where(order == 0, x.digamma().masked_fill(_is_pole(x), torch.nan), higher)
    return value.where((order >= 0) & (order == order.floor()), torch.nan).to(dtype)


def _beta_fraction(a: Tensor, b: Tensor, x: Tensor) -> Tensor:
    """The continued fraction 8.17.22 of the DLMF, by Lentz's method."""
    value, above, below = torch.ones_like(x), torch.ones_like(x), torch.zeros_like(x)
    for term in range(1, _MOST_TERMS):
        m = term // 2
        factor = -(a + m) * (a + b + m) if term % 2 else m * (b - m)
        factor = factor * x / ((a + term - 1) * (a + term))
        above, below = (y.where(y != 0, _TINY) for y in (1 + factor / above, 1 + factor * below))
        below = 1 / below
        value = value * above * below
        if term % 16 == 0 and not ((above * below - 1).abs() > 1e-15).any():
            break
    return value


def betainc(a: Tensor, b: Tensor, x: Tensor) -> Tensor:
    """The regularized incomplete beta function. As in TensorFlow, only ``x`` has a gradient."""
    dtype = x.dtype
    a, b, x = torch.broadcast_tensors(a.detach().double(), b.detach().double(), x.double())
    log_beta = a.lgamma() + b.lgamma() - (a + b).lgamma()
    with torch.no_grad():
        front = (a * x.log() + b * (-x).log1p() - log_beta).exp()
        is_low = x < (a + 1) / (a + b + 2)  # The fraction converges there. The rest is its mirror.
        p, q, y = a.where(is_low, b), b.where(is_low, a), x.where(is_low, 1 - x)
        tail = front / (p * _beta_fraction(p, q, y))
        value = tail.where(is_low, 1 - tail).masked_fill(a == 0, 1).masked_fill(b == 0, 0)
        value = value.masked_fill((a < 0) | (b < 0) | (a + b == 0) | (x < 0) | (x > 1), torch.nan)
    density = (torch.xlogy(a - 1, x) + torch.special.xlog1py(b - 1, -x) - log_beta).exp()
    result: Tensor = _with_slope(value, x, density)
    return result.to(dtype)
