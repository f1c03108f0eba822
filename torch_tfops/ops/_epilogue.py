"""What may follow a convolution or a norm in the same pass: a residual, and then an activation."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.compiler import is_compiling

from .._eager import gradients_by_recomputing
from .._function import NativeFunction
from .._internals import is_transformed, kernel_of
from .._library import LIBRARY

# As in csrc/cpu/layer_jobs.h. Up to LEAKY_RELU they are made of straight lines.
LINEAR, RELU, RELU6, LEAKY_RELU, SILU, HARD_SWISH = range(6)
# The gradients that a backward op is asked for, as in csrc/ops/cpu/channels.h.
INPUT, RESIDUAL, FILTER, BIAS, GAMMA, BETA = (1 << index for index in range(6))

ACTIVATION = "int activation, float slope"

FUNCTIONS: dict[int, Callable[[Tensor], Tensor]] = {
    RELU: torch.relu,
    RELU6: F.relu6,
    SILU: F.silu,
    HARD_SWISH: F.hardswish,
}


class Activation(NamedTuple):
    kind: int = LINEAR
    slope: float = 0.0  # Positive, for LEAKY_RELU.

    def apply(self, input: Tensor) -> Tensor:
        if self.kind == LEAKY_RELU:
            return F.leaky_relu(input, self.slope)
        return FUNCTIONS[self.kind](input) if self.kind else input


NO_ACTIVATION = Activation()


def _through_lines(grad: Tensor, kept: Tensor, activation: Activation) -> Tensor:
    """``kept`` is the activation's argument or its result."""
    is_flat = (kept <= 0) | (kept >= 6) if activation.kind == RELU6 else kept <= 0
    return torch.where(is_flat, grad * activation.slope if activation.slope else 0, grad)


def needs_gradient(tensors: Sequence[Tensor | None]) -> bool:
    if torch.is_grad_enabled():
        for tensor in tensors:
            if tensor is not None and tensor.requires_grad:
                return True
    return False


def bare_op(schema: str, fake: Callable[..., Any]) -> Callable[..., Any]:
    """A native op that autograd does not see, so that a call runs no Python on its way."""
    name = LIBRARY.define(schema, tags=(torch.Tag.pt2_compliant_tag,))
    op = getattr(torch.ops.torch_tfops, name).default
    torch.library.register_fake(op, fake, lib=LIBRARY)
    LIBRARY.impl(name, torch.library.fallthrough_kernel, "Autograd")
    kernel = kernel_of(op)
    return lambda *args: op(*args) if is_compiling() else kernel(*args)


class EpilogueFunction(NativeFunction):
    """The derivatives of a `bare_op`, its ``kernel``, for the calls that `may_fuse` allows.

    It takes an input, a residual and weights. Its settings are an epsilon, the activation,
    and more.
    """

    bits: Sequence[int]  # For the leading tensors, which are those that may need a gradient.

    @classmethod
    def forward(cls, ctx: Any, *args: Any) -> Any:
        assert cls.kernel
        cls.save(ctx, args, output := cls.kernel(*args))
        return output

    @classmethod
    def recorder(cls) -> Callable[..., Any]:
        """Runs the op and records it. torch.compile cannot trace a Function's attributes."""
        op, differentiate = cls.op, cls.differentiate
        return lambda *args: op(*args) if is_compiling() else differentiate(*args)

    @classmethod
    def composed(cls, *args: Any) -> Tensor:
        """Of other ops, without the residual and the activation."""
        raise NotImplementedError

    @classmethod
    def native_gradients(
        cls, grad: Tensor, kept: Tensor | None, tensors: Sequence[Any], settings: Any, wanted: int
    ) -> Sequence[Tensor]:
        raise NotImplementedError

    @classmethod
    def keep(cls, ctx: Any, args: tuple[Any, ...], kept: Tensor | None) -> None:
        ctx.save_for_backward(kept, args[0], *args[2 : cls.tensors])
        ctx.settings = args[cls.tensors :]

    @classmethod
    def backward(cls, ctx: Any, grad: Tensor | None, *_: Any) -> tuple[Any, ...]:
        needs, settings = ctx.needs_input_grad, ctx.settings
        gradients: list[Tensor | None] = [None] * len(needs)
        if grad is None:
            return tuple(gradients)
        kept, *tensors = ctx.saved_tensors
        if torch.is_grad_enabled() or is_transformed():
            of_tensors = cls._differentiable_gradients(grad, kept, tensors, settings, needs)
            return *of_tensors, *[None] * len(settings)
        places = [index for index in range(len(cls.bits)) if needs[index]]
        if needs[1] and settings[1] == LINEAR:
            gradients[1] = grad
            places.remove(1)
        if wanted := sum([cls.bits[index] for index in places]):
            found = cls.native_gradients(grad, kept, tensors, settings, wanted)
            for index, gradient in zip(places, found, strict=True):
                gradients[index] = gradient
        return tuple(gradients)

    @classmethod
    def _differentiable_gradients(
        cls, grad: Tensor, kept: Tensor | None, tensors: Any, settings: Any, needs: Sequence[bool]
    ) -> list[Tensor | None]:
        """The residual was not saved, so it comes only before activations of straight lines."""
        activation = Activation(*settings[1:3])
        if kept is not None and activation.kind <= LEAKY_RELU:
            grad, activation = _through_lines(grad, kept, activation), NO_ACTIVATION
        of_input, *of_weights = gradients_by_recomputing(
            lambda *inputs: activation.apply(cls.composed(*inputs, *settings)),
            tensors,
            grad,
            [needs[0], *needs[2 : cls.tensors]],
        )
        return [of_input, grad if needs[1] else None, *of_weights]
