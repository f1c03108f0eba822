"""One layer for each op. Layers check their arguments when they are built."""

from ._basic_cells import BasicGRU, BasicLSTM, BasicRNN
from ._block import ConvBlock
from ._convolution import (
    Conv1D,
    Conv1DTranspose,
    Conv2D,
    Conv2DTranspose,
    Conv3D,
    Conv3DTranspose,
    DepthwiseConv2D,
)
from ._dense import Dense
from ._embedding import Embedding
from ._fused_conv import FusedPadConv2D, FusedResizeAndPadConv2D
from ._group_normalization import GroupNormalization, LayerNormalization
from ._normalization import BatchNormalization
from ._prelu import PReLU
from ._projection import Projection
from ._recurrent import GRU, LSTM, SimpleRNN
from ._resize import (
    FakeQuantizedResizeBilinear,
    QuantizedResizeBilinear,
    Resize,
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
from ._volumes import AvgPool1D, AvgPool3D, ExtractVolumePatches, MaxPool1D, MaxPool3D
from ._windows import ExtractGlimpse, ExtractImagePatches, MaxPool

__all__ = [
    "GRU",
    "LSTM",
    "AvgPool",
    "AvgPool1D",
    "AvgPool3D",
    "BasicGRU",
    "BasicLSTM",
    "BasicRNN",
    "BatchNormalization",
    "BatchToSpaceND",
    "CombineImagePatches",
    "Conv1D",
    "Conv1DTranspose",
    "Conv2D",
    "Conv2DTranspose",
    "Conv3D",
    "Conv3DTranspose",
    "ConvBlock",
    "CropAndResize",
    "Dense",
    "DepthToSpace",
    "DepthwiseConv2D",
    "Embedding",
    "ExtractGlimpse",
    "ExtractImagePatches",
    "ExtractVolumePatches",
    "FakeQuantizedResizeBilinear",
    "FusedPadConv2D",
    "FusedResizeAndPadConv2D",
    "GroupNormalization",
    "LayerNormalization",
    "LocalResponseNormalization",
    "MaxPool",
    "MaxPool1D",
    "MaxPool3D",
    "MaxPoolWithArgmax",
    "MirrorPad",
    "PReLU",
    "Projection",
    "QuantizedResizeBilinear",
    "Resize",
    "ResizeArea",
    "ResizeBicubic",
    "ResizeBilinear",
    "ResizeNearestNeighbor",
    "SimpleRNN",
    "SpaceToBatchND",
    "SpaceToDepth",
]
