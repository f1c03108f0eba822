"""The shapes of what comes out of branches and lists. A list has that of its stack."""

from . import shapes
from .control import branch_results, places_of
from .graph import Op
from .sizes import require
from .types import Dim

# The position of the stacked tensor, and of the list.
_UNSTACKING = {"TensorListFromTensor": 0, "TensorArrayScatterV3": 2}
_READING = {"TensorListGetItem": 0, "TensorArrayReadV3": 2}


def infer(op: Op) -> None:
    """`shapes.infer`, for these ops too."""
    shapes.infer(op)
    if op.frames and op.kind != "While":
        for place, (first, *others) in zip(
            places_of(op), zip(*branch_results(op), strict=True), strict=True
        ):
            if first.shape and all(len(other.shape or ()) == len(first.shape) for other in others):
                columns = zip(first.shape, *(other.shape or () for other in others), strict=True)
                op.output(place).shape = [c[0] if len(set(c)) == 1 else Dim() for c in columns]
    elif op.kind == "Recurrent" and op.lowered:
        *leading, channels = shapes.of_rank(op.inputs[0].shape, 3)
        require(channels, [op.attrs["in_channels"]])
        for index, value in op.outputs.items():
            value.shape = [*leading[: 2 if op.attrs["all"] and not index else 1], op.attrs["units"]]
    elif op.kind == "Max" and op.inputs[0].shape == [] and not op.is_opaque:  # As of Keras's steps.
        op.output().content = op.inputs[0].content
    elif op.kind in _UNSTACKING and not op.is_opaque:
        op.output().shape = op.inputs[_UNSTACKING[op.kind]].shape
    elif op.kind in _READING and not op.is_opaque:
        op.output().shape = (op.inputs[_READING[op.kind]].shape or [])[1:] or None
