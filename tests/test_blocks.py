"""Convolution, norm, residual and activation in one kernel: against TensorFlow, and in float64."""

import copy
import mmap
import random
import time
from pathlib import Path

import pytest
import tensorflow as tf
import torch
from compare import assert_near, assert_same_bits
from torch.profiler import profile

from torch_tfops import nn

ACTIVATIONS = [None, "relu", "relu6", "leaky_relu", "silu", "hard_silu", "tanh"]
KINDS = ["Conv1D", "Conv2D", "Conv3D", "DepthwiseConv2D", "Dense"]


def draw(seed, kind):
    """A block with its input, and its residual or None."""
    rng = random.Random(seed)
    torch.manual_seed(seed)
    depth, count = (rng.choice([1, 3, 8, 16, 21, 40]) for _ in "io")
    rank, bias = 1 if kind == "Dense" else int(kind[-2]), rng.random() < 0.5
    taps = [rng.choice([1, 2, 3, 3, 5][: 9 - 2 * rank]) for _ in range(rank)]
    stride, rate = rng.choice([(1, 1), (1, 1), (2, 1), (3, 1), (1, 2)])
    window = {"padding": rng.choice(["SAME", "VALID"]), "dilations": rate, "bias": bias}
    if kind == "Dense":
        layer = nn.Dense(depth, count, bias=bias)
    elif kind == "DepthwiseConv2D":
        layer, count = nn.DepthwiseConv2D(depth, taps, stride, **window), depth
    else:
        layer = getattr(nn, kind)(depth, count, taps, stride, **window)
    norm = nn.BatchNormalization(count, scale=rng.random() < 0.8, center=rng.random() < 0.8)
    block = nn.ConvBlock(layer, norm if rng.random() < 0.8 else None, rng.choice(ACTIVATIONS))
    for name, weight in block.state_dict().items():
        weight.uniform_(0.5, 2) if "variance" in name else weight.normal_(0, 0.5)
    input = torch.randn(4, *(rng.randint(2 * k, 2 * k + 18 // rank) for k in taps), depth)
    residual = torch.randn_like(layer(input)) if rng.random() < 0.5 else None
    return block.train(rng.random() < 0.4), input, residual


def results(block, input, residual, order=1):
    leaves = [None if t is None else t.detach().requires_grad_() for t in (input, residual)]
    output = block(*leaves)
    leaves = [t for t in (*leaves, *block.parameters()) if t is not None]
    grad = torch.randn(output.shape, generator=torch.Generator().manual_seed(1)).to(output.dtype)
    gradients = torch.autograd.grad(output, leaves, grad, create_graph=order > 1)
    if order > 1:
        total = sum(gradient.square().sum() for gradient in gradients)
        gradients = torch.autograd.grad(total, leaves, materialize_grads=True)
    return output.detach(), joined(gradients), joined([output.new_ones(1), *block.buffers()])


def joined(tensors):
    """Some gradients are zero but for rounding, so all are held to the largest."""
    return torch.cat([tensor.flatten() for tensor in tensors])


def in_float64(block, *tensors):
    return copy.deepcopy(block).double(), *(None if t is None else t.double() for t in tensors)


def native_calls(function):
    with profile() as recorded:
        function()
    return [
        event.name.removeprefix("torch_tfops::")
        for event in recorded.events()
        if "torch_tfops::" in event.name
    ]


@pytest.mark.parametrize("kind", KINDS)
def test_values_gradients_and_statistics(kind, backend):
    for seed in range(25):
        case = draw(seed, kind)
        expected = results(*in_float64(*case))
        for ours, exact in zip(results(*case), expected, strict=True):
            assert_near(ours, exact, seed)
        with torch.no_grad():
            assert_near(case[0](*case[1:]), expected[0], seed)


@pytest.mark.parametrize("kind", KINDS)
def test_second_derivatives(kind):
    for seed in range(15):
        case = draw(seed, kind)
        expected = results(*in_float64(*case), order=2)[1]
        assert_near(results(*case, order=2)[1], expected, seed, tolerance=1e-4)


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize("stride", [1, 2])
def test_a_depthwise_block_matches_tensorflow(stride, training):
    torch.manual_seed(0)
    layer = nn.DepthwiseConv2D(24, 3, stride, "SAME", bias=False)
    block = nn.ConvBlock(layer, nn.BatchNormalization(24), "relu6").train(training)
    for weight in block.state_dict().values():
        weight.uniform_(0.2, 1.5)
    input, residual = torch.randn(3, 12, 10, 24), torch.randn(3, 12 // stride, 10 // stride, 24)
    tensors = [tf.constant(t.numpy()) for t in (input, residual, *block.state_dict().values())]
    with tf.GradientTape() as tape:
        tape.watch(tensors)
        sums = tf.nn.depthwise_conv2d(tensors[0], tensors[2], [1, stride, stride, 1], "SAME")
        moments = tf.nn.moments(sums, [0, 1, 2]) if training else tensors[5:]
        normalized = tf.nn.batch_normalization(sums, *moments, tensors[4], tensors[3], 1e-3)
        expected = tf.nn.relu6(normalized + tensors[1])
    grad = torch.randn(residual.shape, generator=torch.Generator().manual_seed(1))
    gradients = tape.gradient(expected, tensors[:5], tf.constant(grad.numpy()))
    output, ours, _ = results(block, input, residual)
    assert_near(output, torch.from_numpy(expected.numpy()))
    assert_near(ours, joined([torch.from_numpy(gradient.numpy()) for gradient in gradients]))


def small_block(activation="relu6"):
    torch.manual_seed(0)
    layers = nn.Conv2D(4, 4, 3, padding="SAME"), nn.BatchNormalization(4)
    return nn.ConvBlock(*layers, activation).eval(), torch.randn(2, 7, 6, 4)


def test_a_frozen_block_is_one_call_each_way():
    block, input = small_block()
    calls = native_calls(lambda: block(input, input).sum().backward())
    assert calls == ["conv_layer", "conv_layer_backward"]


def test_hooked_layers_are_called():
    block, input = small_block()
    expected, seen = block(input, input), []
    block.convolution.register_forward_hook(lambda _, __, output: seen.append(output))
    assert_near(block(input, input), expected)
    block.normalization.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
    assert_near(block(input, input), expected)
    assert len(seen) == 3
    assert seen[1] is seen[2]


@pytest.mark.parametrize("value", [torch.nan, torch.inf, -torch.inf])
@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_extreme_values_spread_as_they_do_layer_by_layer(activation, value):
    block, input = small_block(activation)
    input[0, 3, 3, 0] = value
    output, expected = block(input), in_float64(block)[0](input.double()).float()
    torch.testing.assert_close(output, expected, equal_nan=True)


@pytest.mark.parametrize("activation", [None, "relu6", "leaky_relu", "silu"])
def test_a_layers_result_may_change_in_place(activation):
    layer, input = nn.Conv2D(4, 4, 3, activation=activation), torch.randn(2, 7, 6, 4)
    expected = torch.autograd.grad((layer(input) * 2).sum(), layer.filter)[0]
    assert_near(torch.autograd.grad(layer(input).mul_(2).sum(), layer.filter)[0], expected)


def test_what_cannot_be_fused_still_works():
    block, input = small_block()
    exact = in_float64(block)[0]
    assert_near(block(input, input[0, 0]), exact(input.double(), input[0, 0].double()))
    assert block(input[:0]).shape == (0, 7, 6, 4)
    assert_near(torch.func.vmap(block)(input[:, None])[:, 0], block(input))
    with pytest.raises(ValueError, match="must have 4 channels"):
        block(input[..., :3])
    with pytest.raises(TypeError, match="convolution must be a module"):
        nn.ConvBlock(None)


def test_a_large_mean_does_not_swamp_the_variance():
    input = torch.randn(5000, 20) + 1000
    norm = nn.BatchNormalization(20, momentum=0.0)
    norm(input)
    assert_near(norm.moving_variance, input.double().var(0, correction=0))


@pytest.mark.parametrize("training", [False, True])
def test_results_do_not_depend_on_the_threads(training):
    block = nn.ConvBlock(nn.DepthwiseConv2D(40, 3, 2, "SAME"), nn.BatchNormalization(40), "silu")
    input, before, found = torch.randn(3, 90, 80, 40), torch.get_num_threads(), []
    try:
        for threads in (1, 3):
            torch.set_num_threads(threads)
            found.append(results(copy.deepcopy(block).train(training), input, None))
    finally:
        torch.set_num_threads(before)
    for first, second in zip(*found, strict=True):
        assert_same_bits(first, second)


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize("activation", ["relu6", "silu"])
def test_compiled_blocks_keep_the_kernel(activation, training):
    block, _ = small_block(activation)
    torch.compiler.reset()
    compiled = torch.compile(
        copy.deepcopy(block.train(training)), backend="aot_eager", fullgraph=True
    )
    for shape in [(2, 7, 6, 4), (3, 7, 6, 4), (3, 9, 5, 4)]:  # The batch, then all, turn symbolic.
        input = torch.randn(shape)
        for ours, eager in zip(
            results(compiled, input, input), results(block, input, input), strict=True
        ):
            assert_near(ours, eager)
        if shape[1] == 7:
            assert "conv_layer" in " ".join(native_calls(lambda: results(compiled, input, input)))  # noqa: B023
            results(block, input, input)


@pytest.mark.parametrize(
    ("units", "bias", "scale"), [(1, True, 1), (21, False, 1e-3), (64, True, 3)]
)
def test_the_gru_kernel(units, bias, scale, backend):
    torch.manual_seed(0)
    layer = nn.GRU(5, units, bias=bias, bias_initializer="normal", return_sequences=True)
    case = layer, torch.randn(7, 9, 5) * scale, torch.randn(7, units) * scale
    for order in (1, 2):
        expected = results(*in_float64(*case), order=order)
        for ours, exact in zip(results(*case, order=order), expected, strict=True):
            assert_near(ours, exact)
    assert "gru_steps" in native_calls(lambda: layer(case[1]))


def resident_megabytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE >> 20


def test_the_arena_is_reused_and_goes_back_when_idle():
    layer, input = nn.Dense(1, 256).requires_grad_(False), torch.rand(200_000, 1)
    assert len({layer(input).data_ptr() for _ in range(3)}) == 1
    outputs = [layer(input * factor) for factor in (1, 2, 4)]
    held, kept = resident_megabytes(), outputs.pop(1)
    outputs.clear()
    deadline = time.monotonic() + 30
    while resident_megabytes() > held - 350 and time.monotonic() < deadline:
        time.sleep(0.2)
    assert resident_megabytes() <= held - 350
    assert torch.equal(kept, layer(input * 2))
