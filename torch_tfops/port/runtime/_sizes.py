"""Arithmetic on shapes whose length is known only when the model runs."""

import operator
from collections.abc import Sequence
from typing import Any

import torch


def each(operation: str, first: Any, second: Any) -> list[Any]:
    """Broadcast ``"max"``, ``"min"`` or a function of `operator` over lists and numbers."""
    extremes = {"max": torch.sym_max, "min": torch.sym_min}
    function = extremes[operation] if operation in extremes else getattr(operator, operation)
    a, b = (list(x) if isinstance(x, list | tuple) else [x] for x in (first, second))
    a, b = a * len(b) if len(a) == 1 else a, b * len(a) if len(b) == 1 else b
    return [function(x, y) for x, y in zip(a, b, strict=True)]


def join(*lists: Sequence[Any]) -> list[Any]:
    return [item for items in lists for item in items]


def pick(items: Sequence[Any], indices: Sequence[int]) -> list[Any]:
    return [items[index] for index in indices]
