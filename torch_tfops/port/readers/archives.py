"""Unpacks the archives that model hubs hand out."""

import bz2
import gzip
import lzma
import re
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from .._errors import PortError
from .keras.hdf5_worker import MAX_EXPANSION, SPARE_BYTES

MAX_UNPACKED_BYTES = 2**34
MAX_MEMBERS = 20_000

_MAX_DEPTH = 32
_CHUNK_BYTES = 2**20  # Also the most that one member's headers may take.
_ZIP = rb"PK(\x03\x04|\x05\x06)"
_TAR = rb".{257}ustar(\x0000|  \0)"
_COMPRESSIONS: dict[bytes, Any] = {
    rb"\x1f\x8b\x08": gzip.open,
    rb"BZh\d1AY&SY": bz2.open,
    rb"\xfd7zXZ\0": lzma.open,
}
_JUNK = re.compile(r"__MACOSX|\._.*|\.DS_Store")
# zipfile raises RuntimeError for an encrypted member.
_DAMAGE = (zipfile.BadZipFile, tarfile.TarError, zlib.error, lzma.LZMAError, RuntimeError)

_Member = tuple[str, IO[bytes] | None]  # Only a regular file has contents.


def _starts_with(pattern: bytes, file: IO[bytes]) -> bool:
    start = file.read(512)
    file.seek(0)
    return bool(re.match(pattern, start, re.DOTALL))


def is_archive(path: Path) -> bool:
    """Or a single compressed file. A .keras file is a zip too."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return any(_starts_with(pattern, file) for pattern in (_ZIP, _TAR, *_COMPRESSIONS))


def unpack(archive: Path, folder: Path) -> list[Path]:
    """Writes its regular files into an empty folder, and lists them. Links are left out."""
    files, room = [], MAX_UNPACKED_BYTES
    try:
        for count, (name, contents) in enumerate(_members(archive)):
            if count >= MAX_MEMBERS:
                raise PortError(f"{archive} has over {MAX_MEMBERS:,} members: unpack it yourself")
            parts = _parts(archive, name)
            if contents is None or any(map(_JUNK.fullmatch, parts)):
                continue
            files.append(target := folder.joinpath(*parts))
            target.parent.mkdir(parents=True, exist_ok=True)
            with target.open("wb") as file:
                while chunk := contents.read(_CHUNK_BYTES):
                    if (room := room - len(chunk)) < 0:
                        raise _too_large(archive)
                    file.write(chunk)
    except PortError:
        raise
    except (*_DAMAGE, OSError, EOFError, ValueError) as error:
        cause = "cannot be unpacked" if getattr(error, "errno", None) else "is truncated or corrupt"
        raise PortError(f"{archive} {cause} ({str(error)[:200]!r})") from None
    return sorted(set(files))


def _too_large(archive: Path) -> PortError:
    limit = f"{MAX_UNPACKED_BYTES / 2**30:g} GiB"
    return PortError(f"{archive} unpacks to more than {limit}: unpack it yourself")


def _parts(archive: Path, name: str) -> list[str]:
    parts = [part for part in re.split(r"[/\\]", name) if part not in ("", ".")]
    if name.startswith(("/", "\\")) or any(re.match(r"\.\.$|[A-Za-z]:", part) for part in parts):
        raise PortError(f"{archive} has a member whose path leads outside it: {name[:200]!r}")
    if len(parts) > _MAX_DEPTH:
        raise PortError(f"{archive} has folders that nest more than {_MAX_DEPTH} deep")
    return parts


def _members(archive: Path) -> Iterator[_Member]:
    with archive.open("rb") as file:
        if _starts_with(_ZIP, file):
            yield from _zip_members(archive, file)
            return
        opener = next((o for start, o in _COMPRESSIONS.items() if _starts_with(start, file)), None)
        with opener(file) if opener else file as stream:
            if _starts_with(_TAR, stream) or re.search(r"\.(tar\.\w+|tgz)$", archive.name):
                yield from _tar_members(archive, stream)
            else:
                yield archive.stem, stream


def _zip_members(archive: Path, file: IO[bytes]) -> Iterator[_Member]:
    with zipfile.ZipFile(file) as opened:
        _check_keras_size(archive, opened)
        for member in opened.infolist():
            kind = stat.S_IFMT(member.external_attr >> 16)
            if member.filename.endswith(("/", "\\")) or kind not in (0, stat.S_IFREG):
                yield member.filename, None
            elif member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                # zipfile would expand these in memory, without a bound.
                raise PortError(f"{archive} is compressed in an unusual way: unpack it yourself")
            else:
                with opened.open(member) as contents:
                    yield member.filename, contents


def _check_keras_size(archive: Path, opened: zipfile.ZipFile) -> None:
    """Weights hardly shrink, so a .keras file that does is refused before it is unpacked."""
    size = sum(member.file_size for member in opened.infolist())
    limit = SPARE_BYTES + MAX_EXPANSION * archive.stat().st_size
    if size > limit and "config.json" in opened.namelist():
        raise PortError(f"{archive} unpacks to over {MAX_EXPANSION} times its size, the limit")


class _Metered:
    """Bounds what tarfile reads besides the files: it takes a header of any size into memory."""

    def __init__(self, archive: Path, stream: IO[bytes]) -> None:
        self._archive, self._stream = archive, stream
        self.limit, self._last = _CHUNK_BYTES, b""

    def read(self, size: int) -> bytes:
        if self._stream.tell() > MAX_UNPACKED_BYTES + _CHUNK_BYTES:
            raise _too_large(self._archive)
        if self._stream.tell() > self.limit:
            raise tarfile.ReadError("it has over 1 MiB of headers or padding in a row")
        self._last = self._stream.read(size)
        return self._last

    def check_end(self, offset: int) -> None:
        """tarfile also stops, without a word, at a header that is damaged or missing."""
        start = offset - self._stream.tell() + len(self._last)
        if self._last[start : start + tarfile.BLOCKSIZE] != bytes(tarfile.BLOCKSIZE):
            raise tarfile.ReadError("its end is missing")


def _tar_members(archive: Path, stream: IO[bytes]) -> Iterator[_Member]:
    metered: Any = _Metered(archive, stream)
    with tarfile.open(fileobj=metered, mode="r|") as opened:
        for member in opened:
            metered.limit = opened.offset + _CHUNK_BYTES
            yield member.name, opened.extractfile(member) if member.isreg() else None
        metered.check_end(opened.offset)
    while metered.read(_CHUNK_BYTES // 2):  # The checksum of a compressed file comes last.
        pass
