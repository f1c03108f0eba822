"""Normalization layers."""

from collections.abc import Sequence
from typing import Any

import torch

from .... import runtime
from ....ir import Shape
from ....ir.sizes import require
from ..calls import Call, layer
from ..symbols import Symbol


def _spread(x: Symbol, weight: Symbol, axes: Sequence[int]) -> Symbol:
    """A weight that has these axes of the input, in a shape that broadcasts."""
    axes = sorted(map(x.axis, axes))
    if axes == list(range(x.rank - len(axes), x.rank)):
        return weight
    return weight.reshape([weight.shape[axes.index(a)] if a in axes else 1 for a in range(x.rank)])


def _affine(call: Call, shape: Sequence[int | None], centers: bool = True) -> dict[str, Any]:
    present = {"gamma": call.flag("scale", True), "beta": call.flag("center", True) and centers}
    return {role: call.weight(role, shape) if has else None for role, has in present.items()}


def _scaled(x: Symbol, weights: dict[str, Any], axes: Sequence[int]) -> Symbol:
    gamma, beta = (weights[role] and _spread(x, weights[role], axes) for role in ("gamma", "beta"))
    x = x * gamma if gamma else x
    return x + beta if beta else x


def _inverse_deviation(centered: Symbol, axes: Sequence[int], epsilon: float) -> Symbol:
    return (centered.apply("Square").reduce("Mean", list(axes), True) + epsilon).apply("Rsqrt")


def _standardized(x: Symbol, axes: Sequence[int], epsilon: float) -> Symbol:
    centered = x - x.reduce("Mean", list(axes), True)
    return centered * _inverse_deviation(centered, axes, epsilon)


def _as_layer(
    call: Call, kind: str, x: Symbol, weights: dict[str, Any], along: int, **arguments: Any
) -> Symbol:
    (channels,) = next(filter(None, weights.values())).shape

    def shapes(shape: Any, *_: Any) -> Shape:
        require(shape[along], [channels])
        return shape  # type: ignore[no-any-return]

    arguments |= {"scale": bool(weights["gamma"]), "center": bool(weights["beta"])}
    return call.layer_of(kind, x, weights, shapes, in_channels=channels, **arguments)


@layer("BatchNormalization", mask="kept")
def batch_normalization(call: Call) -> Symbol:
    call.ignore("synchronized", "fused", "renorm_clipping", "renorm_momentum")
    call.choice("renorm", False)
    if not call.version.since(1, 0, 6):
        raise NotImplementedError("before Keras 1.0.6 it stored deviations, and not variances")
    x, axes, rank = call.input.real(), call.axes(), len(call.input.value.shape or ())
    if len(axes) != 1:
        raise NotImplementedError("several axes are not implemented")
    axis, shape = -1 if axes[0] == rank - 1 else axes[0], [x.declared_size(axes[0])]
    weights = _affine(call, shape)
    shape = next((weight.shape for weight in weights.values() if weight), shape)
    roles = ("moving_mean", "moving_variance")
    moving = {role: call.weight(role, shape, trainable=False) for role in roles}
    options: dict[str, Any] = {"epsilon": call.number("epsilon", 1e-3)}
    options["momentum"] = call.share("momentum", 0.99)

    training = call.training if call.place.trainable else False
    if call.choice("mode", 0, 2) == 2 or training:
        if not any(weights.values()):
            others = [other for other in range(x.rank) if other != x.axis(axis)]
            return _standardized(x, others, options["epsilon"])
        options, moving = {"epsilon": options["epsilon"], "statistics": "batch"}, {}
    elif training is False:
        options["statistics"] = "moving"
    elif (mask := call.mask) and axis == -1 and call.version.since(2, 12):
        x = call.in_training(runtime.masked_batch_norm, x, mask, *moving.values(), **options)
        return _scaled(x, weights, axes)
    # TensorFlow's fused op, which Keras 2 uses where it can, has Bessel's correction.
    is_fused = rank in (4, 5) and axis in (-1, 1) and call.get("fused", True)
    options["unbiased"] = call.version.major == 2 and bool(is_fused or call.version.is_standalone)
    options |= {"axis": axis, "is_planar": (rank, axis) == (4, 1)}
    return _as_layer(call, "BatchNormalization", x, weights | moving, axis, **options)


@layer("LayerNormalization", mask="kept")
def layer_normalization(call: Call) -> Symbol:
    x, epsilon, only_scales = call.input.real(), call.number("epsilon"), call.flag("rms_scaling")
    axes = sorted(map(x.axis, call.axes()))
    weights = _affine(call, [x.declared_size(axis) for axis in axes], not only_scales)
    if only_scales:
        x = x * _inverse_deviation(x - x.reduce("Mean", axes, True), axes, epsilon)
    elif axes == [x.rank - 1] and any(weights.values()):
        return _as_layer(call, "LayerNormalization", x, weights, -1, epsilon=epsilon)
    else:
        x = _standardized(x, axes, epsilon)
    return _scaled(x, weights, axes)


@layer("GroupNormalization", mask="kept")
def group_normalization(call: Call) -> Symbol:
    if call.version.major < 3 and call.mask:
        raise NotImplementedError("statistics under a mask are not implemented")
    (axis,), groups = call.axes(), call.integer("groups", least=-1)
    x, epsilon = call.input.real().moveaxis(axis, -1), call.number("epsilon", 1e-3)
    weights = _affine(call, [x.declared_size(-1)])
    if any(weights.values()):
        x = _as_layer(call, "GroupNormalization", x, weights, -1, epsilon=epsilon, groups=groups)
    else:
        x = call.ops.call(
            torch.group_norm,
            x.moveaxis(-1, 1),
            num_groups=groups if groups > 0 else x.declared_size(-1),
            eps=epsilon,
        ).moveaxis(1, -1)
    return x.moveaxis(-1, axis)


@layer("RMSNormalization")
def rms_normalization(call: Call) -> Symbol:
    x = call.input.real()
    axes = sorted(map(x.axis, call.axes()))
    scale = call.weight("scale", [x.declared_size(axis) for axis in axes])
    return x * _inverse_deviation(x, axes, call.number("epsilon", 1e-6)) * _spread(x, scale, axes)


def unit_length(x: Symbol, axes: Any, least_square: float) -> Symbol:
    squares = x.apply("Square").reduce("Sum", axes, True)
    return x * x.ops.binary("Maximum", squares, least_square).apply("Rsqrt")


@layer("UnitNormalization", mask="kept")
def unit_normalization(call: Call) -> Symbol:
    least_square = 1e-24 if call.version.major > 2 else 1e-12
    return unit_length(call.input.real(), list(call.axes()), least_square)


@layer("Normalization", mask="own")
def normalization(call: Call) -> Symbol:
    x, axes = call.input.real(), call.axes("axis", [])
    shape = [x.declared_size(axis) for axis in sorted(map(x.axis, axes))]
    statistics = []
    for role in ("mean", "variance"):
        given = call.get(role, None)
        array = (
            call.next_array(role) if given is None else torch.tensor(given, device="cpu").float()
        )
        if not array.ndim or array.numel() == 1:
            statistics.append(call.variable(role, array.float().reshape(()), trainable=False))
        else:
            array = array.reshape([size or -1 for size in shape])
            statistics.append(_spread(x, call.weight(role, shape, array, trainable=False), axes))
    del call.unused_weights[:1]  # How many samples it has seen.
    mean, deviation = statistics[0], call.ops.binary("Maximum", statistics[1].apply("Sqrt"), 1e-7)
    result = x * deviation + mean if call.flag("invert") else (x - mean) / deviation
    mask = call.mask
    return result.masked(mask if call.version.major > 2 else None)
