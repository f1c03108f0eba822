"""Each converter against live TensorFlow: values, dtypes, gradients and written-out source."""

import hypothesis
import hypothesis.strategies as st
import numpy as np
import pytest
import tensorflow as tf
import torch
from graph_cases import CASES, FILTER, IMAGES, PADS, WITH_GRADIENTS, X, asserted
from graphs import check_graph, save_graph, v1
from tensorflow.python.tools import optimize_for_inference_lib

from torch_tfops import port
from torch_tfops.port._node import CONVERTERS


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
    tested = set()
    for function, *inputs in CASES.values():
        graph = save_graph(tmp_path, function, *map(np.asarray, inputs))[1]
        tested |= {operation.type for operation in graph.get_operations()}
    # These are in the SavedModels of test_port_files.py.
    variables = {"VarHandleOp", "VariableV2", "Variable", "ReadVariableOp", "ResourceGather"}
    assert set(CONVERTERS) - tested == variables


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
    ],
)
def test_what_tensorflow_refuses_at_run_time_is_refused(function, message, tmp_path):
    path, _, _, (output,) = save_graph(tmp_path, function, X)
    with pytest.raises((ValueError, RuntimeError, IndexError), match=message):
        port.load(path, outputs=output.name)(X)


def test_a_custom_gradient_is_not_silently_replaced(tmp_path):
    reversed_gradient = tf.custom_gradient(lambda x: (x * 1, lambda grad: -grad))
    model = check_graph(tmp_path, reversed_gradient, X, gradients=False)
    with pytest.raises(NotImplementedError, match="custom gradient"):
        model(torch.ones(2, requires_grad=True)).sum().backward()
