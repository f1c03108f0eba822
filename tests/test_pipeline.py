"""Resizing, framing, simulated quantization and the bilinear glimpse, beyond the random cases."""

import itertools
import random

import cases
import pytest
import tensorflow as tf
import torch
import torch.nn.functional as F
from compare import assert_near, assert_same_bits
from hypothesis import given
from hypothesis import strategies as st
from oracle import to_torch
from test_properties import images, pairs, seeded

import torch_tfops as tfops


@pytest.mark.parametrize("data_format", ["NHWC", "NCHW"])
@pytest.mark.parametrize(
    ("op", "arguments"),
    [
        *((f"resize_{name}", [5]) for name in ("bilinear", "nearest_neighbor", "bicubic", "area")),
        ("resize", [(4, 9), tf.image.ResizeMethod.LANCZOS5, True, True]),
        ("resize_with_pad", [9, 5, "Gaussian"]),
        ("resize_with_crop_or_pad", [9, 5]),
        ("central_crop", [0.5]),
        ("quantized_resize_bilinear", [5, 0, 1]),
        ("fake_quantized_resize_bilinear", [5, 0, 1]),
    ],
)
def test_a_single_image_is_a_batch_of_one(op, arguments, data_format):
    image = torch.randn(6, 7, 8)
    single, batch = (
        getattr(tfops, op)(x, *arguments, data_format=data_format) for x in (image, image[None])
    )
    single, batch = (r[0] if isinstance(r, tuple) else r for r in (single, batch))
    assert torch.equal(single, batch[0])


def test_sizes_round_as_tensorflow_s_float32_does():
    rng = random.Random(0)
    for _ in range(300):
        image, size = (
            torch.ones(rng.randint(20, 200), rng.randint(20, 200), 1),
            [rng.randint(20, 99) for _ in "yx"],
        )
        assert_same_bits(
            tfops.resize_with_pad(image, *size, "nearest"),
            to_torch(tf.image.resize_with_pad(image, *size, "nearest")),
        )
        expected = tf.image.resize(image, size, "nearest", preserve_aspect_ratio=True)
        assert tfops.resize(image, size, "nearest", True).shape == tuple(expected.shape)


def test_sizes_in_float32_are_compiled_anew_for_each_image():
    def fit(x):
        return tfops.resize_with_pad(tfops.resize(x, 20, preserve_aspect_ratio=True), 9, 7)

    compiled = torch.compile(fit, fullgraph=True, dynamic=True, backend="aot_eager")
    for x in (torch.randn(2, 9, 11, 3), torch.randn(2, 31, 12, 3)):
        assert torch.equal(compiled(x), fit(x))


@pytest.mark.parametrize("method", cases.METHODS)
def test_a_photograph_s_sizes(method, backend):
    image = cases.random_tensor(random.Random(0), (375, 500, 3), torch.uint8)
    for size in [(224, 224), (3, 700)]:
        expected = to_torch(tf.image.resize(image, size, method, antialias=True))
        assert_near(tfops.resize(image, size, method, antialias=True), expected)


def test_the_layer_stands_in_for_keras_s_resizing():
    x = torch.randn(2, 9, 8, 3)
    for arguments, keywords in [
        ((4, 5), {}),
        ((4, 5, "bicubic"), {"antialias": True}),
        ((), {"height": 4, "width": 12, "interpolation": "lanczos5"}),
    ]:
        expected = tf.keras.layers.Resizing(*arguments, **keywords)(x.numpy())
        assert_near(tfops.nn.Resize(*arguments, **keywords)(x), to_torch(expected))
    assert tfops.nn.Resize((4, 5), "area").method == "area"


@seeded
@given(images(), pairs(40), st.sampled_from(cases.METHODS), st.booleans())
def test_a_resize_keeps_a_constant(x, size, method, antialias):
    resized = tfops.resize(torch.full_like(x, 3), size, method, antialias=antialias)
    assert_near(resized, torch.full_like(resized, 3))


@pytest.mark.parametrize("per_channel", [False, True])
def test_a_range_s_gradient_is_tensorflow_s(per_channel, backend):
    op = "fake_quant_with_min_max_vars" + "_per_channel" * per_channel
    for seed in range(200):
        rng = random.Random(seed)
        x = cases.random_images(rng, torch.float32, 8)
        low = cases.random_tensor(rng, x.shape[3:] * per_channel, torch.float32)
        ends = [low - 1, low + 0.5] if seed % 10 else [low * 0, low * 0]
        grad = (cases.upstream(x) * 4).round()  # Whole numbers, whose sums are exact.
        settings = rng.choice([3, 8]), seed % 3 == 0
        theirs = [tf.constant(t.numpy()) for t in (x, *ends)]
        with tf.GradientTape() as tape:
            tape.watch(theirs)
            expected = getattr(tf.quantization, op)(*theirs, *settings)
        ours = [t.requires_grad_() for t in (x, *ends)]
        result = getattr(tfops, op)(*ours, *settings)
        assert_same_bits(result.detach(), to_torch(expected), seed)
        gradients = (
            torch.autograd.grad(result, ours, grad),
            tape.gradient(expected, theirs, tf.constant(grad.numpy())),
        )
        assert all(torch.equal(a, to_torch(b)) for a, b in zip(*gradients, strict=True)), seed


def test_fake_quant_at_infinities_and_on_a_reversed_range(backend):
    x = torch.tensor([torch.nan, torch.inf, -torch.inf, 1, -0.0])
    for ends in [(-1.0, 2.0), (0.0, 0.0), (2.0, -2.0)]:
        result = tfops.fake_quant_with_min_max_vars(x, *map(torch.tensor, ends))
        assert_same_bits(result, to_torch(tf.quantization.fake_quant_with_min_max_vars(x, *ends)))


def test_a_range_that_depends_on_the_input_has_second_derivatives():
    x = torch.linspace(-2, 3, 12, requires_grad=True)

    def loss(x):
        return tfops.fake_quant_with_min_max_vars(x, x.min() / 2, x.max() / 2).pow(3).sum()

    torch.testing.assert_close(
        torch.autograd.functional.hessian(loss, x), torch.func.hessian(loss)(x)
    )


MODES = list(itertools.product([False, True], [False, True], [1, 2]))


@pytest.mark.parametrize("noise", ["zero", "uniform", "gaussian"])
@pytest.mark.parametrize("data_format", ["NHWC", "NCHW"])
def test_at_whole_pixels_a_bilinear_glimpse_is_the_nearest(noise, data_format):
    x, steps = torch.randn(40, 8, 8, 8), torch.randint(-6, 7, (40, 2)) * 2.0
    steps[0, 0], steps[1, 1] = torch.nan, torch.inf
    for centered, normalized, version in MODES:
        results = []
        for method in ("nearest", "bilinear"):
            torch.manual_seed(0)
            settings = (2, 4), steps / 8 if normalized else steps, centered, normalized, noise
            results.append(
                tfops.extract_glimpse(
                    x, *settings, version=version, data_format=data_format, method=method
                )
            )
        assert torch.equal(*results)


def test_a_bilinear_glimpse_is_grid_sample_s(backend):
    for seed in range(200):
        rng = random.Random(seed)
        x = cases.random_images(rng, torch.float64, 8).requires_grad_()
        offsets = (cases.random_tensor(rng, (len(x), 2), torch.float64) * 0.5).requires_grad_()
        size = rng.randint(1, 9), rng.randint(1, 9)
        # The glimpse's center is the offset, on grid_sample's own scale.
        ys, xs = (
            offsets[:, [i]] + (2 * torch.arange(g).double() + 1 - g) / x.shape[i + 1]
            for i, g in enumerate(size)
        )
        grid = torch.stack(torch.broadcast_tensors(xs[:, None], ys[..., None]), -1)
        expected = F.grid_sample(x.movedim(-1, 1), grid, align_corners=False).movedim(1, -1)
        result = tfops.extract_glimpse(x, size, offsets, noise="zero", method="bilinear")
        gradients = (
            torch.autograd.grad(r, (x, offsets), cases.upstream(r)) for r in (result, expected)
        )
        torch.testing.assert_close(result, expected)
        torch.testing.assert_close(*gradients)


def test_offsets_have_a_true_gradient_under_noise():
    x = torch.randn(3, 5, 6, 2, dtype=torch.float64)
    offsets = torch.tensor([[0.13, -0.21], [0.93, 1.07], [-3, 0]], dtype=torch.float64)

    def glimpse(offsets):
        torch.manual_seed(0)
        return tfops.extract_glimpse(x, 4, offsets, method="bilinear")

    assert torch.autograd.gradcheck(glimpse, offsets.requires_grad_())
    assert torch.autograd.gradgradcheck(glimpse, offsets)


def test_a_bilinear_glimpse_of_integers_is_float():
    row = torch.tensor([0, 255], dtype=torch.uint8).view(1, 1, 2, 1)
    glimpse = tfops.extract_glimpse(row, 1, [[0, 0]], noise="zero", method="Bilinear")
    assert (glimpse.dtype, glimpse.item()) == (torch.float32, 127.5)


@pytest.mark.parametrize("beta", [0.3, -1.7, 0, 0.5, 0.75, 1, 4])
@pytest.mark.parametrize("bias", [0, 1, -1])
def test_normalization_keeps_its_digits_at_every_scale(beta, bias, backend):
    x = torch.logspace(-12, 12, 400).view(1, 1, 400, 1).repeat(1, 1, 1, 20)
    x[0, 0, :3, 0] = torch.tensor([0, torch.inf, torch.nan])
    norms = (x * x + bias).double()
    expected = x * (norms**-beta).float()
    actual = tfops.lrn(x, 0, bias, 1, beta)
    torch.testing.assert_close(actual, expected, rtol=5e-6, atol=1e-30, equal_nan=True)
