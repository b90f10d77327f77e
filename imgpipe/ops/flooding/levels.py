"""The level at which the flood reaches each voxel: the lowest pass on any path from a marker.

Voxels drain into basins. Borůvka's algorithm on the far smaller graph of basins finds the height at
which each one spills towards a marker. Basin 0 is every voxel that drains straight into a marker.
"""

import numpy as np

from imgpipe.compute import Array, batch_size, helper, kernel, namespace
from imgpipe.compute.language import Constants, Ints, atomic_add, atomic_min, i32, i64, u64
from imgpipe.ops.flooding.basins import drain, find_passes
from imgpipe.ops.flooding.forest import copy_roots
from imgpipe.ops.flooding.keys import wall_of
from imgpipe.ops.grid import Padded

_NO_TARGET = np.iinfo(np.int32).max


def raise_to_flood_level(grid: Padded, offsets: Constants, keys: Array, labels: Array, work: Array) -> int:
    """Replace each key by its level, and return the number of islands, whose keys become walls."""
    basins = drain(grid, offsets, keys, labels, work)
    if basins == 1:
        return 0
    copy_roots(work)
    spill, islands = _spill_heights(basins, *find_passes(grid, offsets, keys, work, basins))
    _fill_lakes(grid.size, work, spill, keys)
    return islands


def _spill_heights(basins: int, pairs: Array, heights: Array) -> tuple[Array, int]:
    """Each round, every group of basins without a marker joins the group over its lowest pass."""
    xp, wall = namespace(heights), wall_of(heights)
    group, joined = xp.empty(basins, np.int32), xp.empty(basins, np.int32)
    spill, lowest, target = xp.empty(basins, wall.dtype), xp.empty(basins, wall.dtype), xp.empty_like(group)
    tally, batch = xp.zeros(1, np.int32), batch_size(heights)
    # The passes that are left stay at the start of their batch, and join groups in place of basins.
    sizes = xp.full(pairs.size // batch, batch, np.int32)
    passes = sizes.size, batch, sizes, pairs, heights
    _start_groups(basins, ~wall, group, spill)
    while True:
        lowest.fill(wall)
        target.fill(_NO_TARGET)
        tally.fill(0)
        _find_lowest(*passes, group, lowest, tally)
        if not int(tally[0]):
            break
        _choose_target(*passes, lowest, target)
        _join(basins, group, lowest, target, spill, joined)
        copy_roots(joined)
        group, joined = joined, group
    _wall_off_islands(basins, wall, group, spill, tally)
    return spill, int(tally[0])


@kernel()
def _start_groups(basin: int, bottom: i64, group: Ints, spill: Ints) -> None:
    group[basin] = ~basin
    spill[basin] = bottom


@helper
def _end_of(pair: u64, end: int) -> i32:
    return i32((i64(pair) >> (32 * end)) & 0xFFFFFFFF)


@kernel(grain=16)
def _find_lowest(
    nth: int, batch: int, sizes: Ints, pairs: Ints, heights: Ints, group: Ints, lowest: Ints, any_left: Ints
) -> None:
    start = nth * batch
    kept = i64(start)
    for slot in range(start, start + sizes[nth]):  # with no branch, which a CPU would mispredict
        first = i64(~group[_end_of(pairs[slot], 0)])
        second = i64(~group[_end_of(pairs[slot], 1)])
        pairs[kept] = u64((second << 32) | first)
        heights[kept] = heights[slot]
        kept += i64(first != second)
    sizes[nth] = kept - start
    for slot in range(start, kept):
        for end in range(2):
            own = _end_of(pairs[slot], end)
            if (own != 0) & (heights[slot] < lowest[own]):
                atomic_min(lowest, own, heights[slot])
    if kept > start and any_left[0] == 0:
        any_left[0] = 1


@kernel(grain=16)
def _choose_target(
    nth: int, batch: int, sizes: Ints, pairs: Ints, heights: Ints, lowest: Ints, target: Ints
) -> None:
    # Equal passes go to the least group number, which rules out cycles longer than two.
    for slot in range(nth * batch, nth * batch + sizes[nth]):
        for end in range(2):
            own = _end_of(pairs[slot], end)
            if heights[slot] == lowest[own]:
                atomic_min(target, own, _end_of(pairs[slot], 1 - end))


@kernel()
def _join(basin: int, group: Ints, lowest: Ints, target: Ints, spill: Ints, joined: Ints) -> None:
    own = i32(~group[basin])
    other = target[own]
    joined[basin] = group[basin]
    if other != _NO_TARGET:
        spill[basin] = max(spill[basin], lowest[own])
        if (target[other] != own) | (other < own):
            joined[basin] = other


@kernel()
def _wall_off_islands(basin: int, wall: i64, group: Ints, spill: Ints, islands: Ints) -> None:
    if group[basin] != ~0:
        spill[basin] = wall
        if group[basin] == ~basin:
            atomic_add(islands, 0, 1)


@kernel()
def _fill_lakes(p: int, basin: Ints, spill: Ints, keys: Ints) -> None:
    keys[p] = max(keys[p], spill[~basin[p]])
