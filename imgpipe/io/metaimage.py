"""MetaImage, as one .mha file or a .mhd header beside its voxels.

ITK's parser is not used: it crashes or hangs on a damaged header, and returns noise for damaged compression.
"""

import os
import re
import sys
from collections.abc import Iterable
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from isal import isal_zlib

from imgpipe.errors import DataError, plural, warn
from imgpipe.io.common import ALL_DTYPES, LPS, affine_from, checked_size, in_dtype, stacked_image
from imgpipe.io.damage import parsing
from imgpipe.io.formats import Format
from imgpipe.io.notes import as_noted, note_of
from imgpipe.io.streams import inflate, open_voxels, read_bytes, write_parts
from imgpipe.values import Image
from imgpipe.values.length import known_unit

FORMAT = Format(suffixes=(".mha", ".mhd"))
_LONGEST_HEADER = 1 << 20
_MOST_FILES = 1 << 16
_MOST_SPARE_BYTES = 2  # a line's end
_FIELD = re.compile(r"\s*+(\w++)\s*+[=:](.*)", re.DOTALL)
_SYNONYMS = {
    **dict.fromkeys(["Position", "Origin"], "Offset"),
    **dict.fromkeys(["Rotation", "Orientation"], "TransformMatrix"),
    "ElementByteOrderMSB": "BinaryDataByteOrderMSB",
}
_SIGNED = {"CHAR": "i1", "SHORT": "i2", "LONG": "i4", "INT": "i4", "LONG_LONG": "i8"}
_DTYPES = {
    **{f"MET_{name}": code for name, code in _SIGNED.items()},
    **{f"MET_U{name}": code.replace("i", "u") for name, code in _SIGNED.items()},
    "MET_FLOAT": "f4",
    "MET_DOUBLE": "f8",
}
_TYPES = {code: name for name, code in _DTYPES.items()}


class _Header(dict[str, str]):
    def __init__(self, stream: BinaryIO) -> None:
        """Leaves the stream after the last field, which names the voxels' file."""
        while "ElementDataFile" not in self and stream.tell() < _LONGEST_HEADER:
            if not (line := stream.readline(_LONGEST_HEADER)):
                break
            if field := _FIELD.match(os.fsdecode(line).removeprefix("\N{BYTE ORDER MARK}")):
                self[_SYNONYMS.get(field[1], field[1])] = field[2].strip()
        self.data_file = self["ElementDataFile"]

    def __missing__(self, name: str) -> str:
        raise DataError(f"It is cut short, damaged, or not MetaImage: its header has no {name}.")

    def says(self, name: str, default: bool = False) -> bool:
        return self[name].startswith(("T", "t", "1")) if name in self else default

    def numbers(self, name: str, count: int, default: Any = None, kind: type = float) -> list[Any]:
        if name not in self and default is not None:
            return np.resize(default, count).tolist()
        words = self[name].split()[:count]
        with suppress(ValueError):
            if len(words) == count:
                return list(map(kind, words))
        raise DataError(f"Its {name} must be {plural(count, 'whole number' if kind is int else 'number')}.")


def files(path: Path) -> list[Path]:
    with suppress(OSError, DataError), parsing("MetaImage"), path.open("rb") as stream:
        return [*_detached(_Header(stream), stream, path.parent), path]
    return [path]


def _detached(header: _Header, stream: BinaryIO, folder: Path) -> list[Path]:
    """One file, a list of them, a pattern with its first and last number, or none if the voxels follow."""
    named = header.data_file
    names: Iterable[str] = [] if named.upper() == "LOCAL" else [named]
    if named.split()[:1] == ["LIST"]:
        names = filter(None, os.fsdecode(stream.read(_LONGEST_HEADER)).splitlines())
    elif series := re.fullmatch(r"(.*%\d*d.*?) +(\d+) +(\d+)(?: +(\d+))?", named[:1000]):
        names = (series[1] % n for n in range(int(series[2]), int(series[3]) + 1, int(series[4] or 1)))
    return [folder / name.strip() for name in islice(names, _MOST_FILES)]


def read(path: Path) -> Image:
    with parsing("MetaImage"), path.open("rb") as stream:
        header = _Header(stream)
        (rank,) = header.numbers("NDims", 1, kind=int)
        (channels,) = header.numbers("ElementNumberOfChannels", 1, 1, int)
        if not 1 <= rank + (channels > 1) <= 4:
            raise DataError("It must have one to three axes of space, and at most one more.")
        shape = channels, *header.numbers("DimSize", rank, kind=int)
        data = _voxels(header, shape, stream, path.parent).reshape(shape, order="F")
    spacing = header.numbers("ElementSpacing" if "ElementSpacing" in header else "ElementSize", rank, 1)
    edges = np.reshape(header.numbers("TransformMatrix", rank**2, np.eye(rank)), (rank, rank)).T * spacing
    unit, factor = known_unit(header.get("DistanceUnits", "mm"))
    origin = [along * factor for along in header.numbers("Offset", rank, 0)]
    affine = LPS @ affine_from(edges[:3, :3] * factor, origin[:3])
    volumes = np.moveaxis(data[0], 3, 0) if rank == 4 else data
    image = stacked_image(volumes, "channel" if channels > 1 else "time", "ijk"[:rank], affine, unit or "mm")
    return as_noted(image, header.get("imgpipe"), placed=True)


def _voxels(header: _Header, shape: tuple[int, ...], stream: BinaryIO, folder: Path) -> np.ndarray:
    if not (code := _DTYPES.get(header["ElementType"].removesuffix("_ARRAY"))):
        raise DataError(f"Its ElementType must be one of {', '.join(_DTYPES)}.")
    dtype = np.dtype(code).newbyteorder(">" if header.says("BinaryDataByteOrderMSB") else "<")
    count, parts = checked_size(shape, dtype.itemsize) // dtype.itemsize, []
    detached = _detached(header, stream, folder)
    if count % max(len(detached), 1):
        raise DataError(f"Its DimSize does not fit the {len(detached):,} files that it lists.")
    for each in detached:
        with open_voxels(each) as part:
            parts.append(_values(header, part, dtype, count // len(detached)))
    if len(parts) > 1:
        return np.concatenate(parts)
    return parts[0] if parts else _values(header, stream, dtype, count)


def _values(header: _Header, stream: BinaryIO, dtype: np.dtype, count: int) -> np.ndarray:
    size, end = count * dtype.itemsize, os.fstat(stream.fileno()).st_size
    (start,) = header.numbers("HeaderSize", 1, 0, int)
    if start:  # -1 says that the voxels end the file
        stream.seek(start if start > 0 else max(end - size, stream.tell()))
    if not header.says("BinaryData", default=True):
        return np.array(stream.read().split(), float).astype(dtype).reshape(count)
    if header.says("CompressedData"):
        return inflate(stream, size).view(dtype)
    if (spare := end - stream.tell() - size) > _MOST_SPARE_BYTES:
        warn(f"{spare:,} bytes follow the voxels. Check its DimSize, ElementType and HeaderSize.")
    return read_bytes(stream, False, 0, size).view(dtype)


def write(image: Image, path: Path) -> None:
    data, affine = in_dtype(image.data, ALL_DTYPES), LPS @ image.affine_mm
    # A slice that is tilted or shifted out of the plane needs a third axis to say so.
    rank = 2 if len(image.shape) < 3 and not affine[2, [0, 1, 3]].any() else 3
    spacing = np.linalg.norm(affine[:rank, :rank], axis=0)
    voxels = isal_zlib.compress(data.ravel("F").data, 1) if image.kind in ("mask", "labels") else data
    detached = (
        path.with_suffix(".zraw" if voxels is not data else ".raw") if path.suffix.lower() == ".mhd" else None
    )
    fields = {
        "ObjectType": "Image",
        "NDims": rank,
        "BinaryDataByteOrderMSB": sys.byteorder == "big",
        **({} if voxels is data else {"CompressedData": True, "CompressedDataSize": len(voxels)}),
        "TransformMatrix": _listed((affine[:rank, :rank] / spacing).T),
        "Offset": _listed(affine[:rank, 3]),
        "ElementSpacing": _listed(spacing),
        "imgpipe": note_of(image),
        "DimSize": _listed([*image.shape, 1, 1][:rank]),
        "ElementNumberOfChannels": len(image.volumes()),
        "ElementType": _TYPES[data.dtype.str[1:]],
        "ElementDataFile": detached.name if detached else "LOCAL",
    }
    header = os.fsencode("".join(f"{name} = {value}\n" for name, value in fields.items()))
    if detached:
        write_parts(detached, voxels)
    write_parts(path, header, b"" if detached else voxels)


def _listed(numbers: Any) -> str:
    return " ".join(map(str, np.ravel(numbers).tolist()))
