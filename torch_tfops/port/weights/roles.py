"""Renames the weights whose names mean nothing, such as ``norm/Cast_2``, after their roles.

Freezing a TF2 model names each weight after the op that read it. Stored ``state_dict``s hold the
keys that are made here, so these rules may grow only with a migration.
"""

import collections
import re
from collections.abc import Mapping, Sequence

from .._names import Namer, enclosing, natural_order, parent
from ..ir import ADDS, FUSED_BATCH_NORMS, IDENTITIES, Graph, Op, Slot, origin
from .uses import KERNEL_INPUTS, LAYER_INPUTS, uses

# Names that TensorFlow makes up: for tensors, and for scopes inside a layer that are no node's.
_MADE_UP = re.compile(r"(Const|Cast|ReadVariableOp|resource|unknown|batchnorm|einsum)(_\d+)?|\d+")
# The ops by which Keras's cells read their weights. A frozen loop no longer has them by that name.
_CELLS_READ = re.compile(r"/(Read|MatMul|BiasAdd|split)(_\d+)?$")
_IN_FUSED_NORM = ("", "gamma", "beta", "moving_mean", "moving_variance")


def layer_scope(graph: Graph, name: str, calls: str = "") -> str:
    """A node's scope, without the inner ones that are named after an op. It follows ``calls``."""
    while name and (calls + name in graph.ops or _MADE_UP.fullmatch(name.rpartition("/")[2])):
        name = parent(name, "/")
    return name


def name_by_roles(
    graph: Graph, slots: Mapping[str, Slot], weights: Sequence[Op], in_norms: Mapping[Op, str]
) -> None:
    for slot in slots.values():
        slot.key = slot.plain_key
    homes: dict[str, dict[Slot, str]] = collections.defaultdict(dict)
    cells = set()
    for op in sorted(weights, key=lambda op: (_is_sliced(op), natural_order(slots[op.name].name))):
        slot = slots[op.name]
        if (home := _home(graph, op, slot)) is not None and (role := in_norms.get(op) or _role(op)):
            homes[home][slot] = role
            if "cell" in home.rpartition(".")[2] or _is_in_loop(op):
                cells.add(home)

    # A weight moves to another scope only where that cannot change the order of the parameters.
    inside = collections.Counter(s for slot in slots.values() for s in enclosing(slot.plain_key))
    direct = collections.Counter(parent(slot.plain_key) for slot in slots.values())
    sinking = collections.Counter(
        parent(home) for home, roles in homes.items() if [s.plain_key for s in roles] == [home]
    )
    namer = Namer([*inside, *(slot.plain_key for slot in slots.values())])
    for home, roles in homes.items():
        others = [slot for slot in roles if parent(slot.plain_key) != home]
        if [slot.plain_key for slot in roles] == [home]:
            may_move = sinking[parent(home)] == direct[parent(home)]
        else:
            is_below = all(slot.plain_key != home for slot in others)
            may_move = bool(home) and is_below and inside[home] == direct[home] + len(others)
        for slot, role in _in_context(roles, home in cells).items():
            if may_move or parent(slot.plain_key) == home:
                slot.key = namer.unique(f"{home}.{role}" if home else role)


def _is_sliced(weight: Op) -> bool:
    """Of a cell's two kernels, Keras slices the recurrent one if it slices only one."""
    return any(user.kind == "StridedSlice" for user, _ in uses(weight))


def _is_in_loop(weight: Op) -> bool:
    """A lowered TF2 loop has its frame only in its names."""
    found = uses(weight, of_parts=True)
    return any(user.frame or "/while/body/" in user.name for user, _ in found)


def _home(graph: Graph, op: Op, slot: Slot) -> str | None:
    """The scope of its layer, as a key spells it. None if somebody chose the weight's name."""
    reads = [user.name for user in (op, *op.output().users) if user.kind in ("Const", *IDENTITIES)]
    if any(re.search(r"/read(/_\d+__cf__\d+)?$", name) for name in reads):
        return None
    name, calls = slot.name, op.scope
    if name == op.name.removeprefix(calls):  # Or else it ended in ReadVariableOp.
        is_operand = parent(op.name, "/") in {user.name for user, _ in uses(op)}
        if not is_operand and not _MADE_UP.fullmatch(name.rpartition("/")[2]):
            return None
    elif op.name not in (f"{calls}{name}/ReadVariableOp/resource", f"{calls}{name}/resource"):
        calls = next((user.scope for user in op.output().users), calls)
    scope = layer_scope(graph, _CELLS_READ.sub("", name) if _is_in_loop(op) else name, calls)
    return ".".join(slot.plain_key.split(".")[: scope.count("/") + 1]) if scope else ""


def _role(weight: Op) -> str | None:
    for user, position in uses(weight, of_parts=True):
        other = origin(user.inputs[position - 1])
        if position in KERNEL_INPUTS.get(user.kind, ()):
            return "depthwise_kernel" if user.kind.startswith("Depthwise") else "kernel"
        if role := LAYER_INPUTS.get(user.kind, {}).get(position):
            return role
        if user.kind in FUSED_BATCH_NORMS and position < len(_IN_FUSED_NORM):
            return _IN_FUSED_NORM[position]
        if user.kind in ("Gather", "GatherV2") and position == 0:
            return "embeddings"
        if user.kind == "Mul":
            return "alpha" if other.kind in ("Relu", "Minimum") else "gamma"
        if user.kind in (*ADDS, "BiasAdd", "Sub"):
            return "bias"
    return None


def _in_context(roles: dict[Slot, str], is_cell: bool) -> dict[Slot, str]:
    """Keras's names, which depend on what else the layer has."""
    present, names = set(roles.values()), {}
    if "depthwise_kernel" in present:
        is_separable = "kernel" in present
        names = {"kernel": "pointwise_kernel"} if is_separable else {"depthwise_kernel": "kernel"}
    elif "gamma" in present and "kernel" not in present:
        names = {"bias": "beta"}
    named = {slot: names.get(role, role) for slot, role in roles.items()}
    kernels = [slot for slot, role in named.items() if role == "kernel"]
    if len(kernels) == 2 and is_cell:
        named[kernels[1]] = "recurrent_kernel"
    return named
