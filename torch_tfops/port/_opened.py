"""A model file, opened and cut to the inputs and outputs that were asked for."""

import os
import re
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import TypeAlias

from . import _files, _protos, _saved_model
from ._errors import PortError
from ._graph import VARIABLES, Graph, Operation, tensor_name
from ._node import CONVERTERS, output_names

MAX_CONSTANT_BYTES = 2**31  # For all of a graph's constants together, as for its file.

PathLike: TypeAlias = str | os.PathLike[str]
Names: TypeAlias = str | Sequence[str] | None

_EFFECTS = ("Assert", "CheckNumerics")
_NEVER_OUTPUTS = ("Const", "Placeholder", "NoOp", "Assert", *VARIABLES)


def as_list(argument: str, names: Names) -> list[str]:
    listed = [names] if isinstance(names, str) else names or []
    if isinstance(listed, set) or not all(isinstance(name, str) for name in listed):
        raise TypeError(f"{argument} takes a name or a list of names, got {names!r}")
    return list(listed)


class OpenedModel:
    """``inputs`` and ``outputs`` pair each name, as the user sees it, with its tensor."""

    def __init__(
        self, path: PathLike, inputs: Names, outputs: Names, signature: str | None
    ) -> None:
        message, file = _files.read(Path(path).expanduser())
        self.folder = file.parent
        meta = _saved_model.choose_graph(message) if type(message) is _protos.SavedModel else None
        graph_def = meta.graph_def if meta else message
        self.graph = Graph(graph_def, output_names)
        self.variables = _saved_model.Variables(meta, self.graph, self.folder) if meta else None
        self.signatures = _saved_model.signature_names(meta) if meta else []
        if signature is not None and not meta:
            raise PortError(f"{file} is a frozen graph, which has no signatures")
        declared = _saved_model.signature_tensors(meta, signature) if meta else None
        if meta and not declared and outputs is None:
            raise PortError(f"give outputs, or one of the model's signatures: {self.signatures}")
        known_inputs, known_outputs = declared or ({}, {})

        if outputs is None:
            outputs = list(known_outputs) if declared else self._loose_ends()
        self.outputs = self._find("outputs", outputs, known_outputs)
        if not self.outputs:
            raise PortError("the graph has no outputs: name some")
        if inputs is None:
            inputs = self._default_inputs(known_inputs)
        self.inputs = self._find("inputs", inputs, known_inputs)
        if len({tensor for _, tensor in self.inputs}) < len(self.inputs):
            raise PortError(f"inputs names a tensor twice: {inputs}")

    def cut(self) -> list[Operation]:
        """Cuts the graph at the inputs, and gives the operations that are left, in order."""
        given = {self.graph.cut(tensor) for _, tensor in self.inputs}
        others = [o for o in self._placeholders() if o not in given]
        order = self._ordered(skipped=_downstream(self.graph, others))
        if missing := [o.name for o in order if o.op == "Placeholder" and o not in given]:
            if any(f"{name}:0" in self.graph.operations for name in missing):
                raise PortError(
                    f"one of {missing} lacks an output that is used: the file is corrupt"
                )
            raise PortError(f"these outputs also need the inputs {missing}")
        _check_constant_bytes(order)
        return order

    def _placeholders(self) -> list[Operation]:
        return [o for o in self.graph.operations.values() if o.op == "Placeholder"]

    def _ordered(self, skipped: Collection[Operation] = ()) -> list[Operation]:
        """``skipped`` is what has been cut off, whose checks are no longer waited for."""

        def is_pure(operation: Operation) -> bool:
            is_known = operation.op in CONVERTERS or operation.op == "Placeholder"
            return (is_known and operation.op not in _EFFECTS) or operation in skipped

        return self.graph.ordered((tensor for _, tensor in self.outputs), is_pure)

    def _find(self, argument: str, names: Names, known: dict[str, str]) -> list[tuple[str, str]]:
        return [(name, self.graph.find(known.get(name, name))) for name in as_list(argument, names)]

    def _default_inputs(self, known: dict[str, str]) -> list[str]:
        """The signature's that the outputs need, and then the other placeholders."""
        needed = {tensor_name(operation.name): operation for operation in self._ordered()}
        named = [key for key, tensor in known.items() if tensor in needed]
        return named + [
            name
            for name in self.graph.top_level
            if (tensor := f"{name}:0") in needed
            and needed[tensor].op == "Placeholder"
            and tensor not in known.values()
        ]

    def _loose_ends(self) -> list[str]:
        """The tensors that nothing uses, leaving out those that do not depend on an input."""
        graph, operations = self.graph, self.graph.operations.values()
        used = {graph.producer(tensor)[0] for tensor in graph.consumers}
        waited_for = {name for operation in operations for name in operation.controls}
        ends = [
            operation
            for operation in operations
            if not operation.scope
            and operation not in used
            and operation.name not in waited_for
            and operation.op not in _NEVER_OUTPUTS
        ]
        if not ends:  # Then there is probably a cycle to report.
            graph.ordered((f"{name}:0" for name in graph.top_level), lambda _: True)
        fed = _downstream(graph, self._placeholders())
        names = [end.name for end in [end for end in ends if end in fed] or ends]
        # Freezing a tf.function numbers its results, and then shuffles them.
        numbered = all(re.fullmatch(r"Identity(_\d+)?", name) for name in names)
        return sorted(names, key=_saved_model.natural_order) if numbered else names


def _downstream(graph: Graph, sources: Collection[Operation]) -> set[Operation]:
    users: dict[Operation, list[Operation]] = {}
    for tensor, consumers in graph.consumers.items():
        users.setdefault(graph.producer(tensor)[0], []).extend(user for user, _ in consumers)
    waiting, reached = list(sources), set(sources)
    while waiting:
        new = set(users.get(waiting.pop(), ())) - reached
        reached |= new
        waiting += new
    return reached


def _check_constant_bytes(operations: Sequence[Operation]) -> None:
    """One stored value can stand for any number, so the file's size does not bound this."""
    total = 0
    for operation in operations:
        if operation.op == "Const":
            proto, what = operation.attrs["value"].tensor, f"constant {operation.name!r}"
            dtype, shape = _protos.dtype_of(proto.dtype), _protos.shape_of(proto.tensor_shape)
            _protos.element_count(shape, what)
            # An empty tensor's other sizes are bounded too, since its strides must fit.
            count = _protos.element_count([max(size, 1) for size in shape or []], what)
            total += count * (dtype.itemsize if dtype else 1)
            if total > MAX_CONSTANT_BYTES:
                raise PortError(
                    f"{what} of shape {shape} takes the graph's constants past the limit of 2 GiB"
                )
