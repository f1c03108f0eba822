"""TensorFlow's functions that Keras records as layers, by the last part of their names.

Their parameters have TensorFlow's names, since a file passes all but the first by keyword.
"""

import functools
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F

import torch_tfops as tfops

from ....ir import Dim, DType
from ..symbols import Ops, Symbol, dtype_named, symbols_in
from .activations import FUNCTIONS as ACTIVATIONS
from .activations import clip, softmax_over
from .images import sized
from .normalization import unit_length

Function = Callable[..., Any]  # It takes the `Ops` first.
FUNCTIONS: dict[str, Function] = {}

_UNARY = """
    Abs Acos Acosh Asin Asinh Atan Atanh Ceil Cos Cosh Erf Erfc Exp Expm1 Floor Log Log1p Reciprocal
    Round Rsqrt Sign Sin Sinh Sqrt Square Tan Identity
"""
UNARY = {kind.lower(): kind for kind in _UNARY.split()}
UNARY |= {"negative": "Neg", "logical_not": "LogicalNot", "stop_gradient": "StopGradient"}
BINARY = {kind.lower(): kind for kind in ("Atan2", "Equal", "Greater", "Less", "Pow")}
BINARY |= {
    **{"add": "AddV2", "subtract": "Sub", "multiply": "Mul", "floordiv": "FloorDiv"},
    **{"maximum": "Maximum", "minimum": "Minimum", "floormod": "FloorMod", "mod": "FloorMod"},
    **{"not_equal": "NotEqual", "greater_equal": "GreaterEqual", "less_equal": "LessEqual"},
    **{"eq": "Equal", "ne": "NotEqual", "logical_and": "LogicalAnd", "logical_or": "LogicalOr"},
    **{"squared_difference": "SquaredDifference", "divide_no_nan": "DivNoNan"},
}
_RESIZES = {"bilinear": "ResizeBilinear", "nearest": "ResizeNearestNeighbor", "area": "ResizeArea"}
_RESIZES["bicubic"] = "ResizeBicubic"


def function(*names: str) -> Callable[[Function], Function]:
    def register(build: Function) -> Function:
        FUNCTIONS.update(dict.fromkeys(names, build))
        return build

    return register


def _unary(kind: str, ops: Ops, x: Any) -> Symbol:
    return ops.add(kind, x)


def _binary(kind: str, ops: Ops, x: Any, y: Any = None, other: Any = None) -> Symbol:
    return ops.binary(kind, x, other if y is None else y)


def _activation(name: str, ops: Ops, x: Symbol) -> Symbol:
    return ACTIVATIONS[name](x.real())


def _all_axes(x: Symbol, axis: Any) -> Any:
    return list(range(x.rank)) if axis is None else axis


def _reduce(kind: str, ops: Ops, x: Any, axis: Any = None, keepdims: Any = False) -> Symbol:
    input = ops.symbol(x)
    return input.reduce(kind, _all_axes(input, axis), bool(keepdims))


FUNCTIONS |= {name: functools.partial(_activation, name) for name in ACTIVATIONS}
FUNCTIONS |= {name: functools.partial(_unary, kind) for name, kind in UNARY.items()}
FUNCTIONS |= {name: functools.partial(_binary, kind) for name, kind in BINARY.items()}
FUNCTIONS |= {
    f"reduce_{kind.lower()}": functools.partial(_reduce, kind)
    for kind in ("All", "Any", "Max", "Mean", "Min", "Prod", "Sum")
}


@function("truediv", "divide", "realdiv")
def divide(ops: Ops, x: Any, y: Any) -> Symbol:
    return ops.binary("RealDiv", ops.symbol(x, torch.float32).real(), y)


@function("add_n")
def add_all(ops: Ops, inputs: Any) -> Symbol:
    return ops.add("AddN", *ops.promoted(*inputs))


@function("bias_add")
def bias_add(ops: Ops, x: Symbol, bias: Any, data_format: str = "NHWC") -> Symbol:
    return x.apply("BiasAdd", bias, data_format="NCHW" if data_format[1] == "C" else "NHWC")


@function("silu", "swish")
def silu(ops: Ops, x: Symbol, beta: float = 1) -> Symbol:
    return ACTIVATIONS["silu"](x) if beta == 1 else x * (x * beta).apply("Sigmoid")


@function("gelu")
def gelu(ops: Ops, x: Symbol, approximate: bool = False) -> Symbol:
    return ops.call(F.gelu, x, approximate="tanh") if approximate else ACTIVATIONS["gelu"](x)


@function("leaky_relu")
def leaky_relu(ops: Ops, x: Symbol, alpha: float = 0.2) -> Symbol:
    return x.apply("LeakyRelu", alpha=float(alpha))


@function("softmax")
def softmax(ops: Ops, x: Symbol, axis: Any = -1) -> Symbol:
    return softmax_over(x, axis if isinstance(axis, list) else [axis])


@function("log_softmax")
def log_softmax(ops: Ops, x: Symbol, axis: int = -1) -> Symbol:
    return ops.call(torch.log_softmax, x, dim=axis)


@function("clip_by_value")
def clip_by_value(ops: Ops, x: Symbol, clip_value_min: Any, clip_value_max: Any) -> Symbol:
    return clip(x, clip_value_min, clip_value_max)


@function("l2_normalize")
def l2_normalize(ops: Ops, x: Symbol, axis: Any = None, epsilon: float = 1e-12) -> Symbol:
    return unit_length(x, _all_axes(x, axis), epsilon)


@function("reduce_variance")
def variance(ops: Ops, x: Symbol, axis: Any = None, keepdims: bool = False) -> Symbol:
    squares = (x - _reduce("Mean", ops, x, axis, True)).apply("Square")
    return _reduce("Mean", ops, squares, axis, keepdims)


@function("reduce_std")
def deviation(ops: Ops, x: Symbol, axis: Any = None, keepdims: bool = False) -> Any:
    return variance(ops, x, axis, keepdims).apply("Sqrt")


@function("norm")
def norm(ops: Ops, x: Symbol, ord: Any = 2, axis: Any = None, keepdims: bool = False) -> Symbol:
    if ord not in ("euclidean", 2) or (isinstance(axis, list) and ord == 2):
        raise NotImplementedError(f"ord={ord!r} is not implemented")
    return _reduce("Sum", ops, x.apply("Square"), axis, keepdims).apply("Sqrt")


def _extreme(kind: str, ops: Ops, x: Symbol, axis: int = 0, output_type: Any = "int64") -> Symbol:
    dtype = dtype_named(output_type)
    return x.apply(kind, axis, output_type=DType.of(dtype), gives=dtype)


FUNCTIONS |= {kind.lower(): functools.partial(_extreme, kind) for kind in ("ArgMax", "ArgMin")}


@function("cumsum")
def cumsum(ops: Ops, x: Symbol, axis: int = 0, exclusive: Any = False, reverse: Any = False) -> Any:
    return x.apply("Cumsum", axis, exclusive=bool(exclusive), reverse=bool(reverse))


@function("cast", "convert_to_tensor")
def cast(ops: Ops, x: Any, dtype: Any = None) -> Symbol:
    return ops.symbol(x) if dtype is None else ops.symbol(x).to(dtype_named(dtype))


def _filled(kind: str, ops: Ops, x: Symbol, dtype: Any = None, optimize: bool = True) -> Any:
    return cast(ops, x.apply(kind), dtype)


FUNCTIONS |= {
    f"{n}_like": functools.partial(_filled, f"{n.title()}Like") for n in ("zeros", "ones")
}


@function("shape")
def shape_of(ops: Ops, x: Symbol, out_type: Any = "int32") -> Symbol:
    return x.sizes().to(dtype_named(out_type))


@function("reshape")
def reshape(ops: Ops, x: Any, shape: Any) -> Symbol:
    return ops.symbol(x).reshape(shape)


@function("expand_dims")
def expand_dims(ops: Ops, x: Symbol, axis: Any) -> Symbol:
    return x.unsqueeze(axis[0] if isinstance(axis, list) and len(axis) == 1 else axis)


@function("squeeze")
def squeeze(ops: Ops, x: Symbol, axis: Any = None) -> Symbol:
    return x.apply("Squeeze", squeeze_dims=[axis] if isinstance(axis, int) else list(axis or ()))


@function("transpose")
def transpose(ops: Ops, x: Symbol, perm: Any = None, conjugate: bool = False) -> Symbol:
    if conjugate and x.dtype.is_complex:
        raise NotImplementedError("conjugate=True is not implemented")
    return x.apply("Transpose", list(range(x.rank))[::-1] if perm is None else perm)


@function("concat")
def concatenate(ops: Ops, values: Any, axis: int) -> Symbol:
    return ops.concatenate(values if isinstance(values, list) else [values], axis)


@function("stack")
def stack(ops: Ops, values: Any, axis: int = 0) -> Symbol:
    return ops.add("Pack", *ops.promoted(*values), axis=axis)


def _count(count: Any) -> int:
    if type(count) is not int or not 0 < count <= 10_000:
        raise NotImplementedError(f"{count} results are not implemented")
    return count


@function("unstack")
def unstack(ops: Ops, x: Symbol, num: int | None = None, axis: int = 0) -> Any:
    count = _count(num or x.declared_size(axis))
    return ops.several("Unpack", count, x, num=count, axis=axis)


@function("split")
def split(ops: Ops, x: Symbol, num_or_size_splits: Any, axis: int = 0, num: Any = None) -> Any:
    if isinstance(lengths := num_or_size_splits, int):
        return ops.several(
            "Split", _count(lengths), axis, x, num_split=lengths, T=DType.of(x.dtype)
        )
    parts = ops.several("SplitV", _count(len(lengths)), x, lengths, axis, num_split=len(lengths))
    for part, length in zip(parts, lengths, strict=True) if x.value.shape else ():
        rest = (x.declared_size(axis) or 0) - sum(lengths) - 1
        part.value.shape = list(x.shape)
        part.value.shape[axis] = length if length >= 0 else Dim(declared=rest if rest > 0 else None)
    return parts


@function("tile")
def tile(ops: Ops, x: Any, multiples: Any) -> Symbol:
    return ops.add("Tile", x, multiples)


@function("broadcast_to")
def broadcast_to(ops: Ops, x: Any, shape: Any) -> Symbol:
    x = ops.symbol(x)
    if isinstance(shape, list):  # Keras 3 records a size that it does not know as None.
        shape = [x.size(i - len(shape)) if n is None else n for i, n in enumerate(shape)]
    return ops.add("BroadcastTo", x, shape)


@function("reverse")
def reverse(ops: Ops, x: Symbol, axis: Any) -> Symbol:
    return x.apply("ReverseV2", [axis] if isinstance(axis, int) else _all_axes(x, axis))


@function("roll")
def roll(ops: Ops, x: Symbol, shift: Any, axis: Any) -> Symbol:
    return x.apply("Roll", *(n if isinstance(n, list) else [n] for n in (shift, axis)))


@function("pad")
def pad(
    ops: Ops, x: Symbol, paddings: Any, mode: str = "CONSTANT", constant_values: Any = 0
) -> Any:
    if mode.upper() != "CONSTANT":
        return x.apply("MirrorPad", paddings, mode=mode.upper())
    return x.apply("PadV2", paddings, ops.symbol(constant_values, x.dtype))


@function("slice")
def slice_by_size(ops: Ops, x: Symbol, begin: Any, size: Any) -> Symbol:
    return x.apply("Slice", begin, size)


def subscript(given: Any) -> tuple[Any, ...]:
    """A file has each slice as a dict."""
    items = given if isinstance(given, list) else [given]
    return tuple(
        slice(item["start"], item["stop"], item["step"]) if isinstance(item, dict) else item
        for item in items
    )


@function("getitem")
def get_item(ops: Ops, x: Any, slice_spec: Any = None) -> Symbol:
    return ops.symbol(x)[subscript(slice_spec)]


@function("gather")
def gather(ops: Ops, x: Any, indices: Any, axis: Any = None, batch_dims: int = 0) -> Symbol:
    x = ops.symbol(x)
    types = {"Tparams": DType.of(x.dtype), "batch_dims": batch_dims}
    return ops.add("GatherV2", x, indices, batch_dims if axis is None else axis, **types)


@function("where")
def where(ops: Ops, condition: Any, x: Any, y: Any) -> Symbol:
    return ops.select(condition, x, y)


@function("matmul")
def matmul(ops: Ops, a: Any, b: Any, **flags: Any) -> Symbol:
    idle = {"a_is_sparse", "b_is_sparse", "grad_a", "grad_b"}
    known = {f"{how}_{side}" for how in ("transpose", "adjoint") for side in "ab"}
    if unknown := flags.keys() - idle - known:
        raise NotImplementedError(f"the arguments {sorted(unknown)} are not implemented")
    x, y = (bool(flags.get(f"transpose_{side}") or flags.get(f"adjoint_{side}")) for side in "ab")
    return ops.add("BatchMatMulV2", *ops.promoted(a, b), adj_x=x, adj_y=y)


@function("depth_to_space")
def depth_to_space(ops: Ops, x: Symbol, block_size: int, data_format: str = "NHWC") -> Symbol:
    return x.apply("DepthToSpace", block_size=block_size, data_format=data_format)


@function("space_to_depth")
def space_to_depth(ops: Ops, x: Symbol, block_size: int, data_format: str = "NHWC") -> Symbol:
    return x.apply("SpaceToDepth", block_size=block_size, data_format=data_format)


@function("extract_patches")
def patches(ops: Ops, x: Symbol, sizes: Any, strides: Any, rates: Any, padding: str) -> Symbol:
    return x.apply(
        "ExtractImagePatches", ksizes=sizes, strides=strides, rates=rates, padding=padding
    )


@function("local_response_normalization", "lrn")
def normalize_locally(ops: Ops, x: Symbol, **options: Any) -> Symbol:
    return x.apply("LRN", **options)


@function("resize")
def resize(
    ops: Ops,
    x: Symbol,
    size: Any,
    method: str = "bilinear",
    preserve_aspect_ratio: bool = False,
    antialias: bool = False,
) -> Symbol:
    if preserve_aspect_ratio:
        raise NotImplementedError("preserve_aspect_ratio=True is not implemented")
    x = x if method == "nearest" else x.real()
    if not symbols_in(size):
        return ops.call(tfops.resize, x, size, method, antialias=antialias, shapes=sized(*size))
    if antialias or method not in _RESIZES:
        raise NotImplementedError(f"{method} to a size that is computed is not implemented")
    centers: dict[str, Any] = {} if method == "area" else {"half_pixel_centers": True}
    return x.apply(_RESIZES[method], size, **centers)


def _old_resize(kind: str, ops: Ops, x: Symbol, size: Any, **grid: Any) -> Symbol:
    return (x if "Nearest" in kind else x.real()).apply(kind, size, **grid)


FUNCTIONS |= {
    f"resize_{method.replace('nearest', 'nearest_neighbor')}": functools.partial(_old_resize, kind)
    for method, kind in _RESIZES.items()
}
