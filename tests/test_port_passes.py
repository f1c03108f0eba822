"""Each pass fires where it should and nowhere else, and keeps TensorFlow's values and gradients."""

import numpy as np
import pytest
import tensorflow as tf
import torch
from graphs import check_graph, normal, save_graph, v1

from torch_tfops import port
from torch_tfops.port import passes
from torch_tfops.port.converters import node as registry

IMAGES, ROWS = normal(2, 6, 8, 4), normal(2, 5, 4)
PADS = [[0, 0], [1, 2], [1, 0], [0, 0]]


def weight(name, *shape):
    """As freezing leaves a TF1 variable."""
    constant = tf.constant(normal(*shape, seed=len(name)), name=name)
    return tf.identity(constant, f"{name}/read")


def conv(x, name="conv", **options):
    return tf.nn.conv2d(x, weight(f"{name}/w", 3, 3, 4, 4), 1, "SAME", **options)


def in_scope(name, function):
    def scoped(x):
        with tf.name_scope(name):
            return function(x)

    return scoped


def moments_norm(x, axes, size=4):
    mean, variance = tf.nn.moments(x, axes, keepdims=True)
    return tf.nn.batch_normalization(
        x, mean, variance, weight("n/b", size), weight("n/g", size), 0.01
    )


def spelled_norm(x, axes=(-1,), variance_axes=(-1,), sign=1.0):
    centered = x - tf.reduce_mean(x, axes, True)
    variance = tf.reduce_mean(tf.square(centered), variance_axes, True)
    scaled = weight("n/g", 4) * (centered / tf.sqrt(variance + 0.01))
    return scaled + weight("n/b", 4) if sign > 0 else scaled - weight("n/b", 4)


def stored_norm(x):
    variance = tf.constant(normal(4) ** 2, name="n/variance")
    return tf.nn.batch_normalization(x, weight("n/mean", 4), variance, weight("n/b", 4), None, 0.01)


def dilated(x, padding):
    return tf.nn.convolution(x, weight("c/w", 3, 2, 4, 2), 1, padding, dilations=[2, 3])


def transposed(x, size):
    return tf.nn.conv2d_transpose(x, weight("t/w", 3, 3, 2, 4), [2, *size, 2], 2, "SAME")


def prelu(x, other=None):
    return tf.nn.relu(x) + -weight("p/a", 4) * tf.nn.relu(-(x if other is None else other))


def folded(x):
    return tf.tanh(tf.nn.conv2d(x, weight("w", 1, 1, 4, 4) * weight("g", 4), 1, "SAME"))


def both_modes(x):
    vectors = [tf.constant(normal(4) ** 2, name=f"n/{name}") for name in ("g", "b", "m", "v")]
    return tf.cond(
        v1.placeholder_with_default(False, [], "is_training"),
        lambda: v1.nn.fused_batch_norm(x, *vectors[:2])[0],
        lambda: v1.nn.fused_batch_norm(x, *vectors, is_training=False)[0],
    )


def recurrent(x):
    steps = tf.transpose(x, [1, 0, 2])
    rows = tf.TensorArray("float32", count := tf.shape(steps)[0]).unstack(steps)
    kernel, recurrent_kernel = weight("cell/w", 4, 3), weight("cell/u", 3, 3)
    return tf.while_loop(
        lambda i, _: i < count,
        lambda i, h: (i + 1, tf.tanh(rows.read(i) @ kernel + h @ recurrent_kernel)),
        [0, tf.zeros([tf.shape(x)[0], 3])],
    )[1]


# The pass, a function, its input, and the calls that the model then makes.
CASES = [
    ("trust_swish", tf.nn.silu, ROWS, ["silu"]),
    ("fold_constants", lambda x: x @ tf.identity(weight("d/w", 4, 2)), ROWS[0], ["Dense"]),
    ("remove_identities", lambda x: tf.identity(conv(x)) + weight("conv/b", 4), IMAGES, ["Conv2D"]),
    ("join_dilations", lambda x: dilated(x, "SAME"), IMAGES, ["Conv2D"]),
    ("join_dilations", lambda x: dilated(x, "VALID"), IMAGES, ["Conv2D"]),
    ("join_batch_norm_modes", both_modes, IMAGES, ["training_flag", "call_in_mode"]),
    ("recognize_recurrent", recurrent, ROWS, ["SimpleRNN", "getitem"]),
    ("infer_shapes", lambda x: tf.tensordot(x, weight("d/w", 4, 3), 1), ROWS, ["Dense"]),
    ("fuse_swish", lambda x: tf.sigmoid(x) * x, ROWS, ["silu"]),
    ("fuse_hard_swish", lambda x: x * tf.nn.relu6(x + 3) / 6, 3 * ROWS, ["hardswish"]),
    ("remove_repeated_activations", lambda x: tf.nn.relu(tf.nn.relu6(x)), 5 * ROWS, ["relu6"]),
    (
        "turn_narrow_softmax",
        lambda x: tf.nn.softmax(2 * conv(x)),
        normal(2, 40, 30, 4),
        ["Conv2D", "mul", "narrow_softmax"],
    ),
    ("fuse_gelu", tf.nn.gelu, ROWS, ["gelu"]),
    ("fuse_gelu", lambda x: x * (0.5 * (1.0 + tf.math.erf(x / 2**0.5))), ROWS, ["gelu"]),
    ("recognize_batch_norms", stored_norm, IMAGES, ["BatchNormalization"]),
    (
        "recognize_batch_norms",
        lambda x: v1.nn.fused_batch_norm(x, weight("n/g", 4), weight("n/b", 4))[0],
        IMAGES,
        ["BatchNormalization"],
    ),
    ("recognize_other_norms", lambda x: moments_norm(x, [2]), ROWS, ["LayerNormalization"]),
    ("recognize_other_norms", lambda x: moments_norm(x, [1, 2]), IMAGES, ["GroupNormalization"]),
    ("recognize_other_norms", lambda x: moments_norm(x, [1, 2, 3]), IMAGES, ["GroupNormalization"]),
    ("recognize_other_norms", spelled_norm, ROWS, ["LayerNormalization"]),
    ("recognize_convolutions", conv, IMAGES, ["Conv2D"]),
    (
        "recognize_convolutions",
        lambda x: tf.nn.conv2d(x, weight("c/w", 2, 2, 4, 6), 2, PADS),
        IMAGES,
        ["Conv2D"],
    ),
    (
        "recognize_convolutions",
        lambda x: tf.nn.conv1d(x, weight("c/w", 2, 4, 3), 2, "SAME"),
        ROWS,
        ["Conv1D"],
    ),
    (
        "recognize_convolutions",
        lambda x: tf.nn.depthwise_conv2d(x, weight("c/w", 3, 3, 4, 2), [1, 2, 2, 1], "SAME"),
        IMAGES,
        ["DepthwiseConv2D"],
    ),
    ("recognize_convolutions", lambda x: transposed(x, [12, 16]), IMAGES, ["Conv2DTranspose"]),
    ("recognize_convolutions", lambda x: transposed(x, [11, 16]), IMAGES, ["Conv2DTranspose"]),
    ("recognize_dense", lambda x: x @ weight("d/w", 4, 3), ROWS, ["Dense"]),
    (
        "recognize_dense",
        lambda x: tf.einsum("abc,cde->abde", x, weight("d/w", 4, 2, 3)),
        ROWS,
        ["Projection"],
    ),
    (
        "recognize_dense",
        lambda x: tf.einsum("...cd,cde->...e", x, weight("d/w", 8, 4, 3)),
        IMAGES,
        ["Projection"],
    ),
    (
        "recognize_embeddings",
        lambda i: tf.gather(weight("e/w", 5, 3), i),
        np.int32([[4, 0]]),
        ["Embedding"],
    ),
    ("recognize_prelu", prelu, IMAGES, ["PReLU"]),
    ("absorb_biases", lambda x: weight("conv/b", 4) + conv(x), IMAGES, ["Conv2D"]),
    ("absorb_activations", in_scope("layer", lambda x: tf.nn.relu6(conv(x))), IMAGES, ["Conv2D"]),
    ("name_layers", in_scope("layer", folded), IMAGES, ["Block"]),
]


def calls(model):
    names = (
        type(model.get_submodule(n.target)).__name__
        if n.op == "call_module"
        else getattr(n.target, "__name__", n.target)
        for n in model.graph.nodes
        if n.op.startswith("call")
    )
    return [name for name in names if name not in ("getattr", "as_input", "output")]


@pytest.mark.parametrize(
    ("name", "function", "input", "expected"), CASES, ids=[c[0] for c in CASES]
)
def test_a_pass_fires_and_keeps_the_values(name, function, input, expected, tmp_path, monkeypatch):
    model = check_graph(tmp_path, function, input, known_shapes=True)
    assert calls(model) == expected
    assert (
        port.compare(tmp_path / "graph.pb", {"input_0": input}, model.output_names).first_difference
        is None
    )
    if name != "name_layers":  # Without it, no layer has a place.
        for listed in ("SIMPLIFYING", "FINDING_LAYERS"):
            monkeypatch.setattr(
                passes, listed, [p for p in getattr(passes, listed) if p.__name__ != name]
            )
        without = port.load(tmp_path / "graph.pb", outputs=model.output_names)
        assert calls(without) != expected
        torch.testing.assert_close(without(input), model(input))


def test_every_pass_has_a_case():
    tested = {c[0] for c in CASES} | {"drop_private_seeds"}  # In test_port_random.py.
    assert {p.__name__ for p in (*passes.SIMPLIFYING, *passes.FINDING_LAYERS)} == tested


def both(x):
    return (y := conv(x)), y + weight("conv/b", 4)


def scrambled(x):
    rows = tf.reshape(tf.transpose(x, [1, 0, 2]), [-1, 4])
    return tf.reshape(rows @ weight("d/w", 4, 3), [2, 5, 3])


NEAR_MISSES = {
    "another slope": (lambda x: x * tf.sigmoid(1.702 * x), ROWS),
    "another root": (lambda x: 0.5 * x * (1.0 + tf.math.erf(x / 1.4)), ROWS),
    "other axes": (lambda x: spelled_norm(x, [1], [2]), ROWS),
    "over the batch": (lambda x: moments_norm(x, [0, 1]), ROWS),
    "a subtracted beta": (lambda x: spelled_norm(x, sign=-1), ROWS),
    "a spread gamma": (lambda x: moments_norm(x, [2], 1), ROWS),
    "another input": (lambda x: prelu(x, x + 1), ROWS),
    "both results": (both, IMAGES),
    "a bias along rows": (lambda x: conv(x) + tf.reshape(weight("b", 8), [8, 1]), IMAGES),
    "a bias for all": (lambda x: conv(x) + weight("b", 1), IMAGES),
    "transposed rows": (scrambled, ROWS),
    "regrouped rows": (
        lambda x: tf.reshape(tf.reshape(x, [-1, 4]) @ weight("w", 4, 3), [5, 2, 3]),
        ROWS,
    ),
    "a transposed kernel": (lambda x: tf.matmul(x, weight("w", 4, 4), transpose_b=True), ROWS[0]),
    "another equation": (lambda x: tf.einsum("abc,cde->abed", x, weight("w", 4, 3, 3)), ROWS),
    "crops beyond the pads": (
        lambda x: tf.batch_to_space(
            tf.nn.conv2d(
                tf.space_to_batch(x, [2, 2], [[0, 0]] * 2), weight("w", 1, 1, 4, 2), 1, "VALID"
            ),
            [2, 2],
            [[1, 0], [0, 1]],
        ),
        IMAGES,
    ),
}


@pytest.mark.parametrize("name", NEAR_MISSES)
@pytest.mark.parametrize("known_shapes", [False, True])
def test_what_only_looks_like_a_layer_keeps_its_values(name, known_shapes, tmp_path):
    check_graph(tmp_path, *NEAR_MISSES[name], known_shapes=known_shapes)


@pytest.mark.parametrize("case", [c for c in CASES if c[0] != "join_dilations"], ids=lambda c: c[0])
def test_without_declared_sizes(case, tmp_path):
    check_graph(tmp_path, *case[1:3])


@pytest.mark.parametrize(("known_shapes", "groups"), [(True, 2), (False, None)])
def test_a_convolution_has_the_groups_that_its_input_gives(known_shapes, groups, tmp_path):
    def grouped(x):
        return tf.nn.conv2d(x, weight("c/w", 2, 2, 2, 6), 1, "SAME")

    model = check_graph(tmp_path, grouped, IMAGES, gradients=False, known_shapes=known_shapes)
    assert model.c.groups == groups


def test_a_size_from_another_tensor_is_not_taken_for_the_usual_one(tmp_path):
    def function(x):
        pooled = tf.nn.max_pool2d(x, 2, 2, "SAME")
        return tf.nn.conv2d_transpose(
            pooled, weight("w", 3, 3, 4, 4), tf.shape(x, name="s"), 2, "SAME"
        )

    with tf.Graph().as_default() as graph:
        x = v1.placeholder(tf.float32, [None, 6, 8, 4])
        function(x)
    (tmp_path / "graph.pb").write_bytes(graph.as_graph_def().SerializeToString())
    assert port.load(tmp_path / "graph.pb")(normal(1, 5, 7, 4)).shape == (1, 5, 7, 4)


@pytest.mark.parametrize("op", ["Conv2D", "AddV2", "Relu6"])
def test_no_pass_takes_an_op_that_has_a_users_converter(op, tmp_path, monkeypatch):
    function = in_scope("layer", lambda x: tf.nn.relu6(conv(x) + weight("conv/b", 4)))
    path = save_graph(tmp_path, function, IMAGES)[0]
    usual, built_in = port.load(path)(IMAGES), registry.CONVERTERS[op]
    monkeypatch.setitem(registry.CONVERTERS, op, None)
    port.converter(op, ignored=built_in.ignored)(lambda node: built_in.convert(node) - 1)
    assert not torch.allclose(port.load(path)(IMAGES), usual)
