"""Whole Keras models: their structure, training, custom layers, and the tools on them."""

import copy
import json
import pickle
import shutil
import subprocess
import sys
import zipfile

import h5py
import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras
import torch
from keras_files import (
    FORMATS,
    assert_close,
    check,
    check_source,
    check_values,
    edit_config,
    from_source,
    randomize,
    sample,
    save,
)

import torch_tfops as tfops
from torch_tfops import port
from torch_tfops.port._cli import main

IMAGES = sample(4, 8, 8, 3)
every_format = pytest.mark.parametrize("format", FORMATS)
both_generations = pytest.mark.parametrize("format", ["3.keras", "2.h5"])


def residual(K):
    L, images = K.layers, K.Input((8, 8, 3), name="image")
    x = L.Conv2D(4, 3, padding="same", kernel_regularizer=K.regularizers.L2(0.01), name="stem")(
        images
    )
    x = L.ReLU(name="stem_relu")(L.BatchNormalization(momentum=0.5, name="stem_bn")(x))
    branch = L.Conv2D(4, 3, padding="same", activation="relu", name="branch")(x)
    x = L.Add(name="sum")([x, L.BatchNormalization(name="branch_bn")(branch)])
    x = L.GlobalAveragePooling2D(name="pool")(x)
    return randomize(K.Model(images, L.Dense(3, "softmax", name="head")(x)))


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    model = residual(tf_keras)
    return model, save(model, tmp_path_factory.mktemp("residual"), "2.h5")


def test_a_port_has_real_layers_under_the_names_of_keras(saved):
    ported = port.load(saved[1])
    assert isinstance(ported.branch, tfops.nn.Conv2D)
    assert isinstance(ported.stem_bn, tfops.nn.BatchNormalization)
    assert (ported.branch.activation, ported.stem_bn.momentum) == ("relu", 0.5)
    names = {weight.name.removesuffix(":0").replace("/", ".") for weight in saved[0].weights}
    assert ported.state_dict().keys() == names
    assert (ported.input_names, ported.output_names, ported.training) == (
        ["image"],
        ["head"],
        False,
    )
    with pytest.raises(ValueError, match="must have 3 channels"):
        ported(IMAGES.transpose(0, 3, 1, 2))
    planar = port.load(saved[1], outputs="sum", data_format="NCHW")(IMAGES.transpose(0, 3, 1, 2))
    torch.testing.assert_close(
        planar.permute(0, 2, 3, 1), port.load(saved[1], outputs="sum")(IMAGES)
    )


def test_cuts_and_freezing_go_by_the_layers_names(saved):
    model, path = saved
    front, back = (
        port.load(path, outputs="stem_relu", frozen="stem_bn"),
        port.load(path, "stem_relu"),
    )
    assert_close(back(front(IMAGES).detach().double().numpy()), model(IMAGES))
    assert [name for name, _ in front.named_parameters()] == ["stem.kernel", "stem.bias"]
    torch.testing.assert_close(front.eval()(IMAGES), front.train()(IMAGES))
    assert front.regularization_loss() > 0 == back.regularization_loss()
    with pytest.raises(port.PortError, match="no node 'stem_rel'"):
        port.load(path, outputs="stem_rel")


@both_generations
def test_sgd_gives_the_losses_of_keras(format, tmp_path):
    K, labels = FORMATS[format], np.array([0, 2, 1, 2])
    model = residual(K)
    ported = port.load(save(model, tmp_path, format)).train()
    optimizer = torch.optim.SGD(ported.parameters(), 0.1)
    model.compile(K.optimizers.SGD(0.1), "sparse_categorical_crossentropy", run_eagerly=True)
    for _ in range(5):
        loss = torch.nn.functional.nll_loss(ported(IMAGES).log(), torch.tensor(labels))
        (loss := loss + ported.regularization_loss()).backward()
        optimizer.step()
        optimizer.zero_grad()
        model.reset_metrics()
        assert loss.item() == pytest.approx(model.train_on_batch(IMAGES, labels), rel=1e-4)
    check_values(model, ported, [IMAGES])


def nested(K):
    L = K.layers
    first = K.Input((4,))
    x = L.BatchNormalization()(L.Dense(4, trainable=False)(first))
    x = L.Dense(4)(L.BatchNormalization(trainable=False)(L.Dense(4)(x)))
    tower = K.Model(first, [x, K.Sequential([L.Dense(4), L.Dense(4)])(x)], name="tower")
    left, right, shared = (
        K.Input((4,), name="left"),
        K.Input((4,), name="right"),
        L.Dense(4, name="shared"),
    )
    (a, b), (c, _) = tower(shared(left)), tower(shared(shared(right)))
    return randomize(K.Model([right, left], [L.Subtract()([a, c]), b, c]))


@every_format
def test_nested_models_and_shared_layers(format, tmp_path):
    model, inputs = nested(FORMATS[format]), [sample(5, 4), sample(5, 4, seed=1)]
    ported = port.load(path := save(model, tmp_path, format))
    assert ported.input_names == ["right", "left"]
    check_values(model, ported, inputs)
    assert len(list(ported.parameters())) == len(model.trainable_weights)
    check_source(ported, tmp_path, inputs)
    with pytest.raises(port.PortError, match="'shared' has 3 outputs"):
        port.load(path, outputs="shared")
    result = port.compare(path, dict(zip(ported.input_names, inputs, strict=True)))
    assert (result.first_difference, result.tensors_compared >= 18) == (None, True)


def test_renamed_layers_in_a_nested_model_go_by_their_order(tmp_path):
    model = nested(tf_keras)
    with h5py.File(path := save(model, tmp_path, "2.h5"), "r+") as file:
        group = file["model_weights/tower"]
        names = [f"old_{name}" for name in group.attrs["weight_names"]]
        for name in names:
            group.move(name.removeprefix("old_"), name)
        group.attrs["weight_names"] = names
    check_values(model, port.load(path), [sample(5, 4), sample(5, 4, seed=1)])


@pytest.mark.parametrize("format", ["3.keras", "2.keras"])
def test_a_layer_that_two_models_share_stays_one(format, tmp_path):
    K = FORMATS[format]
    shared, x = K.layers.Dense(4), K.Input((4,))
    a, b = (K.Sequential([K.Input((4,)), shared, K.layers.Dense(4)]) for _ in range(2))
    model = randomize(K.Model(x, b(a(x))))
    check(model, port.load(save(model, tmp_path, format)), [sample(3, 4)])


@every_format
def test_a_frozen_base_and_dict_ends(format, tmp_path):
    K = FORMATS[format]
    base, inputs = residual(K), {"z": K.Input((8, 8, 3)), "a": K.Input((3,))}
    base.trainable = False
    features = base(inputs["z"])
    model = K.Model(inputs, {"y": K.layers.Dense(2)(features), "b": features + inputs["a"]})
    path, given = save(model, tmp_path, format), {"z": IMAGES, "a": sample(4, 3)}
    ported, expected = port.load(path).train(), model(given, training=True)
    assert (ported.input_names, ported.output_names) == (["a", "z"], ["b", "y"])
    assert len(list(ported.parameters())) == 2
    for name, result in zip(ported.output_names, ported(**given), strict=True):
        assert_close(result, expected[name])
    assert_close(ported.regularization_loss(), sum(model.losses, 0.0))
    thawed = port.load(path, outputs="pool", trainable="*", train_batch_norm=True)
    assert len(list(thawed.parameters())) == 8
    assert not torch.allclose(thawed.eval()(IMAGES), thawed.train()(IMAGES))


@both_generations
def test_a_stated_mode_holds(format, tmp_path):
    K = FORMATS[format]
    x, inner = K.Input((8, 8, 3)), residual(K)
    ported = port.load(save(K.Model(x, inner(x, training=False)), tmp_path, format)).train()
    assert_close(ported(IMAGES), inner(IMAGES, training=False))
    ported = port.load(save(K.Model(x, K.layers.Dropout(0.5)(x, training=True)), tmp_path, format))
    assert 0.4 < (ported(IMAGES) == 0).float().mean() < 0.6


@both_generations
def test_a_stateful_layer_remembers(format, tmp_path):
    K = FORMATS[format]
    layers = [
        K.layers.LSTM(3, stateful=True, return_sequences=True),
        K.layers.GRU(2, stateful=True),
    ]
    model = randomize(K.Sequential([K.Input((4, 3), batch_size=2), *layers]))
    ported, signal = port.load(save(model, tmp_path, format)), sample(2, 4, 3)
    written = from_source(ported, tmp_path)
    results = [check_values(model, ported, [signal])[0][0] for _ in range(3)]
    ported.reset_state()
    torch.testing.assert_close([written(signal) for _ in range(3)], results)
    for expected in results:
        (result := ported(signal)).sum().backward()
        torch.testing.assert_close(result, expected)


def test_a_mixed_policy_computes_in_float32(tmp_path):
    layers = [keras.Input((4,)), keras.layers.Dense(3, dtype="mixed_float16")]
    model = randomize(keras.Sequential(layers))
    (kernel, bias), rows = model.get_weights(), sample(2, 4)
    assert_close(port.load(save(model, tmp_path, "3.keras"))(rows), rows @ kernel + bias)


@both_generations
def test_an_adapted_normalization_and_late_building(format, tmp_path):
    K = FORMATS[format]
    (layer := K.layers.Normalization()).adapt(3 * IMAGES + 1)
    model = K.Sequential([K.Sequential([layer, K.layers.Conv2D(2, 3)]), K.layers.Flatten()])
    model(IMAGES)
    check_values(model, port.load(save(model, tmp_path, format)), [IMAGES])


def test_a_port_works_with_torchs_tools(tmp_path):
    L = keras.layers
    layers = [L.LSTM(3, dropout=0.2), L.Dropout(0.5), L.Dense(2, activity_regularizer="l2")]
    ported = port.load(save(keras.Sequential([keras.Input((4, 3)), *layers]), tmp_path, "3.keras"))
    expected, penalty = ported(x := torch.rand(2, 4, 3)), ported.regularization_loss()
    twins = [copy.deepcopy(ported), pickle.loads(pickle.dumps(ported))]
    for twin in (*twins, from_source(ported, tmp_path)):
        torch.testing.assert_close((twin(x), twin.regularization_loss()), (expected, penalty))
    torch.testing.assert_close(torch.export.export(ported, (x,)).module()(x), expected)
    torch.testing.assert_close(torch.fx.symbolic_trace(ported)(x), expected)
    torch.testing.assert_close(ported.double()(x).float(), expected)


def test_the_source_has_the_penalties(saved, tmp_path):
    ported = port.load(saved[1])
    written = check_source(ported, tmp_path, [IMAGES])
    torch.testing.assert_close(written.regularization_loss(), ported.regularization_loss())


def test_a_penalty_that_is_not_ported_is_named(tmp_path):
    layer = keras.layers.Dense(3, kernel_regularizer="orthogonal_regularizer", name="odd")
    ported = port.load(save(keras.Sequential([keras.Input((4,)), layer]), tmp_path, "3.keras"))
    with pytest.raises(NotImplementedError, match=r"kernel_regularizer of odd \(Orthogonal"):
        ported.regularization_loss()


def with_custom_layers(K):
    class Affine(K.layers.Layer):
        def __init__(self, power=1, **options):
            super().__init__(**options)
            self.power = power

        def build(self, shape):
            self.factor = self.add_weight(name="factor", shape=(shape[-1],))
            self.shift = self.add_weight(name="shift", shape=(shape[-1],))

        def call(self, x):
            return x**self.power * self.factor + self.shift

        def get_config(self):
            return super().get_config() | {"power": self.power}

    L, images = K.layers, K.Input((8, 8, 3))
    x = L.Lambda(lambda x: tf.image.resize(x, (4, 4)), output_shape=(4, 4, 3), name="shrink")(
        images
    )
    x = K.Sequential([Affine(2, name="inner"), L.Dense(3)], name="tower")(x)
    x = L.Lambda(lambda xs: xs[0] - xs[1], output_shape=(4, 4, 3), name="minus")(
        [x, Affine(2, name="outer")(x)]
    )
    return randomize(K.Model(images, L.Dense(2, name="head")(L.Flatten()(x))))


class Affine(torch.nn.Module):
    def __init__(self, power):
        super().__init__()
        self.power = power
        self.factor, self.shift = (torch.nn.Parameter(torch.zeros(3)) for _ in range(2))

    def forward(self, x):
        return x**self.power * self.factor + self.shift


FUNCTIONS = {"shrink": lambda x: tfops.resize(x, (4, 4)), "minus": lambda xs: xs[0] - xs[1]}


@both_generations
def test_custom_layers_are_listed_and_then_supplied(format, tmp_path):
    model = with_custom_layers(FORMATS[format])
    path = save(model, tmp_path, format)
    with pytest.raises(port.UnsupportedError, match="custom_layers") as caught:
        port.load(path)
    reasons = {problem.node: problem.reason for problem in caught.value.problems}
    assert reasons.keys() == {"shrink", "tower/inner", "outer", "minus"}
    assert "takes (None, 8, 8, 3) and gives (None, 4, 4, 3)" in reasons["shrink"]
    assert reasons["outer"].count("(3,)") == 2
    assert port.load(path, "minus")(np.zeros((1, 4, 4, 3))).shape == (1, 2)
    with pytest.raises(port.PortError, match="would run or need the code"):
        port.compare(path, {"minus": np.zeros((1, 4, 4, 3))})
    ways = [
        {"Affine": Affine(2)},
        {"Affine": Affine},
        {"inner": Affine(2), "outer": lambda x, a, b: x * x * a + b, "minus": lambda a, b: a - b},
    ]
    for given in ways:
        ported = port.load(path, custom_layers=FUNCTIONS | given)
        check(model, ported, [IMAGES])
        check_source(ported, tmp_path, [IMAGES])
    report = port.inspect(path, custom_layers=FUNCTIONS | ways[0])
    assert ("outer", "Affine", [None, 4, 4, 3], 6) in report.layers
    for wrong in (torch.nn.Identity(), torch.nn.Linear(3, 3)):
        with pytest.raises(port.PortError, match="'outer' must hold its weights"):
            port.load(path, custom_layers=FUNCTIONS | ways[0] | {"outer": wrong})
    with pytest.raises(port.PortError, match=r"no layer 'shrnk'; it has \['shrink'\]"):
        port.load(path, custom_layers={"shrnk": abs})


@both_generations
def test_torchs_layers_can_stand_for_built_in_ones(format, tmp_path):
    K = FORMATS[format]
    layers = [K.layers.Dense(4, name="square"), K.layers.BatchNormalization(name="norm")]
    model = randomize(K.Sequential([K.Input((4,)), *layers]))
    given = {"square": torch.nn.Linear(4, 4), "norm": torch.nn.BatchNorm1d(4, 1e-3)}
    ported = port.load(save(model, tmp_path, format), custom_layers=given, frozen="square")
    check_values(model, ported, [sample(3, 4)])
    assert [name for name, _ in ported.named_parameters()] == ["norm.weight", "norm.bias"]


def test_a_custom_activation_is_supplied_by_its_name(tmp_path):
    def cubed(x):
        return x**3

    model = tf_keras.Sequential([tf_keras.layers.Dense(2, cubed, input_shape=(4,))])
    with pytest.raises(port.UnsupportedError, match="activation 'cubed' is not built in"):
        port.load(path := save(model, tmp_path, "2.h5"))
    ported = port.load(path, custom_layers={"cubed": cubed})
    check(
        randomize(model),
        port.load(save(model, tmp_path, "2.h5"), custom_layers={"cubed": cubed}),
        [sample(3, 4)],
    )
    check_source(ported, tmp_path, [sample(3, 4)])


def test_a_module_that_follows_the_mode_is_not_written_out_as_if_it_did_not(saved, tmp_path):
    class Noisy(torch.nn.Module):
        def forward(self, x):
            return x + 1 if self.training else x

    ported = port.load(saved[1], custom_layers={"stem_relu": Noisy()})
    with pytest.raises(port.PortError, match="depends on the mode"):
        port.write_source(ported, tmp_path / "ported.py")


def noisy(x, training):
    return x + 1 if training else x


def test_a_function_that_takes_the_mode_gets_it(saved, tmp_path):
    ported = port.load(saved[1], "stem_bn", "stem_relu", custom_layers={"ReLU": noisy})
    assert_close(ported.train()(IMAGES), IMAGES + 1)
    assert_close(check_source(ported, tmp_path, [IMAGES]).eval()(IMAGES), IMAGES)


def test_what_only_training_needs_and_is_not_ported_raises_then(tmp_path):
    model = keras.Sequential([keras.Input((8, 8, 3)), keras.layers.RandomHue(0.1, name="hue")])
    ported = port.load(save(model, tmp_path, "3.keras"))
    check_values(model, ported, [IMAGES])
    with pytest.raises(NotImplementedError, match=r"'hue' \(RandomHue\) does in training"):
        ported.train()(IMAGES)


def test_an_unknown_entry_stops_the_load(saved, tmp_path):
    path = shutil.copy(saved[1], tmp_path)
    edit_config(path, lambda config: config["config"]["layers"][1]["config"].update(wobble=False))
    with pytest.raises(port.UnsupportedError, match=r"\['wobble'\] are not implemented"):
        port.load(path)


@both_generations
def test_every_way_to_hand_a_model_over(format, tmp_path):
    model = residual(FORMATS[format])
    whole, expected = save(model, tmp_path, format), model(IMAGES)
    (apart := tmp_path / "apart").mkdir()
    (apart / "net.json").write_text(model.to_json())
    model.save_weights(weights := str(apart / ("net.weights.h5" if format[0] == "3" else "net.h5")))
    paths = [apart / "net.json", weights, shutil.make_archive(tmp_path / "both", "gztar", apart)]
    with zipfile.ZipFile(tmp_path / "download.zip", "w") as archive:
        archive.write(whole, f"folder/model{format}")
        archive.writestr("labels.txt", "cat")
    paths += [tmp_path / "download.zip", shutil.copy(whole, tmp_path / "Renamed.KERAS")]
    if format == "3.keras":
        shutil.unpack_archive(whole, tmp_path / "unzipped", "zip")
        paths.append(tmp_path / "unzipped")
    for path in paths:
        assert_close(port.load(path)(IMAGES), expected, path)
    for path in (paths[0], paths[-1]):
        assert port.compare(path, {"image": IMAGES}).output_errors["head"] < 1e-5
    (apart / "net.json").write_text(json.dumps(model.to_json()))
    assert_close(port.load(apart)(IMAGES), expected)
    (apart / "net.json").unlink()
    with pytest.raises(port.PortError, match="holds only weights"):
        port.load(weights)


def test_compare_finds_the_layer_that_differs(saved, monkeypatch):
    for inputs in ({"image": IMAGES}, {"stem_relu": sample(2, 8, 8, 4)}):
        result = port.compare(saved[1], inputs)
        assert (result.first_difference, result.output_errors["head"] < 1e-5) == (None, True)
        assert result.tensors_compared >= 5
    monkeypatch.setattr(tfops.nn.Dense, "forward", lambda self, x: x @ self.kernel)
    assert port.compare(saved[1], {"image": IMAGES}).first_difference.node == "head/Dense"


def test_the_command(saved, tmp_path, capsys):
    for arguments in (["inspect"], ["compare"], ["convert", str(tmp_path / "ported.py")]):
        assert main([arguments[0], saved[1], *arguments[1:]]) == 0
    assert "stem_bn    BatchNormalization  (None, 8, 8, 4)" in capsys.readouterr().out


def test_neither_keras_nor_tensorflow_is_needed(saved, monkeypatch):
    blocked = "import sys; sys.modules.update(tensorflow=None, keras=None, tf_keras=None); "
    script = f"{blocked}from torch_tfops import port; port.load({saved[1]!r})"
    assert subprocess.run([sys.executable, "-c", script], timeout=120).returncode == 0
    for name in ("keras", "tf_keras"):
        monkeypatch.setitem(sys.modules, name, None)
    with pytest.raises(ModuleNotFoundError, match="pip install tensorflow tf_keras"):
        port.compare(saved[1], {"image": IMAGES})
    monkeypatch.setitem(sys.modules, "h5py", None)
    with pytest.raises(ModuleNotFoundError, match="need h5py"):
        port.load(saved[1])
    graph = port.load(f"{__file__.rpartition('/')[0]}/stored/1/frozen.pb")
    assert graph.regularization_loss() == 0


@pytest.mark.long
@both_generations
@pytest.mark.parametrize(
    "name",
    [
        *("MobileNet", "MobileNetV2", "MobileNetV3Small", "EfficientNetB0", "EfficientNetV2B0"),
        *("ResNet50V2", "DenseNet121", "Xception", "InceptionResNetV2", "ConvNeXtTiny"),
        "NASNetMobile",
    ],
)
def test_applications(name, format, tmp_path):
    K = FORMATS[format]
    model = getattr(K.applications, name)(weights=None, include_top=False, input_shape=(80, 80, 3))
    images = 100 * np.abs(sample(12, 80, 80, 3))
    for layer in model.layers:  # Or else nothing would be left of the signal.
        layer.momentum = 0.0 if hasattr(layer, "momentum") else None
    model(images, training=True)
    ours = port.load(save(model, tmp_path, format))(images)
    assert_close(ours, model(images, training=False), name, 1e-3)
