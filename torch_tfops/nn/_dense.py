"""Keras's fully connected layer."""

import torch
from torch import Tensor
from torch.fx import Proxy
from torch.nn import Parameter

from .._arguments import FLOATS, check_same_device, check_tensor, integer
from ..ops._fusing import PRODUCT, Window
from ..ops._weights import autocast
from ._keras import Named
from ._layer import keras_arguments
from ._weighted import Weighted


class Dense(Weighted):
    """``activation(input @ kernel + bias)``, on the last axis of an input of any rank.

    ``kernel`` is ``[in_channels, units]``. The other arguments are those of `Conv2D`, and Keras's
    work too: without ``in_channels``, the first input settles it.

    >>> Dense(8, 3)(torch.zeros(2, 5, 8)).shape
    torch.Size([2, 5, 3])
    >>> Dense(3, "relu")
    Dense(in_channels=None, units=3, activation='relu')
    """

    depth_arguments = ("in_channels", "units")
    kernel_name = "kernel"
    spatial_rank = 0
    kernel_size = ()

    kernel: Parameter

    @keras_arguments(2, use_bias="bias")
    def __init__(
        self,
        in_channels: int | None,
        units: int,
        activation: Named | None = None,
        *,
        bias: bool = True,
        kernel_initializer: Named = "glorot_uniform",
        bias_initializer: Named = "zeros",
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        self.in_channels = self.optional_count("in_channels", in_channels)
        self.units = integer("Dense", "units", units, 1)
        self.add_weights(bias, activation, kernel_initializer, bias_initializer, device, dtype)

    def depths(self, in_channels: int) -> tuple[int, int, int]:
        return in_channels, self.units, self.units

    def window(self) -> Window:
        return PRODUCT

    def forward(self, input: Tensor) -> Tensor:
        if not isinstance(input, Proxy):
            check_tensor("Dense", "input", input, None, FLOATS)
            if self.in_channels is None and input.ndim:
                self._build(int(input.shape[-1]))
            if not input.ndim or input.shape[-1] != self.in_channels:
                raise ValueError(
                    f"Dense: input must have {self.in_channels or 'some'} channels (in_channels) "
                    f"in its last axis, got shape {list(input.shape)}"
                )
            check_same_device("Dense", "input", input, "the layer", self.kernel)
            if input.dtype != self.kernel.dtype:
                given, own, _ = autocast(input.new_empty(0), self.kernel.new_empty(0), None)
                if given.dtype != own.dtype:
                    raise TypeError(f"Dense: input is {input.dtype}, but the layer is {own.dtype}")
        if (output := self.fused_forward(input)) is not None:
            return output
        return self.activated(torch.nn.functional.linear(input, self.kernel.t(), self.bias))
