"""Joins a native op to autograd, torch.func and the compiler, so that it acts like a built-in one.

A subclass of `NativeFunction` declares one op. The class is that op's kernel for the dispatcher's
Autograd key, so the derivatives hold wherever the op ends up: in a compiled, traced or exported
graph too. Under torch.func the dispatcher runs that kernel once for each level of nesting.
"""

import sys
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor, is_grad_enabled
from torch.autograd import forward_ad
from torch.compiler import is_compiling

from . import _internals
from ._internals import BelowAutograd, in_transform, is_plain_eager, set_forward_mode
from ._library import LIBRARY, has_kernels

NATIVE_FUNCTIONS: "list[type[NativeFunction]]" = []


def is_eager_cpu(*tensors: Tensor) -> bool:
    """Whether a call on these may take one of the kernels of `_eager`. None takes empty tensors."""
    if is_compiling() or not (_internals.TAKES_SHORTCUTS and is_plain_eager(tensors)):
        return False
    for tensor in tensors:
        is_plain = type(tensor) in (Tensor, torch.nn.Parameter) and (
            tensor.is_cpu or tensor.is_meta
        )
        if not (is_plain and tensor.numel() and has_kernels(tensor)):
            return False
    return True


def in_onnx_export() -> bool:
    # Asking would import torch.onnx, and nobody exports without having done that.
    return "torch.onnx" in sys.modules and torch.onnx.is_in_onnx_export()


def _has_tangent(tensor: Tensor) -> bool:
    return forward_ad.unpack_dual(tensor, level=0).tangent is not None


def primal(tensor: Tensor) -> Tensor:
    """A saved input without the tangent of the level whose ``jvp`` is running."""
    result: Tensor = forward_ad.unpack_dual(tensor, level=0).primal
    return result


def _intended_type(message: str) -> type[Exception] | None:
    """The stable ABI turns running out of memory into a RuntimeError, and torch 2.16 any error."""
    if not message.startswith(("torch_tfops: ", "crop_and_resize: ")):
        return None
    if "out of memory" in message:
        return torch.OutOfMemoryError  # Batch-size finders catch this.
    return None if "CUDA error" in message or "the storage of" in message else ValueError


def _runner(function: "type[NativeFunction]") -> Callable[..., Any]:
    """The quickest way to an op's kernel, past autograd."""
    op, tensors = _internals.kernel_of(function.op), function.tensors
    in_python = function.kernel if _internals.TAKES_SHORTCUTS else None

    def run(*args: Any) -> Any:
        if in_python and _internals.is_unobserved(args[:tensors]):
            with _internals.NoAutocast(), _internals.BelowViews():
                return in_python(*args)
        with BelowAutograd():
            return op(*args)

    return run


def _caller(function: "type[NativeFunction]") -> Callable[..., Any]:
    """A closure, because torch.compile can trace neither a Function's attributes nor its bases'."""
    op, portable, differentiable = function.op, function.portable, function.differentiable
    tensors, record, run = function.tensors, function.differentiate, function.run

    def call(*args: Any) -> Any:
        if is_compiling():
            return op(*args)
        if portable and not (_internals.AVAILABLE and has_kernels(args[0])):
            return portable(*args)
        leading = args[:tensors]
        try:
            if not (_internals.TAKES_SHORTCUTS and is_plain_eager(leading)):
                return op(*args)
            # What the Autograd kernel does, without the trip there and back.
            if differentiable and is_grad_enabled():
                for tensor in leading:
                    if tensor is not None and tensor.requires_grad:
                        return record(*args)
            return run(*args)
        except RuntimeError as error:
            if intended := _intended_type(str(error)):
                raise intended(str(error)) from None
            raise

    return call


class NativeFunction(torch.autograd.Function):
    """Subclasses give a ``schema`` and the static methods below. All take the op's arguments."""

    schema: ClassVar[str]
    op: ClassVar[Any]
    tensors: ClassVar[int]  # How many of the arguments are tensors. They come first.
    results: ClassVar[int]
    call: ClassVar[Callable[..., Any]]  # Runs the op.
    run: ClassVar[Callable[..., Any]]  # The same, without recording it.
    # The same rules, in the form that torch.func applies to one level of nesting.
    _one_level: ClassVar[Any]

    # The tensor arguments that have one entry for each image, as the results do.
    per_image: ClassVar[tuple[int, ...]] = (0,)
    differentiable: ClassVar[bool] = True

    # The shape rule: empty results with the right sizes and strides.
    fake: ClassVar[Callable[..., Any]]
    # Optional: the op in plain torch ops, for devices that have no kernel and for ONNX.
    portable: ClassVar[Callable[..., Any] | None] = None
    # Optional: the op as ONNX's own. It gives None where those have other values.
    onnx: ClassVar[Callable[..., Any] | None] = None
    # Optional: the kernel, if it is put together in Python from other ops.
    kernel: ClassVar[Callable[..., Any] | None] = None

    def __init_subclass__(cls) -> None:
        if "schema" in vars(cls):
            cls._register()

    @classmethod
    def _register(cls) -> None:
        name = LIBRARY.define(cls.schema, tags=(torch.Tag.pt2_compliant_tag,))
        cls.op = getattr(torch.ops.torch_tfops, name).default
        cls.tensors, cls.results = (part.count("Tensor") for part in cls.schema.split("->"))
        cls.run = staticmethod(_runner(cls))
        cls.call = staticmethod(_caller(cls))
        NATIVE_FUNCTIONS.append(cls)
        torch.library.register_fake(cls.op, cls.fake, lib=LIBRARY)
        torch.library.register_vmap(cls.op, cls._vmap_kernel, lib=LIBRARY)
        if not _internals.AVAILABLE:
            for key in ("Autograd", "CompositeExplicitAutograd") if cls.portable else ():
                LIBRARY.impl(name, cls.portable, key)
            return
        rules = {name: staticmethod(getattr(cls, name)) for name in ("forward", "backward", "jvp")}
        cls._one_level = type(cls.__name__, (_internals.SingleLevelFunction,), rules)
        LIBRARY.impl(name, cls._autograd_kernel, "Autograd")
        if cls.kernel or cls.portable:
            LIBRARY.impl(name, cls._default_kernel, "CompositeExplicitAutograd")

    @classmethod
    def differentiate(cls, *args: Any) -> Any:
        """Run the op and record it."""
        if in_transform():
            with _internals.allow_single_level():
                return cls._one_level.apply(*args)
        return super(torch.autograd.Function, cls).apply(*args)  # type: ignore[misc]

    @classmethod
    def forward(cls, ctx: Any, *args: Any) -> Any:
        if in_transform():
            # `apply` has turned differentiation off, but outer transforms still need it.
            with torch.enable_grad(), set_forward_mode(True), BelowAutograd():
                output = cls.op(*args)
        else:
            output = cls.run(*args)
        cls.save(ctx, args, output)
        return output

    @classmethod
    def split_batch(cls, *args: Any) -> tuple[Sequence[int], Sequence[str]]:
        """For DTensor: the arguments that can be split by their first axis, and whether each result
        is then ``"split"`` too, is to be ``"summed"``, or is ``"whole"`` on every rank."""
        return cls.per_image, ["split"] * cls.results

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
        with set_forward_mode(True):
            return cls.tangent(ctx, *tangents)

    @classmethod
    def _autograd_kernel(cls, *args: Any) -> Any:
        exports = in_onnx_export()
        if exports and cls.onnx and (result := cls.onnx(*args)) is not None:
            return result
        if cls.portable and (exports or not has_kernels(args[0])):
            return cls.portable(*args)
        tensors = [tensor for tensor in args[: cls.tensors] if tensor is not None]
        wants_gradient = is_grad_enabled() and any(tensor.requires_grad for tensor in tensors)
        if cls.differentiable and (wants_gradient or any(map(_has_tangent, tensors))):
            return cls.differentiate(*args)
        if in_transform() or _internals.has_torch_function(tensors):
            with BelowAutograd():
                return cls.op(*args)
        return cls.run(*args)

    @classmethod
    def _default_kernel(cls, *args: Any) -> Any:
        run = cls.kernel if cls.kernel and has_kernels(args[0]) else cls.portable or cls.kernel
        assert run is not None
        # A result that autograd took for a view could not be changed in place.
        with _internals.NoAutocast(), _internals.BelowViews():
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
            if cls.results == 1:
                return torch.stack(results), 0
            return tuple(torch.stack(each) for each in zip(*results, strict=True)), 0
        folded = list(args)
        for index in cls.per_image:
            if (arg := args[index]) is not None:
                stacked = (
                    mapped[index] if index in mapped else arg.expand(info.batch_size, *arg.shape)
                )
                folded[index], sizes = stacked.flatten(0, 1), stacked.shape[:2]
        result = cls.op(*folded)
        if cls.results == 1:
            return result.unflatten(0, sizes), 0
        return tuple(each.unflatten(0, sizes) for each in result), 0


class LinearFunction(NativeFunction):
    """An op that is linear in its first argument, and has an adjoint with the same other arguments.

    Each is the other's gradient, so they can be differentiated any number of times.
    """

    # The second of the two names the first.
    adjoint: ClassVar["type[LinearFunction]"]

    def __init_subclass__(cls) -> None:
        if "adjoint" in vars(cls):
            cls.adjoint.adjoint = cls
            if cls.adjoint.portable and not cls.portable:
                cls.portable = staticmethod(transposed(cls.adjoint.portable, cls.fake))
        super().__init_subclass__()

    @classmethod
    def save(cls, ctx: Any, args: tuple[Any, ...], output: Any) -> None:
        tensors = cls.tensors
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


def transposed(linear: Any, fake: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """The adjoint, in plain torch ops, of a map whose input ``fake`` describes."""

    def adjoint(grad: Tensor, *rest: Any) -> Tensor:
        like = fake(grad, *rest).zero_()
        result: Tensor = torch.func.vjp(lambda input: linear(input, *rest), like)[1](grad)[0]
        return like + result  # In the strides that the shape rule promises.

    return adjoint


def save_tensors(ctx: Any, *tensors: Tensor | None) -> None:
    """Save tensors for both modes of differentiation."""
    ctx.save_for_backward(*tensors)
    ctx.save_for_forward(*tensors)
