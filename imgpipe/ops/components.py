"""Choosing among the face-connected components of C-ordered boolean volumes."""

import numpy as np

from imgpipe.chunks import Chunk, Lazy, rewrite, summarise
from imgpipe.compute import Array, namespace, to_host
from imgpipe.ops.grid import image_edge
from imgpipe.ops.runs import Runs
from imgpipe.ops.seams import groups_of, seam_points


def largest_component(mask: Array, by_overlap_with: Array | None = None) -> Array:
    """The largest component, or the one that overlaps another mask most. Ties are all kept."""
    runs = Runs(mask)
    weights = runs.weights(by_overlap_with)
    return runs.painted((weights >= namespace(mask).maximum(weights.max(), 1)).take(runs.roots))


def components_touching(mask: Array, other: Array) -> Array:
    """Those that overlap another mask."""
    runs = Runs(mask)
    return runs.painted(runs.weights(other).take(runs.roots) > 0)


def fill_holes(mask: Array) -> Array:
    """Add the background that does not reach the image's edge."""
    outside = _seams_outside(mask) if isinstance(mask, Lazy) else {0: np.empty(0, np.int64)}
    return rewrite(_fill, mask, dtype=bool, closed=True, each=outside)[0]


def _fill(chunk: Chunk) -> tuple[Array, None]:
    (mask,) = chunk.arrays
    background, outside = Runs(mask, inverse=True), image_edge(mask, chunk)
    if chunk.own.size:
        outside.ravel()[namespace(outside).asarray(chunk.own)] = True
    return background.painted(background.weights(outside).take(background.roots) == 0, over=mask), None


def _seams_outside(mask: Lazy) -> dict[int, np.ndarray]:
    """For each chunk, a voxel of each part of its background that reaches the edge through other chunks."""
    points, owners, samples, on_edge = zip(*summarise(_background_at_seams, mask, closed=True), strict=True)
    groups = groups_of(points, owners, list(map(len, samples)))
    is_outside = np.zeros(sum(map(len, samples)), bool)
    is_outside[np.concatenate(groups)[np.concatenate(on_edge)]] = True
    return dict(enumerate(own[is_outside[group]] for own, group in zip(samples, groups, strict=True)))


def _background_at_seams(chunk: Chunk) -> tuple[np.ndarray, ...]:
    (mask,) = chunk.arrays
    xp, points = namespace(mask), seam_points(chunk, mask, outside=True)
    background = Runs(mask, inverse=True)
    weights, components = background.weights(image_edge(mask, chunk)), background.painted(background.roots)
    found = to_host(components.ravel()[xp.asarray(points)])
    roots, firsts, owners = np.unique(found, return_index=True, return_inverse=True)
    return chunk.in_image(points), owners, points[firsts], to_host(weights[xp.asarray(roots)]) > 0
