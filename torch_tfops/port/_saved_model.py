"""What a SavedModel adds to its graph: signatures and variables."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from google.protobuf.message import DecodeError
from torch import Tensor

from ._checkpoint import Checkpoint, as_slices
from ._errors import PortError
from ._graph import VARIABLES, Graph, Operation, tensor_name
from ._protos import VariableDef


def choose_graph(saved_model: Any) -> Any:
    """The one that is tagged for serving."""
    return min(
        saved_model.meta_graphs,
        key=lambda meta: ("serve" not in meta.meta_info_def.tags, len(meta.meta_info_def.tags)),
    )


def natural_order(name: str) -> list[str]:
    """A sort key that puts ``output_2`` before ``output_10``."""
    return [part.zfill(12) if part.isdigit() else part for part in re.split(r"(\d+)", name)]


def signature_names(meta: Any) -> list[str]:
    return sorted(name for name in meta.signature_def if not name.startswith("__saved_model"))


def signature_tensors(meta: Any, name: str | None) -> tuple[dict[str, str], dict[str, str]] | None:
    """The tensor for each input and each output. None if no signature is the obvious one."""
    names = signature_names(meta)
    if name is None:
        name = "serving_default" if len(names) != 1 else names[0]
        if name not in names:
            return None
    if name not in names:
        raise PortError(f"the model has no signature {name!r}; it has {names}")
    signature = meta.signature_def[name]
    if not all(i.name for side in (signature.inputs, signature.outputs) for i in side.values()):
        raise PortError(f"signature {name!r} has a sparse or ragged tensor, which is not supported")
    inputs, outputs = (
        {key: tensor_name(side[key].name) for key in sorted(side, key=natural_order)}
        for side in (signature.inputs, signature.outputs)
    )
    return inputs, outputs


class Variable(NamedTuple):
    name: str
    trainable: bool
    key: bytes  # In the checkpoint.
    part: tuple[slice, ...]  # Of the saved tensor, for a partitioned variable.


class Variables:
    """The saved variables, by the name of their node."""

    def __init__(self, meta: Any, graph: Graph, folder: Path) -> None:
        self._folder = folder
        self._checkpoint: Checkpoint | None = None
        self._objects = meta.object_graph_def.nodes
        self._children: dict[int, dict[str, int]] = {}
        trainable = _trainable_collection(meta)
        # Freezing a Keras layer changes the model's lists, and not its variables' own flags.
        lists = {name: {*self._children_of(i).values()} for name, i in self._children_of(0).items()}
        listed = lists.get("variables", set()) | lists.get("non_trainable_variables", set())
        frozen = listed - lists.get("trainable_variables", listed)
        self.by_node: dict[str, Variable] = {}
        for node, key, part in _restored(graph):
            name, trains = node.name, f"{node.name}:0" in trainable
            if index := self._find_object(key):
                saved = self._objects[index].variable
                name, trains = saved.name or name, saved.trainable and index not in frozen
            self.by_node[node.name] = Variable(name, trains, key, _parse_part(part))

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

    def read(self, variable: Variable) -> Tensor:
        self._checkpoint = self._checkpoint or Checkpoint(self._folder / "variables" / "variables")
        value = self._checkpoint.read(variable.key)
        return value[variable.part].clone() if variable.part else value


def _parse_part(text: str) -> tuple[slice, ...]:
    """As in "6 4 0,3:-": the whole shape, and then each axis's start and length."""
    extents = re.findall(r"(\d+),(\d+)|-", text)
    return as_slices([(int(start or 0), int(length or -1)) for start, length in extents])


def _trainable_collection(meta: Any) -> set[str]:
    listed = meta.collection_def["trainable_variables"]
    try:
        names = {VariableDef.FromString(data).variable_name for data in listed.bytes_list.value}
    except DecodeError:
        raise PortError("the list of trainable variables is corrupt") from None
    return names | set(listed.node_list.value)


def _restored(graph: Graph) -> Iterator[tuple[Operation, bytes, str]]:
    """Follows each of the saver's assignments from its variable to its checkpoint key."""
    for restore in graph.operations.values():
        if restore.op != "RestoreV2" or len(restore.inputs) != 3:
            continue
        lists = [graph.origin(tensor) for tensor in restore.inputs[1:]]
        if any(constant.op != "Const" for constant in lists):
            continue
        keys, parts = (constant.attrs["value"].tensor.string_val for constant in lists)
        for index, key in enumerate(keys):
            # As in any Const, the last value stands for those that are left out.
            part = parts[min(index, len(parts) - 1)].decode(errors="replace") if parts else ""
            tensors = [f"{restore.name}:{index}"]
            for tensor in tensors:
                for user, position in graph.consumers.get(tensor, ()):
                    if user.op == "Identity" and len(user.inputs) == 1:
                        tensors.append(tensor_name(user.name))
                    elif user.op in ("Assign", "AssignVariableOp") and position == 1:
                        target = graph.origin(user.inputs[0])
                        if target.op in VARIABLES:
                            yield target, key, part
