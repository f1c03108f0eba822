"""Two products around a softmax: torch's fused attention, which never stores the scores.

A mask keeps them apart, since that kernel has other gradients where a whole row is masked.
"""

import operator
from collections.abc import Mapping
from typing import Any

import torch
from torch import fx

from .. import runtime
from ..ir import Stored
from .editor import Editor, is_call


def _turns(node: fx.Node) -> bool:
    order: Any = node.args[-1]
    is_permute = node.op == "call_method" and node.target == "permute" and isinstance(order, list)
    return is_permute and order == [0, 1, 3, 2]


def _factor(node: fx.Node, stored: Mapping[str, Stored]) -> float | None:
    number: Any = node.args[-1]
    if isinstance(number, fx.Node) and number.op == "get_attr":
        constant = stored.get(str(number.target))
        is_number = constant and not constant.slot and constant.tensor.ndim == 0
        number = constant.tensor.item() if constant and is_number else None
    if is_call(node, operator.mul, operator.truediv) and isinstance(number, float) and number > 0:
        return number if node.target is operator.mul else 1 / number
    return None


def fuse_attention(graph: fx.Graph, stored: Mapping[str, Stored]) -> None:
    """No layer is involved, so this rewrites the model's own graphs, and its source has it too."""
    editor = Editor(graph)
    for node in graph.find_nodes(op="call_function", target=operator.matmul):
        if node in editor:
            _fuse(editor, node, stored)


def _fuse(editor: Editor, first: fx.Node, stored: Mapping[str, Stored]) -> None:
    nodes, followers, scale = [first], editor.followers(first), None
    step = next(followers)
    if is_turned := bool(step and _turns(step)):
        nodes, step = [*nodes, step], next(followers)  # type: ignore[list-item]
    if step and (scale := _factor(step, stored)):
        nodes, step = [*nodes, step], next(followers)
    if not (step and is_call(step, torch.softmax) and step.args[1:] == (-1,)):
        return
    last = next(followers)
    if last and is_call(last, operator.matmul) and last.args[1] is not step:
        operands = *first.args, last.args[1]
        divisors = nodes[-1].all_input_nodes[1:] if scale else []
        editor.replace([*nodes, step, last], runtime.attend, *operands, scale or 1.0, is_turned)
        for divisor in divisors:
            if not divisor.users:
                editor.graph.erase_node(divisor)
