"""Keras files that are damaged, or that ask for what must not be done."""

import base64
import marshal
import subprocess
import sys
import zipfile
from pathlib import Path

import h5py
import numpy as np
import pytest
from keras_files import FORMATS, edit_config, sample, save, sequential, write_h5
from test_port_keras_layers import FAMILIES, build
from test_port_keras_models import nested

from torch_tfops import port
from torch_tfops.port.readers.keras import hdf5_worker

KERNEL = "model_weights/d/d/kernel:0"


@pytest.fixture
def path(tmp_path):
    weights = {"d": {"d/kernel:0": sample(3, 2), "d/bias:0": sample(2)}}
    config = sequential((3,), ("Dense", {"name": "d", "units": 2}))
    return write_h5(tmp_path / "model.h5", config, weights)


def link(file, other):
    file[KERNEL] = h5py.ExternalLink(str(other), "kernel")


def external(file, other):
    file.create_dataset(KERNEL, (3, 2), "f4", external=[(str(other), 0, 24)])


def virtual(file, other):
    layout = h5py.VirtualLayout((3, 2), "f4")
    layout[:] = h5py.VirtualSource(str(other), "kernel", (3, 2))
    file.create_virtual_dataset(KERNEL, layout)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (link, "an external link"),
        (external, "external storage"),
        (virtual, "external storage"),
        (lambda file, _: file.update({KERNEL: h5py.SoftLink(f"/{KERNEL}")}), "a soft link"),
        (lambda file, _: file.create_dataset(KERNEL, (2**20, 2**20), "f4", compression=1), "limit"),
        (lambda file, _: file.create_dataset(KERNEL, (3, 2), "f4"), "its data is missing"),
        (
            lambda file, _: file.update({KERNEL: sample(4, 2)}),
            r"the shape \[4, 2\], where \[3, 2\]",
        ),
        (lambda file, _: file.update({KERNEL: np.ones((3, 2), "int8")}), "quantized"),
        (lambda file, _: None, "'d/kernel:0' of 'd' is missing"),
        (lambda file, _: file.attrs.update(model_config='{"class_name'), "JSON .* is truncated"),
        (lambda file, _: file.attrs.update(model_config="[" * 10**5), "JSON .* is truncated"),
    ],
)
def test_bad_contents_are_named(change, message, path):
    with h5py.File(other := path.with_name("other.h5"), "w") as file:
        file["kernel"] = sample(3, 2)
    with h5py.File(path, "r+") as file:
        del file[KERNEL]
        change(file, other)
    with pytest.raises(port.PortError, match=message):
        port.load(path)


def test_other_files_are_named(path):
    (cut := path.with_name("cut.h5")).write_bytes(path.read_bytes()[:3000])
    with pytest.raises(port.PortError, match=r"cut\.h5 is truncated or corrupt"):
        port.load(cut)
    with h5py.File(cut, "w") as file:
        file["temperatures"] = sample(4)
    with pytest.raises(port.PortError, match="holds no Keras model"):
        port.load(cut)
    edit_config(path, lambda config: config.update(class_name="Mine", config={}))
    with pytest.raises(port.PortError, match=r"class 'Mine', whose code .*model\.export"):
        port.load(path)


def test_a_keras_file_that_swells_is_not_unpacked(tmp_path, monkeypatch):
    monkeypatch.setattr("torch_tfops.port.readers.archives.SPARE_BYTES", 2**20)
    with zipfile.ZipFile(path := tmp_path / "model.keras", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("config.json", b" " * 2**22)
    with pytest.raises(port.PortError, match="unpacks to over 16 times its size"):
        port.load(path)


def test_a_reader_that_spins_or_crashes_gives_an_error(path, monkeypatch):
    script = path.with_name("worker.py")
    limits = f"import runpy; runpy.run_path({hdf5_worker.__file__!r})['_allow_time']()\n"
    monkeypatch.setattr(hdf5_worker, "__file__", str(script))
    for fault in ("while True: pass", "import os; os.kill(os.getpid(), 9)"):
        script.write_text(limits + fault)
        with pytest.raises(port.PortError, match="crashed on it, or did not come to an end"):
            port.load(path)


def test_a_lambdas_bytecode_is_never_run(path):
    marker = path.with_name("ran")
    code = marshal.dumps(compile(f"open({str(marker)!r}, 'w')", "", "exec"))
    entries = {"name": "evil", "function": [base64.b64encode(code).decode(), None, None]}
    layer = {"class_name": "Lambda", "config": entries | {"function_type": "lambda"}}
    edit_config(path, lambda config: config["config"].append(layer))
    assert [problem.node for problem in port.inspect(path).unsupported] == ["evil"]
    with pytest.raises(port.PortError, match="would run or need the code"):
        port.compare(path, {"d_input": sample(1, 3)}, "d")
    assert port.load(path, custom_layers={"Lambda": abs})(sample(1, 3)).min() >= 0
    assert not marker.exists()


def functional(layers, output):
    start = {"name": "x", "class_name": "InputLayer", "config": {}, "inbound_nodes": []}
    ends = {"input_layers": [["x", 0, 0]], "output_layers": [output]}
    return {"class_name": "Model", "config": {"layers": [start, *layers]} | ends}


def test_cycles_and_runaway_nesting_are_refused(path):
    layer = {"class_name": "Activation", "config": {"activation": "relu"}}
    cycle = functional([layer | {"name": "a", "inbound_nodes": [[["a", 0, 0]]]}], ["a", 0, 0])
    with pytest.raises(port.PortError, match="a cycle through 'a'"):
        port.load(write_h5(path, cycle, {"x": {}}))
    for _ in range(10):
        nodes = [[["x", 0, 0]], *([["a", index, 0]] for index in range(9))]
        layer = functional([layer | {"name": "a", "inbound_nodes": nodes}], ["a", 9, 0])
    with pytest.raises(port.PortError, match="calls its layers over 100,000 times"):
        port.load(write_h5(path, layer, {"x": {}}))


def fuzz(paths, configs, byte_changes):
    script = Path(__file__).with_name("keras_fuzz.py")
    command = [sys.executable, script, str(configs), str(byte_changes), "0", *paths]
    result = subprocess.run(command, capture_output=True, text=True, timeout=1800)
    assert result.returncode == 0, result.stderr[-3000:]
    assert result.stdout.count(f" of {configs + byte_changes} load") == len(paths)


def test_damage_gives_an_error_or_a_model(tmp_path):
    fuzz([save(nested(FORMATS[format]), tmp_path, format) for format in ("3.keras", "2.h5")], 40, 4)


@pytest.mark.long
@pytest.mark.parametrize("family", FAMILIES)
def test_damage_to_every_layer(family, tmp_path):
    formats = ("3.keras", "2.h5")
    fuzz([save(build(family, FORMATS[format])[0], tmp_path, format) for format in formats], 100, 10)
