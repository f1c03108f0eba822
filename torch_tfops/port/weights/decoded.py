"""Finds the weights that a graph stores as eight-bit codes."""

from collections.abc import Iterator, Sequence

import torch

from ..ir import ADDS, IDENTITIES, Graph, Op, Value, is_sizes, origin
from .uses import KERNEL_INPUTS, any_in, uses

# With these a graph quantizes a constant, or scales integer codes.
_QUANTIZING = (*IDENTITIES, "Const", "QuantizeV2", "Min", "Max", "Reshape")
_SCALING = (*ADDS, "Sub", "Mul", "RealDiv")
_MAX_QUANTIZING_NODES = 32


def is_array(op: Op) -> bool:
    """Whether it is a constant that is no scalar and no shape."""
    if not (constant := op.constant) or not (dtype := constant.dtype.in_torch):
        return False
    return bool(constant.shape and all(constant.shape) and not is_sizes(dtype, constant.shape))


def decoded_arrays(graph: Graph) -> Iterator[tuple[Op, list[int]]]:
    """Each op that turns stored codes into floats, with their shape."""
    for op in graph.ops.values():
        if op.kind not in ("Dequantize", "Cast") or not op.inputs:
            continue
        codes = origin(op.inputs[0], past=(*IDENTITIES, "QuantizeV2"))
        if not is_array(codes) or not _is_constant(op.inputs):
            continue
        shape = codes.stored_shape or []
        if op.kind == "Dequantize":
            yield op, shape
        elif codes.dtype and codes.dtype.in_torch in (torch.int8, torch.uint8):
            scaled = _scaled(op, shape)
            if scaled is not op and any_in(KERNEL_INPUTS | {"BiasAdd": (1,)}, uses(scaled)):
                yield scaled, shape


def _is_constant(values: Sequence[Value]) -> bool:
    found = [value.op for value in values]
    for op in found:
        if op.kind not in _QUANTIZING or len(found) > _MAX_QUANTIZING_NODES:
            return False
        found += [value.op for value in op.inputs]
    return True


def _scaled(cast: Op, shape: list[int]) -> Op:
    """The end of ``(cast - zero) * scale`` or the like."""
    op = cast
    for _ in range(2):
        if len(op.output().uses) != 1:
            break
        ((user, position),) = op.output().uses
        if user.kind not in _SCALING or len(user.inputs) != 2:
            break
        other = origin(user.inputs[1 - position]).constant
        if not other or (sizes := other.shape) is None or len(sizes) > len(shape):
            break
        if any(size not in (1, own) for size, own in zip(sizes[::-1], shape[::-1], strict=False)):
            break
        op = user
    return op
