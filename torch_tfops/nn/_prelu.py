"""Keras's PReLU layer."""

import torch
from torch import Tensor

from .._arguments import Ints, integers
from ._keras import Named
from ._layer import keras_arguments
from ._plain_weights import PlainWeights


class PReLU(PlainWeights):
    """``relu(input) - alpha * relu(-input)``.

    ``alpha`` has ``shape``, and is broadcast against the input's last axes. Keras's
    ``shared_axes=[1, 2]`` on images is ``(1, 1, channels)``.

    >>> PReLU([2], "ones")(torch.tensor([[-3.0, 4.0]])).detach()
    tensor([[-3.,  4.]])
    """

    alpha: Tensor

    @keras_arguments()
    def __init__(
        self,
        shape: Ints,
        alpha_initializer: Named = "zeros",
        *,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        self.shape = tuple(integers("PReLU", "shape", shape, 1, range(1, 9)))
        self.add_weight("alpha", self.shape, alpha_initializer, device, dtype)
        self.reset_parameters()

    def forward(self, input: Tensor) -> Tensor:
        # torch's own has the slope alpha at zero, where Keras's has none.
        return torch.relu(input) - self.alpha * torch.relu(-input)
