"""One layer for each op. Layers check their arguments when they are built."""

from ._convolution import Conv2D, Conv2DTranspose, DepthwiseConv2D
from ._dense import Dense
from ._fused_conv import FusedPadConv2D, FusedResizeAndPadConv2D
from ._normalization import BatchNormalization
from ._resize import (
    FakeQuantizedResizeBilinear,
    QuantizedResizeBilinear,
    ResizeArea,
    ResizeBicubic,
    ResizeBilinear,
    ResizeNearestNeighbor,
)
from ._stateless import (
    AvgPool,
    BatchToSpaceND,
    CombineImagePatches,
    CropAndResize,
    DepthToSpace,
    LocalResponseNormalization,
    MaxPoolWithArgmax,
    MirrorPad,
    SpaceToBatchND,
    SpaceToDepth,
)
from ._windows import ExtractGlimpse, ExtractImagePatches, MaxPool

__all__ = [
    "AvgPool",
    "BatchNormalization",
    "BatchToSpaceND",
    "CombineImagePatches",
    "Conv2D",
    "Conv2DTranspose",
    "CropAndResize",
    "Dense",
    "DepthToSpace",
    "DepthwiseConv2D",
    "ExtractGlimpse",
    "ExtractImagePatches",
    "FakeQuantizedResizeBilinear",
    "FusedPadConv2D",
    "FusedResizeAndPadConv2D",
    "LocalResponseNormalization",
    "MaxPool",
    "MaxPoolWithArgmax",
    "MirrorPad",
    "QuantizedResizeBilinear",
    "ResizeArea",
    "ResizeBicubic",
    "ResizeBilinear",
    "ResizeNearestNeighbor",
    "SpaceToBatchND",
    "SpaceToDepth",
]
