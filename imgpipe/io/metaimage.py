"""MetaImage, as one .mha file or a .mhd header beside its voxels."""

import os
import re
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from isal import isal_zlib

from imgpipe.errors import DataError
from imgpipe.io.common import ALL_DTYPES, LPS, affine_from, checked_size, in_dtype, parsing, stacked_image
from imgpipe.io.notes import as_noted, note_of
from imgpipe.io.streams import open_voxels, write_parts
from imgpipe.values import Image

_LONGEST_HEADER = 1 << 16
_TYPES = {"i1": "CHAR", "i2": "SHORT", "i4": "INT", "i8": "LONG_LONG", "f4": "FLOAT", "f8": "DOUBLE"}


def files(path: Path) -> list[Path]:
    with suppress(OSError), path.open("rb") as stream:
        match = re.search(rb"^ElementDataFile\s*=\s*(.*?)\s*$", stream.read(_LONGEST_HEADER), re.MULTILINE)
        if match and not re.fullmatch(rb"(?i)LOCAL|LIST\b.*|.*%.*", match[1]):
            return [path.parent / os.fsdecode(match[1]), path]
    return [path]


class _Borrowed:
    """Lends NumPy the voxels of a SimpleITK image, and keeps that image alive."""

    def __init__(self, image: Any, view: np.ndarray) -> None:
        self._owners = image, view
        self.__array_interface__ = view.__array_interface__ | {"data": (view.ctypes.data, False)}


def read(path: Path) -> Image:
    import SimpleITK as sitk

    open_voxels(files(path)[0]).close()
    reader = sitk.ImageFileReader()
    reader.SetFileName(str(path))
    reader.SetImageIO("MetaImageIO")
    with parsing("MetaImage"):
        reader.ReadImageInformation()
        rank, channels = reader.GetDimension(), reader.GetNumberOfComponents()
        checked_size(
            (*reader.GetSize(), channels), sitk.Image(1, 1, reader.GetPixelID()).GetSizeOfPixelComponent()
        )
        if rank + (channels > 1) > 4:
            raise DataError("It has more than one axis besides space, which is not supported.")
        stored = reader.Execute()
    data = np.asarray(_Borrowed(stored, sitk.GetArrayViewFromImage(stored))).T
    edges = np.reshape(reader.GetDirection(), (rank, rank)) * reader.GetSpacing()
    affine = LPS @ affine_from(edges[:3, :3], reader.GetOrigin()[:3])
    volumes = data if channels > 1 else np.moveaxis(data, 3, 0) if rank == 4 else data[None]
    image = stacked_image(volumes, "channel" if channels > 1 else "time", "ijk"[:rank], affine, "mm")
    return as_noted(
        image, reader.GetMetaData("imgpipe") if reader.HasMetaDataKey("imgpipe") else None, placed=True
    )


def write(image: Image, path: Path) -> None:
    """SimpleITK would copy the voxels first, and importing it takes longer than most writes."""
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
        "ElementType": f"MET_{'U' * (data.dtype.kind == 'u')}{_TYPES[data.dtype.str[1:].replace('u', 'i')]}",
        "ElementDataFile": detached.name if detached else "LOCAL",
    }
    header = os.fsencode("".join(f"{name} = {value}\n" for name, value in fields.items()))
    if detached:
        write_parts(detached, voxels)
    write_parts(path, header, b"" if detached else voxels)


def _listed(numbers: Any) -> str:
    return " ".join(map(str, np.ravel(numbers).tolist()))
