"""Files of versions that no longer install, written here from their formats.

The oracle is the same model in tf_keras, or what tf_keras still reads of such a file.
"""

import base64
import json
import zipfile

import h5py
import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras
import torch
from keras_files import (
    assert_close,
    check,
    check_values,
    randomize,
    sample,
    save,
    sequential,
    write_h5,
)
from scipy.signal import convolve2d
from tf_keras import layers as L
from tf_keras.src.saving.legacy.hdf5_format import preprocess_weights_for_loading

from torch_tfops import port

L2 = {"name": "WeightRegularizer", "l1": 0.0, "l2": 0.01}


def convolution(name, ordering, padding="valid", stride=1):
    window = {"nb_row": 3, "nb_col": 2, "subsample": [stride] * 2, "border_mode": padding}
    rest = {"nb_filter": 4, "dim_ordering": ordering, "init": "glorot_uniform", "bias": True}
    return "Convolution2D", {
        "name": name,
        "activation": "relu",
        "W_regularizer": L2,
    } | window | rest


def named(layer, roles, suffix=":0"):
    return {f"{layer.name}_{r}{suffix}": w for r, w in zip(roles, layer.get_weights(), strict=True)}


def test_a_keras_1_convnet(tmp_path):
    conv = L.Conv2D(4, (3, 2), 2, "same", activation="relu", kernel_regularizer="l2", name="c")
    norm, dense = L.BatchNormalization(epsilon=1e-5, name="n"), L.Dense(3, "hard_sigmoid", name="d")
    layers = [L.ZeroPadding2D(((1, 2), (0, 1))), conv, norm, L.MaxPooling2D(), L.Flatten(), dense]
    model = randomize(tf_keras.Sequential([tf_keras.Input((7, 8, 2)), *layers]))
    config = sequential(
        (7, 8, 2),
        ("ZeroPadding2D", {"name": "z", "padding": [1, 2, 0, 1]}),
        convolution("c", "tf", "same", 2),
        ("BatchNormalization", {"name": "n", "mode": 0, "axis": -1, "epsilon": 1e-5}),
        ("MaxPooling2D", {"name": "p", "pool_size": [2, 2], "dim_ordering": "tf"}),
        ("Flatten", {"name": "f"}),
        ("Dropout", {"name": "o", "p": 0.0}),
        ("Dense", {"name": "d", "output_dim": 3, "activation": "hard_sigmoid", "input_dim": None}),
    )
    weights = {"c": named(conv, "Wb"), "f": {}, "d": named(dense, "Wb")}
    weights["n"] = named(norm, ["gamma", "beta", "running_mean", "running_std"])
    ported = port.load(write_h5(tmp_path / "old.hdf5", config, weights, "1.2.2"))
    check(model, ported, [sample(3, 7, 8, 2)])
    with pytest.raises(port.UnsupportedError, match="stored deviations"):
        port.load(write_h5(tmp_path / "older.h5", config, weights, "1.0.4"))


@pytest.mark.parametrize("padding", ["valid", "same", "full"])
def test_theano_convolves_where_tensorflow_correlates(padding, tmp_path):
    """Its "same" is "half": the middle of the full convolution, from which the stride picks."""
    kernel, images = sample(4, 2, 3, 2), sample(1, 2, 6, 8, seed=1)
    full = np.stack([sum(map(convolve2d, images[0], taps)) for taps in kernel])
    rows, columns = {"valid": (2, 1), "same": (1, 0), "full": (0, 0)}[padding]
    stops = {"valid": (6, 8), "same": (7, 8), "full": (8, 9)}[padding]
    expected = np.maximum(full[None, :, rows : stops[0] : 2, columns : stops[1] : 2], 0)
    config = sequential((2, 6, 8), convolution("c", "th", padding, 2))

    def ported(array, suffix, *version):
        weights = {"c": {f"c_W{suffix}": array, f"c_b{suffix}": np.zeros(4, "float32")}}
        return port.load(write_h5(tmp_path / "old.h5", config, weights, *version))(images)

    assert_close(ported(kernel, "", "1.1.0"), expected)
    if padding == "valid":  # With TensorFlow's names for the weights, only the order is Theano's.
        assert_close(ported(kernel[..., ::-1, ::-1], ":0", "1.1.0"), expected)
        window = {"filters": 4, "kernel_size": [3, 2], "strides": [2, 2], "activation": "relu"}
        config = sequential((2, 6, 8), ("Conv2D", window | {"data_format": "channels_first"}))
        assert_close(ported(kernel.transpose(2, 3, 1, 0), "", "2.0.8", "theano"), expected)


def test_a_layout_that_is_not_written_down_is_that_of_the_other_layers(tmp_path):
    pooling = "MaxPooling2D", {"name": "p", "pool_size": [1, 1], "dim_ordering": "th"}
    config = sequential((2, 3, 4), ("ZeroPadding2D", {"name": "z", "padding": [1, 2]}), pooling)
    ported, images = (
        port.load(write_h5(tmp_path / "old.h5", config, {"z": {}}, "1.2.2")),
        sample(1, 2, 3, 4),
    )
    assert_close(ported(images), np.pad(images, [(0, 0), (0, 0), (1, 1), (2, 2)]))


def test_a_signal_kernel_in_theanos_order(tmp_path):
    config = sequential(
        (6, 1), ("Convolution1D", {"name": "c", "nb_filter": 2, "filter_length": 3})
    )
    kernel, signal = sample(2, 1, 3, 1), sample(1, 6, 1, seed=1)
    weights = {"c": {"c_W": kernel, "c_b": np.zeros(2, "float32")}}
    expected = [np.convolve(signal.ravel(), taps.ravel(), "valid") for taps in kernel]
    ported = port.load(write_h5(tmp_path / "old.h5", config, weights, "1.0.8"))
    assert_close(ported(signal)[0].T, np.stack(expected))


@pytest.mark.parametrize(
    ("kind", "entries", "version"),
    [
        ("Rescaling", {"scale": 2.0}, "2.2.4"),
        ("AdaptiveAveragePooling1D", {"output_size": 2}, "2.9.0"),
        ("Resize", {"size": [2, 2]}, "2.9.0"),
        ("Attention", {}, "2.9.0"),
    ],
)
def test_a_users_class_is_not_taken_for_a_later_one_of_keras(kind, entries, version, tmp_path):
    path = write_h5(tmp_path / "old.h5", sequential((4, 3), (kind, entries)), {"x": {}}, version)
    with pytest.raises(port.UnsupportedError, match="supply it in custom_layers"):
        port.load(path)


def test_keras_1_recurrent_layers_and_merged_branches(tmp_path):
    def per_gate(name, gates, depth, seed):
        shapes = [(depth, 2), (2, 2), (2,)] * gates
        return {f"{name}_{i}": sample(*shape, seed=seed + i) for i, shape in enumerate(shapes)}

    cell = {"output_dim": 2, "inner_activation": "hard_sigmoid", "consume_less": "cpu"}
    cell |= {"dropout_W": 0.2, "dropout_U": 0.2, "forget_bias_init": "one", "activation": "tanh"}
    table = {"name": "e", "input_dim": 5, "output_dim": 3, "mask_zero": True, "dropout": 0.2}
    lstm = {"class_name": "LSTM", "config": cell | {"name": "l"}}
    signal = {"name": "c", "nb_filter": 3, "filter_length": 2, "subsample_length": 1}
    branches = [
        sequential(
            (4,),
            ("Embedding", table | {"input_dtype": "int32"}),
            ("Bidirectional", {"name": "b", "layer": lstm, "merge_mode": "sum"}),
        ),
        sequential(
            (7, 2),
            ("Convolution1D", signal | {"border_mode": "valid"}),
            ("MaxPooling1D", {"name": "p", "pool_length": 2, "stride": 2}),
            ("GRU", cell | {"name": "g"}),
        ),
    ]
    merge = {
        "name": "m",
        "layers": branches,
        "mode": "concat",
        "mode_type": "raw",
        "concat_axis": 1,
    }
    config = {"class_name": "Sequential", "config": [{"class_name": "Merge", "config": merge}]}
    weights = {"e": {"e_W": sample(5, 3)}, "c": {"c_W": sample(2, 1, 2, 3), "c_b": sample(3)}}
    weights |= {"b": per_gate("forward", 4, 3, 0) | per_gate("backward", 4, 3, 20)}
    weights |= {"g": per_gate("g", 3, 3, 40)}

    ids, rows, gate = (
        tf_keras.Input((4,)),
        tf_keras.Input((7, 2)),
        {"recurrent_activation": "hard_sigmoid"},
    )
    a = L.Bidirectional(L.LSTM(2, **gate), "sum", name="b")(
        L.Embedding(5, 3, mask_zero=True, name="e")(ids)
    )
    b = L.GRU(2, reset_after=False, name="g", **gate)(
        L.MaxPooling1D(2)(L.Conv1D(3, 2, name="c")(rows))
    )
    model = tf_keras.Model([ids, rows], L.Concatenate()([a, b]))
    for name, arrays in weights.items():
        layer = model.get_layer(name)
        layer.set_weights(preprocess_weights_for_loading(layer, list(arrays.values()), "1"))
    ported = port.load(write_h5(tmp_path / "old.h5", config, weights, "1.2.2"))
    inputs = [np.array([[1, 4, 0, 0], [2, 2, 3, 1]], "int32"), sample(2, 7, 2)]
    (result,), _ = check_values(model, ported, inputs)
    torch.manual_seed(0)
    assert not torch.allclose(ported.train()(*inputs), result)


@pytest.mark.parametrize(("kind", "gates"), [("LSTM", 4), ("GRU", 3)])
def test_cudnn_layers(kind, gates, tmp_path):
    shapes = {"kernel": (5, 3 * gates), "recurrent_kernel": (3, 3 * gates), "bias": (6 * gates,)}
    arrays = {f"r/{role}:0": sample(*shape) for role, shape in shapes.items()}
    config = sequential((4, 5), (f"CuDNN{kind}", {"name": "r", "units": 3}))
    path = write_h5(tmp_path / "cudnn.h5", config, {"r": arrays})
    model = tf_keras.Sequential([getattr(L, kind)(3, input_shape=(4, 5))])
    model.load_weights(path)
    check_values(model, port.load(path), [sample(2, 4, 5)])


def test_ops_recorded_as_nodes(tmp_path):
    def op(name, kind, sources, constants=None, **attr):
        node = {
            "name": name,
            "op": kind,
            "input": ["a"] * 9,
            "attr": {"T": {"type": "DT_FLOAT"}} | attr,
        }
        node["input"] = node["input"][: len(sources) + len(constants or ())]
        config = {"name": name, "node_def": node, "constants": constants or {}}
        nodes = [[[*source, {}] for source in sources]]
        return {
            "name": name,
            "class_name": "TensorFlowOpLayer",
            "config": config,
            "inbound_nodes": nodes,
        }

    layout = {"s": base64.b64encode(b"NHWC").decode()}
    first = {"name": "x", "batch_input_shape": [None, 2, 3, 8], "dtype": "float32"}
    layers = [
        {"name": "x", "class_name": "InputLayer", "config": first, "inbound_nodes": []},
        op("d", "DepthToSpace", [["x", 0, 0]], block_size={"i": "2"}, data_format=layout),
        op("s", "Split", [["d", 0, 0]], {"0": 3}, num_split={"i": "2"}),
        op("m", "Mul", [["s", 0, 1]], {"0": [2.0]}),
        op("a", "AddV2", [["m", 0, 0], ["s", 0, 0]]),
        op("r", "Mean", [["a", 0, 0]], {"1": [1, 3]}, keep_dims={"b": False}),
    ]
    ends = {"input_layers": [["x", 0, 0]], "output_layers": [["r", 0, 0]]}
    config = {"class_name": "Model", "config": {"name": "model", "layers": layers} | ends}
    path = write_h5(tmp_path / "ops.h5", config, {"x": {}}, "2.2.4-tf", "tensorflow")
    check(tf_keras.models.load_model(path), port.load(path), [sample(2, 2, 3, 8)])


def test_chunked_names_a_generators_state_and_unnamed_sequentials(tmp_path):
    inner = [sequential((3,), ("Dense", {"name": name, "units": 3})) for name in "ab"]
    inner[0]["config"].append({"class_name": "GaussianNoise", "config": {"stddev": 1.0}})
    arrays = [sample(3, 3), sample(3), sample(3, 3, seed=1), sample(3, seed=1)]
    weights = {
        "sequential_1": {"a/kernel:0": arrays[0], "a/bias:0": arrays[1], "StateVar:0": [1, 2, 3]},
        "sequential_2": {"b/kernel:0": arrays[2], "b/bias:0": arrays[3]},
    }
    path = write_h5(tmp_path / "old.h5", {"class_name": "Sequential", "config": inner}, weights)
    with h5py.File(path, "r+") as file:
        attributes = file["model_weights"].attrs
        for index, name in enumerate(attributes.pop("layer_names")):
            attributes[f"layer_names{index}"] = np.array([name])
    rows = sample(2, 3)
    assert_close(port.load(path)(rows), (rows @ arrays[0] + arrays[1]) @ arrays[2] + arrays[3])


def rewritten(path, version, change_config=lambda config: None, change_weights=lambda file: None):
    with zipfile.ZipFile(path) as archive:
        archive.extractall(folder := path.removesuffix(".keras"))
    with open(f"{folder}/config.json") as file:
        change_config(config := json.load(file))
    for name, contents in {"config": config, "metadata": {"keras_version": version}}.items():
        with open(f"{folder}/{name}.json", "w") as file:
            json.dump(contents, file)
    with h5py.File(f"{folder}/model.weights.h5", "r+") as file:
        change_weights(file)
    return folder


def test_keras_2_13_on_windows(tmp_path):
    def rename(file):
        top = next(name for name in file if "layer" in name)
        for name in list(file[top]):
            new = name.replace("_1", "_2")  # It counted each layer with weights twice.
            file.move(f"{top}/{name}", f"_layer_checkpoint_dependencies\\{new}")
        del file[top]

    model = randomize(tf_keras.Sequential([L.GRU(3, input_shape=(4, 2)), L.Dense(3), L.Dense(3)]))
    folder = rewritten(save(model, tmp_path, "2.keras"), "2.13.1", change_weights=rename)
    check_values(model, port.load(folder), [sample(2, 4, 2)])


def test_early_keras_3_sums_a_penalty_over_the_batch_and_merges_no_masks(tmp_path):
    def build(K):
        a, b, layers = K.Input((4,)), K.Input((4,)), K.layers
        table = layers.Embedding(5, 3, mask_zero=K is keras)
        pooled = layers.GlobalAveragePooling1D()(layers.Multiply()([table(a), table(b)]))
        return K.Model([a, b], layers.Dense(2, activity_regularizer="l2")(pooled))

    model, twin = randomize(build(keras)), build(tf_keras)
    twin.set_weights(model.get_weights())
    ported = port.load(rewritten(save(model, tmp_path, "3.keras"), "3.3.3"))
    ids = np.array([[1, 4, 0, 0], [2, 0, 3, 1]], "float32")
    check_values(twin, ported, [ids, ids[::-1].copy()])
    assert_close(ported.regularization_loss(), len(ids) * twin.losses[0])


def test_early_keras_3_records_masks_and_default_modes(tmp_path):
    def build(K):
        ids, layers = K.Input((4,), dtype="int32", name="ids"), K.layers
        x = layers.Dropout(0.5, name="drop")(layers.Embedding(5, 3, mask_zero=True)(ids))
        return K.Model(ids, layers.GRU(2)(layers.GRU(2, return_sequences=True, name="first")(x)))

    def as_then(config):
        def tensor(name):
            return {"class_name": "__keras_tensor__", "config": {"keras_history": [name, 0, 0]}}

        layers = {layer["name"]: layer for layer in config["config"]["layers"]}
        layers["drop"]["inbound_nodes"][0]["kwargs"] = {"training": False}
        layers["first"]["inbound_nodes"][0]["kwargs"] = {"training": False, "mask": tensor("ne")}
        op = {"module": "keras.src.ops.numpy", "class_name": "NotEqual", "name": "ne"}
        nodes = [{"args": [tensor("ids"), 0], "kwargs": {}}]
        config["config"]["layers"].append(op | {"config": {}, "inbound_nodes": nodes})

    model, twin = randomize(build(keras)), build(tf_keras)  # Masks pass through it, as they did.
    twin.set_weights(model.get_weights())
    ported = port.load(rewritten(save(model, tmp_path, "3.keras"), "3.4.1", as_then))
    ids = np.array([[1, 4, 0, 0], [2, 0, 3, 1]], "int32")
    assert_close(result := ported(ids), twin(tf.constant(ids)))
    assert not torch.allclose(ported.train()(ids), result)
