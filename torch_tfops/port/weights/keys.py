"""The keys that TensorFlow's names give, and the order in which a module lists them."""

from collections.abc import Collection, Iterable

from .._names import RESERVED, RESERVED_AT_TOP, Namer, enclosing, identifier
from ..ir import Slot

_MAX_SCOPES = 16


class Keys:
    """``a/b/kernel`` becomes ``a.b.kernel``. Each scope is a submodule, and so not also a key."""

    def __init__(self) -> None:
        self._namer = Namer()
        self._keys: set[str] = set()
        self._scopes: set[str] = set()

    def assign(self, slots: Collection[Slot]) -> None:
        """Slots that were assigned earlier keep the plainer keys."""
        for slot in slots:
            *scopes, last = (
                identifier(name, RESERVED if depth else RESERVED_AT_TOP)
                for depth, name in enumerate(slot.name.split("/", _MAX_SCOPES))
            )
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
            slot.key = slot.plain_key = key
            self._keys.add(key)


def in_listed_order(slots: Iterable[Slot]) -> list[Slot]:
    """As a module lists weights that were added in this order under their plain keys.

    A stored optimizer knows its parameters only by this order, so it must never change.
    """
    first: dict[str, int] = {}
    places = {
        slot: [first.setdefault(scope, index) for scope in enclosing(slot.plain_key)]
        for index, slot in enumerate(slots)
    }
    return sorted(places, key=places.__getitem__)
