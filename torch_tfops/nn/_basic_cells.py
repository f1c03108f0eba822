"""TF1's recurrent cells, as layers over a whole sequence."""

import torch
from torch import Tensor

from .._arguments import real
from ..ops._recurrent import Cell
from ._keras import Named
from ._layer import keras_arguments
from ._recurrent import Recurrent


class BasicRNN(Recurrent):
    """TF1's ``BasicRNNCell`` over a sequence. ``kernel`` has rows for inputs, then for states."""

    kernel: Tensor
    bias: Tensor

    @keras_arguments()
    def __init__(
        self,
        in_channels: int,
        units: int,
        activation: Named | None = "tanh",
        *,
        return_sequences: bool = False,
        return_state: bool = False,
        go_backwards: bool = False,
        zero_output_for_mask: bool = False,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        flags = return_sequences, return_state, go_backwards, zero_output_for_mask
        self.set_up(in_channels, units, activation, flags)
        self.add_weight(
            "kernel", (self.in_channels + self.units, self.units), "glorot_uniform", device, dtype
        )
        self.add_weight("bias", (self.units,), "zeros", device, dtype)
        self.reset_parameters()

    def as_cell(self) -> Cell:
        kernels = self.kernel[: self.in_channels], self.kernel[self.in_channels :]
        return Cell("simple", *kernels, self.bias, self.activation)


class BasicLSTM(Recurrent):
    """TF1's ``BasicLSTMCell`` over a sequence, with the states as ``[h, c]``.

    ``kernel`` is as in `BasicRNN`, with the gates i, c, f and o. ``forget_bias`` is added to f.
    """

    state_count = 2
    kernel: Tensor
    bias: Tensor

    @keras_arguments()
    def __init__(
        self,
        in_channels: int,
        units: int,
        activation: Named | None = "tanh",
        *,
        forget_bias: float = 1.0,
        return_sequences: bool = False,
        return_state: bool = False,
        go_backwards: bool = False,
        zero_output_for_mask: bool = False,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        flags = return_sequences, return_state, go_backwards, zero_output_for_mask
        self.set_up(in_channels, units, activation, flags)
        self.forget_bias, width = real("BasicLSTM", "forget_bias", forget_bias), 4 * self.units
        self.add_weight(
            "kernel", (self.in_channels + self.units, width), "glorot_uniform", device, dtype
        )
        self.add_weight("bias", (width,), "zeros", device, dtype)
        self.reset_parameters()

    def as_cell(self) -> Cell:
        columns, parts = self.kernel.chunk(4, 1), self.bias.chunk(4)
        kernel = torch.cat([columns[gate] for gate in (0, 2, 1, 3)], 1)
        bias = torch.cat([parts[0], parts[2] + self.forget_bias, parts[1], parts[3]])
        return Cell(
            "lstm", kernel[: self.in_channels], kernel[self.in_channels :], bias, self.activation
        )


class BasicGRU(Recurrent):
    """TF1's ``GRUCell`` over a sequence. Its kernels are as in `BasicRNN`, its gates r and z."""

    gates_kernel: Tensor
    gates_bias: Tensor
    candidate_kernel: Tensor
    candidate_bias: Tensor

    @keras_arguments()
    def __init__(
        self,
        in_channels: int,
        units: int,
        activation: Named | None = "tanh",
        *,
        return_sequences: bool = False,
        return_state: bool = False,
        go_backwards: bool = False,
        zero_output_for_mask: bool = False,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        flags = return_sequences, return_state, go_backwards, zero_output_for_mask
        self.set_up(in_channels, units, activation, flags)
        for part, width, start in (
            ("gates", 2 * self.units, "ones"),
            ("candidate", self.units, "zeros"),
        ):
            shape = self.in_channels + self.units, width
            self.add_weight(f"{part}_kernel", shape, "glorot_uniform", device, dtype)
            self.add_weight(f"{part}_bias", (width,), start, device, dtype)
        self.reset_parameters()

    def as_cell(self) -> Cell:
        kernel, bias = (
            torch.cat([gates[..., self.units :], gates[..., : self.units], candidate], -1)
            for gates, candidate in (
                (self.gates_kernel, self.candidate_kernel),
                (self.gates_bias, self.candidate_bias),
            )
        )
        kernels = kernel[: self.in_channels], kernel[self.in_channels :]
        return Cell("gru_reset_before", *kernels, bias, self.activation)
