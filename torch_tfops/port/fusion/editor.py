"""Finds calls that follow each other in a graph, and replaces them with one."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from torch import fx

from .. import runtime

_CHANGE_STATE = runtime.assign, runtime.assign_rows, runtime.assign_slice
_RUN_BODIES = runtime.if_else, runtime.case, runtime.while_loop


def is_call(node: Any, *functions: Any) -> bool:
    return isinstance(node, fx.Node) and node.op == "call_function" and node.target in functions


class Editor:
    def __init__(self, graph: fx.Graph) -> None:
        self.graph = graph
        # Fused calls run where the last of them was, so none may move past a change of state.
        self._stretch: dict[fx.Node, int] = {}
        changes = 0
        for node in self.graph.nodes:
            changes += is_call(node, *_CHANGE_STATE, *_RUN_BODIES)
            self._stretch[node] = changes

    def __contains__(self, node: fx.Node) -> bool:
        return node in self._stretch

    def only_user(self, node: Any) -> fx.Node | None:
        """The one node that uses it, if the two may be fused."""
        if not isinstance(node, fx.Node) or len(node.users) != 1:
            return None
        (user,) = node.users
        return user if self._stretch[user] == self._stretch[node] else None

    def followers(self, node: fx.Node | None) -> Iterator[fx.Node | None]:
        """Each one's only user in turn, and then None for ever."""
        while True:
            yield (node := self.only_user(node))

    def replace(self, nodes: Sequence[fx.Node], function: Callable[..., Any], *args: Any) -> None:
        """``nodes`` are in order, and only the last is used by any other."""
        with self.graph.inserting_after(nodes[-1]):
            fused = self.graph.call_function(function, args)
        nodes[-1].replace_all_uses_with(fused, propagate_meta=True)
        self._stretch[fused] = self._stretch[nodes[-1]]
        for node in reversed(nodes):
            self.graph.erase_node(node)
            del self._stretch[node]
