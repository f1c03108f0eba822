"""Teaches DTensor and the FLOP counter about the native ops."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import torch

from . import _internals
from ._function import NATIVE_FUNCTIONS, NativeFunction
from ._imports import after_import
from ._layout import NHWC


def _shardings(function: type[NativeFunction], *args: Any) -> list[tuple[list[Any], list[Any]]]:
    """The placements of the results and of the arguments under which each rank can work alone."""
    from torch.distributed.tensor import Partial, Replicate, Shard

    def of_arguments(sharded: Sequence[int]) -> list[Any]:
        return [
            None if arg is None or i >= function.tensors else Shard(0) if i in sharded else whole
            for i, arg in enumerate(args)
        ]

    whole, kinds = Replicate(), {"split": Shard(0), "summed": Partial(), "whole": Replicate()}
    choices: list[Any] = [([whole] * function.results, of_arguments(()))]
    sharded, results = function.split_batch(*args)
    if sharded:
        choices.append(([kinds[kind] for kind in results], of_arguments(sharded)))
    return choices


def _register_shardings() -> None:
    from torch.distributed.tensor.experimental import register_sharding

    for function in NATIVE_FUNCTIONS if _internals.AVAILABLE else ():
        register_sharding(function.op)(functools.partial(_shardings, function))
        _internals.key_shardings_by_settings(function.op, function.tensors)


def _convolution_flops(result: Sequence[int], filter: Sequence[int], layout: int) -> int:
    """Those of the plain convolution, as torch counts them whatever method it takes."""
    return 2 * math.prod(result) // result[-1 if layout == NHWC else 1] * math.prod(filter)


def _register_flops() -> None:
    from torch.utils.flop_counter import register_flop_formula

    def forward(_: Any, filter: Sequence[int], *rest: Any, out_shape: Sequence[int]) -> int:
        return _convolution_flops(out_shape, filter, rest[-1])

    def backward(grad: Any, _: Any, filter: Sequence[int], *rest: Any, out_shape: Any) -> int:
        for_input, for_filter, *_, layout = rest
        return _convolution_flops(grad, filter, layout) * int(for_input + for_filter)

    ops = torch.ops.torch_tfops
    register_flop_formula(
        [ops.convolve, ops.convolve_untiled, ops.convolve_volumes, ops.fused_conv]
    )(forward)
    register_flop_formula(
        [ops.convolve_backward, ops.convolve_volumes_backward, ops.fused_conv_backward]
    )(backward)


after_import("torch.distributed.tensor", _register_shardings)
after_import("torch.utils.flop_counter", _register_flops)
