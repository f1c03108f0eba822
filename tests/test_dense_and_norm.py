"""Dense and BatchNormalization, against Keras's layers."""

import copy
import pickle

import numpy as np
import pytest
import tensorflow as tf
import torch
from compare import assert_near
from matrix import through_onnx
from oracle import to_torch

from torch_tfops import nn


def compare_with_keras(ours, theirs, x, rng, training=False):
    """Results, and the gradients of the input and of every trained weight."""
    given = tf.constant(x)
    with tf.GradientTape() as tape:
        tape.watch(given)
        expected = theirs(given, **({"training": True} if training else {}))
    grad = rng.standard_normal(expected.shape, np.float32)
    expected_grads = tape.gradient(expected, [given, *theirs.trainable_weights], tf.constant(grad))
    input = torch.from_numpy(x).requires_grad_()
    output = ours.train(training)(input)
    assert_near(output.detach(), to_torch(expected))
    grads = torch.autograd.grad(output, [input, *ours.parameters()], torch.from_numpy(grad))
    for actual, wanted in zip(grads, expected_grads, strict=True):
        assert_near(actual, to_torch(wanted))


def test_dense_matches_keras():
    for seed in range(200):
        rng = np.random.default_rng(seed)
        x = rng.standard_normal(rng.integers(1, 7, rng.integers(2, 6)), np.float32)
        activation = [None, "relu", "elu"][seed % 3]
        theirs = tf.keras.layers.Dense(int(rng.integers(2, 9)), activation, use_bias=seed % 4 > 0)
        theirs.build(x.shape)
        theirs.set_weights([rng.standard_normal(w.shape) for w in theirs.weights])
        ours = nn.Dense.from_tensorflow(*theirs.get_weights(), activation=activation)
        compare_with_keras(ours, theirs, x, rng)


def test_batch_normalization_matches_keras():
    for seed in range(200):
        rng = np.random.default_rng(seed)
        x = rng.standard_normal(rng.integers(5, 8, rng.integers(2, 6)), np.float32) * 2 + 1
        arguments = {"center": seed % 3 > 0, "scale": seed % 5 > 0}
        if seed % 2:
            arguments |= {"axis": int(rng.integers(-1, x.ndim)), "momentum": 0.6, "epsilon": 0.1}
        theirs = tf.keras.layers.BatchNormalization(**arguments)
        theirs.build(x.shape)
        theirs.set_weights([rng.uniform(0.5, 2, w.shape) for w in theirs.weights])
        ours = nn.BatchNormalization.from_tensorflow(*theirs.get_weights(), **arguments)
        for training in (True, False):
            compare_with_keras(ours, theirs, x, rng, training)
            assert_near(ours.moving_mean, to_torch(theirs.moving_mean))
            assert_near(ours.moving_variance, to_torch(theirs.moving_variance))


def test_the_unbiased_variance_is_torchs():
    x = torch.randn(5, 3)
    ours, theirs = nn.BatchNormalization(3, momentum=0.9, unbiased=True), torch.nn.BatchNorm1d(3)
    ours(x), theirs(x)
    torch.testing.assert_close(ours.moving_variance, theirs.running_var)


def test_batches_of_one_and_of_none():
    layer = nn.BatchNormalization(2, momentum=0.5)
    assert layer(torch.ones(0, 4, 4, 2)).shape == (0, 4, 4, 2)
    assert layer.moving_variance.tolist() == [1, 1]
    assert_near(layer(torch.tensor([[2.0, 4.0]])).detach() + 1, torch.ones(1, 2))
    assert (layer.moving_mean.tolist(), layer.moving_variance.tolist()) == ([1, 2], [0.5, 0.5])
    assert nn.Dense(2, 3)(torch.ones(0, 2)).shape == (0, 3)


def test_a_frozen_norm_uses_its_moving_statistics():
    layer, x = nn.BatchNormalization(epsilon=0, trainable=False), torch.randn(4, 3)
    assert torch.equal(layer(x), x)
    assert not layer.moving_mean.any()
    assert not layer(x).requires_grad


def model():
    return torch.nn.Sequential(
        nn.Dense(4, torch.tanh), nn.BatchNormalization(), nn.Dense(4, 2, "elu")
    )


def test_sizes_come_from_the_input_or_from_stored_state():
    x, first, second = torch.randn(5, 6, 3), model(), model()
    first(x)
    assert [tuple(t.shape) for t in first[0].state_dict().values()] == [(3, 4), (4,)]
    assert first[0].weight.shape == (4, 3)
    second.load_state_dict(first.state_dict())
    again = eval(repr(first[1]), vars(nn))
    assert repr(again) == "BatchNormalization(in_channels=4)"
    for other in (second, pickle.loads(pickle.dumps(first))):
        assert torch.equal(other.eval()(x), first.eval()(x))


@pytest.mark.parametrize(
    "tool",
    [
        lambda m, x: torch.compile(m, fullgraph=True, dynamic=True, backend="aot_eager"),
        lambda m, x: torch.export.export(m, (x,)).module(),
        lambda m, x: torch.fx.symbolic_trace(m),
    ],
    ids=["compile", "export", "fx"],
)
def test_training_under_torchs_tools(tool):
    x, plain = torch.randn(5, 6, 3), model()
    plain(x)
    other = copy.deepcopy(plain)
    transformed = tool(other, x)
    torch.testing.assert_close(transformed(x), plain(x))
    torch.testing.assert_close(other.state_dict(), plain.state_dict())


def test_inference_under_vmap_and_in_onnx():
    x, layers = torch.randn(5, 6, 3), model()
    layers(x)
    expected = layers.eval()(x).detach()
    torch.testing.assert_close(torch.vmap(layers)(x), expected)
    torch.testing.assert_close(through_onnx(layers, [x])(x), expected)


def test_derivatives_in_training():
    x, layers = torch.randn(3, 2, 3, dtype=torch.float64, requires_grad=True), model().double()
    assert torch.autograd.gradcheck(layers, x, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(layers, x)


def test_autocast_keeps_the_statistics_wide():
    layers = model()
    with torch.autocast("cpu"):
        assert layers(torch.randn(5, 6, 3)).dtype is torch.bfloat16
    assert layers[1].moving_mean.dtype is torch.float32


@pytest.mark.parametrize(
    ("call", "error", "named"),
    [
        (lambda: nn.Dense(3, 0), ValueError, "units"),
        (lambda: nn.Dense(3, 2)(torch.ones(2, 4)), ValueError, "in_channels"),
        (lambda: nn.Dense(2)(torch.ones(())), ValueError, "input"),
        (lambda: nn.Dense(2)(torch.ones(2).long()), TypeError, "input"),
        (lambda: nn.Dense(2)(torch.ones(2).double()), TypeError, "input"),
        (lambda: nn.Dense(2)(torch.ones(2, device="meta")), ValueError, "input"),
        (lambda: nn.BatchNormalization(momentum=2), ValueError, "momentum"),
        (lambda: nn.BatchNormalization(epsilon=-1), ValueError, "epsilon"),
        (lambda: nn.BatchNormalization(axis=2)(torch.ones(2, 2)), ValueError, "axis"),
        (lambda: nn.BatchNormalization(3)(torch.ones(2, 2)), ValueError, "in_channels"),
        (lambda: nn.BatchNormalization()(torch.ones(2, 2).double()), TypeError, "input"),
        (lambda: nn.BatchNormalization.from_tensorflow(np.ones(2)), ValueError, "weights"),
    ],
)
def test_bad_arguments(call, error, named):
    with pytest.raises(error, match=named):
        call()
