"""What every reader gives, every pass rewrites, and the converters turn into torch."""

from .graph import Call, Frame, Graph, Layer, Op, Region, Value, origin, tensor_name
from .kinds import ADDS, FUSED_BATCH_NORMS, IDENTITIES, VARIABLES
from .program import Program, Signature, Variable, Variables
from .types import NO_VALUE, Constant, Dim, DType, Shape, Slot, Stored, is_sizes

__all__ = [
    "ADDS",
    "FUSED_BATCH_NORMS",
    "IDENTITIES",
    "NO_VALUE",
    "VARIABLES",
    "Call",
    "Constant",
    "DType",
    "Dim",
    "Frame",
    "Graph",
    "Layer",
    "Op",
    "Program",
    "Region",
    "Shape",
    "Signature",
    "Slot",
    "Stored",
    "Value",
    "Variable",
    "Variables",
    "is_sizes",
    "origin",
    "tensor_name",
]
