"""The layers that own a filter."""

import math
from typing import Any, ClassVar, TypeVar

import torch
from torch import Tensor
from torch.nn import Parameter

from .._arguments import FLOATS, Ints, Paddings, check_tensor, flag, integer, size_pair
from ..ops import convolution
from ..ops._weights import check_bias
from ._layer import Layer, padding_argument

_Self = TypeVar("_Self", bound="Convolution")


class Convolution(Layer):
    """A layer with a ``filter`` in TensorFlow's layout, and maybe a ``bias``.

    They start as in Keras: Glorot-uniform, and zero.
    """

    # The constructor's arguments that give the filter's last two sizes.
    depth_arguments: ClassVar[tuple[str, str]] = ("in_channels", "out_channels")

    filter: Parameter
    bias: Parameter | None
    kernel_size: tuple[int, int]

    def add_weights(
        self,
        shape: tuple[int, ...],
        bias_size: int,
        bias: bool,
        device: torch.device | str | None,
        dtype: torch.dtype | None,
    ) -> None:
        op = type(self).__name__
        if dtype is not None and dtype not in FLOATS:
            raise TypeError(f"{op}: dtype must be a floating-point dtype, got {dtype!r}")
        self.filter = Parameter(torch.empty(shape, device=device, dtype=dtype))
        has_bias = flag(op, "bias", bias)
        self.register_parameter(
            "bias", Parameter(self.filter.new_empty(bias_size)) if has_bias else None
        )
        self.reset_parameters()

    @classmethod
    def from_tensorflow(cls: type[_Self], filter: Any, bias: Any = None, **arguments: Any) -> _Self:
        """Build a layer that holds copies of TensorFlow weights.

        Args:
            filter: A NumPy array, a tensor, or a TensorFlow or Keras variable.
                ``from_tensorflow(*keras_layer.get_weights(), ...)`` works.
            bias: Likewise, or None for a layer without one.
            **arguments: The constructor's, but for those that the weights settle. The dtype
                defaults to the filter's.
        """
        op = cls.__name__
        weights = {"filter": _as_tensor(op, "filter", filter, 4)}
        height, width, third, fourth = weights["filter"].shape
        third *= integer(op, "groups", arguments.get("groups", 1), 1)
        arguments = {"dtype": weights["filter"].dtype, **arguments}
        arguments.update(zip(cls.depth_arguments, (third, fourth), strict=True))
        layer = cls(kernel_size=(height, width), bias=bias is not None, **arguments)
        if layer.bias is not None:
            weights["bias"] = _as_tensor(op, "bias", bias, 1)
            check_bias(op, weights["bias"], len(layer.bias))
        layer.load_state_dict(weights)
        return layer

    def reset_parameters(self) -> None:
        """Start from TensorFlow's defaults."""
        height, width, third, fourth = self.filter.shape
        limit = math.sqrt(6 / (height * width * (third + fourth)))
        torch.nn.init.uniform_(self.filter, -limit, limit)
        if self.bias is not None:
            torch.nn.init.zeros_(self.bias)

    def argument(self, name: str) -> object:
        return self.bias is not None if name == "bias" else super().argument(name)


def _as_tensor(op: str, name: str, weights: Any, rank: int) -> Tensor:
    if not isinstance(weights, Tensor):
        array = weights.numpy() if hasattr(weights, "numpy") else weights
        if str(getattr(array, "dtype", None)) == "bfloat16":  # torch cannot read NumPy's.
            weights = torch.tensor(array.astype("float32")).bfloat16()
        else:
            # A flipped array has negative strides, which torch refuses.
            weights = torch.tensor(array.copy() if hasattr(array, "copy") else array)
    check_tensor(op, name, weights, rank, FLOATS)
    tensor: Tensor = weights
    return tensor


class _Plain(Convolution):
    """A layer around one of torch's convolutions."""

    def keep_settings(
        self,
        kernel_size: Ints,
        strides: Ints,
        padding: str | Paddings,
        dilations: Ints,
        data_format: str,
    ) -> None:
        op = type(self).__name__
        self.kernel_size = size_pair(op, "kernel_size", kernel_size)
        self.strides, pads, self.dilations, self.data_format = convolution.parse(
            op, strides, padding, dilations, None, data_format
        )
        self.padding = padding_argument(pads, self.data_format)

    def store_filter_for_torch(self) -> None:
        self.filter = Parameter(convolution.in_torch_order(self.filter.detach(), self.data_format))

    def options(self) -> dict[str, Any]:
        return {"dilations": self.dilations, "bias": self.bias, "data_format": self.data_format}


class Conv2D(_Plain):
    """The layer for `torch_tfops.conv2d`, which describes most arguments.

    ``filter`` is ``[height, width, in_channels / groups, out_channels]``.

    >>> Conv2D(3, 8, 7, 2, "SAME")(torch.zeros(1, 224, 224, 3)).shape
    torch.Size([1, 112, 112, 8])
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Ints,
        strides: Ints = (1, 1),
        padding: str | Paddings = "VALID",
        *,
        dilations: Ints = (1, 1),
        groups: int = 1,
        bias: bool = True,
        data_format: str = "NHWC",
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        self.in_channels, self.out_channels, self.groups = self.counts(
            in_channels=in_channels, out_channels=out_channels, groups=groups
        )
        if self.in_channels % self.groups or self.out_channels % self.groups:
            raise ValueError(
                f"Conv2D: groups must divide in_channels and out_channels, got {groups}"
            )
        self.keep_settings(kernel_size, strides, padding, dilations, data_format)
        shape = (*self.kernel_size, self.in_channels // self.groups, self.out_channels)
        self.add_weights(shape, self.out_channels, bias, device, dtype)
        self.store_filter_for_torch()

    def forward(self, input: Tensor) -> Tensor:
        # The function would take other channels for other groups.
        dim = 3 if self.data_format == "NHWC" else 1
        if isinstance(input, Tensor) and input.ndim == 4 and input.shape[dim] != self.in_channels:
            raise ValueError(
                f"Conv2D: input must have {self.in_channels} channels, got {input.shape[dim]}"
            )
        return convolution.conv2d(input, self.filter, self.strides, self.padding, **self.options())


class DepthwiseConv2D(_Plain):
    """The layer for `torch_tfops.depthwise_conv2d`, which describes most arguments.

    ``filter`` is ``[height, width, in_channels, depth_multiplier]``.
    """

    depth_arguments = ("in_channels", "depth_multiplier")

    def __init__(
        self,
        in_channels: int,
        kernel_size: Ints,
        strides: Ints = (1, 1),
        padding: str | Paddings = "VALID",
        *,
        depth_multiplier: int = 1,
        dilations: Ints = (1, 1),
        bias: bool = True,
        data_format: str = "NHWC",
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        depths = self.counts(in_channels=in_channels, depth_multiplier=depth_multiplier)
        self.in_channels, self.depth_multiplier = depths
        self.keep_settings(kernel_size, strides, padding, dilations, data_format)
        self.add_weights((*self.kernel_size, *depths), math.prod(depths), bias, device, dtype)

    def forward(self, input: Tensor) -> Tensor:
        return convolution.depthwise_conv2d(
            input, self.filter, self.strides, self.padding, **self.options()
        )


class Conv2DTranspose(_Plain):
    """The layer for `torch_tfops.conv2d_transpose`, which describes most arguments.

    ``filter`` is ``[height, width, out_channels, in_channels]``. Call the layer as ``layer(input)``
    for the size that Keras gives, or pass ``output_shape=``.

    >>> Conv2DTranspose(8, 3, 3, 2, "SAME")(torch.zeros(1, 5, 6, 8)).shape
    torch.Size([1, 10, 12, 3])
    """

    depth_arguments = ("out_channels", "in_channels")

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Ints,
        strides: Ints = (1, 1),
        padding: str | Paddings = "VALID",
        *,
        dilations: Ints = (1, 1),
        bias: bool = True,
        data_format: str = "NHWC",
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        self.in_channels, self.out_channels = self.counts(
            in_channels=in_channels, out_channels=out_channels
        )
        self.keep_settings(kernel_size, strides, padding, dilations, data_format)
        shape = (*self.kernel_size, self.out_channels, self.in_channels)
        self.add_weights(shape, self.out_channels, bias, device, dtype)
        self.store_filter_for_torch()

    def _usual_size(self, input: Tensor, axis: int) -> int:
        dim = axis + (1 if self.data_format == "NHWC" else 2)
        size, stride = input.shape[dim], self.strides[axis]
        span = (self.kernel_size[axis] - 1) * self.dilations[axis] + 1
        if isinstance(self.padding, str):
            return size * stride + (max(span - stride, 0) if self.padding == "VALID" else 0)
        return (size - 1) * stride + span - sum(self.padding[dim])

    def forward(self, input: Tensor, output_shape: Ints | None = None) -> Tensor:
        if output_shape is None:
            check_tensor("Conv2DTranspose", "input", input, 4, None)
            output_shape = self._usual_size(input, 0), self._usual_size(input, 1)
        return convolution.conv2d_transpose(
            input, self.filter, output_shape, self.strides, self.padding, **self.options()
        )
