"""Activations that TensorFlow spells out become one call."""

import math
from collections.abc import Iterator

import torch.nn.functional as F

from ...ops._fusing import FEW_CLASSES
from .. import runtime
from ..ir import ADDS, Call, Region, Value, sizes
from ..ir.patterns import factors, made_by, match_swish, number, operand, operands
from .context import Context


def fuse_swish(region: Region, context: Context) -> None:
    for op in region.ops:
        swish = match_swish(op.output()) if op.kind == "Mul" else None
        if swish and (swish.beta is None or number(swish.beta) == 1):
            op.lower(Call(runtime.silu, {}), [swish.input])


def fuse_hard_swish(region: Region, context: Context) -> None:
    """``x * relu6(x + 3) / 6``, however the product is grouped."""
    for op in reversed(region.ops):
        if op.kind not in ("Mul", "RealDiv") or op.dtype is None or op.dtype.name != "float":
            continue
        terms, scale = _scaled_factors(op.output())
        fits = len(terms) == 2 and math.isclose(scale, 1 / 6, rel_tol=1e-6)
        for x, gate in (terms, terms[::-1]) if fits else ():
            shifted = operand(gate, "Relu6")
            if shifted and any(a is x and number(b) == 3 for a, b in operands(shifted, *ADDS)):
                op.lower(Call(F.hardswish, {}), [x])


def _scaled_factors(value: Value, depth: int = 2) -> tuple[list[Value], float]:
    """The tensors of a product, and the product of its numbers."""
    if (constant := number(value)) is not None:
        return [], constant
    if depth and (op := made_by(value, "Mul", "RealDiv")):
        (first, left), (second, right) = (_scaled_factors(v, depth - 1) for v in op.inputs[:2])
        if op.kind == "Mul":
            return first + second, left * right
        if right and not second:
            return first, left / right
    return [value], 1


def turn_narrow_softmax(region: Region, context: Context) -> None:
    """Over the few classes of each pixel, as a segmentation ends."""
    for op in region.ops:
        logits = operand(op.output(), "Softmax") if op.kind == "Softmax" else None
        # TF1 flattens the pixels first.
        images = logits and (operand(logits, "Reshape") or logits)
        shape = list(images.shape or ()) if images else []
        if logits and len(shape) > 3 and (sizes.declared(shape[-1]) or math.inf) <= FEW_CLASSES:
            op.lower(Call(runtime.narrow_softmax, {}), [logits])


def remove_repeated_activations(region: Region, context: Context) -> None:
    """A ReLU changes nothing after another, or after ReLU6, and nor does a second ReLU6."""
    for op in region.ops:
        inner = operand(op.output(), "Relu", "Relu6") if op.kind in ("Relu", "Relu6") else None
        if inner and made_by(inner, op.kind, "Relu6"):
            op.output().replace_uses(inner)


def fuse_gelu(region: Region, context: Context) -> None:
    """``x / 2 * erfc(-x / √2)``, or with ``1 + erf(x / √2)``."""
    for op in reversed(region.ops):
        if op.kind != "Mul" or op.dtype is None or op.dtype.name != "float":
            continue
        terms = factors(op.output())
        others = [term for term in terms if number(term) != 0.5]
        for x, gate in (others, others[::-1]) if (len(terms), len(others)) == (3, 2) else ():
            if any(x is argument for argument in _gate_arguments(gate)):
                op.lower(Call(F.gelu, {}), [x])


def _gate_arguments(gate: Value) -> Iterator[Value | None]:
    if argument := operand(gate, "Erfc"):
        yield from (operand(negated, "Neg") for negated in _over_root_two(argument))
    for one, error in operands(gate, *ADDS):
        if number(one) == 1 and (argument := operand(error, "Erf")):
            yield from _over_root_two(argument)


def _over_root_two(value: Value) -> Iterator[Value]:
    for kind, factor in (("Mul", 0.5**0.5), ("RealDiv", 2**0.5)):
        for x, constant in operands(value, kind):
            if math.isclose(number(constant) or 0, factor, rel_tol=1e-7):
                yield x
