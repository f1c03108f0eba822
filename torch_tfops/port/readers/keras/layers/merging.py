"""Layers that join several tensors."""

import functools
import operator
import string
from collections.abc import Sequence

from ..calls import Call, layer
from ..symbols import Symbol
from .normalization import unit_length

_OPS = {"Add": "AddV2", "Average": "AddV2", "Subtract": "Sub", "Multiply": "Mul"}
_OPS |= {"Maximum": "Maximum", "Minimum": "Minimum"}
_MODES = {"sum": "Add", "mul": "Multiply", "ave": "Average", "max": "Maximum"}


def _masks(call: Call) -> list[Symbol | None]:
    if call.version.major == 3 and not call.version.since(3, 4):  # It lost a list's masks.
        return [None] * len(call.inputs)
    stated = call.arguments.get("mask", None) or [None] * len(call.inputs)
    return [mask or input.mask for mask, input in zip(stated, call.inputs, strict=True)]


def combined(kind: str, inputs: Sequence[Symbol]) -> Symbol:
    """Keras gives an input of a lower rank more axes after the batch's."""
    rank = max(len(x.value.shape or ()) for x in inputs)
    aligned = []
    for x in inputs:
        for _ in range(rank - len(x.value.shape) if x.value.shape else 0):
            x = x.unsqueeze(1)
        aligned.append(x)
    result = functools.reduce(functools.partial(inputs[0].ops.binary, _OPS[kind]), aligned)
    return result / len(inputs) if kind == "Average" else result


def _elementwise(call: Call, kind: str) -> Symbol:
    inputs, masks = call.inputs, _masks(call)
    present = list(filter(None, masks))
    if call.version.major < 3:
        mask = functools.reduce(operator.and_, present) if present else None
        return combined(kind, inputs).masked(mask)
    if kind == "Multiply" and present:  # A masked step counts as 1, unless all are masked.
        pairs = zip(inputs, masks, strict=True)
        inputs = [x.where(mask.unsqueeze(-1), 1) if mask else x for x, mask in pairs]
    result = combined(kind, inputs)
    if len(present) < len(inputs):
        return result
    mask = functools.reduce(operator.or_, present)
    return (result.where(mask.unsqueeze(-1), 0) if kind == "Multiply" else result).masked(mask)


@layer(*_OPS, mask="own")
def elementwise(call: Call) -> Symbol:
    return _elementwise(call, call.layer.kind)


def _concatenated(call: Call, axis: int) -> Symbol:
    inputs, masks = call.inputs, _masks(call)
    result = call.ops.concatenate(inputs, axis)
    if not (present := list(filter(None, masks))):
        return result
    kind = "Any" if call.version.major > 2 else "All"
    if result.axis(axis) == result.rank - 1 == present[0].rank:
        if kind == "Any" and len(present) < len(masks):
            return result.masked(present[0] | True)
        return result.masked(
            functools.reduce(operator.or_ if kind == "Any" else operator.and_, present)
        )
    spread = []
    for x, mask in zip(inputs, masks, strict=True):
        ones = x.apply("OnesLike").to(present[0].dtype)
        spread.append(ones & (mask.unsqueeze(-1) if mask.rank < x.rank else mask) if mask else ones)
    return result.masked(call.ops.concatenate(spread, axis).reduce(kind, -1))


@layer("Concatenate", mask="own")
def concatenate(call: Call) -> Symbol:
    return _concatenated(call, *call.axes())


def _dot(call: Call, key: str, normalizes: bool) -> Symbol:
    inputs, given = [x.real() for x in call.inputs], call.axes(key)
    axes = [x.axis(axis) for x, axis in zip(inputs, given * (2 // len(given)), strict=True)]
    if normalizes:
        least = 1e-14 if call.version.major > 2 else 1e-12
        inputs = [unit_length(x, axis, least) for x, axis in zip(inputs, axes, strict=True)]
    letters = iter(string.ascii_lowercase)
    terms = [
        "B" + "".join("S" if other == axis else next(letters) for other in range(1, x.rank))
        for x, axis in zip(inputs, axes, strict=True)
    ]
    kept = "B" + "".join(term[1:] for term in terms).replace("S", "")
    result = call.ops.add("Einsum", *inputs, equation=f"{','.join(terms)}->{kept}")
    return result.unsqueeze(1) if len(kept) == 1 else result


@layer("Dot")
def dot(call: Call) -> Symbol:
    return _dot(call, "axes", call.flag("normalize"))


@layer("Merge", mask="own")
def merge(call: Call) -> Symbol:
    """Keras 1's one class for all of these."""
    if call.choice("mode_type", "raw", "lambda", "function") != "raw" or call.get("output_mask", 0):
        raise NotImplementedError("its code is never run")
    call.ignore("concat_axis", "dot_axes", "output_shape", "output_shape_type", "output_mask_type")
    call.ignore("arguments")
    mode = call.choice("mode", *_MODES, "concat", "dot", "cos")
    if mode in _MODES:
        return _elementwise(call, _MODES[mode])
    if mode == "concat":
        return _concatenated(call, *call.axes("concat_axis"))
    result = _dot(call, "dot_axes", mode == "cos")
    return result.unsqueeze(1) if mode == "cos" else result
