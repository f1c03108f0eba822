"""Puts what the user gives in ``custom_layers=`` in the place of a layer, with its weights."""

import collections
import copy
import inspect
import keyword
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.fx.node import map_aggregate

from ... import runtime
from ..._errors import PortError
from ..._names import RESERVED, Namer, identifier
from ...ir import Dim, Shape
from ...ir.declared import DeclaredModule
from ...ir.sizes import declared
from .architecture import Layer, Weight
from .calls import Call
from .symbols import Symbol, symbols_in

_TRIED_SIZES = ((2, 64), (3, 96))  # For a batch, and for another size, that is not declared.
_LARGEST_TRIED = 2**26  # Elements.
_TAKEN = RESERVED | {"function", "takes_mode", "weight_names"}
_SYNONYMS = {
    **dict.fromkeys(["kernel", "gamma", "embeddings"], "weight"),
    **{"beta": "bias", "moving_mean": "running_mean", "moving_variance": "running_var"},
}


def names_of(layer: Layer) -> list[str]:
    """By which it can be supplied, the most specific first."""
    kind = layer.saved_as.get("class_name", layer.kind)
    registered = layer.saved_as.get("registered_name")
    return [layer.name, *filter(None, [registered]), kind, kind.rpartition(">")[2]]


def find(call: Call) -> Any:
    given = call.parts.supplied
    return next((given[n] for n in (call.place.name, *names_of(call.layer)) if n in given), None)


def _parameters(function: Callable[..., Any]) -> Mapping[str, inspect.Parameter]:
    try:
        return inspect.signature(function).parameters
    except (TypeError, ValueError):  # torch's own functions have no signature.
        return {}


def _accepted(function: Callable[..., Any], keywords: Mapping[str, Any]) -> dict[str, Any]:
    names = _parameters(function)
    return {name: value for name, value in keywords.items() if name in names and value is not None}


def call_supplied(call: Call, given: Any) -> Any:
    layer, what = call.layer, f"custom_layers: what is given for {call.place.name!r}"
    weights = [Weight(name, t.float() if t.is_floating_point() else t) for name, t in layer.weights]
    if isinstance(given, type):
        config = {key: value for key, value in layer.config.items() if key != "dtype"}
        try:
            given = given(**_accepted(given, config))
        except TypeError as error:
            raise PortError(f"{what} cannot be made from the layer's config: {error}") from error
    if isinstance(given, nn.Module):
        module, function, extra = copy.deepcopy(given), given.forward, 0
        state = _matched(module, weights, what)
        module.load_state_dict(state, strict=False)
    else:
        namer = Namer()
        state = {namer.unique(identifier(_role(w.name), _TAKEN)): w.tensor for w in weights}
        module = runtime.SuppliedFunction(given, state, "training" in _parameters(given))
        function, extra = given, len(state)
    args, keywords = _arguments(call, function, extra)
    trains = {key for key, parameter in module.named_parameters() if parameter.requires_grad}
    held = [call.variable(k.replace(".", "/"), t, k in trains) for k, t in state.items()]
    for key in layer.config:
        if key.endswith("_regularizer") and key != "activity_regularizer" and layer.config[key]:
            call.parts.unknown_penalties[f"{key} of {call.place.name}"] = None

    shapes, dtypes, count = _tried(module, args, keywords, call.outputs_used)
    declaration = DeclaredModule(
        name=type(module).__name__,
        make=lambda: module,
        path=call.place.path,
        shapes=lambda *_: tuple(shapes),
        args=args,
        keywords=keywords,
        results=count,
        roles=list(state),
    )
    outputs = call.ops.declare(declaration, held, dtypes)
    if getattr(given, "supports_masking", False):
        outputs = [output.masked(symbols_in(args)[0].mask) for output in outputs]
    return outputs[0] if count is None else outputs


def _arguments(call: Call, function: Callable[..., Any], weights: int) -> tuple[Any, Any]:
    """As Keras passes them, except that a list is spread if the function has room for it."""
    args, keywords = list(call.args), dict(call.arguments.entries)
    stated = call.layer.config.get("arguments") if call.layer.kind == "Lambda" else None
    offered = {"mask": symbols_in(args)[0].mask, **(stated or {}), **keywords}
    offered["training"] = call.training
    needed = {name: v for name, v in keywords.items() if name != "mask" and symbols_in(v)}
    if not all(name.isidentifier() and not keyword.iskeyword(name) for name in needed):
        raise ValueError(f"it is called with the keywords {list(needed)}")  # They become code.
    keywords = needed | _accepted(function, offered)
    required = [
        parameter
        for name, parameter in _parameters(function).items()
        if parameter.default is parameter.empty and name not in (*keywords, "training")
    ]
    if len(args) == 1 and isinstance(args[0], list) and len(required) == len(args[0]) + weights > 1:
        args = args[0]
    return args, keywords


def _role(name: str) -> str:
    return name.rpartition("/")[2].partition(":")[0]


def _in_torch(module: nn.Module, key: str, tensor: Tensor) -> Tensor:
    """torch's own layers have their kernels' axes in another order."""
    holder, _, name = key.rpartition(".")
    kernels = (nn.Linear, nn.modules.conv._ConvNd)
    if name == "weight" and isinstance(module.get_submodule(holder), kernels) and tensor.ndim > 1:
        return tensor.permute(-1, -2, *range(tensor.ndim - 2)).contiguous()
    return tensor


def _matched(module: nn.Module, weights: Sequence[Weight], what: str) -> dict[str, Tensor]:
    """By the module's keys: by name if each has one, or else in order."""
    state = dict(module.named_parameters()) | module.state_dict()
    state = {key: t for key, t in state.items() if not key.endswith("num_batches_tracked")}
    if not weights:
        return state
    keys = _by_name(list(state), weights) or _by_place(state, weights)
    found = {key: _in_torch(module, key, w.tensor) for key, w in zip(keys, weights, strict=False)}
    if len(found) != len(weights) or any(t.shape != state[key].shape for key, t in found.items()):
        raise PortError(
            f"{what} must hold its weights, by name or in this order: "
            f"{ {w.name: tuple(w.tensor.shape) for w in weights} }. It has "
            f"{ {key: tuple(tensor.shape) for key, tensor in state.items()} }"
        )
    return state | found


def _by_name(keys: list[str], weights: Sequence[Weight]) -> list[str]:
    found = []
    for weight in weights:
        *scopes, _ = weight.name.split("/")
        roles = _role(weight.name), _SYNONYMS.get(_role(weight.name))
        names = [".".join([*scopes[i:], r]) for i in range(len(scopes) + 1) for r in roles if r]
        found.append(next(filter(keys.__contains__, names), ""))
    return found if all(found) and len(set(found)) == len(found) else []


def _by_place(state: Mapping[str, Tensor], weights: Sequence[Weight]) -> list[str]:
    """A .keras file only numbers the weights of each attribute, and sorts the attributes."""
    holders = [w.name.rpartition("/")[0].replace("/", ".") for w in weights]
    if len(set(holders)) == 1 or not all(_role(weight.name).isdigit() for weight in weights):
        return list(state) if len(state) == len(weights) else []
    inside = collections.defaultdict(list)
    for key in state:
        inside[key.rpartition(".")[0]].append(key)
    return [inside[holder].pop(0) for holder in holders if inside[holder]]


def _tried(
    module: nn.Module, args: Any, keywords: Any, used: int
) -> tuple[list[Shape | None], list[torch.dtype], int | None]:
    """The shapes and dtypes of its results, from calls on ones, and how many if it gives a list."""
    runs: list[Any] = []
    try:
        trial = copy.deepcopy(module).eval()
        with torch.no_grad(), torch.random.fork_rng([]):
            for sizes in _TRIED_SIZES:
                inputs, options = map_aggregate((args, keywords), lambda x: _ones(x, *sizes))  # noqa: B023
                runs.append(trial(*inputs, **options))
        count = None if isinstance(runs[0], Tensor) else len(runs[0])
        pairs = [tuple(runs)] if count is None else list(zip(*runs, strict=True))
        shapes: list[Shape | None] = [
            [Dim(declared=m if m == n else None) for m, n in zip(a.shape, b.shape, strict=True)]
            for a, b in pairs
        ]
        dtypes = [torch.float32 if a.is_floating_point() else a.dtype for a, _ in pairs]
    except Exception:  # It may need real values. If it is at fault, a real call will show that.
        return [None] * used, [torch.float32] * used, used if used > 1 else None
    return shapes, dtypes, count


def _ones(leaf: Any, batch: int, other: int) -> Any:
    if not isinstance(leaf, Symbol):
        return leaf
    sizes = [declared(size) or (other if axis else batch) for axis, size in enumerate(leaf.shape)]
    if math.prod(sizes) > _LARGEST_TRIED:
        raise MemoryError
    return torch.ones(sizes, dtype=leaf.dtype, device="cpu")
