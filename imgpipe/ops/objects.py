"""Each labelled object's moments and intensities, summed over its runs of voxels."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from imgpipe.chunks import Chunk, summarise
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
from imgpipe.compute.threads import thread_count
from imgpipe.ops.grid import Layout, as_float32
from imgpipe.ops.labels import by_label, compact, label_type, run_ends
from imgpipe.ops.runs import WORD, lowest_bit, stretches

UNIT_BALL = (1, 2, np.pi, 4 * np.pi / 3)  # its size, by the number of axes
_MOMENTS = 10
_MATRICES_AT_ONCE = 1 << 13
_PRODUCTS = [[4, 5, 6], [5, 7, 8], [6, 8, 9]]  # where each product of z, y and x lies among the moments


class Intensities(NamedTuple):
    """NaN and infinite voxels do not count. An object with no others has NaN throughout."""

    mean: np.ndarray
    std: np.ndarray
    min: np.ndarray
    max: np.ndarray


class Objects:
    """The objects that occur, by rising label. Positions are indices along the image's axes."""

    def __init__(self, labels: Array, channels: Sequence[Array] = ()) -> None:
        layout = Layout(labels)
        volumes = layout.volume(labels, "labels"), *(layout.volume(each, "image") for each in channels)
        names, *parts = zip(*summarise(_sums_of, *volumes), strict=True)
        self.labels, moments, sums, keys = by_label(
            names, *zip((np.add, np.add, np.minimum), parts, strict=True)
        )
        self.voxels = moments[:, 0].astype(np.int64)
        self.intensities = [_intensities(sums[:, n], keys[:, n]) for n in range(len(channels))]
        means = moments / moments[:, :1]
        axes = layout.axes
        self.centres = means[:, 1:4][:, axes]
        products = means[:, np.array(_PRODUCTS)[np.ix_(axes, axes)]]
        self.covariances = products - self.centres[:, :, None] * self.centres[:, None]


def _sums_of(chunk: Chunk) -> tuple[np.ndarray, ...]:
    """For each object: its label, its moments, and for each channel its sums and its extremes' keys."""
    labels, *channels = chunk.arrays
    xp, (rows, names) = namespace(labels), compact(labels)
    moments = xp.zeros((len(names), _MOMENTS), np.float64)
    sums = xp.zeros((len(channels), len(names), 3), np.float64)
    keys = xp.full((len(channels), len(names), 2), np.iinfo(np.int32).max, np.int32)
    _sum_moments(stretches(rows), rows.shape, chunk.start, rows, moments)
    for channel, own_sums, own_keys in zip(channels, sums, keys, strict=True):
        _sum_intensities(stretches(rows), rows.shape, rows, as_float32(channel), own_sums, own_keys)
    (present,) = moments[:, 0].nonzero()
    parts = moments, sums.swapaxes(0, 1), keys.swapaxes(0, 1)
    by_object = (to_host(each[present] if each.size else each[: len(present)]) for each in parts)
    return names[to_host(present)].astype(label_type(labels)), *by_object


def _intensities(sums: np.ndarray, keys: np.ndarray) -> Intensities:
    count, total, squares = sums.T
    count = np.where(count > 0, count, np.nan)
    mean = total / count
    least, negated_most = (keys ^ ((keys >> 31) & 0x7FFFFFFF)).view(np.float32).T
    return Intensities(mean, np.sqrt(np.maximum(squares / count - mean**2, 0)), least, -negated_most)


def principal_variances(covariances: np.ndarray) -> np.ndarray:
    """The eigenvalues of each matrix, largest first."""
    if covariances.shape[1] != 2:
        parts = np.array_split(covariances, 1 + len(covariances) // _MATRICES_AT_ONCE)
        with ThreadPoolExecutor(thread_count()) as pool:
            return np.concatenate(list(pool.map(np.linalg.eigvalsh, parts)))[:, ::-1].clip(0)
    (a, b), (_, d) = covariances.transpose(1, 2, 0)  # in closed form, since 2D images hold the most objects
    return ((a + d)[:, None] / 2 + np.hypot((a - d) / 2, b)[:, None] * [1, -1]).clip(0)


@kernel(grain=1 << 11)
def _sum_moments(
    z: int, y: int, nth: int, shape: Constants, start: Constants, rows: Ints, sums: Numbers
) -> None:
    origin = (z * shape[1] + y) * shape[2] + nth * WORD
    ends = run_ends(origin, nth * WORD, shape, rows)
    k = i64(0)
    while ends != 0:
        stop = lowest_bit(ends) + 1
        if rows[origin + k] != 0:
            x = start[2] + nth * WORD + k
            _add_moments(start[0] + z, start[1] + y, x, stop - k, i64(rows[origin + k]) * _MOMENTS, sums)
        k = stop
        ends &= ends - 1


@helper
def _add_moments(z: int, y: int, x: int, n: int, at: int, sums: Numbers) -> None:
    """Of a run of n voxels. Sums of whole numbers are exact in float64, so their order does not matter."""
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


@kernel(grain=1 << 11)
def _sum_intensities(
    z: int, y: int, nth: int, shape: Constants, rows: Ints, values: Floats, sums: Numbers, keys: Ints
) -> None:
    origin = i64((z * shape[1] + y) * shape[2] + nth * WORD)
    ends = run_ends(origin, nth * WORD, shape, rows)
    p = origin
    while ends != 0:
        stop = origin + lowest_bit(ends) + 1
        if rows[p] != 0:
            _add_intensities(p, stop, i64(rows[p]), values, sums, keys)
        p = stop
        ends &= ends - 1


@helper
def _add_intensities(start: int, stop: int, row: int, values: Floats, sums: Numbers, keys: Ints) -> None:
    count = 0
    total = f64(0)
    squares = f64(0)
    least = f32(0)
    most = f32(0)
    for q in range(start, stop):
        value = values[q]
        if is_finite(value):
            least = min(least, value) if count > 0 else value
            most = max(most, value) if count > 0 else value
            count += 1
            total += f64(value)
            squares += f64(value) * f64(value)
    if count > 0:
        atomic_add(sums, 3 * row, f64(count))
        atomic_add(sums, 3 * row + 1, total)
        atomic_add(sums, 3 * row + 2, squares)
        _lower(keys, 2 * row, least)
        _lower(keys, 2 * row + 1, -most)
