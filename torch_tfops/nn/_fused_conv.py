"""The fused convolution layers."""

import torch
from torch import Tensor

from .._arguments import Ints, Paddings, integer, size_pair
from ..ops.fused_conv import fused_pad_conv2d, fused_resize_and_pad_conv2d, parse, resolve_axis
from ._keras import Named
from ._layer import all_pairs, keras_arguments, target_size
from ._weighted import KERAS_NAMES, Weighted


class FusedResizeAndPadConv2D(Weighted):
    """The layer for `torch_tfops.fused_resize_and_pad_conv2d`, which describes most arguments.

    Call it as ``layer(input)``, with ``size=`` to give or override the size. ``activation`` and
    the initializers are as in `Conv2D`.

    Args:
        in_channels: The input's channels.
        out_channels: The result's channels.
        kernel_size: The filter's height and width.
        bias: Whether the layer has a bias.

    Attributes:
        filter: ``[height, width, in_channels, out_channels]``, Glorot-uniform at first.
        bias: ``[out_channels]``, zero at first; or None.

    >>> layer = FusedResizeAndPadConv2D(8, 4, 3, size=16, padding="SAME")
    >>> layer(torch.zeros(2, 8, 8, 8)).shape
    torch.Size([2, 16, 16, 4])
    """

    @keras_arguments(3, **KERAS_NAMES)
    def __init__(
        self,
        in_channels: int | None,
        out_channels: int,
        kernel_size: Ints,
        size: Ints | None = None,
        paddings: Paddings = ((0, 0),) * 4,
        mode: str = "REFLECT",
        strides: Ints = (1, 1),
        padding: str = "VALID",
        *,
        resize_align_corners: bool = False,
        half_pixel_centers: bool = False,
        bias: bool = True,
        activation: Named | None = None,
        kernel_initializer: Named = "glorot_uniform",
        bias_initializer: Named = "zeros",
        data_format: str | None = "NHWC",
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        op, grid = type(self).__name__, (resize_align_corners, half_pixel_centers)
        self.in_channels = self.optional_count("in_channels", in_channels)
        self.out_channels = integer(op, "out_channels", out_channels, 1)
        self.kernel_size = size_pair(op, "kernel_size", kernel_size)
        self.size = None if size is None else size_pair(op, "size", size)
        settings = parse(op, paddings, mode, strides, padding, grid, data_format)
        for axis, resized in enumerate(self.size or ()):  # The pads and the filter must fit it.
            resolve_axis(op, settings, axis, (1, resized, 0, 0), self.kernel_size[axis])
        pads, self.mode, self.strides, self.padding, grid, self.data_format = settings
        self.paddings = all_pairs(pads, self.data_format)
        self.resize_align_corners, self.half_pixel_centers = grid
        self.add_weights(bias, activation, kernel_initializer, bias_initializer, device, dtype)

    def forward(self, input: Tensor, size: Ints | None = None) -> Tensor:
        if self.in_channels is None:
            self.build_for(input)
        output = fused_resize_and_pad_conv2d(
            input,
            target_size(self, self.size, size),
            self.paddings,
            self.filter,
            self.mode,
            self.strides,
            self.padding,
            resize_align_corners=self.resize_align_corners,
            half_pixel_centers=self.half_pixel_centers,
            bias=self.bias,
            data_format=self.data_format,
        )
        return self.activated(output)


class FusedPadConv2D(FusedResizeAndPadConv2D):
    """The layer for `torch_tfops.fused_pad_conv2d`, which does not resize."""

    @keras_arguments(3, **KERAS_NAMES)
    def __init__(
        self,
        in_channels: int | None,
        out_channels: int,
        kernel_size: Ints,
        paddings: Paddings,
        mode: str = "REFLECT",
        strides: Ints = (1, 1),
        padding: str = "VALID",
        *,
        bias: bool = True,
        activation: Named | None = None,
        kernel_initializer: Named = "glorot_uniform",
        bias_initializer: Named = "zeros",
        data_format: str | None = "NHWC",
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        arguments = in_channels, out_channels, kernel_size, None, paddings, mode, strides, padding
        super().__init__(
            *arguments,
            bias=bias,
            activation=activation,
            kernel_initializer=kernel_initializer,
            bias_initializer=bias_initializer,
            data_format=data_format,
            device=device,
            dtype=dtype,
        )

    def forward(self, input: Tensor) -> Tensor:  # type: ignore[override]
        if self.in_channels is None:
            self.build_for(input)
        arguments = self.paddings, self.filter, self.mode, self.strides, self.padding
        output = fused_pad_conv2d(input, *arguments, bias=self.bias, data_format=self.data_format)
        return self.activated(output)
