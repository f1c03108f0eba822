"""Runs the kernels under AddressSanitizer and UBSan: `python tests/sanitize.py [random calls]`.

Two libraries are built: the CPU's, and one of the CUDA sources in which a launch is a loop on the
host. Each stands in for the CPU library in a copy of the package, and takes the same tests.
"""

import os
import runpy
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch
from torch.utils.cpp_extension import include_paths, library_paths

ROOT = Path(__file__).resolve().parents[1]
COMPILER = os.environ.get("CXX", "g++")
SANITIZE = ["-fsanitize=address,undefined,float-cast-overflow", "-fno-sanitize-recover=all"]
CPU_ONLY_SWITCHES = {
    "_function.py": "is_eager_cpu",
    "_internals.py": "may_fuse",
    "ops/_correlation.py": "fits_natively",
}
TESTS = [
    f"test_{name}.py"
    for name in ("parity", "semantics", "noise", "quantize", "methods", "blocks", "suppression")
]


def units(setup, variant):
    """Each source file with its flags, in the order of linking."""
    shared = [*setup["OPS"], setup["DISPATCH"]]
    if variant == "cuda":
        flags = ["-DTFOPS_CUDA", "-DTFOPS_CUDA_ON_HOST", "-x", "c++"]
        return [(source, flags) for source in shared + setup["CUDA_KERNELS"]]
    found = [(source, ["-DTFOPS_EMULATE_AVX512"]) for source in shared + setup["CPU_OPS"]]
    for name, vector_bytes, flags in setup["INSTRUCTION_SETS"]:
        if name == "avx512" and torch.backends.cpu.get_cpu_capability() != "AVX512":
            flags = setup["AVX2"]  # The compiler splits the vectors, so their logic still runs.
        flags = [*flags, f"-DTFOPS_ISA={name}", f"-DTFOPS_VECTOR_BYTES={vector_bytes}"]
        found += [(source, flags) for source in setup["CPU_KERNELS"]]
    return found


def build(variant):
    setup = runpy.run_path("setup.py")
    folder = ROOT / "build" / f"sanitized-{variant}"
    shutil.rmtree(folder, ignore_errors=True)
    shutil.copytree("torch_tfops", folder / "torch_tfops", ignore=shutil.ignore_patterns("*.so"))
    if variant == "cuda":  # As on a GPU, ops are composed where only the CPU has a kernel.
        for module, switch in CPU_ONLY_SWITCHES.items():
            with (folder / "torch_tfops" / module).open("a") as file:
                file.write(f"{switch} = lambda *tensors: False\n")
    # Unoptimized, the CPU kernels build far sooner, but the CUDA kernels' loops run far longer.
    level = "-O1" if variant == "cuda" else "-O0"
    common = [COMPILER, *setup["HOST_FLAGS"], *SANITIZE, level, "-g1", "-fPIC", "-Icsrc"]
    common += [f"-isystem{path}" for path in include_paths()]

    def compile_unit(numbered):
        index, (source, flags) = numbered
        target = folder / f"{index}.o"
        subprocess.run([*common, *flags, "-c", source, "-o", target], check=True)
        return target

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        objects = list(pool.map(compile_unit, enumerate(units(setup, variant))))
    link = [f"-L{library_paths()[0]}", "-ltorch_cpu", "-o", folder / "torch_tfops" / "_cpu.so"]
    subprocess.run([COMPILER, "-shared", *SANITIZE, *objects, *link], check=True)
    return folder


def check(variant, folder, calls):
    # The C++ runtime must be there from the start for ASan to follow exceptions.
    runtimes = [
        subprocess.check_output([COMPILER, f"-print-file-name={name}"], text=True).strip()
        for name in ("libasan.so", "libstdc++.so")
    ]
    options = "detect_leaks=0:allocator_may_return_null=1:max_allocation_size_mb=256"
    env = os.environ | {"LD_PRELOAD": " ".join(runtimes), "ASAN_OPTIONS": options}
    env |= {
        "PYTHONPATH": str(folder),
        "OMP_WAIT_POLICY": "passive",
        "UBSAN_OPTIONS": "print_stacktrace=1",
    }
    # The CUDA sources have no instruction sets, convolutions or suppression. Of the CPU's sets, the
    # widest reads furthest, and may get no other run; the random calls go through all.
    left_out = "portable or composed or compiled or arena or fresh or transforms or onnx"
    chosen = "not ({} or {})".format(
        left_out,
        "avx or test_methods or test_blocks or test_suppression"
        if variant == "cuda"
        else "baseline or avx2",
    )
    tests = [ROOT / "tests" / name for name in TESTS]
    for command in (
        ["-c", f"import torch_tfops as t; assert t.__file__.startswith({str(folder)!r})"],
        ["-m", "pytest", "-q", "-x", "--capture=sys", "-k", chosen, *tests],
        [ROOT / "tests" / "fuzz.py", str(calls)],
    ):
        run = subprocess.run(
            [sys.executable, *command], cwd=folder, env=env, capture_output=True, text=True
        )
        print(run.stdout, end="")
        if run.returncode:  # Otherwise it holds only the allocations that were refused.
            sys.exit(f"{run.stderr}\nThe {variant} kernels failed.")


if __name__ == "__main__":
    os.chdir(ROOT)
    calls = int(sys.argv[1]) if len(sys.argv) > 1 else 5000
    folders = {variant: build(variant) for variant in ("cpu", "cuda")}
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda variant: check(variant, folders[variant], calls), folders))
