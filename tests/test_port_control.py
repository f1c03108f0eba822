"""Branches, loops and lists, in TF1's form and in TF2's, against live TensorFlow."""

import ast
import copy
import cProfile
import pickle
import pstats
import signal

import numpy as np
import pytest
import tensorflow as tf
import torch
from graphs import assert_tidy, called_layers, check_graph, normal, save_graph, v1, written_out
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2
from tensorflow.python.ops import list_ops

from torch_tfops import port
from torch_tfops.port.converters.node import CONVERTERS
from torch_tfops.port.runtime import new_list

X = normal(3, 4)


@pytest.fixture(params=["TF1", "TF2"])
def form(request):
    (v1.disable_control_flow_v2 if request.param == "TF1" else v1.enable_control_flow_v2)()
    yield request.param
    v1.enable_control_flow_v2()


def loop(condition, body, *variables, **options):
    return tf.while_loop(condition, body, list(variables), **options)


def dense(x, seed=0):
    return tf.tanh(x @ tf.constant(normal(4, 4, seed=seed), name=f"dense{seed}/kernel"))


def branch(x):
    return tf.cond(x[0, 0] > 0, lambda: (dense(x), x), lambda: (tf.sin(x) * 2, -x))


def nested_branches(x):
    def inner():
        return tf.cond(
            x[0, 1] > 0, lambda: tf.exp(x), lambda: tf.cond(x[0, 0] > 0, lambda: x * 3, lambda: x)
        )

    return tf.cond(x[0, 0] > 0, inner, lambda: tf.constant(X))


def one_predicate_twice(x):
    positive = x[0, 0] > 0
    y = tf.cond(positive, lambda: x * x, lambda: x + 1)
    return tf.cond(
        positive, lambda: tf.cond(positive, lambda: tf.sin(y), lambda: y), lambda: tf.cos(y)
    )


def counted(x):
    return loop(lambda i, y: i < tf.shape(x)[0], lambda i, y: (i + 1, dense(y) + x[i]), 0, x)


def until_large(x):
    return loop(lambda y: tf.reduce_sum(y * y) < 900, lambda y: [y * 1.5], x)


def swapping(x):
    return loop(lambda i, a, b: i < 5, lambda i, a, b: (i + 1, b, tf.sin(a) + b), 0, x, x * 2)[1:]


def nested_loops(x):
    def outer(i, y):
        def inner(j, z):
            return j + 1, tf.cond(
                j % 2 > 0, lambda: dense(z, 1), lambda: z + x * tf.cast(i, "float32")
            )

        return i + 1, loop(lambda j, z: j <= i, inner, 0, y)[1]

    return loop(lambda i, y: i < 4, outer, 0, x)[1]


def loop_in_a_branch(x):
    return tf.cond(x[0, 0] > 0, lambda: counted(x)[1], lambda: x * 2)


def growing(x):
    shapes = [tf.TensorShape([]), tf.TensorShape([None, None])]
    return loop(
        lambda i, y: i < 2,
        lambda i, y: (i + 1, tf.concat([y, y * x[0]], 0)),
        0,
        x,
        shape_invariants=shapes,
    )[1]


def wrapping(x):
    return loop(lambda i, n: i < 40, lambda i, n: (i + 1, n * 31 + 7), 0, tf.shape(x)[0])[1], x + 1


def with_arrays(x):
    rows = tf.TensorArray("float32", 0, dynamic_size=True).unstack(x)
    empty = tf.TensorArray("float32", 0, dynamic_size=True, infer_shape=False, element_shape=[None])

    def body(i, out):
        return i + 1, out.write(i, tf.sin(rows.read(i))[: i + 1])

    out = loop(lambda i, _: i < rows.size(), body, 0, empty)[1]
    return out.concat(), out.size()


def gathered(x):
    array = tf.TensorArray("float32", 5, element_shape=[4], clear_after_read=False).scatter(
        [4, 0, 2], x
    )
    parts = tf.TensorArray("float32", 2, infer_shape=False).split(x, [2, 1])
    return array.stack(), array.gather([2, 4]), parts.read(1)


CASES = {
    **{
        f.__name__: f
        for f in (branch, nested_branches, one_predicate_twice, counted, until_large, swapping)
    },
    **{
        f.__name__: f
        for f in (nested_loops, loop_in_a_branch, growing, wrapping, with_arrays, gathered)
    },
    "never": lambda x: loop(lambda y: y[0, 0] > 99, lambda y: [y + 1], x),
    "sizes": lambda x: tf.reshape(
        x, tf.cond(x[0, 0] > 0, lambda: tf.shape(x)[::-1], lambda: tf.constant([2, 6]))
    ),
    "case": lambda x: tf.switch_case(
        tf.cast(x[0, 0] * 9, "int32"), [lambda: x, lambda: x * 2, lambda: x * x]
    ),
    "case in range": lambda x: tf.switch_case(
        tf.cast(x[0, 0] > 0, "int32"), [lambda: -x, lambda: x * 2, lambda: x * x]
    ),
    "map": lambda x: tf.map_fn(lambda row: row * tf.reduce_sum(row), x),
    "scan": lambda x: tf.scan(lambda total, row: tf.tanh(total * row), x, reverse=True),
    "fold": lambda x: tf.foldl(lambda total, row: total * 2 + row, x),
    "limited": lambda x: loop(lambda y: True, lambda y: [tf.cos(y)], x, maximum_iterations=3),
}


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("sign", [1, -1])
def test_control_flow_matches_tensorflow(name, sign, form, tmp_path):
    x = X * sign * np.sign(X[0, 0])
    model = check_graph(tmp_path, CASES[name], x)
    if sign > 0:
        result = port.compare(tmp_path / "graph.pb", {"input_0": x}, model.output_names)
        assert result.first_difference is None
        assert max(result.output_errors.values()) < 1e-5
        assert "runtime.while_loop" not in (tmp_path / "ported.py").read_text()


def lists(x):
    made = list_ops.tensor_list_push_back(list_ops.empty_tensor_list([4], tf.float32), x[0])
    longer = list_ops.tensor_list_push_back(made, x[1] * 2)
    shorter, last = list_ops.tensor_list_pop_back(longer, tf.float32)
    versions = [
        *(made, longer, shorter),
        list_ops.tensor_list_set_item(longer, 0, x[2]),
        tf.raw_ops.TensorListScatter(tensor=x, indices=[2, 0, 3], element_shape=[4]),
        list_ops.tensor_list_scatter(x, [2, 0, 3], [4]),
        list_ops.tensor_list_resize(longer, 3),
    ]
    stacks = (list_ops.tensor_list_stack(each, tf.float32) for each in versions)
    joined = tf.raw_ops.TensorListConcat(
        input_handle=longer, element_dtype=tf.float32, element_shape=[4]
    )
    return last, *stacks, *joined, list_ops.tensor_list_element_shape(made, tf.int32)


def closed(x):
    array = tf.TensorArray("float32", 1).write(0, x)
    with tf.control_dependencies([y := array.read(0)]), tf.control_dependencies([array.close()]):
        return y * 2


def test_every_op_on_lists(tmp_path):
    check_graph(tmp_path, lists, X, gradients=False)
    tested = {op.type for op in save_graph(tmp_path, lists, X)[1].get_operations()}
    for switch in (v1.disable_control_flow_v2, v1.enable_control_flow_v2):
        switch()
        check_graph(tmp_path, closed, X, gradients=False)
        for function in (
            closed,
            with_arrays,
            gathered,
            lambda x: tf.TensorArray("float32", 3).unstack(x).read(0),
        ):
            tested |= {op.type for op in save_graph(tmp_path, function, X)[1].get_operations()}
    assert {op for op, c in CONVERTERS.items() if c.convert.__module__.endswith(".lists")} <= tested


def test_an_older_list_keeps_its_elements():
    versions = [new_list(2, shape=[], dtype=torch.float32, device="cpu", grows=True)]
    for index in (0, 3, 0, 1):
        versions.append(versions[-1].write(index, torch.tensor(len(versions) * 1.0)))
    expected = [[0, 0], [1, 0], [1, 0, 0, 2], [3, 0, 0, 2], [3, 4, 0, 2]]
    for index in (2, 0, 4, 1, 3):
        assert versions[index].stack().tolist() == expected[index]


def test_only_the_branch_that_is_taken_runs(form, tmp_path):
    def checked(x):
        with tf.control_dependencies([tf.Assert(x[0, 1] > 99, ["taken"])]):
            return tf.gather(x, [7])

    def network(x):
        return tf.identity(tf.cond(x[0, 0] > 0, lambda: checked(x), lambda: x[:1]), "y")

    model = port.load(save_graph(tmp_path, network, X)[0], outputs="y")
    for each in (model, written_out(model, tmp_path)):
        assert each(-np.ones((2, 2))).tolist() == [[-1, -1]]
        with pytest.raises(ValueError, match="taken"):
            each(np.ones((2, 2)))


def test_a_switch_on_a_constant_folds_away(form, tmp_path):
    def network(x):
        rate = v1.placeholder(tf.float32, [])
        is_on = tf.logical_not(v1.placeholder_with_default(True, []))
        y = tf.raw_ops.Identity(input=is_on)
        return tf.identity(
            tf.cond(y, lambda: tf.strings.to_number(tf.as_string(x)) * rate, lambda: dense(x)), "y"
        )

    model = port.load(save_graph(tmp_path, network, X)[0], outputs="y")
    assert model.input_names == ["input_0"]
    assert [name for name, _ in model.named_modules()][2:] in ([], ["cond.dense0"])
    torch.testing.assert_close(model(X), torch.tanh(torch.tensor(X @ normal(4, 4))))


def test_the_default_outputs_are_not_a_loops_leftovers(form, tmp_path):
    def network(x):
        return tf.identity(tf.cond(x[0, 0] > 0, lambda: counted(x)[1], lambda: x), "y")

    assert port.load(save_graph(tmp_path, network, X)[0]).output_names == ["y"]


def test_a_model_with_loops_is_a_module(form, tmp_path):
    path, _, _, (y,) = save_graph(tmp_path, nested_loops, X)
    model, x = port.load(path, outputs=y.name), torch.tensor(X)
    with called_layers(model) as calls:
        expected = model(x)
    assert {p for layer in calls for p in layer.parameters()} == set(model.parameters())
    twins = copy.deepcopy(model), pickle.loads(pickle.dumps(model))
    for each in (*twins, torch.compile(model, backend="eager"), torch.fx.symbolic_trace(model)):
        torch.testing.assert_close(result := each(x), expected)
        assert all(g.any() for g in torch.autograd.grad(result.sum(), list(each.parameters())))
    assert twins[0].double()(x).dtype is torch.float64
    written_out(model, tmp_path)
    assert_tidy(tmp_path / "ported.py")
    kinds = [type(node) for node in ast.walk(ast.parse((tmp_path / "ported.py").read_text()))]
    assert (kinds.count(ast.While), kinds.count(ast.If)) == (2, 2)


def test_compare_names_a_loop_that_differs(form, tmp_path, monkeypatch):
    path, _, _, (y,) = save_graph(tmp_path, lambda x: counted(x)[1] + 1, X)
    monkeypatch.setitem(CONVERTERS, "Tanh", None)
    port.converter("Tanh")(lambda node: torch.sin(node.tensor()))
    assert port.compare(path, {"input_0": X}, y.name).first_difference.op == "While"


def test_a_cut_inside_a_branch_or_a_loop(form, tmp_path):
    def network(x):
        return loop(lambda y: y[0, 0] < 9, lambda y: [tf.add(tf.abs(y, "a"), 1, "b")], x)

    path = save_graph(tmp_path, network, X)[0]
    with pytest.raises(port.PortError, match="inside"):
        port.load(path, outputs="while/b" if form == "TF1" else "a")
    if form == "TF1":
        assert port.load(path, "while/a", "while/b")([2.0]).tolist() == [3]


def test_a_loops_work_is_linear_in_its_steps(form, tmp_path):
    path, _, _, (y,) = save_graph(tmp_path, CASES["scan"], X)
    model = port.load(path, outputs=y.name)

    def work(steps):
        x = torch.ones(steps, 4, requires_grad=True)
        with cProfile.Profile() as calls, torch.profiler.profile(profile_memory=True) as memory:
            model(x).sum().backward()
        return pstats.Stats(calls).total_calls, sum(
            max(e.self_cpu_memory_usage, 0) for e in memory.events()
        )

    assert all(large < 5 * small for small, large in zip(work(50), work(200), strict=True))


def test_an_interrupt_stops_an_endless_loop(tmp_path):
    model = port.load(
        save_graph(tmp_path, lambda x: loop(lambda y: True, lambda y: [-y], x)[0] * 2, X)[0]
    )
    previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
    signal.setitimer(signal.ITIMER_REAL, 0.2)
    try:
        with pytest.raises(KeyboardInterrupt):
            model(X)
    finally:
        signal.signal(signal.SIGALRM, previous)


IMAGES = normal(4, 3, 3, 2)


def slim(flag):
    def network(x):
        training = flag()
        with tf.name_scope("conv"):
            x = tf.nn.conv2d(x, tf.constant(normal(1, 1, 2, 2), name="weights"), 1, "SAME")
            with tf.name_scope("norm"):
                names = ("gamma", "beta", "moving_mean", "moving_variance")
                vectors = [tf.constant(normal(2, seed=i) ** 2, name=n) for i, n in enumerate(names)]
                x = tf.cond(
                    training,
                    lambda: v1.nn.fused_batch_norm(x, *vectors[:2]),
                    lambda: v1.nn.fused_batch_norm(x, *vectors, is_training=False),
                )[0]
        return tf.identity(tf.cond(training, lambda: x * 2, lambda: x), "y")

    return network


FLAGS = {
    "is_training": lambda: v1.placeholder(tf.bool, name="is_training"),
    "keras_learning_phase": lambda: v1.placeholder_with_default(False, [], "keras_learning_phase"),
}


@pytest.mark.parametrize("name", FLAGS)
def test_a_training_flag_follows_the_mode_unless_it_is_fed(name, form, tmp_path):
    path, graph, (x,), (y,) = save_graph(tmp_path, slim(FLAGS[name]), IMAGES)
    with v1.Session(graph=graph) as session:
        expected = {
            on: torch.tensor(session.run(y, {x: IMAGES, f"{name}:0": on})) for on in (False, True)
        }
    model = port.load(path, outputs="y")
    assert model.input_names == ["input_0"]
    assert type(model.conv.norm).__name__ == "BatchNormalization"
    explicit = port.load(path, [name, "input_0"], "y")
    for on, result in expected.items():
        for each in (
            model,
            written_out(model, tmp_path),
            torch.compile(model, fullgraph=True, backend="eager"),
        ):
            torch.testing.assert_close(each.train(on)(torch.tensor(IMAGES)), result)
            torch.testing.assert_close(
                each.train(not on)(torch.tensor(IMAGES), **{name: on}), result
            )
        torch.testing.assert_close(explicit(np.bool_(on), IMAGES), result)
        assert port.compare(path, {"input_0": IMAGES, name: on}, "y").first_difference is None
    assert port.compare(path, {"input_0": IMAGES}, "y").output_errors["y"] < 1e-6

    moving = port.load(path, outputs="y", train_batch_norm=True)
    moving.train()(IMAGES)
    assert not torch.equal(moving.conv.norm.moving_mean, model.conv.norm.moving_mean)
    model.conv.norm = torch.nn.Identity()
    assert not torch.allclose(model.eval()(IMAGES), expected[False])


def _scaled(x, w):
    return tf.sin(x * w)


FROZEN = {
    "case": lambda x, n, w: tf.switch_case(n, [lambda: _scaled(x, w), lambda: x, lambda: x * x]),
    "cases of two lengths": lambda x, n, w: tf.switch_case(
        n, [lambda: x, lambda: tf.switch_case(n, [lambda: -x, lambda: x * w, lambda: x * x])]
    ),
    "constant case": lambda x, n, w: tf.switch_case(
        tf.constant(7), [lambda: x, lambda: _scaled(x, w)]
    ),
    "constant branch": lambda x, n, w: tf.cond(tf.constant(True), lambda: _scaled(x, w), lambda: x),
    "constant branch in a loop": lambda x, n, w: tf.while_loop(
        lambda i, _: i < n,
        lambda i, y: (i + 1, tf.cond(tf.constant(False), lambda: _scaled(y, w), lambda: y * 2)),
        [0, x],
    )[1],
}


@pytest.mark.parametrize("name", FROZEN)
@pytest.mark.parametrize("is_lowered", [False, True])
def test_a_frozen_function(name, is_lowered, tmp_path):
    w, x = tf.Variable(normal(4)), tf.constant(X)
    specs = tf.TensorSpec(X.shape), tf.TensorSpec([], "int32")
    function = tf.function(lambda x, n: FROZEN[name](x, n, w), input_signature=specs)
    if not is_lowered and "case" not in name:  # TensorFlow cannot freeze the others afterwards.
        with tf.GradientTape():  # Its branches now also give what the gradient needs.
            function(x, 0)
    frozen = convert_variables_to_constants_v2(function.get_concrete_function(), is_lowered)
    (path := tmp_path / "frozen.pb").write_bytes(frozen.graph.as_graph_def().SerializeToString())
    model = port.load(path, ["x", "n"], "Identity")
    source = written_out(model, tmp_path)
    for n in np.int32([-1, 0, 1, 2, 5]):
        expected = torch.tensor(function(x, tf.constant(n)).numpy())
        torch.testing.assert_close([model(X, n), source(X, n)], [expected] * 2)
    assert port.compare(path, {"x": X, "n": np.int32(1)}, "Identity").first_difference is None
