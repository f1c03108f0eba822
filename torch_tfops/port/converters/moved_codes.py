"""Takes codes as floats through the ops that only move them, so that they keep their gradient."""

from typing import Any

import torch
from torch.fx import Proxy

from ..ir import Value
from ..ir.codes import codes_dtype, moved_inputs
from ..runtime._codes import as_floats
from .node import Convert, Node
from .recorder import Recorder, behind_cast, cast_codes, labeled
from .values import Converted, Several


def float_codes(recorder: Recorder, value: Converted, dtype: torch.dtype) -> Proxy:
    """Also of codes that are only integers, as a constant's are."""
    codes = recorder.tensor(value)
    floats = behind_cast(codes)
    return as_floats(codes if floats is None else floats, dtype)  # type: ignore[arg-type, return-value]


def as_codes(floats: Proxy, value: Value, dtype: torch.dtype) -> Proxy:
    return labeled(cast_codes(labeled(floats, value), dtype), value)


class _OnFloats(Node):
    """The same node, with some inputs replaced."""

    def __init__(self, node: Node, floats: dict[int, Proxy]) -> None:
        vars(self).update(vars(node))
        self._floats = floats

    def value(self, index: int) -> Converted:
        return self._floats[index] if index in self._floats else super().value(index)


def keeping_gradient(convert: Convert, node: Node) -> Any:
    """What the converter gives. A cast to floats reaches behind the integers too."""
    op = node.operation
    is_decoded = op.kind == "Cast" and node.dtype("DstT").is_floating_point
    positions = range(node.input_count) if is_decoded else moved_inputs(op)
    source = op.inputs[0] if is_decoded and positions else op.output()
    if not positions or op.is_opaque or not (dtype := codes_dtype(source)):
        return convert(node)
    floats = {index: float_codes(node.recorder, node.value(index), dtype) for index in positions}
    results = floats[0] if op.kind == "Bitcast" else convert(_OnFloats(node, floats))
    if is_decoded:
        return results
    if isinstance(results, Several):
        results = [results.results[index] for index in range(results.count)]
    listed = results if isinstance(results, tuple | list) else [results]
    return [as_codes(result, op.output(index), dtype) for index, result in enumerate(listed)]
