"""Paths, digests, atomic writes, and the files that ship with the package."""

import hashlib
import os
import shutil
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
    partial = _partial(path)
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


@contextmanager
def atomic_folder(path: Path) -> Iterator[Path]:
    """A folder to fill, which takes that name, and the place of any folder there, only once it is whole."""
    partial, old = _partial(path), _partial(path)
    try:
        partial.mkdir()
        yield partial
        if os.path.lexists(path):
            path.rename(old)
        partial.rename(path)
        remove(old)
    finally:
        remove(partial)


def remove(path: Path) -> None:
    shutil.rmtree(path) if path.is_dir() and not path.is_symlink() else path.unlink(missing_ok=True)


def files_under(folder: Path) -> list[Path]:
    return [Path(parent, name) for parent, _, names in sorted(os.walk(folder)) for name in sorted(names)]


def remove_partial_files(paths: Collection[Path]) -> None:
    """What a killed `atomic_write` of these left. Call it only while nothing else writes them."""
    prefixes = tuple(map(_partial_prefix, paths))
    for folder in {path.parent for path in paths}:
        for partial in folder.glob(".*.partial"):
            if partial.name.startswith(prefixes):
                remove(partial)


def _partial(path: Path) -> Path:
    return path.with_name(f"{_partial_prefix(path)}{os.urandom(8).hex()}.partial")


def _partial_prefix(path: Path) -> str:
    return f".{zlib.crc32(os.fsencode(path.name)):08x}-"


def write_text(path: Path, text: str) -> None:
    with atomic_write(path) as stream:
        stream.write(text.encode(errors="backslashreplace"))


def digest_of(*parts: bytes) -> str:
    """Short enough for a name."""
    return hashlib.sha256(b"\0".join(parts)).hexdigest()[:16]


def expanded(path: str | os.PathLike[str]) -> Path:
    """A ~ that names no home stays text, as in Office's `~$scans.csv`."""
    return Path(os.path.expanduser(path))  # noqa: PTH111 - which would raise


def absolute(path: str | os.PathLike[str], base: Path | None = None) -> Path:
    """Links keep their names."""
    return (base or Path.cwd()) / expanded(path)


def shipped(folder: str) -> Path:
    """`pipelines` or `data`: inside the package in a wheel, beside it in a checkout."""
    package = Path(__file__).parent
    in_wheel = package / "_shipped" / folder
    return in_wheel if in_wheel.is_dir() else package.parent / folder
