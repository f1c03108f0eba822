"""Checkpoints, MetaGraphDefs, folders of versions and archives."""

import gc
import gzip
import io
import shutil
import tarfile
import tempfile
import zipfile
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
import torch
from graphs import normal, v1

from torch_tfops import port
from torch_tfops.port.readers import archives

X, KERNEL = normal(3, 4), normal(4, 2)


def dense(x, partitioner=None):
    def start(shape, dtype, partition_info=None):
        return KERNEL[partition_info.var_offset[0] if partition_info else 0 :][: shape[0]]

    kernel = v1.get_variable(
        "fc/kernel", [4, 2], None, start, partitioner=partitioner, use_resource=False
    )
    gain = v1.get_variable("gain", initializer=1.0, trainable=False, use_resource=False)
    return tf.multiply(x @ kernel, gain, "y")


def regression():
    data = v1.data.Dataset.from_tensor_slices((X, normal(3, 2))).batch(3)
    x, labels = v1.data.make_one_shot_iterator(data).get_next()
    y = dense(x)
    tf.transpose(y, name="other_layout")
    v1.assign_add(v1.get_variable("seen", initializer=0.0, trainable=False), tf.reduce_sum(y))
    v1.summary.scalar("error", tf.reduce_max(tf.abs(y - labels)))
    return tf.reduce_mean((y - labels) ** 2)


def save(folder, build=regression, steps=(None,), **options):
    """The gain of each checkpoint is its step."""
    with tf.Graph().as_default(), v1.Session() as session:
        if (loss := build()) is not None:
            v1.train.AdamOptimizer().minimize(loss)
        saver = v1.train.Saver(**options)
        session.run(v1.global_variables_initializer())
        for step in steps:
            next(v for v in v1.global_variables() if v.op.name == "gain").load(step or 1, session)
            saver.save(session, str(folder / "model.ckpt"), step)
    return folder


def assert_gain(path, gain, **arguments):
    torch.testing.assert_close(port.load(path, **arguments)(X), torch.tensor(X @ KERNEL * gain))


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    """The checkpoints of steps 10, 9 and, as the last one saved, 2."""
    return save(tmp_path_factory.mktemp("run"), steps=(10, 9, 2))


@pytest.fixture
def run(original, tmp_path):
    return shutil.copytree(original, tmp_path / "run")


@pytest.mark.parametrize("suffix", ["", ".meta", ".index", ".data-00000-of-00001"])
def test_any_file_names_a_checkpoint(suffix, original):
    assert_gain(original / f"model.ckpt-9{suffix}", 9)


def test_training_and_the_pipeline_are_left_out(original):
    model = port.load(original)
    assert (model.input_names, model.output_names) == (["IteratorGetNext"], ["y"])
    assert list(dict(model.named_parameters())) == ["fc.kernel"]
    assert set(model.state_dict()) == {"fc.kernel", "gain"}
    inputs = port.inspect(original, outputs="Mean").inputs
    assert inputs == [
        ("IteratorGetNext", "float", [-1, 4]),
        ("IteratorGetNext:1", "float", [-1, 2]),
    ]
    values = {"IteratorGetNext:0": X, "IteratorGetNext:1": normal(3, 2)}
    assert port.compare(original, values, "Mean").output_errors["Mean"] < 1e-6


def test_a_folder_gives_the_stated_checkpoint_or_else_the_last(run):
    assert_gain(run, 2)
    assert_gain(run / "checkpoint", 2)
    (run / "checkpoint").write_text(r'model_checkpoint_path: "C:\\gone\\model.ckpt-9"')
    assert_gain(run, 9)
    (run / "checkpoint").write_text('model_checkpoint_path: "model.ckpt-77"')
    assert_gain(run, 10)
    (run / "model.ckpt-10.meta").unlink()
    assert_gain(run, 10)
    shutil.copy(run / "model.ckpt-9.index", run / "best.index")
    with pytest.raises(port.PortError, match=r"several checkpoints.*best.*ckpt-10"):
        port.load(run)


@pytest.mark.parametrize("suffix", ["meta", "index", "data-00000-of-00001"])
@pytest.mark.parametrize("is_missing", [False, True])
def test_a_damaged_checkpoint(suffix, is_missing, run):
    for path in run.glob(f"*.{suffix}"):
        path.unlink() if is_missing else path.write_bytes(path.read_bytes()[:9])
    with pytest.raises(port.PortError, match=f"model.ckpt-9.{suffix}"):
        port.load(run / "model.ckpt-9")


def test_a_tf2_checkpoint_has_no_graph(tmp_path):
    prefix = tf.train.Checkpoint(weight=tf.Variable(1.0)).save(tmp_path / "model")
    for path in (prefix, f"{prefix}.index", tmp_path):
        with pytest.raises(
            port.PortError, match="TF2 checkpoint, which holds weights and no graph"
        ):
            port.load(path)


@pytest.mark.parametrize("version", [1, 2])
def test_both_formats_with_partitions(version, tmp_path):
    def build():
        dense(v1.placeholder(tf.float32, name="x"), v1.fixed_size_partitioner(3))

    save(tmp_path, build, [5], write_version=version)
    for path in (tmp_path, tmp_path / "model.ckpt-5", tmp_path / "model.ckpt-5.meta"):
        assert_gain(path, 5)
    assert port.compare(tmp_path, {"x": X}).output_errors["y"] < 1e-6


def test_a_damaged_single_file(tmp_path):
    path = save(tmp_path, write_version=1) / "model.ckpt"
    path.write_bytes(path.read_bytes()[:-60])
    for given in (path, f"{path}.meta"):
        with pytest.raises(port.PortError, match=r"model\.ckpt is (truncated|.* damaged)"):
            port.load(given)


@pytest.mark.parametrize("as_text", [False, True])
def test_meta_graphs(as_text, run, tmp_path):
    with tf.Graph().as_default():
        tf.matmul(v1.placeholder(tf.float32), KERNEL)
        info = v1.MetaGraphDef.MetaInfoDef(meta_graph_version="1")
        v1.train.export_meta_graph(str(tmp_path / "frozen"), info, as_text=as_text)
        assert_gain(tmp_path / "frozen", 1)
    with tf.Graph().as_default():
        dense(v1.placeholder(tf.float32))
        v1.train.export_meta_graph(str(run / "inference.meta"), as_text=as_text)
    for path in run.glob("model.*.meta"):
        path.unlink()
    assert_gain(run / "inference.meta", 2)


def classifier(loss, source=lambda: (v1.placeholder(tf.float32), v1.placeholder(tf.float32))):
    def build():
        x, labels = source()
        y = dense(x)
        tf.reduce_mean(tf.cast(tf.equal(tf.argmax(y, 1), tf.argmax(labels, 1)), tf.float32))
        return loss(y, labels) + tf.nn.l2_loss(v1.trainable_variables()[0])

    return build


def entropy(y, labels):
    return tf.reduce_mean(tf.nn.softmax_cross_entropy_with_logits(labels, y))


def by_hand(y, labels):
    return -tf.reduce_sum(labels * tf.math.log(tf.clip_by_value(tf.nn.softmax(y), 1e-9, 1)))


def test_the_obvious_output_is_taken(tmp_path):
    assert port.load(save(tmp_path, classifier(entropy))).output_names == ["y"]


@pytest.mark.parametrize(
    ("build", "likely"),
    [
        (classifier(lambda y, labels: (tf.nn.softmax(y), entropy(y, labels))[1]), "'Softmax', 'y'"),
        (classifier(lambda y, labels: entropy(y, labels) + entropy(y * 2, labels)), "'y', 'mul'"),
        (lambda: tf.reduce_sum((dense(x := v1.placeholder(tf.float32)) - x[:, :2]) ** 2), "'y'"),
    ],
)
def test_unclear_outputs_are_listed(build, likely, tmp_path):
    with pytest.raises(port.PortError, match=rf"best first, are \[{likely}"):
        port.load(save(tmp_path, build))
    assert_gain(tmp_path, 1, outputs="y")


def test_a_loss_by_hand_is_no_output(tmp_path):
    assert port.load(save(tmp_path, classifier(by_hand))).output_names == ["Softmax"]


def test_a_queue_is_an_input(tmp_path):
    def source():
        queue = tf.queue.FIFOQueue(9, [tf.int32, tf.float32, tf.float32], [[], [4], [2]])
        return queue.dequeue_many(3, name="batch")[1:]

    assert port.inspect(save(tmp_path, classifier(entropy, source))).inputs == [
        ("batch:1", "float", [-1, 4])
    ]
    assert_gain(tmp_path, 1)


@pytest.fixture(scope="module")
def parts(tmp_path_factory, original):
    """Models whose gains tell them apart."""
    folder = tmp_path_factory.mktemp("parts")
    for gain in (9, 11):
        with tf.Graph().as_default() as graph, v1.Session() as session:
            dense(v1.placeholder(tf.float32))
            session.run(v1.global_variables_initializer())
            v1.global_variables()[-1].load(gain, session)
            builder = v1.saved_model.Builder(str(folder / "versions" / str(gain)))
            builder.add_meta_graph_and_variables(session, ["serve"])
            builder.save()
            (folder / "graph.pbtxt").write_text(str(graph.as_graph_def()))
    with tf.Graph().as_default() as graph:
        tf.matmul(v1.placeholder(tf.float32), KERNEL * 7)
    (folder / "frozen.pb").write_bytes(graph.as_graph_def().SerializeToString())
    (folder / "labels.pbtxt").write_text("item { id: 1 }")
    (folder / "versions" / "12").mkdir()
    shutil.copytree(original, folder / "run")
    return folder


def test_the_newest_version_is_taken(parts):
    assert_gain(parts / "versions", 11)
    assert_gain(parts / "versions/9/variables/variables.index", 9)


@pytest.fixture
def temporary(tmp_path, monkeypatch):
    (tmp_path / "temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "temporary"))
    return tmp_path / "temporary"


def pack(folder, parts, layout, format="zip"):
    for name, part in layout.items():
        (target := folder / "contents" / name).parent.mkdir(parents=True, exist_ok=True)
        (shutil.copytree if (parts / part).is_dir() else shutil.copy)(parts / part, target)
    return Path(shutil.make_archive(folder / "model", format, folder / "contents"))


@pytest.mark.parametrize("format", ["zip", "tar", "gztar", "bztar", "xztar"])
def test_each_format_and_its_damage(format, parts, tmp_path, temporary):
    path = pack(tmp_path, parts, {"": "versions/9"}, format).rename(tmp_path / "download")
    assert_gain(path, 9)
    data = path.read_bytes()
    path.write_bytes(data[: len(data.rstrip(b"\0")) * 2 // 3])
    with pytest.raises(port.PortError, match="download is truncated or corrupt"):
        port.load(path)
    gc.collect()
    assert not list(temporary.iterdir())


@pytest.mark.parametrize(
    ("layout", "gain"),
    [
        ({"a/b": "versions"}, 11),
        ({"zoo": "run", "zoo/saved_model": "versions/9", "zoo/frozen.pb": "frozen.pb"}, 9),
        (
            {
                "a": "run",
                "a/x.pb": "frozen.pb",
                "__MACOSX/a/x.pb": "frozen.pb",
                "._x.pb": "frozen.pb",
            },
            7,
        ),
        ({"a": "run", "a/graph.pbtxt": "graph.pbtxt", "labels.pbtxt": "labels.pbtxt"}, 2),
    ],
)
def test_which_model_of_an_archive_loads(layout, gain, parts, tmp_path):
    assert_gain(pack(tmp_path, parts, layout), gain)


def test_tensorflow_reads_the_variables_of_an_archive(parts, tmp_path):
    path = pack(tmp_path, parts, {"a": "run"})
    assert port.compare(path, {"IteratorGetNext": X}).output_errors["y"] < 1e-6


def test_a_compressed_graph(parts, tmp_path):
    (tmp_path / "frozen.pb.gz").write_bytes(gzip.compress((parts / "frozen.pb").read_bytes()))
    assert_gain(tmp_path / "frozen.pb.gz", 7)


@pytest.mark.parametrize(
    ("layout", "message"),
    [
        ({"a.pb": "frozen.pb", "b/c.pb": "frozen.pb"}, r"several models.*\['a.pb', 'b/c.pb'\]"),
        ({"a": "labels.pbtxt", "b": "labels.pbtxt"}, r"holds no SavedModel.*\['a', 'b'\]"),
        ({"config.json": "labels.pbtxt", "model.weights.h5": "labels.pbtxt"}, "the JSON in"),
        (
            {"a.tflite": "labels.pbtxt", "b": "labels.pbtxt"},
            r"model.zip/a.tflite is named like a TensorFlow L",
        ),
        ({"a": "run", "frozen.pb": "labels.pbtxt"}, "model.zip/frozen.pb is truncated"),
    ],
)
def test_an_archive_without_one_model(layout, message, parts, tmp_path, temporary):
    with pytest.raises(port.PortError, match=message):
        port.load(pack(tmp_path, parts, layout))
    assert not list(temporary.iterdir())


def tar_of(path, *members):
    with tarfile.open(path, "w:gz") as tar:
        for name, data, fields in members:
            member = tarfile.TarInfo(name)
            for field, value in {"size": len(data), **fields}.items():
                setattr(member, field, value)
            tar.addfile(member, io.BytesIO(data))
    return path


@pytest.mark.parametrize("name", ["../../outside", "a\\..\\..\\..\\outside", "{}/outside"])
def test_no_path_leads_outside(name, tmp_path, temporary):
    name = name.format(temporary)
    with zipfile.ZipFile(tmp_path / "model.zip", "w") as file:
        file.writestr(name, "text")
    for path in (tmp_path / "model.zip", tar_of(tmp_path / "model.tgz", (name, b"text", {}))):
        with pytest.raises(port.PortError, match="leads outside"):
            port.load(path)
    assert not list(temporary.iterdir())


def test_links_and_devices_are_left_out(tmp_path):
    (outside := tmp_path / "outside").mkdir()
    path = tar_of(
        tmp_path / "model.tgz",
        ("link", b"", {"type": tarfile.SYMTYPE, "linkname": str(outside)}),
        ("link/file", b"text", {}),
        ("hard", b"", {"type": tarfile.LNKTYPE, "linkname": "link/file"}),
        ("pipe", b"", {"type": tarfile.FIFOTYPE}),
    )
    assert archives.unpack(path, tmp_path / "inside") == [tmp_path / "inside/link/file"]
    assert not list(outside.iterdir())


def test_the_limits(tmp_path, monkeypatch):
    monkeypatch.setattr(archives, "MAX_UNPACKED_BYTES", 3 * 2**20)
    monkeypatch.setattr(archives, "MAX_MEMBERS", 5)
    zeros = np.zeros(2**21, "uint8").tobytes()
    (tmp_path / "graph.gz").write_bytes(gzip.compress(zeros * 2))
    for path, message in [
        (tmp_path / "graph.gz", "unpacks to more than"),
        (tar_of(tmp_path / "a.tgz", ("a", zeros, {}), ("b", zeros, {})), "unpacks to more than"),
        (tar_of(tmp_path / "b.tgz", *[("a", b"", {})] * 6), "over 5 members"),
        (tar_of(tmp_path / "c.tgz", ("a" * 2**21, b"", {})), "1 MiB of headers"),
    ]:
        with pytest.raises(port.PortError, match=message):
            port.load(path)


@pytest.mark.parametrize("format", ["zip", "gztar"])
def test_random_damage_gives_the_model_or_a_port_error(format, parts, tmp_path):
    path, rng = pack(tmp_path, parts, {"": "versions/9"}, format), np.random.default_rng(0)
    original, refused = np.frombuffer(path.read_bytes(), "uint8"), 0
    for _ in range(100):
        data = original.copy()
        data[rng.integers(len(data))] ^= 1 << rng.integers(8)
        path.write_bytes(data)
        try:
            assert_gain(path, 9)
        except port.PortError:
            refused += 1
    assert refused > 50
