"""Records what a user's own module does, so that the source can say it without importing it."""

from typing import Any

import torch
from torch import fx
from torch.fx.node import map_aggregate
from torch.nn import Module

from ... import nn
from .. import runtime
from .._layers import Ported
from .steps import Member, Step


def is_public(module: Module) -> bool:
    """Whether the source can make it by its class's name."""
    homes = (nn, torch.nn, runtime)
    is_named = any(getattr(home, type(module).__name__, None) is type(module) for home in homes)
    holds_others = type(module) in (runtime.SuppliedFunction, nn.ConvBlock)
    return isinstance(module, Ported) or (is_named and not holds_others)


class _Tracer(fx.Tracer):
    proxy_buffer_attributes = True

    def is_leaf_module(self, m: Module, module_qualified_name: str) -> bool:
        return is_public(m) and type(m) is not torch.nn.Sequential


class Traced(Module):
    """A call of ``inner``, whose ``graph`` takes the list of the tensors in the arguments."""

    def __init__(self, inner: Module, args: Any, kwargs: Any) -> None:
        super().__init__()
        self.inner, self._arguments = inner, (tuple(args), dict(kwargs))
        self.tensors: list[Any] = []
        self.graph = _Tracer().trace(self)
        self.constants = {k: v for k, v in vars(self).items() if isinstance(v, torch.Tensor)}
        for name, tensor in self.constants.items():
            delattr(self, name)
            self.register_buffer(name, tensor, persistent=False)

    def forward(self, tensors: Any) -> Any:
        def traced(leaf: Any) -> Any:
            if not isinstance(leaf, Step | Member):
                return leaf
            self.tensors.append(leaf)
            return tensors[len(self.tensors) - 1]

        args, kwargs = map_aggregate(self._arguments, traced)
        return self.inner(*args, **kwargs)


def trace(module: Module, args: Any, kwargs: Any) -> Traced | str:
    """Or else the reason why no one list of calls stands for it."""
    modes = {each: each.training for each in module.modules()}
    try:
        first, second = (Traced(module.train(mode), args, kwargs) for mode in (False, True))
    except Exception as error:  # It is the user's code, run on stand-ins.
        return f"torch.fx cannot trace it ({error!s:.200})"
    finally:
        for each, mode in modes.items():
            each.training = mode
    pairs = zip(first.constants.values(), second.constants.values(), strict=False)
    if str(first.graph) != str(second.graph) or not all(a.equal(b) for a, b in pairs):
        return "it depends on the mode, or draws random numbers"
    return first
