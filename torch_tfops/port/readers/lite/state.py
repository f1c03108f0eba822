"""Variables, and the recurrent operators that keep their state in some."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch

from ..._errors import PortError
from ...ir import Op, Value
from ...ir.order import ancestors, downstream
from .builder import Builder
from .constants import is_known_type, real_values
from .grids import activation_name, grid_attributes, reinterpreted
from .layers import read_bias
from .model import FLOAT, DamagedError, Operator, Tensor, item
from .step import Step, translates

MAX_WRITES = 1_000  # Each takes a walk over the graph.
# The positions of an LSTM's inputs, for the gates i, f, c and o. A cell may lack the first.
_GATES = {
    "kernel": (1, 2, 3, 4),
    "recurrent_kernel": (5, 6, 7, 8),
    "peepholes": (9, 10, 11),
    "bias": (12, 13, 14, 15),
    "projection": (16,),
    "projection_bias": (17,),
    "gamma": (20, 21, 22, 23),
}
_STATES = {"hidden": 18, "cell": 19}


def _key(handle: Operator) -> tuple[str, str]:
    return handle.option("container") or "", handle.option("shared_name") or ""


def add_resources(builder: Builder) -> None:
    """Those that a CALL_ONCE gives a constant. Signatures share them."""
    subgraphs = builder.model.subgraphs
    calls = (each for graph in subgraphs for each in graph.operators if each.kind == "CALL_ONCE")
    first_values: dict[tuple[str, str], Tensor] = {}
    for index in dict.fromkeys(call.option("init_subgraph_index") for call in calls):
        keys = {}
        for operator in item(subgraphs, index, "subgraph").operators:
            if operator.kind == "VAR_HANDLE":
                keys[operator.outputs[0]] = _key(operator)
            elif operator.kind == "ASSIGN_VARIABLE":
                first_values[keys[operator.input()]] = operator.input(1)
    for key, tensor in first_values.items():
        if tensor.is_constant and is_known_type(tensor):
            name, read = (
                f"state/{key[1][:200].replace(':', '_')}",
                functools.partial(real_values, tensor),
            )
            value = builder.variable(name, tensor.shape, read, is_state=True, dtype=tensor.held_as)
            builder.shared[key], builder.initial_values[value.op] = value, tensor


@translates("CALL_ONCE")
def initialize(step: Step) -> list[Value]:
    return []


@translates("VAR_HANDLE")
def handle(step: Step) -> Value:
    if (key := _key(step.operator)) not in step.builder.shared:
        raise NotImplementedError("its first value is not a constant")
    return step.builder.shared[key]


def _held(step: Step, tensor: Tensor) -> Tensor:
    """A variable holds codes, which mean what those of its first value do."""
    first = step.builder.initial_values.get(step.input().op)
    if not first and tensor.is_quantized:
        raise NotImplementedError("a quantized variable that a loop is given is not implemented")
    return first or tensor


@translates("READ_VARIABLE")
def read(step: Step) -> Value:
    held = _held(step, step.result)
    value = step.builder.access(step.op("ReadVariableOp", step.input(), dtype=held.held_as))
    return reinterpreted(step, value, held, step.result)


@translates("ASSIGN_VARIABLE")
def assign(step: Step) -> list[Value]:
    held = _held(step, step.tensor(1))
    value = reinterpreted(step, step.input(1), step.tensor(1), held)
    step.builder.access(step.op("AssignVariableOp", step.input(), value, dtype=held.held_as))
    return []


def keep_writes_with_cuts(ops: Sequence[Op]) -> None:
    """Makes what uses a variable wait for its update, so that part of a model still streams."""
    writes = [op for op in ops if op.kind == "AssignVariableOp" and not op.frame]
    if len(writes) > MAX_WRITES:
        raise PortError(f"the model writes variables in over {MAX_WRITES:,} places")
    for write in writes:
        before = set(ancestors([write]))
        fed = downstream(op for op in write.inputs[0].users if op in before and op is not write)
        users = (user for op in before & fed for v in op.outputs.values() for user in v.users)
        for user in dict.fromkeys(users):
            if user not in before and not user.frame:
                user.controls.append(write)


def _joined(reads: Sequence[Callable[[], torch.Tensor]]) -> torch.Tensor:
    return torch.cat([read() for read in reads]).t()


def _gate_weights(step: Step, role: str) -> Value | None:
    """Side by side, as Keras has them."""
    places = [place for place in _GATES[role] if step.operator.optional(place)]
    if not (tensors := [t for t in map(step.tensor, places) if 0 not in t.shape]):
        return None
    if not all(tensor.is_constant for tensor in tensors):
        raise NotImplementedError("weights that are computed are not implemented")
    reads: list[Callable[[], torch.Tensor]] = []
    for place, tensor in zip(places, tensors, strict=True):
        if role == "bias" and step.tensor().is_quantized:
            reads.append(
                functools.partial(read_bias, tensor, step.tensor(), step.tensor(place - 11))
            )
        elif tensor.held_as == FLOAT:
            reads.append(functools.partial(real_values, tensor))
        else:
            raise NotImplementedError(f"a {role} of {tensor.dtype.name} is not implemented")
    rows, *columns = shape = tensors[0].shape
    if any(tensor.shape != shape for tensor in tensors) or len(columns) > 1:
        raise DamagedError(f"the gates of {step.name!r} differ in size")
    shape = [*columns, rows * len(tensors)]
    return step.parameter(role, (step.operator, role), shape, functools.partial(_joined, reads))


def _state(step: Step, role: str) -> Value:
    tensor, builder = step.tensor(_STATES[role]), step.builder
    if not tensor.is_variable or min(tensor.shape) < 0:
        raise NotImplementedError("a state that is no variable tensor is not implemented")
    if (key := (tensor, "state")) not in builder.shared:
        zeros = functools.partial(torch.zeros, tensor.shape, dtype=torch.float32, device="cpu")
        name = f"state/{step.name.replace('/', '_')}_{role}"
        builder.shared[key] = builder.variable(name, tensor.shape, zeros, is_state=True)
    return builder.shared[key]


@translates("LSTM", "UNIDIRECTIONAL_SEQUENCE_LSTM")
def lstm(step: Step) -> Value:
    step.require_reals(0, 2)
    if step.option("kernel_type") or step.option("diagonal_recurrent_tensors"):
        raise NotImplementedError("only the full kernel with whole matrices is implemented")
    if (activation := activation_name(step.operator)) not in ("NONE", "RELU", "RELU6", "TANH"):
        raise NotImplementedError(f"the activation {activation} is not implemented")
    weights = {role: value for role in _GATES if (value := _gate_weights(step, role))}
    options: dict[str, Any] = {"activation": activation.lower()}
    options |= {name: float(step.option(name)) for name in ("cell_clip", "proj_clip")}
    options["time_major"] = bool(step.option("time_major"))
    if step.tensor().is_quantized:
        if weights.keys() != {"kernel", "recurrent_kernel", "bias"} or activation != "TANH":
            raise NotImplementedError("in integers, only Keras's LSTM is implemented")
        grids = [grid_attributes(step.tensor(place)) for place in _STATES.values()]
        options["hidden_grid"] = [grids[0]["scale"], grids[0]["zero_point"]]
        options["cell_scale"] = grids[1]["scale"]
        if grids[0]["codes"].name != "int8":
            raise NotImplementedError("in integers, only eight-bit inputs are implemented")
    elif step.tensor(2).is_quantized:
        is_asymmetric = step.option("asymmetric_quantize_inputs")
        options["rounding"] = "asymmetric" if is_asymmetric else "symmetric"
    states, access = [_state(step, role) for role in _STATES], step.builder.access
    firsts = [access(step.op("ReadVariableOp", state, dtype=FLOAT)) for state in states]
    inputs = step.input(), *firsts, *weights.values()
    op = step.op("LiteLSTM", *inputs, T=FLOAT, roles=list(weights), **options)
    for index, state in enumerate(states, 1):
        access(step.op("AssignVariableOp", state, op.output(index), dtype=FLOAT))
    return op.output()
