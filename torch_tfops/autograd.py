"""One ``torch.autograd.Function`` for each op. ``apply`` takes the arguments of the op's function.

>>> x = torch.tensor([1.0, 3.0, 2.0, 0.0], requires_grad=True)
>>> MaxPoolFunction.apply(x.view(1, 2, 2, 1), 2, 2, "VALID").backward()
>>> x.grad
tensor([0., 1., 0., 0.])
"""

import torch

from .ops.extract_glimpse import ExtractGlimpseFunction
from .ops.extract_image_patches import ExtractImagePatchesFunction
from .ops.fake_quantized_resize import FakeQuantizedResizeBilinearFunction
from .ops.fused_conv import FusedResizeAndPadConv2DFunction
from .ops.max_pool import MaxPoolFunction
from .ops.quantized_resize import QuantizedResizeBilinearFunction

__all__ = [
    "ExtractGlimpseFunction",
    "ExtractImagePatchesFunction",
    "FakeQuantizedResizeBilinearFunction",
    "FusedResizeAndPadConv2DFunction",
    "MaxPoolFunction",
    "QuantizedResizeBilinearFunction",
]

# Otherwise torch.compile would skip `apply` and hand its arguments straight to `forward`.
for _name in __all__:
    torch.compiler.allow_in_graph(globals()[_name])
