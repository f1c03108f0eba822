"""How quantized tensors carry gradients.

An eight-bit op computes its codes as floats, and its result is their cast to the integer dtype.
That is what other ops and the model's caller get. The next eight-bit op reaches behind the cast,
which is then dropped unless something else uses it.
"""

from typing import Any

import torch
from torch.fx import Proxy

from .node import Node
from .recorder import labeled


def give_codes(node: Node, floats: Any, dtype: torch.dtype) -> Any:
    """The node's first output."""
    integers = labeled(floats, node.operation.output()).to(dtype)
    integers.node.meta["float_codes"] = True
    return integers


def take_codes(node: Node, index: int = 0) -> Any:
    """An input as floats if it has been that, and otherwise as integers."""
    codes = node.tensor(index)
    return Proxy(codes.node.args[0], codes.tracer) if "float_codes" in codes.node.meta else codes


def range_options(node: Node) -> dict[str, Any]:
    """The keywords for ``narrow_range`` and ``axis``, unless they have their defaults."""
    options: dict[str, Any] = {"narrow_range": True} if node.attr("narrow_range", False) else {}
    if (axis := node.attr("axis", -1)) < -1:
        raise NotImplementedError(f"axis={axis} is not implemented, in TensorFlow either")
    return options if axis == -1 else options | {"axis": axis}
