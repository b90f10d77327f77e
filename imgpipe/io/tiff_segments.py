"""The strips and tiles of a TIFF, read all at once or a few at a time."""

import math
import operator
import re
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import tifffile

from imgpipe.chunks import Box, Grid, Lazy, Source
from imgpipe.chunks.boxes import shape_of, within
from imgpipe.compute.threads import thread_count
from imgpipe.errors import DataError, naming
from imgpipe.io.damage import logged_by, parsing
from imgpipe.io.streams import mapped

_LOSSES = re.compile(
    r"page offset|corrupt|missing|truncated|failed to (read|reshape)|cannot read"
    r"|TiffTag (25[6-9]|270|277|284|317|339) ",  # these say how to decode, and would give way to defaults
    re.IGNORECASE,
)


@contextmanager
def refusing_losses() -> Iterator[None]:
    """tifffile only logs that it skipped pages, or filled them with zeros. This hears one thread."""
    with logged_by(tifffile.logger()) as logged:
        yield
    if any(map(_LOSSES.search, logged)):
        raise ValueError("some of its pages, pixels or metadata are missing")


def check_complete(series: Any) -> None:
    """tifffile fills in zeros for strips and tiles that are not listed, or are cut short."""
    if series.dataoffset is None and len(series.keyframe.dataoffsets) < math.prod(series.keyframe.chunked):
        raise ValueError("it lists too few strips or tiles for its size")
    if series.keyframe.is_tiled:
        for page in filter(None, series):
            if max(map(operator.add, page.dataoffsets, page.databytecounts)) > page.parent.filehandle.size:
                raise DataError("The file is cut short.")


def loaded_series(series: Any) -> np.ndarray:
    threads = thread_count()
    if threads > 1 and series.dataoffset is None:  # tifffile then decodes, and logs, in threads of its own
        for key in {page.keyframe for page in series if page}:
            key.decode = refusing_losses()(key.decode)
    return series.asarray(maxworkers=threads)


def lazy_series(series: Any) -> Lazy:
    """Of one of tifffile's series. Its file can then be closed."""
    key, path = series.keyframe, Path(series.parent.filehandle.path)
    if series.dataoffset is not None:
        return mapped(
            path, series.dataoffset, series.shape, series.dtype.newbyteorder(series.parent.byteorder)
        )
    # Every page has five axes: separate samples, depth, rows, columns, and interleaved samples.
    lengths = [length for length in series.shape if length > 1]
    outer = lengths[: len(lengths) - sum(length > 1 for length in key.shaped)]
    pages = [(page.parent.filehandle.path, page.dataoffsets, page.databytecounts) for page in series if page]
    if len(pages) != math.prod(outer):
        raise DataError(
            f"It is cut short or damaged: it has {len(pages):,} of its {math.prod(outer):,} pages."
        )
    sides = (
        (key.tiledepth, key.tilelength, key.tilewidth)
        if key.is_tiled
        else (1, key.rowsperstrip, key.imagewidth)
    )
    segments = Grid.of(key.shaped, (1, *sides, key.shaped[-1]))
    decode = refusing_losses()(key.decode)
    jpeg = {"jpegtables": key.jpegtables, "jpegheader": key.jpegheader}

    def read(box: Box) -> np.ndarray:
        piece, inner = np.zeros(shape_of(box), series.dtype), box[len(outer) :]

        def fill(index: tuple[int, ...], number: int, own: Box) -> None:
            place = tuple(n + part.start for n, part in zip(index, box, strict=False))
            page = np.ravel_multi_index(place, outer) if outer else 0
            name, offsets, sizes = pages[page]
            if sizes[number]:
                with Path(name).open("rb") as file:
                    file.seek(offsets[number])
                    segment = decode(file.read(sizes[number]), number, **jpeg)[0]
                piece[index][within(inner, own)] = segment[None][within(own, inner)]

        tasks = [
            (index, *found)
            for index in np.ndindex(piece.shape[: len(outer)])
            for found in segments.touching(inner)
        ]
        with naming(path), parsing("TIFF"), ThreadPoolExecutor(threads := thread_count()) as pool:
            list((pool.map if threads > 1 else map)(fill, *zip(*tasks, strict=True)))
        return piece

    blocks = *[1] * len(outer), *segments.edges
    return Source(read, (*outer, *key.shaped), series.dtype, blocks).reshape(series.shape)
