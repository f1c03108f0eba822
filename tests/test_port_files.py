"""The kinds of file that load, those that do not, and the limits."""

import cProfile
import pstats
import shutil

import numpy as np
import pytest
import tensorflow as tf
import torch
from google.protobuf import text_format
from graphs import normal, save_graph, v1, written_out
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

from torch_tfops import port

X = normal(3, 4)
INPUT = 'node { name: "x" op: "Placeholder" attr { key: "dtype" value { type: DT_FLOAT } } }'


def assert_equal(ours, theirs):
    torch.testing.assert_close(ours, torch.tensor(np.asarray(theirs)))


def text_graph(folder, *nodes):
    (folder / "graph.pbtxt").write_text("\n".join(nodes))
    return folder / "graph.pbtxt"


def constant(name, shape, values):
    dims = "".join(f"dim {{ size: {size} }}" for size in shape)
    tensor = f"dtype: DT_FLOAT tensor_shape {{ {dims} }} float_val: {values}"
    value = f'attr {{ key: "value" value {{ tensor {{ {tensor} }} }} }}'
    return f'node {{ name: "{name}" op: "Const" {value} }}'


class Network(tf.Module):
    def __init__(self):
        self.layers = {"a/b.c": tf.Variable(normal(4, 600), name="dense/kernel")}
        self.table = tf.Variable(normal(5, 600), name="table")
        self.gain = tf.Variable(1.5, name="gain")
        self.fixed = tf.Variable(normal(600), trainable=False, name="fixed")

    @tf.function
    def inner(self, x):
        return tf.math.top_k(x @ self.layers["a/b.c"] * self.gain + self.fixed, 600)

    @tf.function(input_signature=[tf.TensorSpec([None, 4]), tf.TensorSpec([None], tf.int32)])
    def __call__(self, x, rows):
        tf.Assert(tf.shape(x)[0] < 9, ["too many rows"])
        values, indices = self.inner(x)
        return {"sum": values + tf.gather(self.table, rows), "order": indices}


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """A TF2 SavedModel whose variables are cut up over several shards, and its module."""
    folder, network = tmp_path_factory.mktemp("saved"), Network()
    policy = tf.train.experimental.MaxShardSizePolicy(4000)
    other = tf.function(lambda x: x * network.gain).get_concrete_function(tf.TensorSpec(None))
    signatures = {"serving_default": network.__call__, "scale": other}
    options = tf.saved_model.SaveOptions(experimental_sharding_callback=policy)
    tf.saved_model.save(network, folder, signatures, options)
    assert len(list(folder.glob("variables/*.data-*"))) > 3
    return folder, network


def test_a_tf2_saved_model(saved):
    folder, network = saved
    model, rows = port.load(folder), np.int32([4, 0, 0])
    expected = network(X, rows)
    assert (model.input_names, model.output_names) == (["rows", "x"], ["order", "sum"])
    for ours, name in zip(model(x=X, rows=rows), model.output_names, strict=True):
        assert_equal(ours, expected[name])
    assert set(dict(model.named_parameters())) == {"dense.kernel", "table", "gain"}
    assert set(model.state_dict()) == {"dense.kernel", "table", "gain", "fixed"}
    assert_equal(
        port.load(folder / "saved_model.pb", ["x", "rows"], "sum")(X, rows), expected["sum"]
    )
    assert port.compare(folder, {"x": X, "rows": rows}).first_difference is None


def test_signatures_and_cuts_inside_functions(saved):
    folder, network = saved
    assert_equal(port.load(folder, signature="scale")(X), X * 1.5)
    with pytest.raises(ValueError, match="too many rows"):
        port.load(folder)([0] * 9, normal(9, 4))
    back = port.load(folder, ["matmul", "rows"], "sum")
    assert_equal(back(X @ network.layers["a/b.c"].numpy(), [0] * 3), network(X, [0] * 3)["sum"])
    front = port.load(folder, outputs="matmul")
    assert front.input_names == ["x"]
    assert_equal(front(X), X @ network.layers["a/b.c"])
    with pytest.raises(
        port.PortError, match=r"no signature 'serve'; it has \['scale', 'serving_default'\]"
    ):
        port.load(folder, signature="serve")


def test_function_calls_that_survive_freezing(saved, tmp_path):
    function = saved[1].__call__.get_concrete_function()
    frozen = convert_variables_to_constants_v2(function, lower_control_flow=False)
    outer = tf.function(lambda x: frozen(x, tf.constant([1, 2, 3]))).get_concrete_function(X)
    graph = outer.graph.as_graph_def()
    assert graph.library.function
    (tmp_path / "calls.pb").write_bytes(graph.SerializeToString())
    for ours, theirs in zip(port.load(tmp_path / "calls.pb")(X), outer(X), strict=True):
        assert_equal(ours, theirs)


@pytest.mark.parametrize("as_text", [False, True])
def test_a_tf1_saved_model(as_text, tmp_path):
    with tf.Graph().as_default(), v1.Session() as session:
        x = v1.placeholder(tf.float32, [None, 4])
        parts = v1.fixed_size_partitioner(3)
        kernel = v1.get_variable("fc/kernel", [4, 2], partitioner=parts, use_resource=False)
        bias = v1.get_variable("fc/bias", initializer=normal(2), use_resource=True)
        shift = v1.get_variable("shift", initializer=normal(1), trainable=False, use_resource=False)
        y = x @ kernel + bias + shift
        session.run(v1.global_variables_initializer())
        builder = v1.saved_model.Builder(str(tmp_path / "model"))
        builder.add_meta_graph_and_variables(session, ["train"])
        signature = v1.saved_model.predict_signature_def({"in": x}, {"out": y})
        builder.add_meta_graph(["serve"], {"predict": signature})
        builder.save(as_text)
        expected = session.run(y, {x: X})
    model = port.load(tmp_path / "model")
    assert_equal(model(X), expected)
    names = {f"fc.kernel.part_{i}" for i in range(3)} | {"fc.bias"}
    assert set(dict(model.named_parameters())) == names


def test_text_with_old_and_abridged_constants(tmp_path):
    nodes = [constant("few", [4], [1, 2]), constant("one", [3, 1], [5]), constant("none", [4], [])]
    add = 'node { name: "y" op: "AddN" input: ["x", "few", "none"] }'
    product = 'node { name: "z" op: "Mul" input: ["y", "one"] }'
    path = text_graph(tmp_path, "\ufeff# A comment", product, add, INPUT, *nodes)
    assert_equal(port.load(str(path))(X), (X + np.float32([1, 2, 2, 2])) * 5)


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-16-be", "utf-32"])
def test_text_in_other_encodings(encoding, tmp_path):
    text = f'{INPUT}\r\nnode {{ name: "y" op: "Relu" input: "x" }}'
    (tmp_path / "graph.pbtxt").write_bytes(text.encode(encoding))
    assert_equal(port.load(tmp_path / "graph.pbtxt")(X), X.clip(0))


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("model.h5", b"\x89HDF\r\n\x1a\n\0\0", "truncated or corrupt"),
        ("model.keras", b"PK\x03\x04\x14\0", "truncated or corrupt"),
        ("model.pb", b"\x1c\0\0\0TFL3\0\0", "TensorFlow Lite"),
        ("model.pb", b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n", "git lfs pull"),
        ("model.onnx", b"\x08\x07\x12\x07pytorch", "ONNX"),
        ("model.tar", b"model/".ljust(257, b"\0") + b"ustar  \0", "truncated or corrupt"),
        ("model.7z", b"7z\xbc\xaf\x27\x1c", "a 7z archive"),
        ("model.tar.xz", b"\xfd7zXZ\0\0", "truncated or corrupt"),
        ("weights.json", b'{"format": "graph-model", "modelTopology": {}}', r"TensorFlow\.js"),
        ("group1-shard1of2.bin", b"\1\2\3", r"TensorFlow\.js"),
        ("config.json", b'{"class_name": "Sequential"}', "Keras model's JSON"),
        ("model.ckpt-9.data-00000-of-00001", b"\0\0\x80?", "part of a checkpoint"),
        ("checkpoint", b'model_checkpoint_path: "model.ckpt"', "part of a checkpoint"),
        ("variables.data-00000-of-00001", b"\0\0\x80?", "folder that holds saved_model.pb"),
        ("model.pbtxt", "node { nmae: 1 }".encode("utf-16"), "nmae"),
        ("model.pb", b"", "neither a frozen GraphDef nor a SavedModel"),
        ("model.pb", bytes(range(256)), "truncated, corrupt"),
        ("model.pbtxt", b"node { nmae: 1 }", "nmae"),
    ],
)
def test_other_kinds_of_file_say_what_to_do(name, content, message, tmp_path):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(port.PortError, match=message):
        port.load(tmp_path / name)
    with pytest.raises(port.PortError, match="not a SavedModel"):
        port.load(tmp_path)


@pytest.mark.parametrize(
    "pattern", ["saved_model.pb", "variables/*.index", "variables/*.data-00001*"]
)
@pytest.mark.parametrize("damage", ["truncated", "missing", "flipped"])
def test_a_damaged_saved_model(pattern, damage, saved, tmp_path):
    folder = shutil.copytree(saved[0], tmp_path / "copy")
    (path,) = folder.glob(pattern)
    data = bytearray(path.read_bytes())
    data[4] ^= 0x55 * (damage == "flipped")
    path.write_bytes(data[: len(data) // 2] if damage == "truncated" else data)
    if damage == "missing":
        path.unlink()
    with pytest.raises(port.PortError, match=path.name):
        port.load(folder)


def test_random_damage_gives_a_model_or_a_port_error(tmp_path):
    def network(x):
        y = tf.nn.bias_add(tf.nn.conv2d(x, normal(1, 1, 1, 2), 2, "SAME"), normal(2))
        y = tf.nn.batch_normalization(y, *[tf.constant(normal(2) ** 2)] * 4, 0.1)
        return tf.reshape(tf.function(tf.nn.silu)(y), [tf.shape(x)[0], -1])[::-1]

    path, rng, refused = (
        save_graph(tmp_path, network, normal(1, 4, 4, 1))[0],
        np.random.default_rng(0),
        0,
    )
    original = np.frombuffer(path.read_bytes(), "uint8")
    for _ in range(1500):
        data = original.copy()
        data[rng.integers(len(data))] ^= 1 << rng.integers(8)
        path.write_bytes(data)
        try:
            port.load(path)
        except port.PortError:
            refused += 1
    assert refused > 500


def test_every_unsupported_node_is_listed(tmp_path):
    def network(x):
        a = tf.linalg.sqrtm(tf.nn.relu(x, name="before"), name="first")
        b = tf.raw_ops.ReluGrad(gradients=a, features=a, name="backward")
        codes = tf.quantization.quantize(
            b, [0.0], [1.0], tf.quint8, "MIN_FIRST", axis=0, name="codes"
        )
        return tf.nn.relu(tf.quantization.dequantize(codes[0], 0.0, 1.0, name="last"), name="after")

    path = save_graph(tmp_path, network, X)[0]
    with pytest.raises(port.UnsupportedError) as caught:
        port.load(path)
    reasons = {problem.node: problem.reason for problem in caught.value.problems}
    assert list(reasons) == ["first", "backward", "codes"]
    assert "no converter" in reasons["first"]
    assert "training-only" in reasons["backward"]
    assert "with an axis" in reasons["codes"]
    assert "outputs=['before:0'" in str(caught.value)
    assert "inputs=['codes:0']" in str(caught.value)
    assert port.inspect(path).unsupported == caught.value.problems
    assert_equal(port.load(path, "last", "after")(X), X.clip(0))


@pytest.mark.parametrize(
    ("node", "message"),
    [
        ('op: "Relu" input: "x" attr { key: "slope" value { f: 2 } }', r"attributes \['slope'\]"),
        ('op: "Relu" input: "x" attr { key: "T" value { type: DT_COMPLEX64 } }', "complex64"),
        ('op: "BiasAdd" input: ["x", "x"] attr { key: "data_format" value { s: "HWNC" } }', "HWNC"),
        ('op: "VariableV2" } node { name: "z" op: "Add" input: ["x", "y"]', "no saved value"),
        ('op: "Relu" input: "x:3"', "corrupt"),
        (
            'op: "LeakyRelu" input: "x" attr { key: "alpha" value {} }',
            "no value",
        ),
        ('op: "Relu" input: "gone"', "truncated or corrupt"),
        ('op: "Relu" input: "z" } node { name: "z" op: "Add" input: ["x", "y"]', "cycle"),
    ],
)
def test_nothing_is_ignored(node, message, tmp_path):
    with pytest.raises(port.PortError, match=message):
        port.load(text_graph(tmp_path, INPUT, f'node {{ name: "y" {node} }}'))


def test_a_tf1_loop_is_control_flow_and_not_a_cycle(tmp_path):
    v1.disable_control_flow_v2()
    try:
        path = save_graph(
            tmp_path, lambda x: tf.while_loop(lambda v: v[0, 0] < 9, lambda v: v + 1, [x]), X
        )[0]
    finally:
        v1.enable_control_flow_v2()
    assert port.load(path)([[6.5, 0.0]]).tolist() == [[9.5, 3.0]]


@pytest.mark.parametrize(
    ("levels", "calls", "message"), [(1, 1, "calls itself"), (500, 1, "nested"), (60, 2, "nodes")]
)
def test_runaway_functions_are_refused(levels, calls, message, tmp_path):
    def function(level):
        callee = "f0" if levels == 1 else f"f{level + 1}" if level + 1 < levels else "Relu"
        body = "".join(
            f'node_def {{ name: "n{i}" op: "{callee}" input: "a" }}' for i in range(calls)
        )
        signature = f'name: "f{level}" input_arg {{ name: "a" }} output_arg {{ name: "b" }}'
        return (
            f'function {{ signature {{ {signature} }} {body} ret {{ key: "b" value: "n0:b:0" }} }}'
        )

    library = f"library {{ {' '.join(map(function, range(levels)))} }}"
    with pytest.raises(port.PortError, match=message):
        port.load(text_graph(tmp_path, INPUT, 'node { name: "y" op: "f0" input: "x" }', library))


@pytest.mark.parametrize(("levels", "name", "inputs"), [(17, "n" * 1000, 1), (10, "n", 5000)])
def test_calls_that_multiply_names_or_inputs_are_refused(levels, name, inputs, tmp_path):
    graph = text_format.Parse(INPUT + 'node { name: "y" op: "f0" input: "x" }', v1.GraphDef())
    for level in range(levels + 1):
        function = graph.library.function.add()
        function.signature.name = f"f{level}"
        function.signature.input_arg.add(name="a")
        function.signature.output_arg.add(name="b")
        if level < levels:
            function.node_def.add(name="first" + name, op=f"f{level + 1}", input=["a"])
            function.node_def.add(name=name, op=f"f{level + 1}", input=[f"first{name}:b:0"])
        else:
            function.node_def.add(name=name, op="AddN", input=["a"] * inputs)
        function.ret["b"] = f"{name}:b:0"
    (tmp_path / "calls.pb").write_bytes(graph.SerializeToString())
    with pytest.raises(port.PortError, match="inlining the graph's calls would add"):
        port.inspect(tmp_path / "calls.pb")


def test_a_node_named_like_a_tensor(tmp_path):
    alias = 'node { name: "w:00" op: "Identity" input: "w" }'
    with pytest.raises(port.PortError, match="'w:00' is repeated or invalid"):
        port.inspect(text_graph(tmp_path, constant("w", [4], [1]), alias))


@pytest.mark.parametrize("values", [[1], [1, 2]])
def test_inspect_fills_no_constant(values, tmp_path):
    product = 'node { name: "y" op: "MatMul" input: ["x", "w"] }'
    path = text_graph(tmp_path, INPUT, constant("w", [20_000, 20_000], values), product)
    with torch.profiler.profile(profile_memory=True) as profile:
        assert port.inspect(path).parameters == {"w": [20_000, 20_000]}
    assert max(event.cpu_memory_usage for event in profile.events()) < 10_000


def test_many_scopes_take_time_in_proportion(tmp_path):
    """Counted in Python calls, which no other load on the machine changes."""

    def calls(count):
        names = [f"layer{i}/bias" for i in range(count)]
        total = f'node {{ name: "y" op: "AddN" input: {["x", *names]} }}'
        path = text_graph(tmp_path, INPUT, total, *(constant(name, [4], [1]) for name in names))
        with cProfile.Profile() as profile:
            model = port.load(path, frozen=[name.replace("/", ".") for name in names])
            assert_equal(written_out(model, tmp_path)(np.zeros(4)), np.full(4, count, "float32"))
        return pstats.Stats(profile).total_calls

    calls(1)
    assert calls(800) < 6 * calls(200)


@pytest.mark.parametrize("op", ["Assert", "CheckNumerics"])
def test_a_checks_text_cannot_control_the_terminal(op, tmp_path):
    def network(x):
        if op == "CheckNumerics":
            return tf.debugging.check_numerics(x / 0, "\x1b[2Jgone\n")
        with tf.control_dependencies([tf.Assert(x[0, 0] > 99, ["\x1b[2Jgone\n"])]):
            return x + 1

    with pytest.raises(ValueError, match="gone") as caught:
        port.load(save_graph(tmp_path, network, X)[0])(X)
    assert str(caught.value).isprintable()


@pytest.mark.parametrize("shape", [[2**20, 2**20], [2**30], [0, 2**62, 2**62], [-1]])
def test_a_huge_constant_is_refused(shape, tmp_path):
    add = 'node { name: "y" op: "Add" input: ["x", "c"] }'
    with pytest.raises(port.PortError, match=r"2 GiB|invalid shape"):
        port.load(text_graph(tmp_path, INPUT, constant("c", shape, [1]), add))


def test_a_long_chain(tmp_path):
    graph = text_format.Parse(INPUT + constant("one", [], [1]), v1.GraphDef())
    for i in range(20_000):
        graph.node.add(name=f"n{i}", op="AddV2", input=[f"n{i - 1}" if i else "x", "one"])
    (tmp_path / "chain.pb").write_bytes(graph.SerializeToString())
    assert port.load(tmp_path / "chain.pb")(0.0) == 20_000


def test_names_and_strings_stay_text(tmp_path):
    code = r"\"\"\"'''\nraise SystemExit#"
    names = [
        code,
        "../../up",
        "class",
        "forward",
        "forward/x",
        "a.b",
        "a_b",
        "__class__",
        "training",
        "input_names",
        "output_names/x",
        "0",
    ]
    nodes = [
        INPUT.replace('"x"', f'"self{code}"'),
        *(constant(n, [4], [i]) for i, n in enumerate(names)),
    ]
    inputs = ", ".join(f'"{name}"' for name in [f"self{code}", *names])
    nodes.append(f'node {{ name: "sum{code}" op: "AddN" input: [{inputs}] }}')
    message = f'attr {{ key: "message" value {{ s: "{code}" }} }}'
    nodes.append(f'node {{ name: "y{code}" op: "CheckNumerics" input: "sum{code}" {message} }}')
    model = port.load(text_graph(tmp_path, *nodes))
    assert len(model.state_dict()) == len(names)
    for form in (model, written_out(model, tmp_path)):
        assert_equal(form(X), X + 66)
    assert {path.name for path in tmp_path.iterdir()} == {"graph.pbtxt", "ported.py", "ported.pt"}


@pytest.mark.parametrize("names", [("input", "input_1"), ("X", "x"), ("argument_1", "argument")])
def test_inputs_with_similar_names_stay_apart(names, tmp_path):
    nodes = [INPUT.replace('"x"', f'"{name}"') for name in names]
    path = text_graph(tmp_path, *nodes, f'node {{ name: "y" op: "Sub" input: {list(names)} }}')
    for form in (port.load(path), written_out(port.load(path), tmp_path)):
        assert form(5.0, 2.0) == form(**dict(zip(names, (5.0, 2.0), strict=True))) == 3


def test_keys_do_not_follow_torch(tmp_path, monkeypatch):
    monkeypatch.setattr(torch.fx.GraphModule, "kernel", None, raising=False)
    names = ["a/kernel", "a/graph", "a/input_names", "to_folder", "input_names"]
    total = f'node {{ name: "y" op: "AddN" input: {["x", *names]} }}'
    model = port.load(text_graph(tmp_path, INPUT, total, *(constant(n, [4], [1]) for n in names)))
    keys = {"a.kernel", "a.graph_", "a.input_names", "to_folder_", "input_names_"}
    assert (set(model.state_dict()), model.input_names) == (keys, ["x"])
