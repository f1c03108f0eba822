"""Laws that hold for any arguments."""

import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import torch_tfops as tfops

seeded = settings(derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))


def pairs(most, least=1):
    return st.tuples(st.integers(least, most), st.integers(least, most))


@st.composite
def images(draw):
    shape = (draw(st.integers(1, 3)), *draw(pairs(20)), draw(st.integers(1, 20)))
    generator = torch.Generator().manual_seed(draw(st.integers(0, 999)))
    return torch.randn(shape, dtype=torch.float64, generator=generator)


@seeded
@given(images(), pairs(18), pairs(4))
def test_pooling_is_the_maximum_of_patches(x, window, strides):
    x = x.abs()  # So that the patches' zero padding never wins.
    patches = tfops.extract_image_patches(x, window, strides, 1, "SAME")
    expected = patches.unflatten(3, (-1, x.shape[3])).amax(3)
    assert torch.equal(tfops.max_pool(x, window, strides, "SAME"), expected)


@seeded
@given(images(), pairs(30), pairs(4), st.booleans())
def test_the_fused_op_is_a_resize_and_a_product_with_patches(x, size, window, half_pixel):
    filter = (
        torch.arange(window[0] * window[1] * x.shape[3] * 5).double().sin().view(*window, -1, 5)
    )
    resized = tfops.quantized_resize_bilinear(x, size, 0, 0, half_pixel_centers=half_pixel)[0]
    expected = tfops.extract_image_patches(resized, window, 1, 1, "SAME") @ filter.flatten(0, 2)
    fused = tfops.fused_resize_and_pad_conv2d(
        x, size, [[0, 0]] * 4, filter, "REFLECT", 1, "SAME", half_pixel_centers=half_pixel
    )
    torch.testing.assert_close(fused, expected)


@seeded
@given(images(), pairs(5), pairs(5), pairs(3), pairs(25), st.floats(-1.5, 1.5))
def test_each_linear_gradient_is_the_adjoint(x, window, strides, rates, size, offset):
    x.requires_grad_()
    for y in (
        tfops.extract_image_patches(x, window, strides, rates, "SAME"),
        tfops.quantized_resize_bilinear(x, size, 0, 0, align_corners=True)[0],
        tfops.extract_glimpse(x, size, [[offset, -offset]] * len(x), noise="zero"),
    ):
        upstream = y.detach().cos()
        (gradient,) = torch.autograd.grad(y, x, upstream)
        torch.testing.assert_close((gradient * x).sum(), (upstream * y).sum())


@seeded
@given(images(), st.floats(-4, 0), st.floats(0.1, 4))
def test_a_round_trip_is_within_half_a_step(x, low, high):
    x = x.float().clamp(low, high)
    error = tfops.dequantize(*tfops.quantize(x, low, high)) - x
    assert error.abs().max() <= (high - low) / 255 / 2 + 1e-6
