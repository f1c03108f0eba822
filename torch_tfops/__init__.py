"""TensorFlow's image ops for PyTorch: the same answers, with gradients."""

import importlib
from types import ModuleType
from typing import TYPE_CHECKING

from . import _integrations, _stored, nn  # noqa: F401
from ._library import BackendInfo, backend_info, set_instruction_set
from .ops.avg_pool import avg_pool
from .ops.combine_image_patches import combine_image_patches
from .ops.convolution import (
    conv1d,
    conv1d_transpose,
    conv2d,
    conv2d_transpose,
    conv3d,
    conv3d_transpose,
    depthwise_conv2d,
)
from .ops.crop_and_resize import crop_and_resize
from .ops.extract_glimpse import extract_glimpse
from .ops.extract_image_patches import extract_image_patches
from .ops.extract_volume_patches import extract_volume_patches
from .ops.fake_quant import (
    fake_quant_with_min_max_args,
    fake_quant_with_min_max_vars,
    fake_quant_with_min_max_vars_per_channel,
)
from .ops.fake_quantized_resize import fake_quantized_resize_bilinear
from .ops.framing import central_crop, resize_with_crop_or_pad, resize_with_pad
from .ops.fused_conv import fused_pad_conv2d, fused_resize_and_pad_conv2d
from .ops.image_resize import (
    resize,
    resize_area,
    resize_bicubic,
    resize_bilinear,
    resize_nearest_neighbor,
)
from .ops.local_response_normalization import local_response_normalization
from .ops.max_pool import max_pool
from .ops.max_pool_with_argmax import MaxPooled, max_pool_with_argmax
from .ops.mirror_pad import mirror_pad
from .ops.non_max_suppression import (
    Detections,
    Selected,
    combined_non_max_suppression,
    non_max_suppression,
    non_max_suppression_with_scores,
)
from .ops.quantize import Quantized, dequantize, quantize
from .ops.quantized_resize import QuantizedResized, quantized_resize_bilinear
from .ops.rearrange import batch_to_space_nd, depth_to_space, space_to_batch_nd, space_to_depth

__version__ = "0.1.0"

# What TensorFlow also calls them.
avg_pool1d = avg_pool2d = avg_pool3d = avg_pool
batch_to_space = batch_to_space_nd
extract_patches = extract_image_patches
lrn = local_response_normalization
max_pool1d = max_pool2d = max_pool3d = max_pool
space_to_batch = space_to_batch_nd

__all__ = [
    "BackendInfo",
    "Detections",
    "MaxPooled",
    "Quantized",
    "QuantizedResized",
    "Selected",
    "autograd",
    "avg_pool",
    "avg_pool1d",
    "avg_pool2d",
    "avg_pool3d",
    "backend_info",
    "batch_to_space",
    "batch_to_space_nd",
    "central_crop",
    "combine_image_patches",
    "combined_non_max_suppression",
    "conv1d",
    "conv1d_transpose",
    "conv2d",
    "conv2d_transpose",
    "conv3d",
    "conv3d_transpose",
    "crop_and_resize",
    "depth_to_space",
    "depthwise_conv2d",
    "dequantize",
    "extract_glimpse",
    "extract_image_patches",
    "extract_patches",
    "extract_volume_patches",
    "fake_quant_with_min_max_args",
    "fake_quant_with_min_max_vars",
    "fake_quant_with_min_max_vars_per_channel",
    "fake_quantized_resize_bilinear",
    "fused_pad_conv2d",
    "fused_resize_and_pad_conv2d",
    "local_response_normalization",
    "lrn",
    "max_pool",
    "max_pool1d",
    "max_pool2d",
    "max_pool3d",
    "max_pool_with_argmax",
    "mirror_pad",
    "nn",
    "non_max_suppression",
    "non_max_suppression_with_scores",
    "port",
    "quantize",
    "quantized_resize_bilinear",
    "resize",
    "resize_area",
    "resize_bicubic",
    "resize_bilinear",
    "resize_nearest_neighbor",
    "resize_with_crop_or_pad",
    "resize_with_pad",
    "set_instruction_set",
    "space_to_batch",
    "space_to_batch_nd",
    "space_to_depth",
]

if TYPE_CHECKING:
    from . import autograd, port
else:

    def __getattr__(name: str) -> ModuleType:
        # The first imports torch's compiler, which takes most of a second.
        if name in ("autograd", "port"):
            return importlib.import_module(f".{name}", __name__)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
