"""Label images: making them, counting their voxels, and choosing among their objects."""

import numpy as np

from imgpipe.compute import Array, helper, kernel, namespace, ndimage, to_host
from imgpipe.compute.language import Constants, Ints, Numbers, Sums, atomic_add, atomic_min, f32, f64
from imgpipe.ops.grid import Layout, image_edge

_FEW = 8
_SEGMENT = 64  # the longest stretch that one GPU thread walks


def connected_components(mask: Array, connectivity: int = 1) -> Array:
    """Numbered by their first voxel in raster order."""
    layout, xp = Layout(mask, raster=True), namespace(mask)
    layout.steps(connectivity)
    structure = ndimage(None).generate_binary_structure(mask.ndim, connectivity)
    return ndimage(mask).label(xp.ascontiguousarray(mask), structure)[0].astype(np.int32, copy=False)


def compact(labels: Array) -> tuple[Array, np.ndarray]:
    """Labels as int32 rows of a table of modest length, and the label of each row. Row 0 is label 0."""
    xp, highest = namespace(labels), int(labels.max())
    if highest <= max(1 << 16, labels.size >> 6) and (labels.dtype.kind != "i" or int(labels.min()) >= 0):
        return labels.astype(np.int32, copy=False), np.arange(highest + 1)
    present = xp.unique(labels[labels != 0])
    rows = (xp.searchsorted(present, labels) + 1) * (labels != 0)
    return rows.astype(np.int32), np.insert(to_host(present), 0, 0)


def label_counts(labels: Array) -> dict[int, int]:
    """The size of each label that occurs, by rising label and without 0."""
    volume = Layout(labels).volume(labels, "labels")
    names, counts = np.arange(_FEW), _count_few(volume.size, volume).astype(np.int64)
    if counts.sum() != volume.size:
        census = Census(labels)
        names, counts = census.labels, census.voxels
    return {
        label: count for label, count in zip(names.tolist(), counts.tolist(), strict=True) if label and count
    }


@kernel(sums=_FEW, grain=1 << 16)
def _count_few(i: int, counts: Sums, labels: Ints) -> None:
    for label in range(_FEW):
        counts[label] += f32(1) if labels[i] == label else f32(0)


class Census:
    """Each object's size, and whether it touches the image's edge, in the rows of `compact`."""

    def __init__(self, labels: Array) -> None:
        self._layout, xp = Layout(labels, raster=True), namespace(labels)
        rows, self.labels = compact(labels)
        self._rows = self._layout.volume(rows, "labels")
        voxels, first = xp.zeros(len(self.labels), np.float64), xp.full(len(self.labels), rows.size, np.int64)
        _count_runs(self._rows.shape, self._rows.shape, self._rows, voxels, first)
        self.voxels, self._first = to_host(voxels).astype(np.int64), to_host(first)

    def on_edge(self) -> np.ndarray:
        touching = np.zeros(len(self.labels), bool)
        touching[to_host(self._rows[image_edge(self._rows)])] = True
        return touching

    def keep(self, chosen: np.ndarray, renumber: bool) -> Array:
        """The chosen objects, with their labels or numbered afresh by their first voxel in raster order."""
        xp = namespace(self._rows)
        (rows,) = (chosen & (self.voxels > 0)).nonzero()
        numbers = np.zeros(len(self.labels), np.int32 if renumber else self.labels.dtype)
        rows = rows[self._first[rows].argsort()]
        numbers[rows] = np.arange(1, len(rows) + 1) if renumber else self.labels[rows]
        out = xp.empty(self._rows.shape, numbers.dtype)
        _look_up(out.size, xp.asarray(numbers), self._rows, out)
        return self._layout.restore(out)


@helper
def run_length(p: int, x: int, width: int, rows: Ints) -> int:
    """How many voxels of one object start here along the fastest axis, or 0 if this is not a start."""
    length = 0
    if rows[p] != 0 and (x & (_SEGMENT - 1) == 0 or rows[p - 1] != rows[p]):
        room = min(width - x, _SEGMENT - (x & (_SEGMENT - 1)))
        while length < room and rows[p + length] == rows[p]:
            length += 1
    return length


@kernel(grain=1 << 16)
def _count_runs(z: int, y: int, x: int, shape: Constants, rows: Ints, voxels: Numbers, first: Ints) -> None:
    p = (z * shape[1] + y) * shape[2] + x
    length = run_length(p, x, shape[2], rows)
    if length > 0:
        atomic_add(voxels, rows[p], f64(length))
        if p < first[rows[p]]:
            atomic_min(first, rows[p], p)


@kernel(grain=1 << 17)
def _look_up(i: int, table: Ints, rows: Ints, out: Ints) -> None:
    out[i] = table[rows[i]]
