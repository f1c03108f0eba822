"""Keras's PReLU layer."""

import torch
import torch.nn.functional as F
from torch import Tensor

from .._arguments import Ints, integers
from .._internals import may_fuse
from ..ops._epilogue import needs_gradient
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
        alpha = self.alpha
        if may_fuse((input, alpha)) and self._is_plain_inference(input):
            return F.prelu(input.reshape(-1, input.shape[-1]), alpha.flatten()).view(input.shape)
        # torch's own has the slope alpha at zero, where Keras's has none.
        return torch.addcmul(torch.relu(input), alpha, torch.relu(-input), value=-1)

    def _is_plain_inference(self, input: Tensor) -> bool:
        if needs_gradient((input, self.alpha)):
            return False
        fits = input.dtype is self.alpha.dtype and input.ndim >= len(self.shape)
        return fits and self.alpha.numel() == self.shape[-1] == input.shape[-1]
