"""The neighbourhood of every voxel at fixed flat offsets, for kernels that take a block of a row."""

import math
from functools import lru_cache

import numpy as np

from imgpipe.compute import Array, batch_size, constant, kernel, namespace
from imgpipe.compute.language import Constants, Ints, Numbers
from imgpipe.errors import UsageError
from imgpipe.ops.grid import strides_of

MAX_NEIGHBOURS = 2500
_BLOCK = 512
LANES = 32  # rows are padded to a multiple, so that a CPU's loops can end on whole vectors


class Windows:
    """Around the voxels of a C-ordered volume. Offsets count from the corner of a footprint's box."""

    def __init__(self, volume: Array, footprint: np.ndarray) -> None:
        self._margins = [length // 2 for length in footprint.shape]
        self._shape = tuple(n + 2 * margin for n, margin in zip(volume.shape, self._margins, strict=True))
        self._shape = *self._shape[:2], self._shape[2] + -volume.shape[2] % LANES
        self.strides = strides_of(self._shape)
        self.offsets = constant(np.transpose(footprint.nonzero()) @ self.strides, volume)
        self.centre = sum(margin * stride for margin, stride in zip(self._margins, self.strides, strict=True))
        self.block = min(_BLOCK, batch_size(volume))
        self.extent = *volume.shape[:2], -(-volume.shape[2] // self.block)

    def padded(self, volume: Array) -> Array:
        """Reflected, as in SciPy."""
        out, bits = namespace(volume).empty(self._shape, volume.dtype), f"u{volume.itemsize}"
        places = map(_reflections, volume.shape, self._margins, self._shape)
        extent = *self._shape[:2], -(-self._shape[2] // self.block)
        sizes = self.block, self._margins[2], volume.shape, self._shape
        _pad(extent, *sizes, *(constant(each, volume) for each in places), volume.view(bits), out.view(bits))
        return out


@lru_cache
def _reflections(length: int, margin: int, padded: int) -> np.ndarray:
    return np.pad(np.arange(length), (margin, padded - length - margin), "symmetric")


@kernel(grain=1 << 7)
def _pad(
    z: int,
    y: int,
    nth: int,
    block: int,
    margin: int,
    shape: Constants,
    padded: Constants,
    planes: Ints,
    rows: Ints,
    columns: Ints,
    source: Numbers,
    out: Numbers,
) -> None:
    row = (planes[z] * shape[1] + rows[y]) * shape[2]
    p = (z * padded[1] + y) * padded[2]
    end = min((nth + 1) * block, padded[2])
    low = min(max(nth * block, margin), end)
    high = max(min(end, margin + shape[2]), low)
    for x in range(nth * block, low):
        out[p + x] = source[row + columns[x]]
    for x in range(low, high):  # with no table, so that a CPU copies it in vectors
        out[p + x] = source[row + x - margin]
    for x in range(high, end):
        out[p + x] = source[row + columns[x]]


@lru_cache
def ellipsoid(radii: tuple[float, ...]) -> np.ndarray:
    reaches = [math.floor(radius + 1e-6) for radius in radii]
    if math.prod(2 * reach + 1 for reach in reaches) > MAX_NEIGHBOURS:
        sides = " × ".join(str(2 * reach + 1) for reach in reaches)
        raise UsageError(f"The neighbourhood spans {sides} voxels, but can hold at most {MAX_NEIGHBOURS:,}.")
    axes = (
        np.arange(-reach, reach + 1) / max(radius, 1e-9) for reach, radius in zip(reaches, radii, strict=True)
    )
    return np.asarray(sum(along**2 for along in np.ix_(*axes))) <= 1 + 1e-5
