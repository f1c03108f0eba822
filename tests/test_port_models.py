"""Whole Keras models, frozen and as SavedModels, against TensorFlow."""

import functools

import keras
import keras_models
import pytest
import tensorflow as tf
import torch
from graphs import assert_tidy, called_layers, normal, relative_error, written_out
from numpy.linalg import norm

from torch_tfops import port

# Each with the side of its images.
SMALL = {
    "small U-Net": (functools.partial(keras_models.unet, width=4), 16),
    "every layer": (keras_models.every_layer, 12),
    "small ViT": (functools.partial(keras_models.vit, 32, 12, 1), 32),
}
MODELS = SMALL | {name: (make, 224) for name, make in keras_models.FULL_SIZE.items()}
# In deep ReLU networks float32 switches a few units differently from float64, and each changes the
# gradient by its whole share, in TensorFlow too. These are also compared in float64, at 1e-3.
DEEP_TOLERANCES = {"MobileNetV2": 2e-2, "ResNet50": 3e-2}


@pytest.fixture(
    scope="module",
    params=[pytest.param(n, marks=[] if n in SMALL else pytest.mark.long) for n in MODELS],
)
def saved(request, tmp_path_factory):
    make, side = MODELS[request.param]
    model, images = keras_models.build(make, side), tf.constant(keras_models.images(side))
    folder, output = tmp_path_factory.mktemp("model"), model(images)
    model.export(folder / "saved", verbose=False)
    paths, upstream = (keras_models.freeze(model, folder), folder / "saved"), normal(*output.shape)
    gradients = gradients_of(model, images, upstream)
    tolerance, exact = DEEP_TOLERANCES.get(request.param, 1e-3), None
    if request.param in DEEP_TOLERANCES:
        exact = gradients_of(keras_models.in_float64(model), images, upstream)
    return model, paths, images.numpy(), output, upstream, gradients, tolerance, exact


def gradients_of(model, images, upstream):
    with tf.GradientTape() as tape:
        tape.watch(images)
        output = model(images)
    sources = [images, *model.trainable_weights]
    return [g.numpy() for g in tape.gradient(output, sources, tf.constant(upstream, output.dtype))]


def assert_gradients(model, images, weights, upstream, expected, tolerance):
    """The parameters must be exactly the trainable weights. Their values tell which is which."""
    parameters = {p.detach().float().numpy().tobytes(): p for p in model.parameters()}
    sources = [images, *(parameters.pop(weight.numpy().tobytes()) for weight in weights)]
    assert not parameters
    model(images).backward(torch.tensor(upstream))
    assert relative_error(images.grad, expected[0]) < tolerance
    # A gradient that cancels, as a bias's does before a softmax, is held to the others' scale.
    least = max(map(norm, expected[1:])) * 1e-4
    for source, theirs in zip(sources[1:], expected[1:], strict=True):
        assert norm(source.grad.numpy() - theirs) < tolerance * max(norm(theirs), least)


@pytest.mark.parametrize("form", [0, 1], ids=["frozen", "SavedModel"])
def test_a_keras_model(form, saved, tmp_path):
    original, paths, images, output, upstream, gradients, tolerance, exact = saved
    model, images = port.load(paths[form]), torch.tensor(images, requires_grad=True)
    result = model(images)
    assert relative_error(result.detach(), output) < 1e-4

    with called_layers(model) as called:
        model(images)
    held = {parameter for layer in called for parameter in layer.parameters()}
    assert sum(map(torch.numel, held)) >= 0.9 * sum(map(torch.numel, model.parameters()))

    weights = original.trainable_weights
    assert_gradients(model, images, weights, upstream, gradients, tolerance)
    if exact:
        wide = port.load(paths[form]).double(), images.detach().double().requires_grad_()
        assert_gradients(*wide, weights, upstream, exact, 1e-3)

    torch.optim.SGD(model.parameters(), 1e-3 / max(map(norm, gradients[1:]))).step()
    with torch.no_grad():
        trained = model(images)
        assert ((trained - result) * torch.tensor(upstream)).sum() < 0
        torch.save(model.state_dict(), tmp_path / "state.pt")
        fresh = port.load(paths[form])
        fresh.load_state_dict(torch.load(tmp_path / "state.pt"))
        assert torch.equal(fresh(images), trained)
        assert torch.equal(written_out(model, tmp_path)(images), trained)
    assert_tidy(tmp_path / "ported.py", most_lines=299)
    assert port.compare(paths[form], {model.input_names[0]: images[:1]}).first_difference is None


def test_frozen_keras_layers_stay_frozen(tmp_path):
    layers = [keras.layers.Dense(2, name=name) for name in ("base", "head")]
    model = keras.Sequential([keras.Input([3]), *layers])
    layers[0].trainable = False
    model.export(tmp_path, verbose=False)
    names = [name for name, _ in port.load(tmp_path).named_parameters()]
    assert [name.split(".")[-2:] for name in names] == [["head", "kernel"], ["head", "bias"]]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_swish_and_batch_norm_train_as_keras_writes_them(dtype, tmp_path):
    layers = [
        keras.layers.Dense(4, "silu", dtype=dtype),
        keras.layers.BatchNormalization(dtype=dtype),
        keras.layers.LayerNormalization(dtype=dtype),
    ]
    original = keras.Sequential([keras.Input([3]), *layers])
    original.export(tmp_path / "saved", verbose=False)
    for path in (keras_models.freeze(original, tmp_path), tmp_path / "saved"):
        model = port.load(path, trainable="*", train_batch_norm=True).train()
        before = [buffer.clone() for buffer in model.buffers()]
        model(normal(5, 3))[:, 0].sum().backward()
        assert [p.grad.any() for p in model.parameters()] == [True] * 6
        assert (
            sum(not torch.equal(*pair) for pair in zip(before, model.buffers(), strict=True)) == 2
        )
