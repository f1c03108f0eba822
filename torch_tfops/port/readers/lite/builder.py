"""Adds ops, constants and variables to the graph."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch

from ..._errors import PortError
from ..._names import Namer
from ...ir import Constant, DType, Frame, Graph, Op, Value, Variable, Variables
from .batch import Batch
from .constants import is_known_type, real_values
from .model import FLOAT, DamagedError, Model, Operator, Tensor
from .names import layer_name

MAX_NODES = 1_000_000  # With the subgraphs inlined.
# Sparse and shared buffers stand for more than they hold. Four bits become 32.
_SPARE_BYTES, _GROWTH = 2**31, 8


class LiteGraph(Graph):
    """One of the file's operators may be several ops, so its tensors are found by an index."""

    def __init__(self) -> None:
        super().__init__(version=0)
        self.tensors: dict[str, Value] = {}

    def find(self, name: str) -> Value | None:
        return self.tensors.get(name) or self.tensors.get(f"{name}:0") or super().find(name)


class Builder:
    def __init__(self, model: Model, describe_damage: Callable[[Exception], PortError]) -> None:
        self.model, self.graph, self.variables, self.batch = (
            model,
            LiteGraph(),
            Variables(),
            Batch(),
        )
        self.frame: Frame | None = None
        self.last_access: Op | None = None  # To a variable. The next one waits for it.
        self.layers = _layer_names(model)
        self.shared: dict[object, Value] = {}  # The constants and variables that have been added.
        self.initial_values: dict[Op, Tensor] = {}  # Of the resource variables.
        self._namer, self._describe_damage = Namer(self.layers.values()), describe_damage
        self._bytes_left = _SPARE_BYTES + _GROWTH * len(model.content)

    def add(self, name: str, kind: str, inputs: Sequence[Value] = (), /, **attrs: Any) -> Op:
        if len(self.graph.ops) >= MAX_NODES:
            raise DamagedError(f"with its subgraphs inlined, it has over {MAX_NODES:,} nodes")
        op = Op(self._namer.unique(name or kind), kind, attrs, frame=self.frame)
        self.graph.ops[op.name] = op.set_inputs(inputs)
        return op

    def access(self, op: Op) -> Value:
        """Makes a read or a write of a variable follow the one before."""
        op.controls += filter(None, [self.last_access])
        self.last_access = op
        return op.output()

    def _reader(
        self, shape: Sequence[int], read: Callable[[], torch.Tensor]
    ) -> Callable[[], torch.Tensor]:
        self._bytes_left -= 4 * math.prod(max(size, 1) for size in shape)
        if self._bytes_left < 0:
            raise DamagedError("its weights would take 2 GiB more than eight times its size")

        def checked() -> torch.Tensor:
            try:
                return read().contiguous()
            except DamagedError as error:
                raise self._describe_damage(error) from None

        return checked

    def _stored(self, name: str, kind: str, /, **attrs: Any) -> Op:
        op = self.add(name, kind, **attrs)
        op.frame = None  # Any frame may use it.
        return op

    def literal(self, name: str, values: torch.Tensor) -> Value:
        return self._stored(name, "Const", value=Constant.of(values)).output()

    def constant(self, name: str, tensor: Tensor) -> Value:
        if tensor not in self.shared:
            read = self._reader(tensor.shape, functools.partial(real_values, tensor))
            constant = Constant(tensor.held_as, tensor.shape, lambda _: read())
            op = self._stored(name, "Const", value=constant)
            if not is_known_type(tensor):
                op.refusal = f"tensors of type {tensor.dtype.name} are not supported"
            self.shared[tensor] = op.output()
        return self.shared[tensor]

    def variable(
        self,
        name: str,
        shape: Sequence[int],
        read: Callable[[], torch.Tensor],
        *,
        is_state: bool = False,
        dtype: DType = FLOAT,
    ) -> Value:
        """A weight, which trains, or else state."""
        kind = "VarHandleOp" if is_state else "VariableV2"
        op = self._stored(name, kind, dtype=dtype, shape=list(shape))
        self.variables.by_node[op.name] = Variable(op.name, not is_state, self._reader(shape, read))
        self.variables.first_nodes[op] = op.name
        return op.output()


def _layer_names(model: Model) -> dict[Operator, str]:
    namer = Namer()
    operators = (operator for subgraph in model.subgraphs for operator in subgraph.operators)
    return {each: namer.unique(name) for each in operators if (name := layer_name(each))}
