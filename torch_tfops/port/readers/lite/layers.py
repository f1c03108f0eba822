"""The operators with weights, which are given TensorFlow's shapes."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy
import torch

from ...ir import Value
from .constants import integers, is_weight, real_values, stored_values
from .grids import scales_of
from .model import FLOAT, DamagedError, Tensor
from .operators import padding_of, reshaped
from .step import INT32, Step, translates


def read_bias(bias: Tensor, input: Tensor, kernel: Tensor) -> torch.Tensor:
    """Kernels add an integer bias to their sums as it is, whatever scale the file gives it."""
    if bias.held_as.is_float:
        return real_values(bias).flatten()
    steps = scales_of(input).astype(numpy.float64)[0] * scales_of(kernel).astype(numpy.float64)
    values = stored_values(bias).flatten()
    if len(steps) not in (1, len(values)):
        raise DamagedError(f"the bias {bias.name[:200]!r} does not fit its kernel")
    return (values * torch.from_numpy(steps)).float()


def _biased(step: Step, value: Value, channels: int, data: int = 0, index: int = 2) -> Value:
    input, kernel = step.tensor(data), step.tensor(1)
    step.factors = input, kernel
    if not (bias := step.operator.optional(index)) or 0 in bias.shape:
        return value
    if math.prod(bias.shape) != channels:
        raise DamagedError(f"the bias of {step.name!r} does not fit its kernel")
    is_integer = bias.dtype.name in ("int32", "int64") and input.grid and kernel.is_quantized
    if not bias.is_constant or not (is_integer or bias.held_as == FLOAT):
        step.require_reals(index)
        return step.add("AddV2", value, step.input(index))
    # The converter merges equal biases, such as zeros. They are one only if the kernel is.
    read = functools.partial(read_bias, bias, input, kernel)
    return step.add(
        "BiasAdd", value, step.parameter("bias", (bias, kernel, input.grid), [channels], read)
    )


def _is_dynamic(step: Step, data: int = 0) -> bool:
    step.require_reals(data, 1)
    return step.tensor(1).is_quantized and not step.tensor(data).is_quantized


def _rounded(step: Step, input: Value, axes: int) -> Value:
    """The oldest weights go to older kernels."""
    is_symmetric = step.tensor(1).was_unsigned and not step.option("asymmetric_quantize_inputs")
    return step.add("LiteRoundRows", input, axes=axes, symmetric=is_symmetric)


def _images(step: Step, data: int = 0) -> Value:
    """With integer weights and float inputs, each item is quantized as the model runs."""
    images = step.input(data)
    if not _is_dynamic(step, data):
        return images
    window = [*step.tensor(1).shape[1:3], step.option("stride_h"), step.option("stride_w")]
    is_dense = step.operator.kind == "CONV_2D" and window == [1] * 4  # Its pixels are rows.
    is_dense &= step.tensor(1).shape[3:] == step.tensor(data).shape[3:]
    return _rounded(step, images, 1 if is_dense and not step.tensor(1).was_unsigned else 3)


def _window(step: Step, axes: str = "hw") -> dict[str, Any]:
    rates = (step.operator.options.get(f"dilation_{axis}_factor", 1) for axis in axes)
    return {
        "strides": [1, *(step.option(f"stride_{axis}") for axis in axes), 1],
        "dilations": [1, *rates, 1],
        "padding": padding_of(step),
    }


@translates("CONV_2D")
def convolve(step: Step) -> Value:
    inputs = _images(step), step.weight(1, "kernel", (1, 2, 3, 0))
    return _biased(step, step.add("Conv2D", *inputs, **_window(step)), step.tensor(1).shape[0])


@translates("DEPTHWISE_CONV_2D")
def convolve_depthwise(step: Step) -> Value:
    images, filter = _images(step), step.tensor(1)
    (_, height, width, count), declared = filter.shape, step.tensor().signature
    # Old files have a wrong multiplier, and the interpreter goes by the channels.
    is_declared = len(declared) == 4 and declared[3] > 0
    channels = declared[3] if is_declared else count // step.option("depth_multiplier")
    shape = [height, width, channels, count // channels]
    if math.prod(shape) != math.prod(filter.shape):
        raise DamagedError(f"the kernel of {step.name!r} does not fit its input")
    if is_weight(filter):
        key = filter, channels
        kernel = step.parameter("kernel", key, shape, lambda: real_values(filter).view(shape))
    else:
        kernel = step.add("Reshape", step.input(1), step.literal(shape))
    return _biased(step, step.add("DepthwiseConv2dNative", images, kernel, **_window(step)), count)


@translates("CONV_3D")
def convolve_volumes(step: Step) -> Value:
    step.require_reals(0, 1)
    result = step.add("Conv3D", step.input(), step.weight(1, "kernel"), **_window(step, "dhw"))
    return _biased(step, result, step.tensor(1).shape[-1])


def _result_shape(step: Step, input: Value, sizes: Sequence[int] | None) -> Value:
    return step.input() if sizes is None else step.sizes([step.size(input, 0), *sizes[1:]])


@translates("TRANSPOSE_CONV")
def convolve_transposed(step: Step) -> Value:
    images, kernel = _images(step, 2), step.weight(1, "kernel", (1, 2, 0, 3))
    shape = _result_shape(step, images, integers(step.tensor()))
    result = step.add("Conv2DBackpropInput", shape, kernel, images, **_window(step))
    return _biased(step, result, step.tensor(1).shape[0], 2, 3)


@translates("CONV_3D_TRANSPOSE")
def convolve_volumes_transposed(step: Step) -> Value:
    step.require_reals(1, 2)
    shape = _result_shape(step, step.input(2), integers(step.tensor()))
    inputs = shape, step.weight(1, "kernel"), step.input(2)
    result = step.add("Conv3DBackpropInputV2", *inputs, **_window(step, "dhw"))
    return _biased(step, result, step.tensor(1).shape[-2], 2, 3)


@translates("Convolution2DTransposeBias")
def convolve_transposed_with_bias(step: Step) -> Value:
    """MediaPipe's. Its options are a C struct, and only the declared shapes give its size."""
    step.require_reals(0, 1)
    padding, across, down, *rest = numpy.frombuffer(step.operator.custom_options or b"", "<i4")
    if any(rest[:1]):
        raise NotImplementedError("a fused activation is not implemented")
    images, strides, count = step.input(), [1, int(down), int(across), 1], step.tensor(1).shape[0]
    sizes = []
    for axis in (1, 2):
        rest_of_size = step.result.shape[axis] - step.tensor().shape[axis] * strides[axis]
        size = step.add("Mul", step.size(images, axis), step.literal(strides[axis]), T=INT32)
        sizes.append(step.add("AddV2", size, step.literal(rest_of_size), T=INT32))
    shape = step.sizes([step.size(images, 0), *sizes, count])
    inputs = shape, step.weight(1, "kernel", (1, 2, 0, 3)), images
    window = {"strides": strides, "padding": {1: "SAME", 2: "VALID"}[int(padding)]}
    return _biased(step, step.add("Conv2DBackpropInput", *inputs, **window), count)


def _rows(step: Step, rows: Value) -> Value:
    return _rounded(step, rows, 1) if _is_dynamic(step) else rows


@translates("FULLY_CONNECTED")
def fully_connected(step: Step) -> Value:
    if step.option("weights_format"):
        raise NotImplementedError("shuffled weights are not implemented")
    rows, kernel = step.input(), step.weight(1, "kernel", (1, 0))
    (units, depth), shape = step.tensor(1).shape, step.tensor().signature
    keeps_axes = step.option("keep_num_dims")
    if not keeps_axes and shape[1:] != [depth]:
        is_known = step.tensor(1).signature[1] > 0
        rows = (
            reshaped(step, rows, [-1, depth])
            if is_known
            else step.add("Reshape", rows, step.sizes([-1, step.size(kernel, 0)]))
        )
    product = step.add("BatchMatMulV2" if keeps_axes else "MatMul", _rows(step, rows), kernel)
    return _biased(step, product, units)


@translates("BATCH_MATMUL")
def multiply_matrices(step: Step) -> Value:
    step.factors = (first := step.tensor(0)), (second := step.tensor(1))
    if first.is_quantized or second.is_quantized:
        step.require_reals(0, 1)
    rows, flags = step.input(), {name: bool(step.option(name)) for name in ("adj_x", "adj_y")}
    if second.is_quantized and not first.is_quantized:
        if flags.pop("adj_x"):
            *outer, row, column = range(len(first.shape))
            rows = step.add("Transpose", rows, step.literal([*outer, column, row]))
        rows = _rows(step, rows)
    elif is_weight(first) and not flags["adj_x"]:
        rows = step.weight(0, "kernel")
    order: list[int] = []
    if is_weight(second) and flags.pop("adj_y"):
        *outer, row, column = range(len(second.shape))
        order = [*outer, column, row]
    if step.result.held_as != first.held_as:
        raise NotImplementedError("a product of mixed types is not implemented")
    return step.add("BatchMatMulV2", rows, step.weight(1, "kernel", order), **flags)


@translates("PRELU")
def prelu(step: Step) -> Value:
    """As Keras writes it, which the passes know."""
    step.require_reals(0, 1)
    input, alpha = step.input(), step.tensor(1)
    if is_weight(alpha):  # Equal slopes, as at the start of training, are not shared ones.
        slope = step.parameter("alpha", step.operator, alpha.shape, lambda: real_values(alpha))
    else:
        slope = step.input(1)
    below = step.add("Mul", step.add("Neg", slope), step.add("Relu", step.add("Neg", input)))
    return step.add("AddV2", step.add("Relu", input), below)


@translates("EMBEDDING_LOOKUP", "GATHER")
def gather(step: Step) -> Value:
    table, indices = (0, 1) if step.operator.kind == "GATHER" else (1, 0)
    is_table = len(step.tensor(table).shape) > 1
    rows = step.weight(table, "embeddings") if is_table else step.input(table)
    types = {"Tparams": step.tensor(table).held_as, "Tindices": step.tensor(indices).dtype}
    inputs = rows, step.input(indices), step.literal(step.option("axis"))
    return step.op("GatherV2", *inputs, batch_dims=step.option("batch_dims"), **types).output()
