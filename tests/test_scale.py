"""Tensors past 32-bit indices, and many calls. These need about 12 GB of memory."""

import gc
import os
from pathlib import Path

import pytest
import torch
from matrix import ENTRIES

import torch_tfops as tfops

pytestmark = pytest.mark.long

SIDE = 46_400  # Its square is over 2^31.
NO_PADS = [[0, 0]] * 4


def corner(tensor, side):
    return tensor[:, -side:, -side:]


@pytest.mark.parametrize("channels", [1, 64])
@pytest.mark.parametrize(
    ("op", "scale"),
    [
        (lambda x: tfops.max_pool(x, 4, 4, "VALID"), 4),
        (lambda x: tfops.extract_image_patches(x, 2, 4, 1, "VALID"), 4),
        (lambda x: tfops.quantized_resize_bilinear(x, x.shape[1] // 4, 0, 0)[0], 4),
        (lambda x: tfops.extract_glimpse(x, 8, [[1 - 7.5 / x.shape[1]] * 2], noise="zero"), 1),
        (
            lambda x: tfops.fused_resize_and_pad_conv2d(
                x, x.shape[1] // 4, NO_PADS, x.new_ones(1, 1, x.shape[3], 1), "REFLECT", 1, "SAME"
            ),
            4,
        ),
    ],
    ids=["pool", "patches", "resize", "glimpse", "fused"],
)
def test_the_far_corner_of_a_huge_image(op, scale, channels):
    side = SIDE // round(channels**0.5)
    small = torch.randint(1, 4, (1, 16, 16, channels)).bfloat16()
    huge = torch.zeros(1, side, side, channels, dtype=torch.bfloat16)
    assert huge.numel() > 2**31
    corner(huge, 16).copy_(small)
    results = []
    for images in (huge.requires_grad_(), small.requires_grad_()):
        values = corner(op(images), 8 // scale)
        results.append((values, corner(torch.autograd.grad(values.sum(), images)[0], 16).clone()))
    torch.testing.assert_close(*results, rtol=0, atol=0)


def test_huge_results():
    small = torch.randint(256, (1, SIDE // 8, SIDE // 8, 1), dtype=torch.uint8)
    huge = tfops.quantized_resize_bilinear(small, SIDE, 0, 0)[0]
    assert torch.equal(huge[:, ::8, ::8], small)
    assert torch.equal(tfops.max_pool(huge, 1, 1, "VALID"), huge)
    del huge
    patches = tfops.extract_image_patches(small, 8, 1, 1, "SAME")
    assert patches.numel() > 2**31
    assert torch.equal(patches[..., 3 * 8 + 3], small[..., 0])


def resident_bytes():
    gc.collect()
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def test_memory_does_not_grow_over_a_million_calls():
    steps = [(e.model(), [t.requires_grad_() for t in e.inputs(shape=(1, 3, 4))]) for e in ENTRIES]
    glimpse = tfops.nn.ExtractGlimpse(5)
    steps.append((glimpse, [torch.rand(1, 3, 4, 1).requires_grad_(), torch.zeros(1, 2)]))

    def run(calls):
        for _ in range(calls // (3 * len(steps)) + 1):
            for model, inputs in steps:
                model(*inputs).sum().backward()
                with torch.no_grad():
                    model(*inputs)

    run(20_000)
    before = resident_bytes()
    run(1_000_000)
    # A leak of one smallest allocation for each call of one op would be 3.5 MB.
    assert resident_bytes() - before < 2**20
