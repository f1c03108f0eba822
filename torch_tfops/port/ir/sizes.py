"""Arithmetic on sizes that may depend on the inputs."""

import math
from collections.abc import Callable, Collection, Sequence
from typing import Any

from .types import Dim, Shape

Size = int | Dim


class MisfitError(ValueError):
    """Shapes that an op cannot take."""


class Probe:
    """The symbol of an input's size, which notes the values that the ops after it allow."""

    allowed: set[int] | None = None


def declared(size: Size) -> int | None:
    return size.declared if isinstance(size, Dim) else size


def same(first: Size, second: Size) -> bool:
    """A graph that spells out a declared size can take no other."""
    return first in (second, declared(second)) or declared(first) == second


def same_shape(first: Sequence[Size], second: Sequence[Size]) -> bool:
    return len(first) == len(second) and all(map(same, first, second))


def require(size: Size, allowed: Collection[int]) -> None:
    if not isinstance(size, Dim):
        if size not in allowed:
            raise MisfitError
    elif isinstance(probe := size.symbol, Probe) and (size.scale, size.shift) == (1, 0):
        probe.allowed = {n for n in allowed if probe.allowed is None or n in probe.allowed}


def computed(function: Callable[..., int], *sizes: Size) -> Size:
    numbers: list[Any] = list(map(declared, sizes))
    result = None if None in numbers else function(*numbers)
    is_exact = result is not None and not any(isinstance(size, Dim) for size in sizes)
    return result if is_exact else Dim(declared=result)  # type: ignore[return-value]


def add(first: Size, second: Size) -> Size:
    for a, b in ((first, second), (second, first)):
        if isinstance(a, Dim) and isinstance(b, int):
            return a.times_plus(1, b)
    return computed(lambda a, b: a + b, first, second)


def multiply(first: Size, second: Size) -> Size:
    for a, b in ((first, second), (second, first)):
        if isinstance(a, Dim) and isinstance(b, int):
            return a.times_plus(b, 0)
    return computed(lambda a, b: a * b, first, second)


def subtract(first: Size, second: Size) -> Size:
    return add(first, multiply(second, -1))


def divide(first: Size, second: Size) -> Size:
    return first if second == 1 else computed(lambda a, b: a // b, first, second)


def product(sizes: Sequence[Size]) -> Size:
    return sizes[0] if len(sizes) == 1 else computed(lambda *all: math.prod(all), *sizes)


def broadcast(first: Shape, second: Shape) -> Shape:
    rank, shape = max(len(first), len(second)), []
    for a, b in zip(*([1] * (rank - len(s)) + s for s in (first, second)), strict=True):
        a, b = (b, a) if isinstance(a, Dim) or a == 1 else (a, b)
        if a == b or b == 1 or a == 1:
            shape.append(b if a == 1 else a)
        elif isinstance(a, int):
            require(b, (1, a))
            shape.append(a)
        else:
            shape.append(computed(max, a, b))
    return shape


def reshaped(old: Shape | None, wanted: Shape) -> Shape:
    """Works out a -1, if the other sizes allow."""
    if -1 not in wanted:
        return wanted
    left, others = list(old or [Dim()]), []
    for size in wanted:
        if size in left:
            left.remove(size)
        elif size != -1:
            others.append(size)
    rest = divide(product(left), product(others))
    return [rest if size == -1 else size for size in wanted]
