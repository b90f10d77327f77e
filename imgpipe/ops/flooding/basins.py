"""The basins that voxels drain into, and the passes between them."""

import numpy as np

from imgpipe.compute import Array, batch_size, helper, kernel, namespace
from imgpipe.compute.language import Constants, Ints, atomic_add, atomic_min, compare_and_swap, i32, i64, u64
from imgpipe.ops.flooding.keys import wall_of
from imgpipe.ops.grid import Padded

_SLOTS_PER_BASIN = 12
_NEARBY_PROBES = 4
_MAX_PROBES = 96
_SCRAMBLE = u64(0x9E3779B97F4A7C15)


def drain(grid: Padded, offsets: Constants, keys: Array, labels: Array, parent: Array) -> int:
    """Point each voxel at its lowest neighbour, and return the number of basins.

    The bottom of basin n holds ~n. Walls and markers are the bottoms of basin 0.
    """
    parent[: grid.origin].fill(~0)
    parent[-grid.origin :].fill(~0)
    _drain(grid.span, grid.origin, offsets, wall_of(keys), keys, labels, parent)
    counter = namespace(keys).zeros(1, np.int32)
    _number_basins(grid.size, parent, counter)
    return int(counter[0]) + 1


@kernel()
def _drain(
    i: int, origin: int, offsets: Constants, wall: i64, keys: Ints, labels: Ints, parent: Ints
) -> None:
    p = i + origin
    lowest = keys[p]
    move = i32(0)
    for k in range(len(offsets)):
        key = keys[p + offsets[k]]
        lower = (key < lowest) | ((key == lowest) & (i32(offsets[k]) < move))
        lowest = key if lower else lowest
        move = i32(offsets[k]) if lower else move
    parent[p] = i32(~0) if (labels[p] != 0) | (keys[p] == wall) else i32(p + move)


@kernel(grain=1 << 16)
def _number_basins(p: int, parent: Ints, counter: Ints) -> None:
    if parent[p] == p:
        parent[p] = ~(atomic_add(counter, 0, 1) + 1)


def find_passes(
    grid: Padded, offsets: Constants, keys: Array, basin: Array, basins: int
) -> tuple[Array, Array]:
    """A hash table of touching basins: both numbers in one uint64 (0 if empty), and their lowest pass."""
    xp, wall = namespace(keys), wall_of(keys)
    forward = tuple(offset for offset in offsets if offset > 0)
    slots = _SLOTS_PER_BASIN * basins + 64
    slots += -slots % batch_size(keys)
    while True:
        pairs, heights, full = xp.zeros(slots, np.uint64), xp.full(slots, wall), xp.zeros(1, np.int32)
        _find_passes(grid.span, grid.origin, forward, wall, keys, basin, slots, pairs, heights, full)
        if not int(full[0]):
            return pairs, heights
        slots *= 2


@kernel()
def _find_passes(
    i: int,
    origin: int,
    forward: Constants,
    wall: i64,
    keys: Ints,
    basin: Ints,
    slots: int,
    pairs: Ints,
    heights: Ints,
    full: Ints,
) -> None:
    p = i + origin
    if keys[p] == wall:
        return
    for k in range(len(forward)):
        q = p + forward[k]
        if basin[p] != basin[q]:
            height = max(keys[p], keys[q])
            if height != wall:
                slot = _slot_of(i64(~basin[p]), i64(~basin[q]), slots, pairs)
                if slot < 0:
                    full[0] = 1
                elif height < heights[slot]:
                    atomic_min(heights, slot, height)


@helper
def _slot_of(first: i64, second: i64, slots: int, pairs: Ints) -> i64:
    later = max(first, second)
    pair = u64((later << 32) | min(first, second))
    scrambled = pair * _SCRAMBLE
    # Basins are numbered roughly in raster order, so trying slots near `later` first stays in the cache.
    nearby = later * _SLOTS_PER_BASIN + i64(scrambled >> u64(60))
    for probe in range(_MAX_PROBES):
        slot = nearby + probe
        if probe >= _NEARBY_PROBES:
            scrambled = (scrambled ^ (scrambled >> u64(29))) * _SCRAMBLE
            slot = i64(((scrambled >> u64(33)) * u64(slots)) >> u64(31))
        held = pairs[slot]
        if held == u64(0):
            held = compare_and_swap(pairs, slot, u64(0), pair)
        if (held == pair) | (held == u64(0)):
            return slot
    return i64(-1)
