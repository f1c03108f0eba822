"""Describes a model's layers and tensors so that source can make them again."""

import inspect
from typing import Any

import torch
from torch import Tensor, fx
from torch.nn import Module, Parameter

from ... import nn
from ...nn._layer import Layer
from .. import runtime
from .._errors import PortError
from .._layers import Ported
from ..ir.types import as_number
from .fresh import how_to_start
from .steps import Definition, Member

REQUIRED = inspect.Parameter.empty
_LONGEST_LITERAL = 64  # A longer tensor's values are only in the weights file.
_PAIRS = ("kernel_size", "strides", "dilations", "stride", "dilation")


def defaults_of(maker: Any) -> dict[str, Any]:
    """Each parameter of a constructor, with its default or `REQUIRED`."""
    if isinstance(maker, Definition):
        return maker.defaults
    parameters = inspect.signature(maker).parameters.values() if isinstance(maker, type) else ()
    named = (p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD))
    return {p.name: _simplified(p.name, p.default) for p in named if p.name != "device"}


def _simplified(name: str, value: Any) -> Any:
    if name == "data_format" and value in ("NWC", "NHWC", "NDHWC"):
        return None
    return (
        value[0] if name in _PAIRS and isinstance(value, tuple) and len(set(value)) == 1 else value
    )


def held_tensor(holder: Module, name: str, path: str) -> Tensor:
    key = f"{path}.{name}" if path else name
    tensor = holder._parameters.get(name, holder._buffers.get(name))
    if tensor is None:
        raise PortError(
            f"{key} is pruned or parametrized, and so cannot be written out. Make it a plain "
            "weight first, as with torch.nn.utils.prune.remove."
        )
    if type(tensor) not in (Tensor, Parameter) or tensor.is_meta:
        raise PortError(f"{key} is sharded or has no values, and so cannot be written out")
    return tensor


def describe_tensor(tensor: Tensor, path: str, node: fx.Node | None, is_saved: bool) -> Member:
    start = how_to_start(path, tensor, node) if is_saved else "kept"
    is_parameter = isinstance(tensor, Parameter)
    member = Member(
        "parameter" if is_parameter else "buffer" if is_saved else "constant", start, {}
    )
    if start != "kept" or not tensor.numel() or (is_saved and tensor.numel() > _LONGEST_LITERAL):
        member.arguments["shape"] = list(tensor.shape)
        member.is_needed_afresh = start == "kept" and tensor.numel() > 0
    else:
        member.arguments["values"] = tensor.tolist() if tensor.ndim else as_number(tensor)
    member.arguments["dtype"] = None if tensor.dtype is torch.float32 else tensor.dtype
    member.path, member.state = path, {"": tensor} if is_saved else {}
    member.fixed = ("",) if is_parameter and not tensor.requires_grad else ()
    return member


def describe_layer(module: Module, path: str, paths: dict[Module, str]) -> Member:
    cls, arguments = _constructor(module, path)
    places = module._places if isinstance(module, Ported) else {}
    try:
        with torch.device("meta"):
            fresh = cls(**arguments)
    except (TypeError, ValueError) as error:
        raise PortError(f"{path} cannot be written out: {error}") from None
    state = {}
    for key, like in fresh.state_dict(keep_vars=True).items():
        inner, _, name = key.rpartition(".")
        holder, name = places.get(key, (None, name))
        holder = module.get_submodule(inner) if holder is None else holder
        state[key] = held_tensor(holder, name, paths.get(holder, path))
        if state[key].shape != like.shape:
            raise PortError(
                f"{path} cannot be written out: its arguments do not give {key}'s shape"
            )
    if not isinstance(module, Layer) and repr(fresh) != repr(module):
        raise PortError(f"{path} cannot be written out: its attributes do not show how to build it")
    gamma = state.get("gamma")
    if cls is nn.BatchNormalization and type(gamma) is Tensor and bool((gamma == 1).all()):
        arguments["scale"] = False  # TensorFlow's op needs one, so slim gives it ones.
        del state["gamma"]
    dtype = next((tensor.dtype for tensor in state.values() if tensor.is_floating_point()), None)
    if "dtype" in defaults_of(cls):
        arguments["dtype"] = None if dtype is torch.float32 else dtype

    learned = dict(fresh.named_parameters())
    buffers = tuple(key for key in state if key in learned and type(state[key]) is Tensor)
    fixed = tuple(key for key, t in state.items() if type(t) is Parameter and not t.requires_grad)
    member = Member("layer", cls, arguments, path, state, buffers=buffers, fixed=fixed)
    member.is_needed_afresh = bool(buffers)
    return member


def _constructor(module: Module, path: str) -> tuple[type, dict[str, Any]]:
    name = type(module).__name__
    cls = getattr(nn if isinstance(module, Layer) else torch.nn, name, getattr(runtime, name, None))
    if cls is None or not (type(module) is cls or isinstance(module, Ported)):
        raise PortError(
            f"{path} is a {name}, and only the layers of torch.nn and torch_tfops.nn can be "
            "written out. Write the model first, and then put yours into its source."
        )
    arguments = {}
    for name, default in defaults_of(cls).items():
        value = (
            module.argument(name) if isinstance(module, Layer) else getattr(module, name, default)
        )
        if name == "bias" and not isinstance(value, bool):
            value = value is not None
        is_lost = value is REQUIRED or (name.endswith("_initializer") and callable(value))
        if not is_lost or default is not REQUIRED:
            arguments[name] = default if is_lost else _simplified(name, value)
    return cls, arguments
