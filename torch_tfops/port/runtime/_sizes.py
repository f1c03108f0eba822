"""Arithmetic on shapes whose length is known only when the model runs."""

import operator
from collections.abc import Iterator, Sequence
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
    return [function(x, y) for x, y in broadcast_pairs(a, b)]


def broadcast_pairs(first: list[Any], second: list[Any]) -> Iterator[tuple[Any, Any]]:
    """A list of one item pairs with every item of the other."""
    first = first * len(second) if len(first) == 1 else first
    return zip(first, second * len(first) if len(second) == 1 else second, strict=True)


def join(*lists: Sequence[Any]) -> list[Any]:
    return [item for items in lists for item in items]


def pick(items: Sequence[Any], indices: Sequence[int]) -> list[Any]:
    return [items[index] for index in indices]
