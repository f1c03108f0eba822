"""One layer for each op. Layers check their arguments when they are built."""

from ._fused_conv import FusedResizeAndPadConv2D
from ._resize import FakeQuantizedResizeBilinear, QuantizedResizeBilinear
from ._windows import ExtractGlimpse, ExtractImagePatches, MaxPool

__all__ = [
    "ExtractGlimpse",
    "ExtractImagePatches",
    "FakeQuantizedResizeBilinear",
    "FusedResizeAndPadConv2D",
    "MaxPool",
    "QuantizedResizeBilinear",
]
