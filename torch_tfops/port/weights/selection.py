"""Finds the weights that ``trainable=`` and ``frozen=`` name."""

import bisect
import fnmatch
import functools
import re
from collections.abc import Callable, Iterator, Mapping, Sequence

from .._errors import PortError
from ..ir import Slot


class Selector:
    """By the node's name, TensorFlow's name or the key. A scope takes all that is inside it."""

    def __init__(self, slots: Mapping[str, Slot]) -> None:
        self._examples = [slot.name for slot in slots.values()][:5]
        self._names = sorted(
            {
                (name, node)
                for node, slot in slots.items()
                for name in (node, slot.name, slot.key, slot.plain_key)
            }
        )

    def select(
        self, argument: str, patterns: Sequence[str], may_match: Callable[[str], bool]
    ) -> set[str]:
        """A node for which ``may_match`` is false is selected only by its exact name."""
        selected, may_match = set[str](), functools.cache(may_match)
        for given in dict.fromkeys(patterns):
            pattern = given.removesuffix(":0")
            exact = {
                node for name, node in self._starting_with(pattern) if name and name == pattern
            }
            matched = set(self._matching(pattern))
            found = exact | set(filter(may_match, matched))
            if matched and not found:
                raise PortError(
                    f"{argument}: {pattern!r} matches only statistics and constant scalars, which "
                    f"must be named exactly: {sorted(matched)[:5]}"
                )
            if not found:
                raise PortError(
                    f"{argument}: {pattern!r} matches no weight. Their names are like "
                    f"{self._examples}"
                )
            selected |= found
        return selected

    def _starting_with(self, start: str) -> list[tuple[str, str]]:
        first, end = (bisect.bisect(self._names, (start + last,)) for last in ("", chr(0x10FFFF)))
        return self._names[first:end]

    def _matching(self, pattern: str) -> Iterator[str]:
        for form in (pattern, f"{pattern.rstrip('/')}/*", f"{pattern}.*"):
            for name, node in self._starting_with(re.split(r"[*?[]", form)[0]):
                if name and fnmatch.fnmatchcase(name, form):
                    yield node
