"""Finds the tensor that a layer's or a scope's name stands for: its output."""

import collections
import contextlib
import functools
from collections.abc import Collection, Iterable

from ._build import Conversion
from ._errors import PortError
from ._names import common_start, enclosing, parent
from ._opened import FindLayer, OpenedModel
from .ir import Layer, Op, Value
from .ir.order import downstream
from .weights import plan_slots
from .weights.roles import layer_scope
from .weights.uses import uses


def layer_finder() -> FindLayer:
    """For one model, whose layers it looks for once, and only if asked."""
    names_in = functools.cache(_Names)
    return lambda opened, name: _find(names_in(opened), name)


def _find(names: "_Names", name: str) -> Value | None:
    """Dots and slashes are alike, and the scopes around a name may be left out."""
    path = name.replace("/", ".").strip(".")
    if found := _matching(name, path, names.layers):
        return _only(name, names.layers[found])
    # A SavedModel's ops may be in scopes that are numbered otherwise than its layers.
    if (found := _matching(name, path, names.weights)) and (scope := names.scope_of(found)):
        return _only(name, names.leaving(scope))
    found = _matching(name, path, names.scopes)
    return _only(name, names.leaving(names.scopes[found])) if found else None


def _matching(name: str, path: str, known: Collection[str]) -> str | None:
    found = [path] if path in known else [other for other in known if other.endswith(f".{path}")]
    outermost = min((other.count(".") for other in found), default=0)
    if len(found := [other for other in found if other.count(".") == outermost]) > 1:
        raise PortError(f"{name!r} could be any of {sorted(found)[:5]}: give the whole name")
    return found[0] if found and path else None


def _only(name: str, values: Iterable[Value]) -> Value:
    found = list(values)
    if len(found) != 1:
        listed = [value.name for value in found][:12]
        raise PortError(
            f"{name!r} has {len(found)} outputs, {listed}: name the tensor that you mean"
        )
    return found[0]


class _Names:
    def __init__(self, opened: OpenedModel) -> None:
        self._graph = graph = opened.graph
        self.layers: dict[str, list[Value]] = collections.defaultdict(list)
        slots, self._ops = plan_slots(opened.program), set(graph.ops.values())
        with contextlib.suppress(PortError):  # A model that needs cuts still has its scopes.
            whole = opened.recut(None, None)
            self._ops = set(whole.needed())
            if not (conversion := Conversion(whole, slots, fill=False)).problems:
                conversion.rewrite()
                for op in conversion.region.walk():
                    if isinstance(op.lowered, Layer) and op.output().name:
                        self.layers[op.lowered.path].append(graph.value(op.output().name))
        self._fed = downstream(op for op in graph.ops.values() if op.kind == "Placeholder")
        self.weights: dict[str, list[Op]] = collections.defaultdict(list)
        for node, slot in slots.items():
            for scope in enclosing(slot.key):
                self.weights[scope].append(graph.ops[node])
        scopes = {scope for op in self._ops for scope in enclosing(op.name, "/")}
        self.scopes = {scope.replace("/", "."): scope for scope in scopes}

    def scope_of(self, path: str) -> str | None:
        """That of the ops which use the weights under a path, if it has much the same name."""
        users = [user for op in self.weights[path] for user, _ in uses(op) if user in self._ops]
        names = (parent(user.name, "/").split("/") for user in users)
        scope = layer_scope(self._graph, "/".join(common_start(names)))
        return scope if scope.rpartition("/")[2].startswith(path.rpartition(".")[2]) else None

    def leaving(self, scope: str) -> Iterable[Value]:
        for op in self._graph.ops.values():
            if op.name.startswith(f"{scope}/") and op in self._ops and op in self._fed:
                for value in op.outputs.values() if op.kind != "Assert" else ():
                    users = [user for user in value.users if user in self._ops]
                    is_end = not value.index and not any(v.uses for v in op.outputs.values())
                    if is_end or any(not user.name.startswith(f"{scope}/") for user in users):
                        yield value
