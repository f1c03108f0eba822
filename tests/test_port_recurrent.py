"""Loops that are recurrent layers become those, and give TensorFlow's values and gradients."""

import keras
import keras_models
import numpy as np
import pytest
import tensorflow as tf
import torch
from graphs import assert_tidy, called_layers, check_graph, normal, v1, written_out
from keras import layers

import torch_tfops as tfops
from torch_tfops import port

X = normal(4, 6, 3)
MASK = np.array([[1, 1, 1, 1, 1, 1], [1, 1, 0, 1, 0, 0], [0, 0, 1, 1, 1, 0], [0] * 6], bool)

LAYERS = {
    "LSTM": lambda **o: layers.LSTM(5, **o),
    "LSTM, hard": lambda **o: layers.LSTM(
        5, activation="relu", recurrent_activation="hard_sigmoid", use_bias=False, **o
    ),
    "GRU": lambda **o: layers.GRU(5, **o),
    "GRU, reset before": lambda **o: layers.GRU(5, reset_after=False, **o),
    "GRU, no bias": lambda **o: layers.GRU(5, use_bias=False, activation="softsign", **o),
    "SimpleRNN": lambda **o: layers.SimpleRNN(5, **o),
}
# The options, and whether it is given a mask and first states.
USES = {
    "last": ({}, False, False),
    "everything": ({"return_sequences": True, "return_state": True}, True, True),
    "masked": ({"return_sequences": True, "go_backwards": True}, True, True),
    "zeros": ({"zero_output_for_mask": True}, True, False),
}


def check_export(original, inputs, folder):
    for weight in original.weights:
        weight.assign(normal(*weight.shape, seed=len(weight.path)) / 2)
    original.export(folder / "saved", verbose=False)
    model, given = port.load(folder / "saved"), [tf.constant(x) for x in inputs]
    floats = [x for x in given if x.dtype.is_floating]
    with tf.GradientTape() as tape:
        tape.watch(floats)
        expected = tf.nest.flatten(original(given if len(given) > 1 else given[0]))
        loss = sum(tf.reduce_sum(tf.sin(y)) for y in expected)
    expected += tape.gradient(loss, [*floats, *original.trainable_weights])

    tensors = [torch.tensor(x, requires_grad=x.dtype.kind == "f") for x in inputs]
    parameters = {p.detach().numpy().tobytes(): p for p in model.parameters()}
    sources = [x for x in tensors if x.requires_grad]
    sources += [parameters[weight.numpy().tobytes()] for weight in original.trainable_weights]
    results = tf.nest.flatten(model(*tensors))
    actual = [*results, *torch.autograd.grad(sum(y.sin().sum() for y in results), sources)]
    wanted = [torch.tensor(tf.convert_to_tensor(each).numpy()) for each in expected]
    torch.testing.assert_close(actual, wanted, rtol=1e-4, atol=2e-5)
    torch.testing.assert_close(
        tf.nest.flatten(written_out(model, folder)(*tensors)), results, rtol=0, atol=0
    )
    return model


def recurrent_layers(model):
    assert not hasattr(model, "_bodies")
    return {
        name: type(m).__name__ for name, m in model.named_modules() if hasattr(m, "go_backwards")
    }


@pytest.mark.parametrize("name", LAYERS)
@pytest.mark.parametrize("use", USES)
def test_a_keras_layer_becomes_ours(name, use, tmp_path):
    options, is_masked, has_states = USES[use]
    layer, inputs = LAYERS[name](name="rnn", **options), [X]
    states = [normal(4, 5, seed=i) for i in range(has_states * (1 + name.startswith("LSTM")))]
    inputs += [MASK] * is_masked + states
    symbols = [
        keras.Input(
            (None,) * (x.shape[1] == 6) + x.shape[1 + (x.shape[1] == 6) :],
            dtype=x.dtype.name,
            name=f"x{i}",
        )
        for i, x in enumerate(inputs)
    ]
    outputs = layer(
        symbols[0],
        initial_state=symbols[1 + is_masked :] or None,
        mask=symbols[1] if is_masked else None,
    )
    model = check_export(
        keras.Model(symbols if len(symbols) > 1 else symbols[0], outputs), inputs, tmp_path
    )
    assert recurrent_layers(model) == {"rnn": name.partition(",")[0]}


def test_both_directions_behind_an_embeddings_mask(tmp_path):
    original = keras.Sequential(
        [
            keras.Input([None], dtype="int32", name="words"),
            layers.Embedding(9, 4, mask_zero=True),
            layers.Bidirectional(layers.LSTM(3, return_sequences=True), name="both"),
            layers.Dense(2),
        ]
    )
    words = np.int32([[3, 1, 8, 0, 0], [2, 0, 5, 5, 7]])
    model = check_export(original, [words], tmp_path)
    assert list(recurrent_layers(model).values()) == ["LSTM", "LSTM"]
    assert_tidy(tmp_path / "ported.py", most_lines=60)
    assert port.compare(tmp_path / "saved", {"words": words}).first_difference is None


def test_a_frozen_layer_has_a_hook_a_cut_and_a_summary(tmp_path):
    original = keras.Sequential(
        [
            keras.Input([6, 3]),
            layers.LSTM(5, return_sequences=True, name="lstm"),
            layers.GRU(2, name="gru"),
        ],
        name="net",
    )
    model = port.load(path := keras_models.freeze(original, tmp_path))
    with called_layers(model) as calls:
        torch.testing.assert_close(model(X), torch.tensor(original(X).numpy()))
    (input,), output = calls[model.net.lstm]
    assert torch.equal(input, torch.tensor(X))
    assert torch.equal(output, port.load(path, outputs="lstm")(X))
    assert set(model.net.gru.state_dict()) == {
        f"gru_cell.{w.name}" for w in original.layers[1].weights
    }
    assert port.inspect(path).layers == [
        ("net.lstm", "LSTM", [None, 6, 5], 180),
        ("net.gru", "GRU", [None, 2], 54),
    ]
    with pytest.raises(ValueError, match="'image' must have 3 channels"):
        model(X[..., :2])


def test_a_stateful_layer_keeps_its_state(tmp_path):
    original = keras.Sequential([keras.Input(batch_shape=X.shape), layers.LSTM(5, stateful=True)])
    original.export(tmp_path, verbose=False)
    model = port.load(tmp_path)
    assert list(recurrent_layers(model).values()) == ["LSTM"]
    expected = [torch.tensor(original(X).numpy()) for _ in range(2)]
    for _ in range(2):
        torch.testing.assert_close([model(X), model(X)], expected)
        model.reset_state()


def test_another_cell_runs_as_a_loop(tmp_path):
    cells = [layers.LSTMCell(4), layers.GRUCell(2, activation="elu")]
    model = check_export(
        keras.Sequential([keras.Input([None, 3]), layers.RNN(cells)]), [X], tmp_path
    )
    assert hasattr(model, "_bodies")


def weight(name, *shape):
    return tf.constant(normal(*shape, seed=len(name)) / 2, name=name)


def linear(scope, inputs, width):
    joined = tf.concat(inputs, 1)
    return tf.nn.bias_add(
        joined @ weight(f"{scope}/kernel", 8, width), weight(f"{scope}/bias", width)
    )


def basic_lstm(x, c, h):
    i, j, f, o = tf.split(linear("rnn/lstm_cell", [x, h], 20), 4, 1)
    c = c * tf.sigmoid(f + 1.0) + tf.sigmoid(i) * tf.tanh(j)
    return c, tf.tanh(c) * tf.sigmoid(o)


def basic_gru(x, h):
    r, u = tf.split(tf.sigmoid(linear("rnn/gru_cell/gates", [x, h], 10)), 2, 1)
    return (u * h + (1 - u) * tf.tanh(linear("rnn/gru_cell/candidate", [x, r * h], 5)),)


def swapped_gates(x, c, h):
    j, i, f, o = tf.split(linear("rnn/lstm_cell", [x, h], 20), 4, 1)
    c = c * tf.sigmoid(f) + tf.sigmoid(i) * tf.tanh(j)
    return c, tf.tanh(c) * tf.sigmoid(o)


def dynamic_rnn(cell, x, lengths, skipped=0):
    """The ops that TF1's function of that name writes, which needs Keras 2."""
    x = tf.transpose(x, [1, 0, 2])
    steps, zeros = tf.shape(x)[0], tf.zeros([tf.shape(x)[1], 5])
    inputs = tf.TensorArray("float32", steps).unstack(x)
    bound = tf.minimum(steps, tf.maximum(1, steps if lengths is None else tf.reduce_max(lengths)))

    def body(time, outputs, *states):
        output, new = (new := cell(inputs.read(time), *states))[-1], list(new)
        if lengths is not None:
            output, *new = (
                v1.where(time >= lengths, *pair)
                for pair in zip([zeros, *states], [output, *new], strict=True)
            )
        return [time + 1, outputs.write(time, output), *new]

    first = [
        0,
        tf.TensorArray("float32", steps, element_shape=[4, 5]),
        *[zeros] * (cell.__code__.co_argcount - 1),
    ]
    _, outputs, *states = tf.while_loop(
        lambda time, *_: time < (bound - skipped if skipped else bound),
        body,
        first,
        maximum_iterations=steps,
    )
    return tf.transpose(outputs.stack(), [1, 0, 2]), *states


@pytest.mark.parametrize(
    ("cell", "skipped", "kind"),
    [
        (basic_lstm, 0, "BasicLSTM"),
        (basic_gru, 0, "BasicGRU"),
        (lambda x, h: (tf.tanh(linear("rnn/cell", [x, h], 5)),), 0, "BasicRNN"),
        (basic_lstm, 1, None),
        (swapped_gates, 0, None),
    ],
)
@pytest.mark.parametrize(
    ("lengths", "known_shapes"), [(None, False), (None, True), (np.int32([5, 2, 0, 3]), True)]
)
def test_tf1s_cells(cell, skipped, kind, lengths, known_shapes, tmp_path):
    def network(x, *given):
        return dynamic_rnn(cell, x, *(given or [None]), skipped)

    v1.disable_control_flow_v2()
    try:
        model = check_graph(
            tmp_path, network, X, *[lengths] * (lengths is not None), known_shapes=known_shapes
        )
    finally:
        v1.enable_control_flow_v2()
    assert list(recurrent_layers(model).values()) == [kind] if kind else hasattr(model, "_bodies")


@pytest.mark.parametrize("kind", ["LSTM", "GRU", "SimpleRNN", "BasicLSTM", "BasicGRU", "BasicRNN"])
def test_a_layer_by_itself(kind):
    layer = getattr(tfops.nn, kind)(3, 2, return_sequences=True, dtype=torch.float64)
    x, mask = (
        torch.tensor(X[:, :4], dtype=torch.float64, requires_grad=True),
        torch.tensor(MASK[:, :4]),
    )
    assert torch.autograd.gradcheck(lambda x: layer(x, mask=mask), x)
    assert (layer(x[:0]).shape, layer(x[:, :0]).shape) == ((0, 4, 2), (4, 0, 2))
    torch.testing.assert_close(
        torch.fx.symbolic_trace(layer, {"initial_state": None, "mask": None})(x, None, None),
        layer(x),
    )
    for arguments, message in [
        ((x[0],), "sequences"),
        ((x[..., :2],), "3 channels"),
        ((x, x[0]), "initial_state"),
        ((x, None, mask.T[1:]), "mask"),
    ]:
        with pytest.raises(ValueError, match=message):
            layer(*arguments)


@pytest.mark.parametrize("backwards", [False, True])
def test_a_loop_of_a_fixed_length_over_a_sequence_of_any(backwards, tmp_path):
    def network(x):
        steps = tf.transpose(x, [1, 0, 2])
        steps = tf.reverse(steps, [0]) if backwards else steps
        rows = tf.TensorArray("float32", 0, dynamic_size=True).unstack(steps)
        kernel, recurrent_kernel = weight("cell/w", 3, 5), weight("cell/u", 5, 5)
        return tf.while_loop(
            lambda i, _: i < 4,
            lambda i, h: (i + 1, tf.tanh(rows.read(i) @ kernel + h @ recurrent_kernel)),
            [0, tf.zeros([tf.shape(x)[0], 5])],
        )[1]

    model = check_graph(tmp_path, network, X)
    assert list(recurrent_layers(model).values()) == ["SimpleRNN"]
    with pytest.raises(ValueError, match="reads 4 steps"):
        model(X[:, :3])
