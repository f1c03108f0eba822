"""Which values are the codes of an eight-bit op, and so have a gradient to keep."""

import torch

from .control import LOOP_VARIABLE, inputs_for, places_of
from .graph import Op, Value
from .kinds import GIVING_CODES, IDENTITIES
from .types import DType

_FIRST = """
    BatchToSpaceND BroadcastTo DepthToSpace ExpandDims Gather GatherNd GatherV2 MirrorPad Pad
    Reshape ReverseV2 Slice SpaceToBatchND SpaceToDepth SplitV Squeeze StridedSlice Tile Transpose
    Unpack
"""
# The inputs whose elements each of these ops moves to its results.
_MOVED = {
    **dict.fromkeys(_FIRST.split(), slice(1)),
    **dict.fromkeys(["Concat", "Select", "SelectV2", "Split"], slice(1, None)),
    "ConcatV2": slice(-1),
    "Pack": slice(None),
    "PadV2": slice(0, None, 2),
}
_MOST_STEPS = 200


def moved_inputs(op: Op) -> range:
    """The positions of the inputs that it only rearranges."""
    keeps_codes = op.kind == "Bitcast" and _type(op, "T") is _type(op, "type")
    return range(len(op.inputs))[slice(1) if keeps_codes else _MOVED.get(op.kind, slice(0))]


def codes_dtype(value: Value) -> torch.dtype | None:
    """Their integer dtype, if some of a value's elements may be an eight-bit op's or a weight's."""
    found = [value]
    for each in found:
        op, slot = each.op, each.stored and each.stored.slot
        if slot and slot.code_scale:
            return torch.uint8
        if GIVING_CODES.fullmatch(op.kind) and not each.index:
            dtype = _type(op, "out_type", "Toutput", "T") or torch.uint8
            return None if dtype.is_floating_point else dtype
        if len(found) < _MOST_STEPS and not (op.dtype and op.dtype.is_float):
            found += [source for source in _sources(each)[:_MOST_STEPS] if source not in found]
    return None


def _type(op: Op, *names: str) -> torch.dtype | None:
    return next((dtype.in_torch for name in names if (dtype := op.attr(name, DType))), None)


def _sources(value: Value) -> list[Value]:
    op = value.op
    if op.kind == LOOP_VARIABLE:
        return [
            loop.output(places_of(loop)[position - 1])
            for loop, position in value.uses
            if loop.kind == "While" and 0 < position <= len(places_of(loop))
        ]
    if op.frames:
        return inputs_for(op, value.index)
    if op.kind in (*IDENTITIES, "IdentityN"):
        return op.inputs[value.index :][:1]
    return [op.inputs[position] for position in moved_inputs(op)]
