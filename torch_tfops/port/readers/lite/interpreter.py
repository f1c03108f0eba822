"""Runs part of a model in the Lite interpreter, with its default kernels, for `compare`."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import flatbuffers
import numpy
import torch

from ... import runtime
from ..._errors import PortError
from ...ir import Op, Value
from ...ir.program import Given
from .model import Array, Model, Subgraph, Tensor

_CPU = torch.device("cpu")


class Interpreter:
    def __init__(self, model: Model, batch_axes: Mapping[Tensor, int]) -> None:
        self._content, self._axes = model.content, batch_axes
        self.tensors: dict[Value, tuple[Subgraph, Tensor]] = {}  # What each value stands for.

    def run(
        self, order: Sequence[Op], given: Given, wanted: Sequence[Value]
    ) -> dict[Value, torch.Tensor]:
        """Leaves out the values inside one of the file's operators. The last is an output."""
        for value in (*given, wanted[-1]):
            if value not in self.tensors:
                raise PortError(f"compare: the file has no tensor for {value.name!r} to cut at")
        subgraph = self.tensors[wanted[-1]][0]
        inputs = {self.tensors[v][1]: _fed(self.tensors[v][1], x) for v, (x, _) in given.items()}
        # A quantized input's placeholder may hold either codes or real numbers.
        computed = (value for value in wanted if value.op.kind != "Placeholder")
        asked = {value: self.tensors[value][1] for value in computed if value in self.tensors}
        outputs = [
            tensor
            for tensor in dict.fromkeys(asked.values())
            if tensor not in inputs and not tensor.is_constant and tensor.held_as.in_torch
        ]
        content = self._cut(subgraph, list(inputs), outputs)
        runs = [_invoke(content, item, outputs) for item in self._items(inputs)]
        found = inputs | {
            tensor: numpy.concatenate([run[tensor] for run in runs], self._axes[tensor])
            if tensor in self._axes
            else runs[0][tensor]
            for tensor in outputs
        }
        return {value: _reals(t, found[t]) for value, t in asked.items() if t in found}

    def _items(self, inputs: dict[Tensor, Array]) -> list[dict[Tensor, Array]]:
        """The interpreter cannot free a batch that the file fixes, so it takes one at a time."""
        parts = {
            tensor: numpy.split(array, max(array.shape[axis] // tensor.shape[axis], 1), axis)
            for tensor, array in inputs.items()
            if (axis := self._axes.get(tensor)) is not None
        }
        count = max(map(len, parts.values()), default=1)
        return [inputs | {t: p[i % len(p)] for t, p in parts.items()} for i in range(count)]

    def _cut(self, subgraph: Subgraph, inputs: list[Tensor], outputs: list[Tensor]) -> bytes:
        """The model with one signature, whose keys are these tensors' indices."""
        schema = _litert().schema_py_generated
        model = schema.ModelT.InitFromPackedBuf(self._content, 0)
        for buffer in model.buffers:
            if buffer.offset > 1:
                buffer.data = numpy.frombuffer(self._content, "u1", buffer.size, buffer.offset)
                buffer.offset = buffer.size = 0
        graph = model.subgraphs[subgraph.index]
        first, last = ([tensor.index for tensor in side] for side in (inputs, outputs))
        graph.operators = _needed(graph.operators or [], set(graph.inputs), first, last)
        graph.inputs, graph.outputs = first, last
        sides = ([schema.TensorMapT(str(index), index) for index in side] for side in (first, last))
        signature = schema.SignatureDefT(*sides, "compare", subgraphIndex=subgraph.index)
        model.signatureDefs, builder = [signature], flatbuffers.Builder()
        builder.Finish(model.Pack(builder), b"TFL3")
        return bytes(builder.Output())


def _litert() -> Any:
    try:
        import ai_edge_litert.interpreter
        import ai_edge_litert.schema_py_generated
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            "compare needs the Lite interpreter for this file: pip install ai-edge-litert"
        ) from error
    return ai_edge_litert


def _needed(
    operators: list[Any], declared: set[int], given: Collection[int], wanted: Collection[int]
) -> list[Any]:
    """Those that lead to the wanted tensors or write variables, and need no other input."""
    missing, runnable = declared.difference(given), []
    for operator in operators:
        inputs, outputs = (
            set(() if side is None else side) for side in (operator.inputs, operator.outputs)
        )
        if missing & inputs:
            missing |= outputs.difference(given)
        else:
            runnable.append((operator, inputs, outputs))
    needed, kept = set(wanted), []
    for operator, inputs, outputs in reversed(runnable):
        if needed & outputs or not outputs:
            kept.append(operator)
            needed |= inputs.difference(given)
    return kept[::-1]


def _invoke(
    content: bytes, inputs: dict[Tensor, Array], outputs: list[Tensor]
) -> dict[Tensor, Array]:
    interpreter = _litert().interpreter.Interpreter(model_content=content)
    feeds = {str(tensor.index): array.copy() for tensor, array in inputs.items()}
    results = interpreter.get_signature_runner()(**feeds)
    return {tensor: results[str(tensor.index)] for tensor in outputs}


def _fed(tensor: Tensor, value: Any) -> Array:
    if not (grid := tensor.grid) or not (dtype := grid.dtype.in_torch):
        return runtime.as_input(value, tensor.name, tensor.dtype.in_torch, _CPU).numpy()
    given = runtime.as_input(value, tensor.name, None, _CPU)
    reals = runtime.lite_input(given, tensor.name, *grid[:2], dtype, torch.float32)
    return runtime.lite_codes(reals, *grid[:2]).to(dtype).numpy()


def _reals(tensor: Tensor, array: Array) -> torch.Tensor:
    values = torch.from_numpy(numpy.array(array))
    return (values.float() - grid.zero_point) * grid.scale if (grid := tensor.grid) else values
