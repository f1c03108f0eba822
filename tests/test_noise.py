"""The noise that fills glimpses."""

import cases
import oracle
import pytest
import tensorflow as tf
import torch
from matrix import through_onnx
from torch.utils.checkpoint import checkpoint

import torch_tfops as tfops

NOISES = ["uniform", "gaussian"]


def pure_noise(images, size, noise, data_format="NHWC"):
    far = torch.full((len(images), 2), 1e6)
    if data_format == "NHWC":
        return tfops.extract_glimpse(images, size, far, noise=noise)
    planar = images.permute(0, 3, 1, 2).contiguous()
    return tfops.extract_glimpse(planar, size, far, noise=noise, data_format="NCHW").permute(
        0, 2, 3, 1
    )


def distance(a, b):
    """The Kolmogorov-Smirnov statistic of two samples."""
    a, b = a.flatten().sort()[0], b.flatten().sort()[0]
    points = torch.cat([a, b])
    below = [torch.searchsorted(s, points, right=True) / len(s) for s in (a, b)]
    return (below[0] - below[1]).abs().max()


@pytest.mark.parametrize("data_format", ["NHWC", "NCHW"])
@pytest.mark.parametrize("noise", NOISES)
@pytest.mark.parametrize("shape", [(2, 1, 2, 1), (2, 37, 41, 3), (1, 90, 100, 5)])
def test_distribution_matches_tensorflow(shape, noise, data_format, backend):
    torch.manual_seed(0)
    scales = torch.rand(shape[0], 1, 1, shape[3]) * 5 + 0.5
    images = torch.rand(shape).square() * scales + 10 * scales
    far = tf.fill([shape[0], 2], 1e6)
    theirs = oracle.to_torch(tf.image.extract_glimpse(images.numpy(), [200, 200], far, noise=noise))
    ours = pure_noise(images, 200, noise, data_format)
    for image in range(shape[0]):
        for channel in range(shape[3]):
            # Two samples of 40,000 from one distribution differ this much once in 10^7 times.
            assert distance(ours[image, ..., channel], theirs[image, ..., channel]) < 0.021


@pytest.mark.parametrize("noise", NOISES)
def test_draws_are_independent(noise, backend):
    torch.manual_seed(0)
    fill = pure_noise(torch.randn(2, 50, 50, 2), 101, noise)
    fields = [fill[n, y : y + 100, x : x + 100, c] for n, y, x, c in [[0] * 4, *torch.eye(4).int()]]
    correlations = torch.corrcoef(torch.stack(fields).flatten(1)) - torch.eye(5)
    assert correlations.abs().max() < 0.05


@pytest.mark.parametrize("noise", NOISES)
@pytest.mark.parametrize("layout", ["NHWC", "NCHW"])
def test_noise_fills_exactly_the_overhang(layout, noise, backend):
    for case in map(cases.glimpse, range(80)):
        if case.images.is_floating_point():
            case.images = case.images.abs() + 1
            zero_filled, _, expected_gradients = case.run(layout)
            case.arguments["noise"] = noise
            filled, _, gradients = case.run(layout)
            assert torch.equal(filled.where(zero_filled != 0, 0), zero_filled), case
            assert filled.min() >= case.images.min(), case
            assert filled.max() <= case.images.max(), case
            assert torch.equal(gradients[0], expected_gradients[0]), case


@pytest.mark.parametrize("noise", NOISES)
def test_a_constant_image_fills_with_its_value(noise, backend):
    assert (pure_noise(torch.full((1, 9, 9, 3), 0.1), 5, noise) == 0.1).all()


@pytest.mark.parametrize("bad", [torch.nan, torch.inf])
def test_gaussian_fill_of_a_non_finite_channel_is_nan(bad, backend):
    images = torch.rand(1, 9, 9, 2)
    images[0, 4, 4, 1] = bad
    fill = pure_noise(images, 5, "gaussian")
    assert fill[..., 0].isfinite().all()
    assert fill[..., 1].isnan().all()


@pytest.mark.parametrize("compiled", [False, True])
def test_noise_is_fresh_and_follows_the_seed(compiled):
    images = torch.rand(1, 4, 4, 1)
    draw = torch.compile(pure_noise, fullgraph=True) if compiled else pure_noise
    runs = []
    for _ in range(2):
        torch.manual_seed(3)
        runs.append([draw(images, 6, "uniform") for _ in range(2)])
    assert not torch.equal(*runs[0])
    assert all(map(torch.equal, *runs))


@pytest.mark.parametrize("noise", NOISES)
def test_onnx_noise_matches_in_distribution(noise):
    images, far = torch.rand(1, 9, 9, 1).square(), torch.full((1, 2), 1e6)
    layer = tfops.nn.ExtractGlimpse(200, noise=noise)
    assert distance(through_onnx(layer, [images, far])(images, far), layer(images, far)) < 0.021


def test_checkpointing_draws_the_same_noise_again():
    def loss(images, weights):
        return (tfops.extract_glimpse(images, 8, [[1.0, 1.0]]) * weights).square().sum()

    inputs = [torch.rand(shape, requires_grad=True) for shape in [(1, 6, 6, 2), (8, 8, 2)]]
    torch.manual_seed(0)
    expected = torch.autograd.grad(loss(*inputs), inputs)
    torch.manual_seed(0)
    actual = torch.autograd.grad(checkpoint(loss, *inputs, use_reentrant=False), inputs)
    torch.testing.assert_close(actual, expected)


@pytest.mark.parametrize("randomness", ["same", "different"])
def test_vmap_follows_its_randomness(randomness):
    images = torch.rand(1, 4, 4, 1).expand(2, -1, -1, -1, -1)
    first, second = torch.vmap(pure_noise, (0, None, None), randomness=randomness)(
        images, 6, "uniform"
    )
    assert torch.equal(first, second) == (randomness == "same")


@pytest.mark.parametrize(
    ("noise", "uniform_noise", "meant"),
    [
        (None, None, "uniform"),
        (None, True, "uniform"),
        (None, False, "gaussian"),
        ("", False, "gaussian"),
        ("uniform", False, "uniform"),
        ("zero", False, "zero"),
    ],
)
def test_the_two_noise_arguments(noise, uniform_noise, meant):
    assert tfops.nn.ExtractGlimpse(2, noise=noise, uniform_noise=uniform_noise).noise == meant
