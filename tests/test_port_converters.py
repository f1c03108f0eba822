"""Each converter against live TensorFlow: values, dtypes, gradients and written-out source."""

import family_cases
import hypothesis
import hypothesis.strategies as st
import numpy as np
import pytest
import tensorflow as tf
import torch
from edge_indexing import INDEXING
from graph_cases import CASES, FILTER, IMAGES, PADS, WITH_GRADIENTS, X, asserted
from graphs import check_graph, converters_tested_together, save_graph, v1
from tensorflow.python.tools import optimize_for_inference_lib

from torch_tfops import port
from torch_tfops.port.converters.node import CONVERTERS
from torch_tfops.port.ir.kinds import RANDOM


@pytest.mark.parametrize("name", CASES)
def test_converter_matches_tensorflow(name, tmp_path):
    function, *inputs = CASES[name]
    inputs = map(np.asarray, inputs)
    check_graph(
        tmp_path,
        function,
        *inputs,
        gradients=name in WITH_GRADIENTS,
        known_shapes=name == "patches",
    )


def test_every_converter_has_a_case(tmp_path):
    tested = INDEXING | RANDOM | family_cases.WITHOUT_KERNELS
    for function, *inputs in (*CASES.values(), *family_cases.CASES.values()):
        graph = save_graph(tmp_path, function, *map(np.asarray, inputs))[1]
        tested |= {operation.type for operation in graph.get_operations()}
    # These are in the SavedModels of test_port_files.py.
    variables = {"VarHandleOp", "VariableV2", "Variable", "ReadVariableOp", "ResourceGather"}
    assert set(CONVERTERS) - tested - converters_tested_together() <= variables


ENDS = st.none() | st.integers(-7, 7)
SLICES = st.builds(slice, ENDS, ENDS, st.sampled_from([None, 2, -1, -3]))


@hypothesis.settings(max_examples=40, derandomize=True, deadline=None, database=None)
@hypothesis.given(st.lists(SLICES | st.integers(-3, 2) | st.none(), max_size=3), st.integers(0, 4))
def test_any_strided_slice(tmp_path_factory, items, ellipsis_at):
    key = (*items[:ellipsis_at], ..., *items[ellipsis_at:]) if ellipsis_at < 4 else (*items, None)
    check_graph(tmp_path_factory.mktemp("slice"), lambda x: x[key], X)


def test_a_graph_from_optimize_for_inference(tmp_path):
    def network(x):
        padded = tf.pad(v1.image.resize_bilinear(x, [11, 13]), PADS, "REFLECT")
        features = tf.nn.conv2d(padded, tf.constant(FILTER, name="filter"), 1, "VALID")
        return tf.nn.max_pool2d(features, 3, 2, "SAME", name="pooled")

    path, graph, (x,), (y,) = save_graph(tmp_path, network, IMAGES)
    optimized = optimize_for_inference_lib.optimize_for_inference(
        graph.as_graph_def(), [x.op.name], ["pooled"], tf.float32.as_datatype_enum
    )
    path.write_bytes(optimized.SerializeToString())
    assert "FusedResizeAndPadConv2D" in port.inspect(path).op_counts
    model = port.load(path)
    with v1.Session(graph=graph) as session:
        gradient = tf.gradients(y, graph.get_tensor_by_name("filter:0"))[0]
        expected = session.run([y, gradient], {x: IMAGES})
    (result := model(IMAGES)).sum().backward()
    torch.testing.assert_close(
        [result, model.filter.grad], [*map(torch.tensor, expected)], rtol=1e-4, atol=1e-4
    )


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: asserted(x + 100), "too large"),
        (lambda x: asserted(x - np.inf), "NaN or infinity: bad"),
        (lambda x: tf.pad(x, [[0, 2 - tf.shape(x)[0]], [0, 0], [0, 0]]), "not negative"),
        (lambda x: tf.squeeze(x, 1), "must have size 1"),
        (lambda x: tf.unstack(x, 2)[0], "must have size 2"),
        (lambda x: tf.split(x, 2)[0], "sum exactly"),
        (lambda x: tf.gather(x, [-1]), "out of"),
        (lambda x: tf.gather_nd(x, [[-1]]), "out of"),
        (lambda x: tf.gather(tf.shape(x), -1), "out of"),
        (lambda x: tf.gather(tf.shape(x), [0, -1]), "out of"),
        (lambda x: tf.constant(1) // 0 + tf.shape(x), "ZeroDivision"),
    ],
)
def test_what_tensorflow_refuses_at_run_time_is_refused(function, message, tmp_path):
    path, _, _, (output,) = save_graph(tmp_path, function, X)
    with pytest.raises((ValueError, RuntimeError, IndexError), match=message):
        port.load(path, outputs=output.name)(X)


LOWEST = float(np.finfo("float32").min)


def equal(x, y):
    """What ``x == y`` is in a TensorFlow 2 function."""
    return tf.raw_ops.Equal(x=x, y=y, incompatible_shape_error=False)


@pytest.mark.parametrize(
    ("function", "input", "expected"),
    [
        (lambda x: tf.cast(x, tf.uint8), [-1.5, 256, 300, np.nan, np.inf], [0, 255, 255, 0, 255]),
        (lambda x: tf.cast(x, tf.int8), [-1.5, 256, -300], [-1, 127, -128]),
        (lambda x: tf.cast(x, tf.int16), [-1.5, 4e4, -4e4], [-1, 32767, -32768]),
        (lambda x: tf.cast(x, tf.uint16), [-1.5, 256, 7e4], [0, 256, 65535]),
        (tf.argmax, [1, np.nan, 3, 2], 2),
        (lambda x: (-2.0) ** x, [2, 3], [4, -8]),
        (lambda x: tf.pad(x, [[1, 0]], constant_values=LOWEST), [1], [LOWEST, 1]),
        (lambda x: tf.maximum(x, LOWEST), [-np.inf, 1], [LOWEST, 1]),
        (lambda x: tf.reduce_max(x), [], -np.inf),
        (lambda x: tf.shape(tf.reshape(x, [tf.shape(x)[0], -1])), np.ones((0, 2, 3)), [0, 6]),
        (lambda x: equal(x, x[::-1]), [1, 2, 3], [False, True, False]),
        (lambda x: equal(x, x[1:]), [1, 2, 3], False),
    ],
)
def test_known_values(function, input, expected, tmp_path):
    input = np.float32(input)
    path, _, _, (output,) = save_graph(tmp_path, function, input)
    assert port.load(path, outputs=output.name)(input).tolist() == expected


def test_the_exponent_of_a_negative_base_has_no_gradient(tmp_path):
    model = check_graph(tmp_path, lambda y: (-2.5) ** y, np.float32([2, 3]))
    exponents = torch.tensor([2.0, 3.0], requires_grad=True)
    assert torch.autograd.grad(model(exponents).sum(), exponents)[0].tolist() == [0, 0]


def test_large_constants_follow_a_model_to_float16(tmp_path):
    def masked(x):
        padded = tf.maximum(tf.pad(x, [[1, 0]], constant_values=LOWEST), -1e9)
        return tf.raw_ops.ClipByValue(t=padded, clip_value_min=LOWEST, clip_value_max=1e9)

    model = check_graph(tmp_path, masked, np.float32([1]))
    assert model.half()([1]).tolist() == [-np.inf, 1]


def test_what_mends_the_edges_compiles_and_exports_for_any_size(tmp_path):
    def function(x):
        rows = tf.reshape(x, [tf.shape(x)[0], -1])
        same = equal(rows, rows[:1])
        extremes = tf.maximum(rows, 0.5), tf.minimum(rows, -rows), tf.reduce_max(rows, 1)
        return same, extremes, tf.argmax(rows, 1), tf.cast(rows * rows, tf.uint8), rows % 0.3

    model, x = check_graph(tmp_path, function, X), torch.tensor(X)
    compiled = torch.compile(model, fullgraph=True, dynamic=True, backend="aot_eager")
    free = dict.fromkeys(range(3), torch.export.Dim.DYNAMIC)
    exported = torch.export.export(model, (x,), dynamic_shapes=[free]).module()
    for input in (x, torch.randn(6, 2, 7)):
        torch.testing.assert_close([compiled(input), exported(input)], [model(input)] * 2)


def test_a_custom_gradient_is_not_silently_replaced(tmp_path):
    reversed_gradient = tf.custom_gradient(lambda x: (x * 1, lambda grad: -grad))
    model = check_graph(tmp_path, reversed_gradient, X, gradients=False)
    with pytest.raises(NotImplementedError, match="custom gradient"):
        model(torch.ones(2, requires_grad=True)).sum().backward()
