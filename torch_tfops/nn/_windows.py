"""The layers that look at windows of an image."""

from collections.abc import Sequence

from torch import Tensor

from .._arguments import Array, Ints, Paddings
from ..ops import extract_glimpse, extract_image_patches, max_pool
from ._layer import Layer, keras_arguments, padding_argument


class ExtractImagePatches(Layer):
    """The layer for `torch_tfops.extract_image_patches`, which describes the arguments.

    >>> ExtractImagePatches(16, 16, 1, "valid")
    ExtractImagePatches(ksizes=(16, 16), strides=(16, 16), rates=(1, 1), padding='VALID')
    """

    @keras_arguments(sizes="ksizes")
    def __init__(
        self,
        ksizes: Ints,
        strides: Ints,
        rates: Ints,
        padding: str,
        *,
        data_format: str | None = "NHWC",
    ) -> None:
        super().__init__()
        self.ksizes, self.strides, self.rates, self.padding, self.data_format = (
            extract_image_patches.parse(ksizes, strides, rates, padding, data_format)
        )

    def forward(self, images: Tensor) -> Tensor:
        return extract_image_patches.extract_image_patches(
            images,
            self.ksizes,
            self.strides,
            self.rates,
            self.padding,
            data_format=self.data_format,
        )


class MaxPool(Layer):
    """The layer for `torch_tfops.max_pool`, which describes the arguments. Defaults are Keras's.

    >>> MaxPool([1, 1, 3, 3], 2, "SAME", data_format="NCHW")
    MaxPool(ksize=(3, 3), strides=(2, 2), padding='SAME', data_format='NCHW')
    """

    @keras_arguments(pool_size="ksize")
    def __init__(
        self,
        ksize: Ints = 2,
        strides: Ints | None = None,
        padding: str | Paddings = "VALID",
        data_format: str | None = "NHWC",
        *,
        explicit_paddings: Ints | Paddings | None = None,
    ) -> None:
        super().__init__()
        strides = ksize if strides is None else strides
        window, step, pads, self.data_format = max_pool.parse(
            ksize, strides, padding, explicit_paddings, data_format
        )
        self.ksize: tuple[int, ...] = window[:2]
        self.strides: tuple[int, ...] = step[:2]
        if (depth := window[2]) > 1:
            self.ksize = (1, 1, 1, depth) if self.data_format == "NHWC" else (1, depth, 1, 1)
            self.strides = self.ksize
        padding = padding_argument(pads, self.data_format)
        self.padding = padding if isinstance(padding, str) else "EXPLICIT"
        self.explicit_paddings = None if isinstance(padding, str) else padding

    def forward(self, input: Tensor) -> Tensor:
        return max_pool.max_pool(
            input,
            self.ksize,
            self.strides,
            self.padding,
            explicit_paddings=self.explicit_paddings,
            data_format=self.data_format,
        )


class ExtractGlimpse(Layer):
    """The layer for `torch_tfops.extract_glimpse`, which describes the arguments.

    Call it as ``layer(input, offsets)``. It fills with the same noise in training and evaluation.

    >>> ExtractGlimpse(8, uniform_noise=False)
    ExtractGlimpse(size=(8, 8), noise='gaussian')
    """

    method = "nearest"  # Format version 1 has none.

    @keras_arguments()
    def __init__(
        self,
        size: Ints,
        *,
        centered: bool = True,
        normalized: bool = True,
        noise: str | None = None,
        uniform_noise: bool | None = None,
        version: int | None = None,
        data_format: str | None = "NHWC",
        method: str = "nearest",
    ) -> None:
        super().__init__()
        self.method = extract_glimpse.parse_method(method)
        self.size, self.centered, self.normalized, self.noise, self.version, self.data_format = (
            extract_glimpse.parse(
                size, centered, normalized, noise, uniform_noise, version, data_format
            )
        )

    def forward(self, input: Tensor, offsets: Sequence[Sequence[float]] | Array) -> Tensor:
        return extract_glimpse.extract_glimpse(
            input,
            self.size,
            offsets,
            centered=self.centered,
            normalized=self.normalized,
            noise=self.noise,
            version=self.version,
            data_format=self.data_format,
            method=self.method,
        )
