"""Variables that change as the model runs, against live TensorFlow."""

import copy

import numpy as np
import pytest
import tensorflow as tf
import torch
from graphs import assert_tidy, normal, v1, written_out

from torch_tfops import port
from torch_tfops.port.converters.node import CONVERTERS

X = normal(3, 4)
ROWS, CELLS = [2, 0, 2], [[0, 1], [2, 3], [0, 1]]


def raw(name, **arguments):
    def write(v, x):
        given = {key: value(x) if callable(value) else value for key, value in arguments.items()}
        if not hasattr(v, "handle"):
            return getattr(tf.raw_ops, name)(ref=v._ref(), **given)
        keyword = "ref" if "Nd" in name else "resource"
        return getattr(tf.raw_ops, f"Resource{name}")(**{keyword: v.handle}, **given)

    return write


WRITES = {
    "assign": lambda v, x: v.assign(tf.sin(v + x)),
    "add": lambda v, x: v.assign_add(x),
    "sub": lambda v, x: v.assign_sub(x),
    "update": raw("ScatterUpdate", indices=[2, 0], updates=lambda x: x[:2]),
    "a scalar": raw("ScatterAdd", indices=1, updates=0.5),
    **{
        how: raw(f"Scatter{how}", indices=ROWS, updates=lambda x: x)
        for how in ("Add", "Sub", "Mul", "Div", "Min", "Max")
    },
    **{
        f"Nd{how}": raw(f"ScatterNd{how}", indices=CELLS, updates=lambda x: x[:, 0])
        for how in ("Add", "Sub", "Min", "Max")
    },
    "NdUpdate": raw("ScatterNdUpdate", indices=[[1]], updates=lambda x: x[:1]),
    "slice": lambda v, x: v[::-1, 1].assign(x[:, 0]),
    "in a branch": lambda v, x: tf.cond(
        tf.reduce_sum(v) < 9, lambda: tf.identity(v.assign_add(x * x)), lambda: x
    ),
    "in a loop": lambda v, x: tf.while_loop(
        lambda i, _: i < 3, lambda i, y: (i + 1, y + v.assign_add(y)), [0, x]
    )[1],
}


def save(folder, write, use_resource):
    """The output needs the variable both before and after the write."""
    (v1.enable_control_flow_v2 if use_resource else v1.disable_control_flow_v2)()
    try:
        with tf.Graph().as_default() as graph, v1.Session() as session:
            x = v1.placeholder(tf.float32, [3, 4], "x")
            state = v1.get_variable(
                "state", initializer=normal(3, 4, seed=1), use_resource=use_resource
            )
            gain = v1.get_variable("gain", initializer=2.0, use_resource=use_resource)
            before = state * x * gain
            with tf.control_dependencies([before]):
                written = write(state, x)
            known = v1.is_variable_initialized(state)
            shape = tf.raw_ops.VariableShape(input=state.handle) if use_resource else [3, 4]
            with tf.control_dependencies([written]):
                y = tf.reshape(before + state.read_value() * 3, shape) * tf.cast(known, tf.float32)
            session.run(v1.global_variables_initializer())
            v1.saved_model.simple_save(session, str(folder), {"x": x}, {"y": y})
            return [torch.tensor(session.run(y, {x: X})) for _ in range(3)], graph
    finally:
        v1.enable_control_flow_v2()


@pytest.mark.parametrize("name", WRITES)
@pytest.mark.parametrize("use_resource", [False, True])
def test_a_variable_changes_as_in_tensorflow(name, use_resource, tmp_path):
    expected, _ = save(tmp_path / "saved", WRITES[name], use_resource)
    model = port.load(tmp_path / "saved")
    assert [name for name, _ in model.named_parameters()] == ["gain"]
    assert set(model.state_dict()) == {"gain", "state"}
    for each in (written_out(model, tmp_path), copy.deepcopy(model), model):
        results = [each(X) for _ in range(3)]
        torch.testing.assert_close(results, expected)
        sum(results).sum().backward()  # Later writes have not spoilt what it needs.
        each.reset_state()
        torch.testing.assert_close(each(X), expected[0])
    if name in ("assign", "in a loop"):
        result = port.compare(tmp_path / "saved", {"x": X})
        assert (result.first_difference, result.output_errors["y"] < 1e-6) == (None, True)
        assert_tidy(tmp_path / "ported.py")


def test_every_write_has_a_case(tmp_path):
    graphs = (
        save(tmp_path / f"{n}{r}", write, r)[1]
        for n, write in WRITES.items()
        for r in (False, True)
    )
    tested = {op.type for graph in graphs for op in graph.get_operations()}
    assert {op for op, c in CONVERTERS.items() if c.convert.__module__.endswith(".state")} <= tested


def test_a_read_is_not_put_off_until_after_a_write(tmp_path):
    class Delay(tf.Module):
        def __init__(self):
            self.last = tf.Variable(tf.zeros([0]), shape=tf.TensorShape([None]))

        @tf.function(input_signature=[tf.TensorSpec([None])])
        def __call__(self, x):
            previous = self.last.read_value()
            self.last.assign(x)
            return tf.concat([tf.reduce_sum(self.last, keepdims=True), previous], 0)

    tf.saved_model.save(original := Delay(), tmp_path)
    model = port.load(tmp_path)
    for x in ([1.0, 2.0], [5.0], [3.0, 3.0, 3.0]):
        assert model(x).tolist() == original(np.float32(x)).numpy().tolist()


def test_a_batch_norm_that_updates_its_own_statistics(tmp_path):
    """As slim's does with ``updates_collections=None``."""
    images = normal(3, 2, 2, 4)
    with tf.Graph().as_default(), v1.Session() as session:
        x, training = v1.placeholder(tf.float32, images.shape), v1.placeholder(bool, [], "training")
        gamma, beta, *moving = (v1.Variable(normal(4, seed=i) ** 2) for i in range(4))

        def train():
            y, *batch = v1.nn.fused_batch_norm(x, gamma, beta)
            steps = [
                old.assign_sub((old - new) / 2) for old, new in zip(moving, batch, strict=True)
            ]
            with tf.control_dependencies(steps):
                return tf.identity(y)

        def infer():
            return v1.nn.fused_batch_norm(x, gamma, beta, *moving, is_training=False)[0]

        y = tf.cond(training, train, infer)
        session.run(v1.global_variables_initializer())
        model = port.load(v1.train.Saver().save(session, str(tmp_path / "model")), outputs=y.name)
        for on in (False, True, True, False):
            expected = torch.tensor(session.run(y, {x: images, training: on}))
            torch.testing.assert_close(model.train(on)(images), expected)
