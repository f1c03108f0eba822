"""Why a model does not load."""

import collections
from collections.abc import Sequence
from typing import NamedTuple

_NODES_SHOWN = 20  # For each reason.


class PortError(ValueError):
    """A file that is not a sound model, or a request that does not fit it."""


class MalformedNodeError(ValueError):
    """A node that lacks an input or an attribute which its converter asks for."""


class Problem(NamedTuple):
    """A node that cannot be converted."""

    node: str
    op: str
    reason: str


class UnsupportedError(PortError):
    """A model with nodes that cannot be converted. ``problems`` holds all of them."""

    def __init__(self, problems: Sequence[Problem], advice: str) -> None:
        super().__init__(problems, advice)
        self.problems = list(problems)

    def __str__(self) -> str:
        return "\n".join(["these nodes cannot be converted:", describe(*self.args)])


def printable(text: str) -> str:
    """Text from a file, with no line breaks or terminal controls."""
    return text if text.isprintable() else ascii(text)


def describe(problems: Sequence[Problem], advice: str) -> str:
    groups = collections.defaultdict(list)
    for node, op, reason in problems:
        groups[op, reason].append(node)
    lines = []
    for (op, reason), nodes in groups.items():
        lines += [f"  {op}: {reason}", *(f"    {node}" for node in nodes[:_NODES_SHOWN])]
        if len(nodes) > _NODES_SHOWN:
            lines.append(f"    and {len(nodes) - _NODES_SHOWN} more")
    return "\n".join(map(printable, [*lines, *advice.splitlines()]))


def corrupt_or_bug(work: str, error: Exception) -> PortError:
    return PortError(
        f"{work} raised {error!r}: either the file is corrupt, or this is a bug in torch_tfops"
    )
