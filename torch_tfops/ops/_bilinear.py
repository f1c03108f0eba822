"""The derivatives of a native convolution: an op that is linear in its images and in its filter."""

from collections.abc import Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor

from .._function import NativeFunction, primal, save_tensors
from .._layout import GEOMETRY, NHWC, as_nhwc, empty_in_layout, sizes, spatial_sizes

Geometry = Sequence[Any]  # The fields of each axis, and then the layout.


def forward_schema(name: str, geometry: str = GEOMETRY) -> str:
    return f"{name}(Tensor input, Tensor filter, Tensor? bias, {geometry}) -> Tensor"


def backward_schema(name: str, geometry: str = GEOMETRY) -> str:
    return (
        f"{name}(Tensor grad, Tensor input, Tensor filter, bool for_input, bool for_filter, "
        f"{geometry}) -> (Tensor, Tensor)"
    )


def plus_bias(output: Tensor, bias: Tensor, layout: int) -> Tensor:
    return output + (bias if layout == NHWC else bias.view(-1, *[1] * (output.ndim - 2)))


def _sum(*terms: Tensor | None) -> Tensor | None:
    """The sum of the terms that are there."""
    present = [term for term in terms if term is not None]
    return sum(present[1:], present[0]) if present else None


class Bilinear(NativeFunction):
    """Subclasses have a `forward_schema`."""

    backward_op: ClassVar["type[BilinearBackward]"]  # That class sets this.

    @classmethod
    def save(cls, ctx: Any, args: tuple[Any, ...], output: Any) -> None:
        save_tensors(ctx, *args[:2])
        ctx.geometry = args[3:]
        ctx.set_materialize_grads(False)

    @classmethod
    def product(cls, input: Tensor | None, filter: Tensor | None, geometry: Geometry) -> Any:
        """The op without a bias. None stands for zeros."""
        return None if input is None or filter is None else cls.call(input, filter, None, *geometry)

    @classmethod
    def gradients(
        cls,
        grad: Tensor | None,
        input: Tensor,
        filter: Tensor,
        wanted: Sequence[bool],
        geometry: Geometry,
    ) -> list[Any]:
        """Those of the input, the filter and the bias."""
        of_bias = None
        if grad is not None and wanted[2]:
            of_bias = as_nhwc(grad, geometry[-1]).sum(tuple(range(grad.ndim - 1)))
        return [*cls.backward_op.wanted(grad, input, filter, wanted[:2], geometry), of_bias]

    @classmethod
    def backward(cls, ctx: Any, grad: Tensor | None) -> tuple[Any, ...]:
        input, filter = ctx.saved_tensors
        gradients = cls.gradients(grad, input, filter, ctx.needs_input_grad, ctx.geometry)
        return *gradients, *[None] * len(ctx.geometry)

    @classmethod
    def change(
        cls, input: Tensor, filter: Tensor, tangents: Sequence[Tensor | None], geometry: Geometry
    ) -> Any:
        """The result's tangent, from those of the input, the filter and the bias."""
        d_input, d_filter, d_bias = tangents
        if d_bias is not None:
            zeros = cls.fake(input, filter, None, *geometry).zero_()
            d_bias = plus_bias(zeros, d_bias, geometry[-1])
        return _sum(
            cls.product(d_input, filter, geometry), cls.product(input, d_filter, geometry), d_bias
        )

    @classmethod
    def tangent(cls, ctx: Any, *tangents: Any) -> Any:
        input, filter = map(primal, ctx.saved_tensors)
        return cls.change(input, filter, tangents[:3], ctx.geometry)


class BilinearBackward(NativeFunction):
    """Subclasses have a `backward_schema`. A gradient that is not asked for is empty.

    The input's gradient is bilinear in (grad, filter), and the filter's in (grad, input).
    """

    forward_op: ClassVar[type[Bilinear]]
    per_image = ()  # The filter's gradient is a sum over the batch.

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        cls.forward_op.backward_op = cls

    @staticmethod
    def fake(
        grad: Tensor,
        input: Tensor,
        filter: Tensor,
        for_input: bool,
        for_filter: bool,
        *geometry: Any,
    ) -> tuple[Tensor, Tensor]:
        layout = geometry[-1]
        shape = spatial_sizes(input, layout), sizes(input)[-1 if layout == NHWC else 1]
        return (
            empty_in_layout(input, layout, *shape) if for_input else input.new_empty(0),
            filter.new_empty(filter.shape if for_filter else 0),
        )

    @classmethod
    def portable(cls, grad: Tensor, input: Tensor, filter: Tensor, *settings: Any) -> Any:
        def convolve(input: Tensor, filter: Tensor) -> Any:
            assert cls.forward_op.portable
            return cls.forward_op.portable(input, filter, None, *settings[2:])

        pairs = zip(torch.func.vjp(convolve, input, filter)[1](grad), settings[:2], strict=True)
        return tuple(result if wanted else result.new_empty(0) for result, wanted in pairs)

    @classmethod
    def split_batch(cls, *args: Any) -> tuple[Sequence[int], Sequence[str]]:
        return (0, 1), ["split" if args[3] else "whole", "summed" if args[4] else "whole"]

    @classmethod
    def wanted(
        cls,
        grad: Tensor | None,
        input: Tensor,
        filter: Tensor,
        wanted: Sequence[bool],
        geometry: Geometry,
    ) -> list[Any]:
        """The gradients of the input and the filter, or None for those that are not wanted."""
        if grad is None or not any(wanted):
            return [None, None]
        results = cls.call(grad, input, filter, *wanted, *geometry)
        return [result if want else None for result, want in zip(results, wanted, strict=True)]

    @classmethod
    def _crossed(
        cls, ctx: Any, saved: Sequence[Tensor], new: Sequence[Tensor | None], wanted: Sequence[bool]
    ) -> list[Any]:
        """The input's gradient under a new filter, and the filter's under a new input."""
        (grad, input, filter), (new_input, new_filter) = saved, new
        return cls.wanted(
            grad,
            input if new_input is None else new_input,
            filter if new_filter is None else new_filter,
            (wanted[0] and new_filter is not None, wanted[1] and new_input is not None),
            ctx.geometry,
        )

    @classmethod
    def save(cls, ctx: Any, args: tuple[Any, ...], output: Any) -> None:
        save_tensors(ctx, *args[:3])
        ctx.wanted, ctx.geometry = args[3:5], args[5:]
        ctx.set_materialize_grads(False)

    @classmethod
    def backward(cls, ctx: Any, *grads: Tensor | None) -> tuple[Any, ...]:
        _, input, filter = saved = ctx.saved_tensors
        new = [grad if wanted else None for grad, wanted in zip(grads, ctx.wanted, strict=True)]
        of_grad = None
        if ctx.needs_input_grad[0]:
            of_grad = cls.forward_op.change(input, filter, (*new, None), ctx.geometry)
        crossed = cls._crossed(ctx, saved, new, ctx.needs_input_grad[1:3])
        return of_grad, *crossed, *[None] * (2 + len(ctx.geometry))

    @classmethod
    def tangent(cls, ctx: Any, *tangents: Any) -> Any:
        grad, input, filter = saved = [primal(tensor) for tensor in ctx.saved_tensors]
        terms = zip(
            cls.wanted(tangents[0], input, filter, ctx.wanted, ctx.geometry),
            cls._crossed(ctx, saved, tangents[1:3], ctx.wanted),
            (empty.zero_() for empty in cls.fake(grad, input, filter, *ctx.wanted, *ctx.geometry)),
            strict=True,
        )
        return tuple(_sum(*each) for each in terms)
