"""Sums across an image or each of its objects: onto a line, or onto a small square."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from imgpipe.compute import Array, kernel, namespace, to_host
from imgpipe.compute.language import (
    Constants,
    Floats,
    Ints,
    Numbers,
    atomic_add,
    atomic_min,
    f32,
    f64,
    i32,
    i64,
    quotient,
)
from imgpipe.ops.grid import Layout, as_float32
from imgpipe.ops.labels import compact, run_ends
from imgpipe.ops.runs import WORD, lowest_bit, stretches


class Profiles(NamedTuple):
    """A row for each position that an object spans."""

    labels: np.ndarray
    positions: np.ndarray
    sums: np.ndarray


def image_profile(image: Array, normal: Sequence[int]) -> Profiles:
    """A voxel's position is the product of its index with `normal`. NaN counts as 0."""
    xp, across = namespace(image), tuple(axis for axis, weight in enumerate(normal) if not weight)
    with np.errstate(invalid="ignore"):
        if image.ndim - len(across) == 1:
            least, sums = 0, to_host(image.sum(across, np.float64))
        else:
            least, sums = min(0, normal[0] * (len(image) - 1)), _antidiagonal_sums(image[:: normal[0]])
    if np.isnan(sums).any() and (missing := xp.isnan(image)).any():
        return image_profile(xp.where(missing, 0, image), normal)
    return Profiles(np.zeros(len(sums), int), least + np.arange(len(sums)), sums)


def _antidiagonal_sums(image: Array) -> np.ndarray:
    """Rows that are padded and then read back one shorter each slide along by one."""
    # The padding grows with the height squared.
    image = image.T if len(image) > 3 * image.shape[1] else image
    height, width = image.shape
    padded = namespace(image).zeros((height, width + height), image.dtype)
    padded[:, :width] = image
    return to_host(padded.ravel()[:-height].reshape(height, -1).sum(0, np.float64))


class ObjectSums:
    """Of an image's values within each object that occurs, or without an image of 1 for each voxel."""

    def __init__(self, labels: Array, image: Array | None) -> None:
        self._xp, self._layout = namespace(labels), Layout(labels)
        self._rows, names = compact(self._layout.volume(labels, "labels"))
        self._values = None if image is None else self._layout.volume(as_float32(image), "image")
        self._count = len(names)
        (self._present,) = (self._bounds((0, 0, 0))[:, 0] == 0).nonzero()
        self.labels = names[self._present]

    def profiles(self, normal: Sequence[int]) -> Profiles:
        along = self._layout.per_axis(normal, 0)
        first, spans = self._extents(along)
        starts = spans.cumsum() - spans
        sums = to_host(self._sums(int(spans.sum()), (0, 0, 0, *along), 0, starts, 0, first, 1))
        return Profiles(
            np.repeat(self.labels, spans), np.arange(len(sums)) - np.repeat(starts - first, spans), sums
        )

    def squares(self, axes: Sequence[int], size: int) -> Array:
        """Each object in the middle of a square along these two axes, inside a blank rim.

        One that is too large is shrunk by a whole factor.
        """
        down, across = (self._layout.per_axis([int(n == axis) for n in range(3)], 0) for axis in axes)
        (top, height), (left, width) = self._extents(down), self._extents(across)
        factors = -(-np.maximum(height, width) // (size - 2))
        above, beside = ((size + spans // -factors) // 2 for spans in (height, width))
        corners = (np.arange(len(factors)) * size + above) * size + beside
        sums = self._sums(len(factors) * size * size, (*down, *across), size, corners, top, left, factors)
        return as_float32(sums).reshape(-1, size, size)

    def _bounds(self, normal: tuple[int, ...]) -> np.ndarray:
        """For each row, its least position and minus its greatest."""
        bounds = self._xp.full((self._count, 2), np.iinfo(np.int32).max, np.int32)
        _bound(stretches(self._rows), self._rows.shape, normal, self._rows, bounds)
        return to_host(bounds).astype(np.int64)

    def _extents(self, normal: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
        """Each object's first position, and how many it spans."""
        first, negated_last = self._bounds(normal)[self._present].T
        return first, 1 - negated_last - first

    def _sums(self, cells: int, normals: tuple[int, ...], width: int, *places: Any) -> Array:
        """`places` has each object's first cell, its first position along both normals, and its shrinking."""
        xp, rows = self._xp, self._rows
        table, sums = np.zeros((self._count, 4), np.int64), xp.zeros(cells)
        table[self._present] = np.column_stack(np.broadcast_arrays(*places))
        weights = self._values is not None, xp.empty(1, np.float32) if self._values is None else self._values
        _add_to_cells(stretches(rows), rows.shape, normals, width, xp.asarray(table), rows, *weights, sums)
        return sums


@kernel(grain=1 << 11)
def _bound(z: int, y: int, nth: int, shape: Constants, normal: Constants, rows: Ints, bounds: Ints) -> None:
    row = (z * shape[1] + y) * shape[2]
    x = i64(nth * WORD)
    ends = run_ends(row + x, x, shape, rows)
    while ends != 0:
        last = nth * WORD + lowest_bit(ends)
        for side in range(2 if rows[row + x] != 0 else 0):
            sign = 1 - 2 * side
            along = min(sign * normal[2] * x, sign * normal[2] * last)
            position = i32(sign * (normal[0] * z + normal[1] * y) + along)
            if position < bounds[2 * i64(rows[row + x]) + side]:
                atomic_min(bounds, 2 * i64(rows[row + x]) + side, position)
        x = last + 1
        ends &= ends - 1


@kernel(grain=1 << 11)
def _add_to_cells(
    z: int,
    y: int,
    nth: int,
    shape: Constants,
    normals: Constants,
    width: int,
    places: Ints,
    rows: Ints,
    has_values: int,
    values: Floats,
    sums: Numbers,
) -> None:
    row = (z * shape[1] + y) * shape[2]
    x = i64(nth * WORD)
    ends = run_ends(row + x, x, shape, rows)
    while ends != 0:
        stop = nth * WORD + lowest_bit(ends) + 1
        at = 4 * i64(rows[row + x])
        factor = places[at + 3]
        while at != 0 and x < stop:
            down = normals[0] * z + normals[1] * y + normals[2] * x - places[at + 1]
            across = normals[3] * z + normals[4] * y + normals[5] * x - places[at + 2]
            line = quotient(down, factor)
            column = quotient(across, factor)
            # Along a row at most one position moves, and by one, so this many voxels share the cell.
            moving = down - line * factor if normals[2] != 0 else across - column * factor
            end = min(x + factor - moving, stop) if normals[2] | normals[5] != 0 else stop
            total = f64(0)
            for k in range(x, end):
                value = values[row + k] if has_values else f32(1)
                total += f64(value) if value == value else f64(0)
            atomic_add(sums, places[at] + line * width + column, total / f64(factor * factor))
            x = end
        x = stop
        ends &= ends - 1
