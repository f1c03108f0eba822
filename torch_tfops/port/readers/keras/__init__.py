"""Reads the .h5, .keras and JSON files of Keras 1, 2 and 3."""

import difflib
import functools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ..._errors import PortError
from ..._names import Namer
from ...ir import Program, Signature
from . import architecture, files, layers, reference, supplied, weights
from .build import DAMAGE, Walk
from .calls import Parts
from .config import Reference
from .files import is_model, models_among
from .symbols import Symbol

__all__ = ["is_model", "layers", "models_among", "read"]


def read(path: Path, custom_layers: Mapping[str, Any]) -> Program:
    """``custom_layers`` has a module or a function by a layer's name or its class's."""
    try:
        contents = files.read(path)
        top = architecture.parse(contents.config, contents.version)
        weights.assign(top, contents.arrays, contents.version)
        walk = Walk(parts := Parts(contents.version, custom_layers, _is_theano(contents, top)))
        inputs, outputs = walk.top(top)
        _check_names(custom_layers, top, walk)
    except PortError:
        raise
    except DAMAGE as error:
        raise PortError(f"{path} is corrupt, or not a Keras model's ({error!r:.200})") from error
    assert top.model
    signature = Signature(_named(top.model.inputs, inputs), _named(top.model.outputs, outputs))
    by_layer = {name: [s.value for s in symbols] for name, symbols in walk.outputs.items()}
    return Program(
        parts.ops.graph,
        functools.partial(reference.run, contents, top, by_layer, walk.foreign),
        {"default": signature},
        parts.variables,
        layers=by_layer,
        penalties=parts.penalties,
        unknown_penalties=list(parts.unknown_penalties),
    )


def _is_theano(contents: files.Contents, top: architecture.Layer) -> bool:
    """Keras 1 did not say. Theano's order shows it, unless the weights have TensorFlow's names."""
    if contents.backend is not None or contents.version.major > 1:
        return contents.backend == "theano"
    has_order = any(map(_has_theano_order, top.walk()))
    names = (weight.name for layer in top.walk() for weight in layer.weights)
    return has_order and not any(name.endswith(":0") for name in names)


def _has_theano_order(layer: architecture.Layer) -> bool:
    if layer.kind == "Conv1D" and layer.weights:  # Only its kernel's shape says.
        return layer.weights[0].tensor.shape[2:] == (layer.config.get("kernel_size"), 1)
    return layer.config.get("data_format") == "channels_first"


def _named(
    ends: Sequence[tuple[str, Reference]], symbols: Sequence[Symbol]
) -> dict[str, str | None]:
    namer = Namer()
    return {namer.unique(name): s.value.name for (name, _), s in zip(ends, symbols, strict=True)}


def _check_names(custom_layers: Mapping[str, Any], top: architecture.Layer, walk: Walk) -> None:
    """One dict may serve several models, so only a name that looks misspelled is an error."""
    known = {name for layer in top.walk() for name in supplied.names_of(layer)} | {*walk.outputs}
    refused = [op.name for op in walk.parts.ops.graph.ops.values() if op.refusal][:2000]
    for name in custom_layers.keys() - known:
        if similar := difflib.get_close_matches(name, refused, cutoff=0.8):
            raise PortError(f"custom_layers: the model has no layer {name!r}; it has {similar}")
