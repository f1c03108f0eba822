"""Keras's regularizers."""

import operator
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module

__all__ = ["ActivityPenalty", "regularization_loss"]


def _penalty(tensor: Tensor, l1: float, l2: float) -> Tensor:
    terms = [l1 * tensor.abs().sum()] if l1 else []
    terms += [l2 * tensor.square().sum()] if l2 else []
    return sum(terms, tensor.new_zeros(()))


class ActivityPenalty(Module):
    """Hands its input on, and keeps as ``loss`` the penalty on the last one."""

    loss: Tensor | None = None

    def __init__(self, l1: float = 0.0, l2: float = 0.0, per_item: bool = True) -> None:
        super().__init__()
        self.l1, self.l2, self.per_item = l1, l2, per_item

    def forward(self, input: Tensor) -> Tensor:
        if isinstance(input, Tensor) and not torch.compiler.is_exporting():
            count = max(input.shape[0], 1) if self.per_item and input.ndim else 1
            self.loss = _penalty(input, self.l1, self.l2) / count
        return input

    def __getstate__(self) -> dict[str, Any]:
        """A tensor with a history cannot be copied."""
        return {name: value for name, value in vars(self).items() if name != "loss"}


def regularization_loss(
    model: Module, penalties: Mapping[str, Sequence[float]], unknown: Sequence[str] = ()
) -> Tensor:
    """``penalties`` has the L1 and the L2 factor by the weight's key."""
    if unknown:
        raise NotImplementedError(f"these penalties are not ported: {', '.join(unknown)}")
    terms = [_penalty(operator.attrgetter(key)(model), *pair) for key, pair in penalties.items()]
    activities = (module for module in model.modules() if isinstance(module, ActivityPenalty))
    terms += [module.loss for module in activities if module.loss is not None]
    return sum(terms[1:], terms[0]) if terms else getattr(model, "floats", torch.empty(0)).sum()
