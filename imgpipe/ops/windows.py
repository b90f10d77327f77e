"""The neighbourhood of every voxel at fixed flat offsets, for kernels that take a block of a row."""

import math
from collections.abc import Sequence

import numpy as np

from imgpipe.compute import Array, batch_size, namespace
from imgpipe.errors import UsageError
from imgpipe.ops.grid import strides_of

MAX_NEIGHBOURS = 2500
_BLOCK = 512
LANES = 32  # rows are padded to a multiple, so that a CPU's loops can end on whole vectors


class Windows:
    """Around the voxels of a C-ordered volume. Offsets count from the corner of a footprint's box."""

    def __init__(self, volume: Array, footprint: np.ndarray) -> None:
        self._xp, width = namespace(volume), volume.shape[2]
        self._margins = [[length // 2] * 2 for length in footprint.shape]
        self._margins[2][1] += -width % LANES
        self.strides = strides_of(np.sum([volume.shape, *zip(*self._margins, strict=True)], 0).tolist())
        self.offsets = self._xp.asarray(np.argwhere(footprint) @ self.strides)
        self.centre = int(np.array(footprint.shape) // 2 @ self.strides)
        self.block = min(_BLOCK, batch_size(volume))
        self.extent = *volume.shape[:2], -(-width // self.block)

    def padded(self, volume: Array) -> Array:
        """Reflected, as in SciPy."""
        return self._xp.pad(volume, self._margins, "symmetric")


def ellipsoid(radii: Sequence[float]) -> np.ndarray:
    reaches = [math.floor(radius + 1e-6) for radius in radii]
    if math.prod(2 * reach + 1 for reach in reaches) > MAX_NEIGHBOURS:
        sides = " × ".join(str(2 * reach + 1) for reach in reaches)
        raise UsageError(f"The neighbourhood spans {sides} voxels, but can hold at most {MAX_NEIGHBOURS:,}.")
    axes = (
        np.arange(-reach, reach + 1) / max(radius, 1e-9) for reach, radius in zip(reaches, radii, strict=True)
    )
    return np.asarray(sum(along**2 for along in np.ix_(*axes))) <= 1 + 1e-5
