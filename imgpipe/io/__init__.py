"""Read and write images. The file's name picks the format."""

from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from imgpipe.errors import DataError, naming
from imgpipe.files import expanded
from imgpipe.io.common import check_spacing
from imgpipe.io.formats import FORMATS, module_of, named_format, suffix_of
from imgpipe.io.paths import (
    SUFFIXES,
    ZARR_SUFFIX,
    dicom_files,
    files_of,
    format_of,
    holds_several_images,
    is_dicom,
    is_image,
    is_stack,
    is_zarr,
    result_suffix,
    stem,
)
from imgpipe.io.selecting import Selection, select, volumes_by_time
from imgpipe.values import Image, Model

__all__ = [
    "SUFFIXES",
    "ZARR_SUFFIX",
    "dicom_files",
    "files_of",
    "holds_several_images",
    "is_dicom",
    "is_image",
    "is_stack",
    "is_zarr",
    "read",
    "read_beside",
    "read_model",
    "result_suffix",
    "selection_beside",
    "stem",
    "write",
]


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
    path = expanded(path)
    with naming(path), np.errstate(all="ignore"):  # unused header fields can hold anything
        if not path.is_dir() and not path.stat().st_size:
            raise DataError("The file is empty.")
        name = format_of(path)
        if level and name != "zarr":
            raise DataError(f"It has no level {level}: only OME-Zarr is read as a pyramid.")
        options: dict[str, Any] = {"level": level} if level else {}
        if name in FORMATS and FORMATS[name].lazy:
            options["lazy"] = lazy or channel is not None or time is not None
        image = select(module_of(name).read(path, **options), channel, time)
        check_spacing(image)
        return image if lazy else image.loaded()


def read_beside(path: Path, first: Selection) -> Image:
    """A case's other input, lazily, at the first one's level and time where it has any."""
    image = read(path, level=first.level if is_zarr(path) else None, lazy=True)
    with naming(path):
        return select(image, time=first.time) if len(volumes_by_time(image)) > 1 else image


def selection_beside(path: Path, first: Selection) -> Selection:
    """What `read_beside` takes."""
    has_times = first.time is not None and len(volumes_by_time(read(path, lazy=True))) > 1
    return Selection(None, first.time if has_times else None, first.level if is_zarr(path) else None)


def read_model(path: str | PathLike[str]) -> Model:
    """Read a model's .npz file."""
    path = expanded(path)
    with naming(path):
        path.stat()
        return module_of("npz").read_model(path)


def write(image: Any, path: str | PathLike[str]) -> None:
    """Write an Image, an array or a Model. The file appears only once it is whole."""
    path = expanded(path)
    with naming(path):
        name = named_format(path)
        if isinstance(image, Model):
            if name != "npz":
                raise DataError("A model's name must end in .npz.")
            save = module_of(name).write_model
        else:
            if not hasattr(module := module_of(name), "write"):
                raise DataError(f"imgpipe does not write {suffix_of(path)} files. Use {result_suffix(path)}.")
            save, image = module.write, image if isinstance(image, Image) else Image(image)
            image = (image if name == "zarr" else image.loaded()).on("cpu")
        path.parent.mkdir(parents=True, exist_ok=True)
        save(image, path)
