"""NRRD, as one file or with a detached header."""

import io
import sys
from pathlib import Path
from typing import Any, BinaryIO

import nrrd
import numpy as np

from imgpipe.errors import DataError
from imgpipe.files import atomic_write
from imgpipe.io.common import (
    ALL_DTYPES,
    LPS,
    affine_from,
    checked_size,
    in_dtype,
    stacked_image,
    without_colour,
)
from imgpipe.io.damage import parsing
from imgpipe.io.formats import Format
from imgpipe.io.notes import as_noted, note_of
from imgpipe.io.streams import open_voxels, read_bytes, stream_parts, write_parts
from imgpipe.values import Image
from imgpipe.values.length import known_unit

FORMAT = Format(suffixes=(".nrrd", ".nhdr"))
_TO_RAS = {"ras": (1, 1, 1), "las": (-1, 1, 1)}  # any other space counts as LPS, as in ITK
_REQUIRED = ("type", "dimension", "sizes", "encoding")
_SPATIAL_KINDS = ("domain", "space", "???", "none")


def files(path: Path) -> list[Path]:
    try:
        with parsing("NRRD"), path.open("rb") as stream:
            detached = _header(stream).get("datafile")
    except DataError, OSError:
        return [path]
    return [path.parent / detached, path] if detached else [path]


def _header(stream: BinaryIO) -> dict[str, Any]:
    """Fields can be spelt with or without spaces."""
    lines = (line.decode(errors="surrogateescape") for line in stream)  # pynrrd would drop all but ASCII
    return {name.replace(" ", ""): value for name, value in nrrd.read_header(lines).items()}


def read(path: Path) -> Image:
    with parsing("NRRD"), path.open("rb") as stream:
        header = _header(stream)
        if "datafile" in header:
            with open_voxels(path.parent / header.pop("datafile")) as detached:
                data = _voxels(header, detached)
        else:
            data = _voxels(header, stream)
        return as_noted(_placed(data, header), header.get("imgpipe"), placed=True)


def _voxels(header: dict[str, Any], stream: BinaryIO) -> np.ndarray:
    if missing := next((name for name in _REQUIRED if name not in header), None):
        raise DataError(f"It is cut short or damaged: its header has no field '{missing}'.")
    one_voxel = {"dimension": 1, "sizes": np.ones(1, int), "encoding": "raw", "byteskip": 0, "lineskip": 0}
    try:
        dtype = nrrd.read_data({"endian": "little"} | header | one_voxel, io.BytesIO(bytes(8))).dtype
    except KeyError:
        raise DataError(
            "Its header is damaged: its 'type' must be one such as uchar, short or float."
        ) from None
    size = checked_size(header["sizes"], dtype.itemsize)
    if header["encoding"] in ("gzip", "gz") and not (header.get("byteskip") or header.get("lineskip")):
        return read_bytes(stream, True, 0, size).view(dtype).reshape(header["sizes"], order="F")
    return nrrd.read_data(header | {"encoding": header["encoding"].lower()}, stream)


def _placed(data: np.ndarray, header: dict[str, Any]) -> Image:
    kinds = [kind.lower() for kind in header.get("kinds", ["domain"] * data.ndim)]
    if "spacedirections" in header:
        steps = np.asarray(header["spacedirections"], float)
        spatial = [axis for axis in range(data.ndim) if np.isfinite(steps[axis]).all()][:3]
        edges, units = steps[spatial].T[:3], header.get("spaceunits", ["mm"])
    else:
        spatial = [axis for axis in range(data.ndim) if kinds[axis] in _SPATIAL_KINDS][:3]
        sizes = np.asarray(header.get("spacings", [np.nan] * data.ndim))[spatial]
        units = [header.get("units", ["mm"] * data.ndim)[axis] for axis in spatial]
        edges, units = (
            (np.diag(sizes), units) if np.isfinite(sizes).all() else (np.eye(len(spatial)), ["pixel"])
        )
    others = [axis for axis in range(data.ndim) if axis not in spatial]
    if sum(data.shape[axis] > 1 for axis in others) > 1:
        raise DataError(f"It has shape {data.shape}, but only one axis besides space is supported.")
    volumes = data.transpose(*others, *spatial).reshape(-1, *(data.shape[axis] for axis in spatial))
    kind = kinds[max(others, key=lambda axis: data.shape[axis])] if others else ""
    if "color" in kind:
        volumes = without_colour(volumes[:3])
    if len(set(units[:3])) > 1:
        raise DataError(f"Its axes have different units: {', '.join(units)}.")
    unit, factor = known_unit(units[0] or "mm")
    affine = affine_from(edges * factor, np.nan_to_num(header.get("spaceorigin", []))[:3] * factor)
    space = header.get("space", "").lower()
    initials = "".join(word[0] for word in space.split("-"))[:3] if "-" in space else space[:3]
    to_ras = np.diag([*_TO_RAS[initials], 1]) if initials in _TO_RAS else LPS
    leading = "time" if kind in ("time", *_SPATIAL_KINDS) else "channel"
    return stacked_image(volumes, leading, "ijk"[: len(spatial)], to_ras @ affine if unit else affine, unit)


def write(image: Image, path: Path) -> None:
    data, rank = in_dtype(image.data, ALL_DTYPES), len(image.shape)
    *directions, origin = map(nrrd.format_vector, (LPS @ image.affine_mm)[:3, [*range(rank), 3]].T)
    kinds, gzipped = ["domain"] * rank, image.kind in ("mask", "labels")
    if image.leading_axis:
        data, directions, kinds = np.moveaxis(data, 0, -1), [*directions, "none"], [*kinds, "list"]
    fields = {
        "type": {"float32": "float", "float64": "double"}.get(data.dtype.name, data.dtype.name),
        "dimension": data.ndim,
        "space": "left-posterior-superior",
        "sizes": " ".join(map(str, data.shape)),
        "space directions": " ".join(directions),
        "kinds": " ".join(kinds),
        "endian": sys.byteorder,
        "encoding": "gzip" if gzipped else "raw",
        "space origin": origin,
    }
    detached = path.with_suffix(".raw.gz" if gzipped else ".raw") if path.suffix.lower() == ".nhdr" else None
    if detached:
        fields["data file"] = detached.name
        write_parts(detached, data)
    lines = [
        "NRRD0004",
        f"imgpipe:={note_of(image)}",
        *(f"{name}: {value}" for name, value in fields.items()),
    ]
    with atomic_write(path) as stream:
        stream.write("\n".join([*lines, "", ""]).encode(errors="surrogateescape"))
        if not detached:
            stream_parts(stream, gzipped, data)
