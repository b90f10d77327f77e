"""How well a segmentation matches the truth."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from imgpipe.compute import Array, namespace, to_host
from imgpipe.ops.distance import distance
from imgpipe.ops.grid import bounding_box, count, image_edge, neighbour_steps, overlap
from imgpipe.ops.labels import compact


def dice(found: Array, truth: Array) -> float:
    """Two empty masks agree."""
    total = count(found) + count(truth)
    return 2 * count(found & truth) / total if total else 1.0


def surface_distances(found: Array, truth: Array, spacing: Sequence[float]) -> Array:
    """From each surface voxel of either mask to the other's surface. Empty if either mask is."""
    box = bounding_box(found | truth)
    if box is None or not (count(found) and count(truth)):
        return np.empty(0)
    first, second = (_surface(mask)[box] for mask in (found, truth))
    there, back = distance(~second, spacing)[first], distance(~first, spacing)[second]
    return namespace(there).concatenate([there, back]).astype(np.float64)


def _surface(mask: Array) -> Array:
    exposed = image_edge(mask)
    for step in neighbour_steps(mask.shape, 1):
        here, there = overlap(step)
        exposed[here] |= ~mask[there]
    return mask & exposed


class Matches(NamedTuple):
    matched: int
    found: int
    true: int

    @property
    def f1(self) -> float:
        return 2 * self.matched / (self.found + self.true) if self.found or self.true else 1.0


def match_objects(
    found: Array, truth: Array, least_overlap: float = 0.5, unlabelled: Array | None = None
) -> Matches:
    """Pair objects whose intersection is over that share of their union. From a half up, pairs are unique.

    An object that was found mostly where the truth is `unlabelled` is not counted.
    """
    xp = namespace(found)
    (ours, our_labels), (theirs, their_labels) = compact(found), compact(truth)
    either = (ours != 0) | (theirs != 0)
    codes = ours[either].astype(np.int64) * len(their_labels) + theirs[either]
    if 0 < len(our_labels) * len(their_labels) <= 4 * len(codes):  # counting beats sorting
        counts = to_host(xp.bincount(codes))
        codes, shared = np.flatnonzero(counts), counts[counts > 0]
    else:
        codes, shared = map(to_host, xp.unique(codes, return_counts=True))
    first, second = np.divmod(codes, len(their_labels))
    our_sizes, their_sizes = (
        np.bincount(rows, shared, len(labels))
        for rows, labels in ((first, our_labels), (second, their_labels))
    )
    union = our_sizes[first] + their_sizes[second] - shared
    matched = (first > 0) & (second > 0) & (shared > least_overlap * union)
    if unlabelled is not None:
        unknown = to_host(xp.bincount(ours[unlabelled], minlength=len(our_labels)))
        our_sizes[2 * unknown > our_sizes] = 0
    return Matches(*(int(np.count_nonzero(each)) for each in (matched, our_sizes[1:], their_sizes[1:])))
