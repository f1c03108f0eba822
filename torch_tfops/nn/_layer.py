"""What all layers share."""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

import torch

from .._arguments import Ints, Pair, flag, integer
from .._internals import weights_of
from .._layout import CHANNELS_LAST_FORMATS, has_channels_first
from .._signatures import renamed

_Init = TypeVar("_Init", bound=Callable[..., None])

# Keras's arguments that change no result.
_IGNORED = ("name", "input_shape", "batch_input_shape", "input_dim")


def keras_arguments(required: int = 0, **aliases: str) -> Callable[[_Init], _Init]:
    """Let a constructor take the arguments of Keras's layer, some of them under these aliases.

    ``required`` counts the arguments of a convolution, of which Keras has all but ``in_channels``.
    """

    def decorate(init: _Init) -> _Init:
        names = list(inspect.signature(init).parameters)[1:]

        @functools.wraps(init)
        def construct(self: "Layer", *args: Any, **kwargs: Any) -> None:
            op = type(self).__name__
            trainable = flag(op, "trainable", kwargs.pop("trainable", True))
            if "trainable" in names:
                kwargs["trainable"] = trainable
            kwargs = renamed(op, _without_idle(op, kwargs, names), aliases)
            if required and _lacks_in_channels(args, kwargs, names, required):
                args = None, *args
            init(self, *args, **kwargs)
            for parameter in () if trainable else self.parameters():
                parameter.requires_grad = False

        return cast(_Init, construct)

    return decorate


def _without_idle(op: str, kwargs: dict[str, Any], own: list[str]) -> dict[str, Any]:
    penalties = [name for name in kwargs if name.endswith(("_regularizer", "_constraint"))]
    for name in penalties:
        if kwargs[name] is not None:
            raise TypeError(
                f"{op}: {name} must be None. In torch, add a penalty to the loss, and apply a "
                "constraint after the optimizer's step"
            )
    idle = {*_IGNORED, *penalties}.difference(own)
    return {name: value for name, value in kwargs.items() if name not in idle}


def _lacks_in_channels(
    args: Sequence[Any], kwargs: dict[str, Any], names: list[str], count: int
) -> bool:
    """Whether the arguments make sense only in Keras's order."""
    if "in_channels" in kwargs or (args and args[0] is None):
        return False
    numbers = count if names[count] == "activation" else count + 1
    return (
        len(args) + len(kwargs.keys() & names[:count]) < count
        or any(isinstance(arg, list | tuple) for arg in args[: count - 1])  # A kernel size.
        # The padding, or the activation.
        or any(isinstance(arg, str) or callable(arg) for arg in args[:numbers])
    )


class Layer(torch.nn.Module):
    """A module that keeps its arguments as attributes of the same names."""

    def argument(self, name: str) -> object:
        """The value of a constructor argument that builds this layer again."""
        return getattr(self, name, inspect.Parameter.empty)

    def weights_named(self, *names: str) -> list[Any]:
        return weights_of(self, names)

    def optional_count(self, name: str, value: int | None) -> int | None:
        return None if value is None else integer(type(self).__name__, name, value, 1)

    def extra_repr(self) -> str:
        """The arguments that differ from their defaults, so that ``repr`` reads like the call."""
        shown = []
        for name, parameter in inspect.signature(type(self)).parameters.items():
            value = self.argument(name)
            if isinstance(value, torch.nn.Module):
                continue  # It is shown as a child.
            if isinstance(value, torch.Tensor):
                is_whole = type(value.detach()) is torch.Tensor and not value.is_meta
                value = value.item() if is_whole else value.detach()
            if value is not inspect.Parameter.empty and not _is_default(value, parameter):
                shown.append(f"{name}={value!r}")
        return ", ".join(shown)


def _is_default(value: object, parameter: inspect.Parameter) -> bool:
    if parameter.name == "data_format":
        return value in CHANNELS_LAST_FORMATS
    if parameter.name in ("strides", "dilations") and isinstance(value, tuple):
        return value == parameter.default or set(value) == {parameter.default}
    return bool(value == parameter.default)


def target_size(layer: Layer, own: Pair | None, given: Ints | None) -> Ints:
    """The size given to this call, or else the one given to the layer."""
    size = own if given is None else given
    if size is None:
        raise ValueError(f"{type(layer).__name__}: give a size, to the layer or to each call")
    return size


def all_pairs(pads: Sequence[Pair], data_format: str) -> tuple[Pair, ...]:
    """The spatial dimensions' pads in TensorFlow's form."""
    return ((0, 0), (0, 0), *pads) if has_channels_first(data_format) else ((0, 0), *pads, (0, 0))


def padding_argument(pads: Sequence[str | Pair], data_format: str) -> str | tuple[Pair, ...]:
    """Each axis's padding as one argument: ``"SAME"``, ``"VALID"`` or a pair for each dimension."""
    return (
        pads[0] if isinstance(pads[0], str) else all_pairs(cast(Sequence[Pair], pads), data_format)
    )
