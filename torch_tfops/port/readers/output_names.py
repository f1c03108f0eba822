"""Inside a function a tensor is ``node:output:index``. This finds each output's position."""

import functools
from collections.abc import Callable, Iterable, Sequence
from importlib import resources
from typing import Any


@functools.cache
def _standard_ops() -> dict[str, list[str]]:
    lines = resources.files(__package__).joinpath("output_names.txt").read_text().splitlines()
    return {op: outputs for op, *outputs in map(str.split, lines[1:])}


def outputs_of(definition: Any) -> list[str]:
    """An OpDef's outputs, as ``output_names.txt`` lists them."""
    return [
        f"{output.name}*{output.number_attr or output.type_list_attr}".removesuffix("*")
        for output in definition.output_arg
    ]


class OutputNames:
    """From the op's converter, or else the file's own definitions, or else TensorFlow's."""

    def __init__(self, registered: Callable[[str], Sequence[str]], definitions: Iterable[Any]):
        self._registered = registered
        self._defined = {definition.name: outputs_of(definition) for definition in definitions}

    def positions(self, node: Any) -> dict[str, int]:
        """Empty for an op that is not known to have several outputs."""
        op, positions, position = node.op, {}, 0
        outputs = self._registered(op) or self._defined.get(op) or _standard_ops().get(op, ())
        for output in outputs:
            name, _, length = output.partition("*")
            positions[name] = position
            if length in node.attr:
                position += max(node.attr[length].i, len(node.attr[length].list.type))
            elif not length:
                position += 1
        return positions
