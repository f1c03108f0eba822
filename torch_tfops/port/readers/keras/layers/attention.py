"""Attention layers."""

import functools
import operator
import string
from typing import Any

import torch

from ..calls import Call, layer
from ..symbols import Symbol
from .activations import masked_softmax, masking_of
from .core import projection
from .dropout import dropped


def _causal_mask(query: Symbol, value: Symbol) -> Symbol:
    """``[1, queries, keys]``."""
    ops = query.ops
    rows, columns = (ops.add("Range", 0, x.size(1), 1) for x in (query, value))
    for numbers, x in ((rows, query), (columns, value)):
        numbers.value.shape = x.shape[1:2]
    return ops.binary("GreaterEqual", rows.unsqueeze(1), columns).unsqueeze(0)


def _all_of(*masks: Symbol | None) -> Symbol | None:
    present = [mask.to(torch.bool) for mask in masks if mask]
    return functools.reduce(operator.and_, present) if present else None


def _after_dropout(call: Call, scores: Symbol) -> Symbol:
    rate = call.share("dropout", 0)
    return dropped(call, scores, rate, f"{call.place.path}.dropout") if rate else scores


@layer("Attention", "AdditiveAttention", mask="own")
def attention(call: Call) -> Any:
    call.get("use_scale")  # Without it, this is somebody's class of the same name.
    query, value, *rest = (x.real() for x in call.inputs)
    key, is_additive = rest[0] if rest else value, call.layer.kind != "Attention"
    stated = call.arguments.get("mask", None) or [None, None]
    query_mask, value_mask = stated[0] or query.mask, stated[1] or value.mask
    shape = [query.declared_size(-1)] if is_additive else []
    scale = call.weight("scale", shape) if call.flag("use_scale") else None
    if is_additive or call.choice("score_mode", "dot", "concat") == "concat":
        sums = query.unsqueeze(-2) + key.unsqueeze(-3)
        terms = (sums * scale if scale and not is_additive else sums).apply("Tanh")
        scores = (terms * scale if scale and is_additive else terms).reduce("Sum", -1)
        scores = scores if is_additive else scores * call.weight("concat_score_weight", [])
    else:
        scores = query.apply("BatchMatMulV2", key, adj_y=True)
        scores = scores * scale if scale else scores
    is_causal = call.flag("causal") | call.arguments.flag("use_causal_mask")
    causal = _causal_mask(query, value) if is_causal else None
    mask = _all_of(value_mask and value_mask.unsqueeze(-2), causal)
    how = "zeroed" if call.version.since(3, 16) else "added"
    weights = _after_dropout(call, masked_softmax(scores, [-1], mask, how))
    result = weights.apply("BatchMatMulV2", value)
    result = result.where(query_mask.unsqueeze(-1), 0).masked(query_mask) if query_mask else result
    return [result, weights] if call.arguments.flag("return_attention_scores") else result


def _projected(call: Call, name: str, x: Symbol, shape: list[Any], summed: int = 1) -> Symbol:
    kernel = call.weight(f"{name}/kernel", shape, regularizer="kernel_regularizer")
    bias = call.weight(f"{name}/bias", shape[summed:]) if call.flag("use_bias", True) else None
    return projection(call, x, kernel, bias, summed)


def _equations(rank: int, axes: list[int]) -> tuple[str, str]:
    """For the scores and for their use, on ``[batch, ..., heads, depth]``."""
    query = string.ascii_lowercase[:rank]
    key = "".join(letter.upper() if axis in axes else letter for axis, letter in enumerate(query))
    shared = "".join(letter for axis, letter in enumerate(query[:-1]) if axis not in axes)
    scores = shared + "".join(letters[axis] for letters in (query, key) for axis in axes)
    return f"{query},{key}->{scores}", f"{scores},{key}->{query}"


@layer("MultiHeadAttention", "GroupedQueryAttention", mask="own")
def multi_head_attention(call: Call) -> Any:
    call.ignore("query_shape", "key_shape", "value_shape", "flash_attention")
    call.choice("use_gate", False)
    query, value = call.argument(0, "query"), call.argument(1, "value")
    if not isinstance(query, Symbol) or not isinstance(value, Symbol):
        raise NotImplementedError("it is not called as Keras's class of that name is")
    key: Symbol = call.argument(2, "key") or value
    inputs = {"query": query, "key": key, "value": value}
    masks = {name: call.arguments.get(f"{name}_mask", None) or x.mask for name, x in inputs.items()}
    mask = _all_of(
        *(m and m.unsqueeze(-1 if name == "query" else -2) for name, m in masks.items()),
        _causal_mask(query, value) if call.arguments.flag("use_causal_mask") else None,
        None
        if (own := call.arguments.get("attention_mask", None)) is None
        else query.ops.symbol(own),
    )

    if call.layer.kind == "MultiHeadAttention":
        if call.version.since(3, 8):  # Layers that run later find these without masks.
            call.parts.unmasked.update(inputs.values())
        heads = shared_heads = call.integer("num_heads")
        depth, last = call.integer("key_dim"), "attention_output"
        value_depth = call.integer("value_dim", depth)
    else:
        heads, shared_heads = call.integer("num_query_heads"), call.integer("num_key_value_heads")
        depth = value_depth = call.integer("head_dim")
        last = "attention_output"
    q = _projected(call, "query", query, [query.declared_size(-1), heads, depth])
    k = _projected(call, "key", key, [key.declared_size(-1), shared_heads, depth])
    v = _projected(call, "value", value, [value.declared_size(-1), shared_heads, value_depth])
    if shared_heads != heads:
        repeated = lambda shape: [*shape[:2], heads, shape[3]]  # noqa: E731
        count = heads // shared_heads
        k, v = (
            call.ops.call(torch.repeat_interleave, x, count, 2, shapes=repeated) for x in (k, v)
        )

    axes = [query.axis(axis) for axis in call.axes("attention_axes", [*range(1, query.rank - 1)])]
    scoring, weighing = _equations(q.rank, axes)
    scores = (q * depth**-0.5).apply("Einsum", k, equation=scoring)
    for _ in range(scores.rank - mask.rank if mask else 0):
        mask = mask and mask.unsqueeze(-2 * len(axes) - 1)
    how = masking_of(call, "softmax_robust_masking")
    gives_scores = call.arguments.flag("return_attention_scores")
    if call.version.since(3, 7) and not (gives_scores or call.share("dropout", 0) or q.rank != 4):
        how = "replaced"  # Here Keras 3 has a shortcut.
    weights = masked_softmax(scores, range(-len(axes), 0), mask, how)
    mixed = _after_dropout(call, weights).apply("Einsum", v, equation=weighing)
    made = call.integers("output_shape") if call.get("output_shape", None) else [None]
    result = _projected(call, last, mixed, [heads, value_depth, *made], 2).masked(masks["query"])
    return [result, weights] if gives_scores else result
