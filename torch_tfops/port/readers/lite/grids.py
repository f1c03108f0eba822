"""Quantized tensors are held as the real numbers that they stand for, rounded after each op."""

from typing import Any

import numpy
import torch

from ...ir import Value
from ...ir.types import short_float
from .model import FLOAT, Array, DamagedError, Grid, Operator, Tensor
from .step import Step, translates

# The position of the input whose codes they copy or average, whatever its scale.
_ON_CODES = {
    **dict.fromkeys(
        """
        AVERAGE_POOL_2D BATCH_TO_SPACE_ND BROADCAST_TO DEPTH_TO_SPACE DYNAMIC_UPDATE_SLICE
        EXPAND_DIMS GATHER GATHER_ND MAX_POOL_2D MIRROR_PAD PACK PAD PADV2 RESHAPE RESIZE_BILINEAR
        RESIZE_NEAREST_NEIGHBOR REVERSE_V2 SLICE SPACE_TO_BATCH_ND SPACE_TO_DEPTH SPLIT_V SQUEEZE
        STRIDED_SLICE TILE TOPK_V2 TRANSPOSE UNPACK
        """.split(),  # noqa: SIM905
        0,
    ),
    "SPLIT": 1,
}
# Averages often fall halfway between two codes.
_TIES = {"AVERAGE_POOL_2D": "away", "RESIZE_BILINEAR": "up"}
_CHOOSING = ("CONCATENATION", "MAXIMUM", "MINIMUM", "REDUCE_MAX", "REDUCE_MIN")
_HANDING_ON = ("CAST", "IF", "READ_VARIABLE", "STABLEHLO_COMPOSITE", "WHILE")
_ACTIVATIONS = ("NONE", "RELU", "RELU_N1_TO_1", "RELU6", "TANH", "SIGN_BIT")
_RECURRENT = ("LSTM", "UNIDIRECTIONAL_SEQUENCE_LSTM")  # Their activation is inside them.
_SMALLEST_SCALE, _LARGEST_SCALE = 1e-30, 1e30


def grid_attributes(tensor: Tensor) -> dict[str, Any]:
    if not (grid := tensor.grid) or not (dtype := grid.dtype.in_torch):
        raise NotImplementedError("only constants may have four bits, or a scale for each channel")
    is_inside = torch.iinfo(dtype).min <= grid.zero_point <= torch.iinfo(dtype).max
    if not is_inside or not _SMALLEST_SCALE < grid.scale < _LARGEST_SCALE:
        raise DamagedError(f"the tensor {tensor.name[:200]!r} has an invalid scale or zero point")
    return {"scale": short_float(grid.scale), "zero_point": grid.zero_point, "codes": grid.dtype}


def reinterpreted(step: Step, value: Value, old: Tensor, new: Tensor) -> Value:
    """What the numbers that the interpreter holds for one tensor mean as another's."""
    if (old.grid, old.held_as) == (new.grid, new.held_as) and (old.grid or not old.is_quantized):
        return value
    if old.is_quantized:
        value = step.add("LiteCodes", value, T=FLOAT, **grid_attributes(old))
    value = step.op("Cast", value, SrcT=old.held_as, DstT=new.dtype).output()
    return step.op("LiteReals", value, **grid_attributes(new)).output() if new.grid else value


@translates("CAST")
def cast(step: Step) -> Value:
    value = reinterpreted(step, step.input(), step.tensor(), step.result)
    return step.add("Identity", value)


@translates("DEQUANTIZE", "QUANTIZE")
def change_grid(step: Step) -> Value:
    """The rounding follows, as for any operator."""
    source, result = step.tensor().held_as, step.result.held_as
    if not source.is_float or not result.is_float:
        raise NotImplementedError("it is implemented only for floats, and codes of up to 16 bits")
    return step.op("Cast", step.input(), SrcT=source, DstT=result).output()


def check_types(operator: Operator) -> None:
    """Codes without a scale would be taken for real numbers."""
    tensors = [*filter(None, operator.inputs), *operator.outputs]
    quantized = {tensor.dtype for tensor in tensors if tensor.is_quantized}
    is_mixed = any(t.dtype in quantized and not t.is_quantized for t in tensors)
    if is_mixed and operator.kind not in (*_ON_CODES, *_HANDING_ON):
        raise NotImplementedError("some of its quantized tensors have no scale")


def activation_name(operator: Operator) -> str:
    number = operator.option("fused_activation_function")
    return _ACTIVATIONS[number] if 0 <= number < len(_ACTIVATIONS) else str(number)


def activated(step: Step, value: Value, name: str) -> Value:
    if name in ("RELU", "RELU6"):
        return step.add(name.capitalize(), value)
    if name not in ("RELU_N1_TO_1", "RELU_0_TO_1"):
        raise NotImplementedError(f"the fused activation {name} is not implemented")
    return step.add("ClipByValue", value, step.number(-("N1" in name)), step.number(1))


def scales_of(tensor: Tensor) -> Array:
    assert tensor.quantization
    return tensor.quantization.scales


def finished(step: Step, value: Value, result: Tensor) -> Value:
    """With the fused activation, and on the result's grid."""
    operator, kind = step.operator, step.operator.kind
    activation = "NONE" if kind in _RECURRENT else activation_name(operator)
    is_rounded = kind in _HANDING_ON or step.is_rounded
    if kind in _ON_CODES and result.dtype == (source := step.tensor(_ON_CODES[kind])).dtype:
        if source.grid or not source.is_quantized:
            value = reinterpreted(step, value, source, result)
        is_rounded = kind not in _TIES
    elif kind in _CHOOSING:
        grids: set[Grid | None] = {t.grid for t in operator.inputs if t and t.dtype == result.dtype}
        is_rounded = grids == {result.grid}
    if activation != "NONE":
        value, is_rounded = activated(step, value, activation), False
    if is_rounded or not result.is_quantized:
        return value
    attrs = grid_attributes(result) | {"ties": _TIES.get(kind)}
    return step.add("LiteRound", value, *_multipliers(step, result), T=FLOAT, **attrs)


def _multipliers(step: Step, result: Tensor) -> list[Value]:
    """By which the kernel scales each channel's integer sum. 16-bit sums are beyond float32."""
    if not step.factors or not all(t.is_quantized for t in step.factors):
        return []
    if result.dtype.name == "int16":
        return []
    first, second = map(scales_of, step.factors)
    if len(first) > 1 or result.shape[-1:] != [len(second)] != [1]:
        return []
    with numpy.errstate(over="ignore"):
        found = torch.from_numpy(first * second / scales_of(result))
    name = f"multipliers/{step.name.replace('/', '_')}"
    return [step.builder.literal(name, found if len(found) > 1 else found[0])]
