"""How a written-out model's weights start when it is not given any."""

import operator
import re
from collections.abc import Iterator
from typing import Any, Literal

import torch
from torch import Tensor, fx

from ... import (
    fake_quant_with_min_max_args,
    fake_quant_with_min_max_vars,
    fake_quant_with_min_max_vars_per_channel,
)
from .. import runtime

Start = Literal["zeros", "ones", "glorot_uniform", "moving_mean", "moving_variance", "kept"]

_HANDED_ON = {
    *("expand", "permute", "reshape", "squeeze", "tile", "to", "unsqueeze"),
    *(runtime.fake_quant, runtime.reshape, runtime.squeeze, operator.neg),
    *(fake_quant_with_min_max_args, fake_quant_with_min_max_vars),
    fake_quant_with_min_max_vars_per_channel,
}
_SHIFTS = {operator.add, operator.sub, runtime.bias_add, torch.cat}
_PRODUCTS = {operator.matmul, torch.einsum}


def _roles(weight: fx.Node) -> Iterator[str]:
    nodes = [weight]
    for node in nodes:
        for user in node.users:
            target: Any = user.target
            is_transpose = target is getattr and user.args[1] == "mT"
            if (target in _HANDED_ON or is_transpose) and user.args[0] is node:
                nodes.append(user)
            elif target is runtime.batch_norm:
                names = ("other", "scale", "offset", "mean", "variance")
                given = dict(zip(names, user.args, strict=False)) | dict(user.kwargs)
                yield from (
                    name.replace("offset", "shift") for name in given if given[name] is node
                )
            elif target in _SHIFTS or user.kwargs.get("bias") is node:
                yield "shift"
            elif target in _PRODUCTS or "conv" in getattr(target, "__name__", ""):
                yield "matrix"
            elif target is not getattr:
                yield "other"


def how_to_start(key: str, tensor: Tensor, node: fx.Node | None) -> Start:
    """Keras's defaults, by what the weight is used for. What cannot be learned keeps its value."""
    roles = set(_roles(node)) if node else set()
    if "variance" in roles or re.search(r"(moving|running)_var", key):
        return "moving_variance"
    if "mean" in roles or re.search(r"(moving|running)_mean", key):
        return "moving_mean"
    if not isinstance(tensor, torch.nn.Parameter) or not tensor.ndim:
        return "kept"
    if roles == {"shift"}:
        return "zeros"
    is_vector = sum(size > 1 for size in tensor.shape) <= 1
    return "ones" if is_vector and "matrix" not in roles else "glorot_uniform"
