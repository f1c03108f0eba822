"""A SavedModel's variables get the values that TensorFlow's own loader gives them."""

import struct

import cramjam
import numpy as np
import pytest
import tensorflow as tf
import torch
from graphs import normal, v1
from tensorflow.core.protobuf import saved_model_pb2

from torch_tfops import port
from torch_tfops.port.readers import checkpoint, saved_model

X = normal(3, 4)
both_kinds = pytest.mark.parametrize("use_resource", [False, True], ids=["ref", "resource"])


def save(folder, build, use_resource=False, as_text=False):
    """``build`` takes x and a weight, and gives y and the options for TensorFlow's builder."""
    with tf.Graph().as_default(), v1.Session() as session:
        x = v1.placeholder(tf.float32, [None, 4], "x")
        w = v1.get_variable("w", initializer=normal(4), use_resource=use_resource)
        y, options = build(x, w)
        session.run(v1.global_variables_initializer())
        session.run(w.assign(normal(4, seed=1)))
        inputs = options.pop("inputs", {"x": x})
        signature = v1.saved_model.predict_signature_def(inputs, {"y": tf.identity(y, "y")})
        options.setdefault("signature_def_map", {"serving_default": signature})
        builder = v1.saved_model.Builder(str(folder / "model"))
        builder.add_meta_graph_and_variables(session, ["serve"], **options)
        builder.save(as_text)
    return folder / "model"


def assert_as_in_tensorflow(folder, input="x"):
    with tf.Graph().as_default(), v1.Session() as session:
        v1.saved_model.load(session, ["serve"], str(folder))
        expected = session.run("y:0", {f"{input}:0": X})
    model = port.load(folder)
    torch.testing.assert_close(model(X), torch.tensor(expected))
    comparison = port.compare(folder, {model.input_names[0]: X})
    assert comparison.first_difference is None
    assert set(port.inspect(folder).parameters) == set(dict(model.named_parameters()))
    return model


def edit(folder, change):
    saved = saved_model_pb2.SavedModel.FromString((folder / "saved_model.pb").read_bytes())
    change(saved.meta_graphs[0])
    (folder / "saved_model.pb").write_bytes(saved.SerializeToString())


def with_averages(restores_averages):
    def build(x, w):
        v1.get_variable("average", initializer=normal(4, seed=2))
        plain, averaged, _ = (v1.train.Saver(names) for names in (None, *[{"average": w}] * 2))
        return x * w, {"saver": averaged if restores_averages else plain}

    return build


@both_kinds
@pytest.mark.parametrize("restores_averages", [False, True])
def test_only_the_models_own_saver_counts(restores_averages, use_resource, tmp_path):
    assert_as_in_tensorflow(save(tmp_path, with_averages(restores_averages), use_resource))


def several_assignments(x, w):
    local = v1.get_local_variable("local", initializer=normal(4, seed=2))
    with tf.control_dependencies([local.initializer]):
        main_op = tf.group(w.assign(normal(4, seed=3)))
    return x * w + local, {"main_op": main_op}


def with_a_table(x, w):
    tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(["a"], [1]), 0)
    return x * w, {"main_op": tf.group(v1.tables_initializer(), w.assign(w * 3))}


INIT_OPS = {
    "constant": lambda x, w: (x * w, {"main_op": tf.group(w.assign(tf.ones(4)))}),
    "from itself": lambda x, w: (x * w, {"main_op": tf.group(w.assign(w * w))}),
    "added": lambda x, w: (x * w, {"main_op": tf.group(w.assign_add(tf.ones(4)))}),
    "subtracted": lambda x, w: (x * w, {"legacy_init_op": tf.group(w.assign_sub(tf.ones(4)))}),
    "several": several_assignments,
    "beside a table": with_a_table,
}


@both_kinds
@pytest.mark.parametrize("name", INIT_OPS)
def test_the_init_op_is_run(name, use_resource, tmp_path):
    model = assert_as_in_tensorflow(save(tmp_path, INIT_OPS[name], use_resource))
    assert list(dict(model.named_parameters())) == ["w"]


@both_kinds
@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda w: w.assign(tf.random.normal([4])), "RandomStandardNormal"),
        (lambda w: v1.scatter_update(w, [0], [9.0]), "changes it with .*ScatterUpdate"),
        (lambda w: [w.assign(w * 2), w.assign_add(tf.ones(4))], "more than once"),
    ],
)
def test_an_init_op_that_cannot_be_run_is_refused(change, message, use_resource, tmp_path):
    folder = save(tmp_path, lambda x, w: (x * w, {"main_op": tf.group(change(w))}), use_resource)
    with pytest.raises(port.UnsupportedError, match=message):
        port.load(folder)


@both_kinds
@pytest.mark.parametrize("wrap", [lambda a: a, tf.identity, lambda a: tf.reduce_sum(a) + 1])
def test_an_assignment_that_is_waited_for_runs(wrap, use_resource, tmp_path):
    def build(x, w):
        with tf.control_dependencies([wrap(w.assign_add(tf.ones(4)))]):
            return x * tf.identity(w), {}

    model = port.load(folder := save(tmp_path, build, use_resource))
    with tf.Graph().as_default(), v1.Session() as session:
        v1.saved_model.load(session, ["serve"], str(folder))
        for _ in range(2):
            torch.testing.assert_close(model(X), torch.tensor(session.run("y:0", {"x:0": X})))


def test_compare_does_not_rely_on_our_reading_of_the_weights(tmp_path, monkeypatch):
    averaged = save(tmp_path / "averaged", with_averages(False))
    doubled = save(tmp_path / "doubled", INIT_OPS["from itself"])
    monkeypatch.setattr(saved_model, "init_op", lambda meta: None)
    assert port.compare(doubled, {"x": X}).first_difference.node == "w"
    monkeypatch.setattr(
        saved_model, "_run_for", lambda graph, node: [*graph.ops.values()] if node else []
    )
    assert port.compare(averaged, {"x": X}).first_difference.node == "w"


def test_compare_runs_no_init_op_that_writes_files(tmp_path):
    def build(x, w):
        return x * w, {"main_op": tf.io.write_file(str(tmp_path / "written"), "text")}

    assert port.compare(save(tmp_path, build), {"x": X}).first_difference is None
    assert not (tmp_path / "written").exists()


@both_kinds
def test_without_a_saver(use_resource, tmp_path):
    def build(x, w):
        parts = v1.fixed_size_partitioner(2)
        return x * w @ v1.get_variable("kernel", [4, 2], partitioner=parts), {}

    folder = save(tmp_path, build, use_resource)

    def remove_saver(meta):
        meta.ClearField("saver_def")
        kept = [node for node in meta.graph_def.node if not node.name.startswith("save")]
        del meta.graph_def.node[:]
        meta.graph_def.node.extend(kept)

    edit(folder, remove_saver)
    assert len(list(assert_as_in_tensorflow(folder).parameters())) == 3


def test_a_signature_whose_input_is_no_placeholder(tmp_path):
    def build(x, w):
        text = v1.placeholder(tf.string, [None, 4])
        numbers = tf.identity(tf.strings.to_number(text), "numbers")
        return numbers * w, {"inputs": {"values": numbers}}

    assert assert_as_in_tensorflow(save(tmp_path, build), "numbers").input_names == ["values"]


def test_a_tf1_model_without_signatures(tmp_path):
    folder = save(tmp_path, lambda x, w: (x * w, {"signature_def_map": None}))
    model = assert_as_in_tensorflow(folder)
    assert (model.input_names, model.output_names) == (["x"], ["y"])


def test_a_tf2_model_without_signatures(tmp_path):
    module, table = tf.Module(), tf.constant(normal(200, 4))
    module.w = tf.Variable(normal(4), name="w")
    module.__call__ = tf.function(lambda x, training=False: x * module.w + float(training))
    module.both = tf.function(lambda x: {"sum": x + table[:3], "difference": x - module.w})
    for training in (True, False):
        module.__call__(tf.constant(X), training)
    expected = module.both(tf.constant(X))
    tf.saved_model.save(module, tmp_path, signatures={})

    assert port.inspect(tmp_path).signatures == ["both", "serving_default"]
    torch.testing.assert_close(port.load(tmp_path)(x=X), torch.tensor(X * normal(4)))
    both = port.load(tmp_path, signature="both")
    for name, result in zip(both.output_names, both(X), strict=True):
        torch.testing.assert_close(result, torch.tensor(expected[name].numpy()))
    assert port.compare(tmp_path, {"x": X}).first_difference is None


def test_text_with_an_expanded_asset(tmp_path):
    folder = save(tmp_path, lambda x, w: (x * w, {}), as_text=True)
    asset = '[type.googleapis.com/tensorflow.AssetFileDef] { filename: "words.txt" }'
    collection = f'collection_def {{ key: "notes" value {{ any_list {{ value {{ {asset} }} }} }} }}'
    text = (folder / "saved_model.pbtxt").read_text()
    text = text.replace("meta_graphs {", f"meta_graphs {{ {collection}")
    (folder / "saved_model.pbtxt").write_text(text)
    torch.testing.assert_close(port.load(folder)(X), torch.tensor(X * normal(4, seed=1)))


def compress(index):
    """Rewrites a table of one block with snappy, as old TensorFlows did."""

    def varints(*numbers):
        groups = ([n >> s & 127 for s in range(0, max(n.bit_length(), 1), 7)] for n in numbers)
        return b"".join(bytes([*(g | 128 for g in group[:-1]), group[-1]]) for group in groups)

    def add(block):
        packed = bytes(cramjam.snappy.compress_raw(block)) + b"\1"
        handle = varints(len(written), len(packed) - 1)
        written.extend(packed + struct.pack("<I", checkpoint._checksum(packed)))
        return handle

    table, written, restarts = index.read_bytes(), bytearray(), struct.pack("<II", 0, 1)
    _, _, *place, _ = checkpoint._varints(table, len(table) - 48, 4)
    ((key, handle),) = checkpoint._block(table, *place)
    offset, size, _ = checkpoint._varints(handle, 0, 2)
    handle = add(table[offset : offset + size])
    footer = add(restarts) + add(varints(0, len(key), len(handle)) + key + handle + restarts)
    index.write_bytes(written + footer.ljust(40, b"\0") + table[-8:])


def test_a_compressed_index(tmp_path):
    folder = save(tmp_path, with_averages(False))
    compress(folder / "variables" / "variables.index")
    assert_as_in_tensorflow(folder)


def test_compare_says_when_a_nan_is_tensorflows(tmp_path):
    folder = save(tmp_path, lambda x, w: (tf.sqrt(x, "root") * w, {}))
    assert "TensorFlow itself gives NaN, first at root" in str(port.compare(folder, {"x": X}))
    assert "NaN" not in str(port.compare(folder, {"x": np.abs(X)}))


def test_a_hub_modules_default_signature(tmp_path):
    def build(x, w):
        outputs = {"default": x * w, "other": x + w}
        define = v1.saved_model.predict_signature_def
        signatures = {name: define({"x": x}, {"y": y}) for name, y in outputs.items()}
        return x * w, {"signature_def_map": signatures}

    assert_as_in_tensorflow(save(tmp_path, build))


def test_an_init_op_cannot_fill_the_memory(tmp_path):
    def build(x, w):
        huge = v1.get_local_variable("huge", [2**20, 2**20], initializer=tf.zeros_initializer())
        return x * huge[0, :4], {"main_op": tf.group(huge.initializer)}

    with pytest.raises(port.PortError, match="past 2 GiB"):
        port.load(save(tmp_path, build))
