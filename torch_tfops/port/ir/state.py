"""Variables that change as the model runs."""

import torch

from .control import frame_of_input
from .effects import WRITES, storage, variable_behind, written_variables
from .graph import Call, Op, Region, Value

_READ = Call(torch.clone, {})  # A copy, since the variable may change while its value is in use.


def touches_state(op: Op) -> bool:
    return op.lowered is _READ or bool(WRITES.fullmatch(op.kind))


def make_reads_explicit(region: Region) -> list[Op]:
    """Leaves only reads and writes as the users of each variable that is written. Gives those.

    In TF1 a variable's tensor is its memory, so an op sees the value that it has when it runs.
    """
    written = {storage(variable) for op in region.ops for variable in written_variables(op)}
    if not written:
        return []
    aliases: dict[Value, Op] = {}
    for op in region.ops:
        variable = variable_behind(op.output())
        if variable and storage(variable) in written:
            aliases[op.output()] = variable

    ops = []
    for op in (*region.ops, region.end):
        inputs = list(op.inputs)
        for position, value in enumerate(inputs):
            if variable := aliases.get(value):
                inputs[position] = variable.output()
                is_direct = (
                    op.output() in aliases or op.kind == "ReadVariableOp" or touches_state(op)
                )
                if position or not is_direct:
                    ops.append(read := Op(value.op.name, "", frame=frame_of_input(op, position)))
                    read.lower(_READ, [variable.output()])
                    inputs[position], read.output().alias = read.output(), ""
        op.set_inputs(inputs)
        if op.kind == "ReadVariableOp" and inputs and inputs[0] in aliases:
            op.lower(_READ, inputs)
        ops.append(op)
    region.ops = ops[:-1]
    return list(dict.fromkeys(aliases.values()))
