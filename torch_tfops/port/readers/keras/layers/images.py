"""Layers that prepare and augment images."""

import functools
from collections.abc import Callable
from typing import Any

import torch_tfops as tfops

from .... import runtime
from ....ir import Dim
from ....ir.shapes import of_rank
from ..calls import Build, Call, layer
from ..symbols import Symbol
from .reshaping import METHODS

# They do nothing in evaluation.
_ONLY_IN_TRAINING = """
    AugMix CutMix MixUp RandAugment RandomColorDegeneration RandomColorJitter RandomElasticTransform
    RandomErasing RandomGaussianBlur RandomGrayscale RandomHue RandomInvert RandomPerspective
    RandomPosterization RandomSaturation RandomSharpness RandomShear Solarization
""".split()  # noqa: SIM905


def _in_any_layout(build: Callable[[Call, Symbol], Any], call: Call) -> Any:
    x = call.input.real()
    return (
        build(call, x.moveaxis(-3, -1)).moveaxis(-1, -3) if call.channels_first else build(call, x)
    )


def _image_layer(*kinds: str) -> Callable[[Callable[[Call, Symbol], Any]], Build]:
    """For a function that takes and gives images with their channels last."""
    return lambda build: layer(*kinds)(functools.partial(_in_any_layout, build))


def sized(*size: Any) -> Callable[..., Any]:
    """The rule for images that get this height and width."""
    return lambda shape: [*(shape := shape or of_rank(None, 4))[:-3], *size, shape[-1]]


def _size(call: Call) -> tuple[int, int]:
    return call.integer("height"), call.integer("width")


def _pair(call: Call, key: str) -> tuple[float, float]:
    """One number stands for the range from its negative to it."""
    given = call.get(key)
    low, high = given if isinstance(given, list) else (-abs(given), abs(given))
    return float(low), float(high)


@layer("Rescaling", mask="own")
def rescaling(call: Call) -> Any:
    x, scale, offset, mask = call.input.real(), call.get("scale"), call.get("offset", 0), call.mask
    x = x * scale + offset if offset else x * scale
    return x.masked(mask if call.version.major > 2 else None)


def resized(call: Call, x: Symbol, size: Any) -> Symbol:
    """Also for ``keras.ops.image.resize``, which has the same entries."""
    call.choice("fill_mode", "constant")
    fill, shapes = call.number("fill_value", 0), sized(Dim(), Dim())
    if call.flag("crop_to_aspect_ratio"):
        x = call.ops.call(runtime.crop_to_aspect_ratio, x, size, shapes=shapes)
    if call.flag("pad_to_aspect_ratio"):
        x = call.ops.call(runtime.pad_to_aspect_ratio, x, size, fill, shapes=shapes)
    options: dict[str, Any] = {"antialias": True} if call.flag("antialias") else {}
    method = call.choice("interpolation", "bilinear", *METHODS)
    return call.ops.call(tfops.resize, x, size, method, shapes=sized(*size), **options)


@_image_layer("Resizing")
def resizing(call: Call, x: Symbol) -> Symbol:
    return resized(call, x, _size(call))


def resize_op(call: Call) -> Any:
    return _in_any_layout(lambda call, x: resized(call, x, call.integers("size", 2)), call)


@_image_layer("CenterCrop")
def center_crop(call: Call, x: Symbol) -> Symbol:
    return call.ops.call(runtime.center_crop, x, _size(call), shapes=sized(*_size(call)))


@_image_layer("RandomCrop")
def random_crop(call: Call, x: Symbol) -> Any:
    size, resizes = _size(call), not call.version.since(3, 6)
    if not (resizes or call.version.since(3, 8)):
        raise NotImplementedError("what Keras 3.6 and 3.7 crop in evaluation is not implemented")
    shapes = sized(*(Dim(declared=length) for length in size))
    return call.in_training(runtime.random_crop, x, size, resizes=resizes, shapes=shapes)


@_image_layer("RandomFlip")
def random_flip(call: Call, x: Symbol) -> Any:
    mode = call.choice("mode", "horizontal_and_vertical", "horizontal", "vertical")
    axes = [axis for word, axis in (("horizontal", -2), ("vertical", -3)) if word in mode]
    # Later versions draw once for both.
    flips = [axes] if call.version.since(3, 6) else [[axis] for axis in axes]
    return call.in_training(runtime.random_flip, x, flips)


def _sampling(call: Call) -> dict[str, Any]:
    return {
        "nearest": call.choice("interpolation", "bilinear", "nearest") == "nearest",
        "mode": call.choice("fill_mode", "reflect", "constant", "wrap", "nearest").upper(),
        "fill": call.number("fill_value", 0),
    }


@_image_layer("RandomRotation")
def random_rotation(call: Call, x: Symbol) -> Any:
    call.ignore("value_range")
    return call.in_training(runtime.random_rotation, x, _pair(call, "factor"), **_sampling(call))


@_image_layer("RandomZoom")
def random_zoom(call: Call, x: Symbol) -> Any:
    width = None if call.get("width_factor", None) is None else _pair(call, "width_factor")
    height = _pair(call, "height_factor")
    return call.in_training(runtime.random_zoom, x, height, width, **_sampling(call))


@_image_layer("RandomTranslation")
def random_translation(call: Call, x: Symbol) -> Any:
    ranges = _pair(call, "height_factor"), _pair(call, "width_factor")
    return call.in_training(runtime.random_translation, x, *ranges, **_sampling(call))


@_image_layer("RandomHeight", "RandomWidth")
def random_stretch(call: Call, x: Symbol) -> Any:
    axis, method = (
        int("Width" in call.layer.kind),
        call.choice("interpolation", "bilinear", *METHODS),
    )
    return call.in_training(runtime.random_stretch, x, axis, _pair(call, "factor"), method)


def _value_range(call: Call) -> tuple[float, float]:
    return _pair(call, "value_range") if call.get("value_range", None) else (0.0, 255.0)


@_image_layer("RandomContrast")
def random_contrast(call: Call, x: Symbol) -> Any:
    less, more = map(abs, _pair(call, "factor"))
    ranges = (1 - less, 1 + more), _value_range(call)
    return call.in_training(runtime.random_contrast, x, *ranges, per_image=call.version.major > 2)


@_image_layer("RandomBrightness")
def random_brightness(call: Call, x: Symbol) -> Any:
    return call.in_training(runtime.random_brightness, x, _pair(call, "factor"), _value_range(call))


@layer(*_ONLY_IN_TRAINING)
def not_in_evaluation(call: Call) -> Any:
    call.ignore(*call.entries)
    what = f"the layer {call.place.name!r} ({call.layer.kind})"
    return call.in_training(runtime.only_in_evaluation, call.input.real(), what)
