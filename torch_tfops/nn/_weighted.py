"""What the layers that own a filter or a matrix share."""

from collections.abc import Sequence
from typing import Any, ClassVar, TypeVar

import torch
from torch import Tensor
from torch.nn import Parameter, UninitializedParameter

from .._arguments import FLOATS, Pair, check_tensor, copy_as_tensor, dtype_of, flag, integer
from .._layout import has_channels_first
from .._stored import make_contiguous
from ..ops._conv_layer import NO_NORM
from ..ops._epilogue import NO_ACTIVATION, Activation
from ..ops._fusing import Window, convolve
from ..ops._weights import check_bias
from ._keras import Named, activate, as_fused, initialize, parse_activation, parse_initializer
from ._layer import Layer

_Self = TypeVar("_Self", bound="Weighted")

# Keras's names for the arguments.
KERAS_NAMES = {
    "filters": "out_channels",
    "dilation_rate": "dilations",
    "use_bias": "bias",
    "depthwise_initializer": "kernel_initializer",
}


class _Weight(Tensor):
    """A view of a filter, on which the usual lines for an ``nn.Conv2d``'s weight take effect."""

    __torch_function__ = Parameter.__torch_function__  # Results are plain tensors.
    layer: "Weighted"

    @property
    def data(self) -> Tensor:
        return self.detach()

    @data.setter
    def data(self, value: Tensor) -> None:
        if value.shape != self.shape:
            raise ValueError(f"weight has shape {list(self.shape)}, got {list(value.shape)}")
        self.detach().copy_(value)

    @property
    def grad(self) -> Tensor | None:  # type: ignore[override]
        grad = self.layer._kernel.grad
        return None if grad is None else self.layer.in_torch_order(grad)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.detach().__reduce_ex__(protocol)


class Weighted(Layer):
    """A layer with a contiguous ``filter`` in TensorFlow's shape, and maybe a ``bias``."""

    # The constructor's arguments that give the filter's last two sizes.
    depth_arguments: ClassVar[tuple[str, str]] = ("in_channels", "out_channels")

    kernel_name: ClassVar[str] = "filter"
    spatial_rank: ClassVar[int] = 2

    filter: Parameter
    bias: Parameter | None
    in_channels: int | None  # None until the first input or `load_state_dict` shows it.
    out_channels: int
    kernel_size: tuple[int, ...]
    data_format: str

    def add_weights(
        self,
        bias: bool,
        activation: Named | None,
        kernel_initializer: Named,
        bias_initializer: Named,
        device: torch.device | str | None,
        dtype: torch.dtype | None,
    ) -> None:
        op = type(self).__name__
        self.activation = parse_activation(op, activation)
        self.kernel_initializer = parse_initializer(op, "kernel_initializer", kernel_initializer)
        self.bias_initializer = parse_initializer(op, "bias_initializer", bias_initializer)
        dtype = None if dtype is None else dtype_of(op, "dtype", dtype, FLOATS)
        has_bias = flag(op, "bias", bias)
        shapes = (None, None) if self.in_channels is None else self._shapes(self.in_channels)
        self.register_parameter(self.kernel_name, empty_parameter(shapes[0], device, dtype))
        biases = empty_parameter(shapes[1], device, dtype) if has_bias else None
        self.register_parameter("bias", biases)
        self.reset_parameters()

    @property
    def _kernel(self) -> Tensor:
        kernel: Tensor = getattr(self, self.kernel_name)
        return kernel

    def depths(self, in_channels: int) -> tuple[int, int, int]:
        """The filter's last two sizes, and the bias's."""
        return in_channels, self.out_channels, self.out_channels

    def _shapes(self, in_channels: int) -> tuple[tuple[int, ...], tuple[int, ...]]:
        *depths, bias_size = self.depths(in_channels)
        return (*self.kernel_size, *depths), (bias_size,)

    @torch.inference_mode(False)  # Weights that are made in that mode could never be trained.
    def _build(self, in_channels: int) -> None:
        shapes = self._shapes(integer(type(self).__name__, "in_channels", in_channels, 1))
        self.in_channels = in_channels
        for weights, shape in zip((self._kernel, self.bias), shapes, strict=True):
            if isinstance(weights, UninitializedParameter):
                weights.materialize(shape)
        self.reset_parameters()

    def build_for(self, input: Tensor) -> None:
        """Make the weights of a layer that was given no ``in_channels``, as Keras does."""
        check_tensor(type(self).__name__, "input", input, self.spatial_rank + 2, None)
        self._build(int(input.shape[1 if has_channels_first(self.data_format) else -1]))

    def activated(self, output: Tensor) -> Tensor:
        return activate(self.activation, output)

    def window(self) -> Window | None:
        """What the fused kernels need to know, if they take this kind of layer."""
        return None

    def fused(self, input: Tensor, activation: Activation, *rest: Any) -> Tensor | None:
        """With this activation for its own. `_fusing.convolve` explains the rest."""
        # The input is checked first, since reading a parametrized weight computes it.
        if not (isinstance(input, Tensor) and input.is_cpu and input.dtype is torch.float32):
            return None
        if (window := self.window()) is None or has_channels_first(window[3]):
            return None
        filter, bias = self.weights_named(self.kernel_name, "bias")
        return convolve(input, filter, bias, window, activation, *rest)

    def fused_forward(
        self, input: Tensor, pads: Sequence[Pair] | None = None, may_change: bool = True
    ) -> Tensor | None:
        activation = as_fused(self.activation)
        output = self.fused(
            input,
            NO_ACTIVATION if activation is None else activation,
            NO_NORM,
            None,
            pads,
            may_change,
        )
        return output if output is None or activation is not None else self.activated(output)

    def in_torch_order(self, filter: Tensor) -> Tensor:
        return filter.permute(-1, -2, *range(self.spatial_rank))

    @property
    def weight(self) -> Tensor:
        """A view of ``filter`` with the axes of torch's own layer, as ``torch.nn.init`` expects."""
        view = self.in_torch_order(self._kernel)
        if torch.compiler.is_compiling() or type(view) is not Tensor:
            return view
        weight = view.as_subclass(_Weight)
        weight.layer = self
        return weight

    @classmethod
    def from_tensorflow(cls: type[_Self], filter: Any, bias: Any = None, **arguments: Any) -> _Self:
        """Build a layer that holds copies of TensorFlow weights.

        Args:
            filter: A NumPy array, a tensor, or a TensorFlow or Keras variable.
                ``from_tensorflow(*keras_layer.get_weights(), ...)`` works.
            bias: Likewise, or None for a layer without one.
            **arguments: The constructor's. Those that the weights settle may be left out. The dtype
                defaults to the filter's.
        """
        op = cls.__name__
        kernel = as_weights(op, cls.kernel_name, filter, cls.spatial_rank + 2)
        weights = {cls.kernel_name: kernel}
        *taps, third, fourth = kernel.shape
        third *= integer(op, "groups", arguments.get("groups") or 1, 1)
        settled: dict[str, Any] = dict(zip(cls.depth_arguments, (third, fourth), strict=True))
        settled |= {"bias": bias is not None} | ({"kernel_size": tuple(taps)} if taps else {})
        given = {KERAS_NAMES.get(name, name): value for name, value in arguments.items()}
        layer = cls(**{"dtype": kernel.dtype, **settled, **given})
        if layer._kernel.shape != kernel.shape or (layer.bias is None) != (bias is None):
            raise ValueError(f"{op}: the weights give {settled}, which contradicts {arguments}")
        if layer.bias is not None:
            weights["bias"] = as_weights(op, "bias", bias, 1)
            check_bias(op, weights["bias"], len(layer.bias))
        layer.load_state_dict(weights, strict=False)  # An activation may have weights of its own.
        return layer

    @torch.no_grad()
    def reset_parameters(self) -> None:
        """Draw the weights anew from the layer's initializers."""
        if self.in_channels is not None:
            initialize(self.kernel_initializer, self._kernel, self.in_torch_order(self._kernel))
            if self.bias is not None:
                initialize(self.bias_initializer, self.bias, self.bias)

    def argument(self, name: str) -> object:
        return self.bias is not None if name == "bias" else super().argument(name)

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *args: Any) -> None:
        filter = state.get(prefix + self.kernel_name)
        rank = self.spatial_rank
        if self.in_channels is None and isinstance(filter, Tensor) and filter.ndim == rank + 2:
            depth = filter.shape[rank + self.depth_arguments.index("in_channels")]
            self._build(depth * (getattr(self, "groups", 1) or 1))
        super()._load_from_state_dict(state, prefix, *args)
        make_contiguous(self)  # With `assign=True`, the stored strides are kept.

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)  # type: ignore[no-untyped-call]
        if "kernel_initializer" not in state:  # Format version 1.
            self.activation = None
            self.kernel_initializer, self.bias_initializer = "glorot_uniform", "zeros"
            make_contiguous(self)


def empty_parameter(shape: tuple[int, ...] | None, device: Any, dtype: torch.dtype | None) -> Any:
    if shape is None:
        return UninitializedParameter(device=device, dtype=dtype)  # type: ignore[call-arg]
    return Parameter(torch.empty(shape, device=device, dtype=dtype))


def as_weights(op: str, name: str, weights: Any, rank: int) -> Tensor:
    tensor = weights if isinstance(weights, Tensor) else copy_as_tensor(weights)
    check_tensor(op, name, tensor, rank, FLOATS)
    return tensor
