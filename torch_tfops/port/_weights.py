"""Which of a graph's stored tensors are weights, and what they are called in the module."""

import fnmatch
import keyword
import re
from collections.abc import Collection, Iterable, Iterator, Sequence

import torch

from . import _protos
from ._errors import PortError
from ._graph import IDENTITIES, Graph, Operation, tensor_name
from ._opened import OpenedModel
from ._patterns import ADDS, constant_shape, match_batch_norm
from ._values import Slot, is_sizes

_MAX_SCOPES = 16
_RESERVED = {*dir(torch.fx.GraphModule(torch.nn.Module(), torch.fx.Graph())), "constants", "floats"}

# What freezing leaves of a variable's name: TF1's, that after constant folding, and TF2's.
_FROZEN_SUFFIX = re.compile(r"/(read(/_\d+__cf__\d+)?|ReadVariableOp(_\d+)?(/resource)?)$")
_STATISTIC_NAME = re.compile(r"(moving|running)_(mean|var)")
_HANDED_ON = (
    *IDENTITIES,
    *("Cast", "Neg", "Reshape", "Squeeze", "ExpandDims", "Transpose", "Tile", "BroadcastTo"),
    *("FakeQuantWithMinMaxVars", "FakeQuantWithMinMaxVarsPerChannel", "FakeQuantWithMinMaxArgs"),
)
_BATCH_NORMS = ("FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3")
# The inputs of each op that hold weights, whatever their history.
_WEIGHT_INPUTS: dict[str, Collection[int]] = {
    **dict.fromkeys(["Conv2D", "DepthwiseConv2dNative", "Conv2DBackpropInput", "BiasAdd"], (1,)),
    **dict.fromkeys(["MatMul", "BatchMatMul", "BatchMatMulV2", "BatchMatMulV3", "Einsum"], (0, 1)),
    "FusedResizeAndPadConv2D": (3,),
    "FusedPadConv2D": (2,),
}
# Those that probably do, in a graph that does not show which constants were variables.
_LIKELY_WEIGHT_INPUTS: dict[str, Collection[int]] = {
    **dict.fromkeys([*ADDS, "Mul", "ConcatV2"], (0, 1)),
    **dict.fromkeys(_BATCH_NORMS, (1, 2)),
    **dict.fromkeys(["Gather", "GatherV2", "Sub"], (0,)),
}
_STATISTIC_INPUTS: dict[str, Collection[int]] = {
    **dict.fromkeys(_BATCH_NORMS, (3, 4)),
    **dict.fromkeys(["Sub", "RealDiv"], (1,)),
    **dict.fromkeys(["Sqrt", "Rsqrt"], (0,)),
    "FakeQuantWithMinMaxVarsPerChannel": (1, 2),
}


def identifier(name: str, taken: Collection[str]) -> str:
    """A Python name that is as close to ``name`` as is safe."""
    name = re.sub(r"\W", "_", name[:200], flags=re.ASCII).lstrip("_") or "unnamed"
    name = f"_{name}" if name[0].isdigit() else name
    return f"{name}_" if keyword.iskeyword(name) or name in taken else name


class Namer:
    """Hands out names that differ, numbering the repeats."""

    def __init__(self) -> None:
        self._counts: dict[str, int] = {}

    def unique(self, name: str) -> str:
        candidate = name
        while candidate in self._counts:
            self._counts[name] += 1
            candidate = f"{name}_{self._counts[name]}"
        self._counts[candidate] = 0
        return candidate


def plan_slots(
    model: OpenedModel, trainable: Sequence[str], frozen: Sequence[str]
) -> dict[str, Slot]:
    """A slot for each variable and each constant array. Cuts do not change keys or kinds."""
    graph, slots = model.graph, {}
    for node, variable in model.variables.by_node.items() if model.variables else ():
        slots[node] = Slot(variable.name, variable.trainable)
    constants = [o for o in graph.operations.values() if o.op == "Const" and _dtype(o)]
    arrays = [constant for constant in constants if _is_array(constant)]
    # A SavedModel with variables says what is trained. One without any holds a frozen graph.
    weights = set() if slots else set(_guess_weights(graph, arrays))
    keys = _Keys()
    keys.assign(slots.values())
    stored = {c.name: Slot(_readable_name(graph, c), c in weights) for c in arrays}
    keys.assign(stored.values())
    slots |= stored

    scalars = {
        c.name: Slot(_readable_name(graph, c), False)
        for c in constants
        if constant_shape(c) == [] and _is_float(c)
    }
    everything = slots | scalars
    for pattern in trainable:
        for node in _matching("trainable", pattern, everything):
            everything[node].trainable = True
    for pattern in frozen:
        for node in _matching("frozen", pattern, everything):
            everything[node].trainable = False
    chosen = {node: slot for node, slot in scalars.items() if slot.trainable}
    keys.assign(chosen.values())
    return slots | chosen


def _dtype(constant: Operation) -> torch.dtype | None:
    return _protos.dtype_of(constant.attrs["value"].tensor.dtype)


def _is_float(constant: Operation) -> bool:
    return (dtype := _dtype(constant)) is not None and dtype.is_floating_point


def _is_array(constant: Operation) -> bool:
    shape = constant_shape(constant) or []
    return bool(shape) and all(shape) and not is_sizes(_dtype(constant), shape)


def _reader(graph: Graph, constant: Operation) -> Operation | None:
    """The node that read this constant while it was a variable."""
    users = (user for user, _ in graph.consumers.get(f"{constant.name}:0", ()))
    return next((u for u in users if u.op in IDENTITIES and _FROZEN_SUFFIX.search(u.name)), None)


def _readable_name(graph: Graph, constant: Operation) -> str:
    # A variable that was passed to a function has a name only inside it.
    is_argument = re.fullmatch(r"unknown(_\d+)?|\d+", constant.name)
    named = (_reader(graph, constant) if is_argument else None) or constant
    name = named.name.removeprefix(named.scope)
    return re.sub(r"/(read(/_\d+__cf__\d+)?|ReadVariableOp(/resource)?|resource)$", "", name)


def _uses(graph: Graph, constant: Operation) -> Iterator[tuple[Operation, int]]:
    tensors = [f"{constant.name}:0"]
    for tensor in tensors:
        for user, position in graph.consumers.get(tensor, ()):
            if user.op in _HANDED_ON and position == 0:
                tensors.append(tensor_name(user.name))
            else:
                yield user, position


def _guess_weights(graph: Graph, arrays: Sequence[Operation]) -> Iterator[Operation]:
    floats = [constant for constant in arrays if _is_float(constant)]
    were_variables = {c for c in floats if _reader(graph, c) or _FROZEN_SUFFIX.search(c.name)}
    norms = filter(None, (match_batch_norm(graph, o) for o in graph.operations.values()))
    statistics = {vector.stored for norm in norms for vector in (norm.mean, norm.variance)}
    for constant in floats:
        uses = list(_uses(graph, constant))
        # A variance has an epsilon added before its root is taken.
        roots = [
            use
            for u, _ in uses
            if u.op in ADDS and _adds_scalar(graph, u)
            for use in _uses(graph, u)
        ]
        if (
            constant in statistics
            or _STATISTIC_NAME.search(constant.name)
            or _any_in(_STATISTIC_INPUTS, uses)
            or any(user.op in ("Sqrt", "Rsqrt") for user, _ in roots)
        ):
            continue
        is_likely = not were_variables and _any_in(_LIKELY_WEIGHT_INPUTS, uses)
        if constant in were_variables or is_likely or _any_in(_WEIGHT_INPUTS, uses):
            yield constant


def _adds_scalar(graph: Graph, add: Operation) -> bool:
    return any(constant_shape(graph.origin(tensor)) == [] for tensor in add.inputs)


def _any_in(table: dict[str, Collection[int]], uses: Iterable[tuple[Operation, int]]) -> bool:
    return any(position in table.get(user.op, ()) for user, position in uses)


class _Keys:
    """``a/b/kernel`` becomes ``a.b.kernel``. Each scope is a submodule, and so not also a key."""

    def __init__(self) -> None:
        self._namer = Namer()
        self._keys: set[str] = set()
        self._scopes: set[str] = set()

    def assign(self, slots: Collection[Slot]) -> None:
        """Slots that were assigned earlier keep the plainer keys."""
        for slot in slots:
            *scopes, last = (identifier(n, _RESERVED) for n in slot.name.split("/", _MAX_SCOPES))
            for scope in scopes:
                slot.key += scope
                while slot.key in self._keys:
                    slot.key += "_"
                self._scopes.add(slot.key)
                slot.key += "."
            slot.key += last
        for slot in slots:
            wanted = f"{slot.key}.value" if slot.key in self._scopes else slot.key
            while (key := self._namer.unique(wanted)) in self._scopes:
                pass
            slot.key = key
            self._keys.add(key)


def _matching(argument: str, pattern: str, slots: dict[str, Slot]) -> list[str]:
    """By the node's name, TensorFlow's name or the key. A scope takes all that is inside it."""
    pattern = pattern.removesuffix(":0")
    patterns = pattern, f"{pattern.rstrip('/')}/*", f"{pattern}.*"
    found = [
        node
        for node, slot in slots.items()
        if any(fnmatch.fnmatchcase(n, p) for n in (node, slot.name, slot.key) for p in patterns)
    ]
    if not found:
        names = [slot.name for slot in slots.values()][:5]
        raise PortError(f"{argument}: {pattern!r} matches no weight. Their names are like {names}")
    return found
