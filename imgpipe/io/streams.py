"""Voxels as bytes, plain or gzipped. They go through isal, which is far faster than the parsers' own gzip."""

import math
import os
import struct
import threading
import weakref
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from isal import igzip, isal_zlib

from imgpipe.chunks import Box, Source
from imgpipe.chunks.boxes import shape_of
from imgpipe.compute.threads import thread_count
from imgpipe.errors import DataError, naming, visible
from imgpipe.files import atomic_write
from imgpipe.io.damage import cut_short

_BLOCK = 1 << 20
_LONGEST_READ = 16 << 20
_ZLIB_OR_GZIP = 32 + 15
_GZIP_HEADER = b"\x1f\x8b\x08\0\0\0\0\0\0\xff"  # with no name and no time


def read_file(path: Path, offset: int, size: int) -> np.ndarray:
    with open_voxels(path) as stream:
        return read_bytes(stream, is_compressed(path), offset, size)


def open_voxels(path: Path) -> BinaryIO:
    if not path.is_file():  # a damaged header can name anything
        raise DataError(f"Its voxels should be in {visible(path.name[:100])}, which is missing.")
    return path.open("rb")


def read_bytes(file: BinaryIO, gzipped: bool, skip: int, size: int) -> np.ndarray:
    """From the file's current position."""
    stream: Any = igzip.open(file) if gzipped else file
    with _whole_gzip():
        stream.seek(skip, os.SEEK_CUR)
        raw = _next_bytes(stream, size)
        stream.read(_BLOCK)  # reaching the end makes gzip verify its checksum
    return raw


def inflate(file: BinaryIO, size: int) -> np.ndarray:
    """A zlib or gzip stream from the file's current position, which must hold just so many bytes."""
    raw, done, stream = np.empty(size, np.uint8), 0, isal_zlib.decompressobj(_ZLIB_OR_GZIP)
    with _whole_gzip():
        while not stream.eof:
            packed = stream.unconsumed_tail or file.read(_BLOCK // 4)
            block = np.frombuffer(stream.decompress(packed, _BLOCK), np.uint8)
            if done + block.size > size:
                raise DataError("It is damaged: it holds more voxels than its header claims.")
            if not (packed or block.size):
                raise cut_short(1)
            raw[done : done + block.size], done = block, done + block.size
    if done < size:
        raise cut_short(size - done)
    return raw


def mapped(path: Path, offset: int, shape: Sequence[int], dtype: np.dtype) -> Source:
    """Voxels that lie in a file as they would in memory."""
    if (missing := offset + math.prod(shape) * dtype.itemsize - path.stat().st_size) > 0:
        raise cut_short(missing)

    def read(box: Box) -> np.ndarray:
        with naming(path):
            return np.array(np.memmap(path, dtype, "r", offset, tuple(shape))[box])

    return Source(read, shape, dtype, (*[1] * (len(shape) - 1), shape[-1]), shared=True)


def lazy_file(path: Path, offset: int, shape: Sequence[int], dtype: np.dtype) -> Source:
    """In C order, with at least three axes. A gzipped one is read by planes, and is fast only forwards."""
    if not is_compressed(path):
        open_voxels(path).close()
        return mapped(path, offset, shape, dtype)
    file, lock, plane = open_voxels(path), threading.Lock(), shape[-2] * shape[-1] * dtype.itemsize
    stream: Any = igzip.open(file)

    def planes(first: int, count: int) -> np.ndarray:
        stream.seek(offset + first * plane)
        raw = _next_bytes(stream, count * plane)
        if first + count == math.prod(shape[:-2]):
            stream.read(_BLOCK)
        return raw.view(dtype).reshape(count, *shape[-2:])

    def read(box: Box) -> np.ndarray:
        piece, step = np.empty(shape_of(box), dtype), max(1, _LONGEST_READ // plane)
        with lock, naming(path), _whole_gzip():
            for outer in np.ndindex(piece.shape[:-3]):
                index = np.add([part.start for part in box[:-2]], (*outer, 0))
                first = int(np.ravel_multi_index(tuple(index), shape[:-2]))
                for at in range(0, piece.shape[-3], step):
                    some = piece[outer][at : at + step]
                    some[:] = planes(first + at, len(some))[:, box[-2], box[-1]]
        return piece

    weakref.finalize(read, file.close)
    return Source(read, shape, dtype, (*[1] * (len(shape) - 2), *shape[-2:]), serial=True)


def _next_bytes(stream: Any, size: int) -> np.ndarray:
    raw, done = np.empty(size, np.uint8), 0
    while done < size and (count := stream.readinto(raw[done : done + _BLOCK // 4].data)):
        done += count
    if done < size:
        raise cut_short(size - done)
    return raw


@contextmanager
def _whole_gzip() -> Iterator[None]:
    try:
        yield
    except (EOFError, igzip.BadGzipFile, isal_zlib.error) as error:  # type: ignore[misc]
        raise DataError(f"The file is cut short or damaged ({str(error).partition(' (')[0]}).") from None


def write_parts(path: Path, *parts: bytes | np.ndarray) -> None:
    """Compressed if the name says so."""
    with atomic_write(path) as stream:
        stream_parts(stream, is_compressed(path), *parts)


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


def is_compressed(path: Path) -> bool:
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
