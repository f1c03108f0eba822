"""Keras's initializers and activations, by their names."""

import functools
import inspect
import math
from collections.abc import Callable
from typing import Any, TypeAlias

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn import init

from .._arguments import choice, copy_as_tensor
from ..ops._epilogue import LEAKY_RELU, NO_ACTIVATION, Activation
from ..ops._fusing import KINDS, narrow_softmax, silu

Named: TypeAlias = str | Callable[..., Any]

# The deviation that is left of a unit normal when it is cut off at 2.
_TRUNCATED_DEVIATION = 0.87962566103423978


def _truncated_normal(weights: Tensor, deviation: float) -> None:
    init.trunc_normal_(weights, 0, deviation, -2 * deviation, 2 * deviation)


def _scaled(scale: float, averages_fans: bool, uniform: bool, weights: Tensor) -> None:
    *taps, fan_in, fan_out = weights.shape if weights.ndim > 1 else weights.shape * 2
    fan = math.prod(taps) * ((fan_in + fan_out) / 2 if averages_fans else fan_in)
    if uniform:
        init.uniform_(weights, -(limit := math.sqrt(3 * scale / fan)), limit)
    else:
        _truncated_normal(weights, math.sqrt(scale / fan) / _TRUNCATED_DEVIATION)


def _orthogonal(weights: Tensor) -> None:
    matrix = torch.empty(weights.shape, device=weights.device).flatten(0, -2)
    weights.copy_(init.orthogonal_(matrix).view(weights.shape))


_INITIALIZERS: dict[str, Callable[[Tensor], object]] = {
    **{
        f"{name}_{shape}": functools.partial(_scaled, scale, name == "glorot", shape == "uniform")
        for name, scale in (("glorot", 1), ("he", 2), ("lecun", 1))
        for shape in ("uniform", "normal")
    },
    "variance_scaling": functools.partial(_scaled, 1, False, False),
    "orthogonal": _orthogonal,
    **dict.fromkeys(
        ["random_uniform", "uniform"], functools.partial(init.uniform_, a=-0.05, b=0.05)
    ),
    **dict.fromkeys(["random_normal", "normal"], functools.partial(init.normal_, std=0.05)),
    "truncated_normal": functools.partial(_truncated_normal, deviation=0.05),
    "zeros": init.zeros_,
    "ones": init.ones_,
}

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "elu": F.elu,
    "exponential": torch.exp,
    "gelu": F.gelu,
    **dict.fromkeys(["hard_silu", "hard_swish"], F.hardswish),
    "keras2_hard_sigmoid": lambda input: (input * 0.2 + 0.5).clamp(0, 1),
    "keras3_hard_sigmoid": lambda input: F.relu6(input + 3) / 6,
    "leaky_relu": functools.partial(F.leaky_relu, negative_slope=0.2),
    "log_softmax": functools.partial(torch.log_softmax, dim=-1),
    "mish": F.mish,
    "relu": torch.relu,
    "relu6": F.relu6,
    "selu": F.selu,
    "sigmoid": torch.sigmoid,
    **dict.fromkeys(["silu", "swish"], silu),
    "softmax": narrow_softmax,
    "softplus": F.softplus,
    "softsign": F.softsign,
    "tanh": torch.tanh,
}


# Those that the CPU's kernels apply as they store their results.
_FUSED = {
    **{name: Activation(KINDS[f]) for name, f in ACTIVATIONS.items() if f in KINDS},
    "leaky_relu": Activation(LEAKY_RELU, 0.2),
}


def as_fused(activation: Named | None) -> Activation | None:
    if activation is None:
        return NO_ACTIVATION
    return _FUSED.get(activation) if isinstance(activation, str) else None


def parse_initializer(op: str, name: str, value: Any) -> Named:
    if callable(value):
        return value  # type: ignore[no-any-return]
    # Keras also takes the classes' names, such as "HeNormal".
    classes = {known.replace("_", ""): known for known in _INITIALIZERS}
    known = classes.get(value.lower()) if isinstance(value, str) else None
    return known or choice(op, name, value, tuple(_INITIALIZERS))


def parse_activation(op: str, value: Any) -> Named | None:
    if value is None or callable(value):
        return value  # type: ignore[no-any-return]
    if isinstance(value, str) and value.lower() == "hard_sigmoid":
        raise ValueError(
            f"{op}: the activation hard_sigmoid is x / 6 + 0.5 in Keras 3 and 0.2 * x + 0.5 before "
            "it, so pass keras3_hard_sigmoid or keras2_hard_sigmoid"
        )
    name = choice(op, "activation", value, ("linear", *ACTIVATIONS))
    return None if name == "linear" else name


def activate(activation: Named | None, input: Tensor) -> Tensor:
    if activation is None:
        return input
    return (ACTIVATIONS[activation] if isinstance(activation, str) else activation)(input)


def initialize(initializer: Named, weights: Tensor, in_torch_order: Tensor) -> None:
    """Fill weights. A function of torch's gets the second, which is a view of them."""
    if isinstance(initializer, str):
        _INITIALIZERS[initializer](weights)
        return
    initializer = initializer() if isinstance(initializer, type) else initializer
    parameters = inspect.signature(initializer).parameters
    if "shape" in parameters or "dtype" in parameters:  # Keras's kind, which makes an array.
        values = initializer(tuple(weights.shape))
        weights.copy_(values if isinstance(values, Tensor) else copy_as_tensor(values))
    else:  # Some of torch's need contiguous memory.
        filled = torch.zeros_like(in_torch_order, memory_format=torch.contiguous_format)
        result = initializer(filled)
        in_torch_order.copy_(result if isinstance(result, Tensor) else filled)
