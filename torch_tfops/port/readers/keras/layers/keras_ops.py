"""The functions of ``keras.ops``, which Keras 3 records as it does layers.

An op's config has its settings, and its call the tensors.
"""

import functools
import re
from typing import Any

import torch

from ..calls import Builder, Call
from ..symbols import Ops, Symbol
from . import functions
from .activations import clip, rectified
from .functions import FUNCTIONS, Function
from .images import resize_op
from .normalization import unit_length
from .tensorflow_ops import applied

_RENAMED = {
    **{f"arc{name}": f"a{name}" for name in ("cos", "cosh", "sin", "sinh", "tan", "tanh", "tan2")},
    **{
        name: f"reduce_{name}"
        for name in ("all", "any", "max", "mean", "min", "prod", "sum", "std")
    },
    **{"amax": "reduce_max", "amin": "reduce_min", "var": "reduce_variance", "absolute": "abs"},
    **{"true_divide": "divide", "floor_divide": "floordiv", "power": "pow", "flip": "reverse"},
    **{"concatenate": "concat", "get_item": "getitem", "hard_sigmoid": "keras3_hard_sigmoid"},
    **{"hard_swish": "hard_silu"},
}
_KEYWORDS = {
    "newshape": "shape",
    "axes": "perm",
    "repeats": "multiples",
    "pad_width": "paddings",
    "negative_slope": "alpha",
    "key": "slice_spec",
}
# TensorFlow's functions of these names take other arguments.
_NOT_SHARED = ("slice", "resize", "norm", "extract_patches", "shape")


def _extreme(name: str, ops: Ops, x: Symbol, axis: Any = None, keepdims: bool = False) -> Any:
    if axis is None:
        raise NotImplementedError("without an axis it is not implemented")
    index = FUNCTIONS[name](ops, x, axis, "int32")
    return index.unsqueeze(axis) if keepdims else index


def _split(ops: Ops, x: Symbol, indices_or_sections: Any, axis: int = 0) -> Any:
    if isinstance(cuts := indices_or_sections, int):
        return functions.split(ops, x, cuts, axis)
    before = (slice(None),) * x.axis(axis)
    return [x[(*before, slice(*ends))] for ends in zip([None, *cuts], [*cuts, None], strict=True)]


def _swap_axes(ops: Ops, x: Symbol, axis1: int, axis2: int) -> Symbol:
    order = list(range(x.rank))
    order[axis1], order[axis2] = order[axis2], order[axis1]
    return x.apply("Transpose", order)


def _repeat(ops: Ops, x: Symbol, multiples: Any, axis: int) -> Symbol:
    if not isinstance(multiples, int):
        raise NotImplementedError("a count for each element is not implemented")
    axis = x.axis(axis)
    counts = [multiples if other == axis + 1 else 1 for other in range(x.rank + 1)]
    sizes = [
        x.size(other) * multiples if other == axis else x.size(other) for other in range(x.rank)
    ]
    return x.unsqueeze(axis + 1).apply("Tile", counts).reshape(sizes)


def _tile(ops: Ops, x: Symbol, multiples: Any) -> Symbol:
    counts = [multiples] if isinstance(multiples, int) else multiples
    return x.apply("Tile", [1] * (x.rank - len(counts)) + list(counts))


def _normalize(
    ops: Ops, x: Symbol, axis: Any = -1, order: int = 2, epsilon: float = 1e-7
) -> Symbol:
    if order != 2:
        raise NotImplementedError(f"order={order} is not implemented")
    return unit_length(x.real(), axis, epsilon**2)


def _cumsum(ops: Ops, x: Symbol, axis: int) -> Any:
    return functions.cumsum(ops, x, axis)


def _round(ops: Ops, x: Symbol, decimals: int = 0) -> Symbol:
    return (x * 10.0**decimals).apply("Round") / 10.0**decimals if decimals else x.apply("Round")


_OWN: dict[str, Function] = {
    "argmax": functools.partial(_extreme, "argmax"),
    "argmin": functools.partial(_extreme, "argmin"),
    "clip": lambda ops, x, x_min, x_max: clip(x, x_min, x_max),
    "cumsum": _cumsum,
    "einsum": lambda ops, *xs, subscripts: ops.add(
        "Einsum", *ops.promoted(*xs), equation=subscripts
    ),
    "elu": lambda ops, x, alpha=1.0: ops.call(torch.nn.functional.elu, x, alpha=alpha),
    "moveaxis": lambda ops, x, source, destination: x.moveaxis(source, destination),
    "normalize": _normalize,
    "re_lu": lambda ops, x, alpha=0, max_value=None, threshold=0: rectified(
        x, alpha, max_value, threshold
    ),
    "reduce_mean": lambda ops, x, **options: FUNCTIONS["reduce_mean"](ops, x.real(), **options),
    "repeat": _repeat,
    "round": _round,
    "split": _split,
    "swapaxes": _swap_axes,
    "take": lambda ops, x, indices, axis: functions.gather(ops, x, indices, axis),
    "tile": _tile,
}


def _is_op(call: Call) -> bool:
    """An .h5 file has only the class's name, which some layers share. But no op can be trained."""
    module = call.layer.saved_as.get("module")
    if module is not None:
        return bool(re.match(r"keras\.src\.(ops|activations)\.", str(module)))
    return call.version.major > 2 and "trainable" not in call.entries


def keras_op(call: Call) -> Builder | None:
    if not _is_op(call) or call.layer.is_custom or call.layer.kind == "InputLayer":
        return None
    if call.layer.kind == "Resize":
        return Builder(resize_op, "dropped")
    name = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", call.layer.kind).lower()
    name = _RENAMED.get(name, name)
    build = _OWN.get(name) or (None if name in _NOT_SHARED else FUNCTIONS.get(name))
    return build and Builder(functools.partial(_call, build), "dropped")


def _call(build: Function, call: Call) -> Any:
    given = {**call.entries, **call.arguments.entries}
    given = {key: value for key, value in given.items() if value or key not in ("sparse", "ragged")}
    call.ignore(*call.entries)
    call.arguments.ignore(*call.arguments.entries)
    return applied(call, build, call.args, {_KEYWORDS.get(k, k): v for k, v in given.items()})
