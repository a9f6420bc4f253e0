"""The checkpoint file: raw arrays and a JSON header, checksummed and written atomically.

    prefix   magic, version, CRC-32 of the header, offset and length of the header
    arrays   little-endian, C order, each at a multiple of 64 bytes
    header   {"kind": ..., "state": {...}, "arrays": {name: {dtype, shape, offset, crc, sparse}}}

Blocks of zeros are holes in the file and take no part in an array's checksum, so a huge table
with few trained rows is quick to write and to verify, and a copy that fills the holes is valid.
"""

import contextlib
import errno
import json
import math
import mmap
import os
import struct
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import IO, Any, Literal

import numpy as np
from numpy.typing import NDArray

from engine import tables
from engine.errors import CheckpointError
from engine.files import StrPath, replacing

Mode = Literal["c", "r"] | None

VERSION = 1
MAGIC = b"\x89ENGINE\n"
PREFIX = struct.Struct("<8sIIQQ")
ALIGNMENT = 64
BLOCK = 1 << 16
DTYPES = ("<f4", "<f8", "<i8", "|b1")
_ZEROS = bytes(BLOCK)


@dataclass
class Snapshot:
    kind: str
    state: dict[str, Any]
    arrays: dict[str, NDArray[Any]]
    # For a lazily committed table, a mask of the rows that hold anything. No other is read.
    rows_in_use: dict[str, NDArray[np.bool_]] = field(default_factory=dict)


def write(path: StrPath, snapshot: Snapshot) -> None:
    with replacing(path) as file:
        entries, offset = {}, ALIGNMENT
        for name, array in snapshot.arrays.items():
            stored = np.ascontiguousarray(array, array.dtype.newbyteorder("<"))
            crc = _write_array(file, offset, stored, snapshot.rows_in_use.get(name))
            entries[name] = {
                "dtype": stored.dtype.str,
                "shape": stored.shape,
                "offset": offset,
                "crc": crc,
                "sparse": name in snapshot.rows_in_use,
            }
            offset += stored.nbytes + -stored.nbytes % ALIGNMENT
        header = json.dumps({"kind": snapshot.kind, "state": snapshot.state, "arrays": entries})
        file.seek(offset)
        file.write(header.encode())
        file.seek(0)
        file.write(PREFIX.pack(MAGIC, VERSION, zlib.crc32(header.encode()), offset, len(header)))


@contextlib.contextmanager
def reading(path: StrPath, kind: str, mode: Mode) -> Iterator[Snapshot]:
    """The verified content. If the block finds it incomplete, that is reported as damage too."""
    if mode not in ("c", "r", None):
        raise ValueError(f"mmap must be 'c' (copy on write), 'r' (read-only) or None, not {mode!r}")
    with open(path, "rb") as file:
        try:
            yield _read(file.fileno(), path, kind, mode)
        except CheckpointError:
            raise
        except (AttributeError, LookupError, OverflowError, TypeError, ValueError) as error:
            raise _damaged(path, f"its header is inconsistent: {error!r}") from error


def _read(descriptor: int, path: StrPath, kind: str, mode: Mode) -> Snapshot:
    size = os.fstat(descriptor).st_size
    header = _read_header(descriptor, size, path)
    if header["kind"] != kind:
        raise CheckpointError(f"{path} holds a {header['kind']}: use {header['kind']}.load().")
    mapping = None
    if mode == "c":
        mapping = tables.map_unreserved(descriptor, size)
    elif mode == "r":
        mapping = mmap.mmap(descriptor, size, access=mmap.ACCESS_READ)

    arrays: dict[str, NDArray[Any]] = {}
    for name, entry in header["arrays"].items():
        dtype, shape, offset = entry["dtype"], entry["shape"], entry["offset"]
        if dtype not in DTYPES:
            raise _damaged(path, f"{name} has the unknown type {dtype!r}")
        length = math.prod(shape) * np.dtype(dtype).itemsize
        if not 0 <= offset <= offset + length <= size:
            raise _damaged(path, f"{name} lies outside the file")
        if mapping is None:
            arrays[name] = _allocate(shape, dtype, sparse=entry["sparse"])
        else:
            arrays[name] = np.ndarray(shape, dtype, buffer=mapping, offset=offset)
        crc = 0
        for start, block in _stored_blocks(descriptor, offset, length):
            crc = _checksum(start, block, crc)
            if mapping is None:
                _bytes_of(arrays[name])[start : start + len(block)] = block
        if crc != entry["crc"]:
            raise _damaged(path, f"the checksum of {name} is wrong")
    return Snapshot(kind, header["state"], arrays)


def _read_header(descriptor: int, size: int, path: StrPath) -> Any:
    prefix = os.pread(descriptor, PREFIX.size, 0)
    if not MAGIC.startswith(prefix[: len(MAGIC)]):
        raise CheckpointError(
            f"{path} is not a checkpoint of this engine. For vectors from another program, "
            "export them in word2vec format and use KeyedVectors.load_word2vec_format()."
        )
    if len(prefix) < PREFIX.size:
        raise _damaged(path, f"it has only {size} bytes")
    _, version, crc, offset, length = PREFIX.unpack(prefix)
    if version > VERSION:
        raise CheckpointError(
            f"{path} has checkpoint version {version}, which is newer than this engine's "
            f"{VERSION}. Upgrade train-repro to load it."
        )
    if version < 1:
        raise _damaged(path, "its version is 0")
    if offset + length != size:
        raise _damaged(path, f"it has {size:,} bytes, not {offset + length:,}")
    header = os.pread(descriptor, length, offset)
    if zlib.crc32(header) != crc:
        raise _damaged(path, "the checksum of its header is wrong")
    return json.loads(header)


def _write_array(
    file: IO[bytes], offset: int, array: NDArray[Any], rows_in_use: NDArray[np.bool_] | None
) -> int:
    content, crc = _bytes_of(array), 0
    starts: Iterable[int] = range(0, len(content), BLOCK)
    if rows_in_use is not None:
        row_bytes = array.strides[0]
        starts = (
            start
            for start in starts
            if rows_in_use[start // row_bytes : (start + BLOCK - 1) // row_bytes + 1].any()
        )
    for start in starts:
        block = bytes(content[start : start + BLOCK])
        if not _ZEROS.startswith(block):
            file.seek(offset + start)
            file.write(block)
            crc = _checksum(start, block, crc)
    return crc


def _stored_blocks(descriptor: int, offset: int, length: int) -> Iterator[tuple[int, bytes]]:
    """The blocks of an array that aren't all zeros, each with its place in the array."""
    start = 0
    while start < length:
        try:
            data = os.lseek(descriptor, offset + start, os.SEEK_DATA) - offset
        except OSError as error:
            if error.errno != errno.EINVAL:  # EINVAL: this file system doesn't report holes.
                raise
            data = start
        start = data - data % BLOCK
        if start < length:
            block = os.pread(descriptor, min(BLOCK, length - start), offset + start)
            if not _ZEROS.startswith(block):
                yield start, block
        start += BLOCK


def _allocate(shape: list[int], dtype: str, sparse: bool) -> NDArray[Any]:
    return tables.lazy(*shape) if sparse else np.zeros(shape, dtype)


def _checksum(start: int, block: bytes, crc: int) -> int:
    return zlib.crc32(block, zlib.crc32(start.to_bytes(8, "little"), crc))


def _bytes_of(array: NDArray[Any]) -> memoryview:
    return array.reshape(-1).view(np.uint8).data


def _damaged(path: StrPath, detail: str) -> CheckpointError:
    return CheckpointError(f"{path} is damaged: {detail}. Restore it from another copy.")
