"""Derivatives against finite differences, and their repeatability."""

import cases
import pytest
import torch
from compare import assert_near, assert_same_bits
from matrix import ENTRIES

import torch_tfops as tfops


@pytest.mark.parametrize("data_format", ["NHWC", "NCHW"])
@pytest.mark.parametrize("entry", [entry for entry in ENTRIES if entry.smooth], ids=str)
def test_gradcheck_and_gradgradcheck(entry, data_format, backend):
    function, inputs = entry.function(data_format, torch.float64, shape=(2, 4, 5))
    assert torch.autograd.gradcheck(
        function, inputs, check_forward_ad=True, check_batched_grad=True, fast_mode=True
    )
    assert torch.autograd.gradgradcheck(function, inputs, check_fwd_over_rev=True, fast_mode=True)


@pytest.mark.parametrize("entry", [entry for entry in ENTRIES if entry.smooth], ids=str)
def test_whole_jacobians(entry):
    function, inputs = entry.function("NHWC", torch.float64, shape=(1, 3, 4))
    assert torch.autograd.gradcheck(function, inputs)
    assert torch.autograd.gradgradcheck(function, inputs)


@pytest.mark.parametrize("entry", ENTRIES, ids=str)
def test_batched_gradients_can_be_differentiated(entry):
    function, inputs = entry.function("NHWC", torch.float64, shape=(1, 3, 4))
    results = []
    for vectorize in (False, True):
        jacobians = torch.autograd.functional.jacobian(
            lambda *x: function(*x).square(), inputs, create_graph=True, vectorize=vectorize
        )
        results.append(torch.autograd.grad(jacobians[0].square().sum(), inputs[0]))
    torch.testing.assert_close(*results)


@pytest.mark.parametrize("generate", [g for g in cases.NATIVE if g not in cases.CONVOLUTIONS])
def test_gradients_do_not_depend_on_the_threads(generate):
    before = torch.get_num_threads()
    try:
        for case in map(generate, range(60)):
            results = []
            for threads in (1, 3):
                torch.set_num_threads(threads)
                results.append(case.run()[2])
            for first, second in zip(*results, strict=True):
                assert_same_bits(first, second, case)
    finally:
        torch.set_num_threads(before)


def test_fused_gradients_repeat():
    for case in map(cases.fused, range(40)):
        for first, second in zip(case.run()[2], case.run()[2], strict=True):
            assert_same_bits(first, second, case)


def test_sums_of_16_bit_gradients_do_not_stall(backend):
    images = torch.zeros(1, 1, 599, 1, dtype=torch.bfloat16, requires_grad=True)
    tfops.extract_image_patches(images, (1, 300), 1, 1, "VALID").sum().backward()
    assert images.grad[0, 0, 299, 0] == 300


def test_the_range_passes_its_gradient_through():
    low, high = (torch.tensor(end, requires_grad=True) for end in (-1.0, 2.0))
    result = tfops.quantized_resize_bilinear(torch.zeros(1, 2, 2, 1).byte(), 3, low, high)
    (2 * result.out_min + 3 * result.out_max).backward()
    assert (low.grad, high.grad) == (2, 3)


def test_offsets_get_a_zero_gradient(backend):
    offsets = torch.zeros(2, 2, requires_grad=True)
    tfops.extract_glimpse(torch.randn(2, 5, 5, 1), 3, offsets).sum().backward()
    assert torch.equal(offsets.grad, torch.zeros(2, 2))


@pytest.mark.parametrize("mode", ["MIN_COMBINED", "MIN_FIRST", "SCALED"])
@pytest.mark.parametrize("ends", [(-0.7, 0.9), (0.3, 1.1), (-1.0, -0.2)])
def test_straight_through_gradient_is_that_of_clamping(ends, mode, backend):
    def surrogate(images, low, high):
        low = low * 0 if mode == "SCALED" else low.clamp(max=0)
        clamped = images.maximum(low).minimum(high.clamp(min=0))
        return tfops.quantized_resize_bilinear(clamped, (7, 4), 0, 0)[0]

    def quantized(images, low, high):
        return tfops.fake_quantized_resize_bilinear(images, (7, 4), low, high, mode=mode)

    torch.manual_seed(0)
    inputs = (torch.randn(2, 4, 5, 3), *map(torch.tensor, ends))
    for jacobian in (torch.func.jacrev, torch.func.jacfwd):
        expected = jacobian(surrogate, (0, 1, 2))(*inputs)
        for ours, theirs in zip(jacobian(quantized, (0, 1, 2))(*inputs), expected, strict=True):
            assert_near(ours, theirs)


@pytest.mark.parametrize(
    ("entry", "saved_bytes"),
    [
        ("patches", lambda x, y: 0),
        ("pool", lambda x, y: y.numel()),
        ("resize", lambda x, y: 0),
        ("fused", lambda x, y: x[0].nbytes + x[1].nbytes),
    ],
)
def test_what_is_saved_for_backward(entry, saved_bytes):
    function, inputs = next(e for e in ENTRIES if e.name == entry).function()
    saved = []
    with torch.autograd.graph.saved_tensors_hooks(saved.append, lambda _: None):
        result = function(*inputs)
    assert sum(tensor.nbytes for tensor in saved) == saved_bytes(inputs, result)
