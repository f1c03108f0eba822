"""What the layers share whose weights are no filter."""

from collections.abc import Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.nn import Parameter

from .._arguments import FLOATS, check_tensor, copy_as_tensor, dtype_of
from ._keras import Named, initialize, parse_initializer
from ._layer import Layer

_Self = TypeVar("_Self", bound="PlainWeights")


class PlainWeights(Layer):
    """Each weight has the shape that Keras gives it, and a ``NAME_initializer``."""

    weight_names: tuple[str, ...] = ()  # In Keras's order.

    def add_weight(
        self, name: str, shape: Sequence[int] | None, initializer: Named, device: Any, dtype: Any
    ) -> None:
        """Without a shape the layer lacks that weight."""
        op, argument = type(self).__name__, f"{name}_initializer"
        setattr(self, argument, parse_initializer(op, argument, initializer))
        if shape is None:
            return self.register_parameter(name, None)
        dtype = None if dtype is None else dtype_of(op, "dtype", dtype, FLOATS)
        self.register_parameter(name, Parameter(torch.empty(shape, device=device, dtype=dtype)))
        self.weight_names += (name,)

    @torch.no_grad()
    def reset_parameters(self) -> None:
        """Draw the weights anew from the layer's initializers."""
        for name in self.weight_names:
            weight = getattr(self, name)
            initialize(getattr(self, f"{name}_initializer"), weight, weight)

    def set_weights(self: _Self, weights: Sequence[Any]) -> _Self:
        """Copy in what the Keras layer's ``get_weights()`` gives."""
        tensors = [each if isinstance(each, Tensor) else copy_as_tensor(each) for each in weights]
        own = [getattr(self, name) for name in self.weight_names]
        wanted, given = ([list(tensor.shape) for tensor in each] for each in (own, tensors))
        if wanted != given:
            raise ValueError(
                f"{type(self).__name__}: weights must have shapes {wanted}, got {given}"
            )
        for weight, tensor in zip(own, tensors, strict=True):
            weight.detach().copy_(tensor.detach())
        return self

    def check_input(self, input: Tensor, last_sizes: Sequence[int], least_rank: int = 0) -> None:
        op, rank = type(self).__name__, max(len(last_sizes), least_rank)
        if not isinstance(input, torch.fx.Proxy):
            check_tensor(op, "input", input, None, FLOATS)
            if input.ndim < rank or tuple(input.shape[-len(last_sizes) :]) != tuple(last_sizes):
                raise ValueError(
                    f"{op}: input must have at least {rank} dimensions and end in "
                    f"{list(last_sizes)}, got shape {list(input.shape)}"
                )
