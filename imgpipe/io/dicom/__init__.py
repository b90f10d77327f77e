"""DICOM: one file, or a folder that holds one series. It is read, and never written."""

import os
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from imgpipe.compute.threads import thread_count
from imgpipe.errors import DataError, warn
from imgpipe.io.common import checked_size, stacked_image, without_colour
from imgpipe.io.damage import ignoring, parsing
from imgpipe.io.dicom.frames import Frame, Instance, read_instance
from imgpipe.io.dicom.geometry import arrange
from imgpipe.io.dicom.pixels import Encoding
from imgpipe.io.formats import Format
from imgpipe.io.paths import dicom_files, is_dicom
from imgpipe.values import Image

FORMAT = Format(suffixes=(".dcm", ".ima"))


def read(path: Path) -> Image:
    # pydicom's warnings about odd values can quote a patient's details.
    with ignoring(Warning):
        encodings: dict[Any, Encoding] = {}
        files = dicom_files(path) if path.is_dir() else [path]
        found = (read_instance(file, file == path, encodings) for file in files)
        instances = [instance for instance in found if instance]
        _check_one_series(instances, path)
        with parsing("DICOM"):
            frames = [frame for instance in instances for frame in instance.frames]
            order, affine, unit, leading = arrange(frames)
            pixels = _pixels(instances, frames, order)
        partial = path.is_file() and len(frames) == 1 and _has_sibling(path, instances[0])
    if partial:
        warn("This is one slice of a series. To read the volume, name its folder.")
    if pixels.ndim == 5:
        colours = without_colour(np.moveaxis(pixels, -1, 0))
        if len(colours) > 1 and len(pixels) > 1:
            raise DataError(
                "It holds several frames in colour, but only one axis besides space is supported."
            )
        pixels, leading = (colours[:, 0], "channel") if len(colours) > 1 else (colours[0], leading)
    volumes = pixels.transpose(0, 3, 2, 1)
    if frames[0].position is None:
        return stacked_image(volumes[..., 0], leading, "ij", affine, unit)
    return stacked_image(volumes, leading, "ijk", affine, unit)


def write(image: Image, path: Path) -> None:
    raise DataError("imgpipe does not write DICOM, which needs a patient's details. Use NIfTI.")


def _has_sibling(path: Path, instance: Instance) -> bool:
    with os.scandir(path.parent) as listing:  # not listed in full, since each of its files may be a case
        other = next(filter(is_dicom, (Path(each) for each in listing if each.name != path.name)), None)
    with suppress(DataError):
        return bool(
            other and (sibling := read_instance(other, True, {})) and sibling.series == instance.series
        )
    return False


def _check_one_series(instances: list[Instance], path: Path) -> None:
    if not instances:
        if not path.is_dir():
            raise DataError("It is a DICOM file with no image in it, or is cut short.")
        raise DataError(
            "It is a folder with no DICOM image directly in it. Name a series' folder, or image files."
        )
    series = Counter(instance.series for instance in instances)
    if len(series) > 1:
        listed = ", ".join(
            f"number {number} in {count} files" for (_, number), count in list(series.items())[:8]
        )
        raise DataError(f"It holds {len(series)} series ({listed}). Put each in a folder of its own.")


def _pixels(instances: list[Instance], frames: list[Frame], order: np.ndarray) -> np.ndarray:
    """By volume, slice, row, column and perhaps colour, scaled to their real values."""
    encodings = {instance.encoding for instance in instances}
    shape, *other_shapes = {encoding.shape for encoding in encodings}
    if other_shapes:
        raise DataError("Its images differ in size, as when a localiser is among them. Move those out.")
    scalings = {(frame.slope, frame.intercept) for frame in frames}
    dtype = np.result_type(*(encoding.real_dtype(scalings) for encoding in encodings))
    checked_size((order.size, *shape), dtype.itemsize)
    pixels = np.empty((order.size, *shape), dtype)
    slots = {id(frames[index]): slot for slot, index in enumerate(order.ravel().tolist())}

    def fill(instance: Instance) -> None:
        for frame, stored in zip(instance.frames, instance.decode(), strict=True):
            if id(frame) in slots:  # not a copy of another file
                out = pixels[slots[id(frame)]]
                out[...] = stored
                if frame.slope != 1:
                    out *= dtype.type(frame.slope)
                if frame.intercept:
                    out += dtype.type(frame.intercept)

    with ThreadPoolExecutor(thread_count()) as pool:
        list((pool.map if instances[0].encoding.compressed else map)(fill, instances))
    return pixels.reshape(*order.shape, *pixels.shape[1:])
