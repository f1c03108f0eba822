"""Finds the outputs of a model whose file does not name them."""

import re

from ._names import natural_order
from ._training_ends import is_for_training, predictions
from .ir import VARIABLES, DType, Op, Program, origin
from .ir.order import downstream, ordered

_NEVER_OUTPUTS = ("Const", "Placeholder", "NoOp", "Assert", *VARIABLES)


def _is_leftover(op: Op) -> bool:
    """TF1 writes both sides of a Switch, and an Exit for each variable, whether wanted or not."""
    if op.kind == "Exit" and op.inputs and (switch := op.inputs[0].op).inputs:
        return any(map(_is_used, switch.inputs[-1].users))
    return op.kind == "Identity" and origin(op.output()).kind in ("Switch", "RefSwitch", "_SwitchN")


def _is_used(switch: Op) -> bool:
    return any(user.output().uses for user in switch.output().users)


def loose_ends(program: Program) -> list[str]:
    """The tensors that nothing uses, leaving out those that do not depend on an input."""
    placeholders = [op for op in program.graph.ops.values() if op.kind == "Placeholder"]
    data = [op for op in placeholders if op.dtype != DType("string")]
    if program.variables and is_for_training(data):
        return predictions(program.graph, data)
    top_level = [op for op in program.graph.ops.values() if not op.scope]
    waited_for = {control for op in program.graph.ops.values() for control in op.controls}
    ends = [
        op
        for op in program.graph.ops.values()
        if not op.scope
        and not any(value.uses for value in op.outputs.values())
        and op not in waited_for
        and op.kind not in _NEVER_OUTPUTS
        and not _is_leftover(op)
    ]
    if not ends:  # Then there is probably a cycle to report.
        ordered((op.output() for op in top_level), (), lambda *_: False)
    if program.variables:  # Its saver and initializers are no part of the model.
        fed = downstream(data)
        ends = [end for end in ends if end in fed]
    fed = downstream(placeholders)
    names = [end.name for end in [end for end in ends if end in fed] or ends]
    # Freezing a tf.function numbers its results, and then shuffles them.
    numbered = all(re.fullmatch(r"Identity(_\d+)?", name) for name in names)
    return sorted(names, key=natural_order) if numbered else names
