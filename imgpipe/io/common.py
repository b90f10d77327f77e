"""What every reader needs: limits on size, scanners' coordinates, and arrays as images."""

import math
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from imgpipe.chunks import Box, Lazy
from imgpipe.chunks.boxes import even_edges
from imgpipe.errors import DataError
from imgpipe.values import Image

MAX_BYTES = 16 << 30
MAX_LAZY_BYTES = 16 << 40
_WORTH_LAZINESS = 256 << 20  # bytes
_MOST_MM = 1e12
_BOX_VOXELS = 1 << 22
ALL_DTYPES = (
    np.uint8,
    np.int16,
    np.int32,
    np.float32,
    np.float64,
    np.int8,
    np.uint16,
    np.uint32,
    np.int64,
    np.uint64,
)
LPS = np.diag([-1.0, -1, 1, 1])  # from RAS to DICOM's and ITK's coordinates, and back


def checked_size(shape: Sequence[int], itemsize: int, lazy: bool = False) -> int:
    """The bytes that a header claims."""
    shape = tuple(map(int, shape))
    if not shape or min(shape) < 1:
        raise DataError(f"Its header gives the impossible shape {shape}.")
    size, limit = math.prod(shape) * itemsize, MAX_LAZY_BYTES if lazy else MAX_BYTES
    if size > limit:
        raise DataError(
            f"Its header claims {size / 2**30:,.0f} GiB of voxels; the limit is {limit >> 30:,} GiB"
            f"{'' if lazy else ' in memory'}."
        )
    return size


def check_spacing(image: Image) -> None:
    if not all(1 / _MOST_MM < size < _MOST_MM for size in image.spacing_mm.tolist()):
        sizes = " × ".join(f"{size:.3g}" for size in image.spacing)
        raise DataError(f"Its header is damaged: it gives voxels the impossible size {sizes}.")


def is_large(size: int) -> bool:
    """Whether so many bytes are better left in their file until they are needed."""
    return size > _WORTH_LAZINESS


def small_boxes(array: Lazy) -> Iterator[Box]:
    """They cover it, starting from the middle, which is the least likely to be blank."""
    grid = array.own_grid(_BOX_VOXELS, even_edges(array.shape, _BOX_VOXELS))
    counts = [len(cuts) - 1 for cuts in grid.cuts]
    middle = int(np.ravel_multi_index([count // 2 for count in counts], counts))
    return (grid.box((middle + n) % len(grid)) for n in range(len(grid)))


def affine_from(edges: np.ndarray, origin: Sequence[float] = ()) -> np.ndarray:
    """From the step along each of up to three axes, as columns. A slice gets its normal as the third."""
    affine = np.eye(4)
    affine[:3, : edges.shape[1]] = 0
    affine[: len(edges), : edges.shape[1]], affine[: len(origin), 3] = edges, origin
    if edges.shape[1] == 2 and (size := np.linalg.norm(normal := np.cross(*affine[:3, :2].T))):
        affine[:3, 2] = normal / size
    return affine


def without_colour(samples: np.ndarray) -> np.ndarray:
    """From red, green and blue, along the first axis, to one grey channel if they are all equal."""
    if isinstance(samples, Lazy):
        return samples
    return samples[:1] if all(np.array_equal(samples[0], other) for other in samples[1:]) else samples


def stacked_image(
    volumes: np.ndarray, leading: str, spatial: Sequence[str], affine: np.ndarray, unit: str | None
) -> Image:
    """From data with one axis before space, which is dropped if it holds a single volume."""
    volumes = volumes.astype(volumes.dtype.newbyteorder("="), copy=False)
    if len(volumes) == 1:
        return Image(volumes[0], affine, unit, axes=tuple(spatial))
    return Image(volumes, affine, unit, axes=(leading, *spatial))


def in_dtype(data: np.ndarray, types: Iterable[type]) -> np.ndarray:
    """The data in its own dtype, or else the first that holds it exactly."""
    dtypes = list(map(np.dtype, types))
    if data.dtype == bool:
        return data.view(np.uint8)
    if data.dtype in dtypes:
        return data
    floating = data.dtype.kind == "f" and any(dtype.kind == "f" for dtype in dtypes)
    with np.errstate(over="ignore", invalid="ignore"):
        for dtype in (each for each in dtypes if each.kind == "f" or not floating):
            narrow = data.astype(dtype)
            # Mixed types are compared as float64, which can itself round.
            if all(
                np.array_equal(each, data, equal_nan=True) for each in (narrow, narrow.astype(data.dtype))
            ):
                return narrow
    raise DataError(f"This format cannot hold these {data.dtype} values exactly. Convert them, or use NIfTI.")
