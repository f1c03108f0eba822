"""The fused convolution layer."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn import Parameter

from .._arguments import FLOATS, Ints, Paddings, check_tensor, flag, integer, size_pair
from ..ops.fused_conv import OP, fused_resize_and_pad_conv2d, parse, resolve_axis
from ._layer import Layer, four_pairs, target_size


class FusedResizeAndPadConv2D(Layer):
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

    bias: Parameter | None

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
        self.in_channels = integer(OP, "in_channels", in_channels, 1)
        self.out_channels = integer(OP, "out_channels", out_channels, 1)
        self.kernel_size = size_pair(OP, "kernel_size", kernel_size)
        self.size = None if size is None else size_pair(OP, "size", size)
        settings = parse(
            paddings, mode, strides, padding, resize_align_corners, half_pixel_centers, data_format
        )
        for axis, resized in enumerate(self.size or ()):  # The pads and the filter must fit it.
            resolve_axis(settings, axis, (1, resized, 0, 0), self.kernel_size[axis])
        pads, self.mode, self.strides, self.padding, grid, self.data_format = settings
        self.paddings = four_pairs(pads, self.data_format)
        self.resize_align_corners, self.half_pixel_centers = grid
        if dtype is not None and dtype not in FLOATS:
            raise TypeError(f"{OP}: dtype must be a floating-point dtype, got {dtype!r}")

        shape = (*self.kernel_size, self.in_channels, self.out_channels)
        self.filter = Parameter(torch.empty(shape, device=device, dtype=dtype))
        has_bias = flag(OP, "bias", bias)
        self.register_parameter(
            "bias", Parameter(self.filter.new_empty(self.out_channels)) if has_bias else None
        )
        self.reset_parameters()

    @classmethod
    def from_tensorflow(
        cls, filter: Any, bias: Any = None, **arguments: Any
    ) -> "FusedResizeAndPadConv2D":
        """Build a layer that holds copies of TensorFlow weights.

        Args:
            filter: ``[height, width, in, out]``: a NumPy array, a tensor, or a TensorFlow or Keras
                variable. ``from_tensorflow(*conv.get_weights(), ...)`` works for a Keras Conv2D.
            bias: ``[out]``, or None for a layer without one.
            **arguments: The constructor's, from ``size`` on. The dtype defaults to the filter's.
        """
        weights = {"filter": _as_tensor("filter", filter, 4)}
        height, width, in_channels, out_channels = weights["filter"].shape
        if bias is not None:
            weights["bias"] = _as_tensor("bias", bias, 1)
            if len(weights["bias"]) != out_channels:
                raise ValueError(
                    f"{OP}: bias must have filter's {out_channels} channels, "
                    f"got {len(weights['bias'])}"
                )
        arguments.setdefault("dtype", weights["filter"].dtype)
        layer = cls(in_channels, out_channels, (height, width), bias=bias is not None, **arguments)
        layer.load_state_dict(weights)
        return layer

    def reset_parameters(self) -> None:
        """Start from TensorFlow's defaults."""
        limit = math.sqrt(
            6 / (math.prod(self.kernel_size) * (self.in_channels + self.out_channels))
        )
        torch.nn.init.uniform_(self.filter, -limit, limit)
        if self.bias is not None:
            torch.nn.init.zeros_(self.bias)

    def argument(self, name: str) -> object:
        return self.bias is not None if name == "bias" else super().argument(name)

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


def _as_tensor(name: str, weights: Any, rank: int) -> Tensor:
    if not isinstance(weights, Tensor):
        array = weights.numpy() if hasattr(weights, "numpy") else weights
        if str(getattr(array, "dtype", None)) == "bfloat16":  # torch cannot read NumPy's.
            weights = torch.tensor(array.astype("float32")).bfloat16()
        else:
            # A flipped array has negative strides, which torch refuses.
            weights = torch.tensor(array.copy() if hasattr(array, "copy") else array)
    check_tensor(OP, name, weights, rank, FLOATS)
    tensor: Tensor = weights
    return tensor
