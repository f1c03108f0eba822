"""The two standards that results are held to."""

import torch


def assert_same_bits(actual, expected, context=""):
    """Tells +0 from -0. Any NaN matches any other."""
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype), context
    if actual.is_floating_point():
        assert torch.equal(actual.isnan(), expected.isnan()), context
        actual, expected = (t.masked_fill(t.isnan(), 0) for t in (actual, expected))
    as_bytes = [
        t.flatten().clone(memory_format=torch.contiguous_format) for t in (actual, expected)
    ]
    assert torch.equal(*(t.view(torch.uint8) for t in as_bytes)), context


def assert_near(actual, expected, context="", tolerance=1e-5):
    """Within `tolerance` of the largest value. A 16-bit result may also have been rounded once."""
    assert actual.shape == expected.shape, context
    if actual.numel() == 0:
        return
    rounding = torch.finfo(actual.dtype).eps / 2 if actual.dtype.itemsize == 2 else 0
    wide = torch.complex128 if actual.is_complex() else torch.float64
    actual, expected = actual.to(wide), expected.to(wide)
    allowed = tolerance * expected.abs().max() + rounding * expected.abs()
    error = (actual - expected).abs()
    assert (error <= allowed).all(), f"off by {error.max():.3g} of {expected.abs().max()} {context}"
