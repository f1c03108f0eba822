"""Writes the classes of a module, and gathers the state that goes with them."""

import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .. import runtime
from .expressions import Expressions
from .members import REQUIRED, defaults_of
from .names import top_names
from .statements import Statements
from .steps import Code, Definition, Member, Part
from .wrap import wrapped

_HEADER = '''\
"""A port of a TensorFlow model. It needs only torch and torch_tfops, and is yours to edit."""

{imports}

WEIGHTS = Path(__file__).with_suffix(".pt")
'''
_STARTS = {"moving_mean": "zeros", "moving_variance": "ones", "kept": "empty"}
_POSITIONAL = 3  # The most arguments of a block that go without their names.


class Regularizers(NamedTuple):
    factors: Mapping[int, tuple[float, float]]  # By each weight's ``id``.
    unknown: Sequence[str]


def write_module(
    classes: Sequence[Definition],
    ties: Sequence[tuple[Part, Part]],
    regularizers: Regularizers | None,
) -> tuple[str, dict[str, Tensor]]:
    """The last class is the model."""
    *blocks, whole = classes
    whole.names = _top_level(whole)
    writer = _Writer()
    lines = [line for block in blocks for line in writer.block(block)]
    lines += writer.model(whole, ties)
    state = [item for member, name in whole.names.items() for item in _state(member, name)]
    lines += writer.regularization_loss(regularizers, state) if regularizers else ()
    header = _HEADER.format(imports=_grouped(writer.imports))
    source = header + "".join(f"{piece}\n" for line in lines for piece in wrapped(line))
    copies: dict[int, Tensor] = {}  # Tied weights are stored once.
    return source, {key: copies.setdefault(id(t), t.detach().cpu()) for key, t in state}


def _grouped(imports: set[str]) -> str:
    """Python's, torch's and the others. The mark lets linters count those as a project's or not."""
    groups: list[list[str]] = [[], [], []]
    for line in sorted(imports, key=lambda line: (line[0] == "f", line)):
        package = line.split()[1].partition(".")[0]
        groups[0 if package in sys.stdlib_module_names else 1 if package == "torch" else 2].append(
            line
        )
    return "{}\n\n{}\n\n# isort: split\n{}".format(*map("\n".join, groups))


def _top_level(whole: Definition) -> dict[Member, str]:
    """Equal constants share a name."""
    first: dict[Any, Member] = {}
    same = {
        member: first.setdefault(
            repr(member.arguments) if member.kind == "constant" else member, member
        )
        for member in whole.members()
    }
    names = dict(zip(first.values(), top_names(list(first.values())), strict=True))
    return {member: names[original] for member, original in same.items()}


def _state(member: Member, path: str) -> Iterator[tuple[str, Tensor]]:
    yield from ((f"{path}.{key}" if key else path, tensor) for key, tensor in member.state.items())
    names = member.maker.names.values() if isinstance(member.maker, Definition) else None
    for name, child in zip(names or range(len(member.children)), member.children, strict=True):
        yield from _state(child, f"{path}.{name}")


class _Writer:
    def __init__(self) -> None:
        self.imports = {"from pathlib import Path", "import torch"}
        self._expressions = Expressions(self.imports, lambda _: None)

    def block(self, definition: Definition) -> Iterator[str]:
        parameters = [
            name if default is REQUIRED else f"{name}={self._expressions.text(default)}"
            for name, default in definition.defaults.items()
        ]
        return self._class(definition, parameters, [], [])

    def model(self, whole: Definition, ties: Sequence[tuple[Part, Part]]) -> Iterator[str]:
        def place(part: Part) -> str:
            return f"self.{whole.names[part.member]}.{part.name}"

        name = self._expressions.importable
        last = [f"{place(own)} = {place(earlier)}" for own, earlier in ties]
        last += ["if weights is not None:", f"    {name(runtime.load_weights)}(self, weights)"]
        if any(member.is_needed_afresh for member in whole.names):
            last += ["else:", f"    {name(runtime.load_constants)}(self, WEIGHTS)"]
        first = ['"""With ``weights=None`` all that can be learned starts afresh."""']
        return self._class(whole, ["weights=WEIGHTS"], first, [*last, "self.eval()"])

    def regularization_loss(
        self, regularizers: Regularizers, state: Sequence[tuple[str, Tensor]]
    ) -> Iterator[str]:
        text, factors = self._expressions.text, dict(regularizers.factors)
        yield from ("", "    def regularization_loss(self):", "        factors = {  # L1 and L2")
        for key, tensor in state:
            if pair := factors.pop(id(tensor), None):
                yield f"            {text(key)}: {text(pair)},"
        yield "        }"
        unknown = f", {text(list(regularizers.unknown))}" if regularizers.unknown else ""
        function = self._expressions.importable(runtime.regularization_loss)
        yield f"        return {function}(self, factors{unknown})"

    def _class(
        self, definition: Definition, parameters: list[str], first: list[str], last: list[str]
    ) -> Iterator[str]:
        members = {name: member for member, name in definition.names.items()}
        body = Statements(definition.names, self.imports).write(definition)
        made = [self._attribute(name, member) for name, member in members.items()]
        if any("self.floats" in line for line in body):
            made.append("# It follows .to(), and so tells the dtype and device of new tensors.")
            made.append('self.register_buffer("floats", torch.empty(0), persistent=False)')
        arguments = [a.label + "=None" * bool(a.args) for a in definition.arguments]
        yield from ("", "", f"class {definition.name}(torch.nn.Module):")
        yield f"    def __init__({', '.join(['self', *parameters])}):"
        yield from (" " * 8 + line for line in (*first, "super().__init__()", *made, *last))
        yield from ("", f"    def forward({', '.join(['self', *arguments])}):")
        yield from (" " * 8 + line for line in body)
        if definition.resets:
            yield from ("", "    def reset_state(self):")
        for state, copy in definition.resets.items():
            change = f"copy_(self.{definition.names[copy]})" if copy else "zero_()"
            yield f"        self.{definition.names[state]}.{change}"

    def _attribute(self, name: str, member: Member) -> str:
        if member.kind in ("buffer", "constant"):
            options = ", persistent=False" * (member.kind == "constant")
            return f'self.register_buffer("{name}", {self._tensor(member)}{options})'
        if member.kind == "parameter":
            options = ", requires_grad=False" * bool(member.fixed)
            return f"self.{name} = torch.nn.Parameter({self._tensor(member)}{options})"
        if member.kind == "setting":
            return f"self.{name} = {self._expressions.text(member.arguments['value'])}"
        return f"self.{name} = {self._layer(member)}"

    def _tensor(self, member: Member) -> str:
        (form, given), (_, dtype) = member.arguments.items()
        start = "tensor" if form == "values" else _STARTS.get(member.maker, member.maker)
        maker = getattr(runtime if start == "glorot_uniform" else torch, start)
        text = self._expressions.text
        options = "" if dtype is None else f", dtype={text(dtype)}"
        return f"{self._expressions.importable(maker)}({text(given)}{options})"

    def _layer(self, member: Member) -> str:
        text, name = self._expressions.text, self._expressions.importable
        if member.kind == "list":
            items = [self._layer(child) for child in member.children]
            listed = f"{items[0]} for _ in range({len(items)})" if len(set(items)) == 1 else None
            return f"torch.nn.ModuleList({listed or text(list(map(Code, items)))})"
        made = f"{name(member.maker)}({', '.join(self._arguments(member.maker, member.arguments))})"
        frozen = {"buffers": member.buffers, "parameters": member.fixed}
        options = "".join(f", {key}={text(list(names))}" for key, names in frozen.items() if names)
        return f"{name(runtime.freeze)}({made}{options})" if options else made

    def _arguments(self, maker: Any, arguments: Mapping[str, Any]) -> Iterator[str]:
        defaults, by_position = defaults_of(maker), True
        for index, (name, value) in enumerate(arguments.items()):
            is_required = defaults[name] is REQUIRED or name == "in_channels"
            by_position &= is_required and index < _POSITIONAL
            if is_required or repr(value) != repr(defaults[name]):
                yield f"{name}=" * (not by_position) + self._expressions.text(value)
