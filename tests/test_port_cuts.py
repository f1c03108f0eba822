"""Tensors at which a graph is cut: their dtypes, their numbers, and the cuts that are suggested."""

import re
from importlib import resources

import ml_dtypes
import numpy as np
import pytest
import tensorflow as tf
import torch
from graph_cases import CASES
from graphs import normal, save_graph, v1
from tensorflow.python.framework import op_def_registry

from torch_tfops import port
from torch_tfops.port import _input_types, _opened, readers
from torch_tfops.port.converters import node as _node
from torch_tfops.port.readers import output_names, schema

X = normal(3, 4)


@pytest.fixture
def register(monkeypatch):
    """``port.converter``, undone after the test."""

    def converter(op, convert, **options):
        monkeypatch.setitem(_node.CONVERTERS, op, None)
        port.converter(op, **options)(convert)

    return converter


def test_an_input_at_a_cut_has_a_dtype(tmp_path):
    codes = np.uint8([200])
    path = save_graph(tmp_path, lambda x: tf.square(tf.cast(x, tf.float32, "f")), codes)[0]
    assert port.load(path, "f")(codes).tolist() == [40000]
    assert port.inspect(path, "f").inputs[0].dtype == "float"
    assert port.compare(path, {"f": codes}).first_difference is None


def test_every_tensor_that_is_computed_with_has_tensorflows_dtype(tmp_path):
    checked = 0
    for function, *inputs in CASES.values():
        path, graph, _, outputs = save_graph(tmp_path, function, *map(np.asarray, inputs))
        ours = _opened.OpenedModel(path, None, [y.name for y in outputs], None).graph
        for tensor in (t for op in graph.get_operations() for t in op.outputs if t.consumers()):
            attrs = _input_types.input_attributes(ours.value(tensor.name))
            if "dtype" in attrs:
                assert tf.as_dtype(schema.TYPE_NAMES.index(attrs["dtype"].name)) == tensor.dtype, (
                    tensor
                )
                checked += 1
            else:  # A size or an index, whose width does not matter, or part of a message.
                is_text = {user.type for user in tensor.consumers()} <= {"Assert", "Print"}
                assert tensor.dtype in (tf.int32, tf.int64) or is_text, tensor.consumers()
    assert checked > 500


@pytest.mark.parametrize(
    "convert",
    [
        lambda x: x.astype(ml_dtypes.bfloat16),
        lambda x: x.astype(">f4"),
        lambda x: x.astype("uint16"),
        np.asfortranarray,
        tf.constant,
        lambda x: tf.constant(x, tf.bfloat16),
    ],
)
@pytest.mark.parametrize("dtype", [np.float32, ml_dtypes.bfloat16])
def test_arrays_of_any_kind_are_inputs(convert, dtype, tmp_path):
    values = np.float32([[1, 2], [3, 200]])
    path = save_graph(tmp_path, lambda x: -x, values.astype(dtype))[0]
    assert port.load(path)(convert(values)).tolist() == (-values).tolist()


def in_a_function(folder, function, *inputs):
    inner = tf.function(function, autograph=False)
    return save_graph(folder, lambda *x: tf.identity(inner(*x), "y"), *inputs)[0]


def unique_rows(x):
    values, positions = tf.unique(x, name="u")
    return tf.gather(values * 2, positions)


def test_an_op_with_two_outputs_inside_a_function(tmp_path, register):
    x = np.float32([5, 7, 5])
    path, expected = in_a_function(tmp_path, unique_rows, x), unique_rows(x).numpy().tolist()
    assert port.load(path, ["u:0", "u:1"])([5, 7], [0, 1, 0]).tolist() == expected
    register("Unique", lambda n: n.several(n.call(torch.unique, n.tensor(), True, True), 2))
    assert port.load(path)(x).tolist() == expected


def test_a_custom_op_needs_the_order_of_its_outputs(tmp_path, register):
    x = np.float32([5, 7, 5])
    path = in_a_function(tmp_path, unique_rows, x)
    path.write_bytes(path.read_bytes().replace(b"Unique", b"Custom"))

    def convert(node):
        return node.several(node.call(torch.unique, node.tensor(), True, True), 2)

    register("Custom", convert)
    for inputs in (None, ["u:0", "u:1"]):
        with pytest.raises(port.PortError, match=r"order of its outputs \['idx', 'y'\]"):
            port.load(path, inputs)
    register("Custom", convert, outputs=["y", "idx"])
    assert port.load(path)(x).tolist() == [10, 14, 10]


def test_the_list_of_outputs_is_tensorflows():
    lines = resources.files(readers).joinpath("output_names.txt").read_text().splitlines()[1:]
    known = [(op_def_registry.get(op), outputs) for op, *outputs in map(str.split, lines)]
    assert sum(definition is not None for definition, _ in known) > 200
    assert all(output_names.outputs_of(op) == outputs for op, outputs in known if op)


@pytest.mark.parametrize("error", [KeyError, ValueError, TypeError, ZeroDivisionError])
def test_a_converters_bug_is_no_unsupported_model(error, tmp_path, register, monkeypatch):
    def convert(node):
        raise error("my bug")

    path = save_graph(tmp_path, tf.nn.relu, X)[0]
    register("Relu", convert)
    for function in (port.load, port.inspect):
        with pytest.raises(error, match="my bug") as caught:
            function(path)
        assert not isinstance(caught.value, port.PortError)
    if error is not ValueError:
        monkeypatch.setattr(convert, "__module__", "torch_tfops.port.converters")
        with pytest.raises(port.PortError, match="this is a bug in torch_tfops"):
            port.inspect(path)


def dense(x, seed):
    return tf.nn.relu(x @ tf.constant(normal(4, 4, seed=seed), name=f"kernel{seed}"))


def between(x):
    middle = dense(dense(tf.linalg.sqrtm(x * 2), 1), 2)
    return tf.linalg.sqrtm(middle) + 1


def with_many_branches(x):
    return tf.add_n([dense(tf.linalg.sqrtm(x + i), i) for i in range(8)]) + x


def after_text(x):
    number = tf.strings.to_number(v1.placeholder(tf.string, [4, 4]))
    return dense(number + tf.random.uniform([4]), 1) * x


def before_a_loop(x):
    with tf.control_dependencies([tf.debugging.assert_less(x, 99.0)]):
        features = dense(x, 1)
    return tf.while_loop(lambda v: v[0, 0] < 9, tf.linalg.sqrtm, [features])[0] * x


def after_an_effect(x):
    @tf.function
    def noisy(x):
        tf.print(x)
        return x * 2

    return dense(noisy(x), 1) * x


@pytest.mark.parametrize(
    "function", [between, with_many_branches, after_text, before_a_loop, after_an_effect]
)
@pytest.mark.parametrize("wrap", [lambda f: f, tf.function], ids=["flat", "in a function"])
def test_suggested_cuts_load_and_hold_the_weights(function, wrap, tmp_path):
    wrapped = function if function is after_text else wrap(function)
    path = save_graph(tmp_path, wrapped, normal(4, 4))[0]
    cuts = re.findall(r"cut at (.*)\.", port.inspect(path).advice)
    models = [port.load(path, **eval(f"dict({cut})")) for cut in cuts]
    assert models
    assert all(list(model.parameters()) for model in models)
    assert len(list(models[0].parameters())) == {between: 2, with_many_branches: 8}.get(function, 1)
