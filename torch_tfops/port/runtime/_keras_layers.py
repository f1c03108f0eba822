"""What Keras's layers do where neither torch nor ``torch_tfops.nn`` has the same."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module, Parameter

__all__ = [
    "SuppliedFunction",
    "gaussian_dropout",
    "masked_batch_norm",
    "only_in_evaluation",
    "random_noise",
    "row_dropout",
    "shaped_alpha_dropout",
    "shaped_dropout",
    "unfold_steps",
]

_SELU_LIMIT = -1.7580993408473766  # What SELU tends to for negative inputs.


class SuppliedFunction(Module):
    """A user's function in the place of a layer. It takes that layer's weights after its inputs."""

    function: Callable[..., Any]

    def __init__(
        self, function: Callable[..., Any], weights: dict[str, Tensor], takes_mode: bool = False
    ) -> None:
        super().__init__()
        self.takes_mode = takes_mode  # As the keyword ``training``.
        self.function, self.weight_names = function, list(weights)
        for name, tensor in weights.items():
            self.register_parameter(name, Parameter(tensor, tensor.is_floating_point()))

    def forward(self, *inputs: Any, **keywords: Any) -> Any:
        weights = [getattr(self, name) for name in self.weight_names]
        mode = {"training": self.training} if self.takes_mode else {}
        return self.function(*inputs, *weights, **mode | keywords)


def _kept(input: Tensor, rate: float, shape: Sequence[int | None] | None) -> Tensor:
    sizes = [None] * input.ndim if shape is None else shape
    own = input.shape[input.ndim - len(sizes) :]
    drawn = [n if size is None else size for size, n in zip(sizes, own, strict=True)]
    return torch.rand(drawn, device=input.device) >= rate


def shaped_dropout(
    input: Tensor, rate: float, shape: Sequence[int | None], *, training: bool
) -> Tensor:
    """Dropout whose draws have this shape, with None for the input's size, and are broadcast."""
    if not training:
        return input
    return (input / (1 - rate if rate < 1 else 1)).where(_kept(input, rate, shape), 0)


def shaped_alpha_dropout(
    input: Tensor, rate: float, shape: Sequence[int | None] | None, *, training: bool
) -> Tensor:
    """The same for the dropout that keeps the mean and the variance after SELU."""
    if not training:
        return input
    scale: float = ((1 - rate) * (1 + rate * _SELU_LIMIT**2)) ** -0.5
    return scale * (input.where(_kept(input, rate, shape), _SELU_LIMIT) - _SELU_LIMIT * rate)


def row_dropout(
    rows: Tensor, indices: Tensor, count: int, rate: float, *, training: bool
) -> Tensor:
    """Keras 1's dropout of an embedding: each of the table's rows is dropped wherever it occurs."""
    if not training:
        return rows
    return rows * torch.dropout(rows.new_ones(count, 1), rate, True)[indices.long()]


def gaussian_dropout(input: Tensor, rate: float, *, training: bool) -> Tensor:
    deviation: float = (rate / (1 - rate)) ** 0.5
    return input * (1 + deviation * torch.randn_like(input)) if training else input


def random_noise(input: Tensor, deviation: float, *, training: bool) -> Tensor:
    return input + deviation * torch.randn_like(input) if training else input


def only_in_evaluation(input: Tensor, layer: str, *, training: bool) -> Tensor:
    """For a layer that does nothing in evaluation, and whose training is not ported."""
    if training:
        raise NotImplementedError(
            f"what {layer} does in training is not ported: replace it through custom_layers="
        )
    return input


def masked_batch_norm(
    input: Tensor,
    mask: Tensor,
    moving_mean: Tensor,
    moving_variance: Tensor,
    *,
    momentum: float,
    epsilon: float,
    training: bool,
) -> Tensor:
    """Normalizes the last axis. In training the statistics leave out what the mask does."""
    mean, variance = moving_mean, moving_variance
    if training:
        rows, kept = input.flatten(0, -2), mask.reshape(-1, 1)
        count = kept.sum().clamp(min=1)
        mean = rows.where(kept, 0).sum(0) / count
        variance = (rows - mean).where(kept, 0).square().sum(0) / count
        moving_mean.lerp_(mean.detach(), 1 - momentum)
        moving_variance.lerp_(variance.detach(), 1 - momentum)
    return (input - mean) * (variance + epsilon).rsqrt()


def unfold_steps(input: Tensor, like: Tensor) -> Tensor:
    """Splits the first axis into the batch and the steps that ``like`` has."""
    return torch.unflatten(input, 0, like.shape[:2])
