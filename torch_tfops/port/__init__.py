"""Loads a TensorFlow model as a trainable ``nn.Module``, without TensorFlow."""

import importlib
from typing import TYPE_CHECKING, Any

from ._errors import PortError, Problem, UnsupportedError

__all__ = [
    "Comparison",
    "Model",
    "Node",
    "PortError",
    "Problem",
    "Report",
    "UnsupportedError",
    "compare",
    "converter",
    "inspect",
    "load",
    "write_source",
]

if TYPE_CHECKING:
    from ._compare import Comparison, compare
    from ._inspect import Report, inspect
    from ._load import load
    from ._model import Model
    from .converters.node import Node, converter
    from .writer import write_source
else:
    _MODULES = {
        "Comparison": "_compare",
        "Model": "_model",
        "Node": "converters.node",
        "Report": "_inspect",
        "compare": "_compare",
        "converter": "converters.node",
        "inspect": "_inspect",
        "load": "_load",
        "write_source": "writer",
    }

    def __getattr__(name: str) -> Any:
        # Written-out models import `runtime` from here, and must not need the extra.
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        try:
            return getattr(importlib.import_module(f".{_MODULES[name]}", __name__), name)
        except ModuleNotFoundError as error:
            raise ModuleNotFoundError(
                f"torch_tfops.port needs {error.name}: install torch_tfops with the extra [port]",
                name=error.name,
            ) from error
