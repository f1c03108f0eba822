"""TensorFlow's TensorArrays and tensor lists."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

_Shape = Sequence[int] | int | None  # With -1 for a size that is not known, or as the rank.


class _Change(NamedTuple):
    """What a list had where the ``newer`` one differs."""

    newer: "TensorList"
    length: int
    place: int
    item: Tensor | None


def _put(items: list[Tensor | None], length: int, index: int, item: Tensor | None) -> None:
    items[length:] = [None] * (length - len(items))
    if index < length:
        items[index] = item


class TensorList:
    """A list that never changes: a write gives a new one, in constant time.

    The newest version has the items. An older one only notes how it differs from the next, and gets
    items of its own if it is used again, which a loop's never are.
    """

    def __init__(
        self, items: list[Tensor | None], like: tuple[_Shape, Any, Any], grows: bool
    ) -> None:
        self._own: list[Tensor | None] | None = items
        self._change: _Change | None = None
        self._like, self._grows = like, grows

    @property
    def _items(self) -> list[Tensor | None]:
        if self._own is None:
            changes, version = [], self
            while version._change:
                changes.append(version._change)
                version = version._change.newer
            items = list(version._items)
            for change in reversed(changes):
                _put(items, *change[1:])
            self._own, self._change = items, None
        return self._own

    def _next(self, index: int, length: int, item: Tensor | None) -> "TensorList":
        """The version of that length, and with that item if it has the index."""
        items, newer = self._items, TensorList(self._items, self._like, self._grows)
        replaced = items[index] if index < len(items) else None
        self._own, self._change = None, _Change(newer, len(items), index, replaced)
        _put(items, length, index, item)
        return newer

    def __len__(self) -> int:
        return len(self._items)

    def _checked(self, index: int, grows: bool = False) -> int:
        if index < 0 or not (grows or index < len(self)):
            raise IndexError(f"the index {index} is outside a list of {len(self)} tensors")
        return index

    def __getitem__(self, index: int) -> Tensor:
        item = self._items[self._checked(index)]
        return self._zeros() if item is None else item

    def write(self, index: int, item: Tensor, grows: bool = False) -> "TensorList":
        length = max(len(self), self._checked(index, grows or self._grows) + 1)
        return self._next(index, length, item)

    def push(self, item: Tensor) -> "TensorList":
        return self.write(len(self), item, grows=True)

    def popped(self) -> tuple["TensorList", Tensor]:
        item = self[last := len(self) - 1]
        return self._next(last, last, None), item

    def holding(self, items: Iterable[Tensor | None]) -> "TensorList":
        return TensorList(list(items), self._like, self._grows)

    def resized(self, length: int) -> "TensorList":
        return self.holding([*self._items, *[None] * (length - len(self))][:length])

    def scatter(self, indices: Sequence[int], stacked: Tensor, grows: bool = False) -> "TensorList":
        result = TensorList(
            list(self._items), (list(stacked.shape[1:]), *self._like[1:]), self._grows
        )
        for index, item in zip(indices, stacked.unbind(), strict=True):
            result = result.write(index, item, grows)
        return result

    def element_shape(self, hint: _Shape = None) -> list[int]:
        """That of a written element, or else what is declared."""
        if (item := next((item for item in self._items if item is not None), None)) is not None:
            return list(item.shape)
        known = [shape for shape in (self._like[0], hint) if isinstance(shape, Sequence)]
        if not known:
            raise ValueError("a list has no elements yet, and the graph does not give their shape")
        return [max(sizes) for sizes in zip(*known, strict=True)]

    def _zeros(self, hint: _Shape = None) -> Tensor:
        if -1 in (shape := self.element_shape(hint)):
            raise ValueError(f"a list's element was never written, and its shape is only {shape}")
        return torch.zeros(shape, dtype=self._like[1], device=self._like[2])

    def stack(self, indices: Sequence[int] | None = None, *, shape: _Shape = None) -> Tensor:
        items = self._items if indices is None else [self._items[self._checked(i)] for i in indices]
        zeros = self._zeros(shape) if not items or any(item is None for item in items) else None
        if zeros is not None and not items:
            return zeros.new_empty(0, *zeros.shape)
        return torch.stack([zeros if item is None else item for item in items])  # type: ignore[misc]

    def concat(self, shape: _Shape = None) -> tuple[Tensor, Tensor]:
        """The elements joined along their first axis, and their lengths."""
        items = [self._zeros(shape) if item is None else item for item in self._items]
        lengths = torch.tensor(
            [item.shape[0] for item in items], dtype=torch.int64, device=self._like[2]
        )
        if items:
            return torch.cat(items), lengths
        rest = self.element_shape(shape)[1:]
        return torch.empty([0, *rest], dtype=self._like[1], device=self._like[2]), lengths


def new_list(
    length: int, *, shape: _Shape, dtype: torch.dtype, device: torch.device, grows: bool = False
) -> TensorList:
    """Its elements are zeros until they are written. With ``grows``, a write may extend it."""
    if length < 0:
        raise ValueError(f"a list cannot have {length} tensors")
    return TensorList([None] * length, (shape, dtype, device), grows)


def list_of(stacked: Tensor) -> TensorList:
    like = list(stacked.shape[1:]), stacked.dtype, stacked.device
    return TensorList(list(stacked.unbind()), like, grows=False)
