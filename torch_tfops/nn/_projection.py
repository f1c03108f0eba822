"""A dense layer over several axes."""

import math

import torch
from torch import Tensor

from .._arguments import Ints, flag, integers
from ..ops._epilogue import NO_ACTIVATION
from ..ops._fusing import PRODUCT, convolve
from ._keras import Named, activate, initialize, parse_activation
from ._layer import keras_arguments
from ._plain_weights import PlainWeights

_RANKS = range(1, 9)


class Projection(PlainWeights):
    """Maps an input's last axes, of ``in_shape``, to ``out_shape``, as attention's projections do.

    ``kernel`` is ``[*in_shape, *out_shape]`` and ``bias`` is ``out_shape``, as in the
    ``EinsumDense`` layers of Keras's ``MultiHeadAttention``.

    >>> Projection([64], [4, 16])(torch.zeros(2, 10, 64)).shape
    torch.Size([2, 10, 4, 16])
    """

    kernel: Tensor
    bias: Tensor | None

    @keras_arguments(use_bias="bias")
    def __init__(
        self,
        in_shape: Ints,
        out_shape: Ints,
        activation: Named | None = None,
        *,
        bias: bool = True,
        kernel_initializer: Named = "glorot_uniform",
        bias_initializer: Named = "zeros",
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        op = "Projection"
        self.in_shape = tuple(integers(op, "in_shape", in_shape, 1, _RANKS))
        self.out_shape = tuple(integers(op, "out_shape", out_shape, 1, _RANKS))
        self.activation = parse_activation(op, activation)
        self.add_weight("kernel", self.in_shape + self.out_shape, kernel_initializer, device, dtype)
        bias_shape = self.out_shape if flag(op, "bias", bias) else None
        self.add_weight("bias", bias_shape, bias_initializer, device, dtype)
        self.reset_parameters()

    @torch.no_grad()
    def reset_parameters(self) -> None:
        """Draw the weights anew, the kernel with the fans of the matrix that it stands for."""
        matrix = self.kernel.view(math.prod(self.in_shape), -1)
        initialize(self.kernel_initializer, matrix, matrix.t())  # type: ignore[arg-type]
        if self.bias is not None:
            initialize(self.bias_initializer, self.bias, self.bias)  # type: ignore[arg-type]

    def argument(self, name: str) -> object:
        return self.bias is not None if name == "bias" else super().argument(name)

    def forward(self, input: Tensor) -> Tensor:
        self.check_input(input, self.in_shape)
        matrix = self.kernel.reshape(math.prod(self.in_shape), -1)
        bias = None if self.bias is None else self.bias.flatten()
        rows = input.flatten(-len(self.in_shape))
        if (output := convolve(rows, matrix, bias, PRODUCT, NO_ACTIVATION)) is None:
            output = torch.nn.functional.linear(rows, matrix.t(), bias)
        return activate(self.activation, output.unflatten(-1, self.out_shape))
