"""Builds the native libraries. The package's metadata is in pyproject.toml."""

import os
import platform
import re
import shutil
import subprocess
import sys
from pathlib import Path

import torch
from setuptools import Extension, setup
from torch.utils import cpp_extension

FLAGS = [
    "-std=c++20",
    # The stable ABI of torch 2.11: a library runs under any later torch, whichever built it.
    "-DTORCH_TARGET_VERSION=0x020b000000000000",
]
HOST_FLAGS = [
    *FLAGS,
    "-O3",
    "-g0",
    "-ffp-contract=off",  # TensorFlow rounds every product and every sum.
    "-fstrict-overflow",  # Undoes the -fwrapv that Python was built with.
    "-fno-math-errno",
    "-fno-trapping-math",
    "-fvisibility=hidden",
    "-Wno-psabi",
]
NVCC_FLAGS = [*FLAGS, "-O3", "--fmad=false", "-Xcompiler=-fvisibility=hidden"]

AVX2 = ["-mavx2", "-mfma", "-mf16c"]
AVX512 = [*AVX2, "-mavx512f", "-mavx512bw", "-mavx512dq", "-mavx512vl"]
# Name, vector bytes and flags. The order matters: the linker keeps the first copy of an inline
# function that several of them use, and every processor that calls it must be able to run it.
INSTRUCTION_SETS: list[tuple[str, int, list[str]]] = [("baseline", 16, [])]
if platform.machine() == "x86_64":
    INSTRUCTION_SETS += [("avx2", 32, AVX2), ("avx512", 64, AVX512)]

# For a build without a GPU. The driver compiles the PTX for any later one that has no machine code.
ARCHITECTURES = ["7.5", "8.0", "9.0+PTX"]
NEWER_ARCHITECTURES = {"sm_100": "10.0", "sm_120": "12.0"}  # From CUDA 12.8.


def files(pattern: str) -> list[str]:
    return sorted(path.as_posix() for path in Path("csrc").glob(pattern))


OPS = files("ops/*.cpp")
CPU_OPS = files("ops/cpu/*.cpp")
DISPATCH = "csrc/cpu/dispatch.cpp"
CPU_KERNELS = [path for path in files("cpu/*.cpp") if path != DISPATCH]
CUDA_KERNELS = files("cuda/*.cu")


def library(name: str, sources: list[str], **options: object) -> Extension:
    return cpp_extension.CppExtension(
        f"torch_tfops.{name}",
        [*OPS, *sources],
        depends=[*files("**/*.*"), "setup.py"],
        include_dirs=[os.path.abspath("csrc")],
        py_limited_api=True,
        **options,
    )


def cuda_home() -> str:
    """The toolkit's folder. Raises RuntimeError if there is none that can be used."""
    home = os.environ.get("CUDA_HOME")
    search = f"{home}/bin" if home else f"{os.environ['PATH']}:/usr/local/cuda/bin"
    if torch.version.hip or not (nvcc := shutil.which("nvcc", path=search)):
        raise RuntimeError("there is no nvcc in CUDA_HOME or on the path")
    # nvcc may be a wrapper script, so ask it where it lives.
    command = [nvcc, "--dryrun", "-c", CUDA_KERNELS[0]]
    steps = subprocess.run(command, capture_output=True, text=True).stderr
    here = re.search(r"_HERE_=(.+)", steps)
    major = re.search(r"__CUDACC_VER_MAJOR__=(\d+)", steps)
    if not here or not major or int(major[1]) < 12:
        raise RuntimeError(f"{nvcc} is not a working nvcc of CUDA 12 or later")
    if torch.version.cuda and torch.version.cuda.split(".")[0] != major[1]:
        raise RuntimeError(f"nvcc is for CUDA {major[1]}, but torch is for {torch.version.cuda}")
    return str(Path(here[1]).parent)


def default_architectures(home: str) -> str:
    command = [f"{home}/bin/nvcc", "--list-gpu-code"]
    known = subprocess.run(command, capture_output=True, text=True).stdout.split()
    newer = [name for code, name in NEWER_ARCHITECTURES.items() if code in known]
    return ";".join(ARCHITECTURES + newer)


def cuda_is_required() -> bool:
    return os.environ.get("TORCH_TFOPS_CUDA") == "1"


def skip_cuda(error: Exception) -> None:
    if cuda_is_required():
        raise error
    print(f"torch_tfops: building without CUDA kernels, because {error}", file=sys.stderr)


def cuda_libraries() -> list[Extension]:
    switch = os.environ.get("TORCH_TFOPS_CUDA") or "auto"
    if switch not in ("0", "1", "auto"):
        raise ValueError(f"TORCH_TFOPS_CUDA must be 1 (required), 0 (off) or auto, got {switch!r}")
    if switch == "0":
        return []
    try:
        cpp_extension.CUDA_HOME = home = cuda_home()
    except (OSError, RuntimeError) as error:
        skip_cuda(error)
        return []
    if not torch.cuda.is_available():
        os.environ.setdefault("TORCH_CUDA_ARCH_LIST", default_architectures(home))
    # Linked to nothing of torch's that is particular to CUDA, so that a CPU torch can build it too.
    extension = library(
        "_cuda",
        CUDA_KERNELS,
        library_dirs=[f"{home}/lib64", f"{home}/lib"],
        libraries=["cudart_static", "dl", "rt", "pthread"],
        extra_compile_args={"cxx": [*HOST_FLAGS, "-DTFOPS_CUDA", "-DUSE_CUDA"], "nvcc": NVCC_FLAGS},
        extra_link_args=["-Wl,--exclude-libs,ALL", "-Wl,--no-as-needed", "-ltorch"],
        optional=not cuda_is_required(),
    )
    return [extension]


class Build(cpp_extension.BuildExtension):
    def build_extension(self, extension: Extension) -> None:
        shared_temp = self.build_temp
        # Both libraries compile csrc/ops, with different flags.
        self.build_temp = os.path.join(shared_temp, extension.name)
        try:
            if extension.name.endswith("_cpu"):
                extension.extra_objects = self.compile_cpu_kernels(extension)
                super().build_extension(extension)
            else:
                self.build_cuda(extension)
        finally:
            self.build_temp = shared_temp

    def compile_cpu_kernels(self, extension: Extension) -> list[str]:
        return [
            path
            for name, vector_bytes, flags in INSTRUCTION_SETS
            for path in self.compiler.compile(
                CPU_KERNELS,
                output_dir=os.path.join(self.build_temp, name),
                include_dirs=extension.include_dirs,
                macros=[("TFOPS_ISA", name), ("TFOPS_VECTOR_BYTES", str(vector_bytes))],
                extra_postargs=[*HOST_FLAGS, *flags],
            )
        ]

    def build_cuda(self, extension: Extension) -> None:
        try:
            super().build_extension(extension)
        except RuntimeError as error:
            skip_cuda(RuntimeError(f"nvcc failed: {error}"))


if __name__ == "__main__":
    setup(
        ext_modules=[
            library("_cpu", [*CPU_OPS, DISPATCH], extra_compile_args=HOST_FLAGS),
            *cuda_libraries(),
        ],
        cmdclass={"build_ext": Build},
        options={"bdist_wheel": {"py_limited_api": "cp310"}},
    )
