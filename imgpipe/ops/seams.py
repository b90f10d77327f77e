"""Closed chunks share a plane, and what lies in both is joined by its index in the image."""

from collections.abc import Sequence

import numpy as np

from imgpipe.chunks import Chunk
from imgpipe.compute import Array, kernel, namespace, to_host
from imgpipe.compute.language import Ints, i64
from imgpipe.ops.grid import overlap
from imgpipe.ops.union_find import unite


def seam_points(chunk: Chunk, depths: Array, outside: object) -> np.ndarray:
    """Flat indices of the first lowest voxels of the shared planes, leaving out the value `outside`.

    Within its plane, every other voxel leads down to one, so joining two chunks at these joins them fully.
    """
    found = [np.empty(0, np.int64)]
    for axis, (core, box) in enumerate(zip(chunk.core, chunk.box, strict=True)):
        for at in [0] * (core.start > 0) + [depths.shape[axis] - 1] * (box.stop > core.stop):
            plane = depths[(slice(None),) * axis + (at,)].copy()
            lowest = plane != outside
            for step in (0, 1), (1, 0):
                here, following = overlap(step)
                is_lower = plane[following] < plane[here]
                lowest[here] &= ~is_lower
                lowest[following] &= is_lower
            position = list(np.divmod(to_host(namespace(plane).flatnonzero(lowest)), plane.shape[1]))
            position.insert(axis, np.full(len(position[0]), at))
            found.append(np.ravel_multi_index(position, depths.shape))
    return np.concatenate(found)


def same_points(points: np.ndarray, owners: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Pairs of owners that hold the same point, and where the first of each is listed."""
    order = points.argsort()
    (repeats,) = (np.diff(points[order]) == 0).nonzero()
    return owners[order[repeats]], owners[order[repeats + 1]], order[repeats]


def groups_of(
    points: Sequence[np.ndarray], owners: Sequence[np.ndarray], counts: Sequence[int]
) -> list[np.ndarray]:
    """For each chunk, a group for each of its `counts` parts. Parts that own the same point share a group."""
    starts = np.cumsum([0, *counts])
    numbered = np.concatenate([own + start for own, start in zip(owners, starts, strict=False)])
    first, second, _ = same_points(np.concatenate(points), numbered)
    parent = np.arange(starts[-1], dtype=np.int32)
    _unite_pairs(1, len(first), first, second, len(parent), parent)
    return np.split(parent, starts[1:-1])


@kernel()
def _unite_pairs(_: int, pairs: int, first: Ints, second: Ints, count: int, parent: Ints) -> None:
    for k in range(pairs):
        unite(i64(first[k]), i64(second[k]), parent)
    for part in range(count):
        parent[part] = parent[parent[part]]
