"""Runs the converters over a region."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

from torch import fx
from torch.fx import Proxy

from ... import conv2d, conv2d_transpose, depthwise_conv2d
from .. import runtime
from .._errors import MalformedNodeError, PortError, corrupt_or_bug
from ..ir import Call, DType, Layer, Op, Region, Stored
from .gradients import with_replaced_gradient
from .node import CONVERTERS, Converter, Node, is_built_in
from .recorder import Recorder, labeled
from .unsupported import why_unknown, why_unordered
from .values import Converted, Several

# These never give a view of an argument. Any other function may.
_FRESH = {
    *(operator.add, operator.sub, operator.mul, operator.truediv, operator.matmul, getattr),
    *(conv2d, conv2d_transpose, depthwise_conv2d),
    *(runtime.as_input, runtime.batch_norm, runtime.bias_add),
}


class Builder:
    """``amend`` may put something else in the place of an op's result."""

    def __init__(self, recorder: Recorder, amend: Callable[[Op, Any], Any] | None = None) -> None:
        self.recorder, self._amend = recorder, amend
        self.layers: dict[str, Layer] = {}  # By their paths, those inside blocks too.
        self.blocks: dict[str, Recorder] = {}
        self._fresh: set[fx.Node] = set()
        self._aliasing: set[fx.Node] = set()

    def run(self, region: Region, arguments: Sequence[Proxy]) -> list[Proxy]:
        recorder = self.recorder
        for value, proxy in zip(region.arguments, arguments, strict=True):
            recorder.results[value.op] = [proxy]
            if reason := _bad_type(value.op, ()):
                recorder.refuse(value.op, reason)
        for op in region.ops:
            if op.lowered:
                recorder.results[op] = [labeled(self._call(op, op.lowered), op.output())]
            else:
                self._convert(op)
        return [recorder.tensor(recorder.converted(value)) for value in region.results]

    def views_of_state(self) -> set[fx.Node]:
        """The nodes that may share memory with the model."""
        views = set(self._aliasing)
        for node in self.recorder.graph.nodes:
            is_fresh = node.target in _FRESH or node in self._fresh
            if node.op == "get_attr" or not (is_fresh or views.isdisjoint(node.all_input_nodes)):
                views.add(node)
        return views

    def _call(self, op: Op, lowered: Call | Layer) -> Proxy:
        node, recorder = Node(self.recorder, op), self.recorder
        if isinstance(lowered, Call):
            keywords = {
                name: recorder.tensor(value) if isinstance(value, Stored) else value
                for name, value in lowered.arguments.items()
            }
            keywords |= {"training": recorder.attribute("training")} if lowered.follows_mode else {}
            return recorder.call(lowered.function, *node.tensors(), **keywords)
        self.layers[lowered.path] = lowered
        # After a public layer's input come sizes.
        sizes = [] if lowered.body else [node.ints(i) for i in range(1, node.input_count)]
        tensors = node.tensors(node.input_count - len(sizes))
        result = recorder.create("call_module", recorder.relative(lowered.path), *tensors, *sizes)
        if lowered.body:
            self._add_block(lowered.path, lowered.body, result.node)
        else:
            self._fresh.add(result.node)
            result.node.meta["weights"] = {k: f"{w.name}:0" for k, w in lowered.weights.items()}
        return result

    def _add_block(self, path: str, body: Region, call: fx.Node) -> None:
        inner = Builder(Recorder(self.recorder.read_stored, path))
        names = [f"x{i}" if i else "x" for i in range(len(body.arguments))]
        (result,) = inner.run(body, inner.recorder.add_arguments(names))
        inner.recorder.finish([result])
        if result.node in inner.views_of_state():
            self._aliasing.add(call)
        self.layers |= inner.layers
        self.blocks |= {path: inner.recorder} | inner.blocks
        self.recorder.problems += inner.recorder.problems

    def _convert(self, op: Op) -> None:
        refuse, converter = self.recorder.refuse, CONVERTERS.get(op.kind)
        if converter is None:
            return refuse(op, why_unknown(op.kind))
        if reason := _bad_type(op, converter.ignored):
            return refuse(op, reason)
        if len(op.unordered_outputs) > 1:
            return refuse(op, why_unordered(op))
        node = Node(self.recorder, op)
        try:
            result = _run(converter, node)
            result = self._amend(op, result) if self._amend else result
        except PortError:
            raise
        except (NotImplementedError, MalformedNodeError) as error:
            return refuse(op, str(error))
        except (ValueError, TypeError, LookupError, ArithmeticError, AttributeError) as error:
            return self._fail(op, error)
        if unread := _unread_attributes(node, converter):
            return refuse(op, f"the attributes {unread} are not implemented")
        results: Sequence[Converted] | Several
        results = result if isinstance(result, tuple | list | Several) else [result]
        if not isinstance(results, Several) and not all(isinstance(v, Converted) for v in results):
            raise TypeError(f"the converter for {op.kind} must return tensors, got {result!r}")
        count = results.count if isinstance(results, Several) else len(results)
        if count > 1 and op.unordered_outputs and not is_built_in(op.kind):
            return refuse(op, why_unordered(op))
        results = with_replaced_gradient(node, results)
        for index, value in enumerate(() if isinstance(results, Several) else results):
            labeled(value, op.output(index))
        self.recorder.results[op] = results

    def _fail(self, op: Op, error: Exception) -> None:
        """Tells a node that cannot be converted from a converter that has a bug."""
        results = self.recorder.results
        if any(results.get(value.op, ()) is None for value in op.inputs):
            results[op] = None  # It was given a stand-in for a node that was refused.
        elif not is_built_in(op.kind):
            raise error
        elif isinstance(error, ValueError):  # From the op's checks of its arguments.
            self.recorder.refuse(op, str(error))
        else:
            raise corrupt_or_bug(f"converting node {op.name!r} ({op.kind})", error) from error


def _run(converter: Converter, node: Node) -> Any:
    if converter.on_sizes:
        inputs = [node.sizes(index) for index in range(node.input_count)]
        if all(inputs) and (result := converter.on_sizes(node, *inputs)) is not None:
            return result
    return converter.convert(node)


def _types(attribute: Any) -> list[DType]:
    items = attribute if isinstance(attribute, list) else [attribute]
    return [item for item in items if isinstance(item, DType)]


def _bad_type(op: Op, ignored: Sequence[str]) -> str | None:
    for name, attribute in op.attrs.items():
        for dtype in () if name in ignored or name[:1] == "_" else _types(attribute):
            if dtype.in_torch is None and dtype.name != "resource":
                return f"tensors of type {dtype.name} are not supported"
    return None


def _unread_attributes(node: Node, converter: Converter) -> list[str]:
    known = {*node.attributes_read, *converter.ignored, "N"}  # N only counts the inputs.
    return sorted(
        name
        for name, attribute in node.operation.attrs.items()
        if name not in known and name[:1] != "_" and not _types(attribute)
    )
