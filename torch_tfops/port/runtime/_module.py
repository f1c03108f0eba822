"""A ported model's weights, inputs and checks."""

import itertools
import math
import os
import re
from collections.abc import Collection, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx import has_side_effect
from torch.nn import Module, Parameter

from ..._stored import make_contiguous
from ._inputs import as_input  # noqa: F401  Stored pickles look for it here.

_STATISTIC = re.compile(r"(moving|running)_(mean|var)|num_batches_tracked")


class Scope(Module):
    """One of TensorFlow's name scopes that is no layer. It holds layers, or weights for others."""

    def forward(self) -> None:
        """A call only runs the hooks."""

    def register_forward_pre_hook(self, *args: Any, **kwargs: Any) -> Any:
        if type(self) is Scope:
            self.__class__ = _HookedScope
        return super().register_forward_pre_hook(*args, **kwargs)


class _HookedScope(Scope):
    """Pruning and ``spectral_norm`` compute a weight in a hook, which must run when it is read."""

    _is_running = False

    def __getattribute__(self, name: str) -> Any:
        attributes = super().__getattribute__("__dict__")
        if isinstance(attributes.get(name), Tensor) and not self._is_running:
            # The compiler cannot follow a module that changes while an attribute is read.
            return torch.compiler.disable(_after_hooks)(self, name)
        return super().__getattribute__(name)


def _after_hooks(scope: _HookedScope, name: str) -> Any:
    scope._is_running = True
    try:
        scope()
        return getattr(scope, name)
    finally:
        scope._is_running = False


def _repack(module: Module, incompatible_keys: Any) -> None:
    make_contiguous(module)


def keep_contiguous(module: Module) -> None:
    """``load_state_dict(assign=True)`` would take over the strides of what was stored."""
    module.register_load_state_dict_post_hook(_repack)


def _owner(module: Module, path: str) -> tuple[Module, str]:
    contents = module.children(), module.parameters(recurse=False), module.buffers(recurse=False)
    if next(itertools.chain(*contents), None) is None:  # This is its first weight.
        keep_contiguous(module)
    *scopes, name = path.split(".")
    for scope in scopes:
        if not hasattr(module, scope):
            module.add_module(scope, Scope())
        module = getattr(module, scope)
    return module, name


def add_parameter(
    module: Module, path: str, value: Tensor, *, filter_for: str | None = None
) -> Parameter:
    """Register a Parameter at a dotted path. Stored source passes ``filter_for``, to no effect."""
    owner, name = _owner(module, path)
    parameter = Parameter(value.contiguous())
    owner.register_parameter(name, parameter)
    return parameter


def add_buffer(
    module: Module,
    path: str,
    value: Tensor,
    *,
    persistent: bool = True,
    filter_for: str | None = None,
) -> None:
    """The same for a buffer."""
    owner, name = _owner(module, path)
    owner.register_buffer(name, value.contiguous(), persistent)


def freeze(
    layer: Module, buffers: Collection[str] = (), parameters: Collection[str] = ()
) -> Module:
    """Stop some of a layer's weights from training. The first kind also stop being Parameters."""
    for name in parameters:
        layer.get_parameter(name).requires_grad_(False)
    for name in buffers:
        weight = layer.get_parameter(name).detach()
        delattr(layer, name)
        layer.register_buffer(name, weight)
    return layer


def glorot_uniform(shape: Sequence[int], dtype: torch.dtype | None = None) -> Tensor:
    """Keras's default for a filter or a matrix, whose last axes are its inputs and outputs."""
    limit = math.sqrt(6 / max(math.prod(shape[:-2]) * sum(shape[-2:]), 1))
    return torch.empty(shape, dtype=dtype).uniform_(-limit, limit)


def load_weights(
    module: Module, path: str | os.PathLike[str], keys: Collection[str] | None = None
) -> None:
    """Load a state_dict's file, or only those keys of it.

    ``load_state_dict`` would take time in the square of the number of sibling scopes.
    """
    saved, own = torch.load(path, map_location="cpu", weights_only=True), module.state_dict()
    if keys is not None:
        saved, own = ({key: state[key] for key in keys} for state in (saved, own))
    if differing := sorted(saved.keys() ^ own.keys()):
        raise RuntimeError(f"{path} is another model's: only one of them has {differing[:5]}")
    for key, tensor in own.items():
        if saved[key].shape != tensor.shape:
            shapes = f"{list(saved[key].shape)}, not {list(tensor.shape)}"
            raise RuntimeError(f"{path} is another model's: {key} has the shape {shapes}")
        tensor.copy_(saved[key].detach())


def load_constants(module: Module, path: str | os.PathLike[str]) -> None:
    """Load only what training could not bring back: the buffers that are no moving statistics."""
    state = module.state_dict(keep_vars=True)
    buffers = (key for key, tensor in state.items() if not isinstance(tensor, Parameter))
    load_weights(module, path, [key for key in buffers if not _STATISTIC.search(key)])


@has_side_effect
def check(condition: Any, message: str) -> None:
    """TensorFlow's Assert."""
    if not (condition.all() if isinstance(condition, Tensor) else condition):
        raise ValueError(message)


class _RefuseGradients(torch.autograd.Function):
    @staticmethod
    def forward(message: str, *inputs: Tensor) -> tuple[Tensor, ...]:
        return tuple(input.clone() for input in inputs)

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        ctx.message = inputs[0]

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> Any:
        raise NotImplementedError(ctx.message)


def refuse_gradients(inputs: Sequence[Tensor], message: str) -> Sequence[Tensor]:
    """The inputs, whose gradients raise an error if any of them needs one."""
    results: Sequence[Tensor] = _RefuseGradients.apply(message, *inputs)  # type: ignore[no-untyped-call]
    return results


def refuse_gradient(input: Tensor, message: str) -> Tensor:
    """The input, whose gradient raises an error."""
    return refuse_gradients([input], message)[0]


def straight_through(value: Tensor, input: Tensor) -> Tensor:
    """The value, with its gradient handed to the input unchanged."""
    return value.detach() - (input.detach() - input).nan_to_num(0)
