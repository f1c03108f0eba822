"""The layers that look at windows of a signal or a volume."""

from collections.abc import Callable
from typing import ClassVar

from torch import Tensor

from .._arguments import Ints
from .._window import parse_window
from ..ops import extract_volume_patches
from ..ops.avg_pool import avg_pool
from ..ops.max_pool import max_pool
from ._layer import Layer, keras_arguments


class _Pool(Layer):
    function: ClassVar[Callable[..., Tensor]]
    spatial_rank: ClassVar[int]

    @keras_arguments(pool_size="ksize")
    def __init__(
        self,
        ksize: Ints = 2,
        strides: Ints | None = None,
        padding: str = "VALID",
        data_format: str | None = None,
    ) -> None:
        super().__init__()
        strides = ksize if strides is None else strides
        self.ksize, self.strides, self.padding, self.data_format = parse_window(
            type(self).__name__, ksize, strides, padding, data_format, self.spatial_rank
        )

    def forward(self, input: Tensor) -> Tensor:
        return type(self).function(input, self.ksize, self.strides, self.padding, self.data_format)


class MaxPool1D(_Pool):
    """The layer for `torch_tfops.max_pool` on ``[N, W, C]``. Defaults are Keras's.

    >>> MaxPool1D(3, padding="same")(torch.zeros(2, 100, 8)).shape
    torch.Size([2, 34, 8])
    """

    function, spatial_rank = staticmethod(max_pool), 1


class MaxPool3D(_Pool):
    """The layer for `torch_tfops.max_pool` on ``[N, D, H, W, C]``. Defaults are Keras's."""

    function, spatial_rank = staticmethod(max_pool), 3


class AvgPool1D(_Pool):
    """The layer for `torch_tfops.avg_pool` on ``[N, W, C]``. Defaults are Keras's."""

    function, spatial_rank = staticmethod(avg_pool), 1


class AvgPool3D(_Pool):
    """The layer for `torch_tfops.avg_pool` on ``[N, D, H, W, C]``. Defaults are Keras's."""

    function, spatial_rank = staticmethod(avg_pool), 3


class ExtractVolumePatches(Layer):
    """The layer for `torch_tfops.extract_volume_patches`, which describes the arguments."""

    @keras_arguments(sizes="ksizes")
    def __init__(
        self, ksizes: Ints, strides: Ints, padding: str, *, data_format: str | None = "NDHWC"
    ) -> None:
        super().__init__()
        self.ksizes, self.strides, self.padding, self.data_format = extract_volume_patches.parse(
            ksizes, strides, padding, data_format
        )

    def forward(self, input: Tensor) -> Tensor:
        return extract_volume_patches.extract_volume_patches(
            input, self.ksizes, self.strides, self.padding, data_format=self.data_format
        )
