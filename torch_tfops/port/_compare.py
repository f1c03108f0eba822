"""`compare`."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor, fx

from . import runtime
from ._build import Conversion
from ._errors import printable
from ._load import check_supported, open_model
from ._model import Recorded
from ._opened import Names, PathLike
from .ir import Op
from .weights import plan_slots


class Difference(NamedTuple):
    node: str
    op: str
    error: float


@dataclass
class Comparison:
    """What `compare` returns. Errors are relative, in the L2 norm."""

    first_difference: Difference | None
    output_errors: dict[str, float]  # Of the whole model, with rounding carried from node to node.
    tensors_compared: int
    first_nan_in_tensorflow: str | None = None  # The node at which its own values first hold NaN.

    def __str__(self) -> str:
        if self.first_difference:
            node, op, error = self.first_difference
            verdict = f"The first node that differs is {node} ({op}), by {error:.2g}."
        else:
            verdict = f"No node differs, in {self.tensors_compared} tensors."
        outputs = [f"output {name}: {error:.2g}" for name, error in self.output_errors.items()]
        if node_with_nan := self.first_nan_in_tensorflow:
            outputs.insert(0, f"TensorFlow itself gives NaN, first at {node_with_nan}.")
        return "\n".join(map(printable, [verdict, *outputs]))


def compare(
    path: PathLike,
    inputs: Mapping[str, Any],
    outputs: Names = None,
    *,
    signature: str | None = None,
    tolerance: float = 1e-4,
) -> Comparison:
    """Run a model here and in TensorFlow, and find the first node that differs.

    Each node is given TensorFlow's values as its inputs, so that rounding does not build up and
    the node that is reported is the cause.

    Args:
        inputs: A tensor or an array for each input's name. The others are as in `load`.
        tolerance: The relative error, in the L2 norm, above which a node differs.
    """
    if not isinstance(inputs, Mapping):
        raise TypeError(f"compare: inputs maps names to values, got a {type(inputs).__name__}")
    opened = open_model(path, list(inputs), outputs, signature)
    conversion = Conversion(opened, plan_slots(opened.program))
    check_supported(conversion)
    model, graph = conversion.model(), opened.graph
    values = [_on_cpu(value) for value in inputs.values()]
    dtypes = (argument.op.dtype for argument in conversion.region.arguments)
    given = dict(zip((v for _, v in opened.inputs), zip(values, dtypes, strict=True), strict=True))
    with torch.no_grad():
        results = model(*values)
        wanted = [*map(graph.value, _labels(model)), *(value for _, value in opened.outputs)]
        found = opened.program.reference(opened.needed(), given, wanted)
        expected = {value.name: tensor for value, tensor in found.items()}
        checker = _NodeByNode(model, expected, {})
        checker.run(*values)

    differences = [
        Difference(tensor.removesuffix(":0"), op.kind, error)
        for tensor, error in checker.errors.items()
        if not error <= tolerance and not _is_random(op := graph.value(tensor).op)
    ]
    ours = results if isinstance(results, tuple) else (results,)
    output_errors = {
        name: relative_error(result, found[value])
        for (name, value), result in zip(opened.outputs, ours, strict=True)
    }
    with_nan = (name.removesuffix(":0") for name, t in expected.items() if t.isnan().any())
    first_difference, first_nan = next(iter(differences), None), next(with_nan, None)
    return Comparison(first_difference, output_errors, len(checker.errors), first_nan)


def _on_cpu(value: Any) -> Any:
    return value.detach().cpu() if isinstance(value, Tensor) else value


def _labels(module: Recorded) -> Iterator[str]:
    """The tensors of TensorFlow's that a model computes or holds, in the order that it runs."""
    for node in module.graph.nodes:
        called = module.get_submodule(node.target) if node.op == "call_module" else None
        yield from _labels(called) if isinstance(called, Recorded) else ()
        yield from node.meta.get("weights", {}).values()
        if "tensorflow" in node.meta:
            yield node.meta["tensorflow"]


def _is_random(op: Op) -> bool:
    return op.kind.startswith("ExtractGlimpse") and op.attrs.get("noise") != "zero"


def relative_error(actual: Tensor, expected: Tensor, least: float = 0) -> float:
    """Against values of at least ``least``. Infinite if shapes or non-finite places differ."""
    if actual.shape != expected.shape:
        return torch.inf
    actual, expected = actual.double(), expected.double()
    same = (actual == expected) | (actual.isnan() & expected.isnan())
    difference = (actual - expected).masked_fill(same, 0).norm()
    size = max(_magnitude(expected), least) * expected.numel() ** 0.5
    error = difference / size if difference != 0 else difference
    return float(error.nan_to_num(torch.inf, torch.inf))


def _magnitude(tensor: Tensor) -> float:
    return float(tensor.double().nan_to_num(0, 0, 0).norm() / max(tensor.numel(), 1) ** 0.5)


class _NodeByNode(fx.Interpreter):
    def __init__(
        self, model: Recorded, expected: dict[str, Tensor], errors: dict[str, float]
    ) -> None:
        super().__init__(model)
        self.expected, self.errors = expected, errors

    def call_module(self, target: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if isinstance(module := self.fetch_attr(target), Recorded):
            return _NodeByNode(module, self.expected, self.errors).run(*args)
        return module(*args)

    def run_node(self, n: fx.Node) -> Any:
        for role, name in n.meta.get("weights", {}).items():
            weight = getattr(self.fetch_attr(str(n.target)), role)
            self.errors[name] = relative_error(weight, self.expected[name])
        result = super().run_node(n)
        if (tensor := n.meta.get("tensorflow")) not in self.expected:
            return result
        expected = self.expected[tensor]
        # Where a sum cancels, what is left of it is the rounding of its terms.
        terms = self.env[n.all_input_nodes[0]] if n.target is runtime.reduce else None
        least = 0 if terms is None or not terms.is_floating_point() else _magnitude(terms) / 10
        error = relative_error(torch.as_tensor(result), expected, least)
        self.errors.setdefault(tensor, error)  # A block's result has been met inside it.
        if not isinstance(result, Tensor) or result.shape != expected.shape or error == 0:
            return result
        return expected.to(result.dtype)
