"""Writes values and calls as Python, and notes the imports that they need."""

import math
import operator
import sys
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F

import torch_tfops

from .. import runtime
from .._errors import PortError
from .steps import Code, Definition, Step
from .wrap import quoted

_MODULES = {
    "torch": (torch, "import torch"),
    "torch.nn": (torch.nn, "import torch"),
    "F": (F, "import torch.nn.functional as F"),
    "tfops": (torch_tfops, "import torch_tfops as tfops"),
    "tfops.nn": (torch_tfops.nn, "import torch_tfops as tfops"),
    "runtime": (runtime, "from torch_tfops.port import runtime"),
}
_INFIX: dict[Any, str] = {
    **{operator.add: "+", operator.sub: "-", operator.mul: "*", operator.truediv: "/"},
    **{operator.floordiv: "//", operator.mod: "%", operator.pow: "**", operator.matmul: "@"},
    **{operator.and_: "&", operator.or_: "|", operator.eq: "==", operator.ne: "!="},
    **{operator.lt: "<", operator.le: "<=", operator.gt: ">", operator.ge: ">="},
}
_SUMS = (operator.add, operator.sub)
_PRODUCTS = (operator.mul, operator.truediv, operator.floordiv, operator.matmul)


class Expressions:
    """``name_of`` gives the text for a step or a member, or None for a step to be spelled out."""

    def __init__(self, imports: set[str], name_of: Callable[[Any], str | None]) -> None:
        self.imports, self._name_of = imports, name_of

    def call(self, step: Step) -> str:
        target, args = step.target, step.args
        if target is getattr:
            return f"{self._atom(args[0])}.{args[1]}"
        if target is operator.getitem:
            return f"{self._atom(args[0])}[{self._subscript(args[1])}]"
        if target is operator.neg:
            return f"-{self._atom(args[0])}"
        if target in _INFIX:
            tighter = _PRODUCTS if target in _SUMS else ()
            level = _SUMS if target in _SUMS else _PRODUCTS if target in _PRODUCTS else ()
            left = self._atom(args[0], (*tighter, *level), target is not operator.pow)
            return f"{left} {_INFIX[target]} {self._atom(args[1], tighter, True)}"
        if step.kind == "function":
            callee = self.importable(target)
        else:
            callee, args = self._atom(args[0]) + (f".{target}" if target else ""), args[1:]
        keywords = (f"{name}={self.text(value)}" for name, value in step.kwargs.items())
        return f"{callee}({', '.join([*map(self.text, args), *keywords])})"

    def _atom(self, value: Any, bare: tuple[Any, ...] = (), may_be_negative: bool = False) -> str:
        """In brackets if it is an operation, other than those that bind tightly enough."""
        text = self.text(value)
        is_spelled = isinstance(value, Step) and self._name_of(value) is None
        is_loose = is_spelled and value.target in _INFIX and value.target not in bare
        return f"({text})" if is_loose or (text[0] == "-" and not may_be_negative) else text

    def importable(self, function: Any) -> str:
        if isinstance(function, Definition):
            return function.name
        name = getattr(function, "__name__", repr(function))
        for alias, (module, statement) in _MODULES.items():
            if vars(module).get(name) is function:
                self.imports.add(statement)
                return f"{alias}.{name}"
        if function in (len, sum, all, any):
            return str(name)
        home = function.__module__
        if home == "__main__" or getattr(sys.modules.get(home), name, None) is not function:
            raise PortError(f"to be written out, {name} must be a function of an importable module")
        self.imports.add(f"import {home}")
        return f"{home}.{name}"

    def _subscript(self, key: Any) -> str:
        def part(item: Any) -> str:
            if not isinstance(item, slice):
                return self.text(item)
            ends = (item.start, item.stop, item.step)[: 2 if item.step is None else 3]
            return ":".join("" if end is None else self.text(end) for end in ends)

        return ", ".join(map(part, key)) or "()" if isinstance(key, tuple) else part(key)

    def text(self, value: Any) -> str:
        if isinstance(value, list):
            return self._whole_list(value) or f"[{', '.join(map(self.text, value))}]"
        if isinstance(value, tuple):
            return f"({', '.join(map(self.text, value))}{',' * (len(value) == 1)})"
        if isinstance(value, slice):
            return f"slice{self.text((value.start, value.stop, value.step))}"
        if isinstance(value, range):
            return repr(value).replace("(0, ", "(") if value.step == 1 else repr(value)
        if isinstance(value, float) and not math.isfinite(value):
            return f"{'-' * (value < 0)}torch.{abs(value)}"
        if isinstance(value, str | Code):
            return value.text if isinstance(value, Code) else quoted(value)
        if value is None or isinstance(value, int | float | torch.dtype | type(...)):
            return "..." if value is ... else repr(value)
        if name := self._name_of(value):
            return name
        if isinstance(value, Step):
            return self.call(value)
        raise PortError(f"an argument of type {type(value).__name__} cannot be written out")

    def _whole_list(self, values: list[Any]) -> str | None:
        """For a list that ends in all the items that a loop has collected."""
        last = values[-1] if values else None
        count = last.kwargs["count"] if isinstance(last, Step) and last.kind == "item" else 0
        if not isinstance(last, Step) or not count or last.args[1] + 1 != count:
            return None
        before, items = values[:-count], values[-count:]
        if [getattr(item, "args", None) for item in items] != [
            (last.args[0], i) for i in range(count)
        ]:
            return None
        name = self.text(last.args[0])
        return f"[{', '.join(map(self.text, before))}, *{name}]" if before else name
