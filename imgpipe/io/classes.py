"""A folder of small pictures as one stack. Each folder in it is a class, and loose pictures have none."""

import os
import re
import unicodedata
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from imgpipe.errors import DataError, naming
from imgpipe.files import LEDGER_FILE, RECORD_FILE
from imgpipe.io.damage import ignoring, parsing
from imgpipe.io.padding import padded
from imgpipe.values import Image, Table
from imgpipe.values.stacks import as_label, stack_of

SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".gif", ".pgm", ".pbm", ".ppm", ".tif", ".tiff")
MAX_SIDE = 1024
_FORMATS = ["PNG", "JPEG", "BMP", "GIF", "PPM", "TIFF"]
_DEPTH = 3  # a class may have folders of its own, as for each writer


def files(folder: Path) -> list[Path]:
    """In the order of the stack: by name, with 2 before 10."""
    return list(pictures(folder, _DEPTH))


def pictures(folder: Path, depth: int) -> Iterator[Path]:
    with os.scandir(folder) as listing:
        entries = [each for each in listing if not each.name.startswith((".", "__MACOSX"))]
    for entry in sorted(
        entries, key=lambda each: (re.sub(r"\d+", lambda n: n[0].zfill(20), each.name), each.name)
    ):
        if not entry.is_dir():
            yield from [Path(entry.path)] * entry.name.lower().endswith(SUFFIXES)
        elif depth and not any(Path(entry.path, mark).exists() for mark in (LEDGER_FILE, RECORD_FILE)):
            yield from pictures(Path(entry.path), depth - 1)


def read(folder: Path) -> Image:
    from PIL import Image as Picture

    paths = files(folder)
    names = [path.relative_to(folder).as_posix() for path in paths]
    glyphs = []
    with ignoring(Picture.DecompressionBombWarning):
        for path, name in zip(paths, names, strict=True):
            with naming(name), parsing("a picture"), Picture.open(path, formats=_FORMATS) as picture:
                glyphs.append(_grey(picture))
    # macOS stores an accent apart from its letter.
    labels = [
        as_label(unicodedata.normalize("NFC", name.partition("/")[0])) if "/" in name else None
        for name in names
    ]
    columns: dict[str, Any] = (
        {"label": labels, "file": names} if any(each is not None for each in labels) else {"file": names}
    )
    is_even = len({glyph.shape for glyph in glyphs}) == 1
    return replace(stack_of(np.stack(glyphs) if is_even else padded(glyphs)), items=Table(columns))


def _grey(picture: Any) -> np.ndarray:
    if max(picture.size) > MAX_SIDE:
        raise DataError(
            f"It is {picture.width} × {picture.height}, but a glyph can be {MAX_SIDE:,} pixels a side."
        )
    if picture.format == "TIFF" and picture.n_frames > 1:
        raise DataError("It holds several pictures. Name it on its own, as a stack.")
    if picture.mode.startswith(("I", "F")):
        values = np.nan_to_num(np.asarray(picture, np.float32))
        return np.interp(values, (values.min(), values.max()), (0, 255)).round().astype(np.uint8)
    if not picture.has_transparency_data:
        return np.asarray(picture.convert("L"))
    grey, alpha = np.moveaxis(np.asarray(picture.convert("RGBA").convert("LA"), np.float32), 2, 0)
    paper = 255 * ((grey * alpha).sum() < 128 * alpha.sum())  # whichever the ink stands out from
    return (paper + (grey - paper) * alpha / 255).round().astype(np.uint8)
