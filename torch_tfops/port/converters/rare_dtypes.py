"""Refuses complex and wide unsigned tensors in every op that is not known to get them right."""

import dataclasses
import functools
from typing import Any

import torch

from ..ir import VARIABLES
from .node import CONVERTERS, Convert, Node
from .operands import refuse_dtypes
from .widening import WIDENED

_DATA_TYPES = ("T", "Tparams", "Ta", "dtype", "Tidx")  # An op's is the first of these that it has.
# The modules whose ops only hand on or hold what they are given.
_HOLDING = ("lists", "plumbing", "state")
_MOVING = """
    Bitcast BroadcastTo Concat ConcatV2 ConjugateTranspose DeepCopy DiagPart DynamicPartition Equal
    ExpandDims Fill Gather GatherNd GatherV2 MatrixDiag MatrixDiagPart NotEqual OnesLike Pack Pad
    Rank Reshape ResourceGather Roll Shape ShapeN Size Slice Split SplitV Squeeze Tile Transpose
    Unpack Where ZerosLike
"""
_UNSIGNED = """
    BatchToSpace BatchToSpaceND DepthToSpace Empty LeftShift PopulationCount RightShift SpaceToBatch
    SpaceToBatchND SpaceToDepth StatelessRandomUniformFullInt StatelessRandomUniformFullIntV2
"""
_UINT16 = """
    CropAndResize ExtractImagePatches ExtractVolumePatches MaxPool MaxPoolV2 MaxPoolWithArgmax
    MirrorPad ResizeArea ResizeBicubic ResizeBilinear ResizeNearestNeighbor ScaleAndTranslate TopKV2
"""
_COMPLEX = """
    Add AddN AddV2 Angle BatchMatMul BatchMatMulV2 BatchMatMulV3 ComplexAbs Conj Cos Cumsum Div
    Einsum Exp Imag Log MatMul Mean Mul Neg Real RealDiv Reciprocal ReverseV2 Select SelectV2 Sin
    Sqrt Square StridedSlice Sub Sum
"""
# The ops that take each dtype.
TAKING = {
    torch.uint16: {*f"{_MOVING} {_UNSIGNED} {_UINT16}".split(), *WIDENED[torch.uint16]},
    **{t: {*(_MOVING + _UNSIGNED).split(), *WIDENED[t]} for t in (torch.uint32, torch.uint64)},
    **{t: {*(_MOVING + _COMPLEX).split()} for t in (torch.complex64, torch.complex128)},
}


def _refusing(convert: Convert, dtypes: list[torch.dtype]) -> Convert:
    @functools.wraps(convert)
    def convert_or_refuse(node: Node) -> Any:
        attribute = next((name for name in _DATA_TYPES if name in node.operation.attrs), "T")
        refuse_dtypes(node, *dtypes, attribute=attribute)
        return convert(node)

    return convert_or_refuse


def refused_dtypes(op: str) -> list[torch.dtype]:
    if op in VARIABLES:  # It would not follow the model through `.to()`.
        return [dtype for dtype in TAKING if dtype.is_complex]
    if CONVERTERS[op].convert.__module__.rpartition(".")[2] in _HOLDING:
        return []
    return [dtype for dtype, ops in TAKING.items() if op not in ops]


CONVERTERS.update(
    {
        op: dataclasses.replace(known, convert=_refusing(known.convert, dtypes))
        for op, known in CONVERTERS.items()
        if (dtypes := refused_dtypes(op))
    }
)
