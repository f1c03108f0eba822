"""Reads a GraphDef into one flat graph, with its function calls inlined."""

import collections
from collections.abc import Callable
from typing import Any, NamedTuple

from .._errors import PortError
from ..ir import Frame, Graph, Op, Value, tensor_name
from ..ir.control import LOOP_VARIABLE
from .output_names import OutputNames
from .protos import attributes_of

MAX_NODES = 1_000_000  # With every call inlined.
MAX_INLINED_INPUTS = 2_000_000
MAX_INLINED_BYTES = 2**28  # Of names and attributes.
MAX_CALL_DEPTH = 100

_FUNCTION_ATTRIBUTES = {
    "If": ("then_branch", "else_branch"),
    "Case": ("branches",),
    "While": ("cond", "body"),
}


class _Size(NamedTuple):
    nodes: int
    inputs: int
    bytes: int


class Structured(NamedTuple):
    """What TensorFlow needs to run an If, a Case or a While as the file has it."""

    node: Any
    library: Any
    operands: list[Value]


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
        # Branches and loops come last, so that their constants take no keys from the others.
        self._frame: Frame | None = None
        self._unopened: list[tuple[Op, int]] = []
        self._add(graph_def.node, "", lambda name: name, tensor_name)
        operands = {op: self._open(op, depth) for op, depth in self._unopened}
        for op in self.graph.ops.values():
            try:
                op.set_inputs(map(self.graph.value, self._inputs[op]))
                op.controls = [self.graph.ops[name] for name in self._controls[op]]
                if op in operands:
                    given = list(map(self.graph.value, operands[op]))
                    op.source = Structured(op.source, graph_def.library, given)
            except KeyError as missing:
                raise PortError(
                    f"node {op.name!r} needs {missing}, which is not in the graph: the file is "
                    "truncated or corrupt"
                ) from None

    def _register(self, op: Op, inputs: list[str], controls: list[str]) -> None:
        self.graph.ops[op.name], self._inputs[op], self._controls[op] = op, inputs, controls
        op.frame = self._frame

    def _callee(self, node: Any) -> Any:
        if node.op not in ("PartitionedCall", "StatefulPartitionedCall"):
            return self._functions.get(node.op)
        if (name := node.attr["f"].func.name) not in self._functions:
            raise PortError(f"node {node.name!r} calls {name!r}, which is not in the file")
        return self._functions[name]

    def _bodies(self, node: Any) -> list[Any]:
        """A branch's functions, or a loop's."""
        names = []
        for key in _FUNCTION_ATTRIBUTES.get(node.op.removeprefix("Stateless"), ()):
            listed = node.attr[key].list.func if key == "branches" else [node.attr[key].func]
            names += [function.name for function in listed]
        if missing := [name for name in names if name not in self._functions]:
            raise PortError(f"node {node.name!r} calls {missing[0]!r}, which is not in the file")
        return [self._functions[name] for name in names]

    def _size_of_calls(
        self, nodes: Any, callers: tuple[str, ...], sizes: dict[str, _Size]
    ) -> _Size:
        """What inlining would add, without doing it."""
        count = inputs = length = 0
        called = (
            (n, f) for n in nodes for f in (self._callee(n), *self._bodies(n)) if f is not None
        )
        for node, function in called:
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
            if op.kind.removeprefix("Stateless") in _FUNCTION_ATTRIBUTES:
                self._check_depth(depth)
                self._unopened.append((op, depth + 1))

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

    def _open(self, op: Op, depth: int) -> list[str]:
        """Adds a branch's or a loop's functions, each in a frame. Gives the op's own inputs."""
        operands, functions = self._inputs[op], self._bodies(op.source)
        op.kind, op.frames = op.kind.removeprefix("Stateless"), [Frame(op.name) for _ in functions]
        if op.kind == "While":
            self._open_loop(op, operands, functions, depth)
        else:
            self._inputs[op], op.attrs, counts = operands[:1], {}, set()
            for self._frame, function in zip(op.frames, functions, strict=True):
                results = self._add_body(op, function, operands[1:], depth)
                self._inputs[op] += results
                counts.add(len(results))
            if len(counts) != 1 or not operands:
                raise PortError(f"the branches of {op.name!r} do not match: the file is corrupt")
        return operands

    def _open_loop(self, op: Op, operands: list[str], functions: list[Any], depth: int) -> None:
        """What the body hands on unchanged is no variable: its ops use the outer value."""
        condition, body = functions
        unchanged, arguments, variables = _unchanged(body), list(operands), []
        for index, first in enumerate(operands):
            self._frame = op.frame if index in unchanged else op.frames[0]
            if index in unchanged:
                self._register(
                    Op(f"{op.name}:{index}", "Identity", scope=f"{op.name}/"), [first], [op.name]
                )
            else:
                arguments[index] = f"{op.name}/variable:{index}"
                self._register(Op(arguments[index], LOOP_VARIABLE, scope=f"{op.name}/"), [], [])
                variables.append(index)
        self._frame = op.frames[0]
        predicate = self._add_body(op, condition, arguments, depth)
        self._frame = op.frames[1]
        following = self._add_body(op, body, arguments, depth)
        if len(predicate) != 1 or len(following) != len(operands):
            raise PortError(
                f"the loop {op.name!r} does not match its functions: the file is corrupt"
            )
        groups = (arguments, operands, following)
        self._inputs[op] = predicate + [group[index] for group in groups for index in variables]
        op.attrs = {"places": variables}

    def _inline(self, call: Op, function: Any, depth: int) -> None:
        inputs, self._inputs[call] = self._inputs[call], []
        results = self._add_body(call, function, inputs, depth)
        gradient = self._gradients.get(function.signature.name, call.gradient)
        if function.signature.name.startswith("swish_") and gradient.startswith("swish_grad_"):
            gradient = ""  # TF1's swish, whose gradient is simply its derivative.
        call.kind, call.attrs, call.gradient = "NoOp", {}, ""
        for index, tensor in enumerate(results):
            result = Op(
                f"{call.name}:{index}", "Identity", gradient=gradient and f"function {gradient}"
            )
            self._register(result, [tensor], [call.name])

    def _add_body(self, call: Op, function: Any, inputs: list[str], depth: int) -> list[str]:
        """Gives the function's results. The call waits for its effects."""
        signature, scope = function.signature, f"{call.name}/"
        corrupt = f"the call {call.name!r} does not match its function: the file is corrupt"
        if len(signature.input_arg) != len(inputs):
            raise PortError(corrupt)
        arguments = {a.name: t for a, t in zip(signature.input_arg, inputs, strict=True)}
        ops = {node.name: node for node in function.node_def}
        while any(scope + name in self._taken for name in ops) or (
            call.frames and scope in self._taken
        ):
            scope = f"{scope[:-1]}_/"
        self._taken.update(scope + name for name in ("", *ops))
        positions = {name: self._output_names.positions(node) for name, node in ops.items()}
        unordered: dict[str, set[str]] = collections.defaultdict(set)

        def node_name(name: str) -> str:
            if name not in arguments:
                return scope + name
            return (
                arguments[name]
                if arguments[name] in self.graph.ops
                else arguments[name].rpartition(":")[0]
            )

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
        self._controls[call] += sorted(map(node_name, function.control_ret.values()))
        for node, names in unordered.items():
            self.graph.ops[scope + node].unordered_outputs = names
        return [input_name(function.ret.get(output.name, "")) for output in signature.output_arg]


def _unchanged(body: Any) -> set[int]:
    """The positions at which a function gives back its argument."""
    identities = {node.name: node.input for node in body.node_def if node.op == "Identity"}
    places = set()
    pairs = zip(body.signature.input_arg, body.signature.output_arg, strict=False)
    for index, (argument, result) in enumerate(pairs):
        name = body.ret.get(result.name, "")
        for _ in range(MAX_CALL_DEPTH):
            name = next(iter(identities.get(name.partition(":")[0], ())), name)
        if name == argument.name:
            places.add(index)
    return places
