"""Puts the weights, the layers and the recorded graphs together into a module."""

import collections
from collections.abc import Sequence

import torch
from torch.nn import Module, Parameter

from . import _layers
from ._errors import PortError
from ._model import Block, Body, Model, Recorded
from ._names import BODIES, parent
from .converters.builder import Builder
from .converters.declared import MODULE
from .converters.recorder import Recorder
from .fusion import fuse_attention
from .ir import Layer, Stored
from .ir.declared import DeclaredModule
from .runtime._module import Scope, add_buffer


def assemble(builder: Builder, weights: Sequence[Stored]) -> Model:
    """``weights`` are in the order that the model is to list them."""
    model = Model()
    add_buffer(model, "floats", _floats(), persistent=False)
    modules: dict[str, Module] = {"": model}

    recorders = (*builder.blocks.items(), ("", builder.recorder))
    nodes = (node for _, recorder in recorders for node in recorder.graph.nodes)
    declared = {what.path: what for node in nodes if (what := node.meta.pop(MODULE, None))}

    def module_at(path: str) -> Module:
        if path not in modules:
            holder, layer = module_at(parent(path)), builder.layers.get(path)
            if path in modules:  # It is inside a module that has just been made.
                return modules[path]
            if path in declared:
                modules.update(_make(declared[path]).named_modules(prefix=path))
            else:
                modules[path] = Scope() if not layer else Block() if layer.body else _build(layer)
            holder.add_module(path.rpartition(".")[2], modules[path])
        return modules[path]

    users = collections.defaultdict(list)
    for layer in builder.layers.values():
        for role, stored in layer.weights.items():
            users[stored].append((layer.path, role))
    places: dict[str, dict[str, tuple[Module | None, str]]] = collections.defaultdict(dict)
    for stored in weights:
        assert stored.slot
        path, _, name = stored.slot.key.rpartition(".")
        if stored.slot.trainable:
            module_at(path).register_parameter(name, Parameter(stored.tensor.contiguous()))
        else:
            module_at(path).register_buffer(name, stored.tensor.contiguous())
        for user, role in users[stored]:
            module_at(user)
            if (user, role) != (path, name):
                places[user][role] = None if user == path else modules[path], name
    for path, layer in builder.layers.items():
        if not layer.body:
            module_at(path)._places = places[path]  # type: ignore[assignment]
    for path in declared:
        module_at(path)
    for path, recorder in recorders:
        module = module_at(path)
        assert isinstance(module, Recorded)
        _install(recorder, module)
    return model.eval()


def _floats() -> torch.Tensor:
    """It shows the graph which dtype and device the model has been moved to."""
    return torch.empty(0, dtype=torch.float32, device="cpu")


def _build(layer: Layer) -> Module:
    """Without its weights."""
    try:
        module: Module = getattr(_layers, layer.kind)(**layer.arguments, device="meta")
    except (ValueError, TypeError) as error:
        raise PortError(f"the layer {layer.path!r} cannot be built: {error}") from None
    for role in layer.weights:
        delattr(module, role)
    return module


def _make(declared: DeclaredModule) -> Module:
    """Without its weights."""
    module = declared.make()
    for key in declared.weights:
        holder, _, name = key.rpartition(".")
        delattr(module.get_submodule(holder), name)
    return module


def _install(recorder: Recorder, module: Recorded) -> None:
    if recorder.path and any(node.target == "floats" for node in recorder.graph.nodes):
        module.register_buffer("floats", _floats(), persistent=False)
    for key, stored in recorder.stored.items():
        if not stored.slot:
            add_buffer(module, key, stored.tensor, persistent=False)
    for name, inner in recorder.bodies.items():
        if not hasattr(module, BODIES):
            module.add_module(BODIES, Scope())
        module.set_submodule(name, body := Body())
        body.belong_to(module)
        body.graph = inner.graph
    fuse_attention(recorder.graph, recorder.stored)
    module.graph = recorder.graph
