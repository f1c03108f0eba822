"""The ops of TensorFlow Lite that TensorFlow lacks."""

from typing import Any

import torch.nn.functional as F

from .. import runtime
from .._errors import printable
from .node import Node, converter

_LSTM_DEFAULTS = {
    **dict.fromkeys(["cell_clip", "proj_clip"], 0.0),
    **dict.fromkeys(["cell_scale", "hidden_grid", "rounding"]),
    "activation": "tanh",
    "time_major": False,
}


def _grid(node: Node) -> tuple[Any, ...]:
    return node.attr("scale"), node.attr("zero_point"), node.dtype("codes")


def _on_grid(node: Node, result: Any) -> Any:
    """The interpreter's own kernels differ by a step, which `compare` allows for."""
    result.node.meta["step"] = node.attr("scale")
    return result


@converter("LiteInput")
def take_input(node: Node) -> Any:
    name = printable(node.attr("input"))
    return node.call(runtime.lite_input, node.tensor(), name, *_grid(node), node.model_dtype())


@converter("LiteRound")
def round_to_grid(node: Node) -> Any:
    options = {"ties": ties} if (ties := node.attr("ties", None)) else {}
    multipliers = [node.operand(1)] if node.input_count > 1 else []
    result = node.call(runtime.lite_round, node.tensor(), *_grid(node), *multipliers, **options)
    return _on_grid(node, result)


@converter("LiteAdd")
def add(node: Node) -> Any:
    options = {"subtracts": True} if node.attr("subtracts") else {}
    arguments = *node.tensors(2), node.attr("input_scales"), *_grid(node)
    return _on_grid(node, node.call(runtime.lite_add, *arguments, **options))


@converter("LiteLookUp")
def look_up(node: Node) -> Any:
    arguments = *node.tensors(3), node.attr("input_scale"), node.attr("first_step")
    return _on_grid(node, node.call(runtime.lite_look_up, *arguments))


@converter("LiteRoundRows")
def round_rows(node: Node) -> Any:
    options = {"symmetric": True} if node.attr("symmetric") else {}
    return node.call(runtime.lite_round_rows, node.tensor(), node.attr("axes"), **options)


@converter("LiteCodes")
def as_codes(node: Node) -> Any:
    return node.call(runtime.lite_codes, node.tensor(), *_grid(node)[:2])


@converter("LiteReals")
def as_reals(node: Node) -> Any:
    scale, zero_point, _ = _grid(node)
    return (node.tensor().to(node.model_dtype()) - zero_point) * scale


@converter("LiteSingle")
def require_single(node: Node) -> Any:
    settings = node.attr("axis"), node.attr("size"), printable(node.attr("user")[:200])
    return node.call(runtime.lite_single, node.tensor(), *settings)


@converter("LiteGelu")
def gelu(node: Node) -> Any:
    options = {"approximate": "tanh"} if node.attr("approximate") else {}
    return node.call(F.gelu, node.tensor(), **options)


@converter("LiteHardSwish")
def hard_swish(node: Node) -> Any:
    return node.call(F.hardswish, node.tensor())


@converter("LiteL2Normalize")
def normalize(node: Node) -> Any:
    return node.call(F.normalize, node.tensor(), dim=-1, eps=1e-6)


@converter("LiteUpdateSlice")
def update_slice(node: Node) -> Any:
    return node.call(runtime.lite_update_slice, *node.tensors(2), node.ints(2))


@converter("LiteLSTM")
def lstm(node: Node) -> Any:
    tensors = node.tensors()
    options = dict(zip(node.attr("roles"), tensors[3:], strict=True))
    for name, default in _LSTM_DEFAULTS.items():
        options |= {} if (value := node.attr(name, default)) == default else {name: value}
    return node.several(node.call(runtime.lite_lstm, *tensors[:3], **options), 3)


@converter("LiteDetect")
def detect(node: Node) -> Any:
    options = {name: node.attr(name) for name in node.operation.attrs if name != "T"}
    return node.several(node.call(runtime.lite_detect, *node.tensors(3), **options), 4)
