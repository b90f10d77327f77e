"""MetaImage, as one .mha file or a .mhd header beside its voxels."""

import re
from contextlib import suppress
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from imgpipe.errors import DataError
from imgpipe.files import atomic_files
from imgpipe.io.common import ALL_DTYPES, LPS, affine_from, checked_size, in_dtype, parsing, stacked_image
from imgpipe.io.notes import as_noted, note_of
from imgpipe.io.voxels import open_voxels
from imgpipe.values import Image

_LONGEST_HEADER = 1 << 16


def files(path: Path) -> list[Path]:
    with suppress(OSError), path.open("rb") as stream:
        match = re.search(rb"^ElementDataFile\s*=\s*(.*?)\s*$", stream.read(_LONGEST_HEADER), re.MULTILINE)
        if match and not re.fullmatch(rb"(?i)LOCAL|LIST\b.*|.*%.*", match[1]):
            return [path.parent / match[1].decode(errors="replace"), path]
    return [path]


def read(path: Path) -> Image:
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
        data = sitk.GetArrayFromImage(reader.Execute()).T
    edges = np.reshape(reader.GetDirection(), (rank, rank)) * reader.GetSpacing()
    affine = LPS @ affine_from(edges[:3, :3], reader.GetOrigin()[:3])
    volumes = data if channels > 1 else np.moveaxis(data, 3, 0) if rank == 4 else data[None]
    image = stacked_image(volumes, "channel" if channels > 1 else "time", "ijk"[:rank], affine, "mm")
    return as_noted(
        image, reader.GetMetaData("imgpipe") if reader.HasMetaDataKey("imgpipe") else None, placed=True
    )


def write(image: Image, path: Path) -> None:
    data, affine = in_dtype(image.data, ALL_DTYPES), LPS @ image.affine_mm
    # A slice that is tilted or shifted out of the plane needs a third axis to say so.
    rank = 2 if len(image.shape) < 3 and not affine[2, [0, 1, 3]].any() else 3
    data = data.reshape(*data.shape, *[1] * (rank - len(image.shape)))
    stored = sitk.GetImageFromArray(data.T, isVector=bool(image.leading_axis))
    spacing = np.linalg.norm(affine[:rank, :rank], axis=0)
    stored.SetMetaData("imgpipe", note_of(image))
    with atomic_files(path) as partial:
        try:
            stored.SetSpacing(spacing.tolist())
            stored.SetDirection((affine[:rank, :rank] / spacing).ravel().tolist())
            stored.SetOrigin(affine[:rank, 3].tolist())
            sitk.WriteImage(stored, partial, image.kind in ("mask", "labels"), imageIO="MetaImageIO")
        except RuntimeError as error:
            raise DataError(f"It could not be written ({str(error).strip().splitlines()[-1]}).") from None
