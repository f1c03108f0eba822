"""Neighboring layers of a ported model run as one kernel, and nobody can tell but by the time."""

import copy
import pickle

import pytest
import tensorflow as tf
import torch
from compare import assert_near
from graphs import called_layers, check_graph, normal, save_graph, v1
from torch.profiler import profile

from torch_tfops import port

IMAGES = normal(2, 9, 8, 4)
PADS = [[0, 0], [1, 2], [1, 0], [0, 0]]


def weight(name, *shape, positive=False):
    values = normal(*shape, seed=len(name))
    return tf.identity(
        tf.constant(abs(values) if positive else values / 3, name=name), f"{name}/read"
    )


def conv(x, name="conv", padding="SAME"):
    return tf.nn.conv2d(x, weight(f"{name}/weights", 3, 3, 4, 4), 1, padding, name=f"{name}/Conv2D")


def norm(x, name="norm"):
    roles = "gamma", "beta", "moving_mean", "moving_variance"
    vectors = [weight(f"{name}/{role}", 4, positive="variance" in role) for role in roles]
    return v1.nn.fused_batch_norm(x, *vectors, is_training=False, name=f"{name}/FusedBatchNorm")[0]


def unit(x, name):
    """As slim scopes a convolution, which makes it a block."""
    return tf.nn.relu6(norm(conv(x, name), f"{name}/BatchNorm"), f"{name}/Relu6")


def residual_net(x):
    x = unit(x, "first")
    return tf.nn.relu(norm(conv(unit(x, "second"), "third")) + x)


def depthwise(x):
    filter = weight("depthwise/weights", 3, 3, 4, 1)
    return tf.nn.depthwise_conv2d(tf.pad(x, PADS), filter, [1, 2, 2, 1], "VALID")


def hard_swish(x):
    return x * tf.nn.relu6(x + 3) * (1 / 6)


def attention(x, mask=None):
    scores = tf.matmul(conv(x, "query"), conv(x, "keys"), transpose_b=True) / 2.0
    return tf.nn.softmax(scores if mask is None else scores + mask) @ conv(x, "all_values")


def resized(x):
    return conv(
        tf.pad(v1.image.resize_bilinear(x, [13, 11], True), PADS, "REFLECT"), padding="VALID"
    )


def kernels(model, *inputs):
    with torch.no_grad(), profile() as recorded:
        model(*inputs)
    idle = {"aten::to", "aten::transpose", "aten::mT"}
    names = [event.name for event in recorded.events() if not event.cpu_parent]
    return [name.partition("::")[2] for name in names if name not in idle]


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (residual_net, ["conv_layer"] * 3),
        (lambda x: tf.nn.silu(norm(depthwise(x))), ["conv_layer"]),
        (lambda x: hard_swish(norm(conv(x))), ["conv_layer"]),
        (lambda x: x * (tf.nn.relu6(3 + x) / 6), ["hardswish"]),
        (lambda x: tf.nn.relu(tf.nn.relu6(conv(x))), ["conv_layer"]),
        (lambda x: tf.nn.relu6(tf.nn.relu(conv(x))), ["conv_layer", "relu6"]),
        (lambda x: tf.nn.leaky_relu(norm(tf.tanh(x)), 0.1), ["tanh", "norm_layer"]),
        (lambda x: tf.nn.relu(x + norm(tf.tanh(x))), ["tanh", "norm_layer"]),
        (lambda x: tf.nn.leaky_relu(conv(x), -0.5), ["conv_layer", "leaky_relu"]),
        (lambda x: tf.nn.relu(y := conv(x)) * y, ["conv_layer", "relu", "mul"]),
        (lambda x: conv(tf.pad(x, PADS)), ["constant_pad_nd", "conv_layer"]),
        (attention, [*["conv_layer"] * 3, "scaled_dot_product_attention"]),
    ],
)
def test_what_is_fused_keeps_its_values_and_gradients(function, expected, tmp_path):
    check_graph(tmp_path, function, IMAGES)
    assert kernels(port.load(tmp_path / "graph.pb"), torch.from_numpy(IMAGES)) == expected


@pytest.mark.parametrize("function", [resized, lambda x: conv(tf.pad(x, PADS, "SYMMETRIC"))])
def test_a_resize_and_mirror_padding_join_the_convolution(function, tmp_path):
    model = port.load(save_graph(tmp_path, function, IMAGES)[0])
    images, given = torch.tensor(IMAGES, requires_grad=True), tf.constant(IMAGES)
    assert kernels(model, images) == ["fused_conv"]
    with tf.GradientTape() as tape:
        tape.watch(given)
        loss = tf.reduce_sum((expected := function(given)) ** 2)
    (output := model(images)).square().sum().backward()
    assert_near(output, torch.from_numpy(expected.numpy()))
    assert_near(images.grad, torch.from_numpy(tape.gradient(loss, given).numpy()))
    with called_layers(model) as calls:
        assert_near(model(images), output)
    assert calls[model.conv][0][0].shape[1] > IMAGES.shape[1]


@pytest.fixture
def model(tmp_path):
    return port.load(save_graph(tmp_path, residual_net, IMAGES)[0], train_batch_norm=True)


def exact(model, images=IMAGES):
    return copy.deepcopy(model).double()(images)


def test_every_hook_fires(model):
    with called_layers(model) as calls:
        output = model(IMAGES)
    assert {model.first, model.first.BatchNorm, model.third, model.norm} <= calls.keys()
    assert_near(output, model(IMAGES))
    assert kernels(model, torch.from_numpy(IMAGES)) == ["conv_layer"] * 3


def test_a_hook_parts_only_its_own_chain(model):
    model.second.BatchNorm.register_forward_hook(lambda *seen: seen[2] * 0)
    assert kernels(model, torch.from_numpy(IMAGES)).count("conv_layer") == 3
    assert_near(model(IMAGES), exact(model))


@pytest.mark.parametrize("name", ["second", "second.BatchNorm", "third", "norm"])
def test_a_replaced_layer_counts_at_once(model, name):
    before = model(IMAGES)
    model.set_submodule(name, torch.nn.Tanh())
    assert not torch.allclose(model(IMAGES), before)
    assert_near(model(IMAGES), exact(model))


def test_a_changed_weight_counts_at_once(model):
    before = model(IMAGES)
    model.first.BatchNorm.moving_mean.data += 1
    model.third.filter = torch.nn.Parameter(model.third.filter * 2)
    assert not torch.allclose(model(IMAGES), before)
    assert_near(model(IMAGES), exact(model))


def test_copies_are_fused_and_use_their_own_weights(model):
    for other in (copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        other.norm.gamma.data.zero_()
        assert kernels(other, torch.from_numpy(IMAGES)) == ["conv_layer"] * 3
        assert_near(other(IMAGES), exact(other))


def test_training_statistics_move_as_in_float64(model):
    wide = copy.deepcopy(model.train()).double()
    assert_near(model(IMAGES), wide(IMAGES))
    for ours, expected in zip(model.state_dict().values(), wide.state_dict().values(), strict=True):
        assert_near(ours, expected)


def test_the_result_may_change_in_place(tmp_path):
    model = port.load(save_graph(tmp_path, lambda x: unit(x, "only"), IMAGES)[0])
    model(IMAGES).mul_(2).sum().backward()
    assert all(weight.grad.any() for weight in model.parameters())


@pytest.mark.parametrize("function", [residual_net, attention, resized])
def test_second_derivatives(function, tmp_path):
    def second(model, images):
        (first,) = torch.autograd.grad(model(images).square().sum(), images, create_graph=True)
        return torch.autograd.grad(first.square().sum(), images)[0]

    model, images = port.load(save_graph(tmp_path, function, IMAGES)[0]), torch.tensor(IMAGES)
    expected = second(copy.deepcopy(model).double(), images.double().requires_grad_())
    assert_near(second(model, images.requires_grad_()), expected, tolerance=1e-4)


@pytest.mark.parametrize("function", [residual_net, attention, resized])
def test_compiled_whole_and_exported_without_fusing(function, tmp_path):
    model, images = port.load(save_graph(tmp_path, function, IMAGES)[0]), torch.tensor(IMAGES)
    torch.compiler.reset()
    compiled = torch.compile(model, backend="aot_eager", fullgraph=True)
    for form in (compiled, model):
        gradients = torch.autograd.grad(form(images).square().sum(), list(model.parameters()))
        if form is compiled:
            expected = gradients
    for ours, theirs in zip(gradients, expected, strict=True):
        assert_near(ours, theirs)
    assert "conv_layer" not in str(torch.export.export(model, (images,)).graph)


def test_a_layer_replaced_after_compiling_counts(model):
    torch.compiler.reset()
    compiled, images = torch.compile(model, backend="eager"), torch.tensor(IMAGES)
    compiled(images)
    for name in ("norm", "second"):
        model.set_submodule(name, torch.nn.Tanh())
        assert_near(compiled(images), exact(model))
