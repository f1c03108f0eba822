"""Long windows, lopsided resizes and huge dilations: right values, at a fitting cost."""

import subprocess
import sys

import pytest
import tensorflow as tf
import torch
import torch.nn.functional as F
from compare import assert_near

import torch_tfops as tfops

PEAKS = """
import resource, torch, torch_tfops as tfops

def run(n, dilation):
    shapes = (1, 1, n, 1), (1, 8, 8, 1), (2, 2, 1, 1)
    row, small, filter = (torch.ones(shape, requires_grad=True) for shape in shapes)
    pads, column = [[0, 0], [dilation, 0], [dilation, 0], [0, 0]], row.transpose(1, 2)
    for result in [
        tfops.avg_pool(row, (1, n // 40), 1, "VALID"),
        tfops.avg_pool(column, n, 1, "SAME"),
        *(
            pool(x, window, 1, "SAME")
            for pool in (tfops.avg_pool, tfops.max_pool)
            for x in (row[0], row[None], column[..., None])
            for window in (3, n // 40)
        ),
        tfops.conv1d(row[0], filter[0], 1, "SAME", dilations=dilation),
        tfops.conv3d(small[None], filter[None], 1, "SAME", dilations=dilation),
        *(resize(x, x.shape[2:0:-1]) for x in (row, column) for resize in RESIZES),
        tfops.conv2d(small, filter, 1, "SAME", dilations=dilation),
        tfops.depthwise_conv2d(small, filter, dilation, pads),
        tfops.conv2d_transpose(small, filter, (8, 8), 1, dilations=dilation),
    ]:
        result.sum().backward()
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss

METHODS = "bilinear", "nearest_neighbor", "bicubic", "area"
RESIZES = [getattr(tfops, f"resize_{method}") for method in METHODS]
RESIZES.append(lambda images, size: tfops.resize(images, size, "bicubic", antialias=True))
print(-run(400, 101) + run(400_000, 100_001))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="the peak is in kilobytes only on Linux")
def test_memory_follows_the_input_and_the_result(tmp_path):
    # Anything quadratic would need over 100 GB, or hours.
    assert int(subprocess.check_output([sys.executable, "-c", PEAKS], cwd=tmp_path)) < 150_000


def assert_matches(ours, theirs, *tensors):
    results = [function(*tensors) for function in (ours, theirs)]
    grad = torch.randn_like(results[0])
    assert_near(*(result.detach() for result in results))
    for pair in zip(*(torch.autograd.grad(r, tensors, grad) for r in results), strict=True):
        assert_near(*pair)


def test_a_long_mean_keeps_an_infinity_to_its_windows():
    row = torch.randn(1, 1, 4000, 1, dtype=torch.float64)
    row[0, 0, 2500] = torch.inf
    expected = F.avg_pool2d(row.view(1, 1, 1, -1), (1, 1000), 1).view(1, 1, -1, 1)
    torch.testing.assert_close(tfops.avg_pool(row, (1, 1000), 1, "VALID"), expected)


@pytest.mark.parametrize("name", ["resize_area", "resize_bicubic", "resize_bilinear"])
@pytest.mark.parametrize("shape", [(2, 90), (90, 2)])
def test_a_lopsided_resize(name, shape, backend):
    images, resize = torch.randn(2, *shape, 3).requires_grad_(), getattr(tfops, name)
    expected = getattr(tf.compat.v1.image, name)(images.detach(), shape[::-1])
    assert_near(resize(images, shape[::-1]).detach(), torch.tensor(expected.numpy()))
    assert_matches(
        lambda x: resize(x, shape[::-1]), lambda x: resize(resize(x, 2), shape[::-1]), images
    )


@pytest.mark.parametrize("dilations", [(5, 101), (101, 1), (60, 60)])
@pytest.mark.parametrize("taps", [2, 3])
def test_a_filter_that_spreads_far_beyond_the_image(dilations, taps):
    def padded(images, filter):
        pads = [
            pad for d in dilations[::-1] for pad in ((taps - 1) * d // 2, -((1 - taps) * d // 2))
        ]
        planar = F.pad(images.permute(0, 3, 1, 2), pads)
        return F.conv2d(planar, filter.permute(3, 2, 0, 1), dilation=dilations).permute(0, 2, 3, 1)

    def adjoint(images, filter):
        return torch.func.vjp(lambda x: padded(x, filter), images)[1](images)[0]

    tensors = [torch.randn(s).requires_grad_() for s in [(2, 8, 9, 3), (taps, taps, 3, 3)]]
    assert_matches(
        lambda x, w: tfops.conv2d(x, w, 1, "SAME", dilations=dilations), padded, *tensors
    )
    assert_matches(
        lambda x, w: tfops.conv2d_transpose(x, w, (8, 9), 1, dilations=dilations), adjoint, *tensors
    )
