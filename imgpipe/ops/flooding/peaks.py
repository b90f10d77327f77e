"""Peaks by prominence: how far one must descend from a peak to reach higher ground."""

import numpy as np

from imgpipe.compute import Array, helper, kernel, namespace, to_host
from imgpipe.compute.language import Floats, Ints, f32, i32, i64
from imgpipe.ops.flooding.basins import drain, find_passes
from imgpipe.ops.flooding.forest import copy_roots
from imgpipe.ops.flooding.keys import encode
from imgpipe.ops.grid import Layout, Padded, as_float32


def peaks(image: Array, prominence: float, mask: Array | None = None, connectivity: int = 1) -> Array:
    """One voxel for each peak of at least that prominence, numbered in raster order.

    Of equal peaks, the first counts as higher. Each island of a mask keeps its highest.

    >>> peaks(np.array([0, 5, 4, 6, 0, 3, 0]), 2).tolist()
    [0, 0, 0, 1, 0, 2, 0]
    """
    layout, xp = Layout(image, raster=True), namespace(image)
    volume = layout.volume(as_float32(image), "image")
    grid, found = Padded(volume.shape), xp.zeros(volume.shape, np.int32)
    offsets = grid.neighbours(layout.steps(connectivity))
    keys, no_markers = encode(grid, volume, found, layout.mask(mask), invert=True)
    hill = xp.empty(grid.size, np.int32)
    hills = drain(grid, offsets, keys, no_markers, hill)
    if hills == 1:
        return layout.restore(found)
    summits = xp.zeros(hills, np.int32)
    _find_summits(grid.size, hill, summits)
    copy_roots(hill)
    pairs, passes = find_passes(grid, offsets, keys, hill, hills)
    pairs, passes = pairs[used := pairs.nonzero()[0]], passes[used]
    order = passes.argsort()

    # The graph of hills is small, and joining them from the highest pass down is sequential.
    tops, places = _heights(keys[summits]), to_host(summits)
    higher = np.arange(hills, dtype=np.int32)
    _join_hills(
        1, len(order), to_host(pairs[order]), _heights(passes[order]), tops, places, float(prominence), higher
    )
    kept = np.sort(places[1:][higher[1:] == np.arange(1, hills)])
    if mask is None and len(kept) == 1 and not _stands_out(volume, prominence):
        kept = kept[:0]
    position = np.unravel_index(kept - grid.origin, grid.shape)
    found.ravel()[xp.asarray(np.ravel_multi_index(position, grid.inner))] = xp.arange(1, len(kept) + 1)
    return layout.restore(found)


def _heights(keys: Array) -> np.ndarray:
    """The float32 values that inverted keys stand for."""
    signed = ~to_host(keys)
    return np.abs(signed).view(np.float32) * np.sign(signed).astype(np.float32)


def _stands_out(volume: Array, prominence: float) -> bool:
    xp = namespace(volume)
    relief = float(xp.nanmax(volume)) - float(xp.nanmin(volume))
    return relief > 0 and relief >= prominence


@kernel(grain=1 << 16)
def _find_summits(p: int, hill: Ints, summits: Ints) -> None:
    if hill[p] < ~0:
        summits[~hill[p]] = p


@helper
def _highest(hill: i64, higher: Ints) -> i64:
    top = hill
    while higher[top] != top:
        higher[top] = higher[higher[top]]
        top = i64(higher[top])
    return top


@kernel()
def _join_hills(
    _: int, count: int, pairs: Ints, passes: Floats, tops: Floats, places: Ints, prominence: f32, higher: Ints
) -> None:
    for k in range(count):
        first = _highest(i64(pairs[k]) >> 32, higher)
        second = _highest(i64(pairs[k]) & 0xFFFFFFFF, higher)
        wins = tops[first] > tops[second] or (tops[first] == tops[second] and places[first] < places[second])
        lower = second if wins else first
        if tops[lower] == passes[k] or tops[lower] - passes[k] < prominence:
            higher[lower] = i32(first if wins else second)
