"""Tell whether a file is what it was, without reading it again unless it has been touched."""

import os
import stat
import struct
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from isal.isal_zlib import crc32

from imgpipe import io
from imgpipe.io.classes import SUFFIXES as PICTURES

_BLOCK = 4 << 20
_MOST_BYTES_READ = 2 << 30  # a larger image goes by its files' sizes and times of modification


class Stamp(NamedTuple):
    size: int
    checksum: int
    touched: int  # a digest of its times


Stamps = dict[str, Stamp | None]  # None for what is missing, or not yet written


def stamp_file(path: str | Path, known: Stamp | None = None) -> Stamp | None:
    is_store = str(path).endswith(io.ZARR_SUFFIX)
    return stamp_image(str(path), known) if is_store else _stamp((path,), known)


def stamp_image(path: str, known: Stamp | None = None) -> Stamp | None:
    """Of every file that holds a part of it."""
    try:
        files = tuple(io.files_of(Path(path)))
    except OSError:
        return None
    # The folder that a glyph lies in is its label, and a chunk's name is its place.
    named = files if io.is_zarr(Path(path)) else (file for file in files if file.suffix.lower() in PICTURES)
    below = (os.fsencode(file)[len(os.fsencode(path)) :] for file in named)
    return _stamp(files, known, crc32(b"\0".join(below)) if files[1:] else 0)


def same(first: Stamp | None, second: Stamp | None) -> bool:
    return (first and first[:2]) == (second and second[:2])


def stamps_from(document: Mapping[str, list[int] | None]) -> Stamps:
    """Names that could point outside their folder are dropped."""
    return {
        name: Stamp(*stamp) if stamp else None
        for name, stamp in document.items()
        if name.strip(".") and "/" not in name and "\\" not in name
    }


def _stamp(files: tuple[str | Path, ...], known: Stamp | None, names: int = 0) -> Stamp | None:
    size, touched, modified = 0, names, names
    try:
        for status in map(os.stat, files):
            if not stat.S_ISREG(status.st_mode):  # a pipe would never end
                return None
            size += status.st_size
            # Copying can keep a file's time of modification, but not its time of change.
            touched = crc32(struct.pack("<2d", status.st_mtime, status.st_ctime), touched)
            modified = crc32(struct.pack("<2q", status.st_size, status.st_mtime_ns), modified)
        if size > _MOST_BYTES_READ:
            return Stamp(size, modified, touched)
        if known and (known.size, known.touched) == (size, touched):
            return known
        return _read_stamp(files, size, touched, names)
    except OSError, ValueError:
        return None


@lru_cache(16)  # many cases can share one file
def _read_stamp(files: tuple[str | Path, ...], size: int, touched: int, checksum: int) -> Stamp:
    for file in files:
        with Path(file).open("rb", buffering=0) as stream:
            while block := stream.read(min(_BLOCK, size + 1)):
                checksum = crc32(block, checksum)
    return Stamp(size, checksum, touched)
