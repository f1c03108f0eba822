"""What a file declares to be layers and calls takes the form that the other passes give theirs."""

import dataclasses
from typing import Any

from .._errors import PortError
from ..ir import Call, Layer, Region, Stored
from ..ir.declared import (
    DeclaredCall,
    DeclaredLayer,
    DeclaredModule,
    Operand,
    declaration,
    declaring,
)
from .context import Context


def lower_declared(region: Region, context: Context) -> None:
    for op in region.ops:
        if not (declared := declaration(op)):
            continue
        count = len(op.inputs) - len(declared.roles)
        inputs, held = op.inputs[:count], [value.stored for value in op.inputs[count:]]
        weights = {role: w for role, w in zip(declared.roles, held, strict=True) if w}
        if len(weights) < len(held):
            raise PortError(f"a weight of {op.name!r} cannot be an input")
        if isinstance(declared, DeclaredLayer):
            arguments = dict(declared.keywords)
            if declared.name == "BatchNormalization":
                arguments |= _batch_norm_mode(weights, context)
            op.lower(Layer(declared.name, arguments, weights), inputs)
        elif isinstance(declared, DeclaredModule):
            for role, stored in weights.items():
                assert stored.slot
                stored.slot.key = f"{declared.path}.{role}"
            holding = dataclasses.replace(declared, roles=(), weights=weights)
            op.attrs = {**op.attrs, **declaring(holding)}
            op.set_inputs(inputs)
        elif isinstance(declared, DeclaredCall) and _is_plain(declared, count):
            op.lower(Call(declared.function, declared.keywords, declared.follows_mode), inputs)


def _is_plain(call: DeclaredCall, count: int) -> bool:
    return call.results is None and list(call.args) == list(map(Operand, range(count)))


def _batch_norm_mode(weights: dict[str, Stored], context: Context) -> dict[str, Any]:
    """What ``frozen=`` and ``train_batch_norm=`` change of what the file says."""
    mean = weights.get("moving_mean")
    if mean and mean.slot and (mean.slot.is_frozen or mean.slot.trainable):
        return {"statistics": "moving"}
    if mean and context.batch_norm_momentum is not None:
        return {"statistics": None, "momentum": context.batch_norm_momentum}
    return {}
