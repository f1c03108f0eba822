"""Padding, a convolution, a batch norm, a residual and an activation, or some of them in a row."""

import operator
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, fx
from torch.nn import Module

import torch_tfops as tfops

from ..._internals import submodule_at
from ...nn._block import fused_chain, is_batch_norm, is_convolution
from ...ops._epilogue import LEAKY_RELU, NO_ACTIVATION, RELU, Activation
from ...ops._fusing import KINDS, activated
from .. import runtime
from .editor import is_call
from .flat import FlatGraph, Path

_MAKE_NEW_TENSORS = (
    *(operator.add, operator.mul, torch.cat, runtime.pad),
    *(tfops.avg_pool, tfops.max_pool, tfops.resize_bilinear),
)


def run_chain(
    model: Module,
    input: Tensor,
    convolution_path: Path | None,
    norm_path: Path | None,
    residual: Any,
    kind: int,
    slope: float,
    pads: Any,
    training: bool | None,
    may_change: bool,
) -> Any:
    """`fused_chain`, or else as much of it as can be fused, or else its layers."""
    activation = Activation(kind, slope)
    convolution: Any = convolution_path and submodule_at(model, convolution_path)
    norm: Any = norm_path and submodule_at(model, norm_path)
    rest = residual, activation, pads, training, may_change
    if (output := fused_chain(input, convolution, norm, *rest)) is not None:
        return output
    if convolution_path:
        output = fused_chain(input, convolution, None, None, NO_ACTIVATION, pads) if pads else None
        if output is None:
            output = convolution(runtime.pad(input, pads) if pads else input)
        input = output
        if norm_path and (output := fused_chain(input, None, norm, *rest)) is not None:
            return output
    if norm_path and training is not None:
        input = runtime.call_in_mode(norm, input, training=training)
    elif norm_path:
        input = norm(input)
    return activated(input if residual is None else input + residual, activation)


def _activation(node: fx.Node) -> Activation | None:
    if is_call(node, F.leaky_relu):
        slope = [*node.args[1:2], node.kwargs.get("negative_slope", 0.01)][0]
        return Activation(LEAKY_RELU, slope) if isinstance(slope, float) and slope > 1e-6 else None
    if node.op == "call_method" and node.target == "relu":
        return Activation(RELU)
    if is_call(node, *KINDS) and len(node.args) == 1 and not node.kwargs:
        return Activation(KINDS[node.target])
    return None


def _zeros_around(node: Any) -> tuple[tuple[int, ...], ...] | None:
    if not (is_call(node, runtime.pad) and len(node.args) == 2):
        return None
    return tuple(map(tuple, node.args[1])) if node.all_input_nodes == [node.args[0]] else None


def _norm(flat: FlatGraph, node: Any) -> Path | None:
    if is_call(node, runtime.call_in_mode):
        found = flat.layer(node.args[0].target, is_batch_norm)
    else:
        found = flat.called_layer(node, is_batch_norm)
    return found[0] if found else None


def fuse_chain(flat: FlatGraph, head: fx.Node) -> None:
    convolution, layer = flat.called_layer(head, is_convolution) or (None, None)
    if not (convolution or (norm := _norm(flat, head))):
        return
    chain, input, followers = [head], head.args[-1], flat.followers(head)
    step, pads, residual = next(followers), None, None
    if layer is not None:
        if flat.only_user(input) and (pads := _zeros_around(input)):
            chain, input = [input, head], input.args[0]  # type: ignore[list-item, union-attr]
        if layer.activation is not None:
            step = None  # Its own comes first, and what follows is another chain.
        if (norm := _norm(flat, step)) and step:
            chain, step = [*chain, step], next(followers)
    training = chain[-1].kwargs.get("training")
    if step and is_call(step, operator.add) and len(step.all_input_nodes) == 2:
        residual = step.args[step.args[0] is chain[-1]]
        chain, step = [*chain, step], next(followers)
    if step and (activation := _activation(step)):
        chain.append(step)
    else:
        activation = NO_ACTIVATION
    # A layer saves its input, which therefore could not be changed in place anyway.
    users = chain[-1].users
    is_saved = any(user.op == "call_module" for user in users)
    may_change = not (is_saved or all(is_call(user, *_MAKE_NEW_TENSORS) for user in users))
    settings = *activation, pads, training, may_change
    flat.replace(chain, run_chain, flat.itself, input, convolution, norm, residual, *settings)
