"""The ops that stand for a layer, a module or a function which the file names."""

from typing import Any

from torch.fx.node import map_aggregate

from ..ir.declared import DECLARED, DeclaredCall, DeclaredModule, Operand, declaration
from .node import Node, converter

MODULE = "declared_module"  # In an fx node's meta: the module that `assemble` is to make for it.


def _stand_in(*tensors: Any) -> Any:
    raise AssertionError("a declared layer runs only once it has been given its weights")


def _call(node: Node, call: DeclaredCall, /, *args: Any, **keywords: Any) -> Any:
    mode = {"training": node.recorder.attribute("training")} if call.follows_mode else {}
    return node.call(call.function, *args, **keywords, **mode)


@converter(DECLARED, ignored=["data_format"])
def declared(node: Node) -> Any:
    what, recorder = declaration(node.operation), node.recorder
    assert what
    args, keywords = map_aggregate(
        (tuple(what.args), dict(what.keywords)),
        lambda leaf: node.tensor(leaf.index) if isinstance(leaf, Operand) else leaf,
    )
    if isinstance(what, DeclaredCall):
        result = _call(node, what, *args, **keywords)
    elif isinstance(what, DeclaredModule) and not what.roles:
        if what.through:
            module = recorder.attribute(recorder.relative(what.path))
            result = _call(node, what.through, module, *args, **keywords, **what.through.keywords)
        else:
            result = recorder.create("call_module", recorder.module(what.path), *args, **keywords)
        result.node.meta[MODULE] = what
    else:  # The first conversion only reads the weights.
        result = node.call(_stand_in, *node.tensors())
    return result if what.results is None else node.several(result, what.results)
