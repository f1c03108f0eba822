"""A loaded model's layers: hooks, replacement, names, keys, and the order of the parameters."""

import copy
import pickle
from pathlib import Path

import keras
import keras_models
import numpy as np
import pytest
import tensorflow as tf
import torch
from graphs import called_layers, normal, save_graph, v1, written_out
from torch.nn.utils import parametrize, prune

import torch_tfops as tfops
from torch_tfops import port
from torch_tfops.port import _cli

IMAGES = torch.tensor(normal(2, 6, 6, 3))
STORED = Path(__file__).parent / "stored" / "1"


def variable(name, *shape):
    constant = tf.constant(np.abs(normal(*shape, seed=len(name))) / 3, name=name)
    return tf.identity(constant, f"{name}/read")


def tf1_network(_):
    """A slim layer, weights without a scope, a name that the class has, and a shared layer."""
    x = v1.placeholder(tf.float32, [None, 6, 6, 3], "image")
    with tf.name_scope("net/slim/"):
        x = tf.nn.conv2d(x, variable("weights", 3, 3, 3, 4), 1, "SAME")
        with tf.name_scope("BatchNorm"):
            vectors = [
                variable(name, 4) for name in ("gamma", "beta", "moving_mean", "moving_variance")
            ]
            x = v1.nn.fused_batch_norm(x, *vectors, is_training=False)[0]
        x = tf.nn.relu6(x)
    x = tf.nn.conv2d(x, variable("W", 1, 1, 4, 4), 2, "SAME") + variable("b", 4)
    with tf.name_scope("net/clash/"):
        x = tf.nn.conv2d(x, variable("weight", 1, 1, 4, 4), 1, "SAME")
    shared, x = variable("shared/kernel", 4, 4), tf.reduce_mean(x, [1, 2])
    x = tf.tanh(x @ shared) @ shared
    with tf.name_scope("head/"):
        return tf.nn.bias_add(x @ variable("w", 4, 2), variable("b", 2))


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return save_graph(tmp_path_factory.mktemp("tf1"), tf1_network, IMAGES.numpy())[0]


@pytest.fixture
def model(path):
    return port.load(path)


@pytest.fixture(scope="module")
def from_keras(tmp_path_factory):
    folder, original = (
        tmp_path_factory.mktemp("keras"),
        keras_models.build(keras_models.every_layer, 12),
    )
    original.export(folder / "saved", verbose=False)
    return original, {"frozen": keras_models.freeze(original, folder), "saved": folder / "saved"}


@pytest.mark.parametrize("form", ["frozen", "saved"])
def test_each_layer_of_keras_is_a_layer_with_its_values_and_keys(form, from_keras):
    original, paths = from_keras
    model, images = port.load(paths[form]), keras_models.images(12)
    with called_layers(model) as calls:
        model(images)
    ours = {name.rpartition(".")[2]: layer for name, layer in reversed(list(model.named_modules()))}
    rows = {row.name.rpartition(".")[2]: row for row in port.inspect(paths[form]).layers[::-1]}
    for layer in filter(lambda layer: layer.weights, original.layers):
        expected = keras.Model(original.input, [layer.input, layer.output])(images)
        (input,), output = calls[ours[layer.name]]
        cut = port.load(paths[form], outputs=layer.name)(images)
        for actual, theirs in zip((input, output, cut), (*expected, expected[1]), strict=True):
            torch.testing.assert_close(actual, torch.tensor(theirs.numpy()), rtol=1e-4, atol=1e-4)
        assert set(ours[layer.name].state_dict()) == {weight.name for weight in layer.weights}
        assert rows[layer.name].output_shape == list(layer.output.shape)
        kind = type(layer).__name__
        assert kind == "SeparableConv2D" or isinstance(ours[layer.name], getattr(tfops.nn, kind))


def test_keys_keep_tensorflows_names(model):
    norm = [f"net.slim.BatchNorm.{name}" for name in ("gamma", "beta")]
    expected = [
        "W",
        "b",
        "net.slim.weights",
        *norm,
        "net.clash.weight",
        "shared.kernel",
        "head.w",
        "head.b",
    ]
    assert [name for name, _ in model.named_parameters()] == expected
    assert model.head.kernel is model.head.w
    assert dict(model.conv2d.named_parameters()) == {"filter": model.W, "bias": model.b}


def test_stored_keys_load_and_select(tmp_path):
    model, state = port.load(STORED / "frozen.pb"), torch.load(STORED / "frozen.state.pt")["model"]
    assert "functional.batch_normalization.Cast_2" in state
    outer = torch.nn.Sequential(pickle.loads(pickle.dumps(model)))
    outer.load_state_dict({f"0.{key}": value for key, value in state.items()})
    gamma = outer[0].functional.batch_normalization.gamma
    assert torch.equal(gamma, state["functional.batch_normalization.Cast_2"])
    for name in ("functional.conv2d.convolution", "functional.conv2d.kernel"):
        frozen = port.load(STORED / "frozen.pb", frozen=name)
        assert not frozen.functional.conv2d.kernel.requires_grad


@pytest.mark.parametrize(
    "names",
    [
        ["m/p", "m/a/Cast", "m/q", "m/a/Cast_1"],
        ["m/a/Cast/Cast", "m/a/Cast_1", "m/a/b/Cast", "m/a/Cast_2"],
        ["m/a/Const", "m/a/kernel", "m/a/Cast/Const", "m/b"],
    ],
)
def test_renaming_never_changes_the_order_of_the_parameters(names, tmp_path, monkeypatch):
    def network(x):
        for index, name in enumerate(names):
            x = x @ tf.constant(normal(3, 3, seed=index), name=f"{name}/ReadVariableOp/resource")
        return x

    path = save_graph(tmp_path, network, normal(2, 3))[0]
    renamed = port.load(path)
    monkeypatch.setattr("torch_tfops.port.weights.plan.name_by_roles", lambda *_: None)
    plain = port.load(path)
    assert list(renamed.state_dict()) != list(plain.state_dict())
    torch.testing.assert_close(list(renamed.parameters()), list(plain.parameters()))
    renamed.load_state_dict(plain.state_dict())


def test_every_weight_is_in_a_called_layer_whose_name_is_a_cut(path, model):
    with called_layers(model) as calls:
        model(IMAGES)
    assert {p for layer in calls for p in layer.parameters()} == set(model.parameters())
    layers = port.inspect(path).layers
    assert {model.get_submodule(row.name) for row in layers} == set(calls)
    assert sum(row.parameters for row in layers) == sum(map(torch.numel, model.parameters()))
    for name, _, shape, _ in layers:
        if name == "shared":
            with pytest.raises(port.PortError, match="'shared' has 2 outputs"):
                port.load(path, outputs=name)
            continue
        output = calls[model.get_submodule(name)][1]
        assert shape == [None, *output.shape[1:]]
        assert torch.equal(port.load(path, outputs=name)(IMAGES), output)
        torch.testing.assert_close(port.load(path, inputs=name)(output), model(IMAGES))


def test_scopes_are_cuts_in_a_model_that_does_not_load(tmp_path):
    def network(x):
        with tf.name_scope("outer/block"):
            x = tf.tanh(x * 2)
        with tf.name_scope("fork"):
            first, second = tf.sin(x), tf.cos(x)
        return tf.math.igamma(first, second)

    path, x = save_graph(tmp_path, network, IMAGES.numpy())[0], IMAGES
    for name in ("outer", "block", "outer/block/", "outer.block"):
        torch.testing.assert_close(port.load(path, outputs=name)(x), torch.tanh(x * 2))
    with pytest.raises(
        port.PortError, match=r"'fork' has 2 outputs, \['fork/Sin:0', 'fork/Cos:0'\]"
    ):
        port.load(path, outputs="fork")


def test_inspect_prints_a_table(path, capsys):
    assert _cli.main(["inspect", str(path)]) == 0
    rows = [line.split(None, 2) for line in capsys.readouterr().out.splitlines()]
    assert ["head", "Dense", "(None, 2) 10"] in [
        [*row[:2], " ".join(row[-1].split())] for row in rows
    ]


@pytest.mark.parametrize("name", ["head", "conv2d", "net.slim", "net.slim.BatchNorm", "net.clash"])
def test_replacing_a_layer_changes_the_model(name, model):
    layer, before = model.get_submodule(name), model(IMAGES)
    model.set_submodule(name, torch.nn.Sequential(layer, torch.nn.Identity()))
    assert torch.equal(model(IMAGES), before)
    model.get_submodule(name)[1] = torch.nn.Sigmoid()
    assert not torch.allclose(model(IMAGES), before)
    assert torch.equal(pickle.loads(pickle.dumps(model))(IMAGES), model(IMAGES))


def test_a_swapped_head_is_written_out(model, tmp_path):
    model.head = torch.nn.Sequential(torch.nn.Dropout(0.5), torch.nn.Linear(4, 7), torch.nn.ReLU())
    assert torch.equal(written_out(model.eval(), tmp_path)(IMAGES), model(IMAGES))
    model.head = type("Mine", (torch.nn.Linear,), {})(4, 2)
    assert torch.equal(written_out(model, tmp_path)(IMAGES), model(IMAGES))
    layers = tfops.nn.Dense(4, 3), tfops.nn.BatchNormalization(3)
    model.head = tfops.nn.ConvBlock(*layers, "relu").eval()
    assert torch.equal(written_out(model, tmp_path)(IMAGES), model(IMAGES))
    branching = {"forward": lambda self, x: x if x.sum() > 0 else -x}
    model.head = type("Mine", (torch.nn.Module,), branching)()
    with pytest.raises(port.PortError, match="head is a Mine"):
        written_out(model, tmp_path)


class Doubled(torch.nn.Module):
    def forward(self, weight):
        return weight * 2


@pytest.mark.parametrize("holder", ["", "net.slim", "head"])
@pytest.mark.parametrize(
    "change", ["assign", "load", "prune", "parametrize", "functional", "layer"]
)
def test_a_layer_follows_its_weight(holder, change, model):
    name, layer = {
        "": ("W", "conv2d"),
        "net.slim": ("weights", "net.slim.conv2d"),
        "head": ("w", "head"),
    }[holder]
    key, module, expected = (
        f"{holder}.{name}".lstrip("."),
        model.get_submodule(holder),
        copy.deepcopy(model),
    )
    doubled = expected.get_parameter(key).detach().mul_(2).clone()
    if change == "assign":
        setattr(module, name, torch.nn.Parameter(doubled))
    elif change == "layer":
        layer = model.get_submodule(layer)
        setattr(layer, layer.kernel_name, torch.nn.Parameter(doubled))
    elif change == "load":
        model.load_state_dict(expected.state_dict(), assign=True)
    elif change == "prune":
        prune.custom_from_mask(module, name, torch.full_like(doubled, 2))
    elif change == "parametrize":
        parametrize.register_parametrization(module, name, Doubled())
    result = torch.func.functional_call(
        model, {key: doubled} if change == "functional" else {}, IMAGES
    )
    torch.testing.assert_close(result, expected(IMAGES))
    assert len(list(model.parameters())) == len(list(expected.parameters()))


def test_layers_that_borrow_work_with_torchs_tools(model):
    expected = model(IMAGES)
    forms = [
        copy.deepcopy(model),
        pickle.loads(pickle.dumps(model)),
        torch.compile(model, fullgraph=True, backend="aot_eager"),
        torch.export.export(model, (IMAGES,)).module(),
        torch.fx.symbolic_trace(model),
    ]
    for form in forms:
        torch.testing.assert_close(result := form(IMAGES), expected)
        assert all(g.any() for g in torch.autograd.grad(result.sum(), list(form.parameters())))
    assert model.to("meta")(IMAGES.to("meta")).is_meta
    assert not forms[0](IMAGES).is_meta


def test_hooks_fire_in_a_compiled_model(model):
    with called_layers(model) as eager:
        model(IMAGES)
    with called_layers(model) as compiled:
        torch.compile(model, backend="eager")(IMAGES)
    assert compiled.keys() == eager.keys()
