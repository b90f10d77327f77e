"""Read and write images. The file's name picks the format."""

import os
from collections.abc import Iterator
from contextlib import suppress
from importlib import import_module
from os import PathLike
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from imgpipe.errors import DataError, naming
from imgpipe.io.selecting import Selection, select, volumes_by_time
from imgpipe.io.zarr_nodes import Node, is_node
from imgpipe.values import Image, Model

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
    ".dcm": "dicom",
    ".ima": "dicom",
    ".nrrd": "nrrd",
    ".nhdr": "nrrd",
    ".mha": "metaimage",
    ".mhd": "metaimage",
    ".ome.tif": "tiff",
    ".ome.tiff": "tiff",
    ".tif": "tiff",
    ".tiff": "tiff",
    ".ome.zarr": "zarr",
    ".zarr": "zarr",
    ".png": "picture",
    ".jpg": "picture",
    ".jpeg": "picture",
}
SUFFIXES = tuple(_FORMATS)
ZARR_SUFFIX = ".ome.zarr"
# A search for scans passes these by.
_STACK_FORMATS = {".npz": "npz", ".cdb": "cdb"}
_FORMATS |= _STACK_FORMATS
_DICOM_MARK = 128, b"DICM"


def read(
    path: str | PathLike[str],
    *,
    channel: int | str | None = None,
    time: int | None = None,
    level: int | None = None,
    lazy: bool = False,
) -> Image:
    """Read an image file, a Zarr, a DICOM series' folder, or a folder of small pictures as a stack.

    Only the geometry of a header is kept.

    Args:
        channel: The one to take, by its name or counting from 0.
        time: The time point to take, counting from 0.
        level: The level of an OME-Zarr's pyramid. 0 is the finest.
        lazy: Leave the voxels of a Zarr, or of a large TIFF or NIfTI, in their file until they are needed.
    """
    path = Path(path).expanduser()
    with naming(path), np.errstate(all="ignore"):  # unused header fields can hold anything
        if not path.is_dir() and not path.stat().st_size:
            raise DataError("The file is empty.")
        name = _format_of(path)
        if level and name != "zarr":
            raise DataError(f"It has no level {level}: only OME-Zarr is read as a pyramid.")
        in_part = lazy or channel is not None or time is not None
        options = [level] if name == "zarr" else [in_part] * (name in ("tiff", "nifti"))
        image = select(_module(name).read(path, *options), channel, time)
        return image if lazy else image.loaded()


def selection_beside(path: Path, first: Selection) -> Selection:
    """For a case's other input: the first one's level and time, where it has any."""
    has_times = first.time is not None and len(volumes_by_time(read(path, lazy=True))) > 1
    return Selection(None, first.time if has_times else None, first.level if is_zarr(path) else None)


def read_model(path: str | PathLike[str]) -> Model:
    """Read a model's .npz file."""
    path = Path(path).expanduser()
    with naming(path):
        path.stat()
        return _module("npz").read_model(path)


def write(image: Any, path: str | PathLike[str]) -> None:
    """Write an Image, an array or a Model. The file appears only once it is whole."""
    path = Path(path).expanduser()
    with naming(path):
        if isinstance(image, Model):
            if _named_format(path) != "npz":
                raise DataError("A model's name must end in .npz.")
            path.parent.mkdir(parents=True, exist_ok=True)
            return _module("npz").write_model(image, path)
        image = image if isinstance(image, Image) else Image(image)
        module = _module(_named_format(path))
        path.parent.mkdir(parents=True, exist_ok=True)
        module.write((image if _named_format(path) == "zarr" else image.loaded()).on("cpu"), path)


def stem(path: Path) -> str:
    """The file's name less its format's suffixes."""
    name, suffix = Path(os.path.abspath(path)).name, _suffix(path)  # noqa: PTH100 - links keep their names
    return name[: -len(suffix)] if suffix else name


def files_of(path: Path) -> list[Path]:
    """Every file that holds part of this image. The first holds voxels."""
    if is_zarr(path):
        return _module("zarr").files(path)
    if path.is_dir():
        return list(dicom_files(path)) or _module("classes").files(path)
    name = _named_format(path)
    return _module(name).files(path) if name else [path]


def dicom_files(folder: Path) -> Iterator[Path]:
    return filter(is_dicom, sorted(folder.iterdir()))


def is_dicom(path: Path) -> bool:
    """By suffix or by content, since scanners often leave the suffix out."""
    if path.name.startswith((".", "DICOMDIR")) or _named_format(path) not in (None, "dicom"):
        return False
    with suppress(OSError):
        return path.is_file() and _format_of(path) == "dicom"
    return False


def is_image(path: Path) -> bool:
    return _suffix(path) in SUFFIXES or is_dicom(path)


def is_zarr(path: Path) -> bool:
    return path.is_dir() and (_named_format(path) == "zarr" or is_node(path))


def holds_several_images(zarr: Path) -> bool:
    """As a plate does, or any of its rows and wells. If it is damaged, reading it will say so."""
    with suppress(Exception):
        node, image = Node(zarr), Node(zarr).image()
        return bool(node.children()) and (not image or (image != node and is_node(zarr.parent)))
    return False


def is_stack(path: Path) -> bool:
    """A file of a stack's format, or a folder with none of those that holds pictures or folders of them."""
    if not path.is_dir():
        return _suffix(path) in _STACK_FORMATS
    return not any(_suffix(each) in _STACK_FORMATS for each in path.iterdir()) and any(
        _module("classes").pictures(path, 1)
    )


def result_suffix(path: Path) -> str:
    """How the images computed from this file are saved."""
    if _suffix(path) in _STACK_FORMATS:
        return ".npz"
    if is_zarr(path):
        return ZARR_SUFFIX
    return ".tif" if _named_format(path) in ("tiff", "picture") and not path.is_dir() else ".nii.gz"


def _suffix(path: Path) -> str | None:
    return next(filter(path.name.lower().endswith, _FORMATS), None)


def _named_format(path: Path) -> str | None:
    return _FORMATS.get(_suffix(path) or "")


def _format_of(path: Path) -> str | None:
    if is_zarr(path):
        return "zarr"
    if path.is_dir():
        return "classes" if not any(dicom_files(path)) and is_stack(path) else "dicom"
    if name := _named_format(path):
        return name
    offset, mark = _DICOM_MARK
    with path.open("rb") as stream:
        return "dicom" if stream.read(offset + len(mark))[offset:] == mark else None


def _module(name: str | None) -> ModuleType:
    if name is None:
        raise DataError(f"Its name does not end in one of the known formats: {', '.join(_FORMATS)}.")
    return import_module(f"imgpipe.io.{name}")
