"""Every op against live TensorFlow, on seeded random cases."""

import cases
import oracle
import pytest
from compare import assert_near, assert_same_bits

SEEDS = range(200)


@pytest.mark.parametrize("layout", cases.LAYOUTS)
@pytest.mark.parametrize("generate", cases.NATIVE)
def test_native_ops_match_tensorflow(generate, layout, backend):
    check(generate, layout)


@pytest.mark.parametrize("layout", cases.LAYOUTS)
@pytest.mark.parametrize("generate", [g for g in cases.GENERATORS if g not in cases.NATIVE])
def test_composed_ops_match_tensorflow(generate, layout):
    check(generate, layout)


def check(generate, layout):
    check_value = assert_same_bits if generate in cases.EXACT else assert_near
    # channels_last runs the kernels of NHWC, so a share of the cases is enough.
    for seed in SEEDS[:40] if layout == "channels_last" else SEEDS:
        case = generate(seed)
        value, gradients = oracle.expected(generate, seed)
        plain, recorded, our_gradients = case.run(layout)
        check_value(plain, value, f"seed {seed}: {case}")
        check_value(recorded, value, f"seed {seed}, with gradients: {case}")
        for ours, theirs in zip(our_gradients, gradients, strict=True):
            assert_near(ours, theirs, f"seed {seed}, gradient: {case}")
