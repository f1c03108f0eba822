"""Arithmetic on shapes whose length is known only when the model runs."""

import operator
from collections.abc import Sequence
from typing import Any


def larger(first: int, second: int) -> int:
    """A branch, since a symbolic ``max`` in every later size can make compiling take hours."""
    return first if first >= second else second


def smaller(first: int, second: int) -> int:
    return first if first <= second else second


def each(operation: str, first: Any, second: Any) -> list[Any]:
    """Broadcast ``"larger"``, ``"smaller"`` or a function of `operator` over lists and numbers."""
    extremes = {"larger": larger, "smaller": smaller}
    function = extremes[operation] if operation in extremes else getattr(operator, operation)
    a, b = (list(x) if isinstance(x, list | tuple) else [x] for x in (first, second))
    a, b = a * len(b) if len(a) == 1 else a, b * len(a) if len(b) == 1 else b
    return [function(x, y) for x, y in zip(a, b, strict=True)]


def join(*lists: Sequence[Any]) -> list[Any]:
    return [item for items in lists for item in items]


def pick(items: Sequence[Any], indices: Sequence[int]) -> list[Any]:
    return [items[index] for index in indices]
