"""Reads a checkpoint's variables. The index is a LevelDB table of entries in the data shards."""

import bisect
import collections
import contextlib
import itertools
import os
import struct
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import google_crc32c
import torch
from google.protobuf.message import DecodeError
from torch import Tensor

from .._errors import PortError
from ..ir.types import element_count
from .files import refuse_known_formats
from .protos import _tensor_of, dtype_of, from_bytes
from .schema import BundleEntry, BundleHeader, SavedSlices

OBJECT_GRAPH = b"_CHECKPOINTABLE_OBJECT_GRAPH"  # The key that marks TF2's checkpoints.

_FOOTER_BYTES = 48
_MAGIC = struct.pack("<Q", 0xDB4775248B80FB57)
_SNAPPY = 1
# Snappy gives at most 22 bytes for one, and keys that share their starts at most 16.
_MAX_EXPANSION = 32


def _checksum(data: bytes) -> int:
    """CRC32C, rotated and offset as LevelDB stores it."""
    crc = google_crc32c.value(data)
    return int((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


def _varints(data: bytes, at: int, count: int) -> list[int]:
    """That many numbers, and then the position after them."""
    numbers = []
    for _ in range(count):
        length = 1 + [byte < 0x80 for byte in data[at : at + 10]].index(True)
        numbers.append(sum((data[at + i] & 0x7F) << 7 * i for i in range(length)))
        at += length
    return [*numbers, at]


def _uncompressed(data: bytes, compression: int) -> bytes:
    if not compression:
        return data
    if compression != _SNAPPY or _varints(data, 0, 1)[0] > _MAX_EXPANSION * len(data):
        raise ValueError("a block has an unknown compression")
    import cramjam  # Few files need it.

    try:
        return bytes(cramjam.snappy.decompress_raw(data))
    except cramjam.DecompressionError as error:
        raise ValueError(str(error)) from None


def _block(table: bytes, offset: int, size: int) -> Iterator[tuple[bytes, bytes]]:
    compression, checksum = struct.unpack_from("<BI", table, offset + size)
    if checksum != _checksum(table[offset : offset + size + 1]):
        raise ValueError("a block fails its checksum")
    block = _uncompressed(table[offset : offset + size], compression)
    (restarts,) = struct.unpack("<I", block[-4:])
    at, end, key, key_bytes = 0, len(block) - 4 * (restarts + 1), b"", 0
    while at < end:
        shared, own, length, at = _varints(block, at, 3)
        key = key[:shared] + block[at : at + own]
        if (key_bytes := key_bytes + len(key)) > _MAX_EXPANSION * len(block):
            raise ValueError("a block's keys are too long")
        at += own + length
        yield key, block[at - length : at]


def _read_table(table: bytes) -> dict[bytes, bytes]:
    if len(table) < _FOOTER_BYTES or not table.endswith(_MAGIC):
        raise ValueError("its footer is missing")
    _, _, offset, size, _ = _varints(table, len(table) - _FOOTER_BYTES, 4)
    blocks = {tuple(_varints(handle, 0, 2)[:2]) for _, handle in _block(table, offset, size)}
    if any(sum(first) > second[0] for first, second in itertools.pairwise(sorted(blocks))):
        raise ValueError("its blocks overlap")
    return {key: value for block in sorted(blocks) for key, value in _block(table, *block)}


def as_slices(extents: Sequence[tuple[int, int]]) -> tuple[slice, ...]:
    """From each axis's start and length. A length of -1 takes the whole axis."""
    return tuple(slice(None) if n < 0 else slice(start, start + n) for start, n in extents)


def _extents(part: Any) -> list[tuple[int, int]]:
    return [(axis.start, axis.length if axis.HasField("length") else -1) for axis in part.extent]


@contextlib.contextmanager
def _reporting_damage(table: Path) -> Iterator[None]:
    try:
        yield
    except (ValueError, KeyError, OverflowError, struct.error, DecodeError) as error:
        refuse_known_formats(table)
        raise PortError(f"{table} is truncated or corrupt ({error}): copy it again") from None


def _joined(
    parts: Sequence[Tensor],
    extents: Sequence[Sequence[tuple[int, int]]],
    shape: list[int],
    what: str,
) -> Tensor:
    corrupt = PortError(f"the slices of {what} do not fit: the checkpoint is corrupt or incomplete")
    count = element_count(shape, what)
    if not parts or len(parts) != len(extents) or sum(part.numel() for part in parts) != count:
        raise corrupt
    whole = torch.zeros(shape, dtype=parts[0].dtype, device="cpu")
    for part, extent in zip(parts, extents, strict=True):
        if len(extent) != len(shape) or whole[as_slices(extent)].shape != part.shape:
            raise corrupt
        whole[as_slices(extent)] = part
    return whole


def is_single_file(path: Path) -> bool:
    """Whether it is a checkpoint in the format from before TensorFlow 0.12."""
    if path.suffix == ".index" or not path.is_file() or path.stat().st_size < _FOOTER_BYTES:
        return False
    with path.open("rb") as file:
        file.seek(-len(_MAGIC), os.SEEK_END)
        return file.read() == _MAGIC


def open_checkpoint(prefix: Path) -> "Checkpoint | SingleFileCheckpoint":
    # Like TensorFlow, this prefers the newer format.
    is_old = prefix.is_file() and not Path(f"{prefix}.index").exists()
    return SingleFileCheckpoint(prefix) if is_old else Checkpoint(prefix)


class SingleFileCheckpoint:
    """One table holds the tensors' types and shapes, under the empty key, and all their slices."""

    def __init__(self, path: Path) -> None:
        self._path, self._slices = path, collections.defaultdict(list)
        with _reporting_damage(path):
            entries = _read_table(path.read_bytes())
            listed = SavedSlices.FromString(entries.pop(b"")).meta.tensor
            for entry in entries.values():
                part = SavedSlices.FromString(entry).data
                self._slices[part.name.encode()].append(part)
        self._tensors = {tensor.name.encode(): tensor for tensor in listed}

    def __contains__(self, key: bytes) -> bool:
        return key in self._tensors

    def read(self, key: bytes) -> Tensor:
        if key not in self:
            raise PortError(f"{self._path} lacks {key!r}: it is another model's")
        what, declared = f"{key!r} in {self._path}", self._tensors[key]
        shape, parts = [dim.size for dim in declared.shape.dim], []
        extents = [_extents(part.slice) for part in self._slices[key]]
        for part, extent in zip(self._slices[key], extents, strict=True):
            part.data.dtype = declared.type
            part.data.ClearField("tensor_shape")
            for size, (_, length) in zip(shape, extent, strict=False):
                part.data.tensor_shape.dim.add(size=size if length < 0 else length)
            # Unlike a constant, a slice lists every value.
            if (values := _tensor_of(part.data, what, fill=False)).is_meta:
                raise PortError(f"{what} lacks values: the file is corrupt")
            parts.append(values)
        return _joined(parts, extents, shape, what)


class Checkpoint:
    def __init__(self, prefix: Path) -> None:
        self._prefix = prefix
        index = self._file("index")
        with _reporting_damage(index):
            self._entries = _read_table(index.read_bytes())
            header = BundleHeader.FromString(self._entries[b""])
        if header.endianness:
            raise PortError(f"{index} is big-endian: save it again on a little-endian machine")
        self._shards, self._keys = header.num_shards, sorted(self._entries)

    def __contains__(self, key: bytes) -> bool:
        return key in self._entries

    def _file(self, suffix: str) -> Path:
        path = Path(f"{self._prefix}.{suffix}")
        if not path.is_file():
            raise PortError(f"{path} is missing: copy all of the model's files")
        return path

    def _entry(self, key: bytes) -> Any:
        try:
            return BundleEntry.FromString(self._entries[key])
        except (KeyError, DecodeError):
            raise PortError(f"{self._prefix}.index lacks {key!r}: it is another model's") from None

    def read(self, key: bytes) -> Tensor:
        entry = self._entry(key)
        return self._join_slices(key, entry) if entry.slices else self._read_whole(key, entry)

    def _read_whole(self, key: bytes, entry: Any) -> Tensor:
        what, dtype = f"variable {key.decode(errors='replace')!r}", dtype_of(entry.dtype).in_torch
        if dtype is None:
            raise PortError(f"{what} has the unsupported type {dtype_of(entry.dtype).name}")
        shard = self._file(f"data-{entry.shard_id:05}-of-{self._shards:05}")
        if not 0 <= entry.offset <= entry.offset + entry.size <= shard.stat().st_size:
            refuse_known_formats(shard)
            raise PortError(f"{shard} is truncated, before the end of {what}: copy it again")
        with shard.open("rb") as file:
            file.seek(entry.offset)
            data = file.read(entry.size)
        if _checksum(data) != entry.crc32c:
            refuse_known_formats(shard)
            raise PortError(f"{shard} is corrupt, {what} fails its checksum: copy it again")
        return from_bytes(data, dtype, [dim.size for dim in entry.shape.dim], what)

    def _join_slices(self, key: bytes, entry: Any) -> Tensor:
        # A slice's key is its variable's between these marks, and then its extents in a code that
        # keeps their order.
        first, end = (bisect.bisect(self._keys, b"\0%b\0%c" % (key, mark)) for mark in (1, 2))
        parts = [self._read_whole(key, self._entry(own)) for own in self._keys[first:end]]
        extents, shape = sorted(map(_extents, entry.slices)), [dim.size for dim in entry.shape.dim]
        return _joined(parts, extents, shape, f"{key!r} in {self._prefix}.index")
