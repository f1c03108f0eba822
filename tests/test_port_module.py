"""What `load` returns, and the tools around it."""

import copy
import pickle
import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf
import torch
from graphs import check_graph, normal, save_graph, written_out

from torch_tfops import port
from torch_tfops.port import _cli
from torch_tfops.port.converters import node as _node

IMAGES = normal(2, 8, 6, 3)
WEIGHTS = {"conv.kernel", "conv.bias", "norm.gamma", "norm.beta", "head.kernel"}
STATISTICS = {"norm.moving_mean", "norm.moving_variance"}


def network(x):
    def weight(name, *shape):
        return tf.constant(np.abs(normal(*shape, seed=len(name))), name=name)

    x = (x - weight("pixel_mean", 3)) / 255 * tf.constant(0.5, name="gain")
    x = tf.nn.conv2d(x, weight("conv/kernel", 3, 3, 3, 4), 2, "SAME") + weight("conv/bias", 4)
    vectors = (weight(f"norm/{name}", 4) for name in ("Cast", "Cast_1", "beta", "gamma"))
    x = tf.nn.relu(tf.nn.batch_normalization(x, *vectors, 1e-3), name="features")
    x = tf.image.resize(x, tf.shape(x)[1:3] * 2 + 1)
    rows = tf.reduce_mean(tf.reshape(x, [tf.shape(x)[0], -1, 4]), 1)
    return tf.matmul(rows, weight("head/kernel", 4, 2), name="logits")


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return save_graph(tmp_path_factory.mktemp("network"), network, IMAGES)[0]


def parameters(model):
    return set(dict(model.named_parameters()))


def values(tensors):
    return sorted(tensor.flatten().tolist() for tensor in tensors)


def test_the_network_matches_tensorflow(tmp_path):
    model = check_graph(tmp_path, network, IMAGES)
    assert isinstance(model, torch.fx.GraphModule)
    assert model(normal(5, 11, 7, 3)).shape == (5, 2)


def test_weights_are_parameters_and_the_user_can_choose_otherwise(path, tmp_path):
    model = port.load(path)
    assert parameters(model) == WEIGHTS
    assert set(model.state_dict()) == WEIGHTS | STATISTICS | {"pixel_mean"}
    chosen = port.load(
        path, trainable=["gain", "norm/Cast", "norm.Cast_1"], frozen=["conv", "norm.beta"]
    )
    assert parameters(chosen) == STATISTICS | {"gain", "norm.gamma", "head.kernel"}
    torch.testing.assert_close(chosen(IMAGES), model(IMAGES))
    assert all(
        g.any() for g in torch.autograd.grad(chosen(IMAGES).sum(), list(chosen.parameters()))
    )
    assert values(written_out(chosen, tmp_path).parameters()) == values(chosen.parameters())
    with pytest.raises(port.PortError, match="'cnov' matches no weight"):
        port.load(path, frozen="cnov")


def test_batch_norm_trains_only_if_asked(path, tmp_path):
    model = port.load(path, outputs="features")
    torch.testing.assert_close(model.train()(IMAGES), model.eval()(IMAGES))
    asked = port.load(path, outputs="features", train_batch_norm=True, batch_norm_momentum=0.75)
    for form in (written_out(asked, tmp_path), copy.deepcopy(asked), asked):
        torch.testing.assert_close(form(IMAGES), model(IMAGES))
        assert not torch.allclose(form.train()(IMAGES), model(IMAGES))
        batch_mean = port.load(path, outputs="add")(IMAGES).mean((0, 1, 2))
        torch.testing.assert_close(
            form.norm.moving_mean, model.norm.moving_mean * 0.75 + batch_mean * 0.25
        )


def test_cuts(path):
    front, back = port.load(path, outputs=["logits", "features:0"]), port.load(path, "features")
    logits, features = front(IMAGES)
    torch.testing.assert_close(back(features), logits)
    assert set(back.state_dict()) == {"head.kernel"}
    with pytest.raises(port.PortError, match=r"also need the inputs \['input_0'\]"):
        port.load(path, "conv/bias")
    with pytest.raises(port.PortError, match=r"no node 'Features'; it has \['features'\]"):
        port.load(path, outputs="Features")


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m))])
def test_copies_are_whole_and_separate(duplicate, path):
    model = port.load(path)
    twin = duplicate(model)
    assert list(twin.state_dict()) == list(model.state_dict())
    assert (twin.input_names, twin.training) == (["input_0"], False)
    torch.testing.assert_close(twin(IMAGES), model(IMAGES))
    twin.head.kernel.detach().zero_()
    assert model(IMAGES).all()
    assert not twin(IMAGES).any()


def test_it_moves_to_other_dtypes_and_devices(path):
    model, images = port.load(path).double(), torch.tensor(IMAGES[:1, :4, :3]).double()
    assert torch.autograd.gradcheck(model, images.requires_grad_())
    assert model.bfloat16()(IMAGES).dtype is torch.bfloat16
    assert model.to("meta")(IMAGES).is_meta


def test_it_compiles_and_exports_for_any_size(path):
    model, images = port.load(path), torch.tensor(IMAGES)
    compiled = torch.compile(model, fullgraph=True, dynamic=True, backend="aot_eager")
    free = torch.export.Dim.AUTO
    exported = torch.export.export(model, (images,), dynamic_shapes=[{0: free, 1: free, 2: free}])
    for x in (images, torch.randn(5, 13, 9, 3)):
        torch.testing.assert_close(compiled(x), model(x))
        torch.testing.assert_close(exported.module()(x), model(x))


def test_inputs_are_converted_only_without_loss(tmp_path):
    codes = np.uint8([[1, 250]])
    model = port.load(save_graph(tmp_path, lambda x: tf.cast(x, tf.float32), codes)[0])
    for given in (codes, [[1, 250]], torch.tensor([[1, 250]]), codes[:, ::-1][:, ::-1]):
        assert model(given).tolist() == [[1, 250]]
    for given in (torch.tensor([0.5]), [256], "text"):
        with pytest.raises(TypeError, match="input 'input_0' must be"):
            model(given)


def test_a_converter_can_be_added_and_compare_finds_a_wrong_one(tmp_path, monkeypatch):
    def function(x):
        return tf.exp(tf.math.igamma(tf.nn.relu(x) + 1, x * x, name="middle"))

    path = save_graph(tmp_path, function, IMAGES)[0]
    monkeypatch.setitem(_node.CONVERTERS, "Igamma", None)
    port.converter("Igamma")(lambda node: torch.igamma(node.tensor(0), node.tensor(1)))
    result = port.compare(path, {"input_0": IMAGES})
    assert result.first_difference is None
    assert result.output_errors["Exp"] < 1e-6
    port.converter("Igamma")(lambda node: torch.igamma(node.tensor(0), node.tensor(1)) * 1.001)
    assert port.compare(path, {"input_0": IMAGES}).first_difference[:2] == ("middle", "Igamma")


def test_the_command(path, tmp_path, capsys):
    def run(*arguments):
        return _cli.main(list(map(str, arguments))), "".join(capsys.readouterr())

    status, text = run("inspect", path)
    assert status == 0
    assert all(line in text for line in ("input: input_0, float", "output: logits", "Conv2D 1"))
    assert run("compare", path)[0] == 2
    np.save(tmp_path / "images.npy", IMAGES)
    for value in ("2x9x9x3", tmp_path / "images.npy"):
        status, text = run("compare", path, "--inputs", f"input_0={value}")
        assert (status, "No node differs" in text) == (0, True)
    (tmp_path / "net.pt").write_text("mine")
    status, text = run("convert", path, tmp_path / "net.py")
    assert (status, "--force" in text) == (2, True)
    assert (tmp_path / "net.pt").read_text() == "mine"
    assert not (tmp_path / "net.py").exists()
    assert run("convert", path, tmp_path / "net.py", "--force")[0] == 0


def test_loading_needs_no_tensorflow_and_the_source_needs_no_extra(path, tmp_path):
    def run(blocked, code):
        prelude = f"import sys; sys.modules.update(dict.fromkeys({blocked}))"
        command = [sys.executable, "-c", f"{prelude}\n{code}"]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    load = f"from torch_tfops import port; model = port.load({str(path)!r})"
    written = run(
        ["tensorflow", "keras", "tensorboard"], f"{load}; port.write_source(model, 'net.py')"
    )
    assert written.returncode == 0, written.stderr
    use = "import net, torch; print(net.Model()(torch.ones(1, 4, 4, 3)).tolist(), flush=True)"
    used = run(["tensorflow", "google.protobuf", "google_crc32c"], f"{use}; {load}")
    assert used.stdout.strip() == str(port.load(path)(torch.ones(1, 4, 4, 3)).tolist())
    assert "extra [port]" in used.stderr
