"""What all layers share."""

import inspect
from collections.abc import Sequence
from typing import Any, cast

import torch

from .._arguments import Ints, Pair, integer


class Layer(torch.nn.Module):
    """A module that keeps its arguments as attributes of the same names."""

    def keep(self, *values: object) -> None:
        """Keep a value for each of the constructor's arguments, in their order."""
        self._kept = tuple(inspect.signature(type(self)).parameters)
        for name, value in zip(self._kept, values, strict=True):
            setattr(self, name, value)

    def kept(self, **overrides: object) -> dict[str, Any]:
        """Those values as keywords, but for any override that is not None."""
        given = {name: value for name, value in overrides.items() if value is not None}
        return {name: getattr(self, name) for name in self._kept} | given

    def counts(self, **given: int) -> list[int]:
        """Check numbers of channels and groups."""
        return [integer(type(self).__name__, name, value, 1) for name, value in given.items()]

    def argument(self, name: str) -> object:
        """The value of a constructor argument that builds this layer again."""
        return getattr(self, name, inspect.Parameter.empty)

    def extra_repr(self) -> str:
        """The arguments that differ from their defaults, so that ``repr`` reads like the call."""
        shown = []
        for name, parameter in inspect.signature(type(self)).parameters.items():
            value = self.argument(name)
            if isinstance(value, torch.Tensor):
                value = value.detach() if value.is_meta else value.item()
            if value is not inspect.Parameter.empty and value != parameter.default:
                shown.append(f"{name}={value!r}")
        return ", ".join(shown)


def target_size(layer: Layer, own: Pair | None, given: Ints | None) -> Ints:
    """The size given to this call, or else the one given to the layer."""
    size = own if given is None else given
    if size is None:
        raise ValueError(f"{type(layer).__name__}: give a size, to the layer or to each call")
    return size


def four_pairs(pads: tuple[Pair, Pair], data_format: str) -> tuple[Pair, ...]:
    """Row and column pads in TensorFlow's form."""
    return ((0, 0), *pads, (0, 0)) if data_format == "NHWC" else ((0, 0), (0, 0), *pads)


def padding_argument(pads: Sequence[str | Pair], data_format: str) -> str | tuple[Pair, ...]:
    """Each axis's padding as one argument: ``"SAME"``, ``"VALID"`` or four pairs."""
    return (
        pads[0]
        if isinstance(pads[0], str)
        else four_pairs(cast(tuple[Pair, Pair], pads), data_format)
    )
