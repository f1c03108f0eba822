"""Keras's norms that take their statistics from one item of the batch."""

from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_compiling

from .._arguments import flag, integer, real
from .._internals import may_fuse
from ..ops._epilogue import NO_ACTIVATION
from ..ops._fusing import normalize
from ._keras import Named
from ._layer import keras_arguments
from ._plain_weights import PlainWeights

_LARGE_IMAGE = 1 << 14  # In values. Smaller ones do not repay a call each.


class _Normalization(PlainWeights):
    gamma: Tensor | None
    beta: Tensor | None

    def set_up(
        self, in_channels: int, epsilon: float, center: bool, scale: bool, *rest: Any
    ) -> None:
        op, (beta_initializer, gamma_initializer, *place) = type(self).__name__, rest
        self.in_channels = integer(op, "in_channels", in_channels, 1)
        self.epsilon = real(op, "epsilon", epsilon)
        if not self.epsilon >= 0:
            raise ValueError(f"{op}: epsilon must be at least 0, got {epsilon}")
        self.center, self.scale = flag(op, "center", center), flag(op, "scale", scale)
        shape = (self.in_channels,)
        self.add_weight("gamma", shape if self.scale else None, gamma_initializer, *place)
        self.add_weight("beta", shape if self.center else None, beta_initializer, *place)
        self.reset_parameters()


class LayerNormalization(_Normalization):
    """Normalize over the last axis, which has ``in_channels``, as Keras's layer does.

    >>> LayerNormalization(2)(torch.tensor([[1.0, 5.0]])).detach()
    tensor([[-0.9999,  0.9999]])
    """

    @keras_arguments()
    def __init__(
        self,
        in_channels: int,
        *,
        epsilon: float = 1e-3,
        center: bool = True,
        scale: bool = True,
        beta_initializer: Named = "zeros",
        gamma_initializer: Named = "ones",
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        initializers = beta_initializer, gamma_initializer
        self.set_up(in_channels, epsilon, center, scale, *initializers, device, dtype)

    def forward(self, input: Tensor) -> Tensor:
        shape = (self.in_channels,)
        self.check_input(input, shape)
        return torch.nn.functional.layer_norm(input, shape, self.gamma, self.beta, self.epsilon)


class GroupNormalization(_Normalization):
    """Normalize each group of channels over all axes but the first, as Keras's layer does.

    The channels are last. With ``groups=-1`` each is a group, which is instance normalization.

    >>> GroupNormalization(8, groups=2)(torch.rand(1, 5, 5, 8)).shape
    torch.Size([1, 5, 5, 8])
    """

    @keras_arguments()
    def __init__(
        self,
        in_channels: int,
        *,
        groups: int = 32,
        epsilon: float = 1e-3,
        center: bool = True,
        scale: bool = True,
        beta_initializer: Named = "zeros",
        gamma_initializer: Named = "ones",
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        op, initializers = "GroupNormalization", (beta_initializer, gamma_initializer)
        self.set_up(in_channels, epsilon, center, scale, *initializers, device, dtype)
        groups = integer(op, "groups", groups, -1)
        self.groups = self.in_channels if groups == -1 else groups
        if not self.groups or self.in_channels % self.groups:
            raise ValueError(f"{op}: groups must divide in_channels, {in_channels}, got {groups}")

    def _image_by_image(self, input: Tensor) -> Tensor | None:
        """Instance normalization is each image's batch normalization, which has a CPU kernel."""
        if self.groups != self.in_channels or not may_fuse((input,)) or is_compiling():
            return None
        if input.numel() < _LARGE_IMAGE * max(len(input), 1):
            return None
        vectors, outputs = (self.gamma, self.beta, None, None), []
        for image in input.split(1) if len(input) > 1 else [input]:
            if (found := normalize(image, vectors, self.epsilon, True, NO_ACTIVATION)) is None:
                return None
            outputs.append(found[0])
        return torch.cat(outputs) if len(outputs) > 1 else outputs[0]

    def forward(self, input: Tensor) -> Tensor:
        self.check_input(input, (self.in_channels,), least_rank=2)
        if (output := self._image_by_image(input)) is not None:
            return output
        # torch's channels-last kernel subtracts two sums, which loses a small variance.
        groups = self.groups, self.in_channels // self.groups
        rows = input.unsqueeze(1).flatten(1, -2).unflatten(-1, groups)
        wide = rows.to(torch.promote_types(rows.dtype, torch.float32))
        centered: Tensor = wide - wide.mean((1, 3), keepdim=True)
        factor = (centered.square().mean((1, 3), keepdim=True) + self.epsilon).rsqrt()
        output = centered * (factor if self.gamma is None else factor * self.gamma.view(groups))
        output = output if self.beta is None else output + self.beta.view(groups)
        return output.to(input.dtype).reshape(input.shape)
