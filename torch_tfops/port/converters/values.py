"""What a TensorFlow tensor becomes while the module is built."""

from dataclasses import dataclass
from typing import Any, TypeAlias

import torch
from torch.fx import Proxy

from ..ir import Stored, is_sizes


@dataclass(frozen=True)
class Sizes:
    """Shapes, and what is computed from them, as Python integers or bools.

    As tensors they would make a GPU wait and ``torch.compile`` break its graph.
    """

    value: Any  # A number or a list, nested `rank` deep. A proxy may stand for any part.
    rank: int
    dtype: torch.dtype


@dataclass(frozen=True)
class Several:
    """A node's outputs, which are taken out of ``results`` as they are needed."""

    results: Any
    count: int


Converted: TypeAlias = Proxy | Sizes | Stored


def as_sizes(value: Converted) -> Sizes | None:
    if not isinstance(value, Stored):
        return value if isinstance(value, Sizes) else None
    if value.slot or not is_sizes(value.tensor.dtype, value.tensor.shape):
        return None
    return Sizes(value.tensor.tolist(), value.tensor.ndim, value.tensor.dtype)
