"""Keras's recurrent layers."""

from collections.abc import Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor

from .._arguments import check_tensor, flag, integer
from .._signatures import public
from ..ops._recurrent import Cell, recur
from ._keras import ACTIVATIONS, Named, parse_activation
from ._layer import keras_arguments
from ._plain_weights import PlainWeights

States = Tensor | Sequence[Tensor] | None

_FLAGS = ("return_sequences", "return_state", "go_backwards", "zero_output_for_mask")


class Recurrent(PlainWeights):
    state_count: ClassVar[int] = 1

    def set_up(
        self, in_channels: int, units: int, activation: Named | None, flags: Sequence[bool]
    ) -> None:
        op = type(self).__name__
        self.in_channels = integer(op, "in_channels", in_channels, 1)
        self.units = integer(op, "units", units, 1)
        self.activation = parse_activation(op, activation)
        for name, value in zip(_FLAGS, flags, strict=True):
            setattr(self, name, flag(op, name, value))

    def as_cell(self) -> Cell:
        raise NotImplementedError

    def argument(self, name: str) -> object:
        return self.bias is not None if name == "bias" else super().argument(name)

    def forward(
        self, sequences: Tensor, initial_state: States = None, mask: Tensor | None = None
    ) -> Any:
        flags = [getattr(self, name) for name in _FLAGS]
        return _run(
            sequences,
            type(self).__name__,
            initial_state,
            mask,
            tuple(self.as_cell()),
            self.state_count,
            *flags,
        )


def _function(activation: Named | None) -> Any:
    return ACTIVATIONS[activation] if isinstance(activation, str) else activation or torch.clone


@public()
def _run(
    sequences: Tensor,
    op: str,
    initial_state: States,
    mask: Tensor | None,
    fields: Sequence[Any],
    state_count: int,
    return_sequences: bool,
    return_state: bool,
    go_backwards: bool,
    zero_output_for_mask: bool,
) -> Any:
    cell = Cell(*fields)
    cell = cell._replace(activation=_function(cell.activation), gate=_function(cell.gate))
    check_tensor(op, "sequences", sequences, 3, None)
    batch, steps, channels = sequences.shape
    if channels != cell.kernel.shape[0]:
        raise ValueError(
            f"{op}: sequences must have {cell.kernel.shape[0]} channels (in_channels), got "
            f"shape {list(sequences.shape)}"
        )
    shape = batch, cell.recurrent_kernel.shape[0]
    if initial_state is None:
        initial_state = [sequences.new_zeros(shape)] * state_count
    states = [initial_state] if isinstance(initial_state, Tensor) else list(initial_state)
    if len(states) != state_count or any(state.shape != shape for state in states):
        given = [list(state.shape) for state in states]
        raise ValueError(
            f"{op}: initial_state must be {state_count} of shape {list(shape)}, got {given}"
        )
    if mask is not None and (mask.dtype is not torch.bool or mask.shape != (batch, steps)):
        raise ValueError(
            f"{op}: mask must be bools of shape {[batch, steps]}, got {mask.dtype} "
            f"{list(mask.shape)}"
        )

    def in_order(tensor: Tensor) -> Tensor:
        return tensor.transpose(0, 1).flip(0) if go_backwards else tensor.transpose(0, 1)

    mask = None if mask is None else in_order(mask)
    outputs, last = recur(
        cell, in_order(sequences), states, mask, zero_output_for_mask, return_state
    )
    if return_sequences:
        output = outputs.transpose(0, 1)
    else:
        output = outputs[-1] if steps else sequences.new_zeros(shape)
    return (output, *last) if return_state else output


class _KerasLayer(Recurrent):
    kernel: Tensor
    recurrent_kernel: Tensor
    bias: Tensor | None

    def add_weights(
        self,
        gates: int,
        bias_shape: Sequence[int] | None,
        initializers: Sequence[Named],
        *place: Any,
    ) -> None:
        width = gates * self.units
        self.add_weight("kernel", (self.in_channels, width), initializers[0], *place)
        self.add_weight("recurrent_kernel", (self.units, width), initializers[1], *place)
        self.add_weight(
            "bias", None if bias_shape is None else (*bias_shape, width), initializers[2], *place
        )
        self.recurrent_initializer = initializers[1]
        self.reset_parameters()


class SimpleRNN(_KerasLayer):
    """``h = activation(x @ kernel + h @ recurrent_kernel + bias)``. The rest is as in `LSTM`."""

    @keras_arguments(use_bias="bias")
    def __init__(
        self,
        in_channels: int,
        units: int,
        activation: Named | None = "tanh",
        *,
        bias: bool = True,
        return_sequences: bool = False,
        return_state: bool = False,
        go_backwards: bool = False,
        zero_output_for_mask: bool = False,
        kernel_initializer: Named = "glorot_uniform",
        recurrent_initializer: Named = "orthogonal",
        bias_initializer: Named = "zeros",
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        flags = return_sequences, return_state, go_backwards, zero_output_for_mask
        self.set_up(in_channels, units, activation, flags)
        initializers = kernel_initializer, recurrent_initializer, bias_initializer
        self.add_weights(
            1, () if flag("SimpleRNN", "bias", bias) else None, initializers, device, dtype
        )

    def as_cell(self) -> Cell:
        return Cell("simple", self.kernel, self.recurrent_kernel, self.bias, self.activation)


class LSTM(_KerasLayer):
    """Keras's LSTM, on ``[batch, steps, in_channels]``.

    Call it as ``layer(sequences, initial_state=None, mask=None)``. The states are ``[h, c]``. Where
    the ``[batch, steps]`` mask is false they stay, and the output is the previous one.

    Args:
        return_sequences: Whether to give every step's output, and not only the last.
        return_state: Whether to give ``(output, h, c)``.
        go_backwards: Whether to start at the last step. The outputs come in the order of working.
        zero_output_for_mask: Whether a step that is left out gives zeros.

    >>> LSTM(3, 8, return_sequences=True)(torch.zeros(2, 5, 3)).shape
    torch.Size([2, 5, 8])
    """

    state_count = 2

    @keras_arguments(use_bias="bias")
    def __init__(
        self,
        in_channels: int,
        units: int,
        activation: Named | None = "tanh",
        recurrent_activation: Named | None = "sigmoid",
        *,
        bias: bool = True,
        unit_forget_bias: bool = True,
        return_sequences: bool = False,
        return_state: bool = False,
        go_backwards: bool = False,
        zero_output_for_mask: bool = False,
        kernel_initializer: Named = "glorot_uniform",
        recurrent_initializer: Named = "orthogonal",
        bias_initializer: Named = "zeros",
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        flags = return_sequences, return_state, go_backwards, zero_output_for_mask
        self.set_up(in_channels, units, activation, flags)
        initializers = kernel_initializer, recurrent_initializer, bias_initializer
        self.recurrent_activation = parse_activation("LSTM", recurrent_activation)
        self.unit_forget_bias = flag("LSTM", "unit_forget_bias", unit_forget_bias)
        self.add_weights(4, () if flag("LSTM", "bias", bias) else None, initializers, device, dtype)

    def reset_parameters(self) -> None:
        super().reset_parameters()
        if self.unit_forget_bias and self.bias is not None:
            self.bias.detach()[self.units : 2 * self.units] = 1

    def as_cell(self) -> Cell:
        weights = self.kernel, self.recurrent_kernel, self.bias
        return Cell("lstm", *weights, self.activation, self.recurrent_activation)


class GRU(_KerasLayer):
    """Keras's GRU, which has one state. The rest is as in `LSTM`.

    With ``reset_after`` the reset gate acts after the recurrent product, as in torch, and ``bias``
    has a row for the inputs and one for the state.
    """

    @keras_arguments(use_bias="bias")
    def __init__(
        self,
        in_channels: int,
        units: int,
        activation: Named | None = "tanh",
        recurrent_activation: Named | None = "sigmoid",
        *,
        bias: bool = True,
        reset_after: bool = True,
        return_sequences: bool = False,
        return_state: bool = False,
        go_backwards: bool = False,
        zero_output_for_mask: bool = False,
        kernel_initializer: Named = "glorot_uniform",
        recurrent_initializer: Named = "orthogonal",
        bias_initializer: Named = "zeros",
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        flags = return_sequences, return_state, go_backwards, zero_output_for_mask
        self.set_up(in_channels, units, activation, flags)
        initializers = kernel_initializer, recurrent_initializer, bias_initializer
        self.recurrent_activation = parse_activation("GRU", recurrent_activation)
        self.reset_after = flag("GRU", "reset_after", reset_after)
        rows = (2,) if self.reset_after else ()
        self.add_weights(
            3, rows if flag("GRU", "bias", bias) else None, initializers, device, dtype
        )

    def as_cell(self) -> Cell:
        bias, second = self.bias, None
        if self.reset_after and bias is not None:
            bias, second = bias[0], bias[1]
        kind: Any = "gru" if self.reset_after else "gru_reset_before"
        functions = self.activation, self.recurrent_activation
        return Cell(kind, self.kernel, self.recurrent_kernel, bias, *functions, second)
