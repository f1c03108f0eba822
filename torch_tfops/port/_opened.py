"""A model file, opened and cut to the inputs and outputs that were asked for."""

import copy
import functools
import os
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import TypeAlias

from . import readers
from ._ends import loose_ends
from ._errors import PortError
from ._input_types import input_attributes
from .converters.node import CONVERTERS, is_built_in, output_names
from .converters.unsupported import why_unordered
from .ir import Op, Region, Value
from .ir.effects import has_effect
from .ir.order import downstream, extract, ordered
from .ir.types import element_count

MAX_CONSTANT_BYTES = 2**31  # For all of a graph's constants together, as for its file.

PathLike: TypeAlias = str | os.PathLike[str]
Names: TypeAlias = str | Sequence[str] | None
FindLayer: TypeAlias = Callable[["OpenedModel", str], Value | None]


def as_list(argument: str, names: Names) -> list[str]:
    listed = [names] if isinstance(names, str) else names or []
    if isinstance(listed, set) or not all(isinstance(name, str) for name in listed):
        raise TypeError(f"{argument} takes a name or a list of names, got {names!r}")
    return list(listed)


class OpenedModel:
    """``inputs`` and ``outputs`` pair each name, as the user sees it, with its tensor.

    ``find_layer`` is asked for the names that are no node's.
    """

    def __init__(
        self,
        path: PathLike,
        inputs: Names,
        outputs: Names,
        signature: str | None,
        find_layer: FindLayer = lambda *_: None,
    ) -> None:
        self.program = readers.read(Path(path).expanduser(), CONVERTERS, output_names)
        self.graph, self.runs_init_op, self._find_layer = self.program.graph, True, find_layer
        if signature is not None and not self.program.variables:
            raise PortError(f"{path} is a frozen graph, which has no signatures")
        self._declared = self._signature(signature)
        self._choose(inputs, outputs)

    def _signature(self, name: str | None) -> list[dict[str, str]] | None:
        """The tensor for each input and each output. None if no signature is the obvious one."""
        names = list(self.program.signatures)
        if name is None:
            # TF1 Hub's modules have the second.
            obvious = names if len(names) == 1 else ["serving_default", "default"]
            if (name := next((n for n in obvious if n in names), None)) is None:
                return None
        if name not in names:
            raise PortError(f"the model has no signature {name!r}; it has {names}")
        sides = self.program.signatures[name]
        if not all(all(side.values()) for side in sides):
            raise PortError(
                f"signature {name!r} has a sparse or ragged tensor, which is not supported"
            )
        return [{key: str(tensor) for key, tensor in side.items()} for side in sides]

    def _choose(self, inputs: Names, outputs: Names) -> None:
        self.is_whole = inputs is None and outputs is None
        known_inputs, known_outputs = self._declared or ({}, {})
        if outputs is None:
            if not self._declared and (names := list(self.program.signatures)):
                raise PortError(f"give outputs, or one of the model's signatures: {names}")
            outputs = list(known_outputs) if self._declared else loose_ends(self.program)
        self.outputs = self._find("outputs", outputs, known_outputs)
        if not self.outputs:
            raise PortError("the graph has no outputs: name some")
        if inputs is None:
            inputs = self._default_inputs(known_inputs)
        self.inputs = self._find("inputs", inputs, known_inputs)
        if len({value for _, value in self.inputs}) < len(self.inputs):
            raise PortError(f"inputs names a tensor twice: {inputs}")

    def recut(self, inputs: Names, outputs: Names) -> "OpenedModel":
        """The same model with other arguments, which must be nodes or a signature's keys."""
        twin = copy.copy(self)
        twin._find_layer = lambda *_: None
        twin._choose(inputs, outputs)
        return twin

    def part(self, value: Value) -> "OpenedModel":
        """A model without inputs that gives this tensor from the values in the checkpoint."""
        twin = copy.copy(self)
        twin.runs_init_op, twin.inputs, twin.outputs = False, [], [(value.name, value)]
        return twin

    def needed(self) -> list[Op]:
        """What the outputs need, in order, when the inputs are given."""
        given, skipped = {value for _, value in self.inputs}, set[Op]()
        if given:  # The checks on other inputs are cut off.
            others = [op for op in self._placeholders() if op.output() not in given]
            skipped = downstream(others, given)
        elif not self.runs_init_op and (variables := self.program.variables):
            # Each of the init op's assignments is done apart, so none waits for the others.
            skipped = {op for ops in variables.initializers.values() for op in ops}
        return self._ordered(given, skipped)

    def cut(self) -> Region:
        """A copy of what lies between the inputs and the outputs."""
        order = self.needed()
        if missing := [op for op in order if op.kind == "Placeholder"]:
            names, given = [op.name for op in missing], {value.op for _, value in self.inputs}
            if not given.isdisjoint(missing):
                raise PortError(f"one of {names} lacks an output that is used: the file is corrupt")
            raise PortError(f"these outputs also need the inputs {names}")
        _check_constant_bytes(order)
        arguments = {value: input_attributes(value) for _, value in self.inputs}
        region = extract(order, arguments, (value for _, value in self.outputs))
        users = {
            kind for kind in {op.kind for op in order} & CONVERTERS.keys() if not is_built_in(kind)
        }
        for op in region.ops:
            op.is_opaque = op.kind in users
        return region

    def _placeholders(self) -> list[Op]:
        return [op for op in self.graph.ops.values() if op.kind == "Placeholder"]

    def _ordered(self, given: Collection[Value], skipped: Collection[Op] = ()) -> list[Op]:
        @functools.cache
        def must_run(op: Op, is_control: bool) -> bool:
            # An unknown op that is waited for is surely there for its effect.
            is_unknown = op.kind not in CONVERTERS and op.kind != "Placeholder"
            return ((is_control and is_unknown) or has_effect(op)) and op not in skipped

        return ordered((value for _, value in self.outputs), given, must_run)

    def _find(self, argument: str, names: Names, known: dict[str, str]) -> list[tuple[str, Value]]:
        found = []
        for name in as_list(argument, names):
            value = self.graph.find(known.get(name, name)) or self._find_layer(self, name)
            if value is None:
                raise self.graph.not_found(known.get(name, name))
            if len(value.op.unordered_outputs) > 1:
                raise PortError(f"cannot cut at {name!r}: {why_unordered(value.op)}")
            found.append((name, value))
        return found

    def _default_inputs(self, known: dict[str, str]) -> list[str]:
        """The signature's that the outputs need, and then the other placeholders."""
        declared = self._find("inputs", list(known), known)  # They need not be placeholders.
        order = set(self._ordered({value for _, value in declared}))
        results = {value for _, value in self.outputs}
        named = [key for key, value in declared if value in results or order & {*value.users}]
        return named + [op.name for op in self._placeholders() if op in order and not op.scope]


def _check_constant_bytes(ops: Sequence[Op]) -> None:
    """One stored value can stand for any number, so the file's size does not bound this."""
    total = 0
    for op in ops:
        if constant := op.constant:
            dtype, shape, what = constant.dtype.in_torch, constant.shape, f"constant {op.name!r}"
            element_count(shape, what)
            # An empty tensor's other sizes are bounded too, since its strides must fit.
            count = element_count([max(size, 1) for size in shape or []], what)
            total += count * (dtype.itemsize if dtype else 1)
            if total > MAX_CONSTANT_BYTES:
                raise PortError(
                    f"{what} of shape {shape} takes the graph's constants past the limit of 2 GiB"
                )
