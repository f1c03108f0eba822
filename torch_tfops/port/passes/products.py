"""Products with a stored matrix become dense layers, and attention's become projections."""

import math
import re
from collections.abc import Iterator

from ..ir import Layer, Op, Region, Stored, Value
from ..ir.kinds import MATRIX_PRODUCTS
from ..ir.patterns import made_by, only_user, operand
from ..ir.sizes import same, same_shape
from .context import Context, computes_in, weight

_TRANSPOSES = ("transpose_a", "transpose_b", "adj_x", "adj_y")


def recognize_dense(region: Region, context: Context) -> None:
    for op in region.ops:
        if made_by(op.output(), "Einsum") and len(op.inputs) == 2:
            _from_einsum(op)
        elif made_by(op.output(), *MATRIX_PRODUCTS) and not any(map(op.attrs.get, _TRANSPOSES)):
            _from_product(op)


def _layer(kernel: Stored, summed: int) -> Layer:
    """The first ``summed`` axes of the kernel meet the last ones of the input."""
    shape = tuple(kernel.tensor.shape)
    if len(shape) == 2:
        arguments = {"in_channels": shape[0], "units": shape[1], "bias": False}
        return Layer("Dense", arguments, {"kernel": kernel})
    shapes = {"in_shape": shape[:summed], "out_shape": shape[summed:]}
    return Layer("Projection", shapes | {"bias": False}, {"kernel": kernel})


def _from_einsum(op: Op) -> None:
    kernel = weight(op.inputs[1])
    found = re.fullmatch(r"((?:\.\.\.)?\w*?)(\w+),\2(\w+)->\1\3", op.attrs["equation"])
    if kernel and found and computes_in(op, kernel.tensor.dtype):
        letters, shape = "".join(found.groups()).lstrip("."), op.inputs[0].shape or []
        summed = len(found[2])
        # An axis of length 1 would be broadcast.
        fits = same_shape(shape[-summed:], kernel.tensor.shape[:summed])
        if (
            fits
            and len(set(letters)) == len(letters)
            and kernel.tensor.ndim == summed + len(found[3])
        ):
            op.lower(_layer(kernel, summed), op.inputs[:1])


def _unflattened(value: Value) -> Iterator[Value]:
    """What a product's input was before ``tf.tensordot`` made it a matrix, and then itself."""
    if (source := operand(value, "Reshape")) and len(source.shape or ()) > 2:
        transpose = made_by(source, "Transpose")
        is_idle = transpose and transpose.inputs[1].content == [*range(len(source.shape or ()))]
        yield transpose.inputs[0] if transpose and is_idle else source
    yield value


def _from_product(op: Op) -> None:
    rows, matrix = op.inputs[:2]
    kernel = weight(operand(matrix, "Reshape") or matrix)
    if not kernel or len(matrix.shape or ()) != 2 or not computes_in(op, kernel.tensor.dtype):
        return
    shape, depth = list(kernel.tensor.shape), (matrix.shape or [])[0]
    summed = next((n for n in range(1, len(shape)) if math.prod(shape[:n]) == depth), None)
    if summed is None:
        return
    after = only_user(op.output(), "Reshape")
    for end in [after, op] if after and after.inputs[0] is op.output() else [op]:
        for input in _unflattened(rows):
            given, result = input.shape or [], end.output().shape or []
            expected = [*given[:-summed], *shape[summed:]]
            # Reshapes keep the number of elements, which settles one size that is not known.
            fits = len(result) == len(expected) and sum(map(same, result, expected)) + 1 >= len(
                result
            )
            is_bare = (end, input, len(shape)) == (op, rows, 2)
            if is_bare or (fits and same_shape(given[-summed:], shape[:summed])):
                return end.lower(_layer(kernel, summed), [input])
