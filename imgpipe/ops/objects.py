"""Each labelled object's moments and intensities, summed over its runs of voxels."""

from typing import NamedTuple

import numpy as np

from imgpipe.compute import Array, helper, kernel, namespace, to_host
from imgpipe.compute.language import (
    Constants,
    Floats,
    Ints,
    Numbers,
    atomic_add,
    atomic_min,
    bits_of,
    f32,
    f64,
    i32,
    i64,
)
from imgpipe.compute.maths import is_finite
from imgpipe.ops.grid import Layout, as_float32
from imgpipe.ops.labels import compact, run_length

UNIT_BALL = (1, 2, np.pi, 4 * np.pi / 3)  # its size, by the number of axes
_MOMENTS = 10
_PRODUCTS = [[4, 5, 6], [5, 7, 8], [6, 8, 9]]  # where each product of z, y and x lies among the moments


class Intensities(NamedTuple):
    """NaN and infinite voxels do not count. An object with no others has NaN throughout."""

    mean: np.ndarray
    std: np.ndarray
    min: np.ndarray
    max: np.ndarray


class Objects:
    """The objects that occur, by rising label. Positions are indices along the image's axes."""

    def __init__(self, labels: Array) -> None:
        self._layout, xp = Layout(labels), namespace(labels)
        rows, names = compact(labels)
        self._rows, self._row_count = self._layout.volume(rows, "labels"), len(names)
        sums = xp.zeros((len(names), _MOMENTS), np.float64)
        _sum_moments(self._rows.shape, self._rows.shape, self._rows, sums)
        moments = to_host(sums)
        (self._present,) = moments[:, 0].nonzero()
        moments = moments[self._present]
        self.labels, self.voxels = names[self._present], moments[:, 0].astype(np.int64)
        means = moments / moments[:, :1]
        placed = self._layout.per_axis(range(labels.ndim), -1)
        axes = [placed.index(axis) for axis in range(labels.ndim)]
        self.centres = means[:, 1:4][:, axes]
        products = means[:, np.array(_PRODUCTS)[np.ix_(axes, axes)]]
        self.covariances = products - self.centres[:, :, None] * self.centres[:, None]

    def intensities(self, image: Array) -> Intensities:
        xp, values = namespace(self._rows), self._layout.volume(as_float32(image), "image")
        sums = xp.zeros((self._row_count, 3), np.float64)
        keys = xp.full((self._row_count, 2), np.iinfo(np.int32).max, np.int32)
        _sum_intensities(values.shape, values.shape, self._rows, values, sums, keys)
        count, total, squares = to_host(sums)[self._present].T
        count = np.where(count > 0, count, np.nan)
        mean = total / count
        ordered = to_host(keys)[self._present]
        least, negated_most = (ordered ^ ((ordered >> 31) & 0x7FFFFFFF)).view(np.float32).T
        return Intensities(mean, np.sqrt(np.maximum(squares / count - mean**2, 0)), least, -negated_most)


def principal_variances(covariances: np.ndarray) -> np.ndarray:
    """The eigenvalues of each matrix, largest first."""
    if covariances.shape[1] != 2:
        return np.linalg.eigvalsh(covariances)[:, ::-1].clip(0)
    (a, b), (_, d) = covariances.transpose(1, 2, 0)  # in closed form, since 2D images hold the most objects
    return ((a + d)[:, None] / 2 + np.hypot((a - d) / 2, b)[:, None] * [1, -1]).clip(0)


@kernel(grain=1 << 16)
def _sum_moments(z: int, y: int, x: int, shape: Constants, rows: Ints, sums: Numbers) -> None:
    p = (z * shape[1] + y) * shape[2] + x
    n = run_length(p, x, shape[2], rows)
    if n > 0:
        # Sums of whole numbers are exact in float64, so their order does not matter.
        at = i64(rows[p]) * _MOMENTS
        along = n * x + ((n * (n - 1)) >> 1)
        atomic_add(sums, at, f64(n))
        atomic_add(sums, at + 2, f64(n * y))
        atomic_add(sums, at + 3, f64(along))
        atomic_add(sums, at + 7, f64(n * y * y))
        atomic_add(sums, at + 8, f64(along * y))
        atomic_add(sums, at + 9, f64(n * x * (x + n - 1)) + f64((n - 1) * n * (2 * n - 1)) / f64(6))
        if z > 0:
            atomic_add(sums, at + 1, f64(n * z))
            atomic_add(sums, at + 4, f64(n * z * z))
            atomic_add(sums, at + 5, f64(n * z * y))
            atomic_add(sums, at + 6, f64(along * z))


@helper
def _lower(keys: Ints, at: int, value: f32) -> None:
    bits = bits_of(value)
    key = i32(bits ^ ((bits >> 31) & 0x7FFFFFFF))  # integers that sort as the floats do
    if key < keys[at]:
        atomic_min(keys, at, key)


@kernel(grain=1 << 16)
def _sum_intensities(
    z: int, y: int, x: int, shape: Constants, rows: Ints, values: Floats, sums: Numbers, keys: Ints
) -> None:
    p = (z * shape[1] + y) * shape[2] + x
    count = 0
    total = f64(0)
    squares = f64(0)
    least = f32(0)
    most = f32(0)
    for q in range(p, p + run_length(p, x, shape[2], rows)):
        value = values[q]
        if is_finite(value):
            least = min(least, value) if count > 0 else value
            most = max(most, value) if count > 0 else value
            count += 1
            total += f64(value)
            squares += f64(value) * f64(value)
    if count > 0:
        row = i64(rows[p])
        atomic_add(sums, 3 * row, f64(count))
        atomic_add(sums, 3 * row + 1, total)
        atomic_add(sums, 3 * row + 2, squares)
        _lower(keys, 2 * row, least)
        _lower(keys, 2 * row + 1, -most)
