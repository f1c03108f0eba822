"""TensorFlow's image ops for PyTorch: the same answers, with gradients."""

import importlib
from types import ModuleType
from typing import TYPE_CHECKING

from . import nn
from ._library import BackendInfo, backend_info, set_instruction_set
from .ops.extract_glimpse import extract_glimpse
from .ops.extract_image_patches import extract_image_patches
from .ops.fake_quantized_resize import fake_quantized_resize_bilinear
from .ops.fused_conv import fused_resize_and_pad_conv2d
from .ops.max_pool import max_pool
from .ops.quantize import Quantized, dequantize, quantize
from .ops.quantized_resize import QuantizedResized, quantized_resize_bilinear

__version__ = "0.1.0"

__all__ = [
    "BackendInfo",
    "Quantized",
    "QuantizedResized",
    "autograd",
    "backend_info",
    "dequantize",
    "extract_glimpse",
    "extract_image_patches",
    "fake_quantized_resize_bilinear",
    "fused_resize_and_pad_conv2d",
    "max_pool",
    "nn",
    "quantize",
    "quantized_resize_bilinear",
    "set_instruction_set",
]

if TYPE_CHECKING:
    from . import autograd
else:

    def __getattr__(name: str) -> ModuleType:
        # That module imports torch's compiler, which takes most of a second.
        if name == "autograd":
            return importlib.import_module(".autograd", __name__)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
