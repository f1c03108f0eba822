"""A row of the porting benchmark."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from torch import Tensor


@dataclass
class Entry:
    """One op on one shape. Ours and torch's form take channels first, and TensorFlow's last."""

    name: str
    shape: tuple[int, ...]  # With the channels last.
    ours: Callable[[Tensor], Tensor]
    tensorflow: Callable[..., Any]  # Of the module, the images and any filter.
    torch: Callable[[Tensor], Tensor] | None
    planar: bool = False  # Whether the channels are first in memory too.
    weights: tuple[Tensor, ...] = ()  # Ours, then torch's.
    has_gradient: bool = True  # In TensorFlow.
    dtype: Any = None  # If not float32. Then there is no backward.
