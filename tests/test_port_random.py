"""Random ops draw from torch's generator, and match TensorFlow's in distribution."""

import keras
import numpy as np
import pytest
import tensorflow as tf
import torch
from family_cases import bound
from graphs import save_graph, v1, written_out

from torch_tfops import port
from torch_tfops.port.converters.node import CONVERTERS
from torch_tfops.port.ir.kinds import RANDOM

COUNT = 4000
SHAPE, SEED = [COUNT, 2], [[3, 4]]
KEY = [np.uint64([3]), np.uint64([0, 4]), 1]
LOGITS, RATES = np.float32([[0, 1, -np.inf, 2], [3, 0, 0, 2]]), np.float32([0.4, 30])
ENDS = np.int32([-3, 4])
# Each op's inputs and attributes. Its two columns, or else rows, are compared apart.
DRAWS = {
    **{op: ([SHAPE], {"dtype": "float32"}) for op in ("RandomUniform", "RandomStandardNormal")},
    "TruncatedNormal": ([SHAPE], {"dtype": "float64"}),
    "ParameterizedTruncatedNormal": (
        [SHAPE[::-1], [1.0, 0], [2.0, 1], [-np.inf, 9], [2.0, 11]],
        {},
    ),
    "RandomUniformInt": ([SHAPE, *ENDS], {}),
    "Multinomial": ([LOGITS, COUNT], {}),
    "RandomShuffle": ([np.arange(2 * COUNT).reshape(SHAPE)], {}),
    **{op: ([[COUNT], RATES], {}) for op in ("RandomGamma", "RandomPoissonV2")},
    **{
        f"Stateless{op}{version}": ([SHAPE, *seeds, *others], attrs)
        for version, seeds in (("", SEED), ("V2", KEY))
        for op, others, attrs in [
            ("RandomUniform", [], {"dtype": "float16"}),
            ("RandomNormal", [], {}),
            ("TruncatedNormal", [], {}),
            ("RandomUniformInt", ENDS.astype("int64"), {}),
            ("RandomUniformFullInt", [], {"dtype": "uint64" if version else "int32"}),
        ]
    },
    "StatelessMultinomial": ([LOGITS, COUNT, *SEED], {"output_dtype": "int32"}),
    "StatelessShuffle": ([np.arange(2.0 * COUNT).reshape(SHAPE), *KEY], {}),
    "StatelessRandomGammaV2": ([SHAPE, *SEED, RATES], {}),
    "StatelessRandomGammaV3": ([SHAPE, *KEY, RATES], {}),
    "StatelessRandomPoisson": ([SHAPE, *SEED, RATES], {"dtype": "int32"}),
    "StatelessRandomBinomial": ([SHAPE, *SEED, [5.0, 90], [0.2, 0.7]], {}),
}


def distance(first, second):
    """Kolmogorov and Smirnov's, between two samples."""
    points = np.concatenate([first, second])
    a, b = (np.searchsorted(np.sort(x), points, "right") / len(x) for x in (first, second))
    return np.abs(a - b).max()


def test_every_op_that_draws_is_listed():
    """RandomPoisson is V2's retired name."""
    homed = {op for op, known in CONVERTERS.items() if known.convert.__module__.endswith("random")}
    assert {*DRAWS, "RandomPoisson"} == RANDOM == {op for op in homed if "RandomGet" not in op}


@pytest.mark.parametrize("op", DRAWS)
def test_draws_are_repeatable_and_distributed_as_tensorflows(op, tmp_path):
    inputs, attrs = DRAWS[op]
    attrs = attrs if op.startswith("Stateless") else attrs | {"seed": 1}
    path, graph, _, (output,) = save_graph(tmp_path, lambda: bound(op, **attrs)(*inputs))
    with v1.Session(graph=graph) as session:
        theirs = session.run(output)
    model = port.load(path, [], output.name)
    source = written_out(model, tmp_path)
    torch.manual_seed(0)
    with torch.device("meta"):  # Whatever ignores the model's device lands there.
        ours, following = model().detach().numpy(), model().detach().numpy()
    torch.manual_seed(0)
    assert np.array_equal(source().detach().numpy(), ours)
    assert np.array_equal(following, ours) == op.startswith("Stateless")
    assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
    for a, b in zip(*(x if len(x) == 2 else x.T for x in (ours, theirs)), strict=True):
        # Half of each, so that a shuffle has to mix. One pair in 10,000 is this far apart.
        assert distance(a[: COUNT // 2], b[: COUNT // 2]) < 2.23 * (4 / COUNT) ** 0.5


def test_the_mean_of_gamma_draws_grows_with_alpha_at_a_slope_of_one(tmp_path):
    path, _, _, (y,) = save_graph(tmp_path, lambda a: tf.random.gamma([COUNT], a), RATES)
    torch.manual_seed(0)
    alpha = torch.tensor(RATES, requires_grad=True)
    port.load(path, outputs=y.name)(alpha).mean(0).sum().backward()
    torch.testing.assert_close(alpha.grad, torch.ones(2), rtol=0, atol=0.06)


IMAGE = np.arange(6, dtype="float32").reshape(2, 3, 1)


def flipped_twice(x, seed):
    return [tf.image.stateless_random_flip_left_right(y, seed) for y in (x, x + 1)]


def flipped_in_a_loop(x, seed):
    def flip(y):
        return tf.image.stateless_random_flip_left_right(y, seed)

    return tf.unstack(tf.map_fn(flip, tf.stack([x, x + 1])))


class Flipping(tf.Module):
    def __init__(self, flip, source):
        self.flip, self.source, self.state = flip, source, tf.Variable([0, 0])

    @tf.function(input_signature=[tf.TensorSpec(IMAGE.shape), tf.TensorSpec([2], "int32")])
    def __call__(self, x, given):
        if self.source == "drawn":
            return self.flip(x, tf.random.uniform([2], 0, 2**30, "int32"))
        if self.source == "state":
            self.state.assign_add([0, 1])
        return self.flip(x, self.state if self.source == "state" else given)


@pytest.mark.parametrize("flip", [flipped_twice, flipped_in_a_loop])
@pytest.mark.parametrize("source", ["fed", "drawn", "state"])
def test_one_seed_flips_an_image_and_its_mask_alike(flip, source, tmp_path):
    tf.saved_model.save(Flipping(flip, source), tmp_path)
    model = port.load(tmp_path)
    torch.manual_seed(0)
    for each in (model, written_out(model, tmp_path)):
        seeds = [{"given": [0, step]} if source == "fed" else {} for step in range(30)]
        pairs = [each(x=IMAGE, **seed) for seed in seeds]
        assert all(torch.equal(image + 1, mask) for image, mask in pairs)
        assert {float(image[0, 0]) for image, _ in pairs} == {0, 2}


def test_keras_seeds_give_way_to_torchs_generator(tmp_path):
    dropout, x = keras.layers.Dropout(0.5), keras.Input([50])
    keras.Model(x, dropout(dropout(x, training=True), training=True)).export(
        tmp_path, verbose=False
    )
    model, results = port.load(tmp_path), []
    for seed in (0, 0, 1):
        torch.manual_seed(seed)
        results.append(model(np.ones((40, 50))))
    assert torch.equal(results[0], results[1])
    assert not torch.equal(results[0], results[2])
    assert float((results[0] > 0).float().mean()) == pytest.approx(0.25, abs=0.05)


def test_two_keras_layers_with_one_seed_draw_alike(tmp_path):
    x, flips = keras.Input(IMAGE.shape), [keras.layers.RandomFlip(seed=42) for _ in range(2)]
    keras.Model(x, [flip(x, training=True) for flip in flips]).export(tmp_path, verbose=False)
    model, images = port.load(tmp_path), np.tile(IMAGE, (30, 1, 1, 1))
    (image, mask), (later, _) = model(images), model(images)
    assert torch.equal(image, mask)
    assert not torch.equal(image, later)
