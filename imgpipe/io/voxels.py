"""What the formats that nibabel parses have in common."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import nibabel
import numpy as np

from imgpipe.errors import DataError, warn
from imgpipe.io.common import MAX_BYTES, checked_size, in_dtype, is_large
from imgpipe.io.damage import logged_by, parsing
from imgpipe.io.streams import is_compressed, lazy_file, read_file
from imgpipe.values import Image


def load_header(path: Path, expected: type) -> Any:
    """A nibabel image whose voxels are not yet read."""
    with parsing("of the format that its name says"), logged_by(nibabel.imageglobals.logger) as repairs:
        try:
            stored = nibabel.load(path)
        except nibabel.filebasedimages.ImageFileError:
            _check_compression(path)
            raise ValueError from None
    if any("form_code" in repair for repair in repairs):
        warn("Its header has an invalid sform or qform code, so the orientation may be wrong.")
    if not isinstance(stored, expected):
        raise DataError(f"It holds a {type(stored).__name__}, not a volume.")
    return stored


def _check_compression(path: Path) -> None:
    """Browsers unpack a download and keep its name."""
    with path.open("rb") as stream:
        is_gzip = stream.read(2) == b"\x1f\x8b"
    if is_gzip and not is_compressed(path):
        raise DataError("It is gzipped, but its name does not say so. Rename it, as in scan.nii.gz.")
    if is_compressed(path) and not is_gzip:
        raise DataError("Its name says that it is gzipped, but it is not. It is damaged, or was unpacked.")


def read_voxels(stored: Any, lazy: bool = False) -> tuple[np.ndarray, tuple[str, ...]]:
    """The scaled values in native byte order, and their axes, with any fourth axis first."""
    proxy = stored.dataobj
    shape, dtype = tuple(map(int, proxy.shape)), np.dtype(proxy.dtype)
    if dtype.kind not in "iuf" or dtype.itemsize > 8:
        raise DataError(f"It holds {'colours' if dtype.names else dtype}, but only real numbers can be read.")
    if not 0 <= proxy.offset <= MAX_BYTES:
        raise DataError("Its header is damaged: it puts the voxels at an impossible place.")
    size, place = checked_size(shape, dtype.itemsize, lazy), (Path(proxy.file_like), int(proxy.offset))
    data: Any
    if lazy and is_large(size):
        data = lazy_file(*place, (1, 1, *shape[::-1]), dtype)[0, 0].transpose(range(len(shape))[::-1])
    else:
        data = read_file(*place, size).view(dtype).reshape(shape, order="F")
    data = data.astype(dtype.newbyteorder("="), copy=False)
    if (proxy.slope, proxy.inter) != (1, 0):
        real = np.result_type(dtype, np.float32).type
        data = data * real(proxy.slope) + real(proxy.inter)

    spatial = tuple("ijk"[: len(shape)])
    extra = [axis for axis in range(3, len(shape)) if shape[axis] > 1]
    if len(extra) > 1:
        raise DataError(f"It has shape {shape}, but only one axis besides space is supported.")
    data = data[(..., *(slice(None) if axis in extra else 0 for axis in range(3, len(shape))))]
    if not extra:
        return data, spatial
    return np.moveaxis(data, 3, 0), ("time" if extra == [3] else "channel", *spatial)


def in_file_order(image: Image, types: Iterable[type]) -> np.ndarray:
    """The data with any leading axis fourth."""
    data = in_dtype(image.data, types)
    if image.leading_axis:
        return np.moveaxis(data.reshape(*data.shape, *[1] * (4 - data.ndim)), 0, 3)
    return data
