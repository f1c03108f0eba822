"""A loop that steps a recurrent cell along a sequence becomes a recurrent layer."""

import collections
import contextlib
from typing import Any, NamedTuple

import torch

from .. import runtime
from ..ir import ADDS, Call, Constant, Dim, Frame, Op, Region, Stored, Value
from ..ir.control import Carried, carried_by
from ..ir.control_shapes import infer
from ..ir.effects import CHECKS
from ..ir.patterns import made_by, number, operand, operands
from ..ir.shapes import describe_stored
from ..ir.sizes import MisfitError, declared, same
from ..ir.state import touches_state
from .affine import sliced
from .cells import match_cell
from .context import Context

_SWAP = [1, 0, 2]  # Of the batch and the steps.


class _NotRecurrentError(Exception):
    """The loop does something that a recurrent layer does not."""


def _expect(found: Any) -> Any:
    if not found:
        raise _NotRecurrentError
    return found


def recognize_recurrent(region: Region, context: Context) -> None:
    ops_in: dict[Frame | None, list[Op]] = collections.defaultdict(list)
    for op in region.ops:
        ops_in[op.frame].append(op)
    ops, found = [], False
    for op in region.ops:
        try:
            _expect(op.kind == "While" and op.frames)
            new = _Loop(op, [inner for frame in op.frames for inner in ops_in[frame]]).lowered()
            found = True
        except _NotRecurrentError:
            new = [op]
        for each in new if found else ():  # A layer tells the next loop its number of steps.
            with contextlib.suppress(MisfitError):
                infer(each)
        ops += new
    region.ops = ops


class _Mask(NamedTuple):
    """Where a state takes its new value: a sequence of bools, or the lengths of the rows."""

    source: Value
    is_lengths: bool


class _Loop:
    def __init__(self, op: Op, inner: list[Op]) -> None:
        self._op, self._added = op, list[Op]()
        _expect(
            not any(o.frames or o.is_opaque or o.kind in CHECKS or touches_state(o) for o in inner)
        )
        carried = carried_by(op)
        self._counters = {each.variable for each in carried if _is_counter(each)}
        lists = [
            each
            for each in carried
            if made_by(each.following, "TensorListSetItem", "TensorArrayWriteV3")
        ]
        others = [
            each for each in carried if each.variable not in self._counters and each not in lists
        ]
        _expect(
            len(lists) <= 1
            and not any(self._is_used(each) for each in carried if each.variable in self._counters)
        )
        self._list = lists[0] if lists else None

        steps = [self._unmasked(each.following) for each in others]
        masks = {mask for mask, _, _ in steps}
        self._mask: _Mask | None = _expect(len(masks) == 1) and masks.pop()
        # Under a mask Keras also carries the previous output, which no step reads but its own.
        self._previous = next(
            (each for each in others if self._mask and self._is_previous(each, others)), None
        )
        states = [
            (each, step)
            for each, step in zip(others, steps, strict=True)
            if each is not self._previous
        ]
        _expect(all(old in (None, each.variable) for each, (_, _, old) in states))

        reads = (o.output() for o in inner if o.kind in ("TensorListGetItem", "TensorArrayReadV3"))
        pairs = [(each.variable, new) for each, (_, new, _) in states]
        x, (self._layer, order) = _expect(
            next(((x, found) for x in reads if (found := match_cell(x, pairs))), None)
        )
        self._states, self._output = [states[index][0] for index in order], pairs[order[0]][1]
        self._sequence, self._is_backwards = _reversed(_expect(self._unstacked(x)))
        self._steps = _expect(self._sequence.shape)[0]
        self._is_limited = False  # To a number of steps that the sequence is not known to have.
        self._check_condition(op.inputs[0])

    def _is_used(self, each: Carried) -> bool:
        return bool(self._op.output(each.place).uses)

    def _is_outer(self, value: Value) -> bool:
        return value.op.frame not in self._op.frames

    def _is_previous(self, each: Carried, others: list[Carried]) -> bool:
        _, new, old = self._unmasked(each.following)
        is_repeated = any(
            other is not each and self._unmasked(other.following)[1] is new for other in others
        )
        reads = [user for user in each.variable.users if user is not self._op]
        return (
            is_repeated
            and _is_zeros(each.first)
            and reads == [each.following.op] * (old is each.variable)
        )

    def _unstacked(self, item: Value) -> Value | None:
        """The outer tensor, with the steps first, of which the loop reads one each time."""
        if (read := made_by(item, "TensorListGetItem")) and read.inputs[1] in self._counters:
            source = operand(read.inputs[0], "TensorListFromTensor")
        elif (read := made_by(item, "TensorArrayReadV3")) and read.inputs[1] in self._counters:
            scatter = made_by(read.inputs[2], "TensorArrayScatterV3")
            source = scatter.inputs[2] if scatter else None
            _expect(scatter and source and _counts_to(scatter.inputs[1], _expect(source.shape)[0]))
        else:
            return None
        return source if source and self._is_outer(source) else None

    def _unmasked(self, value: Value) -> tuple[_Mask | None, Value, Value | None]:
        """The mask, the value where it is set, and that where it is not."""
        if not (select := made_by(value, "Select", "SelectV2")):
            return None, value, None
        condition, first, second = select.inputs[:3]
        for step, lengths in operands(condition, "GreaterEqual"):
            _expect(step in self._counters and self._is_outer(lengths) and select.kind == "Select")
            return _Mask(lengths, True), second, first
        return (
            _Mask(_expect(self._unstacked(operand(condition, "Tile") or condition)), False),
            first,
            second,
        )

    def _check_condition(self, condition: Value) -> None:
        """It must take every step. TF1 stops after the longest row, where nothing changes."""
        pending = [condition]
        for value in pending:
            if both := made_by(value, "LogicalAnd"):
                pending += both.inputs
                continue
            counter, bound = _expect(made_by(value, "Less")).inputs
            _expect(counter in self._counters)
            for whole, limit in operands(bound, "Minimum"):
                ends = (a for a, b in operands(limit, "Maximum") if number(b) == 1)
                bound = whole if any(map(self._is_longest, ends)) else bound
            if declared(self._steps) is None and type(bound.content) is int and bound.content > 0:
                self._steps, self._is_limited = bound.content, True
            _expect(self._is_length(bound))

    def _is_longest(self, value: Value) -> bool:
        """Whether no row has more steps than this."""
        if self._mask and self._mask.is_lengths and operand(value, "Max") is self._mask.source:
            return True
        return self._is_length(value)

    def _is_length(self, value: Value) -> bool:
        return isinstance(value.content, int | Dim) and same(value.content, self._steps)

    def _stacks(self) -> tuple[list[Op], bool, bool]:
        """The ops that stack the outputs, whether all are kept, and whether masked ones are 0."""
        if not (each := self._list):
            return [], False, False
        write, maker = each.following.op, each.first.op
        is_array = write.kind == "TensorArrayWriteV3"
        _expect(write.inputs[3 if is_array else 0] is each.variable and not maker.is_opaque)
        _expect(maker.kind == ("TensorArrayV3" if is_array else "TensorListReserve"))
        length = maker.inputs[0 if is_array else 1]
        keeps_all = write.inputs[1] in self._counters
        _expect(
            self._is_length(length)
            if keeps_all
            else (write.inputs[1].content, length.content) == (0, 1)
        )
        mask, output, otherwise = self._unmasked(write.inputs[2])
        _expect(output is self._output and mask == self._mask)
        is_zero = otherwise is not None and _is_zeros(otherwise)
        _expect(not mask or is_zero or (self._previous and otherwise is self._previous.variable))
        _expect(is_zero or not (mask and mask.is_lengths))

        users = self._op.output(each.place).users
        stacks = [user for user in users if user.kind in ("TensorListStack", "TensorArrayGatherV3")]
        sizes = [user.output() for user in users if user not in stacks]
        for stack in stacks:  # TF1 gathers the range of the array's size.
            indices = stack.inputs[1]
            _expect(made_by(stack.output(), stack.kind))
            is_all = _counts_to(indices, None) and indices.op.inputs[1] in sizes
            _expect(not is_array or is_all or _counts_to(indices, self._steps))
        for size in sizes:
            readers = (reader for user in size.users for reader in user.output().users)
            _expect(size.op.kind == "TensorArraySizeV3" and all(r in stacks for r in readers))
        return stacks, keeps_all, is_zero

    def _add(self, kind: str, *inputs: Value) -> Value:
        op = Op(self._op.name, kind, scope=self._op.scope, frame=self._op.frame).set_inputs(inputs)
        self._added.append(op)
        op.output().alias = ""
        return op.output()

    def _batch_first(self, value: Value) -> Value:
        transpose = made_by(value, "Transpose")
        if transpose and transpose.inputs[1].content == _SWAP:
            return transpose.inputs[0]
        return self._add("Transpose", value, _constant(_SWAP))

    def _limited(self, value: Value) -> Value:
        if not self._is_limited:
            return value
        result = self._add("Call")
        options = {"count": self._steps, "backwards": self._is_backwards}
        result.op.lower(Call(runtime.first_steps, options), [value])
        return result

    def _mask_input(self, sequences: Value) -> Value | None:
        if not (mask := self._mask):
            return None
        if mask.is_lengths:
            _expect(not self._is_backwards)
            result = self._add("Call")
            result.op.lower(Call(runtime.sequence_mask, {}), [mask.source, sequences])
            return result
        source, is_backwards = _reversed(mask.source)
        transpose = _expect(is_backwards == self._is_backwards and made_by(source, "Transpose"))
        expanded = _expect(
            transpose.inputs[1].content == _SWAP and made_by(transpose.inputs[0], "ExpandDims")
        )
        return self._limited(_expect(expanded.inputs[1].content in (-1, 2) and expanded.inputs[0]))

    def lowered(self) -> list[Op]:
        op, layer = self._op, self._layer
        stacks, keeps_all, is_zero = self._stacks()
        _expect(not (self._previous and self._is_used(self._previous)))
        inputs = [self._limited(self._batch_first(self._sequence))]
        mask = self._mask_input(inputs[0])
        firsts = [each.first for each in self._states]
        firsts = [] if all(map(_is_zeros, firsts)) else firsts
        layer.keywords = ["initial_state"] * len(firsts) + ["mask"] * bool(mask)

        uses = [use for stack in stacks for use in stack.output().users]
        gives_all = keeps_all and not all(map(_takes_last, uses))
        gives_states = any(map(self._is_used, self._states))
        layer.results = 1 + len(self._states) * gives_states
        layer.arguments |= {"return_sequences": gives_all, "return_state": gives_states}
        layer.arguments |= {"go_backwards": self._is_backwards, "zero_output_for_mask": is_zero}
        output = self._add("Layer")
        call, units = output.op, layer.arguments["units"]
        call.lower(layer, [*inputs, *firsts, *filter(None, [mask])])
        call.kind, call.attrs = (
            "Recurrent",
            {"units": units, "in_channels": layer.arguments["in_channels"], "all": gives_all},
        )
        for index, each in enumerate(self._states, 1):
            _replace(op.output(each.place), call.output(index))

        for stack in stacks:
            for use in stack.output().users:
                is_swap = (
                    use.kind == "Transpose"
                    and made_by(use.output(), "Transpose")
                    and use.inputs[1].content == _SWAP
                )
                if is_swap if gives_all else _takes_last(use):
                    _replace(use.output(), output)
            stack.kind, stack.attrs = "Transpose" if gives_all else "ExpandDims", {}
            stack.set_inputs([output, _constant(_SWAP if gives_all else 0)])
        op.frames = ()  # Nothing uses it now.
        op.set_inputs([])
        return self._added


def _replace(old: Value, new: Value) -> None:
    new.alias = new.alias or old.name
    old.replace_uses(new)


def _constant(numbers: Any) -> Value:
    tensor = torch.tensor(numbers, device="cpu")
    value = Op("", "Const", {"value": Constant.of(tensor)}).output()
    value.stored = Stored("", tensor, None)
    describe_stored(value)
    return value


def _is_counter(each: Carried) -> bool:
    steps = (b.content for a, b in operands(each.following, *ADDS) if a is each.variable)
    return each.first.content == 0 and next(steps, None) == 1


def _counts_to(value: Value, length: Any) -> bool:
    """Whether it is ``range(length)``, or without a length any range from zero."""
    if isinstance(value.content, list):
        return (
            length is not None
            and value.content == list(range(len(value.content)))
            and same(len(value.content), length)
        )
    op = made_by(value, "Range")
    if not op or (op.inputs[0].content, op.inputs[2].content) != (0, 1):
        return False
    return length is None or (
        op.inputs[1].content is not None and same(op.inputs[1].content, length)
    )


def _is_zeros(value: Value) -> bool:
    if fill := made_by(value, "Fill"):
        return number(fill.inputs[1]) == 0
    return bool(made_by(value, "ZerosLike"))


def _reversed(sequence: Value) -> tuple[Value, bool]:
    op = made_by(sequence, "ReverseV2")
    return (op.inputs[0], True) if op and op.inputs[1].content == [0] else (sequence, False)


def _takes_last(op: Op) -> bool:
    found = op.kind == "StridedSlice" and sliced(op.output())
    return bool(found and found[1]([1, 1, 1]) == (-1,))
