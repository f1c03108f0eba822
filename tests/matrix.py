"""The ops that the shared tests cover. An op joins them with one line in ENTRIES."""

from collections.abc import Callable
from dataclasses import dataclass

import torch

import torch_tfops as tfops
from torch_tfops import nn

CHANNELS = 4
KERAS = {"NHWC": "channels_last", "NCHW": "channels_first"}
SEVERAL_RESULTS = (nn.QuantizedResizeBilinear, nn.MaxPoolWithArgmax)


class Model(torch.nn.Module):
    """A layer with the same signature as all the others: tensors in, one tensor out."""

    def __init__(self, layer, arguments):
        super().__init__()
        self.layer, self.arguments = layer, arguments

    def forward(self, images, places=None):
        result = self.layer(*self.arguments(self.layer, images, places))
        if isinstance(self.layer, SEVERAL_RESULTS):
            return result[0]
        if self.arguments in (_as_signals, _as_volumes):
            dim = _first_spatial(self.layer)
            is_signal = self.arguments is _as_signals
            return result.unsqueeze(dim) if is_signal else result.flatten(dim, dim + 1)
        return result


class Call(torch.nn.Module):
    """Stands in for the layer of a function that has none."""

    def __init__(self, name, *arguments, **keywords):
        super().__init__()
        self.name, self.arguments, self.keywords = name, arguments, keywords

    def __repr__(self):
        return f"Call({self.name!r}, *{self.arguments}, **{self.keywords})"

    def forward(self, images):
        return getattr(tfops, self.name)(images, *self.arguments, **self.keywords)


def _first_spatial(layer):
    return 2 if layer.data_format.startswith("NC") else 1


def _widened(layer, images):
    """Pooling has a kernel of its own for 8 channels and more."""
    dim = 1 if _first_spatial(layer) == 2 else -1
    return images if hasattr(layer, "filter") else torch.cat([images, -images], dim)


def _as_signals(layer, images, places):
    return (_widened(layer, images).flatten(_first_spatial(layer), _first_spatial(layer) + 1),)


def _as_volumes(layer, images, places):
    slices = _widened(layer, images).unsqueeze(_first_spatial(layer))
    others = torch.zeros_like(slices) if hasattr(layer, "filter") else slices * -0.5
    return (torch.cat([others, slices, others * 4], _first_spatial(layer)),)


def _images(layer, images, places):
    return (images,)


def _with_range(layer, images, places):
    return images, 0.0, 1.0


def _with_offsets(layer, images, places):
    return images, places


def _with_boxes(layer, images, places):
    return images, places, torch.arange(images.shape[0], device=images.device)


def _as_patches(layer, images, places):
    height, width = images.shape[1:3] if layer.data_format == "NHWC" else images.shape[2:]
    return images, (height + 1, 2 * width)


def _doubled(layer, images, places):
    """For layers that need even sizes."""
    for dim in (0, 1, 2) if layer.data_format == "NHWC" else (0, 2, 3):
        images = torch.cat([images, images], dim)
    return (images,)


@dataclass
class Entry:
    name: str
    layer: Callable  # Takes data_format.
    arguments: Callable = _images  # What to call the layer with.
    places: int = 0  # How many numbers say where to look in each image.
    native: bool = True  # Whether it has ops of its own, or only torch's.
    smooth: bool = True  # Whether finite differences give its derivative.
    any_size: bool = True  # Whether one graph serves every height and width.

    def __str__(self):
        return self.name

    def model(self, data_format="NHWC", dtype=torch.float32):
        torch.manual_seed(0)
        model = Model(self.layer(data_format), self.arguments).to(dtype)
        for parameter in model.parameters():
            torch.nn.init.normal_(parameter)
        return model

    def inputs(self, data_format="NHWC", dtype=torch.float32, shape=(3, 9, 11), seed=0):
        generator = torch.Generator().manual_seed(seed)
        images = torch.randn(*shape, CHANNELS, dtype=dtype, generator=generator)
        images = images if data_format == "NHWC" else images.permute(0, 3, 1, 2).contiguous()
        places = torch.rand(shape[0], self.places, dtype=dtype, generator=generator) * 1.2 - 0.1
        return (images, places) if self.places else (images,)

    def function(self, data_format="NHWC", dtype=torch.float32, shape=(3, 9, 11)):
        """A pure function of the inputs and the parameters, and leaf tensors to call it with."""
        model, inputs = self.model(data_format, dtype), self.inputs(data_format, dtype, shape)
        parameters = dict(model.named_parameters())

        def function(*tensors):
            given = dict(zip(parameters, tensors[len(inputs) :], strict=True))
            return torch.func.functional_call(model, given, tensors[: len(inputs)])

        return function, tuple(t.detach().requires_grad_() for t in (*inputs, *parameters.values()))


def through_onnx(module, inputs, dynamic_shapes=None):
    """Exports a module, and gives a function that runs it in onnxruntime."""
    import onnxruntime  # Not every machine that runs the GPU tests has it.

    program = torch.onnx.export(
        module.eval(), tuple(inputs), dynamo=True, dynamic_shapes=dynamic_shapes
    )
    assert {node.domain for node in program.model_proto.graph.node} == {""}
    session = onnxruntime.InferenceSession(program.model_proto.SerializeToString())

    def run(*tensors):
        feed = {i.name: t.numpy() for i, t in zip(session.get_inputs(), tensors, strict=True)}
        return torch.from_numpy(session.run(None, feed)[0])

    run.ops = [node.op_type for node in program.model_proto.graph.node]
    return run


def _pads(data_format):
    pads = [[0, 0], [1, 1], [2, 1], [0, 0]]
    return pads if data_format == "NHWC" else [pads[axis] for axis in (0, 3, 1, 2)]


def _fused(data_format):
    return nn.FusedResizeAndPadConv2D(
        CHANNELS,
        2,
        (3, 2),
        (7, 6),
        _pads(data_format),
        strides=(2, 1),
        padding="SAME",
        data_format=data_format,
    )


def _channel_pool(data_format):
    window = [1, 1, 1, 2] if data_format == "NHWC" else [1, 2, 1, 1]
    return nn.MaxPool(window, window, "VALID", data_format=data_format)


ENTRIES = [
    Entry("patches", lambda f: nn.ExtractImagePatches((2, 3), 2, (2, 1), "SAME", data_format=f)),
    Entry("pool", lambda f: nn.MaxPool(3, 2, "SAME", data_format=f)),
    Entry("wide_pool", lambda f: nn.MaxPool((2, 200), (1, 2), "SAME", data_format=f)),
    Entry("channel_pool", _channel_pool),
    Entry("fused", _fused),
    Entry("resize", lambda f: nn.QuantizedResizeBilinear((7, 6), data_format=f), _with_range),
    Entry(
        "glimpse",
        lambda f: nn.ExtractGlimpse((3, 4), noise="zero", data_format=f),
        _with_offsets,
        2,
    ),
    Entry("fake", lambda f: nn.FakeQuantizedResizeBilinear(6, -1, 1, data_format=f), smooth=False),
    Entry("bilinear", lambda f: nn.ResizeBilinear((7, 6), half_pixel_centers=True, data_format=f)),
    Entry("nearest", lambda f: nn.ResizeNearestNeighbor((7, 6), align_corners=True, data_format=f)),
    Entry("bicubic", lambda f: nn.ResizeBicubic((7, 6), half_pixel_centers=True, data_format=f)),
    Entry("area", lambda f: nn.ResizeArea((7, 6), data_format=f)),
    Entry("mirror", lambda f: nn.MirrorPad(_pads(f), "SYMMETRIC")),
    Entry("average", lambda f: nn.AvgPool(3, 2, "SAME", data_format=f)),
    Entry("long_average", lambda f: nn.AvgPool((2, 40), 1, "SAME", data_format=f)),
    Entry("argmax", lambda f: nn.MaxPoolWithArgmax(3, 2, "SAME", data_format=f)),
    Entry(
        "conv",
        lambda f: nn.Conv2D(CHANNELS, 6, 3, 2, "SAME", groups=2, data_format=f),
        native=False,
    ),
    Entry("own_conv", lambda f: nn.Conv2D(CHANNELS, 6, (2, 3), (2, 1), "SAME", data_format=f)),
    Entry(
        "depthwise",
        lambda f: nn.DepthwiseConv2D(
            CHANNELS, 3, padding="SAME", depth_multiplier=2, data_format=f
        ),
        native=False,
    ),
    Entry(
        "own_depthwise",
        lambda f: nn.DepthwiseConv2D(CHANNELS, 3, 2, "SAME", data_format=f),
    ),
    Entry(
        "transposed",
        lambda f: nn.Conv2DTranspose(CHANNELS, 2, 3, 2, "SAME", data_format=f),
        native=False,
    ),
    Entry("fused_pad", lambda f: nn.FusedPadConv2D(CHANNELS, 2, 3, _pads(f), data_format=f)),
    Entry("from_depth", lambda f: nn.DepthToSpace(2, data_format=f)),
    Entry("to_depth", lambda f: nn.SpaceToDepth(2, data_format=f), _doubled),
    Entry(
        "to_batch",
        lambda f: nn.SpaceToBatchND([2], [[1, 1]], data_format=f),
        _doubled,
    ),
    Entry(
        "from_batch",
        lambda f: nn.BatchToSpaceND([2], [[1, 0]], data_format=f),
        _doubled,
    ),
    Entry("crops", lambda f: nn.CropAndResize((3, 4), data_format=f), _with_boxes, 4),
    Entry("lrn", lambda f: nn.LocalResponseNormalization(depth_radius=2, data_format=f)),
    Entry(
        "combine",
        lambda f: nn.CombineImagePatches(1, 2, (1, 2), 1, "VALID", data_format=f),
        _as_patches,
    ),
    Entry("signal_pool", lambda f: nn.MaxPool1D(3, 2, "SAME", KERAS[f]), _as_signals),
    Entry("signal_average", lambda f: nn.AvgPool1D(3, 2, "SAME", KERAS[f]), _as_signals),
    Entry("volume_pool", lambda f: nn.MaxPool3D((2, 3, 2), 2, "SAME", KERAS[f]), _as_volumes),
    Entry("volume_average", lambda f: nn.AvgPool3D((2, 3, 2), 2, "SAME", KERAS[f]), _as_volumes),
    Entry(
        "volume_patches",
        lambda f: nn.ExtractVolumePatches((2, 1, 2), 2, "SAME", data_format=KERAS[f]),
        _as_volumes,
    ),
    Entry(
        "signal_conv",
        lambda f: nn.Conv1D(CHANNELS, 3, 3, 2, "SAME", data_format=KERAS[f]),
        _as_signals,
    ),
    Entry(
        "volume_conv",
        lambda f: nn.Conv3D(CHANNELS, 3, (2, 3, 2), 3, "SAME", data_format=KERAS[f]),
        _as_volumes,
    ),
    Entry(
        "volume_transposed",
        lambda f: nn.Conv3DTranspose(
            CHANNELS, 2, (3, 2, 3), (1, 1, 2), "SAME", data_format=KERAS[f]
        ),
        _as_volumes,
        native=False,
    ),
    Entry("lanczos", lambda f: nn.Resize((5, 6), method="lanczos3", antialias=True, data_format=f)),
    Entry("with_pad", lambda f: Call("resize_with_pad", 7, 8, data_format=f), any_size=False),
    Entry(
        "crop_or_pad", lambda f: Call("resize_with_crop_or_pad", 5, 30, data_format=f), native=False
    ),
    Entry("central", lambda f: Call("central_crop", 0.5, data_format=f), native=False),
    Entry("fake_quant", lambda f: Call("fake_quant_with_min_max_vars", -1, 1), smooth=False),
    Entry(
        "smooth_glimpse",
        lambda f: nn.ExtractGlimpse((3, 4), noise="zero", data_format=f, method="bilinear"),
        _with_offsets,
        2,
    ),
]
