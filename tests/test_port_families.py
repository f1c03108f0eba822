"""Detection, signals, matrices, volumes, images and recurrent ops, against live TensorFlow."""

import itertools

import keras
import numpy as np
import pytest
import tensorflow as tf
import torch
from family_cases import CASES, CUBES, SQUARES, VOLUMES, WITH_GRADIENTS, bound
from graph_cases import X, raw
from graphs import as_tuple, check_graph, normal, save_graph, written_out

import torch_tfops as tfops
from torch_tfops import port


def loaded(folder, function, *inputs):
    path, _, placeholders, outputs = save_graph(folder, function, *inputs)
    return port.load(path, [x.name for x in placeholders], [y.name for y in outputs])


@pytest.mark.parametrize("name", CASES)
def test_converter_matches_tensorflow(name, tmp_path):
    function, *inputs = CASES[name]
    inputs = list(map(np.asarray, inputs))
    model = check_graph(tmp_path, function, *inputs, gradients=name in WITH_GRADIENTS)
    tensors = list(map(torch.tensor, inputs))
    expected = as_tuple(model(*tensors))
    with torch.device("meta"):  # Whatever ignores its inputs' device lands there.
        torch.testing.assert_close(as_tuple(model(*tensors)), expected, equal_nan=True)
    doubled = as_tuple(model.double()(*tensors))
    assert not {torch.float32, torch.complex64} & {result.dtype for result in doubled}
    torch.testing.assert_close(
        doubled, expected, rtol=1e-3, atol=1e-4, equal_nan=True, check_dtype=False
    )


def test_complex_constants_follow_the_model(tmp_path):
    turns = np.exp(1j * np.arange(5)).astype("complex64")
    model = check_graph(tmp_path, lambda x: tf.cast(x, "complex64") * turns * 2j, X)
    expected = torch.tensor(X * turns * 2j)
    for dtype, precision in [(torch.float64, torch.complex128), (torch.half, torch.complex64)]:
        torch.testing.assert_close(model.to(dtype)(X), expected.to(precision), atol=0.01, rtol=0)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: tf.linalg.svd(x)[1], "signs"),
        (lambda x: tf.linalg.eigh(x)[1], "signs"),
        (lambda x: tf.linalg.inv(tf.cast(x, "complex64")), "complex64"),
        (lambda x: tf.cast(x, "uint64") > 3, "uint64"),
        (lambda x: raw.Empty(shape=tf.shape(x), dtype="float32"), "init"),
        (lambda x: bound("CudnnRNN", dropout=0.5)(x, x, x, x[0, 0])[0], "dropout"),
    ],
)
def test_what_would_not_be_tensorflows_is_refused(function, message, tmp_path):
    with pytest.raises(port.UnsupportedError, match=message):
        loaded(tmp_path, function, SQUARES)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: tf.scatter_nd([[0, 2]], x[0, 0, :1], [2, 2]),
        lambda x: tf.scatter_nd([[-1]], x[0, 0, :1], [2]),
        lambda x: tf.math.unsorted_segment_sum(x, [0, 1, 2], 2),
        lambda x: tf.dynamic_partition(x, [0, 1, 2], 2),
        lambda x: tf.reverse_sequence(x, [1, 5, 2], 1),
        lambda x: tf.math.bincount([-1]),
    ],
)
def test_an_index_out_of_range_raises(function, tmp_path):
    with pytest.raises((IndexError, RuntimeError, ValueError), match=r"out of|below|negative"):
        loaded(tmp_path, function, X)(X)


def test_volume_convolutions_become_layers(tmp_path):
    def network(x):
        features = tf.nn.conv3d(x, tf.constant(CUBES, name="down/kernel"), [1, 2, 2, 2, 1], "SAME")
        features = tf.nn.max_pool3d(tf.nn.bias_add(features, normal(3)), 2, 1, "SAME")
        return tf.nn.conv3d_transpose(
            features, tf.constant(CUBES + 1, name="up/kernel"), tf.shape(x), 2
        )

    model = check_graph(tmp_path, network, VOLUMES, known_shapes=True)
    down, up = (
        m for m in model.modules() if isinstance(m, tfops.nn.Conv3D | tfops.nn.Conv3DTranspose)
    )
    assert down.bias.shape == (3,)
    assert isinstance(up, tfops.nn.Conv3DTranspose)


def test_volumes_with_their_channels_first(tmp_path):
    """TensorFlow has no kernels for that on the CPU."""

    def network(x, layout):
        if layout == "NCDHW":
            x = tf.transpose(x, [0, 4, 1, 2, 3])
        options = {"padding": "SAME", "data_format": layout}
        y = tf.nn.conv3d(x, CUBES, [1] * 5, **options)
        y = tf.nn.bias_add(y, normal(3), layout.replace("DHW", "..."))
        y = tf.nn.avg_pool3d(tf.nn.max_pool3d(y, [1, 2, 3], 1, **options), 2, [2, 1, 2], **options)
        y = tf.nn.conv3d_transpose(y, CUBES + 1, tf.shape(x), [2, 1, 2], **options)
        return y if layout == "NDHWC" else tf.transpose(y, [0, 2, 3, 4, 1])

    expected = check_graph(tmp_path, lambda x: network(x, "NDHWC"), VOLUMES)(VOLUMES)
    model = loaded(tmp_path, lambda x: network(x, "NCDHW"), VOLUMES)
    torch.testing.assert_close(model(VOLUMES), expected)


def retired(folder, op, inputs, outputs=1, **attrs):
    """The results of an op that today's TensorFlow refuses to put in a graph."""
    with tf.Graph().as_default() as graph:
        names = [tf.constant(x).op.name for x in inputs]
    nodes = graph.as_graph_def()
    nodes.versions.producer = 6
    node = nodes.node.add(name="old", op=op, input=names)
    node.attr["T"].type = tf.float32.as_datatype_enum
    for name, value in attrs.items():
        setattr(node.attr[name], type(value).__name__[0], value)
    (folder / "old.pb").write_bytes(nodes.SerializeToString())
    return as_tuple(port.load(folder / "old.pb", [], [f"old:{i}" for i in range(outputs)])())


@pytest.mark.parametrize("scales", [False, True])
def test_the_first_batch_norm(scales, tmp_path):
    inputs = X[None], *np.abs(normal(4, 5))
    attrs = {"variance_epsilon": 0.1, "scale_after_normalization": scales}
    (result,) = retired(tmp_path, "BatchNormWithGlobalNormalization", inputs, **attrs)
    expected = tf.nn.batch_norm_with_global_normalization(*inputs, *attrs.values())
    torch.testing.assert_close(result, torch.tensor(expected.numpy()))


def test_the_first_top_k(tmp_path):
    expected = [torch.tensor(y.numpy()) for y in tf.math.top_k(X, 2)]
    torch.testing.assert_close(retired(tmp_path, "TopK", [X], 2, k=2), expected)


def test_packing_bits(tmp_path):
    (result,) = retired(tmp_path, "CompareAndBitpack", [normal(3, 16), 0.2])
    torch.testing.assert_close(result, torch.tensor(np.packbits(normal(3, 16) > 0.2, -1)))


def as_cudnn_parts(layer):
    """A Keras layer's matrices and biases, in the order of cuDNN's documentation."""
    kernel, recurrent, bias = layer.get_weights()
    gates = {keras.layers.LSTM: [0, 1, 2, 3], keras.layers.GRU: [1, 0, 2]}.get(type(layer), [0])
    biases = bias if bias.ndim == 2 else [bias / 4, bias * 3 / 4]
    return [
        [np.split(whole, len(gates))[gate] for whole in pair for gate in gates]
        for pair in ((kernel.T, recurrent.T), biases)
    ]


@pytest.mark.parametrize(
    ("mode", "op", "ways"),
    [
        ("lstm", "CudnnRNN", 1),
        ("lstm", "CudnnRNNV3", 2),
        ("gru", "CudnnRNNV2", 2),
        ("gru", "CudnnRNNV3", 1),
        ("rnn_tanh", "CudnnRNN", 1),
        ("rnn_relu", "CudnnRNNV3", 2),
    ],
)
def test_cudnn_matches_two_keras_layers(mode, op, ways, tmp_path):
    keras.utils.set_random_seed(0)
    x, h, c = normal(3, 5, 2), normal(3, 2 * ways, 4), normal(3, 2 * ways, 4, seed=1)
    lengths = np.int32([3, 5, 1] if op == "CudnnRNNV3" else [5] * 3)
    mask, count = tf.sequence_mask(lengths, 5), 2 if mode == "lstm" else 1
    kind = {"lstm": keras.layers.LSTM, "gru": keras.layers.GRU}.get(mode, keras.layers.SimpleRNN)
    options = {"activation": "relu" if "relu" in mode else "tanh", "bias_initializer": "normal"}
    options |= {"return_sequences": True, "return_state": True, "zero_output_for_mask": True}
    layers = [kind(4, unroll=True, **options) for i in range(2 * ways)]
    with tf.GradientTape() as tape:
        tape.watch(y := (source := tf.constant(x)))
        states = []
        for first in (0, ways):
            outputs = []
            for i in range(first, first + ways):
                start = [tf.constant(state[:, i]) for state in (h, c)[:count]]
                turn = (lambda x: tf.reverse_sequence(x, lengths, 1)) if i % ways else tf.identity
                output, *last = layers[i](turn(y), initial_state=start, mask=mask)
                outputs.append(turn(output))
                states.append(last)
            y = tf.concat(outputs, -1)
    expected = [y, *(tf.stack(state, 1) for state in zip(*states, strict=True))]
    expected.append(tape.gradient(y, source))

    kinds = zip(*map(as_cudnn_parts, layers), strict=True)
    weights, biases = (list(itertools.chain(*parts)) for parts in kinds)

    def network(*inputs):
        attrs = {"rnn_mode": mode, "direction": ["unidirectional", "bidirectional"][ways - 1]}
        name = "CudnnRNNCanonicalToParams" + "V2" * (op == "CudnnRNNV3")
        params = bound(name, **attrs)(2, 4, 2, weights, biases)
        if op == "CudnnRNNV3":
            return bound(op, time_major=False, **attrs)(*inputs, params, lengths)[: 1 + count]
        results = bound(op, **attrs)(*(tf.transpose(x, [1, 0, 2]) for x in inputs), params)
        return [tf.transpose(result, [1, 0, 2]) for result in results[: 1 + count]]

    model, input = loaded(tmp_path, network, x, h, c), torch.tensor(x, requires_grad=True)
    results = model(input, h, c)
    found = [*results, *torch.autograd.grad(results[0].sum(), input)]
    torch.testing.assert_close(found, [torch.tensor(y.numpy()) for y in expected])
    torch.testing.assert_close(written_out(model, tmp_path)(x, h, c), results)


@pytest.mark.parametrize("method", ["bilinear", "bicubic", "lanczos3", "gaussian"])
@pytest.mark.parametrize("known_shapes", [False, True])
def test_a_filtered_resize_keeps_nan_to_its_neighbors(method, known_shapes, tmp_path):
    def resized(x):
        return tf.image.resize(x, [7, 30], method, antialias=True)

    check_graph(tmp_path, resized, images := normal(1, 20, 16, 2), known_shapes=known_shapes)
    images[0, 0, 0] = np.nan
    model = check_graph(tmp_path, resized, images, gradients=False, known_shapes=known_shapes)
    assert model(images)[0, -1].isfinite().all()
