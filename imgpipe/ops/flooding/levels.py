"""The level at which the flood reaches each voxel: the lowest pass on any path from a marker.

Voxels drain into basins. Borůvka's algorithm on the far smaller graph of basins finds the height at
which each one spills towards a marker. Basin 0 is every voxel that drains straight into a marker.
"""

import numpy as np

from imgpipe.compute import Array, helper, kernel, namespace
from imgpipe.compute.language import (
    Constants,
    Ints,
    atomic_add,
    atomic_min,
    compare_and_swap,
    i32,
    i64,
    u64,
)
from imgpipe.ops.flooding.forest import copy_roots
from imgpipe.ops.flooding.keys import wall_of
from imgpipe.ops.grid import Padded

_SLOTS_PER_BASIN = 12
_NEARBY_PROBES = 4
_MAX_PROBES = 96
_SCRAMBLE = u64(0x9E3779B97F4A7C15)
_NO_TARGET = np.iinfo(np.int32).max


def raise_to_flood_level(grid: Padded, offsets: Constants, keys: Array, labels: Array, work: Array) -> int:
    """Replace each key by its level, and return the number of islands, whose keys become walls."""
    xp, wall = namespace(keys), wall_of(keys)
    work[: grid.origin].fill(~0)
    work[-grid.origin :].fill(~0)
    _drain(grid.span, grid.origin, offsets, wall, keys, labels, work)
    counter = xp.zeros(1, np.int32)
    _number_basins(grid.size, work, counter)
    basins = int(counter[0]) + 1
    if basins == 1:
        return 0
    copy_roots(work)
    spill, islands = _spill_heights(basins, *_passes(grid, offsets, keys, work, basins))
    _fill_lakes(grid.size, work, spill, keys)
    return islands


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


def _passes(grid: Padded, offsets: Constants, keys: Array, basin: Array, basins: int) -> tuple[Array, Array]:
    """A hash table of touching basins: both numbers in one uint64 (0 if empty), and their lowest pass."""
    xp, wall = namespace(keys), wall_of(keys)
    forward = tuple(offset for offset in offsets if offset > 0)
    slots = _SLOTS_PER_BASIN * basins + 64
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


def _spill_heights(basins: int, pairs: Array, heights: Array) -> tuple[Array, int]:
    """Each round, every group of basins without a marker joins the group over its lowest pass."""
    xp, wall = namespace(heights), wall_of(heights)
    group, joined = xp.empty(basins, np.int32), xp.empty(basins, np.int32)
    spill, lowest, target = xp.empty(basins, wall.dtype), xp.empty(basins, wall.dtype), xp.empty_like(group)
    tally = xp.zeros(1, np.int32)
    _start_groups(basins, ~wall, group, spill)
    while True:
        lowest.fill(wall)
        target.fill(_NO_TARGET)
        tally.fill(0)
        _find_lowest(pairs.size, pairs, heights, group, lowest, tally)
        if not int(tally[0]):
            break
        _choose_target(pairs.size, pairs, heights, group, lowest, target)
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
def _groups_of(pair: u64, group: Ints, end: int) -> i32:
    return i32(~group[(i64(pair) >> (32 * end)) & 0xFFFFFFFF])


@kernel()
def _find_lowest(slot: int, pairs: Ints, heights: Ints, group: Ints, lowest: Ints, any_left: Ints) -> None:
    pair = pairs[slot]
    if pair == u64(0):
        return
    if _groups_of(pair, group, 0) == _groups_of(pair, group, 1):
        pairs[slot] = u64(0)
        return
    for end in range(2):
        own = _groups_of(pair, group, end)
        if (own != 0) & (heights[slot] < lowest[own]):
            atomic_min(lowest, own, heights[slot])
            if any_left[0] == 0:
                any_left[0] = 1


@kernel()
def _choose_target(slot: int, pairs: Ints, heights: Ints, group: Ints, lowest: Ints, target: Ints) -> None:
    # Equal passes go to the least group number, which rules out cycles longer than two.
    pair = pairs[slot]
    if pair != u64(0):
        for end in range(2):
            own = _groups_of(pair, group, end)
            if heights[slot] == lowest[own]:
                atomic_min(target, own, _groups_of(pair, group, 1 - end))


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
