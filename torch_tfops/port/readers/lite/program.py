"""From a file to a `Program`, with each signature's subgraph."""

import functools
from pathlib import Path

from ..._errors import PortError
from ...ir import Program, Signature, Value
from . import activations, layers, operators, state
from .builder import Builder
from .constants import find_constants
from .flatbuffer import parse
from .grids import grid_attributes
from .interpreter import Interpreter
from .model import DamagedError, Subgraph, Tensor
from .names import plain_name
from .subgraphs import Translator

# Importing these modules registers their translations.
__all__ = ["activations", "layers", "operators", "read_program"]


def _damaged(path: Path, error: Exception) -> PortError:
    return PortError(
        f"{path} is a truncated or corrupt TensorFlow Lite file: {error}. Copy or convert it again."
    )


def read_program(path: Path) -> Program:
    try:
        model = parse(path.read_bytes())
        find_constants(model)
        return _Reader(Builder(model, functools.partial(_damaged, path))).program()
    except DamagedError as error:
        raise _damaged(path, error) from error.__cause__
    except LookupError as error:
        raise _damaged(path, DamagedError("it uses a tensor that nothing computes")) from error


class _Reader:
    def __init__(self, builder: Builder) -> None:
        self._builder, self._translator = builder, Translator(builder)
        self._interpreter = Interpreter(builder.model, builder.batch.axes)

    def program(self) -> Program:
        builder, signatures, translate = self._builder, {}, functools.cache(self._translate)
        state.add_resources(builder)
        for name, entry in builder.model.entries.items():
            inputs, outputs = translate(entry.subgraph)
            signatures[name] = Signature(
                {key: inputs[tensor].name for key, tensor in entry.inputs.items()},
                {key: outputs[tensor].name for key, tensor in entry.outputs.items()},
            )
        state.keep_writes_with_cuts(list(builder.graph.ops.values()))
        return Program(builder.graph, self._interpreter.run, signatures, builder.variables)

    def _translate(self, subgraph: Subgraph) -> tuple[dict[Tensor, Value], dict[Tensor, Value]]:
        """Gives its inputs and its outputs."""
        builder = self._builder
        self._translator.check_size(subgraph)
        builder.last_access = None
        builder.batch.start_at(subgraph)
        inputs = {tensor: self._placeholder(tensor) for tensor in subgraph.inputs}
        arguments = [self._as_reals(tensor, inputs[tensor]) for tensor in subgraph.inputs]
        values = self._translator.run(subgraph, arguments)
        outputs = {tensor: self._output(tensor, values[tensor]) for tensor in subgraph.outputs}
        for tensor, value in (*inputs.items(), *outputs.items(), *values.items()):
            builder.graph.tensors.setdefault(tensor.name, value)
            self._interpreter.tensors.setdefault(value, (subgraph, tensor))
        # A layer's name stands for its result as it is rounded.
        for operator in subgraph.operators:
            for name in filter(None, [builder.layers.get(operator)]):
                for spelling in (name, name.replace("/", ".")):
                    builder.graph.tensors.setdefault(spelling, values[operator.outputs[0]])
        return inputs, outputs

    def _placeholder(self, tensor: Tensor) -> Value:
        """Without ``dtype`` an input is not converted, so codes stay apart from real numbers."""
        attrs = {"T" if tensor.is_quantized else "dtype": tensor.dtype, "shape": tensor.signature}
        return self._builder.add(plain_name(tensor) or "input", "Placeholder", **attrs).output()

    def _as_reals(self, tensor: Tensor, value: Value) -> Value:
        if not tensor.is_quantized:
            return value
        op = self._builder.add(f"{value.op.name}_reals", "LiteInput", [value])
        try:
            op.attrs = grid_attributes(tensor) | {"input": tensor.name[:200]}
        except NotImplementedError as error:
            op.refusal = str(error)
        return op.output()

    def _output(self, tensor: Tensor, value: Value) -> Value:
        """It waits for the variables to be written."""
        op = self._builder.add(f"{value.op.name}_output", "Identity", [value], T=tensor.held_as)
        op.controls += filter(None, [self._builder.last_access])
        return op.output()
