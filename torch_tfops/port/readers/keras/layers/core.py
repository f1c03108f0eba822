"""Dense layers, embeddings, masks, and the small layers of ``keras.applications``."""

import functools
import re
from typing import Any

import torch

from .... import runtime
from ....ir import Shape
from ....ir.sizes import require
from ..calls import Call, layer
from ..symbols import Symbol
from .activations import activated, with_activation


def _ending_in(given: Shape, made: Shape, shape: Any, *_: Any) -> Shape:
    for size, wanted in zip(shape[-len(given) :], given, strict=False):
        require(size, [wanted])  # type: ignore[list-item]
    return [*shape[: -len(given)], *made]


def projection(
    call: Call, x: Symbol, kernel: Symbol, bias: Any, summed: int, **more: Any
) -> Symbol:
    """The first ``summed`` axes of the kernel meet the last ones of the input."""
    given, made = kernel.shape[:summed], kernel.shape[summed:]
    shapes, weights = functools.partial(_ending_in, given, made), {"kernel": kernel, "bias": bias}
    if kernel.rank == 2:
        kind, sizes = "Dense", dict[str, Any](in_channels=given[0], units=made[0])
    else:
        kind, sizes = "Projection", {"in_shape": tuple(given), "out_shape": tuple(made)}
    return call.layer_of(kind, x.real(), weights, shapes, **sizes, bias=bool(bias), **more)


@layer("Dense", mask="kept")
def dense(call: Call) -> Symbol:
    x, units = call.input, call.integer("units")
    kernel = call.weight("kernel", [x.declared_size(-1), units])
    bias = call.weight("bias", [units]) if call.flag("use_bias", True) else None
    return with_activation(call, functools.partial(projection, call, x, kernel, bias, 1))


@layer("EinsumDense")
def einsum_dense(call: Call) -> Symbol:
    call.ignore("output_shape")
    equation = call.get("equation").replace(" ", "")
    if not (match := re.fullmatch(r"[a-zA-Z.]+,([a-zA-Z]+)->([a-zA-Z.]+)", equation)):
        raise ValueError(f"its equation is {equation!r}")
    kernel = call.weight("kernel", [None] * len(match[1]))
    x = call.input.real().apply("Einsum", kernel, equation=equation)
    if call.get("bias_axes", None):
        array = call.next_array("bias")  # It has the shape that broadcasts.
        x = x + call.weight("bias", array.shape, array)
    return activated(call, x)


@layer("Embedding", mask="own")
def embedding(call: Call) -> Symbol:
    call.arguments.ignore("mask")
    call.ignore("sparse")  # It is about how the result is stored.
    indices = call.input.to(torch.int64) if call.input.dtype.is_floating_point else call.input
    sizes = {key: call.integer(key) for key in ("input_dim", "output_dim")}
    table = call.weight("embeddings", list(sizes.values()))
    arguments: dict[str, Any] = sizes
    shapes = lambda shape, _: [*shape, sizes["output_dim"]]  # noqa: E731
    rows = call.layer_of("Embedding", indices, {"embeddings": table}, shapes, **arguments)
    if rate := call.share("dropout", 0):
        rows = call.in_training(runtime.row_dropout, rows, indices, sizes["input_dim"], rate)
    return rows.masked(call.ops.binary("NotEqual", indices, 0) if call.flag("mask_zero") else None)


@layer("Masking", mask="own")
def masking(call: Call) -> Symbol:
    call.arguments.ignore("mask")
    x = call.input.real()
    mask = call.ops.binary("NotEqual", x, call.number("mask_value", 0)).reduce("Any", -1)
    return x.where(mask.unsqueeze(-1), 0).masked(mask)


@layer("Identity", "InputLayer", "Layer", mask="own")
def identity(call: Call) -> Any:
    call.ignore("batch_shape", "sparse", "ragged", "optional")
    call.arguments.ignore("mask")
    return call.args[0]


@layer("ActivityRegularization", mask="kept")
def activity_regularization(call: Call) -> Symbol:
    if call.get("activity_regularizer", None):  # It repeats the factors, and every layer reads it.
        call.ignore("l1", "l2")
        return call.input
    return call.penalized(call.input, call.number("l1", 0), call.number("l2", 0))


@layer("LayerScale")
def layer_scale(call: Call) -> Symbol:
    call.get("init_values")  # Without it, this is somebody's class of the same name.
    return call.input.real() * call.weight("gamma", [call.integer("projection_dim")])


@layer("CustomScaleLayer")
def scaled_sum(call: Call) -> Symbol:
    shortcut, branch = call.inputs
    return shortcut + branch * call.number("scale")
