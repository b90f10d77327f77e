"""Paths, atomic writes, and the files that ship with the package."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO


@contextmanager
def atomic_write(path: Path) -> Iterator[BinaryIO]:
    """Open a file that appears under its name only once it is whole."""
    partial = path.with_name(f".{os.urandom(8).hex()}.partial")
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


def remove_partial_files(folder: Path) -> None:
    """What a killed `atomic_write` left. Call it only while nothing else writes there."""
    for path in folder.glob(f".{'[0-9a-f]' * 16}.partial"):
        path.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with atomic_write(path) as stream:
        stream.write(text.encode(errors="backslashreplace"))


def absolute(path: str | os.PathLike[str], base: Path | None = None) -> Path:
    """Links keep their names, and a ~ that names no home stays text."""
    return (base or Path.cwd()) / os.path.expanduser(path)  # noqa: PTH111


def shipped(folder: str) -> Path:
    """`pipelines` or `data`: inside the package in a wheel, beside it in a checkout."""
    package = Path(__file__).parent
    in_wheel = package / "_shipped" / folder
    return in_wheel if in_wheel.is_dir() else package.parent / folder
