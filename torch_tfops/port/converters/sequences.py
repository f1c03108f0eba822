"""TensorFlow's fused recurrent ops, and others on batches of sequences."""

from typing import Any

import torch

from .. import runtime
from .node import Node, converter
from .operands import used_outputs
from .values import Several

_CUDNN_MODES = ("lstm", "gru", "rnn_relu", "rnn_tanh")


@converter("ReverseSequence")
def reverse(node: Node) -> Any:
    axes = node.attr("seq_dim"), node.attr("batch_dim", 0)
    return node.call(runtime.reverse_sequence, *node.tensors(2), *axes)


@converter("CTCGreedyDecoder")
def decode(node: Node) -> Any:
    settings = node.attr("merge_repeated", False), node.attr("blank_index", -1)
    return node.several(node.call(runtime.ctc_greedy_decode, *node.tensors(2), *settings), 4)


@converter("GRUBlockCell")
def gru_cell(node: Node) -> Any:
    return node.several(node.call(runtime.gru_block_cell, *node.tensors(6)), 4)


@converter("BlockLSTM", "BlockLSTMV2", "LSTMBlockCell")
def lstm(node: Node) -> Any:
    first, is_v2 = int(node.op != "LSTMBlockCell"), node.op.endswith("V2")
    tensors = [node.tensor(first + index) for index in (0, 1, 2, 3, 7)]
    options = {"order": "ifco"} if is_v2 else {"forget_bias": node.attr("forget_bias", 1.0)}
    extras: dict[str, Any] = {}
    if (clip := node.attr("cell_clip", 0.0 if is_v2 else 3.0)) > 0:
        extras["clip"] = clip
    if node.attr("use_peephole", False):
        extras["peepholes"] = [node.tensor(first + index) for index in (4, 5, 6)]
    if node.op == "LSTMBlockCell":
        return node.several(node.call(runtime.lstm_block_cell, *tensors, **options, **extras), 7)
    arguments = node.axis(0), *tensors
    if extras or node.operation.gradient or used_outputs(node) - {6}:
        return node.several(node.call(runtime.block_lstm, *arguments, **options, **extras), 7)
    return Several({6: node.call(runtime.fused_block_lstm, *arguments, **options)}, 7)


def _cudnn_settings(node: Node) -> dict[str, Any]:
    node.require("input_mode", "linear_input")
    node.require("num_proj", 0)
    direction = node.require("direction", "unidirectional", "bidirectional")
    mode = node.require("rnn_mode", *_CUDNN_MODES)
    return {"mode": mode, "bidirectional": direction == "bidirectional"}


@converter("CudnnRNN", "CudnnRNNV2", "CudnnRNNV3", ignored=["dropout", "seed", "seed2"])
def cudnn_rnn(node: Node) -> Any:
    if node.attr("is_training", True):
        node.require("dropout", 0.0)
    settings = _cudnn_settings(node) | {"time_major": node.attr("time_major", True)}
    results = node.call(runtime.cudnn_rnn, *node.tensors(), **settings)
    return node.several(results, 3 if settings["mode"] == "lstm" else 2)


@converter(
    "CudnnRNNCanonicalToParams",
    "CudnnRNNCanonicalToParamsV2",
    ignored=["dropout", "num_params", "num_params_biases", "num_params_weights", "seed", "seed2"],
)
def cudnn_params(node: Node) -> Any:
    _cudnn_settings(node)
    parts = [node.tensor(index).flatten() for index in range(3, node.input_count)]
    return node.call(torch.cat, parts)
