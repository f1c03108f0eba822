"""What a loaded model trains, and with which gradients."""

import numpy as np
import pytest
import tensorflow as tf
import torch
from graphs import check_graph, normal, save_graph, v1, written_out
from tensorflow.python.framework import function as tf1_function

from torch_tfops import port
from torch_tfops.port.converters import node as _node

X, IMAGES = normal(3, 4), normal(2, 5, 5, 3)


def parameters(model):
    return set(dict(model.named_parameters()))


def vectors(*names):
    return [tf.constant(normal(3, seed=i) ** 2, name=f"norm/{n}") for i, n in enumerate(names)]


def unfused(x):
    return tf.nn.batch_normalization(x, *vectors("a", "b", "beta", "gamma"), 1e-3)


def fused(x):
    return v1.nn.fused_batch_norm(x, *vectors("gamma", "beta", "a", "b"), is_training=False)[0]


def spelled_out(x):
    mean, variance, beta, gamma = vectors("a", "b", "beta", "gamma")
    return (x - mean) / tf.sqrt(variance + 1e-3) * gamma + beta


def folded(x):
    mean, variance, beta, gamma = vectors("moving_mean", "moving_variance", "beta", "gamma")
    factor = gamma * tf.math.rsqrt(variance + 1e-3)
    return tf.nn.conv2d(x, np.eye(3, dtype="f")[None, None] * factor, 1, "SAME") + (
        beta - mean * factor
    )


@pytest.mark.parametrize("network", [unfused, fused, spelled_out])
@pytest.mark.parametrize("pattern", ["*", "norm", "norm/*", "n?rm.*"])
def test_a_pattern_trains_no_statistic_or_epsilon(network, pattern, tmp_path):
    path = save_graph(tmp_path, network, IMAGES)[0]
    assert parameters(port.load(path, trainable=pattern)) == {"norm.gamma", "norm.beta"}
    assert "norm.b" in parameters(port.load(path, trainable=[pattern, "norm/b"]))
    with pytest.raises(port.PortError, match="must be named exactly"):
        port.load(path, trainable="norm/[ab]")


def test_a_pattern_trains_no_quantization_range(tmp_path):
    def network(x):
        low, high, gain = (
            tf.identity(tf.constant(value, name=name), f"{name}/read")
            for name, value in (("min", -1.0), ("max", 1.0), ("gain", 2.0))
        )
        return tf.quantization.fake_quant_with_min_max_vars(x * gain, low, high)

    assert parameters(port.load(save_graph(tmp_path, network, X)[0], trainable="*")) == {"gain"}


@pytest.mark.parametrize("network", [spelled_out, folded])
def test_statistics_that_cannot_move_are_reported(network, tmp_path):
    path = save_graph(tmp_path, network, IMAGES)[0]
    with pytest.raises(port.PortError, match=r"moving statistics, such as 'norm/\w+', cannot be"):
        port.load(path, train_batch_norm=True)
    model = port.load(path, train_batch_norm=True, frozen="norm")
    torch.testing.assert_close(model.train()(IMAGES), port.load(path)(IMAGES))


@pytest.mark.parametrize(("network", "op"), [(unfused, "AddV2"), (fused, "FusedBatchNormV3")])
def test_a_converter_that_hides_a_batch_norm_is_reported(network, op, tmp_path, monkeypatch):
    path = save_graph(tmp_path, network, IMAGES)[0]
    monkeypatch.setitem(_node.CONVERTERS, op, None)
    ignored = ["epsilon", "data_format", "is_training", "exponential_avg_factor"]
    port.converter(op, ignored=ignored)(lambda node: sum(node.tensors()))
    with pytest.raises(port.PortError, match="a converter of yours"):
        port.load(path, train_batch_norm=True)


def overridden(function, **gradients):
    def network(x):
        with v1.get_default_graph().gradient_override_map(gradients):
            return function(x * 3)

    return network


@pytest.mark.parametrize("op", ["Round", "Sign", "Floor", "Relu", "StopGradient"])
@pytest.mark.parametrize("wrap", [lambda f: f, tf.function], ids=["flat", "in a function"])
def test_a_straight_through_gradient_is_followed(op, wrap, tmp_path):
    function = {"Relu": tf.nn.relu, "StopGradient": tf.stop_gradient}.get(op)
    network = overridden(function or getattr(tf, op.lower()), **{op: "Identity"})
    model = check_graph(tmp_path, wrap(network), X, gradients=wrap is not tf.function)
    model(x := torch.tensor(X, requires_grad=True)).sum().backward()
    assert (x.grad == 3).all()


def test_an_overridden_gradient_is_not_fused_away(tmp_path):
    check_graph(tmp_path, overridden(lambda x: x * tf.sigmoid(x), Sigmoid="Identity"), X)


def with_own_gradient(function):
    return tf.custom_gradient(lambda x: (function(x), lambda grad: -grad))


def tf1_with_own_gradient(x):
    @tf1_function.Defun(tf.float32, tf.float32)
    def backward(x, grad):
        return -grad

    @tf1_function.Defun(tf.float32, grad_func=backward)
    def forward(x):
        return x * 2

    return forward(x)


@pytest.mark.parametrize(
    "network",
    [
        with_own_gradient(lambda x: x * tf.sigmoid(x)),
        with_own_gradient(lambda x: x * tf.sigmoid(1.0 * x)),
        with_own_gradient(lambda x: tf.cast(x > 0, tf.float32)),
        overridden(tf.nn.relu, Relu="GuidedRelu"),
        overridden(tf.identity, Identity="Clipped"),
        overridden(tf.stop_gradient, StopGradient="Neg"),
        overridden(lambda x: tf.split(x, 2, 1)[1], Split="Other"),
        overridden(lambda x: unfused(x[:, :3]), Mul="Add"),
        tf1_with_own_gradient,
    ],
)
def test_other_gradients_raise(network, tmp_path):
    model = check_graph(tmp_path, network, X, gradients=False)
    with pytest.raises(NotImplementedError, match="custom gradient"):
        model(torch.tensor(X, requires_grad=True)).sum().backward()


CODES = np.random.default_rng(0).integers(0, 256, (3, 3, 3, 2)).astype("uint8")
DECODED = {
    "Dequantize": lambda: tf.quantization.dequantize(
        tf.constant(CODES, tf.quint8, name="codes"), -1.0, 2.0, "MIN_FIRST", name="kernel"
    ),
    "QuantizeV2": lambda: tf.quantization.dequantize(
        *tf.quantization.quantize(normal(3, 3, 3, 2), -3.0, 3.0, tf.quint8), name="kernel"
    ),
    "Cast": lambda: tf.multiply(tf.cast(tf.constant(CODES), tf.float32) - 128, 0.01, "kernel"),
}


@pytest.mark.parametrize("name", DECODED)
def test_a_filter_that_is_stored_as_codes_is_a_float_parameter(name, tmp_path):
    def network(x):
        return tf.nn.conv2d(x, DECODED[name](), 1, "SAME")

    path, graph, (x,), (y,) = save_graph(tmp_path, network, IMAGES)
    with v1.Session(graph=graph) as session:
        kernel = graph.get_tensor_by_name("kernel:0")
        expected = session.run([y, kernel, *tf.gradients(y, kernel)], {x: IMAGES})
    model = port.load(path, outputs=y.name)
    assert port.inspect(path, outputs=y.name).parameters == {"kernel": [3, 3, 3, 2]}
    assert list(model.state_dict()) == ["kernel"]
    for form in (model, written_out(model, tmp_path)):
        (result := form(IMAGES)).sum().backward()
        (kernel,) = form.state_dict(keep_vars=True).values()
        ours = [result, kernel.data, kernel.grad]
        torch.testing.assert_close(ours, [*map(torch.tensor, expected)], rtol=1e-5, atol=1e-4)
    assert not parameters(port.load(path, outputs=y.name, frozen="kernel"))
    assert port.compare(path, {"input_0": IMAGES}, y.name).first_difference is None


def test_a_cut_at_the_codes_leaves_them_an_input(tmp_path):
    path = save_graph(
        tmp_path, lambda x: tf.nn.conv2d(x, DECODED["Dequantize"](), 1, "SAME"), IMAGES
    )[0]
    model = port.load(path, ["input_0", "codes"])
    torch.testing.assert_close(model(IMAGES, CODES), port.load(path)(IMAGES))
    assert not torch.allclose(model(IMAGES, CODES // 2), model(IMAGES, CODES))
