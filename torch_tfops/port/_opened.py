"""A model file, opened and cut to the inputs and outputs that were asked for."""

import copy
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

from . import readers
from ._ends import loose_ends
from ._errors import PortError
from ._input_types import input_attributes
from .converters.node import CONVERTERS, is_built_in, output_names
from .converters.unsupported import why_unordered
from .ir import Op, Region, Value, tensor_name
from .ir.flags import FLAG, is_optional, is_training_flag
from .ir.order import downstream
from .ir.structure import structured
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
        custom_layers: Mapping[str, Any] | None = None,
    ) -> None:
        path = Path(path).expanduser()
        self.program = readers.read(path, CONVERTERS, output_names, custom_layers or {})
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
        self.named_inputs = len(self.inputs)  # The others are training flags, which are optional.
        self.inputs += self._flags_in_use()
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
        """What the outputs need of the file's ops, when the inputs are given."""
        names = dict.fromkeys(op.name for op in self._between(self._arguments()).ops)
        return [self.graph.ops[name] for name in names]

    def cut(self) -> Region:
        """A copy of what lies between the inputs and the outputs."""
        region = self._between(self._arguments())
        if names := [op.name for op in region.ops if op.kind == "Placeholder"]:
            if any(value.op.name in names for _, value in self.inputs):
                raise PortError(f"one of {names} lacks an output that is used: the file is corrupt")
            raise PortError(f"these outputs also need the inputs {names}")
        _check_constant_bytes(region.ops)
        kinds = {op.kind for op in region.ops} & CONVERTERS.keys()
        users = {kind for kind in kinds if not is_built_in(kind)}
        for op in region.ops:
            op.is_opaque = op.kind in users
        return region

    def _arguments(self) -> dict[Value, dict[str, Any]]:
        return {
            value: input_attributes(value) | ({FLAG: True} if is_training_flag(value.op) else {})
            for _, value in self.inputs
        }

    def _placeholders(self) -> list[Op]:
        return [op for op in self.graph.ops.values() if op.kind == "Placeholder"]

    def _between(self, given: Mapping[Value, Mapping[str, Any]], *, is_cut: bool = True) -> Region:
        skipped: Iterable[Op] = ()
        if given and is_cut:  # The checks on other inputs are cut off.
            skipped = downstream(
                (op for op in self._placeholders() if op.output() not in given), given
            )
        elif not self.runs_init_op and (variables := self.program.variables):
            # Each of the init op's assignments is done apart, so none waits for the others.
            skipped = (op for ops in variables.initializers.values() for op in ops)
        results = [value for _, value in self.outputs]
        return structured(results, given, {op.name for op in skipped}, CONVERTERS)

    def _flags_in_use(self) -> list[tuple[str, Value]]:
        given = self._arguments()
        flags = [op.output() for op in self.graph.ops.values() if is_training_flag(op)]
        if not (flags := [flag for flag in flags if flag not in given]):
            return []
        arguments = self._between(given | {flag: {} for flag in flags}).arguments[len(given) :]
        return [
            (flag.op.name, flag) for flag, own in zip(flags, arguments, strict=True) if own.uses
        ]

    def _find(self, argument: str, names: Names, known: dict[str, str]) -> list[tuple[str, Value]]:
        found = []
        for name in as_list(argument, names):
            value = None if name in known else self._stated_layer(name)
            value = value or self.graph.find(known.get(name, name)) or self._find_layer(self, name)
            if value is None:
                raise self.graph.not_found(known.get(name, name))
            if len(value.op.unordered_outputs) > 1:
                raise PortError(f"cannot cut at {name!r}: {why_unordered(value.op)}")
            if value.op.frame:
                raise PortError(f"cannot cut at {name!r}: it is inside {value.op.frame.owner!r}")
            found.append((name, value))
        return found

    def _stated_layer(self, name: str) -> Value | None:
        """A Keras layer's output. The models around it may be left out, and ``:1`` is its next."""
        layers, (path, _, index) = self.program.layers, tensor_name(name).rpartition(":")
        ending = f"/{path}".replace(".", "/")
        found = [other for other in layers if f"/{other}".replace(".", "/").endswith(ending)]
        if not (found := [other for other in found if len(other) == len(path)] or found):
            return None
        if len(found) > 1:
            raise PortError(f"{name!r} could be any of {found[:5]}: give the whole name")
        values = layers[found[0]]
        if int(index) >= len(values) or (len(values) > 1 and path == name):
            raise PortError(
                f"{path!r} has {len(values)} outputs, counting all its calls: name one, from "
                f"'{path}:0' to '{path}:{len(values) - 1}'"
            )
        return values[int(index)]

    def _default_inputs(self, known: dict[str, str]) -> list[str]:
        """The signature's that the outputs need, and then the other placeholders."""
        declared = self._find("inputs", list(known), known)  # They need not be placeholders.
        flags = [
            op.output()
            for op in self.graph.ops.values()
            if is_training_flag(op) and is_optional(op)
        ]
        given: dict[Value, dict[str, Any]] = {
            value: {} for value in (*flags, *(v for _, v in declared))
        }
        region = self._between(given, is_cut=False)
        used = {value for value, own in zip(given, region.arguments, strict=True) if own.uses}
        reached = {op.name for op in region.ops if op.kind == "Placeholder"}
        others = [op.name for op in self._placeholders() if op.name in reached and not op.scope]
        return [key for key, value in declared if value in used] + others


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
