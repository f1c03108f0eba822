"""A convolution with its bias, a frozen norm, a residual and an activation, as one CPU kernel."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .._layout import NHWC
from .._window import WindowAxis, unit_axis
from ._convolve import plan_for
from ._correlation import DEPTHWISE, TORCH, Methods, conv_layer_backward, flattened, methods_for
from ._epilogue import (
    ACTIVATION,
    BETA,
    BIAS,
    FILTER,
    GAMMA,
    INPUT,
    LEAKY_RELU,
    RELU,
    RESIDUAL,
    Activation,
    EpilogueFunction,
    bare_op,
)
from ._norm_layer import normalized

_ARGUMENTS = (
    "Tensor input, Tensor? residual, Tensor filter, Tensor? bias, Tensor? gamma, Tensor? beta, "
    f"Tensor? mean, Tensor? variance, float epsilon, {ACTIVATION}, int[] axes, int method, "
    "int input_method, int filter_method"
)
_FIELDS = len(WindowAxis._fields)

NO_NORM = None, None, None, None, 0.0  # Gamma, beta, mean, variance and epsilon.


def _unflattened(fields: Sequence[int]) -> list[WindowAxis]:
    return [WindowAxis(*fields[i : i + _FIELDS]) for i in range(0, len(fields), _FIELDS)]


def _result_shape(input: Tensor, filter: Tensor, fields: Sequence[int], method: int) -> list[int]:
    lengths = [axis.outputs for axis in _unflattened(fields)]
    depth = filter.shape[-2 if method == DEPTHWISE else -1]
    return [*input.shape[: -1 - len(lengths)], *lengths, depth]


def _result_like(input: Tensor, residual: Tensor | None, filter: Tensor, *rest: Any) -> Any:
    return input.new_empty(_result_shape(input, filter, *rest[-4:-2]))


def _results_like(input: Tensor, residual: Tensor | None, filter: Tensor, *rest: Any) -> Any:
    return tuple(_result_like(input, residual, filter, *rest) for _ in range(2))


_conv_layer = bare_op(f"conv_layer({_ARGUMENTS}) -> Tensor", _result_like)
_conv_layer_keeping = bare_op(
    f"conv_layer_keeping({_ARGUMENTS}) -> (Tensor, Tensor)", _results_like
)


class ConvLayer(EpilogueFunction):
    schema = f"recorded_conv_layer({_ARGUMENTS}) -> Tensor"
    kernel, fake = staticmethod(_conv_layer), staticmethod(_result_like)
    bits = INPUT, RESIDUAL, FILTER, BIAS, GAMMA, BETA

    @classmethod
    def save(cls, ctx: Any, args: tuple[Any, ...], output: Any) -> None:
        cls.keep(ctx, args, output if args[9] else None)

    @classmethod
    def composed(cls, *args: Any) -> Tensor:
        input, filter, bias, *vectors, epsilon = args[:8]
        axes, groups = _unflattened(args[10]), filter.shape[-2] if args[11] == DEPTHWISE else 1
        if not axes:
            output = torch.nn.functional.linear(input, filter.t(), bias)
        else:
            shape = _result_shape(input, filter, *args[10:12])
            filter = filter if groups == 1 else filter.transpose(-1, -2)
            if len(axes) == 1:
                input, filter, axes = input.unsqueeze(1), filter[None], [unit_axis(1), *axes]
            plan = plan_for(axes, False, filter.shape[-2], groups, NHWC)
            output = plan.run(input, filter, bias).view(shape)
        return normalized(output, *vectors, epsilon)  # type: ignore[call-arg]

    @classmethod
    def native_gradients(
        cls, grad: Tensor, kept: Tensor | None, tensors: Sequence[Any], settings: Any, wanted: int
    ) -> Sequence[Tensor]:
        operands = grad, kept, *tensors[:4], *tensors[5:]  # All but beta.
        return conv_layer_backward(*operands, *settings[:4], *settings[5:], wanted)  # type: ignore[no-any-return]


class ConvLayerKeeping(ConvLayer):
    """It also gives the activation's argument, which its gradient reads instead of the result."""

    schema = f"recorded_conv_layer_keeping({_ARGUMENTS}) -> (Tensor, Tensor)"
    kernel, fake = staticmethod(_conv_layer_keeping), staticmethod(_results_like)

    @classmethod
    def save(cls, ctx: Any, args: tuple[Any, ...], output: Any) -> None:
        ctx.mark_non_differentiable(output[1])
        ctx.set_materialize_grads(False)
        cls.keep(ctx, args, output[1])


_record, _record_keeping = ConvLayer.recorder(), ConvLayerKeeping.recorder()


class Geometry(NamedTuple):
    fields: Sequence[int]
    shape: tuple[int, ...]  # The result's, without the batch.
    methods: Methods


def geometry_for(
    axes: Sequence[WindowAxis], count: int, depth: int, out_depth: int, is_depthwise: bool
) -> Geometry | None:
    """None if there is no native method."""
    groups = depth if is_depthwise else 1
    methods = methods_for(axes, count, depth // groups, out_depth, groups)
    shape = *(axis.outputs for axis in axes), out_depth
    return None if methods.forward == TORCH else Geometry(flattened(axes), shape, methods)


def conv_layer(
    input: Tensor,
    residual: Tensor | None,
    weights: Sequence[Any],
    activation: Activation,
    geometry: Geometry,
    trains: bool,
    may_change: bool,
) -> Tensor:
    """``weights`` are the filter, the bias and what `NO_NORM` stands for.

    ``may_change`` says that the result may be changed in place before the backward pass.
    """
    fields, _, (forward, untiled, for_input, for_filter) = geometry
    methods = untiled if trains else forward, for_input, for_filter
    arguments = input, residual, *weights, *activation, fields, *methods
    # Of torch's own activations, only ReLU reads its result again.
    if trains and activation.kind > (RELU if may_change else LEAKY_RELU):
        return _record_keeping(*arguments)[0]  # type: ignore[no-any-return]
    return (_record if trains else _conv_layer)(*arguments)  # type: ignore[no-any-return]
