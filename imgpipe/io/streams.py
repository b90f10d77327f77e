"""Voxels as bytes, plain or gzipped. They go through isal, which is far faster than the parsers' own gzip."""

import os
import struct
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from isal import igzip, isal_zlib

from imgpipe.compute.threads import thread_count
from imgpipe.errors import DataError
from imgpipe.files import atomic_write

_BLOCK = 1 << 20
_GZIP_HEADER = b"\x1f\x8b\x08\0\0\0\0\0\0\xff"  # with no name and no time


def read_file(path: Path, offset: int, size: int) -> np.ndarray:
    with open_voxels(path) as stream:
        return read_bytes(stream, _is_compressed(path), offset, size)


def open_voxels(path: Path) -> BinaryIO:
    try:
        return path.open("rb")
    except FileNotFoundError, ValueError:  # a damaged header can name anything
        raise DataError(f"Its voxels should be in {path.name}, which is missing.") from None


def read_bytes(file: BinaryIO, gzipped: bool, skip: int, size: int) -> np.ndarray:
    """From the file's current position."""
    raw, done = np.empty(size, np.uint8), 0
    stream: Any = igzip.open(file) if gzipped else file
    try:
        stream.seek(skip, os.SEEK_CUR)
        while done < size and (count := stream.readinto(raw[done : done + _BLOCK // 4].data)):
            done += count
        stream.read(_BLOCK)  # reaching the end makes gzip verify its checksum
    except (EOFError, igzip.BadGzipFile, isal_zlib.error) as error:  # type: ignore[misc]
        raise DataError(f"The file is cut short or damaged ({error}).") from None
    if done < size:
        raise DataError(
            f"The file is cut short: it holds {done:,} of the {size:,} bytes that its header claims."
        )
    return raw


def write_parts(path: Path, *parts: bytes | np.ndarray) -> None:
    """Compressed if the name says so."""
    with atomic_write(path) as stream:
        stream_parts(stream, _is_compressed(path), *parts)


def stream_parts(stream: BinaryIO, gzipped: bool, *parts: bytes | np.ndarray) -> None:
    """Write bytes and arrays, these with their first axis fastest."""
    flat = [
        np.frombuffer(part, np.uint8) if isinstance(part, bytes) else part.ravel("F").view(np.uint8)
        for part in parts
    ]
    if gzipped:
        _write_gzip(stream, flat)
    else:
        stream.writelines(part.data for part in flat)


def _is_compressed(path: Path) -> bool:
    return path.suffix.lower() in (".gz", ".mgz")


def _write_gzip(stream: BinaryIO, parts: list[np.ndarray]) -> None:
    """Deflate in parallel into one gzip member: some viewers stop reading after the first."""

    def deflate(block: memoryview) -> bytes:
        compressor = isal_zlib.compressobj(1, wbits=-15)
        return compressor.compress(block) + compressor.flush(isal_zlib.Z_SYNC_FLUSH)

    size = sum(part.size for part in parts)
    # Few blocks, since each takes the GIL from a thread that may be feeding a GPU.
    step = min(max(size // 12, _BLOCK), 8 * _BLOCK)
    blocks = [part[start : start + step].data for part in parts for start in range(0, part.size, step)]
    stream.write(_GZIP_HEADER)
    checksum = 0
    with ThreadPoolExecutor(threads := thread_count()) as pool:
        in_order = pool.map if threads > 1 and size > _BLOCK else map
        for block, deflated in zip(blocks, in_order(deflate, blocks), strict=True):
            checksum = isal_zlib.crc32(block, checksum)
            stream.write(deflated)
    stream.write(isal_zlib.compressobj(wbits=-15).flush())
    stream.write(struct.pack("<II", checksum, size % 2**32))
