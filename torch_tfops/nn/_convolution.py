"""The layers around torch's convolutions."""

from collections.abc import Callable
from typing import ClassVar

import torch
from torch import Tensor
from torch.fx import Proxy

from .._arguments import Ints, Paddings, check_tensor, integer, spatial_lengths
from .._layout import has_channels_first, suggest_format
from ..ops import convolution
from ..ops._fusing import Window
from ._keras import Named
from ._layer import keras_arguments, padding_argument
from ._weighted import KERAS_NAMES, Weighted


class _Plain(Weighted):
    function: ClassVar[Callable[..., Tensor]]

    def set_window(
        self,
        kernel_size: Ints,
        strides: Ints,
        padding: str | Paddings,
        dilations: Ints,
        data_format: str | None,
    ) -> None:
        op, rank = type(self).__name__, self.spatial_rank
        self.kernel_size = spatial_lengths(op, "kernel_size", kernel_size, rank)
        is_causal = (
            isinstance(self, Conv1D) and isinstance(padding, str) and padding.lower() == "causal"
        )
        self.strides, pads, self.dilations, self.data_format = convolution.parse(
            op, strides, "VALID" if is_causal else padding, dilations, None, data_format, rank
        )
        if is_causal:
            pads = [((self.kernel_size[0] - 1) * self.dilations[0], 0)]
        self.padding = padding_argument(pads, self.data_format)


class _Conv(_Plain):
    @keras_arguments(3, **KERAS_NAMES)
    def __init__(
        self,
        in_channels: int | None,
        out_channels: int,
        kernel_size: Ints,
        strides: Ints = 1,
        padding: str | Paddings = "VALID",
        *,
        dilations: Ints = 1,
        groups: int | None = 1,
        bias: bool = True,
        activation: Named | None = None,
        kernel_initializer: Named = "glorot_uniform",
        bias_initializer: Named = "zeros",
        data_format: str | None = None,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        self.in_channels = self.optional_count("in_channels", in_channels)
        self.out_channels = integer(type(self).__name__, "out_channels", out_channels, 1)
        self.groups = self.optional_count("groups", groups)
        self.set_window(kernel_size, strides, padding, dilations, data_format)
        self.add_weights(bias, activation, kernel_initializer, bias_initializer, device, dtype)

    def depths(self, in_channels: int) -> tuple[int, int, int]:
        groups = self.groups or 1
        if in_channels % groups or self.out_channels % groups:
            raise ValueError(
                f"{type(self).__name__}: groups must divide in_channels and out_channels, got "
                f"{self.groups}"
            )
        return in_channels // groups, self.out_channels, self.out_channels

    def window(self) -> Window | None:
        window = self.strides, self.padding, self.dilations, self.data_format, False
        return window if self.groups in (1, None) else None

    def forward(self, input: Tensor) -> Tensor:
        if self.in_channels is None:
            self.build_for(input)
        if (output := self.fused_forward(input)) is not None:
            return output
        # The function would take other channels for other groups.
        dim = 1 if has_channels_first(self.data_format) else -1
        has_rank = isinstance(input, Tensor) and input.ndim == self.spatial_rank + 2
        if has_rank and self.groups and input.shape[dim] != self.in_channels:
            raise ValueError(
                f"{type(self).__name__}: input must have {self.in_channels} channels "
                f"(in_channels), got {input.shape[dim]}"
                + suggest_format(input, dim == 1, lambda depth: depth == self.in_channels)
            )
        settings = self.strides, self.padding, self.data_format, self.dilations
        return self.activated(type(self).function(input, self.filter, *settings, bias=self.bias))


class Conv2D(_Conv):
    """The layer for `torch_tfops.conv2d`, which describes most arguments.

    ``filter`` is ``[height, width, in_channels / groups, out_channels]``. Keras's arguments work
    too: without ``in_channels``, the first input settles it.

    Args:
        groups: With None, an input may have any multiple of ``in_channels``, which then sets the
            number of groups, as in TensorFlow's op.
        activation: One of Keras's names, or a function or module.
        kernel_initializer: One of Keras's names; a function that makes an array of a ``shape``, as
            Keras's initializers do; or one that fills ``weight``, as those of ``torch.nn.init`` do.

    >>> Conv2D(3, 8, 7, 2, "SAME")(torch.zeros(1, 224, 224, 3)).shape
    torch.Size([1, 112, 112, 8])
    >>> Conv2D(8, (3, 3), padding="same", activation="relu")(torch.zeros(1, 9, 9, 3)).shape
    torch.Size([1, 9, 9, 8])
    """

    function = staticmethod(convolution.conv2d)


class Conv1D(_Conv):
    """The layer for `torch_tfops.conv1d`. It takes arguments as `Conv2D` does.

    ``filter`` is ``[width, in_channels / groups, out_channels]``. As in Keras, ``padding`` may be
    ``"causal"``, which pads only the start, so that no output depends on a later input.

    >>> Conv1D(8, 3, padding="causal", dilation_rate=4)(torch.zeros(1, 100, 2)).shape
    torch.Size([1, 100, 8])
    """

    function, spatial_rank = staticmethod(convolution.conv1d), 1


class Conv3D(_Conv):
    """The layer for `torch_tfops.conv3d`. It takes arguments as `Conv2D` does.

    ``filter`` is ``[depth, height, width, in_channels / groups, out_channels]``.
    """

    function, spatial_rank = staticmethod(convolution.conv3d), 3


class DepthwiseConv2D(_Plain):
    """The layer for `torch_tfops.depthwise_conv2d`. It takes arguments as `Conv2D` does.

    ``filter`` is ``[height, width, in_channels, depth_multiplier]``.
    """

    depth_arguments = ("in_channels", "depth_multiplier")

    @keras_arguments(2, **KERAS_NAMES)
    def __init__(
        self,
        in_channels: int | None,
        kernel_size: Ints,
        strides: Ints = 1,
        padding: str | Paddings = "VALID",
        *,
        depth_multiplier: int = 1,
        dilations: Ints = 1,
        bias: bool = True,
        activation: Named | None = None,
        kernel_initializer: Named = "glorot_uniform",
        bias_initializer: Named = "zeros",
        data_format: str | None = None,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        self.in_channels = self.optional_count("in_channels", in_channels)
        self.depth_multiplier = integer("DepthwiseConv2D", "depth_multiplier", depth_multiplier, 1)
        self.set_window(kernel_size, strides, padding, dilations, data_format)
        self.add_weights(bias, activation, kernel_initializer, bias_initializer, device, dtype)

    def depths(self, in_channels: int) -> tuple[int, int, int]:
        return in_channels, self.depth_multiplier, in_channels * self.depth_multiplier

    def in_torch_order(self, filter: Tensor) -> Tensor:
        return super().in_torch_order(filter.view(*self.kernel_size, 1, -1))

    def window(self) -> Window:
        return self.strides, self.padding, self.dilations, self.data_format, True

    def forward(self, input: Tensor) -> Tensor:
        if self.in_channels is None:
            self.build_for(input)
        if (output := self.fused_forward(input)) is not None:
            return output
        settings = self.strides, self.padding, self.data_format, self.dilations
        output = convolution.depthwise_conv2d(input, self.filter, *settings, bias=self.bias)
        return self.activated(output)


class _ConvTranspose(_Plain):
    depth_arguments = ("out_channels", "in_channels")
    output_padding: tuple[int, ...] | None = None  # Format version 1 has none.

    @keras_arguments(3, **KERAS_NAMES)
    def __init__(
        self,
        in_channels: int | None,
        out_channels: int,
        kernel_size: Ints,
        strides: Ints = 1,
        padding: str | Paddings = "VALID",
        *,
        output_padding: Ints | None = None,
        dilations: Ints = 1,
        bias: bool = True,
        activation: Named | None = None,
        kernel_initializer: Named = "glorot_uniform",
        bias_initializer: Named = "zeros",
        data_format: str | None = None,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        op = type(self).__name__
        self.in_channels = self.optional_count("in_channels", in_channels)
        self.out_channels = integer(op, "out_channels", out_channels, 1)
        self.set_window(kernel_size, strides, padding, dilations, data_format)
        if output_padding is not None:
            self.output_padding = spatial_lengths(
                op, "output_padding", output_padding, self.spatial_rank, least=0
            )
        self.add_weights(bias, activation, kernel_initializer, bias_initializer, device, dtype)

    def depths(self, in_channels: int) -> tuple[int, int, int]:
        return self.out_channels, in_channels, self.out_channels

    def _usual_size(self, input: Tensor, axis: int) -> int:
        dim = axis + (2 if has_channels_first(self.data_format) else 1)
        size, stride = input.shape[dim], self.strides[axis]
        span = (self.kernel_size[axis] - 1) * self.dilations[axis] + 1
        if not isinstance(self.padding, str):
            cut = sum(self.padding[dim])
        elif self.output_padding is None:
            return size * stride + (max(span - stride, 0) if self.padding == "VALID" else 0)
        else:
            cut = span // 2 * 2 if self.padding == "SAME" else 0
        return (size - 1) * stride + span - cut + (self.output_padding or (0, 0, 0))[axis]

    def forward(self, input: Tensor, output_shape: Ints | None = None) -> Tensor:
        if self.in_channels is None:
            self.build_for(input)
        if output_shape is None:
            if not isinstance(input, Proxy):
                check_tensor(type(self).__name__, "input", input, self.spatial_rank + 2, None)
            output_shape = [self._usual_size(input, axis) for axis in range(self.spatial_rank)]
        settings = output_shape, self.strides, self.padding, self.data_format, self.dilations
        output = type(self).function(input, self.filter, *settings, bias=self.bias)
        return self.activated(output)


class Conv2DTranspose(_ConvTranspose):
    """The layer for `torch_tfops.conv2d_transpose`. It takes arguments as `Conv2D` does.

    ``filter`` is ``[height, width, out_channels, in_channels]``. Call the layer as ``layer(input)``
    for the size that Keras gives, which ``output_padding`` adds to, or pass ``output_shape=``.

    >>> Conv2DTranspose(8, 3, 3, 2, "SAME")(torch.zeros(1, 5, 6, 8)).shape
    torch.Size([1, 10, 12, 3])
    """

    function = staticmethod(convolution.conv2d_transpose)


class Conv1DTranspose(_ConvTranspose):
    """The layer for `torch_tfops.conv1d_transpose`. It is used as `Conv2DTranspose` is."""

    function, spatial_rank = staticmethod(convolution.conv1d_transpose), 1


class Conv3DTranspose(_ConvTranspose):
    """The layer for `torch_tfops.conv3d_transpose`. It is used as `Conv2DTranspose` is."""

    function, spatial_rank = staticmethod(convolution.conv3d_transpose), 3
