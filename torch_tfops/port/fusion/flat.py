"""A copy of a model's graph, with each block's graph in place of the call to it."""

from collections.abc import Callable, Sequence
from typing import Any

from torch import fx
from torch.nn import Module

from ..._internals import is_unhooked, submodule_at
from .editor import Editor

Path = tuple[str, ...]


def copied_forward(module: Module | None) -> Any:
    return type(module).forward if module is not None and is_unhooked(module) else None


def _path(target: Any) -> Path:
    return tuple(target.split("."))


class FlatGraph(Editor):
    def __init__(self, model: fx.GraphModule, block_type: type[fx.GraphModule]) -> None:
        self._model, self._block_type = model, block_type
        self.graph = fx.Graph()
        self.blocks: dict[Path, Any] = {}
        self.itself = self.graph.placeholder("_model")
        arguments = [self.graph.node_copy(n) for n in model.graph.find_nodes(op="placeholder")]
        self.graph.output(self._copy(model.graph, "", arguments))
        super().__init__(self.graph)

    def _copy(self, graph: fx.Graph, prefix: str, arguments: Sequence[Any]) -> Any:
        values = dict(zip(graph.find_nodes(op="placeholder"), arguments, strict=True))
        for node in graph.nodes:
            if node.op == "output":
                return fx.map_arg(node.args[0], values.__getitem__)
            if node.op == "placeholder":
                continue
            target = prefix + node.target if node.op in ("call_module", "get_attr") else node.target
            args, kwargs = fx.map_arg((node.args, node.kwargs), values.__getitem__)
            if node.op == "call_module" and not kwargs and (inner := self._graph_of(target)):
                values[node] = self._copy(inner, f"{target}.", args)
            else:
                values[node] = self.graph.create_node(node.op, target, args, kwargs)

    def _graph_of(self, target: str) -> fx.Graph | None:
        block = submodule_at(self._model, _path(target))
        if not isinstance(block, self._block_type):
            return None
        self.blocks[_path(target)] = forward = copied_forward(block)
        return forward and block.graph

    def layer(self, target: Any, is_kind: Callable[[Module], bool]) -> tuple[Path, Any] | None:
        layer = submodule_at(self._model, _path(target))
        return (_path(target), layer) if isinstance(layer, Module) and is_kind(layer) else None

    def called_layer(self, node: Any, is_kind: Callable[[Module], bool]) -> tuple[Path, Any] | None:
        is_plain = node and node.op == "call_module" and len(node.args) == 1 and not node.kwargs
        return self.layer(node.target, is_kind) if is_plain else None
