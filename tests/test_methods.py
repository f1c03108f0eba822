"""The native convolutions, direct and by Winograd's method, against float64."""

import random

import pytest
import torch
from compare import assert_near, assert_same_bits

import torch_tfops as tfops
from torch_tfops.ops import _correlation, convolution
from torch_tfops.ops._correlation import DIRECT, TILED


@pytest.fixture(params=[DIRECT, TILED], ids=["direct", "tiled"])
def method(request, monkeypatch):
    """Makes every convolution take one method."""
    monkeypatch.setattr(_correlation, "choose", lambda *sizes, **_: (request.param, 0))
    _correlation.correlation_for.cache_clear()
    yield request.param
    _correlation.correlation_for.cache_clear()


def results(images, filter, bias, *settings, op=tfops.conv2d):
    leaves = [tensor.detach().requires_grad_() for tensor in (images, filter, bias)]
    output = op(*leaves[:2], *settings, bias=leaves[2])
    grad = torch.randn(output.shape, generator=torch.Generator().manual_seed(1))
    return output.detach(), *torch.autograd.grad(output, leaves, grad.to(output.dtype))


def draw(seed, method):
    rng = random.Random(seed)
    torch.manual_seed(seed)
    taps = [rng.choice([1, 2, 3, 3, 3, 4, 5, 7, 9, 10]) for _ in "yx"]
    depth, out_depth = (rng.choice([1, 2, 3, 5, 8, 16, 21, 40, 70]) for _ in "io")
    shape = rng.randint(1, 3), *(rng.randint(2 * k, 2 * k + 20) for k in taps), depth
    pads = [[0, 0], *([rng.randrange(k) for _ in "ab"] for k in taps), [0, 0]]
    stride, rate = (1, 1) if method == TILED else rng.choice([(1, 1), (2, 1), (3, 1), (1, 2)])
    tensors = (
        torch.randn(shape) + seed % 2,
        torch.randn(*taps, depth, out_depth),
        torch.randn(out_depth),
    )
    return tensors, (stride, rng.choice(["SAME", "VALID", pads]), "NHWC", rate)


def test_values_and_gradients(method, backend):
    for seed in range(40):
        tensors, settings = draw(seed, method)
        expected = results(*(tensor.double() for tensor in tensors), *settings)
        for ours, exact in zip(results(*tensors, *settings), expected, strict=True):
            assert_near(ours, exact, seed)


def test_long_sums_stay_accurate(method):
    torch.manual_seed(0)
    tensors = torch.rand(1, 20, 20, 512) + 1, torch.randn(5, 5, 512, 80), torch.randn(80)
    expected = results(*(tensor.double() for tensor in tensors), 1, "SAME")
    for ours, exact in zip(results(*tensors, 1, "SAME"), expected, strict=True):
        assert_near(ours, exact)


@pytest.mark.parametrize("value", [torch.nan, torch.inf, 3e38])
def test_an_extreme_pixel_reaches_only_its_own_windows(method, value):
    images, filter = torch.ones(1, 16, 16, 8), torch.full((3, 3, 8, 8), 0.25)
    images[0, 5, 6, 7] = value
    output = results(images, filter, torch.zeros(8), 1, "VALID")[0]
    output[0, 3:6, 4:7] = 18
    assert_near(output, torch.full_like(output, 18))


@pytest.mark.parametrize("depth", [2, 3, 8, 15])
def test_strided_1x1_filters_on_narrow_pixels(depth, monkeypatch):
    """oneDNN's gradient of these corrupts the heap."""
    monkeypatch.setattr(convolution, "is_native", lambda images: False)
    tensors = torch.randn(16, 64, 64, depth), torch.randn(1, 1, depth, 3), torch.randn(3)
    expected = results(*(tensor.double() for tensor in tensors), 2, "SAME")
    for ours, exact in zip(results(*tensors, 2, "SAME"), expected, strict=True):
        assert_near(ours, exact)


@pytest.mark.parametrize("depth", [2, 8, 15])
def test_strided_1x1_filters_in_the_fused_op(depth, backend):
    def op(images, filter, bias):
        return tfops.fused_pad_conv2d(
            images, [[0, 0]] * 4, filter, "REFLECT", 2, "VALID", bias=bias
        )

    tensors = torch.randn(16, 64, 64, depth), torch.randn(1, 1, depth, 3), torch.randn(3)
    expected = results(*(tensor.double() for tensor in tensors), op=op)
    for ours, exact in zip(results(*tensors, op=op), expected, strict=True):
        assert_near(ours, exact)


@pytest.mark.parametrize("data_format", ["NHWC", "NCHW"])
@pytest.mark.parametrize(("stride", "size"), [(1, 9), (2, 17), (2, 18), (4, 36)])
def test_large_transposed_filters(stride, size, data_format):
    shape = (2, 9, 9, 48) if data_format == "NHWC" else (2, 48, 9, 9)
    tensors = torch.randn(shape), torch.randn(3, 3, 40, 48), torch.randn(40)
    settings = (size, size), stride, "SAME", data_format
    op = tfops.conv2d_transpose
    expected = results(*(tensor.double() for tensor in tensors), *settings, op=op)
    for ours, exact in zip(results(*tensors, *settings, op=op), expected, strict=True):
        assert_near(ours, exact)


def test_results_do_not_depend_on_the_threads(method):
    tensors = torch.randn(3, 50, 60, 24), torch.randn(3, 3, 24, 40), torch.randn(40)
    before, found = torch.get_num_threads(), []
    try:
        for threads in (1, 3):
            torch.set_num_threads(threads)
            found.append(results(*tensors, 1, "SAME")[:3])
    finally:
        torch.set_num_threads(before)
    for first, second in zip(*found, strict=True):
        assert_same_bits(first, second)
