"""Builds, installs and runs the package away from the checkout. Needs pip to reach an index."""

import os
import runpy
import shutil
import subprocess
import sys
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from torch.utils.cpp_extension import include_paths

pytestmark = pytest.mark.long

ROOT = Path(__file__).parents[1]
TORCHES = ["2.11.0", "2.13.0", "2.14.1", "2.16.0"]


def run(*command, cwd=None, **environment):
    subprocess.run(command, cwd=cwd, env=os.environ | environment, check=True)


def environment(torch_version):
    """The Python of an environment with that torch. It is kept, because it takes gigabytes."""
    folder = ROOT / "build" / f"torch-{torch_version}"
    if not folder.exists():
        run(sys.executable, "-m", "venv", folder)
    python = folder / "bin" / "python"
    run(python, "-m", "pip", "install", "-q", f"torch=={torch_version}")
    run(python, "-m", "pip", "uninstall", "-qy", "torch_tfops")
    return python


@pytest.fixture(scope="module")
def dist(tmp_path_factory):
    """A folder with the sdist, and the wheel that is built from it."""
    folder = tmp_path_factory.mktemp("dist")
    run(sys.executable, "-m", "build", "--no-isolation", "--outdir", folder, ROOT)
    return folder


def test_the_wheel_is_abi3_typed_and_needs_only_torch(dist):
    (wheel,) = dist.glob("*-abi3-*.whl")
    files = zipfile.ZipFile(wheel)
    assert "torch_tfops/py.typed" in files.namelist()
    metadata = files.read(next(n for n in files.namelist() if n.endswith("METADATA"))).decode()
    required = [line for line in metadata.splitlines() if line.startswith("Requires-Dist")]
    assert [line for line in required if "extra" not in line] == ["Requires-Dist: torch>=2.11"]


@pytest.mark.parametrize("torch_version", TORCHES)
def test_one_wheel_passes_the_tests_on_each_torch(torch_version, dist, tmp_path):
    python = environment(torch_version)
    run(python, "-m", "pip", "install", "-q", f"{next(dist.glob('*.whl'))}[test]")
    run(python, "-m", "pytest", "-q", "-n2", "--dist=loadfile", ROOT / "tests", cwd=tmp_path)


@pytest.mark.parametrize("source", ["sdist", "git"])
def test_plain_pip_install_runs_the_demo(source, dist, tmp_path):
    python = environment("2.13.0")
    url = (
        next(dist.glob("*.tar.gz")).as_uri() if source == "sdist" else f"git+file://localhost{ROOT}"
    )
    install = ["install", "-q", "--no-cache-dir", f"torch_tfops[demo] @ {url}"]
    run(python, "-m", "pip", *install, TORCH_TFOPS_CUDA="0")
    run(python, ROOT / "examples" / "demo.py", cwd=tmp_path)
    assert (tmp_path / "demo.png").exists()
    run(python.with_name("torch-tfops"), "--help", cwd=tmp_path)


@pytest.mark.parametrize("compiler", ["clang++", "aarch64-linux-gnu-g++"])
def test_other_compilers_build_the_kernels(compiler, monkeypatch):
    assert shutil.which(compiler), "on Debian: apt-get install clang g++-aarch64-linux-gnu"
    monkeypatch.chdir(ROOT)
    setup = runpy.run_path("setup.py")
    sets = setup["INSTRUCTION_SETS"][: 1 if "aarch64" in compiler else None]
    units = [[source] for source in [*setup["OPS"], *setup["CPU_OPS"], setup["DISPATCH"]]]
    for name, width, flags in sets:
        flags = [*flags, f"-DTFOPS_ISA={name}", f"-DTFOPS_VECTOR_BYTES={width}"]
        units += [[*flags, source] for source in setup["CPU_KERNELS"]]
    common = [compiler, *setup["HOST_FLAGS"], "-O0", "-Icsrc", "-isystem", include_paths()[0], "-S"]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        list(pool.map(lambda unit: run(*common, *unit, "-o", os.devnull), units))
