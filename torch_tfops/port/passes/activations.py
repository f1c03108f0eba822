"""Activations that TensorFlow spells out become one call."""

import math
from collections.abc import Iterator

import torch.nn.functional as F

from ..ir import ADDS, Call, Region, Value
from ..ir.patterns import factors, match_swish, number, operand, operands
from .context import Context


def fuse_swish(region: Region, context: Context) -> None:
    for op in region.ops:
        swish = match_swish(op.output()) if op.kind == "Mul" else None
        if swish and (swish.beta is None or number(swish.beta) == 1):
            op.lower(Call(F.silu, {}), [swish.input])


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
