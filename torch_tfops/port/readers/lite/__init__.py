"""Reads TensorFlow Lite files. Nothing outside this folder sees flatbuffers."""

from pathlib import Path

from ...ir import Program


def is_lite(path: Path) -> bool:
    """By its identifier. One with metadata also passes for a zip archive, which ends it."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(8)[4:] == b"TFL3"


def read(path: Path) -> Program:
    try:
        from .program import read_program
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"a TensorFlow Lite file needs the package {error.name}: pip install {error.name}",
            name=error.name,
        ) from error
    return read_program(path)
