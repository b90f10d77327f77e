"""One box of an image, flooded from its markers and from what is known of the voxels around it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from imgpipe.chunks import Box
from imgpipe.compute import Array, kernel, namespace
from imgpipe.compute.language import Constants, Flags, Ints, Sums, f32, i32, i64
from imgpipe.ops.flooding.forest import copy_roots
from imgpipe.ops.flooding.keys import encode, wall_of
from imgpipe.ops.flooding.levels import raise_to_flood_level
from imgpipe.ops.flooding.plateaus import plateau_distances
from imgpipe.ops.grid import Padded, Step, count, flat

_TIED = i32(-(2**31))
Known = Sequence[tuple[Box, Array]]  # boxes, each with its `Flood.state`


class Missed(NamedTuple):
    """What is left unlabelled within the mask."""

    voxels: int
    undefined: int
    islands: int


class Flood:
    def __init__(
        self, arrays: Sequence[Array], steps: Sequence[Step], invert: bool, known: Known = ()
    ) -> None:
        """From the image, its int32 markers and its mask. `known` voxels are markers that start late."""
        self._image, markers, self._mask = arrays
        self._grid = grid = Padded(markers.shape)
        offsets = grid.neighbours(steps)
        self._level, self._markers = level, labels = encode(grid, self._image, markers, self._mask, invert)
        seeds, starts = self._seed(known)
        self._root = work = namespace(markers).empty(grid.size, np.int32)
        self._islands = raise_to_flood_level(grid, offsets, level, labels, work)
        self._distance = plateau_distances(grid, offsets, level, labels, work, seeds, starts)
        work[: grid.origin].fill(~0)
        work[-grid.origin :].fill(~0)
        _follow_lowest(grid.span, grid.origin, offsets, wall_of(level), level, labels, work)
        _break_ties(grid.span, grid.origin, offsets, level, self._distance, work)
        copy_roots(work)

    def state(self, box: Box) -> Array:
        """All that the voxels' neighbours depend on: their level, their distance and their label."""
        level, distance, root = (
            self._grid.inside(each)[box] for each in (self._level, self._distance, self._root)
        )
        return namespace(level).stack([level, distance, self._markers[~root]])

    def labels(self, box: Box) -> tuple[Array, Missed]:
        xp, grid, mask = namespace(self._mask), self._grid, self._mask[box]
        labels = xp.empty(mask.shape, np.int32)
        corner = grid.origin + grid.offset([part.start for part in box])
        _read_labels(mask.shape, mask.shape, corner, grid.strides, self._root, self._markers, labels)
        missed = int(_count_unlabelled(labels.size, labels, flat(mask))[0])
        return labels, Missed(missed, missed and count(xp.isnan(self._image[box]) & mask), self._islands)

    def _seed(self, known: Known) -> tuple[Array, Array]:
        xp, grid = namespace(self._level), self._grid
        seeds, starts = [xp.empty(0, np.int64)], [xp.empty(0, np.int64)]
        if not known:
            return seeds[0].astype(np.int32), starts[0]
        for box, (level, distance, label) in known:
            grid.inside(self._level)[box], grid.inside(self._markers)[box] = level, label
            position = xp.nonzero(label)
            seeds.append(
                grid.origin + grid.offset([p + part.start for p, part in zip(position, box, strict=True)])
            )
            starts.append(distance[position])
        order = xp.concatenate(starts).argsort()
        return xp.concatenate(seeds)[order].astype(np.int32), xp.concatenate(starts)[order]


@kernel()
def _follow_lowest(
    i: int, origin: int, offsets: Constants, wall: i64, level: Ints, markers: Ints, parent: Ints
) -> None:
    p = i + origin
    lowest = level[p]
    move = i32(0)
    equals = i32(0)
    for k in range(len(offsets)):
        other = level[p + offsets[k]]
        equals = i32(0) if other < lowest else equals + i32(other == lowest)
        move = i32(offsets[k]) if other < lowest else move
        lowest = min(lowest, other)
    parent[p] = i32(~p) if (markers[p] != 0) | (level[p] == wall) else _TIED if equals != 0 else i32(p + move)


@kernel()
def _break_ties(i: int, origin: int, offsets: Constants, level: Ints, distance: Ints, parent: Ints) -> None:
    p = i + origin
    if parent[p] == _TIED:
        first = p
        for k in range(len(offsets)):
            q = p + offsets[k]
            earlier = (level[q] < level[first]) | (
                (level[q] == level[first]) & (distance[q] < distance[first])
            )
            first = q if earlier else first
        parent[p] = i32(first)


@kernel()
def _read_labels(
    z: int,
    y: int,
    x: int,
    shape: Constants,
    origin: int,
    strides: Constants,
    root: Ints,
    markers: Ints,
    out: Ints,
) -> None:
    out[(z * shape[1] + y) * shape[2] + x] = markers[~root[origin + z * strides[0] + y * strides[1] + x]]


@kernel(sums=1, grain=1 << 16)
def _count_unlabelled(i: int, total: Sums, labels: Ints, mask: Flags) -> None:
    total[0] += f32(1) if (labels[i] == 0) & (mask[i] != 0) else f32(0)
