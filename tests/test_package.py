"""The package as a whole: importing it, its docs and its examples."""

import doctest
import importlib
import inspect
import os
import pkgutil
import re
import shutil
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest
import tensorflow as tf
import torch

import torch_tfops as tfops
from torch_tfops.port.converters.sizes import CONVERTERS

ROOT = Path(__file__).parents[1]
MODULES = [module.name for module in pkgutil.walk_packages(tfops.__path__, "torch_tfops.")]


def python(*arguments, cwd, **environment):
    command, env = [sys.executable, *arguments], os.environ | environment
    return subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True)


def test_importing_leaves_out_the_compiler(tmp_path):
    code = "import sys, torch_tfops; print(*sys.modules)"
    imported = python("-c", code, cwd=tmp_path).stdout.split()
    assert "torch_tfops" in imported
    assert not {"torch._dynamo", "torch.onnx", "sympy", "tensorflow"} & set(imported)


@pytest.mark.parametrize(
    ("library", "reason"), [(None, "was not built"), (b"junk", "does not load")]
)
def test_a_library_that_does_not_load_says_why(library, reason, tmp_path):
    copy = tmp_path / "copied"
    shutil.copytree(tfops.__path__[0], copy, ignore=shutil.ignore_patterns("*.so"))
    if library:
        (copy / "_cpu.so").write_bytes(library)
    assert re.search(f"ImportError: .*{reason}", python("-c", "import copied", cwd=tmp_path).stderr)


def test_the_environment_can_force_an_instruction_set(tmp_path):
    code = "import torch_tfops; print(torch_tfops.backend_info().instruction_set)"
    assert python("-c", code, cwd=tmp_path, TORCH_TFOPS_ISA="Baseline").stdout == "baseline\n"
    with pytest.raises(ValueError, match="must be one of 'baseline'"):
        tfops.set_instruction_set("mmx")


def test_docstring_examples():
    modules = [importlib.import_module(n) for n in MODULES if not n.endswith(("_cpu", "_cuda"))]
    results = [
        doctest.testmod(m, optionflags=doctest.ELLIPSIS, extraglobs={"torch": torch})
        for m in modules
    ]
    assert sum(result.attempted for result in results) > 0
    assert sum(result.failed for result in results) == 0


@pytest.mark.parametrize("page", ["README.md", "docs/api.md", "docs/porting.md"])
def test_examples_in_the_docs_run(page, tmp_path, monkeypatch):
    with tf.Graph().as_default() as graph:
        x = tf.compat.v1.placeholder(tf.float32, [None, None, None, 3], "image")
        x = tf.nn.conv2d(x, tf.constant(0.1, shape=[3, 3, 3, 4], name="conv1/kernel"), 2, "SAME")
        tf.reduce_mean(tf.nn.relu(x, name="features"), [1, 2])
    (tmp_path / "model.pb").write_bytes(graph.as_graph_def().SerializeToString())
    monkeypatch.chdir(tmp_path)
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    assert blocks
    with mock.patch.dict(CONVERTERS):
        exec("\n".join(blocks), {})


def test_the_reference_has_every_signature():
    pages = "".join((ROOT / "docs" / page).read_text() for page in ("api.md", "porting.md"))
    reference = re.sub(r"\s+", "", pages).replace('"', "'")
    for module in (tfops, tfops.nn, tfops.port):
        for name in module.__all__:
            member = getattr(module, name)
            if inspect.isfunction(member) and member.__name__ != name:
                assert f"`{name}`" in reference
            elif re.fullmatch("Conv[13]D.*", name):  # These share the constructor of the 2-D layer.
                assert f"`nn.{name}`" in reference
                assert member.__init__ is getattr(module, re.sub("[13]", "2", name)).__init__
            elif inspect.isfunction(member) or module is tfops.nn:
                parameters = inspect.signature(member).parameters.values()
                bare = inspect.Signature([p.replace(annotation=p.empty) for p in parameters])
                assert f"{name}{bare}".replace(" ", "") in reference


def test_the_demo_trains_and_draws(tmp_path):
    result = python(ROOT / "examples/demo.py", cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    losses = [float(loss) for loss in re.findall(r"loss (\S+)", result.stdout)]
    assert losses[-1] < losses[0] / 10
    assert (tmp_path / "demo.png").stat().st_size > 100_000


@pytest.mark.long
@pytest.mark.parametrize("method", ["nearest", "bilinear"])
def test_the_attention_example_learns(method, tmp_path):
    result = python(ROOT / "examples/recurrent_attention.py", "--method", method, cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    assert float(re.search(r"digits: ([\d.]+)%", result.stdout)[1]) > 90
    assert (tmp_path / "glimpses.png").exists()
