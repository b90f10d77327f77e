"""Paths, digests, atomic writes, and the files that ship with the package."""

import hashlib
import os
import zlib
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

SAMPLES = {"brain-tissue": "colin27.nii.gz", "nuclei": "nuclei.tif"}  # in `data`, by their pipeline
LEDGER_FILE, RECORD_FILE = "cohort.json", "run.json"  # they mark the results of a cohort and of a case


@contextmanager
def atomic_write(path: Path) -> Iterator[BinaryIO]:
    """Open a file that appears under its name only once it is whole."""
    partial = path.with_name(f"{_partial_prefix(path)}{os.urandom(8).hex()}.partial")
    try:
        with partial.open("xb") as stream:
            yield stream
        partial.replace(path)
    except OSError as error:
        if error.errno and error.filename in (None, str(partial)):
            error.filename = str(path)
        raise
    finally:
        partial.unlink(missing_ok=True)


def remove_partial_files(paths: Collection[Path]) -> None:
    """What a killed `atomic_write` of these left. Call it only while nothing else writes them."""
    prefixes = tuple(map(_partial_prefix, paths))
    for folder in {path.parent for path in paths}:
        for partial in folder.glob(".*.partial"):
            if partial.name.startswith(prefixes):
                partial.unlink(missing_ok=True)


def _partial_prefix(path: Path) -> str:
    return f".{zlib.crc32(os.fsencode(path.name)):08x}-"


def write_text(path: Path, text: str) -> None:
    with atomic_write(path) as stream:
        stream.write(text.encode(errors="backslashreplace"))


def digest_of(*parts: bytes) -> str:
    """Short enough for a name."""
    return hashlib.sha256(b"\0".join(parts)).hexdigest()[:16]


def absolute(path: str | os.PathLike[str], base: Path | None = None) -> Path:
    """Links keep their names, and a ~ that names no home stays text."""
    return (base or Path.cwd()) / os.path.expanduser(path)  # noqa: PTH111


def shipped(folder: str) -> Path:
    """`pipelines` or `data`: inside the package in a wheel, beside it in a checkout."""
    package = Path(__file__).parent
    in_wheel = package / "_shipped" / folder
    return in_wheel if in_wheel.is_dir() else package.parent / folder
