"""`inspect`."""

import collections
import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from ._build import Conversion
from ._cuts import suggest_cuts
from ._errors import Problem, describe, printable
from ._load import CustomLayers, open_model
from ._names import enclosing
from ._opened import Names, PathLike
from .ir import Layer, Op, Region, Stored
from .ir.declared import DeclaredModule, declaration
from .ir.sizes import declared
from .weights import plan_slots


class Input(NamedTuple):
    """An input as the graph declares it, which can be wrong. None and -1 mean unknown."""

    name: str
    dtype: str | None
    shape: list[int] | None


class LayerSummary(NamedTuple):
    """A submodule that is called. Its shape is for the declared inputs, with None for unknown."""

    name: str
    type: str
    output_shape: list[int | None] | None
    parameters: int  # How many trainable numbers it has, besides those of the layers inside it.


@dataclass
class Report:
    """What `inspect` returns. Print it to read it."""

    inputs: list[Input]
    outputs: list[str]
    signatures: list[str]
    op_counts: dict[str, int]
    parameters: dict[str, list[int]]  # The shape for each key. Empty if the model does not load.
    unsupported: list[Problem]
    advice: str
    layers: list[LayerSummary] = field(default_factory=list)  # In the order of their first calls.

    def __str__(self) -> str:
        lines = [
            f"input: {i.name}, {i.dtype or 'any type'}, {i.shape or 'any shape'}"
            for i in self.inputs
        ]
        lines += [f"output: {name}" for name in self.outputs]
        lines += [f"signature: {name}" for name in self.signatures]
        lines.append("ops: " + ", ".join(f"{op} {count}" for op, count in self.op_counts.items()))
        text = "\n".join(map(printable, lines))
        if self.unsupported:
            return f"{text}\nunsupported:\n{describe(self.unsupported, self.advice)}"
        total = sum(map(math.prod, self.parameters.values()))
        outside = total - sum(layer.parameters for layer in self.layers)
        summary = f"The model has {total:,} parameters in {len(self.parameters):,} tensors"
        summary += f", {outside:,} of them outside its layers" * bool(outside and self.layers)
        return "\n".join([text, *_table(self.layers), f"Every op is supported. {summary}."])


def _table(layers: list[LayerSummary]) -> Iterator[str]:
    rows = [("Layer", "Type", "Output shape", "Parameters")] if layers else []
    for name, kind, shape, count in layers:
        rows.append((name, kind, "?" if shape is None else str(tuple(shape)), f"{count:,}"))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for *texts, number in rows:
        yield "  ".join([*map(str.ljust, texts, widths), number.rjust(widths[-1])])


def _describe_input(name: str, placeholder: Op) -> Input:
    dtype = placeholder.dtype
    return Input(name, dtype.name if dtype else None, placeholder.attr("shape", list))


def _summarize(region: Region, weights: list[Stored]) -> list[LayerSummary]:
    firsts: dict[str, tuple[Layer, Op]] = {}
    for op in region.walk():
        if isinstance(module := declaration(op), DeclaredModule):
            layer = Layer(module.name, weights=dict(module.weights), path=module.path)
            firsts.setdefault(layer.path, (layer, op))
        elif isinstance(op.lowered, Layer):
            firsts.setdefault(op.lowered.path, (op.lowered, op))
    calls = dict(firsts.values())
    users = {stored: layer.path for layer in reversed(calls) for stored in layer.weights.values()}
    counts = dict.fromkeys((layer.path for layer in calls), 0)
    for stored in weights:
        if stored.slot and stored.slot.trainable:
            holders = (scope for scope in enclosing(stored.slot.key)[::-1] if scope in counts)
            if path := users.get(stored) or next(holders, None):
                counts[path] += stored.tensor.numel()
    summaries = []
    for layer, op in calls.items():
        shape = None if (sizes := op.output().shape) is None else list(map(declared, sizes))
        summaries.append(LayerSummary(layer.path, layer.kind, shape, counts[layer.path]))
    return summaries


def inspect(
    path: PathLike,
    inputs: Names = None,
    outputs: Names = None,
    *,
    signature: str | None = None,
    custom_layers: CustomLayers = None,
) -> Report:
    """List a model's inputs, outputs, ops and layers, and every node that `load` would refuse.

    The arguments are those of `load`.
    """
    opened = open_model(path, inputs, outputs, signature, custom_layers)
    conversion = Conversion(opened, plan_slots(opened.program), fill=False)
    region, problems = conversion.region, conversion.problems
    placeholders = [argument.op for argument in region.arguments]
    ops = (*placeholders, *region.ops)
    counts = collections.Counter(what.name if (what := declaration(op)) else op.kind for op in ops)
    report = Report(
        [_describe_input(n, op) for (n, _), op in zip(opened.inputs, placeholders, strict=True)],
        [name for name, _ in opened.outputs],
        [] if opened.program.layers else list(opened.program.signatures),
        dict(counts.most_common()),
        {},
        problems,
        suggest_cuts(conversion) if problems else "",
    )
    if not problems:
        conversion.rewrite()
        report.layers = _summarize(region, conversion.weights)
        for stored in conversion.weights:
            if stored.slot and stored.slot.trainable:
                report.parameters[stored.slot.key] = list(stored.tensor.shape)
    return report
