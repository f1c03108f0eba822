"""The fused convolution layers."""

import torch
from torch import Tensor

from .._arguments import Ints, Paddings, size_pair
from ..ops.fused_conv import fused_pad_conv2d, fused_resize_and_pad_conv2d, parse, resolve_axis
from ._convolution import Convolution
from ._layer import four_pairs, target_size


class FusedResizeAndPadConv2D(Convolution):
    """The layer for `torch_tfops.fused_resize_and_pad_conv2d`, which describes most arguments.

    Call it as ``layer(input)``, with ``size=`` to give or override the size.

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

    def __init__(
        self,
        in_channels: int,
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
        data_format: str = "NHWC",
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        op, grid = type(self).__name__, (resize_align_corners, half_pixel_centers)
        self.in_channels, self.out_channels = self.counts(
            in_channels=in_channels, out_channels=out_channels
        )
        self.kernel_size = size_pair(op, "kernel_size", kernel_size)
        self.size = None if size is None else size_pair(op, "size", size)
        settings = parse(op, paddings, mode, strides, padding, grid, data_format)
        for axis, resized in enumerate(self.size or ()):  # The pads and the filter must fit it.
            resolve_axis(op, settings, axis, (1, resized, 0, 0), self.kernel_size[axis])
        pads, self.mode, self.strides, self.padding, grid, self.data_format = settings
        self.paddings = four_pairs(pads, self.data_format)
        self.resize_align_corners, self.half_pixel_centers = grid
        shape = (*self.kernel_size, self.in_channels, self.out_channels)
        self.add_weights(shape, self.out_channels, bias, device, dtype)

    def forward(self, input: Tensor, size: Ints | None = None) -> Tensor:
        return fused_resize_and_pad_conv2d(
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


class FusedPadConv2D(FusedResizeAndPadConv2D):
    """The layer for `torch_tfops.fused_pad_conv2d`, which does not resize."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Ints,
        paddings: Paddings,
        mode: str = "REFLECT",
        strides: Ints = (1, 1),
        padding: str = "VALID",
        *,
        bias: bool = True,
        data_format: str = "NHWC",
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        arguments = in_channels, out_channels, kernel_size, None, paddings, mode, strides, padding
        super().__init__(*arguments, bias=bias, data_format=data_format, device=device, dtype=dtype)

    def forward(self, input: Tensor) -> Tensor:  # type: ignore[override]
        arguments = self.paddings, self.filter, self.mode, self.strides, self.padding
        return fused_pad_conv2d(input, *arguments, bias=self.bias, data_format=self.data_format)
