"""Convolutions and pooling."""

import functools
from typing import Any, NamedTuple

import torch.nn.functional as F
from torch import Tensor

import torch_tfops as tfops

from ....ir import Shape, sizes
from ....ir.shapes import of_rank
from ..calls import Call, layer, spatial_rank
from ..symbols import Symbol
from .activations import activated, with_activation


class Window(NamedTuple):
    size: tuple[int, ...]
    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    padding: str  # SAME, VALID, CAUSAL, or Theano's HALF and FULL.
    channels_first: bool

    @classmethod
    def of(cls, call: Call, size_key: str = "kernel_size") -> "Window":
        rank = spatial_rank(call)
        size = call.integers(size_key, rank)
        strides = call.integers("strides", rank, size if size_key == "pool_size" else 1)
        padding = call.choice("padding", "valid", "same", "causal", "full").upper()
        dilations = call.integers("dilation_rate", rank, 1)
        return cls(size, strides, dilations, padding, call.channels_first)

    @property
    def spans(self) -> list[int]:
        return [(n - 1) * rate + 1 for n, rate in zip(self.size, self.dilations, strict=True)]

    @property
    def data_format(self) -> str:
        space = "DHW"[-len(self.size) :]
        return f"NC{space}" if self.channels_first else f"N{space}C"

    @property
    def channel_axis(self) -> int:
        return 1 if self.channels_first else -1

    def arranged(self, batch: Any, space: Any, channels: Any) -> list[Any]:
        return [batch, channels, *space] if self.channels_first else [batch, *space, channels]

    def split(self, shape: Shape | None) -> tuple[Any, Shape, Any]:
        batch, *rest = of_rank(shape, len(self.size) + 2)
        return (batch, rest[1:], rest[0]) if self.channels_first else (batch, rest[:-1], rest[-1])

    def pads(self) -> list[tuple[int, int]]:
        """For the kinds of padding that TensorFlow has no name for."""
        before = [span // 2 if self.padding == "HALF" else span - 1 for span in self.spans]
        total = 2 if self.padding == "FULL" else 1
        pairs = ((n, total * (span - 1) - n) for n, span in zip(before, self.spans, strict=True))
        return self.arranged((0, 0), pairs, (0, 0))

    def shapes(self, depth: int | None, count: int | None, shape: Any, *_: Any) -> Shape:
        """The rule for a window that takes ``depth`` channels and gives ``count``."""
        batch, space, channels = self.split(shape)
        if depth:
            sizes.require(channels, [depth])
        outputs = []
        for size, span, stride in zip(space, self.spans, self.strides, strict=True):
            lost = {"VALID": span - 1, "FULL": 1 - span}.get(self.padding, 0)
            outputs.append(sizes.divide(sizes.add(size, stride - 1 - lost), stride))
        return self.arranged(batch, outputs, count or channels)

    def arguments(self) -> dict[str, Any]:
        is_named = self.padding in ("SAME", "VALID", "CAUSAL")
        return {
            "kernel_size": self.size,
            "strides": self.strides,
            "padding": self.padding if is_named else tuple(self.pads()),
            "dilations": self.dilations,
            "data_format": self.data_format,
            "is_planar": self.data_format == "NCHW",
        }


def _kernel(call: Call, role: str, window: Window, is_transposed: bool = False) -> Tensor:
    """As Keras has it on TensorFlow today. Theano convolves, where TensorFlow correlates."""
    array, rank = call.next_array(role), len(window.size)
    if call.version.major < 2:
        if rank == 1 and array.ndim == 4:
            is_last = array.shape[:2] == (*window.size, 1) and array.shape[3] == call.get("filters")
            array = array[:, 0] if is_last else array[..., 0].permute(2, 1, 0)
        elif window.channels_first:
            array = array.permute(*range(2, rank + 2), 1, 0)
        array = array.transpose(-1, -2) if is_transposed else array
    return array.flip(list(range(rank))) if call.parts.is_theano else array


def _bias(call: Call, count: int) -> Symbol | None:
    return call.weight("bias", [count]) if call.flag("use_bias", True) else None


def _plain(
    call: Call, x: Symbol, window: Window, kernel: Symbol, bias: Any, groups: int, **more: Any
) -> Symbol:
    depth, count = kernel.shape[-2:]
    depths: dict[str, Any] = {"in_channels": sizes.multiply(depth, groups), "out_channels": count}
    arguments = depths | window.arguments() | more
    return call.layer_of(
        f"Conv{len(window.size)}D",
        x,
        {"filter": kernel, "bias": bias},
        functools.partial(window.shapes, *depths.values()),
        groups=groups,
        bias=bool(bias),
        **arguments,
    )


@layer("Conv#D")
def convolution(call: Call) -> Symbol:
    x, window = call.input.real(), Window.of(call)
    count, groups = call.integer("filters"), call.integer("groups", 1)
    if window.padding == "SAME" and call.parts.is_theano:
        window = window._replace(padding="HALF")
    channels = x.declared_size(window.channel_axis)
    shape = [*window.size, channels and channels // groups, count]
    kernel = call.weight("kernel", shape, _kernel(call, "kernel", window))
    make = functools.partial(_plain, call, x, window, kernel, _bias(call, count), groups)
    return with_activation(call, make)


def _depthwise_kernel(call: Call, role: str, window: Window) -> Symbol:
    call.choice("groups", 1)
    if call.parts.is_theano or (call.version.major < 2 and window.channels_first):
        raise NotImplementedError("Theano's depthwise kernels are not implemented")
    depths = call.input.declared_size(window.channel_axis), call.integer("depth_multiplier", 1)
    return call.weight(role, [*window.size, *depths], regularizer="depthwise_regularizer")


def _depthwise(call: Call, window: Window, kernel: Symbol, bias: Any, **more: Any) -> Symbol:
    x = call.input.real()
    depth, multiplier = kernel.shape[-2:]
    return call.layer_of(
        "DepthwiseConv2D",
        x,
        {"filter": kernel, "bias": bias},
        functools.partial(window.shapes, depth, sizes.multiply(depth, multiplier)),  # type: ignore[arg-type]
        in_channels=depth,
        depth_multiplier=multiplier,
        bias=bool(bias),
        **window.arguments() | more,
    )


def _depthwise_1d(call: Call, window: Window, kernel: Symbol) -> Symbol:
    """As an image of one row, with the channels last."""
    x = call.input.real()
    x = x.apply("Pad", window.pads()) if window.padding == "CAUSAL" else x
    x = x.moveaxis(1, -1) if window.channels_first else x
    steps = {name: [1, 1, *getattr(window, name), 1] for name in ("strides", "dilations")}
    padding = "SAME" if window.padding == "SAME" else "VALID"
    row = x.unsqueeze(1).apply(
        "DepthwiseConv2dNative", kernel.unsqueeze(0), padding=padding, **steps
    )
    return row.squeeze(1)


@layer("DepthwiseConv1D", "DepthwiseConv2D")
def depthwise(call: Call) -> Symbol:
    window, role = Window.of(call), "kernel" if call.version.major > 2 else "depthwise_kernel"
    kernel = _depthwise_kernel(call, role, window)
    bias = _bias(call, sizes.declared(sizes.multiply(*kernel.shape[-2:])) or 0)
    if len(window.size) == 2:
        return with_activation(call, functools.partial(_depthwise, call, window, kernel, bias))
    x = _depthwise_1d(call, window, kernel)
    x = x + bias if bias else x
    return activated(call, x.moveaxis(-1, 1) if window.channels_first else x)


@layer("SeparableConv1D", "SeparableConv2D")
def separable(call: Call) -> Symbol:
    window, count = Window.of(call), call.integer("filters")
    kernel, ones = _depthwise_kernel(call, "depthwise_kernel", window), (1,) * len(window.size)
    depth = sizes.declared(sizes.multiply(*kernel.shape[-2:]))
    pointwise = call.weight("pointwise_kernel", [*ones, depth, count])
    if len(ones) == 2:
        x = _depthwise(call, window, kernel, None)
    else:
        x = _depthwise_1d(call, window, kernel).moveaxis(-1, window.channel_axis)
    point = Window(ones, ones, ones, "VALID", window.channels_first)
    make = functools.partial(_plain, call, x, point, pointwise, _bias(call, count), 1)
    return with_activation(call, make)


def _enlarged(window: Window, extra: Any, axis: int) -> int:
    """What a transposed convolution adds to ``size * stride``."""
    span, stride = window.spans[axis], window.strides[axis]
    if extra is None:
        return max(span - stride, 0) if window.padding == "VALID" else 0
    return (span if window.padding == "VALID" else span % 2) - stride + int(extra[axis])


@layer("Conv#DTranspose")
def transposed(call: Call) -> Symbol:
    x, window, count = call.input.real(), Window.of(call), call.integer("filters")
    call.choice("groups", 1)
    if call.parts.is_theano or window.padding not in ("SAME", "VALID"):
        raise NotImplementedError("Theano's transposed convolution is not implemented")
    rank, depth = len(window.size), x.declared_size(window.channel_axis)
    array = _kernel(call, "kernel", window, is_transposed=True)
    kernel = call.weight("kernel", [*window.size, count, depth], array)
    bias, extra = _bias(call, count), call.get("output_padding", None)
    extra = None if extra is None else call.integers("output_padding", rank, least=0)

    def shapes(shape: Any, *_: Any) -> Shape:
        batch, space, channels = window.split(shape)
        sizes.require(channels, [array.shape[-1]])
        scaled = map(sizes.multiply, space, window.strides)
        grown = [sizes.add(n, _enlarged(window, extra, axis)) for axis, n in enumerate(scaled)]
        return window.arranged(batch, grown, count)

    stated = call.get("output_shape", None)  # Keras 1 has it.
    if stated and list(stated[-rank - 1 :]) != [*map(sizes.declared, shapes(x.shape)[1:])]:
        raise NotImplementedError(f"output_shape={stated} is not implemented")
    if rank == 1:
        return activated(call, _transposed_1d(x, window, kernel, bias, extra))
    arguments = window.arguments()
    arguments |= {} if extra is None else {"output_padding": extra}
    arguments |= {"in_channels": array.shape[-1], "out_channels": count, "bias": bool(bias)}
    weights = {"filter": kernel, "bias": bias}
    make = functools.partial(
        call.layer_of, f"Conv{rank}DTranspose", x, weights, shapes, **arguments
    )
    return with_activation(call, make)


def _transposed_1d(x: Symbol, window: Window, kernel: Symbol, bias: Any, extra: Any) -> Symbol:
    x = x.moveaxis(1, -1) if window.channels_first else x
    length = x.size(1) * window.strides[0] + _enlarged(window, extra, 0)
    steps = {name: [1, 1, *getattr(window, name), 1] for name in ("strides", "dilations")}
    inputs = [x.size(0), 1, length, kernel.shape[1]], kernel.unsqueeze(0), x.unsqueeze(1)
    attrs: dict[str, Any] = {"padding": window.padding, "T": kernel.value.op.dtype, **steps}
    x = x.ops.add("Conv2DBackpropInput", *inputs, **attrs).squeeze(1)
    return (x + bias if bias else x).moveaxis(-1, window.channel_axis)


@layer("MaxPooling#D", "AveragePooling#D")
def pooling(call: Call) -> Symbol:
    x, window = call.input.real(), Window.of(call, "pool_size")
    if window.padding != "VALID" and (window.padding != "SAME" or call.parts.is_theano):
        raise NotImplementedError("pooling with Theano's padding is not implemented")
    is_max, rank = call.layer.kind.startswith("Max"), len(window.size)
    if rank == 1:
        settings = window.size[0], window.strides[0], window.padding, window.data_format
        shapes = functools.partial(window.shapes, None, None)
        return call.ops.call(
            tfops.max_pool if is_max else tfops.avg_pool, x, *settings, shapes=shapes
        )
    return x.apply(
        ("MaxPool" if is_max else "AvgPool") + "3D" * (rank == 3),
        ksize=window.arranged(1, window.size, 1),
        strides=window.arranged(1, window.strides, 1),
        padding=window.padding,
        data_format=window.data_format,
    )


@layer("AdaptiveMaxPooling#D", "AdaptiveAveragePooling#D")
def adaptive_pooling(call: Call) -> Symbol:
    rank, axis = spatial_rank(call), 1 if call.channels_first else -1
    size, kind = call.integers("output_size", rank), "max" if "Max" in call.layer.kind else "avg"
    function, x = getattr(F, f"adaptive_{kind}_pool{rank}d"), call.input.real().moveaxis(axis, 1)
    return call.ops.call(function, x, size, shapes=lambda s: [*s[:2], *size]).moveaxis(1, axis)


@layer("GlobalMaxPooling#D", "GlobalAveragePooling#D")
def global_pooling(call: Call) -> Symbol:
    x, keeps, first = call.input.real(), call.flag("keepdims"), 1 + call.channels_first
    axes = list(range(first, first + spatial_rank(call)))
    if call.layer.kind == "GlobalAveragePooling1D" and (mask := call.mask):
        weights = mask.unsqueeze(3 - first).real()
        return (x * weights).reduce("Sum", axes, keeps) / weights.reduce("Sum", axes, keeps)
    return x.reduce("Max" if "Max" in call.layer.kind else "Mean", axes, keeps)
