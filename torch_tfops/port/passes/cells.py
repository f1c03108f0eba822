"""Recognizes the arithmetic of one step of an LSTM, a GRU or a simple RNN."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from ..ir import ADDS, Layer, Stored, Value
from ..ir.patterns import made_by, number, operand, operands
from .affine import Gated, Sum, Term, columns_of, sliced, sum_of

_NAMED = ("Relu", "Sigmoid", "Softsign", "Tanh")


class _Gate(NamedTuple):
    activation: str
    terms: Sum


def _with_number(value: Value | None, wanted: float, *kinds: str) -> Value | None:
    """The other input of an op that has that number as its second, or for some as either."""
    pairs = operands(value, *kinds) if value else ()
    return next(
        (
            a
            for a, b in pairs
            if (n := number(b)) is not None and math.isclose(n, wanted, rel_tol=1e-7)
        ),
        None,
    )


def _activated(value: Value) -> tuple[str, Value] | None:
    if op := made_by(value, *_NAMED):
        return op.kind.lower(), op.inputs[0]
    line = _with_number(_with_number(value, 0, "Maximum"), 1, "Minimum")
    if argument := _with_number(_with_number(line, 0.5, *ADDS), 0.2, "Mul"):
        return "keras2_hard_sigmoid", argument
    capped = _with_number(value, 6, "RealDiv")
    if argument := _with_number(capped and operand(capped, "Relu6"), 3, *ADDS):
        return "keras3_hard_sigmoid", argument
    return None


def _gate(value: Value) -> _Gate | None:
    """Several gates may be activated together, and split afterwards."""
    whole, subscript = sliced(value) or (value, None)
    if not (found := _activated(whole)) or not (terms := sum_of(found[1])):
        return None
    terms = columns_of(terms, subscript) if subscript else terms
    return _Gate(found[0], terms) if terms else None


def _weights(gate: _Gate, x: Value, h: Value) -> dict[str, Stored]:
    """What a gate's terms suggest. The caller then checks every gate against all of them."""
    roles = {(x,): "kernel", (h,): "recurrent_kernel", (): "bias", (x, h): "joint"}
    return {roles.get(t.sources, ""): t.weight for t in gate.terms if isinstance(t, Term)}


class _Layout(NamedTuple):
    """Makes the terms that each gate of a cell with these weights has."""

    x: Value
    h: Value
    weights: dict[str, Stored]
    gates: int

    @property
    def units(self) -> int:
        return int(next(iter(self.weights.values())).tensor.shape[-1]) // self.gates

    def term(self, role: str, gate: int, *sources: Value, row: int | None = None) -> set[Any]:
        if not (stored := self.weights.get(role)):
            return set()
        rows = range(stored.tensor.shape[0]) if sources else row
        return {Term(sources, stored, rows, range(gate * self.units, (gate + 1) * self.units))}

    def terms(self, gate: int) -> set[Any]:
        products = self.term("kernel", gate, self.x) | self.term("recurrent_kernel", gate, self.h)
        return products | self.term("joint", gate, self.x, self.h) | self.term("bias", gate)

    def layer(self, kind: str, **options: Any) -> Layer | None:
        """TF1's if the inputs and the state share a kernel."""
        weights, units = dict(self.weights), self.units
        if len({(w.tensor.shape[-1], w.tensor.dtype) for w in weights.values()}) != 1:
            return None
        if next(iter(weights.values())).tensor.shape[-1] != units * self.gates:
            return None
        if weights.keys() == {"joint", "bias"}:
            weights, kind = (
                {"kernel": weights["joint"], "bias": weights["bias"]},
                f"Basic{kind.removeprefix('Simple')}",
            )
            channels = len(weights["kernel"].tensor) - units
        elif (
            weights.keys() - {"bias"} == {"kernel", "recurrent_kernel"}
            and len(weights["recurrent_kernel"].tensor) == units
        ):
            weights = {
                role: weights[role]
                for role in ("kernel", "recurrent_kernel", "bias")
                if role in weights
            }
            channels, options["bias"] = len(weights["kernel"].tensor), "bias" in weights
        else:
            return None
        return (
            Layer(kind, {"in_channels": channels, "units": units, **options}, weights)
            if channels > 0
            else None
        )


def match_cell(x: Value, states: Sequence[tuple[Value, Value]]) -> tuple[Layer, list[int]] | None:
    """From each state's old and new value. Also gives their order, with the output first."""
    for order in itertools.permutations(range(len(states))) if len(states) in (1, 2) else ():
        values = [value for index in order for value in states[index]]
        found = (
            _lstm(x, *values)
            if len(order) == 2
            else itertools.chain(_simple(x, *values), _gru(x, *values))
        )
        if layer := next(filter(None, found), None):
            return layer, list(order)
    return None


def _simple(x: Value, h: Value, new: Value) -> Iterator[Layer | None]:
    if (gate := _gate(new)) and (weights := _weights(gate, x, h)):
        layout = _Layout(x, h, weights, 1)
        if gate.terms == layout.terms(0):
            yield layout.layer("SimpleRNN", activation=gate.activation)


def _products(value: Value) -> Iterator[tuple[Value, ...]]:
    """``a * b + c * d``, in every order."""
    for first, second in operands(value, *ADDS):
        for left, right in itertools.product(operands(first, "Mul"), operands(second, "Mul")):
            yield *left, *right


def _lstm(x: Value, h: Value, new_h: Value, c: Value, new_c: Value) -> Iterator[Layer | None]:
    for (opening, squashed), (forgetting, kept, admitting, candidate) in itertools.product(
        operands(new_h, "Mul"), _products(new_c)
    ):
        found = _activated(squashed)
        if kept is not c or not found or found[1] is not new_c:
            continue
        gates = [
            gate for value in (admitting, forgetting, candidate, opening) if (gate := _gate(value))
        ]
        if len(gates) < 4 or not (weights := _weights(gates[0], x, h)):
            continue
        i, f, g, o = gates
        if g.activation != found[0] or not i.activation == f.activation == o.activation:
            continue
        layout, options = _Layout(x, h, weights, 4), dict[str, Any](activation=g.activation)
        numbers = {term for term in f.terms if isinstance(term, float)}
        if "joint" not in weights:
            order, options["recurrent_activation"] = (
                [i.terms, f.terms, g.terms, o.terms],
                i.activation,
            )
        elif i.activation == "sigmoid":
            order, options["forget_bias"] = (
                [i.terms, g.terms, f.terms - numbers, o.terms],
                float(sum(numbers)),
            )
        else:
            continue
        if order == list(map(layout.terms, range(4))):
            yield layout.layer("LSTM", **options)


def _gru(x: Value, h: Value, new: Value) -> Iterator[Layer | None]:
    for keeping, kept, rest, candidate in _products(new):
        is_blend = kept is h and any(
            number(a) == 1 and b is keeping for a, b in operands(rest, "Sub")
        )
        if not is_blend or not (z := _gate(keeping)) or not (g := _gate(candidate)):
            continue
        # The reset gate is on the state's product, or on the state before that.
        resets = [(term.gate, None) for term in g.terms if isinstance(term, Gated)]
        sources = (source for term in g.terms if isinstance(term, Term) for source in term.sources)
        before = [(a, source) for source in sources for a, b in operands(source, "Mul") if b is h]
        for resetting, reset_state in (*resets, *before):
            r, weights = _gate(resetting), _weights(z, x, h)
            if r and r.activation == z.activation and weights:
                match = _basic_gru if "joint" in weights else _keras_gru
                yield match(_Layout(x, h, weights, 3), z, r, g, resetting, reset_state)


def _keras_gru(
    layout: _Layout, z: _Gate, r: _Gate, g: _Gate, resetting: Value, reset_state: Value | None
) -> Layer | None:
    x, h, term = layout.x, layout.h, layout.term
    if reset_state:
        last = term("kernel", 2, x) | term("bias", 2) | term("recurrent_kernel", 2, reset_state)
        expected = [layout.terms(0), layout.terms(1), last]
    else:
        inputs = [term("kernel", gate, x) | term("bias", gate, row=0) for gate in range(3)]
        states = [
            term("recurrent_kernel", gate, h) | term("bias", gate, row=1) for gate in range(3)
        ]
        expected = [
            inputs[0] | states[0],
            inputs[1] | states[1],
            inputs[2] | {Gated(resetting, frozenset(states[2]))},
        ]
    bias = layout.weights.get("bias")
    if [z.terms, r.terms, g.terms] != expected or (
        bias and not reset_state and len(bias.tensor) != 2
    ):
        return None
    return layout.layer(
        "GRU",
        activation=g.activation,
        recurrent_activation=z.activation,
        reset_after=not reset_state,
    )


def _basic_gru(
    layout: _Layout, z: _Gate, r: _Gate, g: _Gate, _: Value, reset_state: Value | None
) -> Layer | None:
    gates = layout._replace(gates=2)
    if (
        not reset_state
        or not (weights := _weights(g, layout.x, reset_state))
        or z.activation != "sigmoid"
    ):
        return None
    candidate = _Layout(layout.x, reset_state, weights, 1)
    first, second = gates.layer("GRU"), candidate.layer("GRU", activation=g.activation)
    is_expected = [r.terms, z.terms, g.terms] == [
        gates.terms(0),
        gates.terms(1),
        candidate.terms(0),
    ]
    if (
        not is_expected
        or not first
        or not second
        or second.kind != "BasicGRU"
        or first.arguments.items() - second.arguments.items()
    ):
        return None
    parts = {"gates": first.weights, "candidate": second.weights}
    second.weights = {f"{part}_{role}": w for part, own in parts.items() for role, w in own.items()}
    return second
