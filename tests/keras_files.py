"""Saves models with either Keras, and checks a port of the file against that Keras."""

import importlib.util
import json
import warnings

import h5py
import keras
import numpy as np
import tensorflow as tf
import tf_keras
import torch

from torch_tfops import port

# Each generation, with a format that it writes.
FORMATS = {"3.keras": keras, "3.h5": keras, "2.h5": tf_keras, "2.keras": tf_keras}


def randomize(model, seed=0):
    """No weight keeps a value, such as a bias of zero, that would hide a mistake."""
    random = np.random.default_rng(seed)
    for weight in model.weights:
        if "float" in str(weight.dtype):
            values = random.normal(0, 0.4, weight.shape)
            is_variance = "variance" in weight.name
            weight.assign(np.float32(np.abs(values) + 0.5 if is_variance else values))
    return model


def save(model, folder, format):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        model.save(path := str(folder / f"model{format}"))
    return path


def sample(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype("float32")


def flat(results):
    return list(results) if isinstance(results, list | tuple) else [results]


def assert_close(ours, theirs, what="", tolerance=1e-4):
    ours = ours.detach().numpy() if isinstance(ours, torch.Tensor) else np.asarray(ours)
    theirs = np.asarray(tf.convert_to_tensor(theirs))
    assert ours.shape == theirs.shape, what
    error = np.linalg.norm(np.float64(ours) - theirs)
    assert error <= tolerance * max(np.linalg.norm(np.float64(theirs)), 0.1), what


def check(model, ported, inputs, trains=True):
    """Values in evaluation. Then in training: values, gradients, penalties and statistics."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        check_values(model, ported, inputs)
        if trains:
            _check_training(model, ported, inputs)


def _call(model, inputs, training):
    tensors = [tf.convert_to_tensor(x) for x in inputs]
    return tf.nest.flatten(model(tensors if len(tensors) > 1 else tensors[0], training=training))


def check_values(model, ported, inputs, training=False):
    ours = flat(ported.train(training)(*inputs))
    theirs = _call(model, inputs, training)
    names = getattr(ported, "output_names", range(len(ours)))
    for name, a, b in zip(names, ours, theirs, strict=True):
        assert_close(a, b, name)
    return ours, theirs


def _check_training(model, ported, inputs):
    # The weights are paired by their values, which are random, so no name is relied on.
    state = {t.detach().numpy().tobytes(): t for t in ported.state_dict(keep_vars=True).values()}
    weights = [w for w in model.weights if "float" in str(w.dtype)]
    pairs = {id(w): state[np.asarray(w.numpy()).tobytes()] for w in weights}
    assert len(list(ported.parameters())) == len(model.trainable_weights)
    ours = [torch.tensor(x, requires_grad=x.dtype.kind == "f") for x in inputs]
    theirs = [tf.Variable(x) if x.dtype.kind == "f" else x for x in inputs]
    results = flat(ported.train()(*ours))
    with tf.GradientTape() as tape:
        expected = _call(model, theirs, True)
        loss, total = sum(model.losses, tf.zeros([])), ported.regularization_loss()
        assert_close(total, loss, "the penalties")
        for index, (name, a, b) in enumerate(
            zip(ported.output_names, results, expected, strict=True)
        ):
            assert_close(a, b, f"{name} in training")
            if a.is_floating_point():
                factors = sample(*a.shape, seed=index)
                loss += tf.reduce_sum(b * factors)
                total = total + (a * torch.tensor(factors)).sum()
    total.backward()
    sources = [(b, a) for a, b in zip(ours, theirs, strict=True) if a.requires_grad]
    sources += [(weight, pairs[id(weight)]) for weight in model.trainable_weights]
    gradients = tape.gradient(loss, [source for source, _ in sources])
    for (source, tensor), gradient in zip(sources, gradients, strict=True):
        if gradient is not None:
            assert_close(tensor.grad, gradient, getattr(source, "path", source.name), 1e-3)
    for weight in weights:
        assert_close(pairs[id(weight)], weight.numpy(), weight.name)


def from_source(ported, folder):
    port.write_source(ported, path := folder / "ported.py", overwrite=True)
    spec = importlib.util.spec_from_file_location("ported", path)
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return module.Model()


def check_source(ported, folder, inputs):
    written = from_source(ported, folder)
    for training in (False, True):
        results = []
        for model in (ported, written):
            torch.manual_seed(0)
            results.append(flat(model.train(training)(*inputs)))
        torch.testing.assert_close(*results)
    return written


def write_h5(path, config, weights, version="2.2.4", backend=None):
    """A file as old versions wrote it. ``weights`` has each layer's arrays by their names."""
    with h5py.File(path, "w") as file:
        file.attrs["keras_version"] = np.bytes_(version)
        file.attrs["model_config"] = np.bytes_(json.dumps(config))
        if backend:
            file.attrs["backend"] = np.bytes_(backend)
        root = file.create_group("model_weights")
        root.attrs["layer_names"] = np.array(list(weights), "S")
        for layer, arrays in weights.items():
            group = root.create_group(layer)
            group.attrs["weight_names"] = np.array(list(arrays), "S")
            for name, array in arrays.items():
                group[name] = array
    return path


def sequential(shape, *layers):
    """The config of a Sequential in Keras 1 and early Keras 2, from classes and configs."""
    entries = [{"class_name": kind, "config": config} for kind, config in layers]
    entries[0]["config"] = entries[0]["config"] | {"batch_input_shape": [None, *shape]}
    return {"class_name": "Sequential", "config": entries}


def edit_config(path, change):
    with h5py.File(path, "r+") as file:
        config = json.loads(file.attrs["model_config"])
        change(config)
        file.attrs["model_config"] = json.dumps(config)
