"""Batch, layer, instance and group norms."""

import collections
import dataclasses
from collections.abc import Iterator
from typing import Any, NamedTuple

from .. import runtime
from ..ir import ADDS, FUSED_BATCH_NORMS, Call, Layer, Op, Region, Stored, Value
from ..ir.flags import FLAG
from ..ir.patterns import factors, made_by, match_batch_norm, number, operand, operands
from ..ir.sizes import declared, same, same_shape
from .context import Context, weight

_VECTORS = ("gamma", "beta", "moving_mean", "moving_variance")


def join_batch_norm_modes(region: Region, context: Context) -> None:
    """A branch on the training flag between a batch norm's two modes becomes one op.

    That has the flag as a sixth input, and `recognize_batch_norms` makes a layer of it.
    """
    ops_in = collections.defaultdict(list)
    for op in region.ops:
        ops_in[op.frame].append(op)
    for op in region.ops:
        if op.kind != "If" or len(op.inputs) != 3 or FLAG not in op.inputs[0].op.attrs:
            continue
        batch, moving = (made_by(value, *FUSED_BATCH_NORMS) for value in op.inputs[1:])
        if not batch or not moving or batch.inputs[:3] != moving.inputs[:3]:
            continue
        modes = [norm.attrs.get("is_training", True) for norm in (batch, moving)]
        agree = all(batch.attrs.get(n) == moving.attrs.get(n) for n in ("epsilon", "data_format"))
        vectors = [weight(value, 1) for value in moving.inputs[1:]]
        are_plain = (
            all(vectors) and len({(v.tensor.shape, v.tensor.dtype) for v in vectors if v}) == 1
        )
        is_learned = any(v and v.slot and v.slot.trainable for v in vectors[2:])
        is_all = all(
            other in (batch, moving) for other in ops_in[op.frames[0]] + ops_in[op.frames[1]]
        )
        if modes == [True, False] and agree and are_plain and not is_learned and is_all:
            (result,) = (value for value in op.outputs.values() if value.uses)
            result.alias, result.index = result.name, 0
            op.kind, op.attrs, op.frames, op.outputs = moving.kind, moving.attrs, (), {0: result}
            op.set_inputs([*moving.inputs, op.inputs[0]])


def _split_off_statistics(norm: Op) -> Op:
    """A copy of a fused norm takes over its outputs but the first, which a layer does not give."""
    others = {index: norm.outputs.pop(index) for index in list(norm.outputs) if index}
    copy = dataclasses.replace(norm, inputs=[], outputs=others).set_inputs(norm.inputs)
    for value in others.values():
        value.op = copy
    return copy


def recognize_batch_norms(region: Region, context: Context) -> None:
    ops = []
    for op in region.ops:
        ops.append(op)
        if made_by(op.output(), *FUSED_BATCH_NORMS):
            if any(value.uses for value in op.outputs.values() if value.index):
                ops.append(_split_off_statistics(op))
            count = 2 if op.attrs.get("is_training", True) else 4
            values = dict(zip(_VECTORS[:count], op.inputs[1:], strict=False))
            axis = -1 if op.attrs.get("data_format", "NHWC")[-1] == "C" else 1
            _lower_batch_norm(
                op, op.inputs[0], values, op.attrs.get("epsilon", 1e-4), axis, context
            )
        elif norm := match_batch_norm(op):
            values = {role: vector.op.output() for role, vector in norm.vectors.items()}
            mean, rank = norm.vectors["moving_mean"], max(v.rank for v in norm.vectors.values())
            shape = norm.input.shape or []
            fits = len(shape) >= max(rank, 2) and same(shape[mean.axis], mean.length)
            spread = None if fits else max(rank, 1)
            _lower_batch_norm(op, norm.input, values, norm.epsilon, mean.axis, context, spread)
    region.ops = ops


def _lower_batch_norm(
    op: Op,
    input: Value,
    values: dict[str, Value],
    epsilon: float,
    axis: int,
    context: Context,
    rank: int | None = None,
) -> None:
    """With a ``rank``, the vectors may spread the input, which a layer does not allow."""
    vectors = {
        role: stored for role in _VECTORS if role in values and (stored := values[role].stored)
    }
    if len(vectors) < len(values) or not all(weight(value, 1) for value in values.values()):
        return
    moving = [vectors[role] for role in _VECTORS[2:] if role in vectors]
    is_learned = any(stored.slot and stored.slot.trainable for stored in moving)
    # In a branch, the norm with moving statistics may be the one that training never reaches.
    may_move = moving and not is_learned and not (op.frame and context.has_flag)
    momentum, flags = context.batch_norm_momentum if may_move else None, op.inputs[5:]
    options: dict[str, Any] = {"epsilon": epsilon, "axis": axis}
    options |= {} if momentum is None else {"momentum": momentum}
    kinds = {(stored.tensor.shape, stored.tensor.dtype) for stored in vectors.values()}
    if rank is None and not is_learned and len(kinds) == 1 and epsilon >= 0:
        options["in_channels"] = len(next(iter(vectors.values())).tensor)
        options |= {"scale": "gamma" in vectors, "center": "beta" in vectors}
        if flags:
            options.setdefault("momentum", 1.0)
        elif momentum is None:
            options["statistics"] = "moving" if moving else "batch"
        options["unbiased"] = momentum is not None
        layer = Layer("BatchNormalization", options, vectors, keywords=["training"] * len(flags))
        op.lower(layer, [input, *flags])
    elif moving:
        names = zip(("scale", "offset", "mean", "variance"), _VECTORS, strict=True)
        options = {name: vectors.get(role) for name, role in names} | options | {"rank": rank or 1}
        op.lower(Call(runtime.batch_norm, options, momentum is not None), [input])


class _Norm(NamedTuple):
    """``(input - mean) / sqrt(variance + epsilon)`` over some axes."""

    input: Value
    axes: list[int]
    epsilon: float


def _mean(value: Value) -> tuple[Value, list[int]] | None:
    """What it is the mean of, and over which axes."""
    op = made_by(value, "Mean")
    if not op or not op.attrs.get("keep_dims") or not (shape := op.inputs[0].shape):
        return None
    axes = axes if isinstance(axes := op.inputs[1].content, list) else [axes]
    is_known = all(type(axis) is int for axis in axes)
    return (op.inputs[0], sorted({axis % len(shape) for axis in axes})) if is_known else None


def _centered(value: Value, kind: str, in_variance: bool = False) -> tuple[Value, list[int]] | None:
    """``x - mean(x)``. A variance has the same gradient whether or not its mean has one."""
    for x, mean in operands(value, kind):
        found = _mean((operand(mean, "StopGradient") if in_variance else None) or mean)
        if found and found[0] is x:
            return found
    return None


def _variance(value: Value) -> tuple[Value, list[int]] | None:
    # Keras takes off the square of the deviations' own mean, which is zero but for rounding.
    for difference, zero in operands(value, "Maximum"):
        for squares, square in operands(difference, "Sub") if number(zero) == 0 else ():
            found, rest = _variance(squares), (root := operand(square, "Square")) and _mean(root)
            if found and rest and (_centered(rest[0], "Sub", True), rest[1]) == (found, found[1]):
                return found
    if not (mean := _mean(value)):
        return None
    root = operand(mean[0], "Square")
    found = _centered(root, "Sub", True) if root else _centered(mean[0], "SquaredDifference", True)
    return found if found and found[1] == mean[1] else None


def _deviation(value: Value, kind: str) -> _Norm | None:
    """The root of that kind of ``variance + epsilon``."""
    total = operand(value, kind)
    for variance, constant in operands(total, *ADDS) if total else ():
        epsilon = number(constant)
        if epsilon is not None and epsilon >= 0 and (found := _variance(variance)):
            return _Norm(*found, epsilon)
    return None


def _scaled(terms: list[Value]) -> Iterator[tuple[_Norm, list[Value]]]:
    """Takes the division by a deviation out of a product's terms."""
    for index, term in enumerate(terms):
        others = terms[:index] + terms[index + 1 :]
        if norm := _deviation(term, "Rsqrt"):
            yield norm, others
        for dividend, divisor in operands(term, "RealDiv"):
            if norm := _deviation(divisor, "Sqrt"):
                yield norm, [*factors(dividend), *others]


def _summands(value: Value, sign: int = 1, depth: int = 2) -> list[tuple[int, Value]]:
    if not depth or not (op := made_by(value, *ADDS, "Sub")):
        return [(sign, value)]
    signs = sign, -sign if op.kind == "Sub" else sign
    return [s for pair in zip(op.inputs, signs, strict=False) for s in _summands(*pair, depth - 1)]


def _as_weight(value: Value) -> Stored | None:
    return weight(operand(value, "Reshape") or value, 1) if value.shape else None


def _normalized_term(sign: int, term: Value) -> tuple[int, Value, _Norm, list[Value]] | None:
    """``sign * value * gamma / deviation``, with a list of one gamma or none."""
    norm, others = next(_scaled(factors(term)), (None, list[Value]()))
    gammas = [other for other in others if _as_weight(other)]
    if norm is None or len(gammas) > 1 or len(others) != len(gammas) + 1:
        return None
    (value,) = (other for other in others if other not in gammas)
    negated = operand(value, "Neg")
    return -sign if negated else sign, negated or value, norm, gammas


def _match_norm(value: Value) -> tuple[_Norm, dict[str, Value]] | None:
    """``(x - mean) * f + beta`` or ``x * f + beta - mean * f``, with ``f = gamma / deviation``."""
    summands = _summands(value)
    betas = [term for sign, term in summands if sign > 0 and _as_weight(term)][:1]
    terms = [found for summand in summands if (found := _normalized_term(*summand))]
    if not terms or len(terms) + len(betas) != len(summands):
        return None
    terms.sort(key=lambda term: -term[0])
    signs, (_, first, norm, gammas) = [term[0] for term in terms], terms[0]
    if signs == [1]:
        mean = _centered(first, "Sub")
    elif signs == [1, -1] and first is norm.input and terms[1][2:] == (norm, gammas):
        mean = _mean(terms[1][1])
    else:
        return None
    vectors = dict(zip(["gamma"], gammas, strict=False)) | dict(zip(["beta"], betas, strict=False))
    return (norm, vectors) if mean == (norm.input, norm.axes) else None


def recognize_other_norms(region: Region, context: Context) -> None:
    """From the end, so that a norm is matched together with its weights."""
    for op in reversed(region.ops):
        value = op.output()
        inner = operand(value, "Reshape") or value
        if (
            not value.uses
            or inner.op.kind not in (*ADDS, "Mul")
            or not (found := _match_norm(inner))
        ):
            continue
        norm, vectors = found
        input = norm.input if inner is value else operand(norm.input, "Reshape")
        if (
            input
            and input.shape
            and vectors
            and (layer := _norm_layer(norm, vectors, input, value))
        ):
            op.lower(layer, [input])
            _drop_unused(inner.op)


def _drop_unused(op: Op) -> None:
    """At once, or what is left of a norm would be matched again."""
    waiting = [op]
    for each in waiting:
        if each.inputs and not any(value.uses for value in each.outputs.values()):
            waiting += [value.op for value in each.inputs]
            each.set_inputs([])


def _norm_layer(
    norm: _Norm, vectors: dict[str, Value], input: Value, result: Value
) -> Layer | None:
    shape: Any = input.shape
    inner: Any = norm.input.shape
    found = {role: _as_weight(value) for role, value in vectors.items()}
    weights = {role: stored for role, stored in found.items() if stored}
    channels, last = len(next(iter(weights.values())).tensor), len(inner) - 1
    spread = [channels]
    options: dict[str, Any] = {"in_channels": channels, "epsilon": norm.epsilon}
    options |= {"scale": "gamma" in weights, "center": "beta" in weights}
    if input is not norm.input:  # Keras splits the channels into groups.
        spread = [declared(size) or 0 for size in inner[-2:]]
        is_split = same_shape(inner[1:-2], shape[1:-1]) and same_shape(result.shape or [], shape)
        if not is_split or norm.axes != [*range(1, last - 1), last] or last < 2:
            return None
        kind, options["groups"] = "GroupNormalization", spread[0]
    elif norm.axes == [last]:
        kind = "LayerNormalization"
    elif last > 1 and norm.axes in ([*range(1, last)], [*range(1, last + 1)]):
        kind, options["groups"] = "GroupNormalization", 1 if last in norm.axes else channels
    else:
        return None
    for role, value in vectors.items():
        sizes: Any = value.shape
        is_spread = sizes == [1] * (len(sizes) - len(spread)) + spread and len(sizes) <= len(inner)
        if not is_spread or len(weights[role].tensor) != channels:
            return None
    return Layer(kind, options, weights) if same(shape[-1], channels) else None
