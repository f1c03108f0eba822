"""Checks that ``train_batch_norm`` can do all that it promises."""

from collections.abc import Sequence

from ._errors import PortError
from .ir import Region, Slot
from .passes.scopes import slots_of


def check_statistics_move(region: Region, slots: Sequence[Slot]) -> None:
    moving = [slot for slot in slots if slot.is_moving and not slot.is_frozen]
    if learned := [slot.name for slot in moving if slot.trainable]:
        raise PortError(f"train_batch_norm: {learned[0]!r} cannot both move and be a Parameter")
    norms = (op for op in region.walk() if op.lowered and "momentum" in op.lowered.arguments)
    moved = {slot for op in norms for slot in slots_of(op)}
    if stuck := [slot.name for slot in moving if slot not in moved]:
        raise PortError(
            f"train_batch_norm: {len(stuck)} moving statistics, such as {stuck[0]!r}, cannot be "
            "updated. Their batch norm is folded into a filter or otherwise spread over the graph, "
            "its epsilon is trained, or one of its ops has a converter of yours. Name them in "
            "frozen= to keep them as they are, or leave out train_batch_norm."
        )
