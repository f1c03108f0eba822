"""Activations, by their names and as layers."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F

from .....nn._keras import ACTIVATIONS
from .... import runtime
from ....ir import DType
from ....ir.declared import DeclaredModule, same_shape
from ..architecture import Node, parse_layer
from ..calls import Call, layer
from ..symbols import Symbol

# Those that a layer of ``torch_tfops.nn`` computes itself, as it does for a SavedModel.
_OWN = ("elu", "gelu", "relu", "relu6", "sigmoid", "silu", "softmax", "softsign", "tanh")
_ALIASES = {
    "swish": "silu",
    "hard_swish": "hard_silu",
    "softmax_v2": "softmax",
    "exp": "exponential",
}
MASKED_OUT = -1e9  # What Keras gives the scores that a mask leaves out.


def _op(kind: str, **attrs: Any) -> Callable[[Symbol], Symbol]:
    return lambda x: x.apply(kind, **attrs)


def _torch(function: Callable[..., Any], **keywords: Any) -> Callable[[Symbol], Symbol]:
    return lambda x: x.ops.call(function, x, **keywords)


def clip(x: Symbol, low: Any, high: Any) -> Symbol:
    return x.ops.add("ClipByValue", *x.ops.promoted(x, low, high))


def _gated(x: Symbol) -> Symbol:
    values, gates = x.ops.several("Split", 2, -1, x, num_split=2, T=DType.of(x.dtype))
    return values * gates.apply("Sigmoid")


FUNCTIONS: dict[str, Callable[[Symbol], Symbol]] = {
    **{
        kind.lower(): _op(kind)
        for kind in ("Elu", "Relu", "Relu6", "Selu", "Sigmoid", "Softmax", "Softplus", "Softsign")
    },
    "celu": _torch(F.celu),
    "exponential": _op("Exp"),
    "gelu": _torch(F.gelu),
    "glu": _gated,
    "hard_shrink": _torch(torch.hardshrink),
    "hard_silu": _torch(F.hardswish),
    "hard_tanh": lambda x: clip(x, -1, 1),
    "keras2_hard_sigmoid": lambda x: clip(x * 0.2 + 0.5, 0, 1),
    "keras3_hard_sigmoid": _torch(F.hardsigmoid),
    "leaky_relu": _op("LeakyRelu", alpha=0.2),
    "linear": lambda x: x,
    "log_sigmoid": _torch(F.logsigmoid),
    "log_softmax": _op("LogSoftmax"),
    "mish": _torch(F.mish),
    "silu": _torch(F.silu),
    "soft_shrink": _torch(F.softshrink),
    "sparse_plus": lambda x: clip(x + 1, 0, 2).apply("Square") / 4 + (x - 1).apply("Relu"),
    "sparse_sigmoid": lambda x: clip((x + 1) * 0.5, 0, 1),
    "squareplus": lambda x: (x + (x * x + 4).apply("Sqrt")) * 0.5,
    "tanh": _op("Tanh"),
    "tanh_shrink": _torch(F.tanhshrink),
}


def activation_of(call: Call, key: str = "activation", default: str = "linear") -> Any:
    """Its name, or the entry of a layer that is used as one."""
    given = call.get(key, default)
    if isinstance(given, dict) and given.get("class_name") == "function":
        name, module = given["config"], given.get("module", "builtins")
        if str(module).partition(".")[0] not in ("keras", "tf_keras", "tensorflow", "builtins"):
            return name if name in call.parts.supplied else f"{module}.{name}"
        given = name
    if not isinstance(given, str) or given in call.parts.supplied:
        return given
    if given == "hard_sigmoid":
        return f"keras{max(call.version.major, 2)}_hard_sigmoid"
    return _ALIASES.get(given, given)


def named_activation(call: Call, key: str, default: str) -> str | None:
    """For a layer that takes only the names which ``torch_tfops.nn`` has."""
    name = activation_of(call, key, default)
    if not isinstance(name, str) or name not in ("linear", *ACTIVATIONS):
        raise NotImplementedError(f"{key}={name!r:.80} is not implemented")
    if name in call.parts.supplied:
        raise NotImplementedError(f"its {key} cannot be replaced alone")
    return None if name == "linear" else name


def activated(call: Call, x: Symbol) -> Symbol:
    name = activation_of(call)
    if isinstance(name, dict):
        inner = parse_layer(name, call.version)
        inner.weights, call.unused_weights = call.unused_weights, []
        inner = call.parts.stand_ins.setdefault(call.layer, inner)
        result: Symbol = call.call_inner(inner, Node([x], {}), call, "activation_layer")
        return result
    if (function := call.parts.supplied.get(name)) is not None:
        declared = DeclaredModule(
            name=name,
            make=lambda: runtime.SuppliedFunction(function, {}),
            path=f"{call.place.path}.activation_function",
            shapes=same_shape,
            args=[x],
        )
        return call.ops.declare(declared)[0]
    if name not in FUNCTIONS:
        raise NotImplementedError(f"its activation {name!r:.80} is not built in")
    return FUNCTIONS[name](x)


def with_activation(call: Call, make: Callable[..., Symbol]) -> Symbol:
    """``make`` calls a layer of ``torch_tfops.nn``, and hands its keywords on to that."""
    name = activation_of(call)
    is_own = name in _OWN and name not in call.parts.supplied
    return make(activation=name) if is_own else activated(call, make())


@layer("Activation", mask="kept")
def activation(call: Call) -> Symbol:
    return activated(call, call.input.real())


def rectified(x: Symbol, slope: float, limit: float | None, threshold: float) -> Symbol:
    if slope and limit is None and not threshold:
        return x.apply("LeakyRelu", alpha=slope)
    if threshold:
        result = x.where(x.ops.binary("Greater", x, threshold), 0)
    else:
        result, limit = (x.apply("Relu6"), None) if limit == 6 else (x.apply("Relu"), limit)
    result = result if limit is None else clip(result, 0, limit)
    return result - x.ops.binary("Sub", threshold, x).apply("Relu") * slope if slope else result


@layer("ReLU", mask="kept")
def relu(call: Call) -> Symbol:
    limit = None if call.get("max_value", None) is None else call.number("max_value")
    slope, threshold = call.number("negative_slope", 0), call.number("threshold", 0)
    return rectified(call.input.real(), slope, limit, threshold)


@layer("LeakyReLU", mask="kept")
def leaky_relu(call: Call) -> Symbol:
    slope = call.number("negative_slope", call.number("alpha", 0.3))
    return call.input.real().apply("LeakyRelu", alpha=slope)


@layer("ThresholdedReLU", mask="kept")
def thresholded_relu(call: Call) -> Symbol:
    return rectified(call.input.real(), 0, None, call.number("theta", 1))


@layer("ELU", mask="kept")
def elu(call: Call) -> Symbol:
    x, alpha = call.input.real(), call.number("alpha", 1)
    return x.apply("Elu") if alpha == 1 else call.ops.call(F.elu, x, alpha=alpha)


@layer("PReLU", mask="kept")
def prelu(call: Call) -> Symbol:
    call.ignore("shared_axes")  # The weight's shape shows them.
    x, array = call.input.real(), call.next_array("alpha")
    sizes = [None if n == 1 else x.declared_size(i - array.ndim) for i, n in enumerate(array.shape)]
    alpha = call.weight("alpha", sizes, array)
    return call.layer_of("PReLU", x, {"alpha": alpha}, shape=tuple(array.shape))


def softmax_over(x: Symbol, axes: Sequence[int]) -> Symbol:
    if list(axes) == [-1] or [x.axis(axis) for axis in axes] == [x.rank - 1]:
        return x.apply("Softmax")
    if len(axes) == 1:
        return x.ops.call(torch.softmax, x, dim=axes[0])
    shifted = (x - x.reduce("Max", list(axes), True).apply("StopGradient")).apply("Exp")
    return shifted / shifted.reduce("Sum", list(axes), True)


def masked_softmax(x: Symbol, axes: Sequence[int], mask: Symbol | None, how: str) -> Symbol:
    """The ways differ where a whole row is masked: it is "zeroed", or else uniform."""
    if mask is None:
        return softmax_over(x, axes)
    if how == "added":
        return softmax_over(x + x.ops.select(mask, 0.0, MASKED_OUT), axes)
    result = softmax_over(x.where(mask, MASKED_OUT), axes)
    return result.where(mask, 0) if how == "zeroed" else result


def masking_of(call: Call, robust_key: str) -> str:
    is_robust = call.flag(robust_key)
    return "zeroed" if call.version.since(3, 10) else "replaced" if is_robust else "added"


@layer("Softmax", mask="kept")
def softmax(call: Call) -> Symbol:
    mask = call.args[1] if len(call.args) > 1 else call.mask
    return masked_softmax(call.input.real(), call.axes(), mask, masking_of(call, "robust_masking"))
