"""What a call costs beside its kernel's time: overhead, peak memory, and growth with the input.

Run as `python -m benchmarks.costs`.
"""

import ctypes
import re
import timeit
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import torch
import torch.nn.functional as F

import torch_tfops as tfops

from . import recipes
from .measure import as_call, race
from .report import table
from .workloads import Workload

PADS = [[0, 0], [1, 1], [1, 1], [0, 0]]


def microseconds(call: Callable[[], object]) -> str:
    return f"{min(timeit.repeat(call, number=500, repeat=9)) / 500 * 1e6:.1f}"


def overhead() -> str:
    offsets, nn = torch.zeros(1, 2), tfops.nn
    conv = nn.FusedResizeAndPadConv2D(4, 4, 3, 8, PADS, bias=False).requires_grad_(False)
    ops = {
        "torch's max_pool2d": (lambda x: F.max_pool2d(x, 2, 2), torch.nn.MaxPool2d(2), ()),
        "max_pool": (lambda x: tfops.max_pool(x, 2, 2, "SAME"), nn.MaxPool(2, 2, "SAME"), ()),
        "patches": (
            lambda x: tfops.extract_image_patches(x, 2, 2, 1, "SAME"),
            nn.ExtractImagePatches(2, 2, 1, "SAME"),
            (),
        ),
        "resize": (
            lambda x: tfops.quantized_resize_bilinear(x, (8, 8), 0.0, 1.0),
            nn.QuantizedResizeBilinear(8),
            (0.0, 1.0),
        ),
        "glimpse": (
            lambda x: tfops.extract_glimpse(x, (2, 2), offsets, noise="zero"),
            nn.ExtractGlimpse(2, noise="zero"),
            (offsets,),
        ),
        "glimpse with noise": (
            lambda x: tfops.extract_glimpse(x, (2, 2), offsets),
            nn.ExtractGlimpse(2),
            (offsets,),
        ),
        "fused": (
            lambda x: tfops.fused_resize_and_pad_conv2d(
                x, (8, 8), PADS, conv.filter, "REFLECT", 1, "VALID"
            ),
            conv,
            (),
        ),
    }
    plain = torch.randn(1, 4, 4, 4)
    learned = plain.clone().requires_grad_()

    def row(name, function, layer, others):
        torch.compiler.reset()
        calls = function, lambda x: layer(x, *others), torch.compile(function)
        return [
            name,
            *(microseconds(lambda c=c, x=x: c(x)) for c in calls for x in (plain, learned)),
        ]

    header = [
        f"{way}{grad}" for way in ("Function", "Layer", "Compiled") for grad in ("", ", grad")
    ]
    return table(["Microseconds", *header], [row(name, *entry) for name, entry in ops.items()])


def peak_bytes(call: Callable[[], object]) -> int:
    """How far resident memory rises during a call. Linux with glibc only."""

    def status(field: str) -> int:
        return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) << 10

    call()
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
    before = status("VmRSS")
    call()
    return status("VmHWM") - before


def fused_memory() -> str:
    w = Workload("fused", (1, 512, 512, 64), 3, size=(1024, 1024), out_channels=32)
    inputs = recipes.make_inputs(w, "cpu")
    output = recipes.ours(w)(*inputs)
    rows = []
    for name, grad in (("forward", None), ("both", output)):
        results = output.nbytes + (0 if grad is None else sum(t.nbytes for t in inputs))
        ours, chain = (
            peak_bytes(as_call(w, recipe, inputs, grad)) - results
            for recipe in (recipes.ours(w), recipes.plain_torch(w))
        )
        rows.append([name, f"{ours / 1e6:.0f}", f"{chain / 1e6:.0f}", f"{ours / chain:.2f}"])
    return table(["MB beyond inputs and results", "Ours", "torch's chain", "Share"], rows)


def growth() -> str:
    """Both sizes are past the caches, so that the comparison is fair."""
    shape, rows = (1, 500, 320, 64), []
    for w in [
        Workload("max_pool", shape, 3, 2),
        Workload("patches", shape, 3, 2),
        Workload("fused", shape, 3, size=(1000, 640), out_channels=16),
        Workload("resize", shape, size=(750, 480)),
        Workload("glimpse", shape, size=(500, 320)),
    ]:
        costs = []
        for each in (w, replace(w, shape=(1, 5000, 320, 64), size=(10 * w.size[0], w.size[1]))):
            inputs = recipes.make_inputs(each, "cpu")
            call = as_call(each, recipes.ours(each), inputs, recipes.ours(each)(*inputs))
            costs.append((race({"ours": [call]})["ours"], peak_bytes(call)))
        rows.append([w.op, *(f"{large / small:.1f}" for small, large in zip(*costs, strict=True))])
    return table(["Ten times the rows, both passes", "Time", "Peak memory"], rows)


if __name__ == "__main__":
    for section in (overhead, fused_memory, growth):
        print(section())
