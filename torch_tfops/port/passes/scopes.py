"""Gives each layer its place in the model, and makes a layer of any other scope with weights.

Keys are settled beforehand. A layer that has a scope's weights to itself is that scope. Any other
goes inside the scope of its kernel, and borrows its weights from where their keys put them.
"""

import collections
import inspect
from collections.abc import Iterable, Iterator, Mapping

from ... import nn
from .._names import RESERVED_AT_TOP, Namer, common_start, enclosing, identifier, parent, snake_case
from ..ir import Call, Layer, Op, Region, Slot, Stored
from ..ir.codes import codes_dtype
from ..ir.flags import FLAG
from ..ir.state import touches_state
from .context import Context

_SHORT_NAMES = {"BatchNormalization": "batch_norm", "PReLU": "prelu"}


def slots_of(op: Op) -> Iterator[Slot]:
    """The weights that an op uses itself."""
    held: Iterable[object] = ()
    if op.lowered:
        held = (
            op.lowered.arguments if isinstance(op.lowered, Call) else op.lowered.weights
        ).values()
    for stored in (*held, *(value.stored for value in op.inputs)):
        if isinstance(stored, Stored) and stored.slot:
            yield stored.slot


def name_layers(region: Region, context: Context) -> None:
    inside = collections.Counter(scope for slot in context.slots for scope in enclosing(slot.key))
    calls = _shared_layers(region)
    homes = collections.Counter(_home(layer) for layer in calls)
    for layer in calls:
        if (home := _home(layer)) and homes[home] == 1 and _can_hold(layer, home, inside[home]):
            layer.path = home
        if "go_backwards" in layer.arguments and homes[home] == 1:
            layer.path = _around_cell(layer, inside) or layer.path
    owned = {parent(key) for layer in calls if layer.path for key in _keys(layer).values()}

    namer = Namer([*inside, *(slot.key for slot in context.slots)])
    scopes = {layer: context.scope_of(ops[0]) for layer, ops in calls.items()}
    counts = collections.Counter(scopes.values())
    for layer, scope in scopes.items():
        if not layer.path:
            is_alone = counts[scope] == len(calls[layer]) == 1
            home, name = _home(layer), _borrowers_name(layer, scope if is_alone else "")
            layer.path = namer.unique(f"{home}.{name}" if home else name)
    _outline_scopes(region, context, owned)


def _around_cell(layer: Layer, inside: Mapping[str, int]) -> str:
    """A recurrent layer's weights are in a scope for its cell, which it is to hold as a child."""
    keys = _keys(layer).values()
    cell = ".".join(common_start(key.split(".")[:-1] for key in keys))
    for path in (parent(cell), cell) if "cell" in cell.rpartition(".")[2] else ():
        if path and inside[path] == len(keys) and all(parent(key) != path for key in keys):
            return path
    return ""


def _borrowers_name(layer: Layer, scope: str) -> str:
    """That of its ops' scope, or its kernel's, as in ``pointwise_kernel``, or else its class's."""
    home, _, kernel = next(iter(_keys(layer).values())).rpartition(".")
    name = identifier(scope.rpartition("/")[2], RESERVED_AT_TOP)
    if scope and name != home.rpartition(".")[2]:
        return name
    if kernel.endswith(("_kernel", "_weights")):
        return identifier(kernel.rpartition("_")[0], RESERVED_AT_TOP)
    return _SHORT_NAMES.get(layer.kind) or snake_case(layer.kind)


def _shared_layers(region: Region) -> dict[Layer, list[Op]]:
    """Ops that do the same with the same weights call one layer."""
    first: dict[object, Layer] = {}
    calls = collections.defaultdict(list)
    for op in region.ops:
        if isinstance(layer := op.lowered, Layer):
            key = layer.kind, repr(layer.arguments), *layer.weights.items()
            op.lowered = first.setdefault(key, layer)
            calls[op.lowered].append(op)
    return calls


def _keys(layer: Layer) -> dict[str, str]:
    return {role: stored.slot.key for role, stored in layer.weights.items() if stored.slot}


def _home(layer: Layer) -> str:
    return parent(next(iter(_keys(layer).values())))


def _can_hold(layer: Layer, home: str, count: int) -> bool:
    """Whether the scope has only this layer's weights, under names that its class leaves free."""
    cls, keys = getattr(nn, layer.kind), _keys(layer)
    taken = {*inspect.signature(cls).parameters, *keys, "gamma", "beta"}
    names = {role: key.removeprefix(f"{home}.") for role, key in keys.items()}
    return len(set(keys.values())) == len(keys) == count and all(
        parent(keys[role]) == home and (name == role or not (name in taken or hasattr(cls, name)))
        for role, name in names.items()
    )


def _outline_scopes(region: Region, context: Context, owned: set[str]) -> None:
    users: dict[str, list[Op]] = collections.defaultdict(list)
    for op in region.ops:
        for home in dict.fromkeys(parent(slot.key) for slot in slots_of(op)):
            users[home].append(op)
    places = {op: place for place, op in enumerate(region.ops)}
    tried, moved = set[tuple[str, int]](), set[Op]()
    for home in sorted(users.keys() - owned - {""}, key=lambda home: (-home.count("."), home)):
        scope = "/".join(common_start(context.scope_of(op).split("/") for op in users[home]))
        is_call = any(f"{scope}/" == op.scope for op in users[home])
        # Sibling scopes whose ops are mixed would all fail, each after a walk over all of them.
        attempt = scope, home.count(".")
        if not scope or is_call or attempt in tried or not moved.isdisjoint(users[home]):
            continue
        tried.add(attempt)
        if ops := _closed_scope(users[home], f"{scope}/", f"{home}."):
            ops.sort(key=places.__getitem__)
            if block := _outline(ops, home):
                moved.update(ops)
                places[block] = places[ops[-1]]
    region.ops = sorted((op for op in places if op not in moved), key=places.__getitem__)


def _closed_scope(seeds: list[Op], scope: str, home: str) -> list[Op] | None:
    """All the ops of a scope that are joined to these, if they use no weights from elsewhere."""
    ops, seen = list(seeds), set(seeds)
    for op in ops:
        paths = [op.lowered.path] if isinstance(op.lowered, Layer) else []
        if not all(path.startswith(home) for path in (*paths, *(s.key for s in slots_of(op)))):
            return None
        producers = [value.op for value in op.inputs if not value.stored]
        for other in (*producers, *(user for value in op.outputs.values() for user in value.users)):
            if other.name.startswith(scope) and other not in seen and other.kind != "Placeholder":
                seen.add(other)
                ops.append(other)
    return ops


def _outline(ops: list[Op], path: str) -> Op | None:
    """Moves ops into a region of their own, if they take tensors and give just the last one's."""
    inside = set(ops)
    given = list(
        dict.fromkeys(v for op in ops for v in op.inputs if not v.stored and v.op not in inside)
    )
    leaving = [v for op in ops for v in op.outputs.values() if not inside.issuperset(v.users)]
    if not given or [value.op for value in leaving] != ops[-1:]:
        return None
    frame, tensors = ops[0].frame, (value for value in given if FLAG not in value.op.attrs)
    # Codes would cross as integers, and lose their gradient.
    if any(value.is_sizes or codes_dtype(value) for value in (*tensors, *leaving)):
        return None
    if any(op.frames or op.frame is not frame or touches_state(op) for op in ops):
        return None
    arguments = {
        v: Op(v.name, "Placeholder", {FLAG: True} if v.is_sizes else {}).output() for v in given
    }
    for op in ops:
        op.frame = None
        op.set_inputs(arguments.get(value, value) for value in op.inputs)
    (result,), layer = leaving, Layer("Block", path=path)
    block = Op(result.op.name, "Layer", scope=result.op.scope, frame=frame)
    block.lower(layer, given)
    block.output().shape, block.output().alias = result.shape, result.name
    for user, position in [use for use in result.uses if use[0] not in inside]:
        user.set_inputs(block.output() if i == position else v for i, v in enumerate(user.inputs))
    layer.body = Region(list(arguments.values()), ops, [result])
    return block
