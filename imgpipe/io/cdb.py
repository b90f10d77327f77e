"""The Hoda collection's files of labelled glyphs (Khosravi and Kabir 2007)."""

import struct
from pathlib import Path
from typing import Any

import numpy as np

from imgpipe.errors import DataError
from imgpipe.io.common import checked_size
from imgpipe.io.damage import parsing
from imgpipe.io.formats import Format
from imgpipe.io.padding import padded
from imgpipe.values import Image
from imgpipe.values.stacks import stack_of

FORMAT = Format(suffixes=(".cdb",), results=".npz", stacks=True)
_HEADER_BYTES, _IS_GREY_AT, _RECORD_MARK = 1024, 522, 0xFF


def read(path: Path) -> Image:
    raw = path.read_bytes()
    with parsing("a Hoda .cdb file"):
        labels, widths, heights, payloads = zip(*_records(raw), strict=True)
        if raw[_IS_GREY_AT]:  # column by column
            columns = zip(payloads, widths, heights, strict=True)
            stack = padded([np.frombuffer(each, np.uint8).reshape(size).T for each, *size in columns])
        else:
            sizes, runs = np.multiply(widths, heights), np.frombuffer(b"".join(payloads), np.uint8)
            checked_size([sizes.sum()], 1)
            pixels = _unpacked(runs, np.array(list(map(len, payloads))), np.array(widths), sizes)
            rows = zip(sizes.cumsum().tolist(), heights, widths, strict=True)
            stack = padded([pixels[end - h * w : end].reshape(h, w) for end, h, w in rows], paper=0)
    return stack_of(stack, labels)


def _records(raw: bytes) -> list[tuple[Any, ...]]:
    """The label, width, height and bytes of each glyph."""
    height, width, count = struct.unpack_from("<BBI", raw, 4)
    head = struct.Struct("<BBH" if height and width else "<BBBBH")
    records: list[tuple[Any, ...]] = []
    at = _HEADER_BYTES
    for _ in range(count):
        mark, label, *size, length = head.unpack_from(raw, at)
        at += head.size + length
        if mark != _RECORD_MARK or at > len(raw):
            raise ValueError(f"glyph {len(records):,} is not whole")
        records.append((label, *(size or (width, height)), raw[at - length : at]))
    if raw[at : at + 1] == bytes([_RECORD_MARK]):
        raise ValueError("it holds more glyphs than its header counts")
    if not records:
        raise DataError("It holds no glyph.")
    return records


def _unpacked(runs: np.ndarray, counts: np.ndarray, widths: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Each row is runs of background and ink by turns, starting with background."""
    ends = runs.cumsum(dtype=np.int64)
    if not np.array_equal(ends[counts.cumsum() - 1], sizes.cumsum()):
        raise ValueError("a glyph's runs do not match its size")
    into_glyph = ends - runs - np.repeat(sizes.cumsum() - sizes, counts)
    row_start = ends - runs - into_glyph % np.repeat(widths, counts)
    numbers = np.arange(len(runs))
    first_in_row = np.maximum.accumulate(np.where(np.diff(row_start, prepend=-1) != 0, numbers, 0))
    return np.repeat(((numbers - first_in_row) & 1).astype(np.uint8) * np.uint8(255), runs)
