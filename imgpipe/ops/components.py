"""Face-connected components of C-ordered boolean volumes, by union-find over runs along rows."""

import numpy as np

from imgpipe.chunks import Chunk, Lazy, rewrite, summarise
from imgpipe.compute import Array, kernel, namespace, to_host
from imgpipe.compute.language import Constants, Flags, Ints, atomic_add, atomic_min, i32
from imgpipe.ops.grid import image_edge
from imgpipe.ops.seams import groups_of, seam_points
from imgpipe.ops.union_find import root_of, unite

_STRETCH = 256  # the longest run, so that a wide 2D image keeps a GPU busy


def largest_component(mask: Array, by_overlap_with: Array | None = None) -> Array:
    """The largest component, or the one that overlaps another mask most. Ties are all kept."""
    run_start, weights, heaviest = _weigh_components(
        mask, mask if by_overlap_with is None else by_overlap_with
    )
    return _select(mask, run_start, weights, heaviest)


def components_touching(mask: Array, other: Array) -> Array:
    """Those that overlap another mask."""
    run_start, weights, heaviest = _weigh_components(mask, other)
    heaviest.fill(-1)
    return _select(mask, run_start, weights, heaviest)


def fill_holes(mask: Array) -> Array:
    """Add the background that does not reach the image's edge."""
    outside = _seams_outside(mask) if isinstance(mask, Lazy) else {0: np.empty(0, np.int64)}
    return rewrite(_fill, mask, dtype=bool, closed=True, each=outside)[0]


def _fill(chunk: Chunk) -> tuple[Array, None]:
    background, outside = ~chunk.arrays[0], image_edge(chunk.arrays[0], chunk)
    if chunk.own.size:
        outside.ravel()[namespace(outside).asarray(chunk.own)] = True
    return ~components_touching(background, outside), None


def _seams_outside(mask: Lazy) -> dict[int, np.ndarray]:
    """For each chunk, a voxel of each part of its background that reaches the edge through other chunks."""
    points, owners, roots, on_edge = zip(*summarise(_background_at_seams, mask, closed=True), strict=True)
    groups = groups_of(points, owners, list(map(len, roots)))
    is_outside = np.zeros(sum(map(len, roots)), bool)
    is_outside[np.concatenate(groups)[np.concatenate(on_edge)]] = True
    return {
        number: own[is_outside[group]] for number, (own, group) in enumerate(zip(roots, groups, strict=True))
    }


def _background_at_seams(chunk: Chunk) -> tuple[np.ndarray, ...]:
    (mask,) = chunk.arrays
    xp, points = namespace(mask), seam_points(chunk, mask, outside=True)
    parent, weights, _ = _weigh_components(~mask, image_edge(chunk.arrays[0], chunk))
    roots, owners = np.unique(to_host(parent[parent[xp.asarray(points)]]), return_inverse=True)
    return chunk.in_image(points), owners, roots, to_host(weights[xp.asarray(roots)]) > 0


def _weigh_components(mask: Array, counted: Array) -> tuple[Array, Array, Array]:
    """Each run's root, each root's count of `counted` voxels, and minus the highest count (at least 1)."""
    xp = namespace(mask)
    parent, weights = xp.empty(mask.size, np.int32), xp.empty(mask.size, np.int32)
    heaviest = xp.full(1, -1, np.int32)
    stretches = *mask.shape[:2], -(-mask.shape[2] // _STRETCH)
    _link_runs(stretches, mask.shape, mask, parent, weights)
    _merge_runs(mask.shape, mask.shape, mask, parent)
    _weigh_runs(stretches, mask.shape, mask, counted, parent, weights, heaviest)
    return parent, weights, heaviest


def _select(mask: Array, parent: Array, weights: Array, negated_least: Array) -> Array:
    chosen = namespace(mask).empty(mask.shape, bool)
    _keep_heavy(mask.size, mask, parent, weights, negated_least, chosen)
    return chosen


@kernel(grain=1 << 8)
def _link_runs(z: int, y: int, nth: int, shape: Constants, mask: Flags, parent: Ints, weights: Ints) -> None:
    row = (z * shape[1] + y) * shape[2]
    start = row + nth * _STRETCH
    for p in range(row + nth * _STRETCH, row + min((nth + 1) * _STRETCH, shape[2])):
        if mask[p]:
            parent[p] = start
            weights[start] = 0
        else:
            start = p + 1


@kernel()
def _merge_runs(z: int, y: int, x: int, shape: Constants, mask: Flags, parent: Ints) -> None:
    p = (z * shape[1] + y) * shape[2] + x
    if mask[p]:
        if x & (_STRETCH - 1) == 0 and x > 0 and mask[p - 1]:
            unite(p, p - 1, parent)
        for axis in range(2):
            q = p - (shape[2] if axis else shape[1] * shape[2])
            # Two runs need joining only where their overlap begins.
            if (y if axis else z) > 0 and mask[q] and (x == 0 or not (mask[p - 1] & mask[q - 1])):
                unite(p, q, parent)


@kernel(grain=1 << 8)
def _weigh_runs(
    z: int,
    y: int,
    nth: int,
    shape: Constants,
    mask: Flags,
    counted: Flags,
    parent: Ints,
    weights: Ints,
    heaviest: Ints,
) -> None:
    row = (z * shape[1] + y) * shape[2]
    p = row + nth * _STRETCH
    end = row + min((nth + 1) * _STRETCH, shape[2])
    while p < end:
        if mask[p]:
            start = p
            weight = 0
            while p < end and mask[p]:
                weight += counted[p]
                p += 1
            root = root_of(start, parent)
            parent[start] = root
            if weight > 0:
                atomic_min(heaviest, 0, i32(-(atomic_add(weights, root, i32(weight)) + weight)))
        p += 1


@kernel()
def _keep_heavy(p: int, mask: Flags, parent: Ints, weights: Ints, negated_least: Ints, chosen: Flags) -> None:
    chosen[p] = mask[p] != 0 and weights[parent[parent[p]]] >= -negated_least[0]
