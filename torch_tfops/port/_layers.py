"""The public layers as a loaded model has them, with their weights under TensorFlow's names."""

from collections.abc import Iterator
from typing import Any

from torch.nn import Module, Parameter

from .. import nn
from .._internals import weights_of


class Ported(Module):
    """``layer.filter`` stands for ``layer.kernel``, or for a weight that another module holds."""

    # By the class's name for each weight: its holder, or None for this layer, and its name there.
    _places: dict[str, tuple[Module | None, str]]

    def _place(self, name: str) -> tuple[Module | None, str] | None:
        return self.__dict__["_places"].get(name) if "_places" in self.__dict__ else None

    def __getattr__(self, name: str) -> Any:
        if (place := self._place(name)) is None:
            return super().__getattr__(name)
        return getattr(self if place[0] is None else place[0], place[1])

    def weights_named(self, *names: str) -> list[Any]:
        return weights_of(self, names, self.__dict__.get("_places"))

    def __setattr__(self, name: str, value: Any) -> None:
        if (place := self._place(name)) is None:
            super().__setattr__(name, value)
        else:
            setattr(self if place[0] is None else place[0], place[1], value)

    def named_parameters(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Parameter]]:
        """The borrowed ones too. A model lists them once, under their holder."""
        yield from super().named_parameters(prefix, recurse, remove_duplicate)
        for name, (holder, _) in self.__dict__.get("_places", {}).items():
            is_outside = holder is not None and not (recurse and holder in self.modules())
            if is_outside and isinstance(weight := getattr(self, name), Parameter):
                yield f"{prefix}.{name}" if prefix else name, weight

    def reset_parameters(self) -> None:
        if "_places" in self.__dict__:  # Until then its weights are stand-ins.
            super().reset_parameters()  # type: ignore[misc]


class BatchNormalization(Ported, nn.BatchNormalization): ...


class Conv1D(Ported, nn.Conv1D): ...


class Conv2D(Ported, nn.Conv2D): ...


class Conv2DTranspose(Ported, nn.Conv2DTranspose): ...


class Conv3D(Ported, nn.Conv3D): ...


class Conv3DTranspose(Ported, nn.Conv3DTranspose): ...


class Dense(Ported, nn.Dense): ...


class DepthwiseConv2D(Ported, nn.DepthwiseConv2D): ...


class Embedding(Ported, nn.Embedding): ...


class FusedPadConv2D(Ported, nn.FusedPadConv2D): ...


class FusedResizeAndPadConv2D(Ported, nn.FusedResizeAndPadConv2D): ...


class GroupNormalization(Ported, nn.GroupNormalization): ...


class LayerNormalization(Ported, nn.LayerNormalization): ...


class PReLU(Ported, nn.PReLU): ...


class Projection(Ported, nn.Projection): ...


class BasicGRU(Ported, nn.BasicGRU): ...


class BasicLSTM(Ported, nn.BasicLSTM): ...


class BasicRNN(Ported, nn.BasicRNN): ...


class GRU(Ported, nn.GRU): ...


class LSTM(Ported, nn.LSTM): ...


class SimpleRNN(Ported, nn.SimpleRNN): ...
