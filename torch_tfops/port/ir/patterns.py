"""Finds what TensorFlow writes as several ops."""

import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

from .graph import Op, Value, origin
from .kinds import ADDS
from .types import as_number

_COMMUTATIVE = (*ADDS, "Mul", "Maximum", "Minimum", "SquaredDifference")


def made_by(value: Value, *kinds: str) -> Op | None:
    """The op that makes a value, if it is one of these and has its usual meaning and gradient."""
    op = value.op
    is_usual = not (op.gradient or op.is_opaque or op.lowered or value.index)
    return op if op.kind in kinds and is_usual else None


def operand(value: Value, *kinds: str) -> Value | None:
    """The first input of that op."""
    op = made_by(value, *kinds)
    return op.inputs[0] if op and op.inputs else None


def operands(value: Value, *kinds: str) -> Iterator[tuple[Value, ...]]:
    """The two inputs of that op, in each order that gives the same."""
    if (op := made_by(value, *kinds)) and len(op.inputs) == 2:
        inputs = tuple(op.inputs)
        yield from itertools.permutations(inputs) if op.kind in _COMMUTATIVE else [inputs]


def only_user(value: Value, *kinds: str) -> Op | None:
    """The one op that uses a value, if it is one of these."""
    return made_by(value.users[0].output(), *kinds) if len(value.uses) == 1 else None


def literal(value: Value) -> Any:
    """A constant scalar or short list, unless it is a weight of the model. Or else None."""
    constant = origin(value).constant
    if not constant or constant.shape is None or not constant.dtype.in_torch:
        return None
    if len(constant.shape) > 1 or sum(constant.shape) > 8 or (value.stored and value.stored.slot):
        return None
    tensor = constant.read(True)
    return tensor.tolist() if tensor.ndim else as_number(tensor)


class Vector(NamedTuple):
    """A stored vector, as it is broadcast: along an axis counted from the end, in some rank."""

    op: Op
    length: int
    axis: int
    rank: int


def match_vector(value: Value) -> Vector | None:
    """Keras reshapes a vector to the input's rank, and squeezes a bias back again."""
    op = origin(value)
    steps: list[Op] = []
    for kind, count in (("Squeeze", 1), ("Reshape", 2)):
        if made_by(op.output(), kind) and len(op.inputs) == count:
            steps.insert(0, op)
            op = origin(op.inputs[0])
    shape: Any = op.stored_shape
    if not shape or len(shape) != 1:
        return None
    (length,) = shape
    for step in steps:
        if step.kind == "Reshape":
            shape = literal(step.inputs[1])
            if not isinstance(shape, list) or (-1 not in shape and length not in shape):
                return None
            shape = [length if size == -1 else size for size in shape]
        else:
            axes = step.attr("squeeze_dims", list)
            shape = [
                size
                for i, size in enumerate(shape)
                if size != 1 or (axes and i not in axes and i - len(shape) not in axes)
            ]
    long = [axis - len(shape) for axis, size in enumerate(shape) if size != 1]
    return Vector(op, length, long[0] if long else -1, len(shape)) if len(long) <= 1 else None


class BatchNorm(NamedTuple):
    input: Value
    vectors: dict[str, Vector]  # By Keras's names.
    epsilon: float


def _match_factor(value: Value) -> tuple[dict[str, Vector], float] | None:
    """``rsqrt(variance + epsilon) * gamma``, where gamma is optional."""
    scaled = [(a, {"gamma": v}) for a, b in operands(value, "Mul") if (v := match_vector(b))]
    for root, gamma in scaled or [(value, {})]:
        total = operand(root, "Rsqrt")
        for a, b in operands(total, *ADDS) if total else ():
            if (variance := match_vector(a)) and isinstance(epsilon := literal(b), float):
                return gamma | {"moving_variance": variance}, epsilon
    return None


def _match_shift(value: Value, factor: Value) -> dict[str, Vector] | None:
    """``beta - mean * factor``, or without beta ``-mean * factor``."""
    for first, product in operands(value, "Sub"):
        for a, b in operands(product, "Mul"):
            if b is factor and (beta := match_vector(first)) and (mean := match_vector(a)):
                return {"beta": beta, "moving_mean": mean}
    for a, b in operands(value, "Mul"):
        if b is factor and (negated := operand(a, "Neg")) and (mean := match_vector(negated)):
            return {"moving_mean": mean}
    return None


def match_batch_norm(add: Op) -> BatchNorm | None:
    """``tf.nn.batch_normalization`` with stored statistics, which is what Keras 3 calls."""
    for product, rest in operands(add.output(), *ADDS) if add.kind in ADDS else ():
        for input, factor in operands(product, "Mul"):
            if (found := _match_factor(factor)) and (shift := _match_shift(rest, factor)):
                vectors = found[0] | shift
                if len({(vector.length, vector.axis) for vector in vectors.values()}) == 1:
                    return BatchNorm(input, vectors, found[1])
    return None


class Swish(NamedTuple):
    input: Value
    beta: Value | None


def match_swish(value: Value) -> Swish | None:
    """``x * sigmoid(x)``, or ``x * sigmoid(beta * x)``."""
    for x, gate in operands(value, "Mul"):
        if (argument := operand(gate, "Sigmoid")) is x:
            return Swish(x, None)
        for beta, same in operands(argument, "Mul") if argument else ():
            if same is x:
                return Swish(x, beta)
    return None


def number(value: Value) -> float | None:
    """A constant scalar. A cast of a small whole number changes nothing."""
    source = operand(value, "Cast")
    found = literal(source or value)
    return found if type(found) in (int, float) and (not source or found in (0, 1)) else None


def factors(value: Value, depth: int = 2) -> list[Value]:
    """The terms of a product of up to four."""
    op = made_by(value, "Mul") if depth else None
    return (
        [term for input in op.inputs[:2] for term in factors(input, depth - 1)] if op else [value]
    )
