"""Read and write images. The file's name picks the format."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from os import PathLike
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from imgpipe.errors import DataError
from imgpipe.values import Image

# Each module has `read(path)`, `write(image, path)` and `files(path)`.
_FORMATS = {
    ".nii.gz": "nifti",
    ".nii": "nifti",
    ".hdr.gz": "nifti",
    ".img.gz": "nifti",
    ".hdr": "nifti",
    ".img": "nifti",
    ".mgz": "mgh",
    ".mgh": "mgh",
}


def read(path: str | PathLike[str]) -> Image:
    """Read a NIfTI, Analyze or MGZ file. Of its header, only the geometry is kept."""
    path = Path(path).expanduser()
    with _naming(path), np.errstate(all="ignore"):  # unused header fields can hold anything
        if path.is_dir():
            raise DataError("It is a folder, not an image file.")
        if not path.stat().st_size:
            raise DataError("The file is empty.")
        return _format(path).read(path)


def write(image: Any, path: str | PathLike[str]) -> None:
    """Write an Image or an array. The file appears only once it is whole."""
    path = Path(path).expanduser()
    with _naming(path):
        image = image if isinstance(image, Image) else Image(image)
        module = _format(path)
        path.parent.mkdir(parents=True, exist_ok=True)
        module.write(image.on("cpu"), path)


def stem(path: Path) -> str:
    """The file's name less its format's suffixes."""
    suffix = _suffix(path)
    return path.name[: -len(suffix)] if suffix else path.stem


def files_of(path: Path) -> list[Path]:
    """Every file that holds part of this image."""
    return _format(path).files(path) if _suffix(path) else [path]


def _suffix(path: Path) -> str | None:
    return next((suffix for suffix in _FORMATS if path.name.lower().endswith(suffix)), None)


def _format(path: Path) -> ModuleType:
    suffix = _suffix(path)
    if suffix is None:
        raise DataError(f"Its name does not end in one of the known formats: {', '.join(_FORMATS)}.")
    return import_module(f"imgpipe.io.{_FORMATS[suffix]}")


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    try:
        yield
    except DataError as error:
        raise DataError(f"{path}: {error}") from None
    except OSError as error:
        raise DataError(f"{path}: {error.strerror or error}.") from None
