"""Convolutions whose filter is stored become layers."""

from typing import Any

from ..ir import Layer, Op, Region, Stored, Value, sizes
from ..ir.patterns import made_by, operand
from ..ir.shapes import has_channels_first, possible_groups, window_rank
from .context import Context, computes_in, weight

_PLAIN = ("Conv2D", "DepthwiseConv2dNative")


def join_dilations(region: Region, context: Context) -> None:
    """A convolution between SpaceToBatchND and its inverse is how TensorFlow dilates one."""
    for op in region.ops:
        inner = operand(op.output(), "BatchToSpaceND")
        convolution = inner and len(inner.uses) == 1 and made_by(inner, *_PLAIN)
        split = convolution and made_by(convolution.inputs[0], "SpaceToBatchND")
        if not convolution or not split:
            continue
        attrs, filter = convolution.attrs, convolution.inputs[1]
        block, pads, crops = (v.content for v in (split.inputs[1], split.inputs[2], op.inputs[2]))
        is_plain = attrs["strides"] == attrs.get("dilations", [1] * 4) == [1] * 4
        is_plain &= attrs["padding"] == "VALID" and attrs.get("data_format", "NHWC") == "NHWC"
        shapes = [value.shape for value in (*split.inputs[1:3], op.inputs[2])]
        if not is_plain or shapes != [[2], [2, 2], [2, 2]] or block != op.inputs[1].content:
            continue
        if block is None or pads is None or crops is None:
            continue
        left = [pads[axis][end] - crops[axis][end] for axis in (0, 1) for end in (0, 1)]
        if min(*left, *crops[0], *crops[1]) < 0 or min(block) < 1:
            continue
        taps = filter.stored.tensor.shape[:2] if filter.stored else ()
        spans = [(count - 1) * rate for count, rate in zip(taps, block, strict=False)]
        padding: dict[str, Any] = {"padding": "EXPLICIT", "explicit_paddings": [0, 0, *left, 0, 0]}
        if not any(left) or left == [n for span in spans for n in (span // 2, span - span // 2)]:
            padding = {"padding": "SAME" if any(left) else "VALID"}
        op.kind, op.attrs = convolution.kind, {**attrs, **padding, "dilations": [1, *block, 1]}
        op.set_inputs([split.inputs[0], filter])


def recognize_convolutions(region: Region, context: Context) -> None:
    for op in region.ops:
        _one_dimensional(op)
        if op.kind in _RECOGNIZERS and made_by(op.output(), op.kind):
            position, recognize = _RECOGNIZERS[op.kind]
            filter = weight(op.inputs[position], window_rank(op) + 2)
            if filter and computes_in(op, filter.tensor.dtype):
                recognize(op, filter)


def _window(op: Op, filter: Stored) -> dict[str, Any]:
    attrs, rank = op.attrs, window_rank(op)
    layout, padding = attrs.get("data_format", "NDHWC" if rank == 3 else "NHWC"), attrs["padding"]
    spatial = slice(2, None) if has_channels_first(op) else slice(1, -1)
    if padding == "EXPLICIT":
        pads = attrs["explicit_paddings"]
        padding = tuple(zip(pads[::2], pads[1::2], strict=True))
    return {
        "kernel_size": tuple(filter.tensor.shape[:rank]),
        "strides": tuple(attrs["strides"][spatial]),
        "padding": padding,
        "dilations": tuple(attrs.get("dilations", [1] * (rank + 2))[spatial]),
        "data_format": layout,
        "bias": False,
    }


def _grouping(op: Op, input: Value, axis: int, filter: Stored) -> dict[str, Any]:
    """An op takes its number of groups from its input's channels, which may not be known."""
    (depth, count), shape = filter.tensor.shape[-2:], input.shape or []
    channels = sizes.declared(shape[axis]) if len(shape) > 2 else None
    if channels and channels % depth == 0 and count % (channels // depth) == 0:
        return {"in_channels": channels, "out_channels": count, "groups": channels // depth}
    groups = 1 if possible_groups(op, count) == [1] else None
    return {"in_channels": depth, "out_channels": count, "groups": groups}


def _plain(op: Op, filter: Stored) -> None:
    window, input = _window(op, filter), op.inputs[0]
    depths = _grouping(op, input, 1 if has_channels_first(op) else -1, filter)
    op.lower(Layer(op.kind, depths | window, {"filter": filter}), [input])


def _one_dimensional(squeeze: Op) -> None:
    """TensorFlow convolves a signal as an image of one row."""
    row = operand(squeeze.output(), "Squeeze") if squeeze.kind == "Squeeze" else None
    op = row and made_by(row, "Conv2D")
    if not op or squeeze.attrs.get("squeeze_dims") not in ([1], [-3]):
        return
    signal, taps = (made_by(value, "ExpandDims") for value in op.inputs[:2])
    if (
        not signal
        or not taps
        or signal.inputs[1].content not in (1, -3)
        or taps.inputs[1].content != 0
    ):
        return
    if (filter := weight(taps.inputs[0], 3)) and computes_in(op, filter.tensor.dtype):
        window = _window(op, filter)
        if window.pop("data_format") == "NHWC" and isinstance(window["padding"], str):
            window |= {name: window[name][1] for name in ("strides", "dilations")}
            window["kernel_size"] = len(filter.tensor)
            arguments = _grouping(op, signal.inputs[0], -1, filter) | window
            squeeze.lower(Layer("Conv1D", arguments, {"filter": filter}), signal.inputs[:1])


def _depthwise(op: Op, filter: Stored) -> None:
    depths = dict(zip(("in_channels", "depth_multiplier"), filter.tensor.shape[2:], strict=True))
    op.lower(
        Layer("DepthwiseConv2D", depths | _window(op, filter), {"filter": filter}), op.inputs[:1]
    )


def _transposed(op: Op, filter: Stored) -> None:
    """The result's size stays an input unless it is the one that Keras would choose."""
    window, (size, _, input) = _window(op, filter), op.inputs[:3]
    count, depth = filter.tensor.shape[-2:]
    is_planar, rank = has_channels_first(op), window_rank(op)
    usual = [*(input.shape or [])]
    if is_known := len(usual) == rank + 2 and isinstance(window["padding"], str):
        usual[1 if is_planar else -1] = count
        for index, axis in enumerate(range(1 + is_planar, 1 + is_planar + rank)):
            stride, rate, taps = (window[n][index] for n in ("strides", "dilations", "kernel_size"))
            extra = max((taps - 1) * rate + 1 - stride, 0) if window["padding"] == "VALID" else 0
            usual[axis] = sizes.add(sizes.multiply(usual[axis], stride), extra)
    result = op.output().shape or []
    wanted = sizes.declared(result[1 if is_planar else -1]) if result else None
    if wanted in (None, count):  # Or else it has groups.
        layer = Layer(
            f"Conv{rank}DTranspose", {"in_channels": depth, "out_channels": count} | window
        )
        layer.weights["filter"] = filter
        op.lower(layer, [input] if is_known and sizes.same_shape(result, usual) else [input, size])


def _fused(op: Op, filter: Stored) -> None:
    geometry = [value.content if value.stored else None for value in op.inputs[1:-1]]
    if None in geometry:
        return
    arguments = dict(zip(("in_channels", "out_channels"), filter.tensor.shape[2:], strict=True))
    window = {name: _window(op, filter)[name] for name in ("kernel_size", "strides", "padding")}
    options = {"paddings": geometry[-1], "mode": op.attrs["mode"], "bias": False}
    if op.kind == "FusedResizeAndPadConv2D":
        aligned = op.attrs.get("resize_align_corners", False)
        options |= {"size": geometry[0], "resize_align_corners": aligned}
    op.lower(Layer(op.kind, arguments | window | options, {"filter": filter}), op.inputs[:1])


# With the position of the filter.
_RECOGNIZERS = {
    "Conv2D": (1, _plain),
    "DepthwiseConv2dNative": (1, _depthwise),
    "Conv2DBackpropInput": (1, _transposed),
    "Conv3D": (1, _plain),
    "Conv3DBackpropInputV2": (1, _transposed),
    "FusedPadConv2D": (2, _fused),
    "FusedResizeAndPadConv2D": (3, _fused),
}
