"""Boxes of an array, and grids that cut an array into them."""

import bisect
import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from imgpipe.errors import DataError

Box = tuple[slice, ...]
Shape = tuple[int, ...]
MAX_CHUNKS = 1_000_000


def all_of(shape: Iterable[int]) -> Box:
    return tuple(slice(0, length) for length in shape)


def shape_of(box: Box) -> Shape:
    return tuple(part.stop - part.start for part in box)


def strided(steps: Sequence[int]) -> Box:
    """An index of every nth voxel along each axis."""
    return tuple(slice(None, None, step) for step in steps)


def grown(box: Box, before: Sequence[int], after: Sequence[int], shape: Sequence[int]) -> Box:
    """It ends at the edges of an array of that shape."""
    return tuple(
        slice(max(part.start - low, 0), min(part.stop + high, length))
        for part, low, high, length in zip(box, before, after, shape, strict=True)
    )


def hull(first: Box, second: Box) -> Box:
    return tuple(
        slice(min(a.start, b.start), max(a.stop, b.stop)) for a, b in zip(first, second, strict=True)
    )


def within(outer: Box, box: Box) -> Box:
    """The part of a box that lies in another, as an index into that one's voxels."""
    parts = []
    for own, other in zip(outer, box, strict=True):
        start, length = own.start, own.stop - own.start
        parts.append(slice(min(max(other.start - start, 0), length), min(max(other.stop - start, 0), length)))
    return tuple(parts)


def replaced(items: tuple, axis: int, item: object) -> tuple:
    return (*items[:axis], item, *items[axis + 1 :])


@dataclass(frozen=True)
class Grid:
    """Chunks, numbered in raster order."""

    cuts: tuple[Sequence[int], ...]  # for each axis, from 0 to its length

    @classmethod
    def of(cls, shape: Sequence[int], edges: Sequence[int]) -> Grid:
        count = math.prod(-(-length // edge) for length, edge in zip(shape, edges, strict=True))
        if count > MAX_CHUNKS:
            raise DataError(f"That makes {count:,} chunks, and the limit is {MAX_CHUNKS:,}. Use larger ones.")
        return cls(
            tuple((*range(0, length, edge), length) for length, edge in zip(shape, edges, strict=True))
        )

    @property
    def shape(self) -> Shape:
        return tuple(cuts[-1] for cuts in self.cuts)

    @property
    def edges(self) -> Shape:
        return tuple(cuts[1] for cuts in self.cuts)

    def __len__(self) -> int:
        return math.prod(len(cuts) - 1 for cuts in self.cuts)

    def position(self, number: int) -> Shape:
        places = []
        for cuts in reversed(self.cuts):
            number, place = divmod(number, len(cuts) - 1)
            places.append(place)
        return tuple(reversed(places))

    def box(self, number: int) -> Box:
        return tuple(
            slice(*cuts[n : n + 2]) for cuts, n in zip(self.cuts, self.position(number), strict=True)
        )

    def touching(self, box: Box) -> Iterator[tuple[int, Box]]:
        """The number and the box of each chunk that holds some of a box."""
        spans, stride = [], len(self)
        for cuts, part in zip(self.cuts, box, strict=True):
            stride //= len(cuts) - 1
            places = range(bisect.bisect_right(cuts, part.start) - 1, bisect.bisect_left(cuts, part.stop))
            spans.append([(n * stride, slice(cuts[n], cuts[n + 1])) for n in places])
        for span in itertools.product(*spans):
            offsets, parts = zip(*span, strict=True)
            yield sum(offsets), parts

    def after(self, leading: Sequence[int]) -> Grid:
        """With more axes in front, which are not cut."""
        return Grid((*((0, length) for length in leading), *self.cuts))


def even_edges(shape: Sequence[int], voxels: int) -> Shape:
    """Of equal chunks of up to that many voxels, as near to cubes as the shape allows."""
    edges, room = list(shape), float(voxels)
    for done, axis in enumerate(sorted(range(len(shape)), key=shape.__getitem__)):
        most = max(1, int(room ** (1 / (len(shape) - done)) + 1e-6))
        edges[axis] = -(-shape[axis] // -(-shape[axis] // most))
        room /= min(most, shape[axis])
    return tuple(edges)


def block_edges(shape: Sequence[int], blocks: Sequence[int], voxels: int) -> Shape:
    """Of chunks that hold whole blocks of a file, so that none is decoded twice."""
    edges = tuple(map(min, shape, blocks))
    while True:
        for axis in sorted(range(len(shape)), key=edges.__getitem__):
            larger = replaced(edges, axis, min(2 * edges[axis], shape[axis]))
            if larger != edges and math.prod(larger) <= voxels:
                edges = larger
                break
        else:
            return edges


def run_edges(shape: Sequence[int], blocks: Sequence[int], order: Sequence[int], voxels: int) -> Shape:
    """Of chunks that each hold one unbroken run of a file's blocks."""
    edges = tuple(map(min, shape, blocks))
    for axis in reversed(order):
        edges = replaced(edges, axis, min(shape[axis], edges[axis] * max(1, voxels // math.prod(edges))))
        if edges[axis] < shape[axis]:
            break
    return edges


def line_edges(shape: Sequence[int], usual: Shape, axis: int) -> Shape:
    """Of chunks of the usual size that hold whole lines. The last axis stays long, for it is read fastest."""
    edges = replaced(usual, axis, shape[axis])
    for other in (each for each in range(len(shape)) if each != axis):
        parts = -(-math.prod(edges) // math.prod(usual))
        edges = replaced(edges, other, -(-edges[other] // parts))
        if edges[other] > 1:
            break
    return edges
