"""Layers that only hold a function's arguments. Each function describes them."""

from collections.abc import Sequence

import torch
from torch import Tensor

from .._arguments import Array, Ints, Paddings
from .._window import parse_window
from ..ops import (
    avg_pool,
    combine_image_patches,
    crop_and_resize,
    local_response_normalization,
    max_pool_with_argmax,
    mirror_pad,
    rearrange,
)
from ._layer import Layer


class AvgPool(Layer):
    """The layer for `torch_tfops.avg_pool`."""

    def __init__(
        self, ksize: Ints, strides: Ints, padding: str, *, data_format: str = "NHWC"
    ) -> None:
        super().__init__()
        self.keep(*parse_window("avg_pool", ksize, strides, padding, data_format))

    def forward(self, input: Tensor) -> Tensor:
        return avg_pool.avg_pool(input, **self.kept())


class MaxPoolWithArgmax(Layer):
    """The layer for `torch_tfops.max_pool_with_argmax`."""

    def __init__(
        self,
        ksize: Ints,
        strides: Ints,
        padding: str,
        *,
        output_dtype: torch.dtype = torch.int64,
        include_batch_in_index: bool = False,
        data_format: str = "NHWC",
    ) -> None:
        super().__init__()
        self.keep(
            *max_pool_with_argmax.parse(
                ksize, strides, padding, output_dtype, include_batch_in_index, data_format
            )
        )

    def forward(self, input: Tensor) -> max_pool_with_argmax.MaxPooled:
        return max_pool_with_argmax.max_pool_with_argmax(input, **self.kept())


class CombineImagePatches(Layer):
    """The layer for `torch_tfops.combine_image_patches`. A call may override ``size``."""

    def __init__(
        self,
        size: Ints,
        ksizes: Ints,
        strides: Ints,
        rates: Ints,
        padding: str,
        *,
        reduction: str = "mean",
        data_format: str = "NHWC",
    ) -> None:
        super().__init__()
        self.keep(
            *combine_image_patches.parse(
                size, ksizes, strides, rates, padding, reduction, data_format
            )
        )

    def forward(self, patches: Tensor, size: Ints | None = None) -> Tensor:
        return combine_image_patches.combine_image_patches(patches, **self.kept(size=size))


class MirrorPad(Layer):
    """The layer for `torch_tfops.mirror_pad`."""

    def __init__(self, paddings: Paddings, mode: str) -> None:
        super().__init__()
        self.keep(*mirror_pad.parse(paddings, mode))

    def forward(self, input: Tensor) -> Tensor:
        return mirror_pad.mirror_pad(input, **self.kept())


class _Blocks(Layer):
    def __init__(self, block_size: int, *, data_format: str = "NHWC") -> None:
        super().__init__()
        self.keep(*rearrange.parse_block(type(self).__name__, block_size, data_format))


class DepthToSpace(_Blocks):
    """The layer for `torch_tfops.depth_to_space`."""

    def forward(self, input: Tensor) -> Tensor:
        return rearrange.depth_to_space(input, **self.kept())


class SpaceToDepth(_Blocks):
    """The layer for `torch_tfops.space_to_depth`."""

    def forward(self, input: Tensor) -> Tensor:
        return rearrange.space_to_depth(input, **self.kept())


class SpaceToBatchND(Layer):
    """The layer for `torch_tfops.space_to_batch_nd`."""

    def __init__(self, block_shape: Ints, paddings: Paddings, *, data_format: str = "NHWC") -> None:
        super().__init__()
        self.keep(
            *rearrange.parse_blocks(
                "SpaceToBatchND", block_shape, "paddings", paddings, data_format
            )
        )

    def forward(self, input: Tensor) -> Tensor:
        return rearrange.space_to_batch_nd(input, **self.kept())


class BatchToSpaceND(Layer):
    """The layer for `torch_tfops.batch_to_space_nd`."""

    def __init__(self, block_shape: Ints, crops: Paddings, *, data_format: str = "NHWC") -> None:
        super().__init__()
        self.keep(
            *rearrange.parse_blocks("BatchToSpaceND", block_shape, "crops", crops, data_format)
        )

    def forward(self, input: Tensor) -> Tensor:
        return rearrange.batch_to_space_nd(input, **self.kept())


class CropAndResize(Layer):
    """The layer for `torch_tfops.crop_and_resize`. A call gives the boxes and their indices."""

    def __init__(
        self,
        crop_size: Ints,
        *,
        method: str = "bilinear",
        extrapolation_value: float = 0.0,
        data_format: str = "NHWC",
    ) -> None:
        super().__init__()
        self.keep(*crop_and_resize.parse(crop_size, method, extrapolation_value, data_format))

    def forward(
        self,
        image: Tensor,
        boxes: Sequence[Sequence[float]] | Array,
        box_indices: Sequence[int] | Array,
    ) -> Tensor:
        return crop_and_resize.crop_and_resize(image, boxes, box_indices, **self.kept())


class LocalResponseNormalization(Layer):
    """The layer for `torch_tfops.local_response_normalization`."""

    def __init__(
        self,
        *,
        depth_radius: int = 5,
        bias: float = 1.0,
        alpha: float = 1.0,
        beta: float = 0.5,
        data_format: str = "NHWC",
    ) -> None:
        super().__init__()
        self.keep(*local_response_normalization.parse(depth_radius, bias, alpha, beta, data_format))

    def forward(self, input: Tensor) -> Tensor:
        return local_response_normalization.local_response_normalization(input, **self.kept())
