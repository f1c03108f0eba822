"""What a stored tensor is used for."""

from collections.abc import Collection, Iterable, Iterator, Mapping

from ..ir import IDENTITIES, Op
from ..ir.kinds import MATRIX_PRODUCTS

# The inputs of each op that hold a filter or a matrix.
KERNEL_INPUTS: dict[str, Collection[int]] = {
    **dict.fromkeys(["Conv2D", "DepthwiseConv2dNative", "Conv2DBackpropInput"], (1,)),
    **dict.fromkeys([*MATRIX_PRODUCTS, "Einsum"], (0, 1)),
    "FusedResizeAndPadConv2D": (3,),
    "FusedPadConv2D": (2,),
}
_HANDED_ON = (
    *IDENTITIES,
    *("Enter", "RefEnter", "Switch", "RefSwitch"),
    *("Cast", "Neg", "Reshape", "Squeeze", "ExpandDims", "Transpose", "Tile", "BroadcastTo"),
    *("FakeQuantWithMinMaxVars", "FakeQuantWithMinMaxVarsPerChannel", "FakeQuantWithMinMaxArgs"),
)


def uses(stored: Op) -> Iterator[tuple[Op, int]]:
    """Each op that takes it and at which position, past those that only rearrange it."""
    values = [stored.output()]
    for value in values:
        for user, position in value.uses:
            if user.kind in _HANDED_ON and position == 0:
                values += user.outputs.values()
            else:
                yield user, position


def any_in(table: Mapping[str, Collection[int]], found: Iterable[tuple[Op, int]]) -> bool:
    return any(position in table.get(user.kind, ()) for user, position in found)
