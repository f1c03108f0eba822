"""The values in a Keras config, and a view of a layer's that notes which entries were read."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

_REQUIRED: Any = object()
_LARGEST = 2**31 - 1
# Entries that change nothing once a layer is built and has its weights.
_IDLE = re.compile(
    r"name|trainable|dtype|autocast|dynamic|seed|rng_type|force_generator|unroll|use_cudnn|weights"
    r"|(batch_)?input_shape|input_(dim|length|dtype)|batch_size|unit_forget_bias|lora_(rank|alpha)"
    r"|(\w+_)?(init|initializer|constraint|regularizer)|bounding_box_format|rank"
)


class Version(NamedTuple):
    numbers: tuple[int, ...]
    is_standalone: bool  # From before Keras became part of TensorFlow.

    @classmethod
    def parse(cls, text: str) -> "Version":
        numbers = tuple(map(int, re.findall(r"[0-9]{1,9}", text)[:3])) or (1,)
        return cls(numbers, numbers < (2, 4) and "tf" not in text)

    @property
    def major(self) -> int:
        return self.numbers[0]

    def since(self, *numbers: int) -> bool:
        return self.numbers >= numbers


@dataclass(frozen=True)
class Reference:
    """An output of a layer's call. Keras 3 also records what it is like."""

    layer: str
    call: int
    index: int
    shape: Any = None
    dtype: Any = None


def _decoded(entry: dict[str, Any]) -> Any:
    kind, inner = entry.get("class_name"), entry.get("config")
    if kind in ("__tuple__", "TensorShape", "__numpy__", "__tensor__"):
        return inner["value"] if isinstance(inner, dict) else entry.get("items", inner)
    if kind == "__keras_tensor__" and isinstance(inner, dict):
        layer, call, index = inner["keras_history"]
        return Reference(layer, call, index, inner.get("shape"), inner.get("dtype"))
    if kind == "__ellipsis__":
        return ...
    if kind == "__slice__":
        return inner
    return entry["value"] if entry.keys() == {"type", "value"} else entry  # A NumPy array.


def decode(text: Any) -> Any:
    return json.loads(text, object_hook=_decoded)


def _integer(key: str, value: Any, least: int) -> int:
    if type(value) not in (int, float) or not least <= value <= _LARGEST or value % 1:
        raise ValueError(f"{key} must be a whole number of at least {least}, got {value!r:.80}")
    return int(value)


class Config:
    """An entry that is missing or None gives the default."""

    def __init__(self, entries: Mapping[str, Any]) -> None:
        self.entries, self._read = entries, set[str]()

    def get(self, key: str, default: Any = _REQUIRED) -> Any:
        self._read.add(key)
        if (value := self.entries.get(key)) is None and default is _REQUIRED:
            raise NotImplementedError(f"its config lacks {key!r}")
        return default if value is None else value

    def ignore(self, *keys: str) -> None:
        self._read.update(keys)

    def choice(self, key: str, *allowed: Any) -> Any:
        """The first is the default."""
        value = self.get(key, allowed[0])
        if (value := value.lower() if isinstance(value, str) else value) not in allowed:
            raise NotImplementedError(f"{key}={value!r:.80} is not implemented")
        return value

    def flag(self, key: str, default: bool = False) -> bool:
        return bool(self.choice(key, default, not default))

    def number(self, key: str, default: Any = _REQUIRED) -> float:
        if not isinstance(value := self.get(key, default), int | float):
            raise ValueError(f"{key} must be a number, got {value!r:.80}")
        return float(value)

    def share(self, key: str, default: Any = _REQUIRED) -> float:
        if not 0 <= (value := self.number(key, default)) <= 1:
            raise ValueError(f"{key} must be from 0 to 1, got {value}")
        return value

    def integer(self, key: str, default: Any = _REQUIRED, least: int = 1) -> int:
        return _integer(key, self.get(key, default), least)

    def integers(
        self, key: str, count: int | None = None, default: Any = _REQUIRED, least: int = 1
    ) -> tuple[int, ...]:
        """One number stands for ``count`` of them."""
        values = self.get(key, default)
        values = values if isinstance(values, list | tuple) else [values] * (count or 1)
        if count not in (None, len(values)):
            raise ValueError(f"{key} must have {count} numbers, got {values!r:.80}")
        return tuple(_integer(key, value, least) for value in values)

    def axes(self, key: str = "axis", default: Any = -1) -> tuple[int, ...]:
        return self.integers(key, None, default, -_LARGEST)

    def unread(self) -> list[str]:
        given = (key for key, value in self.entries.items() if value is not None)
        return sorted(key for key in given if key not in self._read and not _IDLE.fullmatch(key))
