"""What a MetaGraphDef, alone or in a SavedModel, adds to its graph: signatures and variables."""

import functools
import re
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from google.protobuf.message import DecodeError
from torch import Tensor

from .._errors import PortError
from .._names import natural_order
from ..ir import VARIABLES, Graph, Op, Signature, Variable, Variables, origin, tensor_name
from ..ir.effects import written_variables
from ..ir.order import ancestors
from .checkpoint import Checkpoint, SingleFileCheckpoint, as_slices, open_checkpoint
from .schema import VariableDef

_RESTORES = ("RestoreV2", "RestoreSlice")
_INIT_KEYS = ("saved_model_main_op", "legacy_init_op")
_ANONYMOUS = "cd2c89b7-88b7-44c8-ad83-06c2a9158347"  # The shared name that shares nothing.


def choose_graph(saved_model: Any) -> Any:
    """The one that is tagged for serving."""
    return min(
        saved_model.meta_graphs,
        key=lambda meta: ("serve" not in meta.meta_info_def.tags, len(meta.meta_info_def.tags)),
    )


def signatures_of(meta: Any) -> dict[str, Signature]:
    def tensors(side: Any) -> dict[str, str | None]:
        names = {key: side[key].name for key in sorted(side, key=natural_order)}
        return {key: tensor_name(name) if name else None for key, name in names.items()}

    return {
        name: Signature(tensors(signature.inputs), tensors(signature.outputs))
        for name, signature in sorted(meta.signature_def.items())
        if not name.startswith("__saved_model")
    }


class Place(NamedTuple):
    """Where a variable is in the checkpoint."""

    key: bytes
    part: tuple[slice, ...]  # Of the saved tensor, for a partitioned variable.


def init_op(meta: Any) -> str | None:
    """The node that TensorFlow's loader runs once it has restored the variables."""
    key = "__saved_model_init_op"
    if key in meta.signature_def and key in meta.signature_def[key].outputs:
        return _node_of(meta.signature_def[key].outputs[key].name)
    listed = (
        meta.collection_def[key].node_list for key in _INIT_KEYS if key in meta.collection_def
    )
    return next((_node_of(name) for names in listed for name in names.value), None)


def _node_of(tensor: str) -> str:
    return tensor_name(tensor).rpartition(":")[0]


def _run_for(graph: Graph, node: str | None) -> list[Op]:
    if node is None or node not in graph.ops:  # Freezing can leave a saver's name behind.
        return []
    # A call also runs what its results need.
    return ancestors([graph.ops[node], graph.value(f"{node}:0").op])


def storage_of(variable: Op) -> tuple[str, str]:
    """Nodes that agree in this are one variable."""
    container, name = (variable.attr(key, str) or "" for key in ("container", "shared_name"))
    return container, name if name not in ("", _ANONYMOUS) else variable.name


class Saved:
    """Finds each variable's name and value, and what the init op does to it."""

    def __init__(self, meta: Any, graph: Graph, prefix: Path) -> None:
        self.prefix = prefix
        self.variables = variables = Variables()
        self.places: dict[str, Place] = {}
        self._objects = meta.object_graph_def.nodes
        self._children: dict[int, dict[str, int]] = {}
        trainable = _trainable_collection(meta)
        # Freezing a Keras layer changes the model's lists, and not its variables' own flags.
        lists = {name: {*self._children_of(i).values()} for name, i in self._children_of(0).items()}
        listed = lists.get("variables", set()) | lists.get("non_trainable_variables", set())
        frozen = listed - lists.get("trainable_variables", listed)
        self.node_of_object: dict[int, str] = {}
        if restore := meta.saver_def.restore_op_name:
            saved = _restored(graph, set(_run_for(graph, _node_of(restore))))
        else:
            saved = _saved_by_name(meta, graph, self.prefix)
        for node, key, part in saved:
            name, trains = node.name, f"{node.name}:0" in trainable
            if index := self._find_object(key):
                own = self._objects[index].variable
                name, trains = own.name or name, own.trainable and index not in frozen
                self.node_of_object[index] = node.name
            place = self.places[node.name] = Place(key, _parse_part(part))
            read = functools.partial(self._read, place)
            variables.by_node[node.name] = Variable(name, trains, read)

        first_nodes = {storage_of(graph.ops[node]): node for node in variables.by_node}
        for op in _run_for(graph, init_op(meta)):
            for variable in written_variables(op):
                name = first_nodes.setdefault(storage_of(variable), variable.name)
                variables.by_node.setdefault(name, Variable(name, f"{name}:0" in trainable, None))
                variables.initializers.setdefault(name, []).append(op)
        for op in graph.ops.values():
            if op.name in variables.by_node:
                variables.first_nodes[op] = op.name
            elif op.kind in VARIABLES and storage_of(op) in first_nodes:
                variables.first_nodes[op] = first_nodes[storage_of(op)]

    def _children_of(self, index: int) -> dict[str, int]:
        """By their names as a checkpoint's keys escape them."""
        if index not in self._children:
            children = self._objects[index].children if 0 <= index < len(self._objects) else ()
            self._children[index] = {
                child.local_name.replace(".", "..").replace("/", ".S"): child.node_id
                for child in children
            }
        return self._children[index]

    def _find_object(self, key: bytes) -> int | None:
        """In TF2, a key is the variable's path in the object graph."""
        path, marker, _ = key.decode(errors="replace").partition("/.ATTRIBUTES/")
        index = 0
        for step in path.split("/") if marker else ():
            index = self._children_of(index).get(step, -1)
        found = 0 < index < len(self._objects) and self._objects[index].HasField("variable")
        return index if found else None

    @functools.cached_property
    def _checkpoint(self) -> Checkpoint | SingleFileCheckpoint:
        return open_checkpoint(self.prefix)

    def _read(self, place: Place) -> Tensor:
        value = self._checkpoint.read(place.key)
        return value[place.part].clone() if place.part else value


def _parse_part(text: str) -> tuple[slice, ...]:
    """As in "6 4 0,3:-": the whole shape, and then each axis's start and length."""
    extents = re.findall(r"(\d+),(\d+)|-", text)
    return as_slices([(int(start or 0), int(length or -1)) for start, length in extents])


def _definitions(meta: Any, collection: str) -> list[Any]:
    listed = meta.collection_def[collection].bytes_list.value
    try:
        return [VariableDef.FromString(data) for data in listed]
    except DecodeError:
        raise PortError(f"the collection {collection!r} is corrupt") from None


def _trainable_collection(meta: Any) -> set[str]:
    names = {variable.variable_name for variable in _definitions(meta, "trainable_variables")}
    return names | set(meta.collection_def["trainable_variables"].node_list.value)


def _saved_by_name(meta: Any, graph: Graph, prefix: Path) -> Iterator[tuple[Op, bytes, str]]:
    """Without a saver, as in TF1 Hub's modules, the keys are those of TensorFlow's default one."""
    listed = {v.variable_name: v.save_slice_info_def for v in _definitions(meta, "variables")}
    variables = [o for o in graph.ops.values() if o.kind in VARIABLES and not o.scope]
    checkpoint = open_checkpoint(prefix) if variables and prefix.parent.is_dir() else ()
    for variable in variables:
        part = listed.get(f"{variable.name}:0")
        if part and part.full_name:
            extents = zip(part.var_offset, part.var_shape, strict=False)
            yield variable, part.full_name.encode(), ":".join(f"{a},{n}" for a, n in extents)
        elif part or variable.name.encode() in checkpoint:
            yield variable, variable.name.encode(), ""


def _restored(graph: Graph, run: Collection[Op]) -> Iterator[tuple[Op, bytes, str]]:
    """Follows each assignment that the saver runs from its variable to its checkpoint key.

    A graph may hold other savers, such as one that puts moving averages into the weights.
    """
    for restore in graph.ops.values():
        if restore.kind not in _RESTORES or len(restore.inputs) != 3 or restore not in run:
            continue
        keys, parts = (origin(value).constant for value in restore.inputs[1:])
        if not keys or not parts:
            continue
        for index, key in enumerate(keys.texts):
            # As in any Const, the last value stands for those that are left out.
            part = parts.texts[min(index, len(parts.texts) - 1)] if parts.texts else b""
            values = [restore.output(index)]
            for value in values:
                for user, position in value.uses:
                    if user.kind == "Identity" and len(user.inputs) == 1:
                        values.append(user.output())
                    elif user.kind in ("Assign", "AssignVariableOp") and position == 1:
                        target = origin(user.inputs[0])
                        if target.kind in VARIABLES and user in run:
                            yield target, key, part.decode(errors="replace")
