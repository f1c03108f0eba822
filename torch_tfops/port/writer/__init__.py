"""Writes a model out as Python source and a weights file."""

import operator
import os
from pathlib import Path
from typing import Any

import torch
from torch import fx

from .. import runtime
from .._errors import PortError
from .blocks import find_blocks
from .flatten import flatten
from .loops import roll_loops
from .replace import replace_files
from .source import Regularizers, write_module


def write_source(
    model: fx.GraphModule, path: str | os.PathLike[str], *, overwrite: bool = False
) -> None:
    """Write a loaded model to ``path``, a ``.py`` file, with its weights in a ``.pt`` beside it.

    The source defines ``Model``, which runs with only torch and torch_tfops. If writing fails,
    both files stay as they were.
    """
    model = _uncompiled(model)
    source_path = Path(path).expanduser()
    if source_path.suffix != ".py":
        raise PortError(f"the source goes in a .py file, got {source_path}")
    weights_path = source_path.with_suffix(".pt")
    for target in (source_path, weights_path):
        if os.path.lexists(target) and not overwrite:
            raise FileExistsError(f"{target} exists. To replace it, use overwrite=True or --force")
    whole, ties = flatten(model)
    classes = [*find_blocks(whole), whole]
    for definition in classes:
        roll_loops(definition, over_layers=definition is whole)
    source, state = write_module(classes, ties, _regularizers(model))
    source_path.parent.mkdir(parents=True, exist_ok=True)
    replace_files(
        {
            weights_path: lambda file: torch.save(state, file),
            source_path: lambda file: file.write(source.encode()),
        }
    )


def _regularizers(model: Any) -> Regularizers | None:
    factors = getattr(model, "_penalties", {})
    unknown = getattr(model, "_unknown_penalties", ())
    if factors or unknown or any(type(m) is runtime.ActivityPenalty for m in model.modules()):
        by_weight = {id(operator.attrgetter(key)(model)): pair for key, pair in factors.items()}
        return Regularizers(by_weight, unknown)
    return None


def _uncompiled(model: Any) -> fx.GraphModule:
    """What ``torch.compile`` returns has the model as its child, and shows that one's graph."""
    for module in model.modules() if isinstance(model, torch.nn.Module) else ():
        if isinstance(module, fx.GraphModule) and module.graph is getattr(model, "graph", None):
            return module
    raise TypeError(f"write_source takes a model from `load`, got a {type(model).__name__}")
