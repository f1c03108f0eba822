"""Layers that are recognized in several nodes keep the shapes, dtypes and statistics of those."""

import numpy as np
import pytest
import tensorflow as tf
import torch
from graph_cases import CHANNELS, FILTER, IMAGES
from graphs import check_graph, normal, save_graph, written_out

import torch_tfops as tfops
from torch_tfops import port
from torch_tfops.port import runtime


def calls(model):
    return [
        node
        for node in model.graph.nodes
        if node.op in ("call_function", "call_method", "call_module")
    ]


@pytest.mark.parametrize(
    ("bias", "fuses"),
    [
        (lambda b: tf.reshape(b, [1, 1, 1, 6]), True),
        (lambda b: tf.squeeze(tf.reshape(b, [1, 1, 1, 1, 6])), True),
        (lambda b: tf.squeeze(tf.reshape(b, [1, 1, 1, 1, 6]), 0), True),
        (lambda b: tf.reshape(b, [1, 1, 1, 1, 6]), False),
        (lambda b: tf.squeeze(tf.reshape(b, [1, 1, 1, 1, 1, -1]), [0]), False),
    ],
)
def test_a_bias_is_fused_unless_it_adds_an_axis(bias, fuses, tmp_path):
    model = check_graph(
        tmp_path, lambda x: tf.nn.conv2d(x, FILTER, 1, "SAME") + bias(normal(6)), IMAGES
    )
    (convolution,) = (layer for layer in model.modules() if isinstance(layer, tfops.nn.Conv2D))
    assert (convolution.bias is not None) == fuses


def normalized(x, shapes=([4],) * 4):
    names = ("mean", "variance", "offset", "scale")
    vectors = [
        tf.reshape(tf.constant(vector[: abs(np.prod(shape))], name=name), shape)
        for vector, name, shape in zip(CHANNELS, names, shapes, strict=True)
    ]
    return tf.nn.batch_normalization(x, *vectors, 0.01)


@pytest.mark.parametrize("input", [(), (4,), (1,), (3, 4), (4, 1), (2, 4, 4, 4)], ids=str)
@pytest.mark.parametrize(
    "shapes",
    [
        [[4]] * 4,
        [[1, 1, 1, 1, 4]] * 4,
        [[4, 1, 1]] * 4,
        [[1, 1]] * 4,
        [[4], [4], [1, 1, 4], [4]],
        [[4], [1, 1, 4], [4], [4]],
    ],
    ids=str,
)
def test_batch_norm_broadcasts_as_its_pieces_do(input, shapes, tmp_path):
    x = normal(*input)
    model = check_graph(tmp_path, lambda x: normalized(x, shapes), x)
    assert runtime.batch_norm in [node.target for node in calls(model)]
    training = port.load(tmp_path / "graph.pb", train_batch_norm=True).train()
    assert training(x).shape == model(x).shape
    assert all(tensor.isfinite().all() for tensor in training.state_dict().values())


@pytest.mark.parametrize("beta", [1.0, [1.0], [[[[[1.0]]]]]], ids=str)
def test_swish_keeps_the_axes_that_its_factor_adds(beta, tmp_path):
    check_graph(tmp_path, lambda x: x * tf.sigmoid(tf.constant(beta) * x), IMAGES)


def fused(x, **options):
    mean, variance = (
        tf.constant(CHANNELS[0], name="mean"),
        tf.constant(CHANNELS[1], name="variance"),
    )
    return tf.raw_ops.FusedBatchNormV3(
        x=x,
        mean=mean,
        variance=variance,
        offset=CHANNELS[2],
        scale=CHANNELS[3],
        epsilon=0.01,
        **options,
    )[:3]


@pytest.mark.parametrize("layer", [normalized, lambda x: fused(x, is_training=False)[0]])
@pytest.mark.parametrize("batch", [1, 2])
def test_batch_norm_trains_on_one_value_to_a_channel(layer, batch, tmp_path):
    x = normal(batch, 1, 1, 4)
    path, _, _, (output,) = save_graph(tmp_path, layer, x)
    model = port.load(path, outputs=output.name, train_batch_norm=True, batch_norm_momentum=0.75)
    expected = [torch.tensor(t.numpy()) for t in fused(x, exponential_avg_factor=0.25)]
    for form in (written_out(model, tmp_path), model):
        assert form.train()(x[:0]).shape == (0, 1, 1, 4)  # And it moves no statistic.
        result = form(x)
        moving = {key[-4:]: value for key, value in form.state_dict().items()}
        torch.testing.assert_close([result, moving["mean"], moving["ance"]], expected)
        result.sum().backward()
        assert all(parameter.grad.isfinite().all() for parameter in form.parameters())


@pytest.mark.parametrize(
    "function",
    [
        tf.nn.relu,
        tf.sigmoid,
        tf.nn.silu,
        normalized,
        lambda x: x + x,
        lambda x: x * 2.0,
        lambda x: x**3,
    ],
)
def test_an_ordinary_layer_is_one_op(function, tmp_path):
    model = port.load(save_graph(tmp_path, function, IMAGES)[0])
    assert (
        len(
            [
                node
                for node in calls(model)
                if node.target not in (getattr, runtime.as_input, runtime.output)
            ]
        )
        == 1
    )
