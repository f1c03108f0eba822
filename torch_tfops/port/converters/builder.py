"""Runs the converters over a region."""

import collections
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from torch import fx
from torch.fx import Proxy

from ... import conv2d, conv2d_transpose, depthwise_conv2d
from .. import runtime
from .._errors import MalformedNodeError, PortError, corrupt_or_bug
from ..ir import Call, DType, Frame, Layer, Op, Region, Stored
from ..ir.control import LOOP_VARIABLE
from ..ir.flags import FLAG
from .control import convert_branch, convert_loop
from .gradients import with_replaced_gradient
from .moved_codes import keeping_gradient
from .node import CONVERTERS, Converter, Node, is_built_in
from .recorder import Recorder, labeled
from .unsupported import why_unknown, why_unordered
from .values import Converted, Several, Sizes

# These never give a view of an argument. Any other function may.
_FRESH = {
    *(operator.add, operator.sub, operator.mul, operator.truediv, operator.matmul, getattr),
    *(conv2d, conv2d_transpose, depthwise_conv2d),
    torch.clone,
    *(runtime.as_input, runtime.batch_norm, runtime.bias_add),
}


class Builder:
    """``amend`` may put something else in the place of an op's result."""

    def __init__(self, recorder: Recorder, amend: Callable[[Op, Any], Any] | None = None) -> None:
        self.recorder, self._amend = recorder, amend
        self.layers: dict[str, Layer] = {}  # By their paths, those inside blocks too.
        self.blocks: dict[str, Recorder] = {}
        self._frames: dict[Frame | None, list[Op]] = collections.defaultdict(list)
        self._fresh: set[fx.Node] = set()
        self._aliasing: set[fx.Node] = set()

    def run(self, region: Region, arguments: Sequence[Converted]) -> list[Proxy]:
        recorder = self.recorder
        for value, given in zip(region.arguments, arguments, strict=True):
            is_flag = FLAG in value.op.attrs
            recorder.results[value.op] = [Sizes(given, 0, torch.bool) if is_flag else given]
            if reason := _bad_type(value.op, ()):
                recorder.refuse(value.op, reason)
        for op in region.ops:
            self._frames[op.frame].append(op)
        self._run(self._frames[None], recorder)
        return [recorder.tensor(recorder.converted(value)) for value in region.results]

    def _run(self, ops: Iterable[Op], recorder: Recorder) -> None:
        for op in ops:
            node = Node(recorder, op)
            if op.refusal:
                recorder.refuse(op, op.refusal)
            elif op.frames:
                convert = convert_loop if op.kind == "While" else convert_branch
                recorder.results[op] = convert(node, self._frames, self._run)
            elif op.lowered:
                result, count = self._call(node, op.lowered), getattr(op.lowered, "results", 1)
                recorder.results[op] = (
                    Several(result, count) if count > 1 else [labeled(result, op.output())]
                )
            elif op.kind != LOOP_VARIABLE or not op.frame:
                self._convert(node)

    def views_of_state(self) -> set[fx.Node]:
        """The nodes that may share memory with the model."""
        views = set(self._aliasing)
        for node in self.recorder.graph.nodes:
            is_fresh = node.target in _FRESH or node in self._fresh
            if node.op == "get_attr" or not (is_fresh or views.isdisjoint(node.all_input_nodes)):
                views.add(node)
        return views

    def _call(self, node: Node, lowered: Call | Layer) -> Proxy:
        recorder = node.recorder
        if isinstance(lowered, Call):
            keywords = {
                name: recorder.tensor(value) if isinstance(value, Stored) else value
                for name, value in lowered.arguments.items()
            }
            keywords |= {"training": recorder.attribute("training")} if lowered.follows_mode else {}
            return recorder.call(lowered.function, *node.tensors(), **keywords)
        self.layers[lowered.path] = lowered
        positional = node.input_count - len(lowered.keywords)
        # After a public layer's input come sizes.
        inputs = [
            node.ints(i) if i and not lowered.body else _layer_input(node, i)
            for i in range(positional)
        ]
        options: dict[str, Any] = {}
        for index, name in enumerate(lowered.keywords, positional):
            if name == "initial_state":
                options.setdefault(name, []).append(node.tensor(index))
            else:
                options[name] = _layer_input(node, index)
        if "training" in options:  # Whatever replaces the layer need not take that keyword.
            layer = recorder.attribute(recorder.relative(lowered.path))
            result = recorder.call(runtime.call_in_mode, layer, *inputs, **options)
            self._fresh.add(result.node)
            return result
        result = recorder.create("call_module", recorder.module(lowered.path), *inputs, **options)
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

    def _convert(self, node: Node) -> None:
        op = node.operation
        refuse, converter = node.recorder.refuse, CONVERTERS.get(op.kind)
        if converter is None:
            return refuse(op, why_unknown(op.kind))
        if reason := _bad_type(op, converter.ignored):
            return refuse(op, reason)
        if len(op.unordered_outputs) > 1:
            return refuse(op, why_unordered(op))
        try:
            result = _apply(converter, node)
            result = self._amend(op, result) if self._amend else result
        except PortError:
            raise
        except (NotImplementedError, MalformedNodeError) as error:
            return refuse(op, str(error))
        except (ValueError, TypeError, LookupError, ArithmeticError, AttributeError) as error:
            return self._fail(node.recorder, op, error)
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
        node.recorder.results[op] = results

    @staticmethod
    def _fail(recorder: Recorder, op: Op, error: Exception) -> None:
        """Tells a node that cannot be converted from a converter that has a bug."""
        if any(recorder.is_refused(value.op) for value in op.inputs):
            recorder.results[op] = None  # It was given a stand-in for a node that was refused.
        elif not is_built_in(op.kind):
            raise error
        elif isinstance(error, ValueError):  # From the op's checks of its arguments.
            recorder.refuse(op, str(error))
        else:
            raise corrupt_or_bug(f"converting node {op.name!r} ({op.kind})", error) from error


def _layer_input(node: Node, index: int) -> Any:
    is_flag = FLAG in node.operation.inputs[index].op.attrs
    return node.ints(index) if is_flag else node.tensor(index)


def _apply(converter: Converter, node: Node) -> Any:
    if converter.on_sizes:
        inputs = [node.sizes(index) for index in range(node.input_count)]
        if all(inputs) and (result := converter.on_sizes(node, *inputs)) is not None:
            return result
    return keeping_gradient(converter.convert, node)


def _types(attribute: Any) -> list[DType]:
    items = attribute if isinstance(attribute, list) else [attribute]
    return [item for item in items if isinstance(item, DType)]


def _bad_type(op: Op, ignored: Sequence[str]) -> str | None:
    handles = ("resource", "variant") if op.kind in ("Identity", "IdentityN") else ("resource",)
    for name, attribute in op.attrs.items():
        for dtype in () if name in ignored or name[:1] == "_" else _types(attribute):
            if dtype.in_torch is None and dtype.name not in handles:
                return f"tensors of type {dtype.name} are not supported"
    return None


def _unread_attributes(node: Node, converter: Converter) -> list[str]:
    known = {*node.attributes_read, *converter.ignored, "N"}  # N only counts the inputs.
    return sorted(
        name
        for name, attribute in node.operation.attrs.items()
        if name not in known and name[:1] != "_" and not _types(attribute)
    )
