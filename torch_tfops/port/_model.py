"""The module that `load` returns."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import fx


@dataclass(frozen=True)
class _Result:
    """Stands for an earlier node in a pickle."""

    name: str


class Model(fx.GraphModule):
    """A ported model. ``input_names`` and ``output_names`` say what it takes and returns."""

    input_names: list[str]
    output_names: list[str]

    def __init__(self) -> None:
        super().__init__(torch.nn.Module(), fx.Graph(), "Model")

    def __reduce__(self) -> tuple[Any, ...]:
        # GraphModule would trace its code again, which checks on tensors do not allow, and would
        # forget which buffers are not persistent.
        steps = [
            (n.op, n.target, *fx.map_arg((n.args, n.kwargs), _stand_in), n.name)
            for n in self.graph.nodes
        ]
        rebuilt = vars(Model()).keys() - vars(torch.nn.Module()).keys() | {"_compiled_call_impl"}
        return _rebuild, (steps,), {k: v for k, v in vars(self).items() if k not in rebuilt}

    __copy__ = __deepcopy__ = None  # type: ignore[assignment]  # So that they use __reduce__.


def _stand_in(node: fx.Node) -> Any:
    return _Result(node.name)


def _rebuild(steps: list[Any]) -> Model:
    graph = fx.Graph()
    nodes: dict[str, Any] = {}
    for op, target, *arguments, name in steps:
        args, kwargs = fx.node.map_aggregate(
            arguments, lambda a: nodes[a.name] if isinstance(a, _Result) else a
        )
        nodes[name] = graph.create_node(op, target, args, kwargs, name)
    model = Model()
    model.graph = graph
    return model
