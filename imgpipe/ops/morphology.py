"""Erosion and dilation by a ball, with one radius in voxels or one for each axis.

The image's edge neither erodes nor dilates.
"""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np

from imgpipe.chunks import along_axis, fuses, local
from imgpipe.compute import Array
from imgpipe.ops.distance import distance
from imgpipe.ops.grid import Layout
from imgpipe.ops.lines import filtered

type Radii = float | Sequence[float]

_BYTE_REACH = 15  # up to which squared distances fit a byte
_MOST_STEPS = 200  # along all axes. Past that, the distance transform is quicker.
_ROUNDING = 1 + 1e-6  # so that a ball holds the voxels that lie exactly on its surface


def dilate(mask: Array, radii: Radii) -> Array:
    return _swept(mask, _per_axis(radii, mask), grows=True)


def erode(mask: Array, radii: Radii) -> Array:
    return _swept(mask, _per_axis(radii, mask), grows=False)


def close(mask: Array, radii: Radii) -> Array:
    return erode(dilate(mask, radii), radii)


def squared_distance(mask: Array, reach: float, to: bool = True) -> Array:
    """To the nearest voxel equal to `to`, in bytes: exact up to `reach`, and larger past it."""
    if reach > _BYTE_REACH:
        raise ValueError(f"The reach is {reach}, but can be at most {_BYTE_REACH} voxels.")
    costs = np.arange(math.floor(reach * _ROUNDING) + 1) ** 2
    return _cheapest(local(partial(_bytes_from, to), mask, dtype=np.uint8), [costs] * mask.ndim)


def _per_axis(radii: Radii, mask: Array) -> list[float]:
    return np.broadcast_to(radii, mask.ndim).tolist()


def _swept(mask: Array, radii: list[float], grows: bool) -> Array:
    if not min(radii):
        return mask
    reaches = [math.floor(radius * _ROUNDING) for radius in radii]
    if fuses(mask, reaches):
        return local(partial(_swept, radii=radii, grows=grows), mask, dtype=bool, halo=reaches)
    limit: np.generic = np.float32(_ROUNDING)
    if min(radii) == max(radii) <= _BYTE_REACH:
        gaps, limit = squared_distance(mask, radii[0], grows), np.uint8(radii[0] ** 2 * _ROUNDING)
    elif sum(reaches) <= _MOST_STEPS:
        costs = [(np.arange(reach + 1) / radius) ** 2 for reach, radius in zip(reaches, radii, strict=True)]
        gaps = _cheapest((~mask if grows else mask) * np.float32(2), costs)
    else:
        gaps = distance(~mask if grows else mask, [1 / radius for radius in radii])
    return gaps <= limit if grows else gaps > limit


def _bytes_from(to: bool, mask: Array) -> Array:
    """0 where the mask equals `to`, and 255 elsewhere."""
    gaps = (~mask).view(np.uint8)
    return np.negative(gaps, out=gaps) if to else np.subtract(gaps, np.uint8(1), out=gaps)


def _cheapest(starts: Array, costs: Sequence[np.ndarray]) -> Array:
    """The least of any voxel's start plus the cost of moving from it, which is a table for each axis."""
    layout = Layout(starts)
    volume = layout.volume(starts, "mask")
    for axis, table in zip(layout.axes, costs, strict=True):
        table = table[: volume.shape[axis]]
        moved = partial(filtered, axis=axis, rule="envelope", weights=table)
        volume = along_axis(moved, volume, axis, len(table) - 1, volume.dtype)
    return layout.restore(volume)
