"""`compare`."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor, fx

from . import runtime
from ._build import Conversion
from ._errors import printable
from ._load import check_supported, open_model
from ._model import Recorded
from ._opened import Names, OpenedModel, PathLike
from .converters.node import CONVERTERS
from .ir import Frame, Op, Region, Value
from .ir.control import LOOP_VARIABLE
from .ir.kinds import RANDOM
from .ir.order import downstream
from .ir.switches import TF1_KINDS
from .runtime._lists import TensorList
from .weights import plan_slots

_HARMLESS = re.compile(
    rf"(Ref)?({'|'.join(TF1_KINDS)}|Identity)|{LOOP_VARIABLE}|Optional\w+|StringFormat"
)
_KINDS = {"Exit": "While", "Merge": "If"}  # What TF1's ops stand for.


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
    the node that is reported is the cause. A branch or a loop counts as one node, and random
    numbers are constants in both.

    Args:
        inputs: A tensor or an array for each input's name. The others are as in `load`.
        tolerance: The relative error, in the L2 norm, above which a node differs.
    """
    if not isinstance(inputs, Mapping):
        raise TypeError(f"compare: inputs maps names to values, got a {type(inputs).__name__}")
    opened = open_model(path, list(inputs), outputs, signature)
    conversion = Conversion(opened, plan_slots(opened.program), draws=False)
    check_supported(conversion)
    uncomparable = _with_draws(conversion.region)
    model, graph = conversion.model(), opened.graph
    values = [*map(_on_cpu, inputs.values()), *[False] * (len(opened.inputs) - len(inputs))]
    dtypes = (argument.op.dtype for argument in conversion.region.arguments)
    given = dict(zip((v for _, v in opened.inputs), zip(values, dtypes, strict=True), strict=True))
    with torch.no_grad():
        results = (survey := _NodeByNode(model, None, {})).run(*values)
        wanted = [value for value in map(graph.value, survey.errors) if _can_fetch(value)]
        wanted += [value for _, value in opened.outputs]
        found = opened.program.reference(_safe_to_run(opened), given, wanted)
        expected = {value.name: tensor for value, tensor in found.items()}
        model.reset_state()
        (checker := _NodeByNode(model, expected, {})).run(*values)

    differences = [
        Difference(
            tensor.removesuffix(":0"), _KINDS.get(kind := graph.value(tensor).op.kind, kind), error
        )
        for tensor, error in checker.errors.items()
        if not error <= tolerance and tensor not in uncomparable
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


def _with_draws(region: Region) -> set[str]:
    """The tensors that are still random: those of ops that draw, or whose frames do."""
    frames: set[Frame | None] = set()
    names = set()
    for op in region.ops:
        if op.kind in RANDOM or not frames.isdisjoint(op.frames):
            frames.add(op.frame)
            names |= {value.name for value in op.outputs.values()}
    return names


def _can_fetch(value: Value) -> bool:
    """An Assert has no value, and a constant none outside the branch or loop that it is in."""
    op = value.op
    return not op.frame and op.kind != "Assert" and not (op.kind == "Const" and op.controls)


def _safe_to_run(opened: OpenedModel) -> list[Op]:
    """The ops that have a converter, as do all before them and all in their frames."""
    graph, given = opened.graph, {value for _, value in opened.inputs}
    unknown = []
    for op in graph.ops.values():
        if op.kind not in CONVERTERS and not op.frames and not _HARMLESS.fullmatch(op.kind):
            unknown.append(op)
            while op.frame:
                unknown.append(op := graph.ops[op.frame.owner])
    unsafe = downstream(unknown, given)
    return [op for op in graph.ops.values() if op not in unsafe]


def relative_error(actual: Tensor, expected: Tensor, least: float = 0) -> float:
    """Against values of at least ``least``. Infinite if shapes or non-finite places differ."""
    if actual.shape != expected.shape:
        return torch.inf
    actual, expected = _as_reals(actual), _as_reals(expected)
    same = (actual == expected) | (actual.isnan() & expected.isnan())
    difference = (actual - expected).masked_fill(same, 0).norm()
    size = max(_magnitude(expected), least) * expected.numel() ** 0.5
    error = difference / size if difference != 0 else difference
    return float(error.nan_to_num(torch.inf, torch.inf))


def _as_reals(tensor: Tensor) -> Tensor:
    return (torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor).double()


def _magnitude(tensor: Tensor) -> float:
    return float(tensor.double().nan_to_num(0, 0, 0).norm() / max(tensor.numel(), 1) ** 0.5)


class _NodeByNode(fx.Interpreter):
    """Without ``expected``, it only notes which of TensorFlow's tensors the model has."""

    def __init__(
        self, model: Recorded, expected: dict[str, Tensor] | None, errors: dict[str, float]
    ) -> None:
        super().__init__(model)
        self.expected, self.errors = expected, errors

    def call_module(self, target: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if isinstance(module := self.fetch_attr(target), Recorded):
            return _NodeByNode(module, self.expected, self.errors).run(*args)
        return module(*args, **kwargs)

    def run_node(self, n: fx.Node) -> Any:
        for role, name in n.meta.get("weights", {}).items():
            self._check(name, getattr(self.fetch_attr(str(n.target)), role))
        result = super().run_node(n)
        if not (name := n.meta.get("tensorflow")) or isinstance(result, TensorList):
            return result
        # Where a sum cancels, what is left of it is the rounding of its terms.
        terms = self.env[n.all_input_nodes[0]] if n.target is runtime.reduce else None
        least = 0 if terms is None or not terms.is_floating_point() else _magnitude(terms) / 10
        if (step := n.meta.get("step")) and (codes := (self.expected or {}).get(name)) is not None:
            is_near = result.shape == codes.shape and (result - codes).abs().le(1.5 * step).all()
            result = codes if is_near else result  # Lite's own kernels differ by one step.
        expected = self._check(name, result, least)
        return (
            result
            if expected is None or (n.op == "get_attr" and self._is_state(result))
            else expected
        )

    def _is_state(self, tensor: Tensor) -> bool:
        keys = getattr(self.module, "_initial_state", ())
        return any(self.module.get_buffer(key) is tensor for key in keys)

    def _check(self, name: str, result: Any, least: float = 0) -> Tensor | None:
        """Gives TensorFlow's value if that is to be used instead."""
        if self.expected is None or (expected := self.expected.get(name)) is None:
            self.errors |= {name: 0.0} if self.expected is None else {}
            return None
        error = relative_error(torch.as_tensor(result), expected, least)
        self.errors.setdefault(name, error)  # A block's result has been met inside it.
        is_alike = isinstance(result, Tensor) and result.shape == expected.shape
        return expected.to(result.dtype) if is_alike and error else None
