"""How an image pulls on a front: by the means on its two sides nearby, and by its edges."""

from collections.abc import Sequence

import numpy as np

from imgpipe.compute import Array, helper, kernel, namespace, to_host
from imgpipe.compute.language import Constants, Flags, Floats, Numbers, atomic_add, f32, f64, i64, scratch
from imgpipe.compute.maths import is_finite
from imgpipe.ops.level_sets.front import Front, rise
from imgpipe.ops.separable import gaussian, gaussian_reach
from imgpipe.slabs import Slab

_EDGE_SIGMA = 0.8  # in voxels along the finest axis, as all lengths here
EDGE_REACH = gaussian_reach(_EDGE_SIGMA) + 2
_EDGE_GAIN = 5  # so that the slope of a sharp edge's strength, against its contrast, peaks near 1
_BLOCK = 1.5  # in widths of the band that the means are taken from
_EXTENDED = 1.9  # how far away a voxel looks for the front
_SUMS = 5  # for each block: the count and the sum outside, the same inside, and the sum of squares


class Forces:
    """Means are kept for coarse blocks, so slabs share them as sums."""

    def __init__(
        self, front: Front, slab: Slab, values: Array, spacing: Sequence[float], width: float
    ) -> None:
        """Voxels within that `width` of the front count."""
        self._front, self._team, self._width = front, slab.team, float(width)
        self._values = front.padded(values)
        smooth = front.padded(gaussian(values, [_EDGE_SIGMA / size for size in spacing]))
        self._strengths, self._pulls = namespace(values).zeros((2, smooth.size), np.float32)
        inner = front.strides[0]
        _find_strengths(smooth.size - 2 * inner, front.strides, front.scales, smooth, self._strengths)
        per_voxel = [min(1, size / (_BLOCK * width)) for size in spacing]
        lengths = slab.depth, *values.shape[1:]
        self._blocks = tuple(int(n * share) + 2 for n, share in zip(lengths, per_voxel, strict=True))
        corner = front.own.start, *front.margins[1:]
        start = slab.start + slab.own.start
        self._extent = len(slab.own), *values.shape[1:]
        self._walk = self._extent, front.shape, corner, start, tuple(map(float, per_voxel)), self._blocks

    def set_speeds(self, region: float, edge: float) -> None:
        front, xp = self._front, namespace(self._values)
        sums = xp.zeros((_SUMS, *self._blocks), np.float64)
        _add_to_blocks(*self._walk, self._width, front.field, self._values, sums)
        if self._team.size > 1:
            sums = xp.asarray(self._team.total(to_host(sums)))
        levels = xp.empty((*self._blocks, 3), np.float32)
        _find_levels(self._blocks, self._blocks, sums, levels)
        weights = tuple(float(each / (region + edge or 1)) for each in (region, edge))
        images = front.band, front.field, self._values, self._strengths
        _find_pulls(*self._walk, weights, front.strides, front.scales, levels, *images, self._pulls)
        front.complete(self._pulls)
        _extend(
            *self._walk[:3], front.strides, front.scales, front.band, front.field, self._pulls, front.speeds
        )


@kernel()
def _find_strengths(i: int, strides: Constants, scales: Constants, smooth: Floats, out: Floats) -> None:
    p = i + strides[0]
    squares = f32(0)
    for axis in range(len(strides)):
        slope = f32(0.5) * rise(smooth, p, strides[axis]) * scales[axis]
        squares += slope * slope
    out[p] = np.sqrt(squares)


@helper
def _place(z: int, y: int, x: int, shape: Constants, corner: Constants) -> int:
    return ((z + corner[0]) * shape[1] + y + corner[1]) * shape[2] + x + corner[2]


@helper
def _block(z: i64, y: i64, x: i64, blocks: Constants) -> i64:
    return (z * blocks[1] + y) * blocks[2] + x


@kernel()
def _add_to_blocks(
    z: int,
    y: int,
    x: int,
    shape: Constants,
    corner: Constants,
    start: int,
    per_voxel: Constants,
    blocks: Constants,
    width: f32,
    field: Floats,
    values: Floats,
    sums: Numbers,
) -> None:
    p = _place(z, y, x, shape, corner)
    if abs(field[p]) <= width and is_finite(values[p]):
        nearest = _block(
            i64(f32(z + start) * per_voxel[0] + f32(0.5)),
            i64(f32(y) * per_voxel[1] + f32(0.5)),
            i64(f32(x) * per_voxel[2] + f32(0.5)),
            blocks,
        )
        count = blocks[0] * blocks[1] * blocks[2]
        side = nearest + (2 * count if field[p] < 0 else 0)
        atomic_add(sums, side, f64(1))
        atomic_add(sums, side + count, f64(values[p]))
        atomic_add(sums, nearest + 4 * count, f64(values[p]) * f64(values[p]))


@kernel(grain=1 << 10)
def _find_levels(z: int, y: int, x: int, blocks: Constants, sums: Numbers, levels: Floats) -> None:
    """From a block and its neighbours: the midpoint, the contrast, and that with the scatter added."""
    near = scratch(f64, _SUMS)
    for n in range(_SUMS):
        near[n] = 0
    for k in range(max(z - 1, 0), min(z + 2, blocks[0])):
        for j in range(max(y - 1, 0), min(y + 2, blocks[1])):
            for i in range(max(x - 1, 0), min(x + 2, blocks[2])):
                weight = f64((2 - abs(k - z)) * (2 - abs(j - y)) * (2 - abs(i - x)))
                for n in range(_SUMS):
                    near[n] += weight * sums[_block(k + n * blocks[0], j, i, blocks)]
    at = 3 * _block(z, y, x, blocks)
    outside = near[1] / max(near[0], 1.0)
    inside = near[3] / max(near[2], 1.0)
    scatter = (near[4] - outside * near[1] - inside * near[3]) / max(near[0] + near[2], 1.0)
    contrast = inside - outside if min(near[0], near[2]) > 0 else 0.0
    levels[at] = 0.5 * (inside + outside) if min(near[0], near[2]) > 0 else inside + outside
    levels[at + 1] = contrast
    levels[at + 2] = np.sqrt(contrast * contrast + max(scatter, 0.0))


@helper
def _within_one(value: f32) -> f32:
    return min(max(value, f32(-1)), f32(1)) if is_finite(value) else f32(0)


@kernel(grain=1 << 13)
def _find_pulls(
    z: int,
    y: int,
    x: int,
    shape: Constants,
    corner: Constants,
    start: int,
    per_voxel: Constants,
    blocks: Constants,
    weights: Constants,
    strides: Constants,
    scales: Constants,
    levels: Floats,
    band: Flags,
    field: Floats,
    values: Floats,
    strengths: Floats,
    pulls: Floats,
) -> None:
    p = _place(z, y, x, shape, corner)
    if band[p]:
        deep = f32(z + start) * per_voxel[0]
        down = f32(y) * per_voxel[1]
        along = f32(x) * per_voxel[2]
        middle = f32(0)
        contrast = f32(0)
        spread = f32(0)
        for n in range(8):
            k = i64(deep) + (n >> 2)
            j = i64(down) + (n >> 1 & 1)
            i = i64(along) + (n & 1)
            share = (
                (f32(1) - abs(deep - f32(k))) * (f32(1) - abs(down - f32(j))) * (f32(1) - abs(along - f32(i)))
            )
            at = 3 * _block(k, j, i, blocks)
            middle += share * levels[at]
            contrast += share * levels[at + 1]
            spread += share * levels[at + 2]
        squares = f32(0)
        uphill = f32(0)
        for axis in range(len(strides)):
            slope = rise(field, p, strides[axis]) * scales[axis]
            squares += slope * slope
            uphill += slope * f32(0.5) * rise(strengths, p, strides[axis]) * scales[axis]
        by_region = _within_one(f32(2) * (values[p] - middle) / spread * (contrast / spread))
        by_edge = _within_one(f32(_EDGE_GAIN) * uphill / (np.sqrt(squares) * spread))
        pulls[p] = weights[0] * by_region + weights[1] * by_edge


@kernel(grain=1 << 13)
def _extend(
    z: int,
    y: int,
    x: int,
    shape: Constants,
    corner: Constants,
    strides: Constants,
    scales: Constants,
    band: Flags,
    field: Floats,
    pulls: Floats,
    speeds: Floats,
) -> None:
    """Each voxel takes the pull on the nearest point of the front, so the field stays a distance there."""
    p = _place(z, y, x, shape, corner)
    if band[p]:
        squares = f32(1e-12)
        for axis in range(len(strides)):
            slope = rise(field, p, strides[axis]) * scales[axis]
            squares += slope * slope
        back = min(max(field[p], f32(-_EXTENDED)), f32(_EXTENDED)) / np.sqrt(squares)
        fractions = scratch(f32, 3)
        first = p
        for axis in range(len(strides)):
            shifted = f32(2) - back * rise(field, p, strides[axis]) * scales[axis] * scales[axis]
            first += (i64(shifted) - 2) * strides[axis]
            fractions[axis] = shifted - f32(i64(shifted))
        speed = f32(0)
        for n in range(1 << len(strides)):
            q = first
            share = f32(1)
            for axis in range(len(strides)):
                q += (n >> axis & 1) * strides[axis]
                share *= fractions[axis] if n >> axis & 1 else f32(1) - fractions[axis]
            speed += share * pulls[q]
        speeds[p] = speed
