"""The layers whose weights are no filter, against Keras's."""

import keras
import numpy as np
import pytest
import tensorflow as tf
import torch
from graphs import normal

from torch_tfops import nn

IMAGES = normal(2, 3, 5, 6)
CASES = {
    "layer norm": (nn.LayerNormalization(6), keras.layers.LayerNormalization(), IMAGES),
    "without gamma": (
        nn.LayerNormalization(6, scale=False),
        keras.layers.LayerNormalization(scale=False),
        IMAGES[0, 0],
    ),
    "groups": (nn.GroupNormalization(6, groups=2), keras.layers.GroupNormalization(2), IMAGES),
    "groups of rows": (
        nn.GroupNormalization(6, groups=2, center=False),
        keras.layers.GroupNormalization(2, center=False),
        IMAGES[0, 0],
    ),
    "instances": (
        nn.GroupNormalization(6, groups=-1),
        keras.layers.GroupNormalization(-1),
        IMAGES[0],
    ),
    "prelu": (nn.PReLU((1, 1, 6)), keras.layers.PReLU(shared_axes=[1, 2]), IMAGES.round()),
    "embedding": (
        nn.Embedding(input_dim=7, output_dim=3, name="e"),
        keras.layers.Embedding(7, 3),
        np.uint8([[6, 0, 6]]),
    ),
    "heads": (
        nn.Projection(6, (2, 4), "tanh"),
        keras.layers.EinsumDense("abc,cde->abde", (5, 2, 4), "tanh", "de"),
        IMAGES[0],
    ),
    "merged heads": (
        nn.Projection((5, 6), 4, use_bias=False),
        keras.layers.EinsumDense("abcd,cde->abe", (3, 4)),
        IMAGES,
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_values_and_gradients_are_those_of_keras(name):
    ours, theirs, array = CASES[name]
    theirs(given := tf.constant(array))
    theirs.set_weights([normal(*w.shape, seed=i) for i, w in enumerate(theirs.weights)])
    ours.set_weights(theirs.get_weights())
    input = torch.tensor(array, requires_grad=array.dtype.kind == "f")
    with tf.GradientTape() as tape:
        tape.watch([given] * input.requires_grad)
        expected = theirs(given)
    upstream = normal(*expected.shape)
    gradients = tape.gradient(
        expected, [given] * input.requires_grad + theirs.weights, tf.constant(upstream)
    )
    sources = [input] * input.requires_grad + list(ours.parameters())
    actual = [result := ours(input), *torch.autograd.grad(result, sources, torch.tensor(upstream))]
    wanted = [torch.tensor(tf.convert_to_tensor(each).numpy()) for each in (expected, *gradients)]
    torch.testing.assert_close(actual, wanted, rtol=1e-4, atol=1e-5)
    assert ours(input[:0]).shape == (0, *expected.shape[1:])
    assert repr(eval(repr(ours), vars(nn))) == repr(ours)
    for form in (
        torch.fx.symbolic_trace(ours),
        torch.compile(ours, fullgraph=True, backend="eager"),
    ):
        torch.testing.assert_close(form(input), result)


def test_a_small_variance_survives_a_large_mean():
    images = torch.tensor(IMAGES)
    layer = nn.GroupNormalization(6, groups=2)
    torch.testing.assert_close(layer(images + 1000), layer(images), rtol=0, atol=1e-3)


@pytest.mark.parametrize("statistics", ["moving", "batch"])
def test_batch_norm_can_keep_to_one_kind_of_statistics(statistics):
    expected = keras.layers.BatchNormalization()(IMAGES, training=statistics == "batch").numpy()
    layer = nn.BatchNormalization(statistics=statistics)
    for training in (True, False):
        torch.testing.assert_close(
            layer.train(training)(torch.tensor(IMAGES)), torch.tensor(expected)
        )
    assert len(list(layer.parameters())) == 2
    assert len(layer.state_dict()) == (4 if statistics == "moving" else 2)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: nn.LayerNormalization(5)(x), r"input must .* end in \[5\]"),
        (lambda x: nn.LayerNormalization(6, epsilon=-1), "epsilon"),
        (lambda x: nn.GroupNormalization(6, groups=4), "groups must divide"),
        (lambda x: nn.GroupNormalization(6, groups=2)(x[0, 0, 0]), "at least 2 dimensions"),
        (lambda x: nn.Projection((6, 5), 2)(x), r"end in \[6, 5\]"),
        (lambda x: nn.Embedding(3, 2)(x), "indices must be integers"),
        (lambda x: nn.PReLU(6).set_weights([x]), "weights must have shapes"),
        (lambda x: nn.BatchNormalization(statistics="both"), "statistics"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call(torch.tensor(IMAGES))
