"""TIFF, with the axes and the voxel size that OME's or ImageJ's metadata give. It is written as OME-TIFF."""

from dataclasses import replace
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import tifffile

from imgpipe.chunks import Lazy, stack
from imgpipe.compute.threads import thread_count
from imgpipe.errors import DataError
from imgpipe.files import atomic_write
from imgpipe.io.axes import arranged, unit_factors
from imgpipe.io.common import (
    ALL_DTYPES,
    affine_from,
    checked_size,
    in_dtype,
    is_large,
    small_boxes,
    without_colour,
)
from imgpipe.io.damage import parsing
from imgpipe.io.formats import Format
from imgpipe.io.notes import as_noted, note_of
from imgpipe.io.tiff_segments import check_complete, lazy_series, loaded_series, refusing_losses
from imgpipe.values import Image
from imgpipe.values.length import known_unit

FORMAT = Format(suffixes=(".ome.tif", ".ome.tiff", ".tif", ".tiff"), results=".tif", lazy=True)
_RESOLUTION_UNITS = {2: "inch", 3: "cm", 4: "mm", 5: "um"}
_COARSEST_UM = 20  # a coarser resolution is a setting for print, such as 300 dpi
_NO_UUID = "00000000-0000-0000-0000-000000000000"  # tifffile's own holds the time and the machine's address
_BIG = (4 << 30) - (32 << 20)


def read(path: Path, lazy: bool = False) -> Image:
    with parsing("TIFF"), refusing_losses(), tifffile.TiffFile(path) as file:
        data, letters = _voxels(file, lazy)
        description = (
            ElementTree.fromstring(file.ome_metadata).find("{*}Image") if file.ome_metadata else None
        )
        if "S" in letters:
            samples = np.moveaxis(data, letters.index("S"), 0)
            data = np.moveaxis(_channels(samples, file.pages.first), 0, letters.index("S"))
        image = arranged(data, letters, _channel_names(description, data.shape, letters))
        sizes, unit = _voxel_size(file, description, image.spatial_axes)
    image = replace(image, affine=affine_from(np.diag(sizes)), unit=unit)
    return as_noted(
        image, None if description is None else description.findtext("{*}Description"), placed=False
    )


def _channel_names(ome: Any, shape: tuple[int, ...], letters: str) -> list[str]:
    names = [] if ome is None else [each.get("Name") for each in ome.iterfind("{*}Pixels/{*}Channel")]
    fits = "C" in letters and "S" not in letters and len(names) == shape[letters.index("C")]
    return [name or str(n) for n, name in enumerate(names)] if fits and any(names) else []


def _channels(samples: Any, page: Any) -> Any:
    """Without alpha, and as one if the colours are equal throughout."""
    if page.photometric not in (tifffile.PHOTOMETRIC.RGB, tifffile.PHOTOMETRIC.YCBCR):
        return samples[:1] if any(page.extrasamples) else samples
    if not isinstance(samples, Lazy):
        return without_colour(samples[:3])
    pieces = (np.asarray(samples[slice(3), *box]) for box in small_boxes(samples[0]))
    return samples[: 3 if any(len(without_colour(piece)) > 1 for piece in pieces) else 1]


def _voxels(file: tifffile.TiffFile, lazy: bool) -> tuple[Any, str]:
    if not file.series:
        raise ValueError("it has no pages")
    largest = max(series.size for series in file.series)
    main = [series for series in file.series if series.size > largest / 4]  # without thumbnails
    first = main[0]
    if any((series.shape, series.dtype) != (first.shape, first.dtype) for series in main):
        raise DataError(f"It holds {len(main)} images of different sizes or types. Save them separately.")
    size = checked_size((len(main), *first.shape), first.dtype.itemsize, lazy)
    for each in main:
        check_complete(each)
    arrays = [lazy_series(each) if lazy and is_large(size) else loaded_series(each) for each in main]
    if len(arrays) == 1:
        return arrays[0], first.axes
    # OME's images are separate positions. In other files they are pages that were added one by one.
    return stack(arrays), ("R" if file.is_ome else "I") + first.axes


def _voxel_size(file: tifffile.TiffFile, ome: Any, axes: tuple[str, ...]) -> tuple[list[float], str | None]:
    stated = _stated_sizes(file, ome)
    if not (found := unit_factors({axis: unit for axis, (size, unit) in stated.items() if size > 0}, axes)):
        return [1.0] * len(axes), None
    factors, unit = found
    return [stated[axis][0] * factor for axis, factor in zip(axes, factors, strict=True)], unit


def _stated_sizes(file: tifffile.TiffFile, ome: Any) -> dict[str, tuple[float, str]]:
    if ome is not None:
        pixels = ome.find("{*}Pixels").attrib
        keys = {axis: f"PhysicalSize{axis.upper()}" for axis in "zyx"}
        return {
            axis: (float(pixels.get(key, 0)), pixels.get(f"{key}Unit", "um")) for axis, key in keys.items()
        }
    page = file.pages.first
    x, y = (1 / each if each else 0 for each in page.resolution)
    if (imagej := file.imagej_metadata) and "unit" in imagej:
        # ImageJ leaves out a spacing of 1.
        sizes = {"z": abs(float(imagej.get("spacing", 1))), "y": y, "x": x}
        return {axis: (size, str(imagej.get(f"{axis}unit", imagej["unit"]))) for axis, size in sizes.items()}
    unit, factor = known_unit(_RESOLUTION_UNITS.get(page.resolutionunit, ""))
    factor *= 1000 if unit == "mm" else 1
    return {"y": (y * factor, "um"), "x": (x * factor, "um")} if unit and x * factor < _COARSEST_UM else {}


def write(image: Image, path: Path) -> None:
    if len(image.shape) < 2:
        raise DataError("A TIFF needs at least two axes. Use NIfTI.")
    data, letters = in_dtype(image.data, ALL_DTYPES[:-2]), "ZYX"[-len(image.shape) :]
    leading = {None: "", "time": "T"}.get(image.leading_axis, "C")
    metadata: dict[str, Any] = {"axes": leading + letters, "Description": note_of(image), "UUID": _NO_UUID}
    options: dict[str, Any] = {}
    if leading == "C" and image.names:
        metadata["Channel"] = {"Name": list(image.names)}
    if image.unit:
        micrometres = (image.spacing_mm * 1000).tolist()
        metadata |= {f"PhysicalSize{letter}": size for letter, size in zip(letters, micrometres, strict=True)}
        options |= {
            "resolution": (1e4 / micrometres[-1], 1e4 / micrometres[-2]),
            "resolutionunit": "CENTIMETER",
        }
    if image.kind in ("mask", "labels"):
        options |= {"compression": "zlib", "compressionargs": {"level": 1}, "maxworkers": thread_count()}
    with atomic_write(path) as stream:
        tifffile.imwrite(
            stream,
            data,
            ome=True,
            bigtiff=data.nbytes > _BIG,
            photometric="minisblack",
            metadata=metadata,
            **options,
        )
