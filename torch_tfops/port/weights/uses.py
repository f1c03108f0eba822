"""What a stored tensor is used for."""

from collections.abc import Collection, Iterable, Iterator, Mapping

from ..ir import IDENTITIES, Op, Value
from ..ir.control import places_of
from ..ir.kinds import MATRIX_PRODUCTS

# The inputs of each op that hold a filter or a matrix.
KERNEL_INPUTS: dict[str, Collection[int]] = {
    **dict.fromkeys(["Conv2D", "DepthwiseConv2dNative", "Conv2DBackpropInput"], (1,)),
    **dict.fromkeys(["Conv3D", "Conv3DBackpropInputV2", "Dilation2D"], (1,)),
    **dict.fromkeys([*MATRIX_PRODUCTS, "Einsum"], (0, 1)),
    "FusedResizeAndPadConv2D": (3,),
    "FusedPadConv2D": (2,),
}
# The roles of the inputs of ops that are whole layers.
_LSTM = ("kernel", "input_peephole", "forget_peephole", "output_peephole", "bias")
LAYER_INPUTS: dict[str, dict[int, str]] = {
    **{op: dict(enumerate(_LSTM, 4)) for op in ("BlockLSTM", "BlockLSTMV2")},
    **{op: {3: "params"} for op in ("CudnnRNN", "CudnnRNNV2", "CudnnRNNV3")},
    "LSTMBlockCell": dict(enumerate(_LSTM, 3)),
    "GRUBlockCell": {2: "gate_kernel", 3: "candidate_kernel", 4: "gate_bias", 5: "candidate_bias"},
    "BatchNormWithGlobalNormalization": {3: "beta", 4: "gamma"},
}
_HANDED_ON = (
    *IDENTITIES,
    *("Enter", "RefEnter", "Merge", "Switch", "RefSwitch", "_SwitchN"),
    *("Cast", "Neg", "Reshape", "Squeeze", "ExpandDims", "Transpose", "Tile", "BroadcastTo"),
    *("FakeQuantWithMinMaxVars", "FakeQuantWithMinMaxVarsPerChannel", "FakeQuantWithMinMaxArgs"),
)
_SLICED_INPUT = {"Split": 1, "SplitV": 0, "StridedSlice": 0, "Unpack": 0}


def uses(stored: Op, *, of_parts: bool = False) -> Iterator[tuple[Op, int]]:
    """Each op that takes it and at which position, past those that only rearrange it.

    ``of_parts`` also goes past those that slice it.
    """
    values = [stored.output()]
    for value in values:
        for user, position in value.uses:
            is_sliced = of_parts and _SLICED_INPUT.get(user.kind) == position
            if is_sliced or (user.kind in _HANDED_ON and position == 0):
                values += user.outputs.values()
            elif variable := _variable_begun_by(user, position):
                values.append(variable)
            else:
                yield user, position


def _variable_begun_by(loop: Op, position: int) -> Value | None:
    """The variable of a TF2 loop whose first value is that input."""
    count = len(places_of(loop)) if loop.kind == "While" and loop.frames else 0
    return loop.inputs[position - count] if count < position <= 2 * count else None


def any_in(table: Mapping[str, Collection[int]], found: Iterable[tuple[Op, int]]) -> bool:
    return any(position in table.get(user.kind, ()) for user, position in found)
