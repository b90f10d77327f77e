"""Sums across an image or each of its objects: onto a line, or onto a small square."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from imgpipe.compute import Array, namespace, to_host
from imgpipe.ops.labels import compact


class Profiles(NamedTuple):
    """A row for each position that an object spans."""

    labels: np.ndarray
    positions: np.ndarray
    sums: np.ndarray


def image_profile(image: Array, normal: Sequence[int]) -> Profiles:
    """A voxel's position is the product of its index with `normal`. NaN counts as 0."""
    xp = namespace(image)
    image = (
        xp.where(xp.isnan(image), 0, image) if image.dtype.kind == "f" and xp.isnan(image.sum()) else image
    )
    sums = image.sum(tuple(axis for axis, weight in enumerate(normal) if not weight), np.float64)
    least = min(0, min(normal) * (image.shape[int(np.argmin(normal))] - 1))
    if sums.ndim > 1:
        rows, columns = (
            weight * xp.arange(length) for weight, length in zip(normal, image.shape, strict=True)
        )
        sums = xp.bincount((rows[:, None] + columns - least).ravel(), sums.ravel())
    return Profiles(np.zeros(len(sums), int), least + np.arange(len(sums)), to_host(sums))


class Voxels:
    """Those of all objects, each with its object and its weight."""

    def __init__(self, labels: Array, image: Array | None) -> None:
        self._xp = xp = namespace(labels)
        rows, names = compact(labels)
        self.indices = xp.nonzero(rows)
        found = rows[self.indices]
        is_present = xp.zeros(len(names), bool)
        is_present[found] = True
        self.labels, self._objects = names[to_host(is_present)], (xp.cumsum(is_present) - 1)[found]
        values = xp.ones(len(found)) if image is None else image[self.indices].astype(np.float64)
        self._weights = xp.where(xp.isnan(values), 0, values)

    def _extents(self, positions: Array) -> tuple[Array, Array]:
        """Each object's first position, and how many it spans."""
        xp, limits = self._xp, np.iinfo(np.int32)
        first, last = (xp.full(len(self.labels), start, np.int32) for start in (limits.max, limits.min))
        xp.minimum.at(first, self._objects, positions := positions.astype(np.int32))
        xp.maximum.at(last, self._objects, positions)
        return first, (last - first + 1).astype(np.int64)

    def profiles(self, normal: Sequence[int]) -> Profiles:
        positions: Any = sum(weight * index for weight, index in zip(normal, self.indices, strict=True))
        first, spans = self._extents(positions)
        shifts = spans.cumsum() - spans - first
        sums = self._xp.zeros(int(spans.sum()))
        self._xp.add.at(sums, shifts[self._objects] + positions, self._weights)
        counts = to_host(spans)
        places = np.arange(len(sums)) - np.repeat(to_host(shifts), counts)
        return Profiles(np.repeat(self.labels, counts), places, to_host(sums))

    def squares(self, axes: Sequence[int], size: int) -> Array:
        """Each object in the middle of a square along these two axes, inside a blank rim.

        One that is too large is shrunk by a whole factor.
        """
        xp, room = self._xp, size - 2
        extents = [self._extents(self.indices[axis]) for axis in axes]
        factors = (xp.maximum(extents[0][1], extents[1][1]) + room - 1) // room
        cells, factor = self._objects, factors[self._objects]
        for axis, (first, spans) in zip(axes, extents, strict=True):
            margins = (size - (spans + factors - 1) // factors) // 2
            cells = (
                cells * size + margins[self._objects] + (self.indices[axis] - first[self._objects]) // factor
            )
        squares = xp.zeros(len(self.labels) * size * size, np.float32)
        xp.add.at(squares, cells, (self._weights / (factor * factor)).astype(np.float32))
        return squares.reshape(-1, size, size)
