"""FreeSurfer's MGH and MGZ."""

import io
from pathlib import Path

import nibabel
import numpy as np

from imgpipe.io.formats import Format
from imgpipe.io.streams import write_parts
from imgpipe.io.voxels import in_file_order, load_header, read_voxels
from imgpipe.values import Image

FORMAT = Format(suffixes=(".mgz", ".mgh"))
_DTYPES = (np.uint8, np.int16, np.int32, np.float32)


def read(path: Path) -> Image:
    stored = load_header(path, nibabel.MGHImage)
    data, axes = read_voxels(stored)
    return Image(data, stored.affine, "mm", axes=axes)


def write(image: Image, path: Path) -> None:
    whole = io.BytesIO()
    nibabel.MGHImage(in_file_order(image, _DTYPES), image.affine_mm).to_stream(whole)
    write_parts(path, whole.getvalue())
