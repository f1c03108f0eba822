"""Describes a value as a sum of products with parts of weights, however the graph slices them."""

from typing import Any, NamedTuple

from ..ir import ADDS, Stored, Value
from ..ir.kinds import SLICE_MASKS
from ..ir.patterns import made_by, number, operand, operands
from ..runtime._arrays import slice_key
from .context import weight

_DEPTH = 12


class Term(NamedTuple):
    """``concat(sources) @ weight[rows, columns]``, or without sources a bias."""

    sources: tuple[Value, ...]
    weight: Stored
    rows: range | int | None
    columns: range


class Gated(NamedTuple):
    """A sum of terms, times another value."""

    gate: Value
    terms: frozenset[Any]


Sum = frozenset[Term | Gated | float]


def sliced(value: Value) -> tuple[Value, Any] | None:
    """If it is a part of a tensor: that, and a function from its shape to a subscript."""
    op = value.op
    if op.is_opaque or op.gradient or op.lowered:
        return None
    if op.kind == "Split" and type(axis := op.inputs[0].content) is int:
        count, index = op.attrs["num_split"], value.index

        def even_part(shape: list[int]) -> Any:
            width = shape[axis] // count
            return _along(axis, shape, slice(index * width, (index + 1) * width))

        return op.inputs[1], even_part
    if op.kind == "SplitV" and type(axis := op.inputs[2].content) is int:
        widths, index = op.inputs[1].content, value.index
        if _are_ints(widths) and -1 not in widths[:-1]:
            end = None if widths[index] == -1 else sum(widths[: index + 1])
            return op.inputs[0], lambda shape: _along(axis, shape, slice(sum(widths[:index]), end))
    if op.kind == "Unpack" and op.attrs.get("axis", 0) == 0:
        return op.inputs[0], lambda _: (value.index,)
    if op.kind == "StridedSlice" and all(_are_ints(bound.content) for bound in op.inputs[1:4]):
        begin, end, strides = (bound.content for bound in op.inputs[1:4])
        key = slice_key(begin, end, strides, [op.attrs.get(mask, 0) for mask in SLICE_MASKS])
        if None not in key and ... not in key[1:]:
            return (
                op.inputs[0],
                lambda shape: (
                    (*[slice(None)] * (len(shape) - len(key) + 1), *key[1:])
                    if key[:1] == (...,)
                    else key
                ),
            )
    return None


def _are_ints(content: Any) -> bool:
    return isinstance(content, list) and all(type(item) is int for item in content)


def _along(axis: int, shape: list[int], part: slice) -> tuple[slice, ...]:
    return (*[slice(None)] * (axis % len(shape)), part)


def _part_of_weight(value: Value, depth: int = _DEPTH) -> tuple[Stored, list[Any]] | None:
    """For each of the weight's axes, the range or the single index that the value has of it."""
    if stored := weight(value, 1, 2):
        return stored, list(map(range, stored.tensor.shape))
    source = sliced(value) or ((squeezed := operand(value, "Squeeze")) and (squeezed, None))
    if not depth or not source or not (found := _part_of_weight(source[0], depth - 1)):
        return None
    stored, axes = found
    kept = [place for place, axis in enumerate(axes) if isinstance(axis, range)]
    if source[1] is None:
        is_row = (len(kept) == 2 and len(axes[0]) == 1 and len(axes[1]) > 1) or value.op.attrs.get(
            "squeeze_dims"
        ) == [0]
        return (stored, [axes[0][0], axes[1]]) if is_row and len(kept) == 2 else None
    key = source[1]([len(axes[place]) for place in kept])
    for place, item in zip(kept, key, strict=False):
        axes[place] = axes[place][item]
    return stored, axes


def _without_ones(value: Value) -> Value:
    """Keras 2 multiplies by a dropout mask of ones."""
    return next((a for a, b in operands(value, "Mul") if operand(b, "OnesLike") is a), value)


def sum_of(value: Value, depth: int = _DEPTH) -> Sum | None:
    if not depth:
        return None
    if (constant := number(value)) is not None:
        return frozenset({float(constant)})
    if (found := _part_of_weight(value)) and isinstance(found[1][-1], range):
        stored, (*rows, columns) = found
        is_vector = not rows or isinstance(rows[0], int) or len(rows[0]) == 1
        row = None if not rows else rows[0] if isinstance(rows[0], int) else rows[0][0]
        return frozenset({Term((), stored, row, columns)}) if is_vector else None
    if op := made_by(value, *ADDS, "BiasAdd"):
        first, second = (sum_of(input, depth - 1) for input in op.inputs[:2])
        return first | second if first and second and first.isdisjoint(second) else None
    if (op := made_by(value, "MatMul")) and not any(
        map(op.attrs.get, ("transpose_a", "transpose_b"))
    ):
        found, source = _part_of_weight(op.inputs[1]), op.inputs[0]
        joined = made_by(source, "ConcatV2")
        sources = (
            joined.inputs[:-1] if joined and joined.inputs[-1].content in (1, -1) else [source]
        )
        if not found or len(found[1]) != 2 or not all(isinstance(axis, range) for axis in found[1]):
            return None
        return frozenset({Term(tuple(map(_without_ones, sources)), found[0], *found[1])})
    for gate, other in operands(value, "Mul"):
        terms = sum_of(other, depth - 1)
        if terms and all(isinstance(term, Term) for term in terms):
            return frozenset({Gated(gate, terms)})
    whole, subscript = sliced(value) or (None, None)
    terms = sum_of(whole, depth - 1) if whole else None
    return terms and columns_of(terms, subscript)


def columns_of(terms: Sum, subscript: Any) -> Sum | None:
    widths = {len(term.columns) if isinstance(term, Term) else None for term in terms}
    if len(widths) != 1 or None in widths:
        return None
    key = subscript([2**62, *widths])
    if len(key) != 2 or key[0] != slice(None) or not isinstance(key[1], slice):
        return None
    return frozenset(t._replace(columns=t.columns[key[1]]) for t in terms if isinstance(t, Term))
