"""Builds the native library. The package's metadata is in pyproject.toml."""

import os
import platform
from pathlib import Path

from setuptools import Extension, setup
from torch.utils.cpp_extension import BuildExtension, CppExtension

FLAGS = [
    "-std=c++20",
    # The stable ABI of torch 2.10: the library runs under any later torch, whichever built it.
    "-DTORCH_TARGET_VERSION=0x020a000000000000",
]
HOST_FLAGS = [
    "-O3",
    "-g0",
    "-ffp-contract=off",  # TensorFlow rounds every product and every sum.
    "-fstrict-overflow",  # Undoes the -fwrapv that Python was built with.
    "-fno-math-errno",
    "-fno-trapping-math",
    "-fvisibility=hidden",
    "-Wno-psabi",
]

AVX2 = ["-mavx2", "-mfma", "-mf16c"]
AVX512 = [*AVX2, "-mavx512f", "-mavx512bw", "-mavx512dq", "-mavx512vl"]
# Name, vector bytes and flags. The order matters: the linker keeps the first copy of an inline
# function that several of them use, and every processor that calls it must be able to run it.
INSTRUCTION_SETS: list[tuple[str, int, list[str]]] = [("baseline", 16, [])]
if platform.machine() == "x86_64":
    INSTRUCTION_SETS += [("avx2", 32, AVX2), ("avx512", 64, AVX512)]


def files(pattern: str) -> list[str]:
    return sorted(path.as_posix() for path in Path("csrc").glob(pattern))


DISPATCH = "csrc/cpu/dispatch.cpp"
CPU_KERNELS = [path for path in files("cpu/*.cpp") if path != DISPATCH]


class Build(BuildExtension):
    """Compiles the CPU kernels once for each instruction set."""

    def build_extension(self, extension: Extension) -> None:
        extension.extra_objects = [
            path
            for name, vector_bytes, flags in INSTRUCTION_SETS
            for path in self.compiler.compile(
                CPU_KERNELS,
                output_dir=os.path.join(self.build_temp, name),
                include_dirs=extension.include_dirs,
                macros=[("TFOPS_ISA", name), ("TFOPS_VECTOR_BYTES", str(vector_bytes))],
                extra_postargs=[*FLAGS, *HOST_FLAGS, *flags],
            )
        ]
        super().build_extension(extension)


setup(
    ext_modules=[
        CppExtension(
            "torch_tfops._cpu",
            [*files("ops/*.cpp"), DISPATCH],
            depends=[*files("*/*.h"), *CPU_KERNELS, "setup.py"],
            include_dirs=[os.path.abspath("csrc")],
            extra_compile_args=[*FLAGS, *HOST_FLAGS],
            py_limited_api=True,
        )
    ],
    cmdclass={"build_ext": Build},
    options={"bdist_wheel": {"py_limited_api": "cp310"}},
)
