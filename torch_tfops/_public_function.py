"""The base of the classes in `torch_tfops.autograd`."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor

from ._eager import gradients_by_recomputing
from ._function import save_tensors
from ._internals import has_torch_function, in_transform, is_tracing
from ._signatures import renamed

_RULES = ("forward", "setup_context", "backward", "vjp", "jvp")


class PublicFunction(torch.autograd.Function):
    """An ordinary Function whose ``forward`` takes ``ctx`` and the arguments of ``function``.

    ``backward`` gives a gradient for every argument of ``forward``: torch drops the extra Nones.
    """

    function: ClassVar[Callable[..., Any]]
    _own_rules: ClassVar[list[Any]]

    def __init_subclass__(cls) -> None:
        if "function" in vars(cls):
            cls._own_rules = cls._rules()
        else:  # Otherwise torch.compile would skip `apply`, which takes keywords.
            torch.compiler.allow_in_graph(cls)

    @classmethod
    def _rules(cls) -> list[Any]:
        return [getattr(cls, name) for name in _RULES]

    @classmethod
    def apply(cls, *args: Any, **kwargs: Any) -> Any:
        """Run ``forward``, and record it for ``backward``."""
        if kwargs:
            args = cls._by_position(args, kwargs)
        # The function has the same derivatives, and torch's transforms can look inside it.
        if not _only_records(args) and cls._rules() == cls._own_rules:
            names = cls._signature().parameters
            return cls.function(**dict(zip(names, args, strict=len(args) > len(names))))
        return super().apply(*args)  # type: ignore[no-untyped-call]

    @classmethod
    def _signature(cls) -> inspect.Signature:
        """That of the nearest ``forward`` that names its arguments, without ``ctx``."""
        for owner in cls.__mro__:
            parameters = list(inspect.signature(owner.forward).parameters.values())  # type: ignore[attr-defined]
            if all(p.kind is p.POSITIONAL_OR_KEYWORD for p in parameters):
                break
        takes_ctx = owner.setup_context is torch.autograd.Function.setup_context  # type: ignore[attr-defined]
        return inspect.Signature(parameters[takes_ctx:])

    @classmethod
    def _by_position(cls, args: Sequence[Any], kwargs: dict[str, Any]) -> tuple[Any, ...]:
        """The arguments up to the last one given. Autograd sees only positional ones."""
        signature = cls._signature()
        aliases = {a: n for a, n in cls.function.aliases.items() if n in signature.parameters}  # type: ignore[attr-defined]
        bound = signature.bind(*args, **renamed(cls.__name__, kwargs, aliases))
        count = list(signature.parameters).index(list(bound.arguments)[-1]) + 1
        bound.apply_defaults()
        return bound.args[:count]


def _only_records(args: Sequence[Any]) -> bool:
    """Whether a call is to be recorded for backward, and no transform or tracer is watching."""
    watched = torch.compiler.is_compiling() or in_transform() or is_tracing()
    return not (watched or has_torch_function(args)) and any(map(_requires_grad, args))


def _requires_grad(arg: Any) -> bool:
    return isinstance(arg, Tensor) and arg.requires_grad


def learned(ctx: Any, *args: Any) -> list[bool]:
    """Which of ``forward``'s arguments need gradients.

    A subclass may take other arguments, or hand on ones that it has computed. Then all do.
    """
    wanted = [_requires_grad(arg) for arg in args]
    if sum(wanted) >= sum(ctx.needs_input_grad):
        return wanted
    return [isinstance(arg, Tensor) and arg.is_floating_point() for arg in args]


def as_result(tensor: Tensor) -> Tensor:
    """For ``forward`` to return. A view that it made could not be changed in place afterwards."""
    return tensor.detach()


class Recomputed:
    """A Function's rules for a call that takes several ops. Derivatives run it again."""

    def __init__(self, function: Callable[..., Tensor]) -> None:
        self.function = function

    def forward(self, ctx: Any, *tensors: Tensor) -> Tensor:
        save_tensors(ctx, *tensors)
        return as_result(self.function(*tensors))

    def gradients(self, ctx: Any, grad: Tensor, wanted: Sequence[bool]) -> list[Tensor | None]:
        return gradients_by_recomputing(self.function, ctx.saved_tensors, grad, wanted)

    def tangent(self, ctx: Any, *tangents: Tensor | None) -> Any:
        """By reverse mode, since forward mode cannot be nested."""
        moved = {
            index: tangent
            for index, tangent in enumerate(tangents)
            if tangent is not None and tangent.is_floating_point()
        }

        def of_moved(*given: Tensor) -> Tensor:
            swapped = dict(enumerate(ctx.saved_tensors)) | dict(zip(moved, given, strict=True))
            return self.function(*swapped.values())

        inputs = tuple(ctx.saved_tensors[index] for index in moved)
        jvp: Any = torch.autograd.functional.jvp
        return jvp(of_moved, inputs, tuple(moved.values()), torch.is_grad_enabled())[1]
