"""Erosion and dilation of C-ordered boolean volumes by small balls, with radii in voxels.

The image's edge neither erodes nor dilates.
"""

import math

import numpy as np

from imgpipe.compute import Array, kernel, namespace
from imgpipe.compute.language import Constants, Flags, u8
from imgpipe.ops.grid import Padded, inner_index, is_inner, padded_index

MAX_REACH = 15  # squared distances are bytes
_FAR = u8(254)
_RING = u8(255)


def squared_distance(mask: Array, reach: float, to: bool = True) -> Array:
    """The squared distance to the nearest voxel equal to `to`: exact up to `reach`, and larger past it."""
    if reach > MAX_REACH:
        raise ValueError(f"The reach is {reach}, but can be at most {MAX_REACH} voxels.")
    xp, grid = namespace(mask), Padded(mask.shape)
    current, spare = xp.empty(grid.size, np.uint8), xp.empty(grid.size, np.uint8)
    _seed(grid.shape, grid.inner, grid.margins, to, mask, current, spare)
    for stride, margin in zip(grid.strides, grid.margins, strict=True):
        # Successive odd numbers add up to the squares.
        for step in range(math.floor(reach) * margin):
            _step(grid.span, grid.origin, stride, u8(2 * step + 1), current, spare)
            current, spare = spare, current
    return grid.inside(current).copy()


def dilate(mask: Array, radius: float) -> Array:
    return squared_distance(mask, radius) <= math.floor(radius**2)


def erode(mask: Array, radius: float) -> Array:
    return squared_distance(mask, radius, to=False) > math.floor(radius**2)


def close(mask: Array, radius: float) -> Array:
    return erode(dilate(mask, radius), radius)


@kernel(grain=1 << 16)
def _seed(
    z: int,
    y: int,
    x: int,
    inner: Constants,
    margins: Constants,
    to: int,
    mask: Flags,
    first: Flags,
    second: Flags,
) -> None:
    value = _RING
    if is_inner(z, y, x, inner, margins):
        value = u8(0) if mask[inner_index(z, y, x, inner, margins)] == u8(to) else _FAR
    p = padded_index(z, y, x, inner, margins)
    first[p] = value
    second[p] = value


@kernel(grain=1 << 19)
def _step(i: int, origin: int, stride: int, cost: u8, source: Flags, out: Flags) -> None:
    p = i + origin
    through = u8(min(min(source[p - stride], source[p + stride]), u8(_FAR - cost)) + cost)
    out[p] = _RING if source[p] == _RING else min(source[p], through)
