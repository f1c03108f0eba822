"""The ops that the shared tests cover. An op joins them with one line in ENTRIES."""

from collections.abc import Callable
from dataclasses import dataclass

import torch

from torch_tfops import nn

CHANNELS = 4


class Model(torch.nn.Module):
    """A layer with the same signature as all the others: tensors in, one tensor out."""

    def __init__(self, layer, constants):
        super().__init__()
        self.layer, self.constants = layer, constants

    def forward(self, images, offsets=None):
        result = self.layer(images, *(self.constants if offsets is None else [offsets]))
        return result[0] if isinstance(result, tuple) else result


@dataclass
class Entry:
    name: str
    layer: Callable  # Takes data_format.
    constants: tuple = ()  # What the layer takes after the images, if that is not offsets.
    smooth: bool = True  # Whether finite differences give its derivative.

    def __str__(self):
        return self.name

    def model(self, data_format="NHWC", dtype=torch.float32):
        torch.manual_seed(0)
        model = Model(self.layer(data_format), self.constants).to(dtype)
        for parameter in model.parameters():
            torch.nn.init.normal_(parameter)
        return model

    def inputs(self, data_format="NHWC", dtype=torch.float32, shape=(3, 9, 11), seed=0):
        generator = torch.Generator().manual_seed(seed)
        images = torch.randn(*shape, CHANNELS, dtype=dtype, generator=generator)
        images = images if data_format == "NHWC" else images.permute(0, 3, 1, 2).contiguous()
        offsets = torch.rand(shape[0], 2, dtype=dtype, generator=generator) * 2 - 1
        return (images, offsets) if self.name == "glimpse" else (images,)

    def function(self, data_format="NHWC", dtype=torch.float32, shape=(3, 9, 11)):
        """A pure function of the inputs and the parameters, and leaf tensors to call it with."""
        model, inputs = self.model(data_format, dtype), self.inputs(data_format, dtype, shape)
        parameters = dict(model.named_parameters())

        def function(*tensors):
            given = dict(zip(parameters, tensors[len(inputs) :], strict=True))
            return torch.func.functional_call(model, given, tensors[: len(inputs)])

        return function, tuple(t.detach().requires_grad_() for t in (*inputs, *parameters.values()))


def _fused(data_format):
    pads = [[0, 0], [1, 2], [2, 1], [0, 0]]
    pads = pads if data_format == "NHWC" else [pads[axis] for axis in (0, 3, 1, 2)]
    return nn.FusedResizeAndPadConv2D(
        CHANNELS, 2, (3, 2), (7, 6), pads, strides=(2, 1), padding="SAME", data_format=data_format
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
    Entry("resize", lambda f: nn.QuantizedResizeBilinear((7, 6), data_format=f), (0.0, 1.0)),
    Entry("glimpse", lambda f: nn.ExtractGlimpse((3, 4), noise="zero", data_format=f)),
    Entry("fake", lambda f: nn.FakeQuantizedResizeBilinear(6, -1, 1, data_format=f), smooth=False),
]
