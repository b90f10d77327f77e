"""The marker watershed: each voxel takes the label of the neighbour that the flood reaches first."""

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from imgpipe.compute import Array, device_of, kernel, namespace, to_device, to_host
from imgpipe.compute.language import Constants, Flags, Ints, Sums, f32, i32, i64
from imgpipe.errors import DataError, plural, warn
from imgpipe.ops.chunks import Chunk, Chunks, Whole
from imgpipe.ops.flooding.forest import copy_roots
from imgpipe.ops.flooding.keys import encode, wall_of
from imgpipe.ops.flooding.levels import raise_to_flood_level
from imgpipe.ops.flooding.plateaus import plateau_distances
from imgpipe.ops.grid import Layout, Padded, Step, count, overlap

AnyChunks = TypeVar("AnyChunks", bound=Chunks)


def watershed(
    image: Any,
    markers: Any,
    mask: Any = None,
    connectivity: int = 1,
    *,
    invert: bool = False,
    lines: bool = False,
) -> Array:
    """Flood an image from its markers, and label each voxel by the marker that reaches it first.

    Where no two values tie, this equals `skimage.segmentation.watershed`. A plateau is shared by
    distance. The result does not depend on the device, the threads or the memory order.

    Args:
        image: Heights, with one to three axes. NaN voxels count as outside the mask.
        markers: Integer labels of the same shape, 0 where there is no marker.
        mask: Where to flood. A marker outside it seeds nothing.
        connectivity: Along how many axes one step may move, from 1 to `image.ndim`.
        invert: Flood from the highest values down.
        lines: Where two labels meet, set the voxel nearer the crest to 0. Markers are spared.

    Returns:
        Labels in the dtype of `markers`, 0 outside the mask and on islands without a marker.

    >>> watershed(np.zeros(8), [1, 0, 0, 0, 0, 0, 0, 2]).tolist()
    [1, 1, 1, 1, 2, 2, 2, 2]
    """
    image = namespace(image).asarray(image)
    layout = Layout(image)
    steps = layout.steps(connectivity)
    markers = layout.volume(markers, "markers")
    whole = Whole(layout.volume(image, "image"), _as_int32(markers), layout.mask(mask))
    (labels,) = flood_chunks(whole, steps, invert).arrays
    if lines:
        labels = _with_lines(labels, whole.arrays[0], markers, steps, invert)
    return layout.restore(labels.astype(markers.dtype, copy=False) if markers.dtype.kind in "iu" else labels)


def _as_int32(markers: Array) -> Array:
    with np.errstate(invalid="ignore"):
        narrow = markers.astype(np.int32, copy=False)
    if not np.can_cast(markers.dtype, np.int32) and count(narrow != markers):
        raise DataError("Markers must be whole numbers that fit in 32 bits.")
    return narrow


def _with_lines(labels: Array, image: Array, markers: Array, steps: Sequence[Step], invert: bool) -> Array:
    line = namespace(labels).zeros(labels.shape, bool)
    free = markers == 0
    for step in steps:
        here, there = overlap(step)
        own, other = labels[here], labels[there]
        later = image[here] < image[there] if invert else image[here] > image[there]
        later |= (image[here] == image[there]) & (own > other)
        line[here] |= (own != other) & (other != 0) & free[here] & (later | ~free[there])
    return labels * ~line


class _Seams(NamedTuple):
    """The state of the voxels on the faces between chunks, sorted by their flat index in the image."""

    voxel: np.ndarray
    level: np.ndarray
    distance: np.ndarray
    label: np.ndarray


_NO_SEAMS = _Seams(*np.empty((4, 0), np.int64))


def flood_chunks(chunks: AnyChunks, steps: Sequence[Step], invert: bool) -> AnyChunks:
    """From (image, int32 markers, mask) to (labels,).

    Each chunk floods with its neighbours' faces as further markers, until no face changes.
    """
    seams = _NO_SEAMS

    def flood(chunk: Chunk) -> _Flood:
        return _Flood(chunk, chunks.shape, steps, invert, seams)

    def faces(chunk: Chunk) -> _Seams:
        return _NO_SEAMS if chunk.core == chunk.box else flood(chunk).faces()

    while True:
        merged = np.concatenate(chunks.partials(faces, halo=1), axis=1)
        previous, seams = seams, _Seams(*merged[:, merged[0].argsort()])
        if np.array_equal(previous, seams):
            return chunks.apply(lambda chunk: flood(chunk).labels(), halo=1)


class _Flood:
    """One chunk, flooded from its markers and from the seams in its halo."""

    def __init__(
        self, chunk: Chunk, image_shape: tuple[int, ...], steps: Sequence[Step], invert: bool, seams: _Seams
    ) -> None:
        image, markers, mask = chunk.arrays
        self.chunk, self.image_shape = chunk, image_shape
        self.grid = grid = Padded(image.shape)
        offsets = grid.neighbours(steps)
        self.level, self.markers = encode(grid, image, markers, mask, invert)
        seeds, starts = self._seed_halo(seams)
        self.root = work = namespace(image).empty(grid.size, np.int32)
        self.islands = raise_to_flood_level(grid, offsets, self.level, self.markers, work)
        self.distance = plateau_distances(grid, offsets, self.level, self.markers, work, seeds, starts)
        work[: grid.origin].fill(~0)
        work[-grid.origin :].fill(~0)
        wall = wall_of(self.level)
        _follow_first(grid.span, grid.origin, offsets, wall, self.level, self.distance, self.markers, work)
        copy_roots(work)

    def labels(self) -> tuple[Array]:
        image, _, mask = self.chunk.arrays
        xp = namespace(image)
        labels = xp.empty(image.shape, np.int32)
        _read_labels(
            image.shape, image.shape, self.grid.origin, self.grid.strides, self.root, self.markers, labels
        )
        if missed := int(_count_unlabelled(labels.size, labels, mask)[0]):
            if undefined := count(xp.isnan(image) & mask):
                warn(f"The watershed left out {plural(undefined, 'NaN voxel')}.")
            if self.islands:
                islands, voxels = plural(self.islands, "island"), plural(missed - undefined, "voxel")
                warn(f"No marker reaches {islands} of the mask ({voxels}), left as 0.")
        return (labels,)

    def faces(self) -> _Seams:
        core = self.chunk.local(self.chunk.core)
        inside = tuple(
            slice(part.start + (part.start > 0), part.stop - (part.stop < length))
            for part, length in zip(core, self.grid.inner, strict=True)
        )
        local, index = self._shell(core, inside)
        label = self.markers[~self.root[local]]
        return _Seams(index, *map(to_host, (self.level[local], self.distance[local], label)))

    def _seed_halo(self, seams: _Seams) -> tuple[Array, Array]:
        xp = namespace(self.level)
        no_seeds = xp.empty(0, np.int32), xp.empty(0, np.int64)
        if self.chunk.core == self.chunk.box:
            return no_seeds
        local, index = self._shell(self.chunk.local(self.chunk.box), self.chunk.local(self.chunk.core))
        if seams is _NO_SEAMS:
            self.level[local], self.markers[local] = wall_of(self.level), 0
            return no_seeds
        found = np.searchsorted(seams.voxel, index)
        self.level[local], self.markers[local] = (
            xp.asarray(seams.level[found]),
            xp.asarray(seams.label[found]),
        )
        starts = xp.asarray(seams.distance[found])
        order = starts.argsort()
        return local[order], starts[order]

    def _shell(self, outer: tuple[slice, ...], inner: tuple[slice, ...]) -> tuple[Array, np.ndarray]:
        """The voxels between two boxes, as flat indices into this chunk's arrays and into the image."""
        selected = np.zeros(self.grid.inner, bool)
        selected[outer], selected[inner] = True, False
        position = np.nonzero(selected)
        local = (self.grid.origin + self.grid.offset(position)).astype(np.int32)
        in_image = [along + part.start for along, part in zip(position, self.chunk.box, strict=True)]
        return to_device(local, device_of(self.level)), np.ravel_multi_index(in_image, self.image_shape)


@kernel()
def _follow_first(
    i: int,
    origin: int,
    offsets: Constants,
    wall: i64,
    level: Ints,
    distance: Ints,
    markers: Ints,
    parent: Ints,
) -> None:
    p = i + origin
    lowest = level[p]
    nearest = distance[p]
    move = i32(0)
    for k in range(len(offsets)):
        q = p + offsets[k]
        earlier = (level[q] < lowest) | ((level[q] == lowest) & (distance[q] < nearest))
        lowest = level[q] if earlier else lowest
        nearest = distance[q] if earlier else nearest
        move = i32(offsets[k]) if earlier else move
    parent[p] = i32(~p) if (markers[p] != 0) | (level[p] == wall) else i32(p + move)


@kernel()
def _read_labels(
    z: int,
    y: int,
    x: int,
    shape: Constants,
    origin: int,
    strides: Constants,
    root: Ints,
    markers: Ints,
    out: Ints,
) -> None:
    out[(z * shape[1] + y) * shape[2] + x] = markers[~root[origin + z * strides[0] + y * strides[1] + x]]


@kernel(sums=1, grain=1 << 16)
def _count_unlabelled(i: int, total: Sums, labels: Ints, mask: Flags) -> None:
    total[0] += f32(1) if (labels[i] == 0) & (mask[i] != 0) else f32(0)
