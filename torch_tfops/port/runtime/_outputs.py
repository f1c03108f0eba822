"""A model's outputs: their layout, and their names in an ONNX export."""

import re

import torch
from torch import Tensor

from ..._function import in_onnx_export
from ..._library import LIBRARY


def channels_first(tensor: Tensor) -> Tensor:
    """NCHW from NHWC. A tensor of another rank stays as it is."""
    return tensor.permute(0, 3, 1, 2).contiguous() if tensor.ndim == 4 else tensor


def output(tensor: Tensor, name: str) -> Tensor:
    """The tensor. ``torch.onnx.export`` gives it this name, unless it is told another."""
    if torch.compiler.is_exporting() and in_onnx_export():
        tensor = torch.ops.torch_tfops.name_output(tensor, name)
    return tensor


def _name_output(tensor: Tensor, name: str) -> Tensor:
    """The exporter names each value after its node, in the trace that runs this."""
    from torch.fx.experimental.proxy_tensor import get_proxy_mode

    result, mode = tensor.clone(), get_proxy_mode()
    if mode is None or not re.fullmatch(r"[\w./:-]+", name, re.ASCII):
        return result
    graph = mode.tracer.graph
    own, namesakes = list(graph.nodes)[-1], [n for n in graph.nodes if n.name == name]
    if own.target is torch.ops.aten.clone.default and all(n.op != "placeholder" for n in namesakes):
        # Making a node reserves its name, or finds a free one, so that no two values share one.
        for node in [*namesakes, own]:
            graph.erase_node(spare := graph.create_node("call_function", torch.clone, name=name))
            node.name = spare.name
        own.name = name
    return result


LIBRARY.define("name_output(Tensor tensor, str name) -> Tensor")
LIBRARY.impl("name_output", _name_output, "CompositeImplicitAutograd")
