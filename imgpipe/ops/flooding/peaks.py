"""Peaks by prominence: how far one must descend from a peak to reach higher ground.

Hills are joined from the highest pass down. A chunk settles those that end before they meet a seam, and
reports the rest as a tree, so that what is joined across chunks is no larger than their faces.
"""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from imgpipe.chunks import Chunk, apply, summarise
from imgpipe.compute import Array, helper, kernel, namespace, to_host
from imgpipe.compute.language import Flags, Floats, Ints, f32, float_from, i32, i64, u64
from imgpipe.ops.flooding.basins import drain, find_passes
from imgpipe.ops.flooding.forest import copy_roots
from imgpipe.ops.flooding.keys import encode, wall_of
from imgpipe.ops.grid import Layout, Padded, Step, as_float32
from imgpipe.ops.seams import same_points, seam_points
from imgpipe.ops.union_find import root_of


class _Hills(NamedTuple):
    places: np.ndarray  # of their summits, as flat indices into the image
    tops: np.ndarray
    first: np.ndarray  # for each pass, the two hills and its height
    second: np.ndarray
    passes: np.ndarray


class _Report(NamedTuple):
    peaks: np.ndarray
    unsettled: _Hills
    points: np.ndarray  # on the seams, with the summit that each leads up to, and its height
    summits: np.ndarray
    heights: np.ndarray


def peaks(image: Array, prominence: float, mask: Array | None = None, connectivity: int = 1) -> Array:
    """One voxel for each peak of at least that prominence, numbered in raster order.

    Of equal peaks, the first counts as higher. Each island of a mask keeps its highest.

    >>> peaks(np.array([0, 5, 4, 6, 0, 3, 0]), 2).tolist()
    [0, 0, 0, 1, 0, 2, 0]
    """
    layout = Layout(image, raster=True)
    volume, where = layout.volume(as_float32(image), "image"), layout.mask(mask)
    reports = summarise(partial(_survey, layout.steps(connectivity), prominence), volume, where, closed=True)
    found = np.sort(np.concatenate([*(each.peaks for each in reports), _across_seams(reports, prominence)]))
    if mask is None and len(found) == 1 and not _stands_out(volume, prominence):
        found = found[:0]
    return layout.restore(apply(partial(_numbered, found), where, dtype=np.int32))


def _survey(steps: Sequence[Step], prominence: float, chunk: Chunk) -> _Report:
    volume, mask = chunk.arrays
    xp, grid = namespace(volume), Padded(volume.shape)
    offsets = grid.neighbours(steps)
    keys, no_markers = encode(grid, volume, xp.zeros(volume.shape, np.int32), mask, invert=True)
    hill = xp.empty(grid.size, np.int32)
    count = drain(grid, offsets, keys, no_markers, hill)
    summits = xp.zeros(count, np.int32)
    _find_summits(grid.size, hill, summits)
    copy_roots(hill)
    pairs, passes = find_passes(grid, offsets, keys, hill, count)
    tops, kept = keys[summits], xp.empty(pairs.size, bool)
    _mark_shallow(pairs.size, float(prominence), pairs, passes, tops, kept)
    (used,) = kept.nonzero()
    rising = passes[used].astype(np.int64) << 32 | used  # a plain sort is several times quicker than argsort
    rising.sort()
    ends = pairs[rising & 0xFFFFFFFF].view(np.int64)
    places = chunk.in_image(to_host(grid.unpadded(summits[1:])))
    first, second = (to_host((side - 1).astype(np.int32)) for side in (ends >> 32, ends & 0xFFFFFFFF))
    hills = _Hills(places, _heights(tops[1:]), first, second, _heights((rising >> 32).astype(np.int32)))

    points = seam_points(chunk, grid.inside(keys), outside=wall_of(keys))
    padded = xp.asarray(grid.padded(points))
    owners, on_seam = ~to_host(hill[padded]) - 1, np.zeros(count - 1, bool)
    on_seam[owners] = True
    found, unsettled = _settle(hills, on_seam, prominence)
    return _Report(found, unsettled, chunk.in_image(points), places[owners], _heights(keys[padded]))


def _settle(hills: _Hills, on_seam: np.ndarray, prominence: float) -> tuple[np.ndarray, _Hills]:
    """From passes in falling order: the peaks, and the hills that depend on what lies past a seam."""
    count = len(hills.places)
    group, higher, saddles = np.arange(count, dtype=np.int32), np.full(count, -1, np.int32), hills.tops.copy()
    _join_hills(1, len(hills.passes), *hills, group, on_seam, higher, saddles)
    with np.errstate(invalid="ignore", over="ignore"):
        is_slight = (hills.tops == saddles) | (hills.tops - saddles < np.float32(prominence))
    joined = on_seam & (higher >= 0)
    edges = hills.places[joined], hills.places[higher[joined]], saddles[joined]
    found = hills.places[~on_seam & ((higher < 0) | ~is_slight)]
    return found, _Hills(hills.places[on_seam], hills.tops[on_seam], *edges)


def _across_seams(reports: Sequence[_Report], prominence: float) -> np.ndarray:
    hills = _Hills(*map(np.concatenate, zip(*(each.unsettled for each in reports), strict=True)))
    points, summits, heights = map(np.concatenate, zip(*(each[2:] for each in reports), strict=True))
    here, there, listed = same_points(points, summits)
    places, once = np.unique(hills.places, return_index=True)
    passes = np.append(hills.passes, heights[listed])
    order = np.argsort(-passes)
    ends = (
        places.searchsorted(np.append(*pair))[order] for pair in ((hills.first, here), (hills.second, there))
    )
    joined = _Hills(places, hills.tops[once], next(ends), next(ends), passes[order])
    return _settle(joined, np.zeros(len(places), bool), prominence)[0]


def _numbered(places: np.ndarray, chunk: Chunk) -> Array:
    xp, shape = namespace(chunk.arrays[0]), chunk.arrays[0].shape
    out = xp.zeros(shape, np.int32)
    if shape == chunk.shape:
        out.ravel()[xp.asarray(places)] = xp.arange(1, len(places) + 1, dtype=np.int32)
        return out
    ends = chunk.in_image(np.array([0, out.size - 1]))
    low, high = places.searchsorted(ends[0]), places.searchsorted(ends[1], "right")
    position = np.transpose(np.unravel_index(places[low:high], chunk.shape)) - chunk.start
    inside = np.flatnonzero(((position >= 0) & (position < shape)).all(1))
    out.ravel()[xp.asarray(np.ravel_multi_index(position[inside].T, shape))] = xp.asarray(low + 1 + inside)
    return out


def _heights(keys: Array) -> np.ndarray:
    """The float32 values that inverted keys stand for."""
    heights = namespace(keys).empty(keys.shape, np.float32)
    _decode(keys.size, keys, heights)
    return to_host(heights)


@helper
def _height_of(key: i32) -> f32:
    return float_from(i32(~key)) if key < 0 else -float_from(i32(key + 1))


@kernel(grain=1 << 17)
def _decode(i: int, keys: Ints, heights: Floats) -> None:
    heights[i] = _height_of(keys[i])


@kernel(grain=1 << 16)
def _mark_shallow(slot: int, prominence: f32, pairs: Ints, passes: Ints, tops: Ints, kept: Flags) -> None:
    """A pass that lies the prominence below both its hills cannot make them, or a higher one, slight."""
    lower = max(tops[i64(pairs[slot]) >> 32], tops[i64(pairs[slot]) & 0xFFFFFFFF])
    is_shallow = (lower == passes[slot]) | (_height_of(lower) - _height_of(passes[slot]) < prominence)
    kept[slot] = (pairs[slot] != u64(0)) & is_shallow


def _stands_out(volume: Array, prominence: float) -> bool:
    lows, highs = zip(*summarise(_extremes, volume), strict=True)
    return 0 < max(highs) - min(lows) >= prominence


def _extremes(chunk: Chunk) -> tuple[float, float]:
    values = chunk.arrays[0][chunk.arrays[0] == chunk.arrays[0]]
    return (float(values.min()), float(values.max())) if values.size else (np.inf, -np.inf)


@kernel(grain=1 << 16)
def _find_summits(p: int, hill: Ints, summits: Ints) -> None:
    if hill[p] < ~0:
        summits[~hill[p]] = p


@kernel()
def _join_hills(
    _: int,
    count: int,
    places: Ints,
    tops: Floats,
    firsts: Ints,
    seconds: Ints,
    passes: Floats,
    group: Ints,
    on_seam: Flags,
    higher: Ints,
    saddles: Floats,
) -> None:
    """The graph of hills is small, and joining them is sequential, so this runs on the host."""
    for k in range(count):
        first = root_of(i64(firsts[k]), group)
        second = root_of(i64(seconds[k]), group)
        if first != second:
            wins = tops[first] > tops[second] or (
                tops[first] == tops[second] and places[first] < places[second]
            )
            lower = second if wins else first
            upper = first if wins else second
            group[lower] = i32(upper)
            higher[lower] = i32(upper)
            saddles[lower] = passes[k]
            on_seam[upper] |= on_seam[lower]
