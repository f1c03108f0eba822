"""Whole Keras models, frozen and as SavedModels, against TensorFlow."""

import functools

import keras
import keras_models
import pytest
import tensorflow as tf
import torch
from graphs import normal, relative_error, written_out

from torch_tfops import port

# Each with the side of its images.
SMALL = {
    "small U-Net": (functools.partial(keras_models.unet, width=4), 16),
    "small ViT": (functools.partial(keras_models.vit, 32, 12, 1), 32),
}
MODELS = SMALL | {name: (make, 224) for name, make in keras_models.FULL_SIZE.items()}


def rounding_flips_relus(path, images):
    """Whether a deep network has units that float32 and float64 switch differently."""
    graph = port.load(path).graph
    relus = [n.meta["tensorflow"] for n in graph.nodes if n.name.startswith("relu")]
    if len(relus) < 30:
        return False
    model = port.load(path, outputs=relus).requires_grad_(False)
    pairs = zip(model(images), model.double()(images), strict=True)
    return any(((a > 0) != (b > 0)).any() for a, b in pairs)


@pytest.fixture(
    scope="module",
    params=[pytest.param(n, marks=[] if n in SMALL else pytest.mark.long) for n in MODELS],
)
def saved(request, tmp_path_factory):
    make, side = MODELS[request.param]
    model, images = keras_models.build(make, side), tf.constant(keras_models.images(side))
    with tf.GradientTape() as tape:
        tape.watch(images)
        output = model(images)
    upstream = normal(*output.shape)
    gradients = tape.gradient(output, [images, *model.trainable_weights], tf.constant(upstream))
    folder = tmp_path_factory.mktemp("model")
    model.export(folder / "saved", verbose=False)
    paths = keras_models.freeze(model, folder), folder / "saved"
    # Each flipped unit changes the gradient by its whole share.
    tolerance = 2e-2 if rounding_flips_relus(paths[0], images.numpy()) else 1e-3
    return model, paths, images.numpy(), output, upstream, gradients, tolerance


@pytest.mark.parametrize("form", [0, 1], ids=["frozen", "SavedModel"])
def test_a_keras_model(form, saved, tmp_path):
    original, paths, images, output, upstream, gradients, tolerance = saved
    model, images = port.load(paths[form]), torch.tensor(images, requires_grad=True)
    result = model(images)
    assert relative_error(result.detach(), output) < 1e-4

    # The parameters are exactly the trainable weights. Their values tell which is which.
    parameters = {p.detach().numpy().tobytes(): p for p in model.parameters()}
    ours = [parameters.pop(weight.numpy().tobytes()) for weight in original.trainable_weights]
    assert not parameters
    result.backward(torch.tensor(upstream))
    assert relative_error(images.grad, gradients[0]) < tolerance
    # A gradient that cancels, as a bias's does before a softmax, is held to the others' scale.
    least = max(float(tf.norm(gradient)) for gradient in gradients[1:]) * 1e-4
    for parameter, expected in zip(ours, gradients[1:], strict=True):
        error = float(tf.norm(parameter.grad.numpy() - expected))
        assert error < tolerance * max(float(tf.norm(expected)), least)

    torch.optim.SGD(model.parameters(), 1e-3 / least * 1e-4).step()
    with torch.no_grad():
        trained = model(images)
        assert ((trained - result) * torch.tensor(upstream)).sum() < 0
        torch.save(model.state_dict(), tmp_path / "state.pt")
        fresh = port.load(paths[form])
        fresh.load_state_dict(torch.load(tmp_path / "state.pt"))
        assert torch.equal(fresh(images), trained)
        assert torch.equal(written_out(model, tmp_path)(images), trained)
    assert port.compare(paths[form], {model.input_names[0]: images[:1]}).first_difference is None


def test_frozen_keras_layers_stay_frozen(tmp_path):
    layers = [keras.layers.Dense(2, name=name) for name in ("base", "head")]
    model = keras.Sequential([keras.Input([3]), *layers])
    layers[0].trainable = False
    model.export(tmp_path, verbose=False)
    names = [name for name, _ in port.load(tmp_path).named_parameters()]
    assert [name.split(".")[-2:] for name in names] == [["head", "kernel"], ["head", "bias"]]
