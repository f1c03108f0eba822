"""Written-out source: its classes, loops and names, and that they change no value."""

import ast
import runpy

import hypothesis
import hypothesis.strategies as st
import keras
import numpy as np
import pytest
import tensorflow as tf
import torch
from graphs import assert_tidy, check_graph, normal, save_graph, written_out

from torch_tfops import port
from torch_tfops.port.writer import wrap

X = normal(2, 4)


def dense(x, units=4):
    seed = len(tf.compat.v1.get_default_graph().get_operations())
    return tf.tanh(x @ tf.constant(normal(x.shape[-1], units, seed=seed), name="layer/kernel"))


def residual(x, width):
    return x + dense(dense(x, width))


def parsed(folder):
    assert_tidy(folder / "ported.py")
    nodes = list(ast.walk(ast.parse((folder / "ported.py").read_text())))
    return [[n for n in nodes if isinstance(n, kind)] for kind in (ast.ClassDef, ast.For)]


def test_a_repeated_block_is_one_class_and_a_run_of_them_a_loop(tmp_path):
    def network(x):
        for width in (3, 5, 5, 6, 2):
            x = residual(x, width)
        return x

    check_graph(tmp_path, network, X, known_shapes=True)
    classes, loops = parsed(tmp_path)
    assert ([c.name for c in classes], len(loops)) == (["ResidualBlock", "Model"], 1)
    assert (tmp_path / "ported.py").read_text().count("tfops.nn.Dense(") == 2


@pytest.mark.parametrize("cell", ["LSTM", "GRU", "SimpleRNN"])
@pytest.mark.parametrize("sequences", [False, True])
def test_an_unrolled_recurrence_is_a_loop(cell, sequences, tmp_path):
    layer = getattr(keras.layers, cell)(5, unroll=True, return_sequences=sequences)
    original = keras.Sequential([keras.Input([30, 4]), layer, keras.layers.Dense(2)])
    original.export(tmp_path / "saved", verbose=False)
    model, x = port.load(tmp_path / "saved"), normal(2, 30, 4)
    torch.testing.assert_close(model(x), torch.tensor(original(x).numpy()))
    assert torch.equal(written_out(model, tmp_path)(x), model(x))
    assert_tidy(tmp_path / "ported.py", most_lines=90)
    assert parsed(tmp_path)[1]


def test_tied_weights_stay_tied(tmp_path):
    def network(indices):
        table = tf.constant(normal(6, 4), name="table/embeddings")
        rows = tf.matmul(tf.gather(table, indices), table, transpose_b=True)
        return rows @ table

    model = check_graph(tmp_path, network, np.int32([5, 0]))
    for source in (written := written_out(model, tmp_path), type(written)(weights=None)):
        assert len(list(source.parameters())) == 1


def test_what_needs_no_gradient_stays_so(tmp_path):
    model = port.load(save_graph(tmp_path, lambda x: dense(dense(x)), X, known_shapes=True)[0])
    next(model.parameters()).requires_grad_(False)
    assert [p.requires_grad for p in written_out(model, tmp_path).parameters()] == [False, True]


OPERATIONS = {
    "dense": lambda a, b, i, w: dense(a),
    "shared": lambda a, b, i, w: tf.tanh(a @ w),
    "residual": lambda a, b, i, w: residual(a, 2 + i % 2),
    "sum": lambda a, b, i, w: a + b,
    "difference": lambda a, b, i, w: 0.5 - (a - b),
    "product": lambda a, b, i, w: tf.sin(-a * b) ** 2,
    "counted": lambda a, b, i, w: tf.roll(a, i, 1) * (1.0 + i % 3),
    "scaled": lambda a, b, i, w: a * tf.constant(normal(4, seed=i)) / 3.0,
    "checked": lambda a, b, i, w: tf.debugging.check_numerics(a, f"step {i}"),
    "halves": lambda a, b, i, w: tf.concat(tf.split(a, 2, 1)[::-1], 1),
}
RECENT = st.integers(1, 4)
BODIES = st.lists(
    st.tuples(st.sampled_from(list(OPERATIONS)), RECENT, RECENT), min_size=1, max_size=4
)


@hypothesis.settings(max_examples=150, derandomize=True, deadline=None, database=None)
@hypothesis.given(
    st.lists(st.tuples(BODIES, st.integers(1, 6), st.booleans()), min_size=1, max_size=3),
    st.lists(st.integers(1, 20), max_size=2),
)
def test_any_repetition_is_written_exactly(tmp_path_factory, parts, also_returned):
    def network(x):
        values, shared = [x, tf.cos(x), x * x, -x], tf.constant(normal(4, 4), name="shared/kernel")
        for body, count, collects in parts:
            ends = []
            for index in range(count):
                for name, first, second in body:
                    values.append(OPERATIONS[name](values[-first], values[-second], index, shared))
                ends.append(values[-1])
            values += [tf.reduce_mean(tf.stack(ends), 0)] if collects else []
        return [values[-1], *(values[-min(back, len(values))] for back in also_returned)]

    folder = tmp_path_factory.mktemp("repeated")
    path, _, _, outputs = save_graph(folder, network, X, known_shapes=True)
    model = port.load(path, outputs=[y.name for y in outputs])
    source = written_out(model, folder)
    torch.testing.assert_close(source(X), model(X), rtol=0, atol=0)
    assert sum(map(torch.numel, source.parameters())) == sum(map(torch.numel, model.parameters()))


@hypothesis.settings(max_examples=200, derandomize=True, deadline=None, database=None)
@hypothesis.given(
    st.recursive(
        st.text(max_size=200) | st.integers(), lambda items: st.lists(items) | st.tuples(items)
    )
)
def test_wrapping_keeps_what_a_line_means(value):
    def text(item):
        if isinstance(item, list | tuple):
            inner = ", ".join(map(text, item))
            return f"[{inner}]" if isinstance(item, list) else f"({inner},)"
        return wrap.quoted(item) if isinstance(item, str) else repr(item)

    lines = list(wrap.wrapped(f"[{text(value)}]"))
    assert ast.literal_eval("\n".join(lines)) == [value]
    assert max(map(len, lines)) <= 120


@pytest.mark.parametrize(
    "name", ["in", "torch", "x", "range", "weights", "training", "a" * 300, "9"]
)
def test_any_name_gives_source_that_runs(name, tmp_path):
    def network(_):
        x = tf.compat.v1.placeholder(tf.float32, [None, 4], name[:40])
        for index in range(4):
            x = tf.roll(x @ tf.constant(normal(4, 4, seed=index), name=f"w/{name}"), index, 1) + x
        return x * tf.constant([1, 2, 3, 4.0], name=f"c/{name}")

    model = port.load(save_graph(tmp_path, network, X)[0])
    port.write_source(model, tmp_path / "ported.py")
    assert torch.equal(runpy.run_path(str(tmp_path / "ported.py"))["Model"]()(X), model(X))
    parsed(tmp_path)
