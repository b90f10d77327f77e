"""Label images: making them, counting their voxels, and choosing among their objects."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from imgpipe.chunks import Chunk, Lazy, local, rewrite, summarise
from imgpipe.compute import Array, helper, kernel, namespace, to_host
from imgpipe.compute.language import (
    Constants,
    Flags,
    Ints,
    Sums,
    atomic_add,
    atomic_min,
    f32,
    i32,
    i64,
    nonzero_bits,
    scratch,
)
from imgpipe.errors import DataError
from imgpipe.ops.grid import Layout, image_edge
from imgpipe.ops.runs import WORD, Runs, lowest_bit, stretches
from imgpipe.ops.seams import groups_of, seam_points

_FEW = 8
_MOST_SPARSE = 4  # labels that may go unused for each that occurs, in a table of all
_SHORT_TABLE = 1 << 14


def connected_components(mask: Array, connectivity: int = 1) -> Array:
    """Numbered by their first voxel in raster order."""
    layout = Layout(mask, raster=True)
    layout.steps(connectivity)
    volume = layout.mask(mask)
    if not isinstance(volume, Lazy):
        return layout.restore(Runs(volume, connectivity).numbered()[0])
    parts, reports = rewrite(partial(_label_chunk, connectivity), volume, dtype=np.int32, closed=True)
    points, owners, firsts = zip(*reports, strict=True)
    groups = groups_of(points, owners, list(map(len, firsts)))
    first = np.full(sum(map(len, firsts)), volume.size)
    np.minimum.at(first, np.concatenate(groups), np.concatenate(firsts))
    numbers = _ranks(first)
    tables = {number: np.append(np.int32(0), numbers[group]) for number, group in enumerate(groups)}
    joined, _ = rewrite(lambda c: (_looked_up(c.own, c.arrays[0]), None), parts, dtype=np.int32, each=tables)
    return layout.restore(joined)


def _label_chunk(connectivity: int, chunk: Chunk) -> tuple[Array, tuple[np.ndarray, ...]]:
    """With the parts' points on the seams, whose each is, and each part's first voxel."""
    (mask,) = chunk.arrays
    labels, count = Runs(mask, connectivity).numbered()
    points = seam_points(chunk, ~mask, outside=True)
    owners = to_host(labels.ravel()[namespace(mask).asarray(points)]) - 1
    return labels, (chunk.in_image(points), owners, chunk.in_image(_counted(labels, count + 1)[1][1:]))


def _ranks(firsts: np.ndarray) -> np.ndarray:
    if len(firsts) >= 2**31:
        raise DataError("There are over 2³¹ objects, which is more than labels can number.")
    ranks = np.empty(len(firsts), np.int32)
    shift = len(firsts).bit_length()
    if firsts.size and int(firsts.max()).bit_length() + shift < 64:  # a plain sort is several times quicker
        order = np.sort(firsts << shift | np.arange(len(firsts))) & ((1 << shift) - 1)
    else:
        order = firsts.argsort()
    ranks[order] = np.arange(1, len(firsts) + 1, dtype=np.int32)
    return ranks


def compact(labels: Array, voxels_a_row: int = 256) -> tuple[Array, np.ndarray]:
    """Labels as int32 rows of a table of modest length, and the label of each row. Row 0 is label 0.

    Labels that do not occur keep their rows, if the image has that many voxels for each.
    """
    xp, highest = namespace(labels), int(labels.max())
    if highest > max(_SHORT_TABLE, min(8 * labels.size, 1 << 30)) or (
        labels.dtype.kind == "i" and labels.min() < 0
    ):
        present = xp.unique(labels[labels != 0])
        rows = (xp.searchsorted(present, labels) + 1) * (labels != 0)
        return rows.astype(np.int32), np.insert(to_host(present), 0, 0)
    if highest <= max(_SHORT_TABLE, labels.size // voxels_a_row):
        return labels.astype(np.int32, copy=False), np.arange(highest + 1)
    layout, occurs = Layout(labels), xp.zeros(highest + 1, bool)
    volume = layout.volume(labels, "labels", np.int32)
    occurs[0] = True
    _mark(volume.size, volume, occurs)
    present, table = xp.flatnonzero(occurs), xp.empty(highest + 1, np.int32)
    table[present] = xp.arange(len(present), dtype=np.int32)
    return layout.restore(_looked_up(table, volume)), to_host(present)


@kernel(grain=1 << 17)
def _mark(i: int, labels: Ints, occurs: Flags) -> None:
    if not occurs[labels[i]]:
        occurs[labels[i]] = True


def by_label(
    labels: Sequence[np.ndarray], *columns: tuple[np.ufunc, Sequence[np.ndarray]]
) -> list[np.ndarray]:
    """From each chunk's rows to one for each label, in rising order. A column says how its rows combine."""
    if len(labels) == 1:
        return [labels[0], *(parts[0] for _, parts in columns)]
    joined = np.concatenate(labels)
    order = joined.argsort(kind="stable")
    names, starts = np.unique(joined[order], return_index=True)
    return [names, *(how.reduceat(np.concatenate(parts)[order], starts) for how, parts in columns)]


def label_sizes(labels: Array) -> tuple[np.ndarray, np.ndarray]:
    """The labels that occur, rising and without 0, and the size of each."""
    volume = Layout(labels).volume(labels, "labels")
    # Classes are few and finely mixed, which suits counting each voxel. Objects are counted by their runs.
    if volume.itemsize == 1 and (counts := np.sum(summarise(_few_in, volume), 0)).sum() == volume.size:
        present = np.flatnonzero(counts[1:]) + 1
        return present, counts[present]
    census = Census(volume)
    return census.labels, census.voxels


def _few_in(chunk: Chunk) -> np.ndarray:
    return _count_few(chunk.arrays[0].size, chunk.arrays[0]).astype(np.int64)


@kernel(sums=_FEW, grain=1 << 16)
def _count_few(i: int, counts: Sums, labels: Ints) -> None:
    for label in range(_FEW):
        counts[label] += f32(1) if labels[i] == label else f32(0)


class Census:
    """The objects that occur, by rising label, and their sizes."""

    def __init__(self, labels: Array) -> None:
        self._layout = Layout(labels, raster=True)
        self._volume = self._layout.volume(labels, "labels")
        names, voxels, first = zip(*summarise(_census_of, self._volume), strict=True)
        self.labels, self.voxels, self._first = by_label(names, (np.add, voxels), (np.minimum, first))

    def on_edge(self) -> np.ndarray:
        touching = summarise(
            lambda c: np.unique(to_host(c.arrays[0][image_edge(c.arrays[0], c)])), self._volume
        )
        return np.isin(self.labels, np.concatenate(touching))

    def keep(self, chosen: np.ndarray, renumber: bool) -> Array:
        """The chosen objects, with their labels or numbered afresh by their first voxel in raster order."""
        numbers = np.zeros(len(self.labels) + 1, np.int32 if renumber else self.labels.dtype)
        numbers[:-1][chosen] = _ranks(self._first[chosen]) if renumber else self.labels[chosen]
        relabelled = partial(_relabelled, self.labels, numbers)
        if self.labels.size and self.labels[0] > 0 and self.labels[-1] < _MOST_SPARSE * self.labels.size:
            table = np.zeros(int(self.labels[-1]) + 1, numbers.dtype)
            table[self.labels] = numbers[:-1]
            relabelled = partial(_looked_up, table)
        return self._layout.restore(local(relabelled, self._volume, dtype=numbers.dtype))


def _census_of(chunk: Chunk) -> tuple[np.ndarray, ...]:
    rows, names = compact(chunk.arrays[0], voxels_a_row=4)
    voxels, first = _counted(rows, len(names))
    (present,) = voxels.nonzero()
    return names[present].astype(label_type(chunk.arrays[0])), voxels[present], chunk.in_image(first[present])


def label_type(labels: Array) -> type:
    """One that does not depend on the chunk."""
    return np.uint64 if labels.dtype == np.uint64 else np.int64


def _counted(rows: Array, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The size and the first voxel of each row but 0."""
    xp = namespace(rows)
    voxels, first = xp.zeros(count, np.int32), xp.full(count, rows.size, np.int64)
    _count_runs(stretches(rows), rows.shape, rows, voxels, first)
    return to_host(voxels).astype(np.int64), to_host(first)


def _relabelled(labels: np.ndarray, numbers: np.ndarray, volume: Array) -> Array:
    rows, names = compact(volume)
    table = numbers[np.searchsorted(labels, names.astype(labels.dtype))]
    table[0] = 0
    return _looked_up(table, rows)


def _looked_up(table: Array, rows: Array) -> Array:
    xp = namespace(rows)
    out = xp.empty(rows.shape, table.dtype)
    _look_up(out.size, xp.asarray(table), rows, out)
    return out


@helper
def run_ends(p: int, x: int, shape: Constants, rows: Ints) -> i64:
    """For the stretch of a row that starts here, a bit for each voxel that ends a run of one label."""
    size = min(shape[2] - x, WORD)
    changes = scratch(i32, WORD)
    if p + WORD < shape[0] * shape[1] * shape[2]:  # a loop of constant length is far quicker
        for k in range(WORD):
            changes[k] = rows[p + k] ^ rows[p + k + 1]
    else:
        for k in range(WORD):
            changes[k] = rows[p + k] ^ rows[p + k + 1] if k + 1 < size else 0
    last = i64(1) << (size - 1)
    return (nonzero_bits(changes, 0) & (last - 1)) | last


@kernel(grain=1 << 11)
def _count_runs(z: int, y: int, nth: int, shape: Constants, rows: Ints, voxels: Ints, first: Ints) -> None:
    origin = i64((z * shape[1] + y) * shape[2] + nth * WORD)
    ends = run_ends(origin, nth * WORD, shape, rows)
    p = origin
    while ends != 0:
        stop = origin + lowest_bit(ends) + 1
        if rows[p] != 0:
            atomic_add(voxels, rows[p], i32(stop - p))
            if p < first[rows[p]]:
                atomic_min(first, rows[p], p)
        p = stop
        ends &= ends - 1


@kernel(grain=1 << 17)
def _look_up(i: int, table: Ints, rows: Ints, out: Ints) -> None:
    out[i] = table[rows[i]]
