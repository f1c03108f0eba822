"""Finds the model's outputs in a graph that also trains it."""

import re
from collections.abc import Collection, Iterable

from ._errors import PortError
from .ir import ADDS, IDENTITIES, VARIABLES, Graph, Op, Value, origin
from .ir.effects import WRITES, has_effect
from .ir.order import ancestors, downstream
from .weights.uses import KERNEL_INPUTS, LAYER_INPUTS

_NAMES_SHOWN = 8
_TRAINING = re.compile(r"(Resource)?(Sparse)?Apply\w+|\w+Summary(V2)?")
_GRADIENT_SCOPE = re.compile(
    r"(?:^|/)(?:gradients|gradient_tape)(?:_\d+)?/(?:(.+?)_grad(?:_\d+)?/)?"
)
_SCORE_NAME = re.compile(r"(?<![a-z])(loss(es)?|cost|accuracy|x?entropy|metrics?)(?![a-z])", re.I)
_SCORE_KINDS = re.compile(r"\w+CrossEntropyWithLogits|CTCLoss\w*|InTopK\w*|L2Loss")
_OF_SHAPES = ("Shape", "ShapeN", "Size", "Rank", "ZerosLike", "OnesLike")
_LAYERS = (*KERNEL_INPUTS, *LAYER_INPUTS, "Gather", "GatherV2", "ResourceGather")
_PROBABILITIES = ("Softmax", "Sigmoid")
_REARRANGING = (*IDENTITIES, "Transpose", "Reshape", "Squeeze", "ExpandDims")
# These keep what a loss takes the logarithm of away from zero, or take its complement.
_GUARDS = (*ADDS, "Sub", "Minimum", "Maximum", "ClipByValue")


def is_for_training(inputs: Collection[Op]) -> bool:
    return any(_TRAINING.fullmatch(op.kind) for op in downstream(inputs))


def predictions(graph: Graph, inputs: Collection[Op]) -> list[str]:
    """The one obvious output. If there is none, the error lists the likely ones."""
    parts = _Parts(graph, inputs)
    likely = parts.likely_outputs()
    scored = [value for value in likely if parts.is_trained_on(value)]
    # Beside what the loss is computed from, its other layouts and the metrics' do not count.
    sources = {origin(value, _REARRANGING) for value in scored}
    rivals = [
        value
        for value in likely
        if origin(value, _REARRANGING) not in sources
        and (value.op.kind in _PROBABILITIES or not (scored and parts.is_scored(value)))
    ]
    names = [value.name.removesuffix(":0") for value in likely]
    # Without labels, nothing shows for sure where the model ends and the loss begins.
    if len(scored) + len(rivals) == 1 and (parts.labels or not parts.differentiated):
        return [(scored or rivals)[0].name.removesuffix(":0")]
    hint = f"The likely ones, best first, are {names[:_NAMES_SHOWN]}" if names else "None is likely"
    raise PortError(
        f"the graph also trains the model, and does not name its outputs: give them. {hint}"
    )


class _Parts:
    """Tells the model from the ops that score it, and both from gradients and updates."""

    def __init__(self, graph: Graph, inputs: Collection[Op]) -> None:
        self._ops = ops = list(graph.ops.values())
        matches = {op: match for op in ops if (match := _GRADIENT_SCOPE.search(op.name))}
        self.differentiated = {graph.ops[m[1]] for m in matches.values() if m[1] in graph.ops}
        self._trained = set(ancestors(self.differentiated))
        self._shapes = {v for op in ops if op.kind in _OF_SHAPES for v in op.outputs.values()}
        fed = self._after(inputs)
        forward = (fed & self._after(op for op in ops if op.kind in VARIABLES)) - downstream(
            matches
        )
        forward = set(filter(_computes, forward))
        layers = [o for o in forward if o.kind in _LAYERS and not fed.issuperset(_sources(o))]
        body = set(ancestors(source for layer in layers for source in _sources(layer)))
        head = forward - body
        # Labels join the network only after its last layer.
        self.labels = [
            op
            for op in inputs
            if op not in body and op.attrs.get("shape") != [] and head & self._after([op])
        ]
        scores = [
            op for op in head if _SCORE_KINDS.fullmatch(op.kind) or _SCORE_NAME.search(op.name)
        ]
        self._scoring = self._after([*self.labels, *set(scores).difference(layers)]) & forward
        self._scoring |= self._after(_logarithms(head)) & forward if self.labels else set()
        if not self._scoring & self._trained:
            self._scoring |= self._after(self._comparisons(head, forward, fed)) & forward
        self._model, self._head = forward - self._scoring, head - self._scoring

    def _after(self, ops: Iterable[Op]) -> set[Op]:
        return downstream(ops, self._shapes)

    def _comparisons(self, head: set[Op], forward: set[Op], fed: set[Op]) -> list[Op]:
        """Where an autoencoder's result meets its input."""
        differences = (op for op in head if op.kind in ("Sub", "SquaredDifference"))
        return [op for op in differences if fed.intersection(_sources(op)) - forward]

    def _scorers(self, value: Value) -> list[Op]:
        return [user for user in value.users if user in self._scoring]

    def is_scored(self, value: Value) -> bool:
        return bool(self._scorers(value))

    def is_trained_on(self, value: Value) -> bool:
        return not self._trained.isdisjoint(self._scorers(value))

    def likely_outputs(self) -> list[Value]:
        """Probabilities, what the loss is computed from, what is left over, and the metrics'."""
        values = [
            value
            for op in self._ops
            if op in self._head and not op.scope
            for value in list(op.outputs.values()) or [op.output()]
            if self.is_scored(value) or op.kind == "Softmax" or self._is_left_over(value)
        ]
        return sorted(values, key=self._rank)

    def _rank(self, value: Value) -> tuple[bool, bool, bool]:
        is_probability = value.op.kind in _PROBABILITIES
        return not is_probability, not self.is_trained_on(value), self.is_scored(value)

    def _is_left_over(self, value: Value) -> bool:
        users = (user for output in value.op.outputs.values() for user in output.users)
        return not value.index and not any(
            user in self._model or user in self._scoring or has_effect(user) for user in users
        )


def _logarithms(head: set[Op]) -> list[Op]:
    """With which a cross-entropy that is written by hand begins."""
    found = [op for op in head if op.kind in ("Log", "LogSoftmax")]
    for op in found:
        guards = (source for source in _sources(op) if source in head and source.kind in _GUARDS)
        found += [
            g
            for g in guards
            if g not in found and any(origin(v).stored_shape == [] for v in g.inputs)
        ]
    return found


def _sources(op: Op) -> list[Op]:
    return [value.op for value in op.inputs]


def _computes(op: Op) -> bool:
    is_machinery = _TRAINING.fullmatch(op.kind) or WRITES.fullmatch(op.kind)
    return not is_machinery and op.kind not in (*_OF_SHAPES, "Assert", "NoOp")
