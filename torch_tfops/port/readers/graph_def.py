"""Reads a GraphDef into one flat graph, with its function calls inlined."""

import collections
from collections.abc import Callable
from typing import Any, NamedTuple

from .._errors import PortError
from ..ir import Graph, Op, tensor_name
from .output_names import OutputNames
from .protos import attributes_of

MAX_NODES = 1_000_000  # With every call inlined.
MAX_INLINED_INPUTS = 2_000_000
MAX_INLINED_BYTES = 2**28  # Of names and attributes.
MAX_CALL_DEPTH = 100


class _Size(NamedTuple):
    nodes: int
    inputs: int
    bytes: int


def _replaced_gradient(op: Op) -> str:
    """Set by ``tf.custom_gradient`` and ``gradient_override_map``, and on every ordinary call."""
    name = op.attr("_gradient_op_type", str) or ""
    return "" if name == op.kind or name.startswith("PartitionedCall") else name


def read_graph(graph_def: Any, output_names: OutputNames) -> Graph:
    return _Reader(graph_def, output_names).graph


class _Reader:
    """Ops may come in any order, so they are joined by name once all are there."""

    def __init__(self, graph_def: Any, output_names: OutputNames) -> None:
        self.graph = Graph(graph_def.versions.producer)
        self._inputs: dict[Op, list[str]] = {}
        self._controls: dict[Op, list[str]] = {}
        self._functions = {f.signature.name: f for f in graph_def.library.function}
        self._gradients = {g.function_name: g.gradient_func for g in graph_def.library.gradient}
        self._output_names = output_names
        size = self._size_of_calls(graph_def.node, (), {})
        if len(graph_def.node) + size.nodes > MAX_NODES:
            raise PortError(f"with its calls inlined, the graph has over {MAX_NODES:,} nodes")
        if size.inputs > MAX_INLINED_INPUTS or size.bytes > MAX_INLINED_BYTES:
            raise PortError(
                f"inlining the graph's calls would add over {MAX_INLINED_INPUTS:,} inputs, or over "
                f"{MAX_INLINED_BYTES >> 20} MiB of names and attributes"
            )
        self._taken = {node.name for node in graph_def.node}
        self._add(graph_def.node, "", lambda name: name, tensor_name)
        for op in self.graph.ops.values():
            try:
                op.set_inputs(map(self.graph.value, self._inputs[op]))
                op.controls = [self.graph.ops[name] for name in self._controls[op]]
            except KeyError as missing:
                raise PortError(
                    f"node {op.name!r} needs {missing}, which is not in the graph: the file is "
                    "truncated or corrupt"
                ) from None

    def _register(self, op: Op, inputs: list[str], controls: list[str]) -> None:
        self.graph.ops[op.name], self._inputs[op], self._controls[op] = op, inputs, controls

    def _callee(self, node: Any) -> Any:
        if node.op not in ("PartitionedCall", "StatefulPartitionedCall"):
            return self._functions.get(node.op)
        if (name := node.attr["f"].func.name) not in self._functions:
            raise PortError(f"node {node.name!r} calls {name!r}, which is not in the file")
        return self._functions[name]

    def _size_of_calls(
        self, nodes: Any, callers: tuple[str, ...], sizes: dict[str, _Size]
    ) -> _Size:
        """What inlining would add, without doing it."""
        count = inputs = length = 0
        for node in nodes:
            if (function := self._callee(node)) is None:
                continue
            if (name := function.signature.name) in callers:
                raise PortError(f"function {name!r} calls itself: recursion cannot be converted")
            if name not in sizes:
                self._check_depth(len(callers))
                body, results = function.node_def, len(function.signature.output_arg)
                inner = self._size_of_calls(body, (*callers, name), sizes)
                # Constants have a limit of their own.
                own_bytes = sum(len(n.name) if n.op == "Const" else n.ByteSize() for n in body)
                sizes[name] = _Size(
                    inner.nodes + len(body) + results,
                    inner.inputs + sum(len(n.input) for n in body) + len(function.control_ret),
                    inner.bytes + own_bytes + function.signature.ByteSize(),
                )
            size = sizes[name]
            count, inputs = count + size.nodes, inputs + size.inputs
            # Every name inside a call starts with the call's.
            length += size.bytes + (size.nodes + size.inputs) * (len(node.name) + 1)
        return _Size(count, inputs, length)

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
            op = Op(node_name(node.name), node.op, attributes_of(node), scope, source=node)
            if op.name in self.graph.ops or tensor_name(node.name) != f"{node.name}:0":
                raise PortError(f"the node name {node.name!r} is repeated or invalid")
            op.gradient = _replaced_gradient(op)
            self._register(op, inputs, controls)
            if (function := self._callee(node)) is not None:
                self._check_depth(depth)
                self._inline(op, function, depth + 1)
            elif node.op == "If":
                self._unwrap_assertion(op)

    def _unwrap_assertion(self, branch: Op) -> None:
        """``tf.debugging`` guards an Assert with an If on the same condition."""
        inputs = self._inputs[branch]
        then, otherwise = (
            self._functions.get(branch.attr(name, str)) for name in ("then_branch", "else_branch")
        )
        if not then or not otherwise or len(inputs) < 2 or len(then.ret) != 1:
            return
        passive, condition = ("Const", "Identity", "NoOp"), inputs[0]
        active = [n for n in (*otherwise.node_def, *then.node_def) if n.op not in passive]
        arguments = [argument.name for argument in otherwise.signature.input_arg]
        if (
            "AssertGuard" in branch.name.rpartition("/")[2]
            and [node.op for node in active] == ["Assert"]
            and active[0].input[:1] == arguments[:1]
            and inputs[1] == condition
        ):
            constants = (n for n in otherwise.node_def if n.op == "Const" and "value" in n.attr)
            texts = [text for n in constants for text in n.attr["value"].tensor.string_val]
            message = b" ".join(texts).decode(errors="replace")
            branch.kind, branch.attrs = "Assert", {"_message": message}
            self._register(Op(f"{branch.name}:0", "Identity"), [condition], [branch.name])

    def _inline(self, call: Op, function: Any, depth: int) -> None:
        signature, scope = function.signature, f"{call.name}/"
        corrupt = f"the call {call.name!r} does not match its function: the file is corrupt"
        inputs, self._inputs[call] = self._inputs[call], []
        if len(signature.input_arg) != len(inputs):
            raise PortError(corrupt)
        arguments = {a.name: t for a, t in zip(signature.input_arg, inputs, strict=True)}
        ops = {node.name: node for node in function.node_def}
        while any(scope + name in self._taken for name in ops):
            scope = f"{scope[:-1]}_/"
        self._taken.update(scope + name for name in ops)
        positions = {name: self._output_names.positions(node) for name, node in ops.items()}
        unordered: dict[str, set[str]] = collections.defaultdict(set)

        def node_name(name: str) -> str:
            return arguments[name].rpartition(":")[0] if name in arguments else scope + name

        def input_name(name: str) -> str:
            node, *rest = name.split(":")  # An argument, or node:output:index.
            if node in arguments:
                return arguments[node]
            if node not in ops or len(rest) != 2 or not rest[1].isdecimal():
                raise PortError(corrupt)
            if not positions[node]:
                unordered[node].add(rest[0])
            elif rest[0] not in positions[node]:
                raise PortError(corrupt)
            return f"{scope}{node}:{int(rest[1]) + positions[node].get(rest[0], 0)}"

        self._add(function.node_def, scope, node_name, input_name, depth)
        gradient = self._gradients.get(signature.name, call.gradient)
        if signature.name.startswith("swish_") and gradient.startswith("swish_grad_"):
            gradient = ""  # TF1's swish, whose gradient is simply its derivative.
        call.kind, call.attrs, call.gradient = "NoOp", {}, ""
        self._controls[call] += sorted(map(node_name, function.control_ret.values()))
        for index, output in enumerate(signature.output_arg):
            result = Op(f"{call.name}:{index}", "Identity")
            result.gradient = gradient and f"function {gradient}"
            self._register(result, [input_name(function.ret.get(output.name, ""))], [call.name])
        for node, names in unordered.items():
            self.graph.ops[scope + node].unordered_outputs = names
