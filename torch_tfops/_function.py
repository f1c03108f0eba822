"""Joins a native op to autograd, torch.func and the compiler, so that it acts like a built-in one.

A subclass of `NativeFunction` declares one op. The class is that op's kernel for the dispatcher's
Autograd key, so the derivatives hold wherever the op ends up: in a compiled, traced or exported
graph too. Under torch.func the dispatcher runs that kernel once for each level of nesting.
"""

import functools
import sys
from collections.abc import Callable
from typing import Any, ClassVar

import torch
from torch import Tensor, is_grad_enabled
from torch._C import _are_functorch_transforms_active as _in_transform
from torch._C import _AutoDispatchBelowAutograd as BelowAutograd
from torch._C import (
    _dispatch_call_boxed,
    _dispatch_tls_is_dispatch_key_included,
    _has_torch_function,
    _is_tracing,
)
from torch._functorch.utils import enable_single_level_autograd_function
from torch.autograd import forward_ad
from torch.autograd.function import _SingleLevelFunction
from torch.compiler import is_compiling

from ._library import LIBRARY, has_kernels

_LEGACY_VMAP: Any = torch._C._parse_dispatch_key("VmapMode")


def _in_onnx_export() -> bool:
    # Asking would import torch.onnx, and nobody exports without having done that.
    return "torch.onnx" in sys.modules and torch.onnx.is_in_onnx_export()


def _has_tangent(args: tuple[Any, ...]) -> bool:
    return any(
        isinstance(arg, Tensor) and torch._unpack_dual(arg, 0)[1] is not None for arg in args
    )


def primal(tensor: Tensor) -> Tensor:
    """A saved input without the tangent of the level whose ``jvp`` is running."""
    return torch._unpack_dual(tensor, 0)[0]


def _caller(function: "type[NativeFunction]") -> Callable[..., Any]:
    """A closure, because torch.compile can trace neither a Function's attributes nor its bases'."""
    op, portable, differentiable = function.op, function.portable, function.differentiable
    tensors = sum("Tensor" in str(argument.type) for argument in op._schema.arguments)
    handle, record = op._handle, function.differentiate

    def call(*args: Any) -> Any:
        if is_compiling():
            return op(*args)
        if portable and not has_kernels(args[0]):
            return portable(*args)
        leading = args[:tensors]
        if (
            _in_transform()
            or forward_ad._current_level >= 0
            or _is_tracing()
            or _has_torch_function(leading)
            or _dispatch_tls_is_dispatch_key_included(_LEGACY_VMAP)
        ):
            return op(*args)
        # Plain eager mode: what the Autograd kernel does, without the trip there and back.
        for tensor in leading:
            if tensor is not None and tensor.requires_grad and differentiable and is_grad_enabled():
                return record(*args)
        with BelowAutograd():
            return _dispatch_call_boxed(handle, *args)

    return call


class NativeFunction(torch.autograd.Function):
    """Subclasses give a ``schema`` and the static methods below. All take the op's arguments."""

    schema: ClassVar[str]
    op: ClassVar[torch._ops.OpOverload]
    call: ClassVar[Callable[..., Any]]  # Runs the op.
    # The same rules, in the form that torch.func applies to one level of nesting.
    _one_level: ClassVar[Any]

    # The tensor arguments that have one entry for each image, as the results do.
    per_image: ClassVar[tuple[int, ...]] = (0,)
    differentiable: ClassVar[bool] = True

    # The shape rule: empty results with the right sizes and strides.
    fake: ClassVar[Callable[..., Any]]
    # Optional: the op in plain torch ops, for devices that have no kernel and for ONNX.
    portable: ClassVar[Callable[..., Any] | None] = None
    # Optional: the kernel, if it is put together in Python from other ops.
    kernel: ClassVar[Callable[..., Any] | None] = None

    def __init_subclass__(cls) -> None:
        if "schema" in vars(cls):
            cls._register()
        if hasattr(cls, "op"):
            cls.call = staticmethod(_caller(cls))
            rules = {
                name: staticmethod(getattr(cls, name)) for name in ("forward", "backward", "jvp")
            }
            cls._one_level = type(cls.__name__, (_SingleLevelFunction,), rules)

    @classmethod
    def _register(cls) -> None:
        name = LIBRARY.define(cls.schema, tags=(torch.Tag.pt2_compliant_tag,))
        cls.op = getattr(torch.ops.torch_tfops, name).default
        torch.library.register_fake(cls.op, cls.fake, lib=LIBRARY)
        torch.library.register_vmap(cls.op, cls._vmap_kernel, lib=LIBRARY)
        LIBRARY.impl(name, cls._autograd_kernel, "Autograd")
        if cls.kernel or cls.portable:
            LIBRARY.impl(name, cls._default_kernel, "CompositeExplicitAutograd")

    @classmethod
    def differentiate(cls, *args: Any) -> Any:
        """Run the op and record it. Subclasses keep ``apply`` for the arguments that users give."""
        if _in_transform():
            with enable_single_level_autograd_function():
                return cls._one_level.apply(*args)
        return super(torch.autograd.Function, cls).apply(*args)  # type: ignore[misc]

    @classmethod
    def forward(cls, ctx: Any, *args: Any) -> Any:
        if _in_transform():
            # `apply` has turned differentiation off, but outer transforms still need it.
            with torch.enable_grad(), forward_ad._set_fwd_grad_enabled(True), BelowAutograd():
                output = cls.op(*args)
        else:
            with BelowAutograd():
                output = _dispatch_call_boxed(cls.op._handle, *args)
        cls.save(ctx, args, output)
        return output

    @classmethod
    def save(cls, ctx: Any, args: tuple[Any, ...], output: Any) -> None:
        """Keep what ``backward`` and ``tangent`` need."""
        raise NotImplementedError

    @classmethod
    def tangent(cls, ctx: Any, *tangents: Any) -> Any:
        """The forward-mode derivative. Saved inputs must go through `primal`."""
        raise NotImplementedError

    @classmethod
    def jvp(cls, ctx: Any, *tangents: Any) -> Any:
        # torch turns forward mode off here, which would silently drop outer levels' tangents.
        with forward_ad._set_fwd_grad_enabled(True):
            return cls.tangent(ctx, *tangents)

    @classmethod
    def _autograd_kernel(cls, *args: Any) -> Any:
        if cls.portable and (not has_kernels(args[0]) or _in_onnx_export()):
            return cls.portable(*args)
        wants_gradient = torch.is_grad_enabled() and torch._C._any_requires_grad(*args)
        if cls.differentiable and (wants_gradient or _has_tangent(args)):
            return cls.differentiate(*args)
        with BelowAutograd():
            return cls.op(*args)

    @classmethod
    def _default_kernel(cls, *args: Any) -> Any:
        run = cls.kernel if cls.kernel and has_kernels(args[0]) else cls.portable or cls.kernel
        assert run is not None
        # A result that autograd took for a view could not be changed in place.
        with torch._C._DisableAutocast(), torch._C._AutoDispatchBelowADInplaceOrView():
            return run(*args)

    @classmethod
    def _vmap_kernel(cls, info: Any, in_dims: tuple[Any, ...], *args: Any) -> tuple[Any, Any]:
        """Folds the mapped axis into the batch where that is possible, and loops otherwise."""
        mapped = {
            index: arg.movedim(dim, 0)
            for index, (arg, dim) in enumerate(zip(args, in_dims, strict=True))
            if isinstance(dim, int)
        }
        if not set(mapped) <= set(cls.per_image):
            results = [
                cls.op(*(mapped[i][entry] if i in mapped else arg for i, arg in enumerate(args)))
                for entry in range(info.batch_size)
            ]
            return torch.utils._pytree.tree_map(lambda *each: torch.stack(each), *results), 0
        folded = list(args)
        for index in cls.per_image:
            if (arg := args[index]) is not None:
                stacked = (
                    mapped[index] if index in mapped else arg.expand(info.batch_size, *arg.shape)
                )
                folded[index], sizes = stacked.flatten(0, 1), stacked.shape[:2]
        unfold = functools.partial(torch.unflatten, dim=0, sizes=sizes)
        return torch.utils._pytree.tree_map(unfold, cls.op(*folded)), 0


class LinearFunction(NativeFunction):
    """An op that is linear in its first argument, and has an adjoint with the same other arguments.

    Each is the other's gradient, so they can be differentiated any number of times.
    """

    # The second of the two names the first.
    adjoint: ClassVar["type[LinearFunction]"]

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if "adjoint" in vars(cls):
            cls.adjoint.adjoint = cls

    @classmethod
    def save(cls, ctx: Any, args: tuple[Any, ...], output: Any) -> None:
        tensors = len(cls.per_image)
        ctx.settings = args[tensors:]
        if tensors > 1:
            save_tensors(ctx, *args[1:tensors])

    @classmethod
    def backward(cls, ctx: Any, grad: Tensor) -> tuple[Any, ...]:
        rest = (*ctx.saved_tensors, *ctx.settings)
        return cls.adjoint.call(grad, *rest), *[None] * len(rest)

    @classmethod
    def tangent(cls, ctx: Any, *tangents: Any) -> Any:
        return cls.call(tangents[0], *ctx.saved_tensors, *ctx.settings)


def save_tensors(ctx: Any, *tensors: Tensor | None) -> None:
    """Save tensors for both modes of differentiation."""
    ctx.save_for_backward(*tensors)
    ctx.save_for_forward(*tensors)
