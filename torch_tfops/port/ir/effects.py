"""Which ops do something besides giving a result."""

import re

from .graph import Op, Value, origin
from .kinds import IDENTITIES, VARIABLES

CHECKS = ("Assert", "CheckNumerics")
WRITES = re.compile(
    r"Assign\w*|(Resource)?(Sparse)?Apply\w+|Scatter(Nd)?(Add|Sub|Mul|Div|Min|Max|Update)"
    r"|ResourceScatter\w+|(Resource)?StridedSliceAssign|(Resource)?CountUpTo|DestroyResourceOp"
)
_READS = (
    *IDENTITIES,
    *("IdentityN", "ResourceGather", "ResourceGatherNd", "VarIsInitializedOp", "VariableShape"),
    *("DisableCopyOnRead", "Switch", "Enter", "NoOp"),
)
# These give the variable itself, and not its value.
_ALIASES = (
    *("Identity", "RefIdentity", "Switch", "RefSwitch", "Enter", "RefEnter"),
    *("Assign", "AssignAdd", "AssignSub", "StridedSliceAssign"),
    *(f"Scatter{how}" for how in ("Add", "Sub", "Mul", "Div", "Min", "Max", "Update")),
    *(f"ScatterNd{how}" for how in ("Add", "Sub", "Min", "Max", "Update")),
)


def variable_behind(value: Value) -> Op | None:
    op = origin(value, past=_ALIASES)
    return op if op.kind in VARIABLES else None


def written_variables(op: Op) -> list[Op]:
    """The variables that an op changes, or may, as an unknown op that is given one."""
    if WRITES.fullmatch(op.kind):
        return [variable for value in op.inputs[:1] if (variable := variable_behind(value))]
    read_only = op.attr("_read_only_resource_inputs", list) or ()
    return [
        variable
        for position, value in enumerate(() if op.kind in _READS or op.frames else op.inputs)
        if (variable := variable_behind(value))
        and variable.kind == "VarHandleOp"
        and position not in read_only
    ]


def has_effect(op: Op) -> bool:
    return bool(op.kind in CHECKS or WRITES.fullmatch(op.kind) or written_variables(op))


def storage(variable: Op) -> str:
    """Nodes that share a variable agree in this."""
    return variable.attr("shared_name", str) or variable.name
