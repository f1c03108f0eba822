"""quantize and dequantize against live TensorFlow."""

import random

import cases
import oracle
import pytest
import tensorflow as tf
import torch
from compare import assert_same_bits
from matrix import through_onnx

import torch_tfops as tfops

MODES = ["MIN_COMBINED", "MIN_FIRST", "SCALED"]


def random_range(rng):
    drawn = sorted([rng.uniform(-5, 3), rng.uniform(-3, 5)])
    return rng.choice([drawn] * 6 + [(0, 255), (-128, 127), (0, 0), (1, 1), (-1, 1), (-2, -2)])


@pytest.mark.parametrize("dtype", oracle.QUANTIZED)
@pytest.mark.parametrize("mode", MODES)
def test_quantize_matches_tensorflow(mode, dtype, backend):
    for rng in map(random.Random, range(80)):
        low, high = random_range(rng)
        if (mode, dtype) == ("SCALED", torch.uint8) and high <= 0:
            continue  # The step is subnormal, which TensorFlow flushes to 0.
        x = torch.cat(
            [3 * cases.random_tensor(rng, (99,), torch.float32), torch.arange(-300, 300) / 2]
        )
        options = {"mode": mode, "narrow_range": rng.random() < 0.3}
        if mode == "SCALED":
            options["round_mode"] = rng.choice(["HALF_AWAY_FROM_ZERO", "HALF_TO_EVEN"])
        theirs = tf.quantization.quantize(x.numpy(), low, high, oracle.QUANTIZED[dtype], **options)
        codes, *ends = map(oracle.to_torch, theirs)
        codes[(codes.long() == -(2**31)) & (x > ends[0] / 2)] = torch.iinfo(
            dtype
        ).max  # It wraps around.
        ours = tfops.quantize(x, low, high, dtype, **options)
        assert torch.equal(ours.output, codes), (low, high, options)
        assert list(ours[1:]) == ends, (low, high, options)


@pytest.mark.parametrize("dtype", oracle.QUANTIZED)
@pytest.mark.parametrize("mode", MODES)
def test_dequantize_matches_tensorflow(mode, dtype, backend):
    for rng in map(random.Random, range(80)):
        low, high = random_range(rng)
        codes = cases.random_tensor(rng, (7, 43), dtype)
        options = {"mode": mode, "narrow_range": rng.random() < 0.3}
        theirs = tf.quantization.dequantize(oracle.to_codes(codes), low, high, **options)
        assert_same_bits(tfops.dequantize(codes, low, high, **options), oracle.to_torch(theirs))


@pytest.mark.parametrize("dtype", oracle.QUANTIZED)
@pytest.mark.parametrize("mode", MODES)
def test_values_beyond_the_range_saturate(mode, dtype, backend):
    x = torch.tensor([torch.nan, -torch.inf, 1e30, torch.inf])
    info = torch.iinfo(dtype)
    highest = 2**31 - 128 if (mode, dtype) == ("MIN_FIRST", torch.int32) else info.max
    assert tfops.quantize(x, -1, 1, dtype, mode)[0].tolist() == [info.min] * 2 + [highest] * 2


@pytest.mark.parametrize("dtype", cases.FLOATS)
@pytest.mark.parametrize("mode", MODES)
def test_the_fake_op_is_the_three_real_ones(mode, dtype, backend):
    images = torch.randn(2, 7, 9, 3).to(dtype)
    codes, low, high = tfops.quantize(images, -1, 1.5, "quint8", mode)
    resized = tfops.quantized_resize_bilinear(codes, (11, 5), low, high)
    fake = tfops.fake_quantized_resize_bilinear(images, (11, 5), -1, 1.5, mode=mode)
    assert_same_bits(fake, tfops.dequantize(*resized, mode, dtype=dtype))


def test_any_shape_and_memory_format(backend):
    images = torch.rand(2, 3, 4, 5)
    expected = tfops.quantize(images, 0, 1).output
    codes = tfops.quantize(images.contiguous(memory_format=torch.channels_last), 0, 1).output
    assert torch.equal(codes, expected)
    assert tfops.dequantize(codes, 0, 1).is_contiguous(memory_format=torch.channels_last)
    for index in (0, slice(0), (0, 0, 0, 1), (..., slice(1, None, 2))):
        assert torch.equal(tfops.quantize(images[index], 0, 1).output, expected[index])
    assert torch.equal(tfops.quantize(images.flatten()[1:], 0, 1).output, expected.flatten()[1:])


def round_trip(x, high):
    return tfops.dequantize(*tfops.quantize(x, -1.0, high))


def test_transforms():
    x, highs = torch.randn(3, 10), torch.tensor([0.5, 1.0, 2.0])
    assert torch.equal(torch.vmap(round_trip, (1, None), 1)(x, 1.0), round_trip(x, 1.0))
    expected = torch.stack([round_trip(*each) for each in zip(x, highs, strict=True)])
    assert torch.equal(torch.vmap(round_trip)(x, highs), expected)
    compiled = torch.compile(round_trip, fullgraph=True, dynamic=True, backend="aot_eager")
    assert torch.equal(compiled(x, highs[0]), round_trip(x, highs[0]))
    ops, ends = torch.ops.torch_tfops, (torch.tensor(-1.0), torch.tensor(1.0))
    torch.library.opcheck(ops.quantize.default, (x, *ends, torch.int8, 1, False, False))
    torch.library.opcheck(ops.dequantize.default, (x.byte(), *ends, 1, False))


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int32])
@pytest.mark.parametrize("mode", MODES)
def test_integer_ops_go_through_onnx(mode, dtype):
    class Model(torch.nn.Module):
        def forward(self, images):
            codes, low, high = tfops.quantize(images, -1.0, 1.5, dtype, mode)
            codes = tfops.max_pool(codes, 2, 1, "SAME")
            return tfops.dequantize(*tfops.quantized_resize_bilinear(codes, 9, low, high), mode)

    images = cases.upstream(torch.empty(2, 5, 7, 3))
    assert torch.equal(through_onnx(Model(), [images])(images), Model()(images))
