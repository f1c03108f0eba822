"""A model's nodes as one flat graph, with its function calls inlined.

A tensor is named ``node:index``. An operation that is keyed by a tensor's name stands in for that
one tensor: that is how a call's results and the cuts at inputs are represented.
"""

import collections
import difflib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ._errors import PortError

MAX_NODES = 1_000_000  # With every call inlined.
MAX_CALL_DEPTH = 100

IDENTITIES = ("Identity", "ReadVariableOp", "Snapshot")
VARIABLES = ("VarHandleOp", "VariableV2", "Variable")


@dataclass(eq=False)
class Operation:
    name: str
    op: str
    inputs: list[str] = field(default_factory=list)
    controls: list[str] = field(default_factory=list)
    attrs: Mapping[str, Any] = field(default_factory=dict)
    scope: str = ""  # The calls that it was inlined from, with which its name starts.


def _split(tensor: str) -> tuple[str, int]:
    node, _, index = tensor.rpartition(":")
    return node, int(index)


def tensor_name(name: str) -> str:
    """``node`` means ``node:0``."""
    node, colon, index = name.rpartition(":")
    is_index = colon and index.isascii() and index.isdigit() and len(index) < 10
    return f"{node}:{int(index)}" if is_index else f"{name}:0"


class Graph:
    """``output_names`` gives the names of an op's outputs, by which functions refer to them."""

    def __init__(self, graph_def: Any, output_names: Callable[[str], Sequence[str]]) -> None:
        self.operations: dict[str, Operation] = {}
        self._functions = {f.signature.name: f for f in graph_def.library.function}
        self._output_names = output_names
        if self._count(graph_def.node, (), {}) > MAX_NODES:
            raise PortError(f"with its calls inlined, the graph has over {MAX_NODES:,} nodes")
        self._taken = {node.name for node in graph_def.node}
        self._add(graph_def.node, "", lambda name: name, tensor_name)
        self.top_level = [node.name for node in graph_def.node]

        self.consumers: dict[str, list[tuple[Operation, int]]] = collections.defaultdict(list)
        for operation in self.operations.values():
            for position, tensor in enumerate(operation.inputs):
                self.consumers[tensor].append((operation, position))
            for name in [*(_split(tensor)[0] for tensor in operation.inputs), *operation.controls]:
                if name not in self.operations:
                    raise PortError(
                        f"node {operation.name!r} needs {name!r}, which is not in the graph: the "
                        "file is truncated or corrupt"
                    )

    def _callee(self, node: Any) -> Any:
        if node.op not in ("PartitionedCall", "StatefulPartitionedCall"):
            return self._functions.get(node.op)
        if (name := node.attr["f"].func.name) not in self._functions:
            raise PortError(f"node {node.name!r} calls {name!r}, which is not in the file")
        return self._functions[name]

    def _count(self, nodes: Any, callers: tuple[str, ...], counts: dict[str, int]) -> int:
        """The nodes that inlining would give, without doing it."""
        total = len(nodes)
        for function in filter(None, map(self._callee, nodes)):
            if (name := function.signature.name) in callers:
                raise PortError(f"function {name!r} calls itself: recursion cannot be converted")
            if name not in counts:
                self._check_depth(len(callers))
                counts[name] = self._count(function.node_def, (*callers, name), counts)
            total += counts[name] + len(function.signature.output_arg)
        return total

    @staticmethod
    def _check_depth(depth: int) -> None:
        if depth >= MAX_CALL_DEPTH:
            raise PortError(f"function calls are nested more than {MAX_CALL_DEPTH} deep")

    def _add(
        self,
        nodes: Any,
        scope: str,
        node_name: Callable[[str], str],
        input_name: Callable[[str], str],
        depth: int = 0,
    ) -> None:
        for node in nodes:
            inputs = [input_name(name) for name in node.input if name[:1] != "^"]
            controls = [node_name(name[1:]) for name in node.input if name[:1] == "^"]
            operation = Operation(node_name(node.name), node.op, inputs, controls, node.attr, scope)
            if operation.name in self.operations or tensor_name(node.name) == node.name:
                raise PortError(f"the node name {node.name!r} is repeated or invalid")
            self.operations[operation.name] = operation
            if (function := self._callee(node)) is not None:
                self._check_depth(depth)
                self._inline(operation, function, depth + 1)

    def _inline(self, call: Operation, function: Any, depth: int) -> None:
        signature, scope = function.signature, f"{call.name}/"
        corrupt = f"the call {call.name!r} does not match its function: the file is corrupt"
        if len(signature.input_arg) != len(call.inputs):
            raise PortError(corrupt)
        arguments = {a.name: t for a, t in zip(signature.input_arg, call.inputs, strict=True)}
        ops = {node.name: node for node in function.node_def}
        while any(scope + name in self._taken for name in ops):
            scope = f"{scope[:-1]}_/"
        self._taken.update(scope + name for name in ops)

        def node_name(name: str) -> str:
            return _split(arguments[name])[0] if name in arguments else scope + name

        def input_name(name: str) -> str:
            node, *rest = name.split(":")  # An argument, or node:output:index.
            if node in arguments:
                return arguments[node]
            if node not in ops or len(rest) != 2 or not rest[1].isdecimal():
                raise PortError(corrupt)
            callee = self._functions.get(ops[node].op)
            names = [a.name for a in callee.signature.output_arg] if callee else None
            names = names or list(self._output_names(ops[node].op))
            if names and rest[0] not in names:
                raise PortError(corrupt)
            return f"{scope}{node}:{int(rest[1]) + (names.index(rest[0]) if names else 0)}"

        self._add(function.node_def, scope, node_name, input_name, depth)
        call.op, call.inputs, call.attrs = "NoOp", [], {}
        call.controls += sorted(map(node_name, function.control_ret.values()))
        for index, output in enumerate(signature.output_arg):
            name, result = f"{call.name}:{index}", input_name(function.ret.get(output.name, ""))
            self.operations[name] = Operation(name, "Identity", [result], [call.name])

    def producer(self, tensor: str) -> tuple[Operation, int]:
        if tensor in self.operations:
            return self.operations[tensor], 0
        node, index = _split(tensor)
        return self.operations[node], index

    def origin(self, tensor: str) -> Operation:
        """The operation behind a tensor, past those that only hand on their first input."""
        operation = self.producer(tensor)[0]
        for _ in range(4 * MAX_CALL_DEPTH):  # Bounded, since cycles are found later.
            if operation.op not in IDENTITIES or not operation.inputs:
                break
            operation = self.producer(operation.inputs[0])[0]
        return operation

    def find(self, name: str) -> str:
        """A tensor as the user names it. Inside a function, the calls around it may be left out."""
        node, index = _split(tensor_name(name))
        if node in self.operations:
            return f"{node}:{index}"
        found = [o.name for o in self.operations.values() if o.name == o.scope + node]
        if len(found) == 1:
            return f"{found[0]}:{index}"
        if found:
            raise PortError(f"{name!r} could be any of {found[:5]}: give the whole name")
        last = node.rpartition("/")[2].lower()
        similar = [n for n in self.operations if last in n.lower()][:5]
        similar = similar or difflib.get_close_matches(node, list(self.operations)[:2000])
        raise PortError(f"the graph has no node {name!r}" + f"; it has {similar}" * bool(similar))

    def cut(self, tensor: str) -> Operation:
        """Makes a tensor an input."""
        operation, _ = self.producer(tensor)
        is_input = operation.op in ("Placeholder", "PlaceholderWithDefault")
        attrs = operation.attrs if is_input else {}
        self.operations[tensor] = Operation(tensor, "Placeholder", attrs=attrs)
        return self.operations[tensor]

    def ordered(
        self, tensors: Iterable[str], is_pure: Callable[[Operation], bool]
    ) -> list[Operation]:
        """What the tensors need, with each operation after its inputs.

        A control input matters only if it has an effect, or waits for something that does.
        """

        def needs(operation: Operation, computed: bool) -> Iterator[tuple[Operation, bool]]:
            for name in operation.controls:
                yield self.operations[name], not is_pure(self.operations[name])
            if computed or operation.op in IDENTITIES:
                # An assertion's other inputs are only its message.
                for tensor in operation.inputs[: 1 if operation.op == "Assert" else None]:
                    yield self.producer(tensor)[0], computed

        order: list[Operation] = []
        finished: dict[tuple[Operation, bool], bool] = {}
        roots = ((self.producer(tensor)[0], True) for tensor in tensors)
        stack: list[tuple[Any, Iterator[tuple[Operation, bool]]]] = [(None, roots)]
        while stack:
            visit, waiting = stack[-1]
            if (need := next(waiting, None)) is None:
                stack.pop()
                finished[visit] = True
                if visit and visit[1]:
                    order.append(visit[0])
            elif need not in finished:
                finished[need] = False
                stack.append((need, needs(*need)))
            # A loop in TF1's form passes through NextIteration, and is reported as control flow.
            elif not finished[need] and not any(
                "NextIteration" in v.op for v in _path(stack, need)
            ):
                raise PortError(f"the graph has a cycle through {need[0].name!r}")
        return order


def _path(stack: Sequence[tuple[Any, Any]], start: tuple[Operation, bool]) -> Iterator[Operation]:
    """The operations from the top of the stack back to ``start``."""
    for visit, _ in reversed(stack):
        yield visit[0]
        if visit == start:
            return
