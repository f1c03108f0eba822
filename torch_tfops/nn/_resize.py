"""The resize layers."""

from typing import Any

import torch
from torch import Tensor

from .._arguments import Ints, Scalar, flag, integer, scalar, size_pair
from .._layout import parse_data_format
from ..ops import image_resize
from ..ops.fake_quantized_resize import fake_quantized_resize_bilinear
from ..ops.quantize import MODES, check_range, parse_mode
from ..ops.quantized_resize import QuantizedResized, quantized_resize_bilinear
from ._layer import Layer, keras_arguments, target_size


class Resize(Layer):
    """The layer for `torch_tfops.resize`, which describes the arguments, and Keras's ``Resizing``.

    ``size`` is the height and width or, with ``width``, the height. A call may give or override it.

    >>> Resize(224, 160, interpolation="lanczos3", antialias=True)
    Resize(size=(224, 160), method='lanczos3', antialias=True)
    """

    @keras_arguments(height="size", interpolation="method")
    def __init__(
        self,
        size: Ints | None = None,
        width: int | str | None = None,
        method: str = "bilinear",
        *,
        preserve_aspect_ratio: bool = False,
        antialias: bool = False,
        data_format: str | None = "NHWC",
    ) -> None:
        super().__init__()
        op = "Resize"
        if isinstance(width, str):  # The function's order.
            method = width
        elif width is not None:
            size = integer(op, "height", size, 1), integer(op, "width", width, 1)
        self.size = None if size is None else size_pair(op, "size", size)
        self.method = image_resize.parse_method(op, method)
        self.preserve_aspect_ratio = flag(op, "preserve_aspect_ratio", preserve_aspect_ratio)
        self.antialias = flag(op, "antialias", antialias)
        self.data_format = parse_data_format(op, data_format)

    def forward(self, images: Tensor, size: Ints | None = None) -> Tensor:
        settings = self.method, self.preserve_aspect_ratio, self.antialias
        size = target_size(self, self.size, size)
        return image_resize.resize(images, size, *settings, data_format=self.data_format)


class _Resize(Layer):
    takes_both_flags = False

    @keras_arguments()
    def __init__(
        self,
        size: Ints | None = None,
        *,
        align_corners: bool = False,
        half_pixel_centers: bool = False,
        data_format: str | None = "NHWC",
    ) -> None:
        super().__init__()
        op = type(self).__name__
        self.size = None if size is None else size_pair(op, "size", size)
        self.align_corners = flag(op, "align_corners", align_corners)
        self.half_pixel_centers = flag(op, "half_pixel_centers", half_pixel_centers)
        self.data_format = parse_data_format(op, data_format)
        if not self.takes_both_flags:
            image_resize.check_grid(op, (self.align_corners, self.half_pixel_centers))

    def options(self) -> dict[str, Any]:
        names = "align_corners", "half_pixel_centers", "data_format"
        return {name: getattr(self, name) for name in names}


class QuantizedResizeBilinear(_Resize):
    """The layer for `torch_tfops.quantized_resize_bilinear`, which describes the arguments.

    Call it as ``layer(images, min, max)``, with ``size=`` to give or override the size.

    >>> QuantizedResizeBilinear((224, 224), half_pixel_centers=True)
    QuantizedResizeBilinear(size=(224, 224), half_pixel_centers=True)
    """

    takes_both_flags = True

    def forward(
        self, images: Tensor, min: Scalar, max: Scalar, size: Ints | None = None
    ) -> QuantizedResized:
        return quantized_resize_bilinear(
            images,
            target_size(self, self.size, size),
            min,
            max,
            **self.options(),
        )


class FakeQuantizedResizeBilinear(_Resize):
    """The layer for `torch_tfops.fake_quantized_resize_bilinear`, which describes the arguments.

    Call it as ``layer(images)``, with ``size=`` to give or override the size. An end of the range
    that is given as a ``Parameter`` is learned, and any other tensor becomes a buffer.

    >>> FakeQuantizedResizeBilinear(32, 0, 6)
    FakeQuantizedResizeBilinear(size=(32, 32), min=0.0, max=6.0)
    """

    takes_both_flags = True
    min: float | Tensor
    max: float | Tensor

    @keras_arguments()
    def __init__(
        self,
        size: Ints | None,
        min: Scalar,
        max: Scalar,
        *,
        mode: str = "MIN_COMBINED",
        align_corners: bool = False,
        half_pixel_centers: bool = False,
        data_format: str | None = "NHWC",
    ) -> None:
        super().__init__(
            size,
            align_corners=align_corners,
            half_pixel_centers=half_pixel_centers,
            data_format=data_format,
        )
        op = type(self).__name__
        self.mode = MODES[parse_mode(op, mode)]
        ends = {"min": scalar(op, "min", min), "max": scalar(op, "max", max)}
        check_range(op, ("min", "max"), ends["min"], ends["max"])
        for name, given in (("min", min), ("max", max)):
            if isinstance(given, Tensor) and not isinstance(given, torch.nn.Parameter):
                self.register_buffer(name, given.detach().clone())
            else:
                setattr(self, name, given if isinstance(given, Tensor) else ends[name])
        self._first_range = {
            name: float(end.detach())
            for name, end in ends.items()
            if isinstance(end, Tensor) and not end.is_meta
        }

    def reset_parameters(self) -> None:
        """Go back to the range that was given. One from the meta device becomes -6 to 6."""
        first_range = {"min": -6.0, "max": 6.0} | vars(self).get("_first_range", {})
        for name, value in first_range.items():
            if isinstance(end := getattr(self, name), Tensor):
                torch.nn.init.constant_(end, value)

    def forward(self, images: Tensor, size: Ints | None = None) -> Tensor:
        return fake_quantized_resize_bilinear(
            images,
            target_size(self, self.size, size),
            self.min,
            self.max,
            mode=self.mode,
            **self.options(),
        )


class ResizeBilinear(_Resize):
    """The layer for `torch_tfops.resize_bilinear`. A call may give or override ``size``."""

    def forward(self, images: Tensor, size: Ints | None = None) -> Tensor:
        size = target_size(self, self.size, size)
        return image_resize.resize_bilinear(images, size, **self.options())


class ResizeNearestNeighbor(_Resize):
    """The layer for `torch_tfops.resize_nearest_neighbor`. A call may give or override ``size``."""

    def forward(self, images: Tensor, size: Ints | None = None) -> Tensor:
        size = target_size(self, self.size, size)
        return image_resize.resize_nearest_neighbor(images, size, **self.options())


class ResizeBicubic(_Resize):
    """The layer for `torch_tfops.resize_bicubic`. A call may give or override ``size``."""

    def forward(self, images: Tensor, size: Ints | None = None) -> Tensor:
        size = target_size(self, self.size, size)
        return image_resize.resize_bicubic(images, size, **self.options())


class ResizeArea(_Resize):
    """The layer for `torch_tfops.resize_area`. A call may give or override ``size``."""

    @keras_arguments()
    def __init__(
        self,
        size: Ints | None = None,
        *,
        align_corners: bool = False,
        data_format: str | None = "NHWC",
    ) -> None:
        super().__init__(size, align_corners=align_corners, data_format=data_format)

    def forward(self, images: Tensor, size: Ints | None = None) -> Tensor:
        size = target_size(self, self.size, size)
        return image_resize.resize_area(
            images, size, align_corners=self.align_corners, data_format=self.data_format
        )
