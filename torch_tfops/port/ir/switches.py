"""Recovers branches and loops from TF1's Switch and Merge, and folds those on a constant.

Every value is computed under some conditions: each Switch or Enter on the way to it adds one, and
the Merge or Exit that closes it takes it off. What lies between the two is a frame.
"""

import collections
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

from .control import LOOP_VARIABLE, branch_results
from .graph import Frame, Op, Region, Value, origin
from .kinds import IDENTITIES
from .order import ordered

_SWITCHES = ("Switch", "_SwitchN")  # Freezing makes the second of a Case.
TF1_KINDS = (*_SWITCHES, "Merge", "Enter", "Exit", "NextIteration", "LoopCond")

_Conditions = frozenset[tuple[Hashable, int]]  # A selector and a side, or a loop and 0 or 1.
_NONE: _Conditions = frozenset()
_HANDING_ON = (*IDENTITIES, "Enter", *_SWITCHES, "PlaceholderWithDefault", "Squeeze")
_MOST_NESTED = 100
_MOST_BRANCHES = 10_000
_TANGLED = "it is control flow that is neither a tf.cond nor a tf.while_loop"
_INSIDE = "it is inside a branch or a loop that the cut does not hold whole"
_NEVER = "it is in a branch that is never taken"


def known_truth(value: Value) -> int | None:
    """A selector that is constant."""
    flips = 0
    while (
        (op := origin(value, _HANDING_ON)).kind == "LogicalNot"
        and op.inputs
        and flips < _MOST_NESTED
    ):
        value, flips = op.inputs[0], flips + 1
    constant = op.constant
    if not constant or constant.shape != [] or constant.dtype.name not in ("bool", "int32"):
        return None
    number = int(constant.read(True))
    return number if not flips else int(bool(number) != flips % 2)


def fold_constant_branches(region: Region) -> None:
    """Of TF2's If and Case. The ops of the branch that is taken join the frame around it."""
    dissolved: dict[Frame | None, Frame | None] = {}
    dead: set[Frame | None] = set()
    for op in list(region.ops):
        if op.frames and op.kind != "While" and (number := known_truth(op.inputs[0])) is not None:
            last = len(op.frames) - 1
            taken = int(not number) if op.kind == "If" else number if 0 <= number <= last else last
            dissolved[op.frames[taken]] = op.frame
            dead.update(frame for frame in op.frames if frame is not op.frames[taken])
            op.set_inputs(branch_results(op)[taken])
            op.controls = [control for control in op.controls if control.frame not in dead]
            op.kind, op.frames, op.attrs, op.gradient = "NoOp", (), {}, ""
            region.ops += map(_passed_on, op.outputs.values())
    for op in region.ops:
        while op.frame in dissolved:
            op.frame = dissolved[op.frame]


def _passed_on(value: Value) -> Op:
    """Each of a folded branch's results gets an op of its own, so that none needs the others."""
    branch = value.op
    op = Op(branch.name, "Identity", scope=branch.scope, frame=branch.frame, controls=[branch])
    op.set_inputs(branch.inputs[value.index :][:1]).output().alias = value.name
    value.replace_uses(op.output())
    return op


class _Selector(NamedTuple):
    """What a Switch chooses by, and its outputs in the order of the branches."""

    value: Value
    kind: str
    sides: Sequence[int]


class _Loop:
    def __init__(self) -> None:
        self.merges: list[Op] = []
        self.exits: dict[Op, list[Op]] = collections.defaultdict(list)  # By their variable's Merge.
        self.predicate: Op | None = None


def recover(region: Region) -> None:
    """What cannot be recovered is marked as refused."""
    for op in region.ops:
        if op.kind.startswith("Ref") and op.kind[3:] in (*TF1_KINDS, "Identity"):
            op.kind = op.kind[3:]
    if any(op.kind in TF1_KINDS for op in region.ops):
        _Recovery(region).run()


class _Recovery:
    def __init__(self, region: Region) -> None:
        self._region = region
        self._conditions: dict[Op, _Conditions] = {}
        self._added: dict[Value, _Conditions] = {}  # Of a Switch's outputs.
        self._closed: dict[Op, set[Hashable]] = collections.defaultdict(set)  # Of its conditions.
        # What only waits for a branch or a loop can be cut out of it. These take values from one.
        self._switched: set[Op] = set()
        self._dead: set[Op | Value] = set()
        self._loops: dict[Hashable, _Loop] = collections.defaultdict(_Loop)
        self._loop_of: dict[Op, Hashable] = {}  # For a Merge, and the Switch after it.
        self._merges: dict[Op, tuple[_Selector, list[Value]]] = {}  # With each side's result.

    def run(self) -> None:
        back_edges = {}
        for op in self._region.ops:
            inputs = sorted(op.inputs, key=lambda value: value.op.kind)
            if op.kind == "Merge" and [v.op.kind for v in inputs] == ["Enter", "NextIteration"]:
                op.set_inputs(inputs[:1])
                back_edges[op] = inputs[1]
        roots = [*self._region.results, *(op.output() for op in self._region.ops)]
        order = ordered(roots, self._region.arguments, lambda *_: True)
        for op in order:
            self._visit(op, op in back_edges)
        for op in order:
            op.controls = [control for control in op.controls if control not in self._dead]

        # An inner branch or loop closes before the one around it, and so claims its ops first.
        closings = [(len(self._conditions[merges[0]]), merges) for merges in self._branches()]
        closings += [
            (len(self._conditions[loop.predicate]) - 1, loop.merges)
            for loop in self._loops.values()
            if loop.predicate and loop.exits
        ]
        for _, merges in sorted(closings, key=lambda closing: -closing[0]):
            if merges[0] in self._loop_of:
                self._close_loop(self._loop_of[merges[0]], back_edges)
            else:
                self._close_branch(merges)
        for value in self._region.results:
            if self._of(value) and value.op in self._switched:
                value.op.refusal = value.op.refusal or _INSIDE
        pivots = set(filter(_is_pivot, order))
        for op in order:
            self._finish(op, op in pivots)

    def _of(self, value: Value) -> _Conditions:
        return self._conditions.get(value.op, _NONE) | self._added.get(value, _NONE)

    def _is_dead(self, value: Value) -> bool:
        return value in self._dead or value.op in self._dead

    def _visit(self, op: Op, is_loop_variable: bool) -> None:
        if op.kind == "Merge" and not is_loop_variable:
            live = [value for value in op.inputs if not self._is_dead(value)]
            op.set_inputs(live or op.inputs)
            op.controls = [control for control in op.controls if control not in self._dead]
        if any(map(self._is_dead, op.inputs)) or not self._dead.isdisjoint(op.controls):
            self._dead.add(op)
            return
        parts = [*map(self._of, op.inputs), *(self._conditions.get(c, _NONE) for c in op.controls)]
        conditions = max(parts, key=len, default=_NONE)
        if not all(part <= conditions for part in parts):
            conditions = conditions.union(*parts)
        self._conditions[op] = conditions
        if op.kind in (*_SWITCHES, "Enter") or any(
            value.op in self._switched for value in op.inputs
        ):
            self._switched.add(op)
        if op.kind not in TF1_KINDS:
            return
        if (
            not op.inputs
            or len(conditions) > _MOST_NESTED
            or (op.kind in _SWITCHES and len(op.inputs) != 2)
        ):
            op.refusal = _TANGLED
        elif op.kind == "Enter":
            self._conditions[op] |= {(_loop_key(op), 0)}
        elif is_loop_variable:
            self._loop_of[op] = _loop_key(op.inputs[0].op)
            self._loops[self._loop_of[op]].merges.append(op)
        elif op.kind in _SWITCHES:
            self._visit_switch(op)
        elif op.kind == "Merge" and len(op.inputs) > 1:
            self._visit_merge(op)
        elif op.kind == "Exit":
            switch = origin(op.inputs[0])
            if switch in self._loop_of and switch.kind == "Switch":
                self._loops[key := self._loop_of[switch]].exits[switch.inputs[0].op].append(op)
                self._conditions[op] -= {(key, 0)}
            else:
                op.refusal = _TANGLED

    def _visit_switch(self, op: Op) -> None:
        data, predicate = op.inputs
        if predicate.op.kind == "LoopCond" and data.op in self._loop_of:
            key = self._loop_of[op] = self._loop_of[data.op]
            self._loops[key].predicate, self._added[op.output(1)] = (
                predicate.op,
                frozenset({(key, 1)}),
            )
            return
        source, known = _Selector(_source(predicate), "If", (1, 0)), known_truth(predicate)
        if op.kind == "Switch":
            known = known and 1
        elif 0 < (count := op.attr("num_outs", int) or 0) <= _MOST_BRANCHES:
            source = source._replace(kind="Case", sides=range(count))
            known = known if known is None or known in source.sides else count - 1
        else:
            op.refusal = _TANGLED
            return
        known = next((s for s in source.sides if (source, s) in self._conditions[op]), known)
        used = [value for value in op.outputs.values() if value.uses]
        if known is None:
            self._added |= {value: frozenset({(source, value.index)}) for value in used}
        else:
            self._dead.update(value for value in used if value.index != known)

    def _visit_merge(self, op: Op) -> None:
        taken: dict[_Selector, dict[int, Value]] = collections.defaultdict(dict)
        for value in op.inputs:
            for source, side in self._of(value):
                if isinstance(source, _Selector):
                    taken[source][side] = value
        opposed = [
            source
            for source, values in taken.items()
            if values.keys() == {*source.sides}
            and len({*values.values()}) == len(op.inputs) == len(values)
        ]
        if len(opposed) != 1 or op.output(1).uses:
            op.refusal = _TANGLED
        else:
            (source,) = opposed
            self._conditions[op] -= {(source, side) for side in source.sides}
            self._merges[op] = source, [taken[source][side] for side in source.sides]

    def _inside(
        self, starts: list[Op], condition: tuple[Hashable, int], seen: set[Op]
    ) -> Iterator[Op]:
        """The ops under a condition that lead to these. A constant is in no frame."""
        waiting = list(starts)
        while waiting:
            op = waiting.pop()
            if condition in self._conditions.get(op, _NONE):
                yield from [op] * (op.kind != "Const")
                if op not in seen:
                    seen.add(op)
                    waiting += [*(value.op for value in op.inputs), *op.controls]

    def _branches(self) -> Iterator[list[Op]]:
        """Merges on one predicate are one branch if they share ops. Others may need each other."""
        leaders: dict[Op, Op] = {}
        claims: dict[tuple[Op, _Selector], Op] = {}
        seen: dict[Hashable, set[Op]] = collections.defaultdict(set)

        def leader(merge: Op) -> Op:
            while leaders[merge] is not merge:
                leaders[merge] = leaders[leaders[merge]]
                merge = leaders[merge]
            return merge

        for merge, (source, values) in self._merges.items():
            leaders[merge] = merge
            for side, value in zip(source.sides, values, strict=True):
                starts = [value.op, *merge.controls]
                for op in self._inside(starts, (source, side), seen[source, side]):
                    if not _is_pivot(op):
                        leaders[leader(claims.setdefault((op, source), merge))] = leader(merge)
        groups = collections.defaultdict(list)
        for merge in self._merges:
            groups[leader(merge)].append(merge)
        return iter(groups.values())

    def _new_owner(self, kind: str, like: Op, conditions: _Conditions, frames: int = 2) -> Op:
        owner = Op(like.name, kind, scope=like.scope, frame=like.frame, source=like.source)
        owner.frames, self._conditions[owner] = (
            [Frame(like.name) for _ in range(frames)],
            conditions,
        )
        self._region.ops.append(owner)
        return owner

    def _claim(
        self, owner: Op, index: int, starts: list[Op], condition: tuple[Hashable, int]
    ) -> None:
        for op in self._inside(starts, condition, set()):
            self._closed[op].add(condition)
            if op.frame is owner.frame:
                op.frame = owner.frames[index]

    def _close_branch(self, merges: list[Op]) -> None:
        source = self._merges[merges[0]][0]
        conditions = _NONE.union(*map(self._conditions.__getitem__, merges))
        owner = self._new_owner(source.kind, merges[0], conditions, len(source.sides))
        sides = list(zip(*(self._merges[merge][1] for merge in merges), strict=True))
        owner.controls = [control for merge in merges for control in merge.controls]
        for index, values in enumerate(sides):
            self._claim(
                owner,
                index,
                [*(v.op for v in values), *owner.controls],
                (source, source.sides[index]),
            )
        owner.set_inputs([source.value, *(value for values in sides for value in values)])
        for place, merge in enumerate(merges):
            _stand_for(merge, owner.output(place))

    def _close_loop(self, key: Hashable, back_edges: dict[Op, Value]) -> None:
        loop = self._loops[key]
        assert loop.predicate
        exits = [op for ops in loop.exits.values() for op in ops]
        owner = self._new_owner(
            "While", exits[0], _NONE.union(*map(self._conditions.__getitem__, exits))
        )
        following = [back_edges[merge] for merge in loop.merges]
        starts = [loop.predicate, *loop.merges, *(value.op for value in following)]
        self._claim(owner, 1, starts, (key, 1))
        self._claim(owner, 0, starts, (key, 0))
        firsts = [merge.inputs[0] for merge in loop.merges]
        owner.attrs = {"places": list(range(len(firsts)))}
        owner.set_inputs(
            [loop.predicate.output(), *(m.output() for m in loop.merges), *firsts, *following]
        )
        for place, merge in enumerate(loop.merges):
            merge.kind, merge.attrs = LOOP_VARIABLE, {}
            owner.output(place).alias = None if merge in loop.exits else ""
            merge.set_inputs([])
            for op in loop.exits.get(merge, ()):
                _stand_for(op, owner.output(place))

    def _finish(self, op: Op, is_pivot: bool) -> None:
        """What is left of TF1's ops only hands values on, or is waited for."""
        if op in self._dead:
            op.refusal, op.controls = _NEVER, []
        elif op.refusal or op.kind == "Const":
            return
        elif is_pivot:
            for value in op.outputs.values():
                for user in value.users:
                    user.controls.append(op)
                value.replace_uses(op.inputs[0])
            op.kind, op.attrs, op.frame = "NoOp", {}, None
        elif op in self._switched and not self._conditions[op] <= self._closed[op]:
            op.refusal = _INSIDE
        elif op.kind in TF1_KINDS:
            op.kind, op.attrs = "Identity", {}


def _loop_key(enter: Op) -> Hashable:
    return enter.scope, enter.attr("frame_name", str)


def _source(predicate: Value) -> Value:
    for _ in range(_MOST_NESTED):
        if predicate.op.kind not in (*IDENTITIES, "Enter", *_SWITCHES) or not predicate.op.inputs:
            break
        if predicate.op.kind == "ReadVariableOp" or predicate.op.inputs[-1].op.kind == "LoopCond":
            break
        predicate = predicate.op.inputs[0]
    return predicate


def _is_pivot(op: Op) -> bool:
    """It only hands on a value from outside, so any number of frames may share it."""
    is_plain = op.kind == "Identity" and not op.controls and origin(op.output()).kind in _SWITCHES
    return is_plain or op.kind in (*_SWITCHES, "Enter")


def _stand_for(op: Op, result: Value) -> None:
    result.alias = result.alias or op.output().name
    op.kind, op.attrs, op.controls = "Identity", {}, []
    op.set_inputs([result])
