"""Writes several files so that all of them change, or none."""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import BinaryIO


def replace_files(writers: Mapping[Path, Callable[[BinaryIO], object]]) -> None:
    """Each is written beside its target, and moved there once all are on the disk."""
    folders: dict[Path, Path] = {}
    try:
        for path, write in writers.items():
            target = Path(os.path.realpath(path))  # A link stays a link.
            if target.is_dir():
                raise IsADirectoryError(f"{path} is a folder")
            folders[target] = Path(tempfile.mkdtemp(prefix=".writing-", dir=target.parent))
            with (folders[target] / "new").open("xb") as file:
                write(file)
                file.flush()
                os.fsync(file.fileno())
            if target.exists():
                shutil.copymode(target, folders[target] / "new")
        _move_into_place(folders)
    finally:
        for folder in folders.values():
            (folder / "new").unlink(missing_ok=True)
            with contextlib.suppress(OSError):  # It holds an old file that could not be put back.
                folder.rmdir()


def _move_into_place(folders: Mapping[Path, Path]) -> None:
    try:
        for target, folder in folders.items():
            if target.exists():
                os.rename(target, folder / "old")
            os.replace(folder / "new", target)
    except BaseException:
        for target, folder in folders.items():
            if (folder / "old").exists():
                shutil.move(folder / "old", target)
            elif not (folder / "new").exists():
                target.unlink(missing_ok=True)
        raise
    for folder in folders.values():
        (folder / "old").unlink(missing_ok=True)
