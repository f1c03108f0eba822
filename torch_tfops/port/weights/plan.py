"""Which of a graph's stored tensors are weights."""

import re
from collections.abc import Collection, Iterator, Sequence

from ..ir import ADDS, FUSED_BATCH_NORMS, IDENTITIES, Op, Program, Slot, origin
from ..ir.patterns import match_batch_norm
from .decoded import decoded_arrays, is_array
from .eight_bit import code_scale, is_quantized_as_weight
from .keys import Keys
from .roles import name_by_roles
from .selection import Selector
from .uses import KERNEL_INPUTS, LAYER_INPUTS, any_in, uses

# What freezing leaves of a variable's name: TF1's, that after constant folding, and TF2's.
_FROZEN_SUFFIX = re.compile(r"/(read(/_\d+__cf__\d+)?|ReadVariableOp(_\d+)?(/resource)?)$")
_STATISTIC_NAME = re.compile(r"(moving|running)_(mean|var)")
_ROOTS = ("Sqrt", "Rsqrt")
# The inputs of each op that hold weights, whatever their history.
_WEIGHT_INPUTS = {**KERNEL_INPUTS, **LAYER_INPUTS, "BiasAdd": (1,)}
# Those that probably do, in a graph that does not show which constants were variables.
_LIKELY_WEIGHT_INPUTS: dict[str, Collection[int]] = {
    **dict.fromkeys([*ADDS, "Mul", "ConcatV2"], (0, 1)),
    **dict.fromkeys(FUSED_BATCH_NORMS, (1, 2)),
    **dict.fromkeys(["Gather", "GatherV2", "Sub"], (0,)),
}
_MOVING_INPUTS: dict[str, Collection[int]] = {
    **dict.fromkeys(FUSED_BATCH_NORMS, (3, 4)),
    "BatchNormWithGlobalNormalization": (1, 2),
}
_STATISTIC_INPUTS: dict[str, Collection[int]] = {
    **_MOVING_INPUTS,
    **{f"QuantizeAndDequantizeV{version}": (1, 2) for version in (2, 3, 4)},
    **dict.fromkeys(["Sub", "RealDiv"], (1,)),
    **dict.fromkeys(_ROOTS, (0,)),
    **dict.fromkeys(["FakeQuantWithMinMaxVars", "FakeQuantWithMinMaxVarsPerChannel"], (1, 2)),
}


def plan_slots(
    program: Program, trainable: Sequence[str] = (), frozen: Sequence[str] = ()
) -> dict[str, Slot]:
    """A slot for each variable and each constant array. Cuts do not change keys or kinds."""
    graph = program.graph
    variables = program.variables.by_node if program.variables else {}
    slots = {node: Slot(variable.name, variable.trainable) for node, variable in variables.items()}
    arrays, decoded = list(filter(is_array, graph.ops.values())), dict(decoded_arrays(graph))
    norms = filter(None, map(match_batch_norm, graph.ops.values()))
    in_norms = {vector.op: role for norm in norms for role, vector in norm.vectors.items()}
    statistics = {op for op, role in in_norms.items() if role.startswith("moving")}
    # A SavedModel with variables says what is trained. One without any holds a frozen graph.
    floats = [] if slots or program.layers else [*filter(_is_float, arrays), *decoded]
    weights = set(_guess_weights(floats)) - statistics
    keys = Keys()
    # An optimizer's ``kernel/Adam`` would make a scope of ``kernel``. For SavedModels it must go on
    # doing so, since stored state_dicts have those keys.
    names = {slot.name for slot in slots.values()} if program.is_checkpoint else set()
    for is_inner in (False, True):
        keys.assign([s for s in slots.values() if _is_inside(s.name, names) == is_inner])
    for group in (arrays, list(decoded)):
        stored = {op.name: Slot(_readable_name(op), op in weights) for op in group}
        keys.assign(stored.values())
        slots |= stored
    for op in arrays:
        if scale := code_scale(op):
            slots[op.name].code_scale, slots[op.name].trainable = scale, not variables
    for op, shape in decoded.items():
        slots[op.name].decoded_shape = shape
    for node, slot in slots.items():
        slot.is_moving = graph.ops[node] in statistics or _is_moving(graph.ops[node], slot.name)

    renamable = [op for op in floats if op in weights or _is_in_norm(op, in_norms)]
    name_by_roles(graph, slots, renamable, in_norms)
    scalars = {
        op.name: Slot(_readable_name(op), False)
        for op in graph.ops.values()
        if op.constant and op.stored_shape == [] and _is_float(op)
    }
    everything = slots | scalars

    def can_learn(node: str) -> bool:
        """Training a statistic or an epsilon ends in NaN, so a pattern passes over them."""
        op, slot = graph.ops[node], everything[node]
        is_literal = node in scalars and not _was_variable(op)
        is_fixed = slot.is_moving or _is_statistic(op) or _is_rooted(op)
        return slot.trainable or not (is_literal or is_fixed)

    selector = Selector(everything if trainable or frozen else {})
    for node in selector.select("trainable", trainable, can_learn):
        everything[node].trainable = True
    for node in selector.select("frozen", frozen, lambda _: True):
        everything[node].trainable, everything[node].is_frozen = False, True
    if chosen := {node: slot for node, slot in scalars.items() if slot.trainable}:
        keys.assign(chosen.values())
        name_by_roles(graph, slots | chosen, renamable, in_norms)  # They may be in the way.
    return slots | chosen


def _is_inside(name: str, scopes: Collection[str]) -> bool:
    return any(name[: slash.start()] in scopes for slash in re.finditer("/", name))


def _is_float(constant: Op) -> bool:
    return constant.dtype is not None and constant.dtype.is_float


def _is_in_norm(op: Op, in_norms: Collection[Op]) -> bool:
    return op in in_norms or any(user.kind in FUSED_BATCH_NORMS and at for user, at in uses(op))


def _reader(constant: Op) -> Op | None:
    """The node that read this constant while it was a variable."""
    users = constant.output().users
    return next((u for u in users if u.kind in IDENTITIES and _FROZEN_SUFFIX.search(u.name)), None)


def _readable_name(constant: Op) -> str:
    # A variable that was passed to a function has a name only inside it.
    is_argument = re.fullmatch(r"unknown(_\d+)?|\d+", constant.name)
    named = (_reader(constant) if is_argument else None) or constant
    name = named.name.removeprefix(named.scope)
    return re.sub(r"/(read(/_\d+__cf__\d+)?|ReadVariableOp(/resource)?|resource)$", "", name)


def _was_variable(constant: Op) -> bool:
    return bool(_reader(constant) or _FROZEN_SUFFIX.search(constant.name))


def _guess_weights(floats: Sequence[Op]) -> Iterator[Op]:
    were_variables = set(filter(_was_variable, floats))
    for constant in floats:
        if _is_statistic(constant):
            continue
        found = list(uses(constant))
        is_likely = not were_variables and any_in(_LIKELY_WEIGHT_INPUTS, found)
        is_sure = any_in(_WEIGHT_INPUTS, found) or is_quantized_as_weight(found)
        if constant in were_variables or is_likely or is_sure:
            yield constant


def _is_statistic(stored: Op) -> bool:
    return _is_moving(stored, stored.name) or any_in(_STATISTIC_INPUTS, uses(stored))


def _is_moving(stored: Op, name: str) -> bool:
    """Whether it is a batch norm's mean or variance. That gets an epsilon, and then a root."""
    return bool(_STATISTIC_NAME.search(name)) or any(
        position in _MOVING_INPUTS.get(user.kind, ())
        or (user.kind in ADDS and _adds_scalar(user) and _feeds_root(user))
        for user, position in uses(stored)
    )


def _is_rooted(stored: Op) -> bool:
    """Whether it goes into a sum or a maximum whose root is taken, as an epsilon does."""
    return any(user.kind in (*ADDS, "Maximum") and _feeds_root(user) for user, _ in uses(stored))


def _feeds_root(op: Op) -> bool:
    return any(user.kind in _ROOTS for user, _ in uses(op))


def _adds_scalar(add: Op) -> bool:
    return any(origin(value).stored_shape == [] for value in add.inputs[:2])
