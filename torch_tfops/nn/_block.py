"""A convolution, a batch norm, a residual and an activation, in as few passes as they allow."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor
from torch.nn import Module

from .._arguments import Pair
from .._internals import is_unhooked
from ..ops._conv_layer import NO_NORM
from ..ops._epilogue import LEAKY_RELU, NO_ACTIVATION, RELU, Activation
from ..ops._fusing import activated
from ._convolution import Conv2D, DepthwiseConv2D
from ._dense import Dense
from ._keras import Named, activate, as_fused, parse_activation
from ._layer import Layer
from ._normalization import BatchNormalization

# A subclass with another `forward`, or any other module, is simply called.
_CONVOLUTIONS = Conv2D.forward, DepthwiseConv2D.forward, Dense.forward


def is_convolution(module: Module) -> bool:
    forward = type(module).forward
    return forward is _CONVOLUTIONS[0] or forward is _CONVOLUTIONS[1] or forward is _CONVOLUTIONS[2]


def is_batch_norm(module: Module) -> bool:
    return type(module).forward is BatchNormalization.forward


def fused_chain(
    input: Tensor,
    convolution: Any,
    norm: Any,
    residual: Any,
    activation: Activation,
    pads: Sequence[Pair] | None = None,
    training: bool | None = None,
    may_change: bool = False,
) -> Tensor | None:
    """All of the chain in one kernel. None if it cannot be, and then nothing has run.

    Either layer may be None. ``pads`` are zeros around the convolution's input, ``training`` is the
    norm's, and ``may_change`` says that the result may be changed in place.
    """
    if residual is not None and activation.kind > (RELU if may_change else LEAKY_RELU):
        output = fused_chain(input, convolution, norm, residual, NO_ACTIVATION, pads, training)
        return None if output is None else activated(output, activation)
    if not (isinstance(input, Tensor) and input.is_cpu):
        return None
    if norm is not None and not (is_batch_norm(norm) and is_unhooked(norm) and norm.in_channels):
        return None
    if convolution is None:
        return norm.fused(input, training, activation, residual)  # type: ignore[no-any-return]
    if not (is_convolution(convolution) and is_unhooked(convolution)):
        return None
    if convolution.activation is not None:  # It comes before all the rest.
        is_alone = norm is None and residual is None and not activation.kind
        return convolution.fused_forward(input, pads, may_change) if is_alone else None
    if (vectors := NO_NORM if norm is None else norm.frozen(input.ndim, training)) is None:
        return None
    return convolution.fused(input, activation, vectors, residual, pads, may_change)  # type: ignore[no-any-return]


class ConvBlock(Layer):
    """``activation(normalization(convolution(input)) + residual)``.

    On the CPU that is one pass over the result, forward and backward, and with the batch's own
    statistics one more. A layer that has a hook is called as usual. As with ``torch.relu``, the
    backward pass reads the result, so do not change it in place.

    Args:
        convolution: A `Conv2D`, `DepthwiseConv2D`, `Conv1D`, `Conv3D` or `Dense` with its channels
            last. Any other module works too, at its own speed.
        normalization: A `BatchNormalization`, any other module, or None.
        activation: As in `Conv2D`. Those that join the pass are ``"relu"``, ``"relu6"``,
            ``"leaky_relu"``, ``"silu"`` and ``"hard_silu"``.

    >>> block = ConvBlock(DepthwiseConv2D(8, 3, padding="same"), BatchNormalization(8), "relu6")
    >>> images = torch.zeros(2, 9, 9, 8)
    >>> block(images, residual=images).shape
    torch.Size([2, 9, 9, 8])
    """

    def __init__(
        self,
        convolution: Module,
        normalization: Module | None = None,
        activation: Named | None = None,
    ) -> None:
        super().__init__()
        given = {"convolution": convolution}
        given |= {} if normalization is None else {"normalization": normalization}
        for name, layer in given.items():
            if not isinstance(layer, Module):
                raise TypeError(f"ConvBlock: {name} must be a module, got {type(layer).__name__}")
        self.convolution, self.normalization = convolution, normalization
        self.activation = parse_activation("ConvBlock", activation)

    def forward(self, input: Tensor, residual: Tensor | None = None) -> Tensor:
        convolution, norm, own = self.convolution, self.normalization, as_fused(self.activation)
        activation = NO_ACTIVATION if own is None else own
        output = fused_chain(input, convolution, norm, residual, activation)
        if output is None:
            input = convolution(input)
            output = None if norm is None else fused_chain(input, None, norm, residual, activation)
        if output is None:
            output = input if norm is None else norm(input)
            return activate(self.activation, output if residual is None else output + residual)
        return activate(self.activation, output) if own is None else output
