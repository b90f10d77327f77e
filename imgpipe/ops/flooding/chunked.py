"""The watershed across chunks, with the label that the whole image would give on every voxel.

Each chunk is flooded with some overlap, and notes what it took the ring of voxels around it to be. Where
that is not what their own chunks found, it is flooded again from what they did find, until all agree.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from imgpipe.chunks import Box, Chunk, Grid, grid_of, new_store, rewrite, summarise
from imgpipe.chunks.boxes import grown, replaced, shape_of
from imgpipe.chunks.driver import current_driver
from imgpipe.compute import Array, namespace, to_device
from imgpipe.ops.flooding.flood import Flood, Missed
from imgpipe.ops.grid import Step, count

_AFFORDABLE = 24  # voxels of overlap
_STATE = (slice(0, 3),)


def flood_in_chunks(
    arrays: Sequence[Array], steps: Sequence[Step], invert: bool
) -> tuple[Array, list[Missed]]:
    grid = grid_of(arrays[0])
    seams = _Seams(grid)
    flood = partial(_flood, seams, steps, invert)
    labels, missed = rewrite(flood, *arrays, dtype=np.int32, halo=_overlap(grid, *arrays[1:]))
    doubtful: Sequence[int] = range(len(grid))
    while True:
        verdicts = summarise(seams.was_misled, grid=grid, only=doubtful)
        if not (misled := list(itertools.compress(doubtful, verdicts))):
            return labels, missed
        _, again = rewrite(
            flood, *arrays, dtype=np.int32, halo=1, each=dict.fromkeys(misled, True), over=labels
        )
        for number, report in zip(misled, again, strict=True):
            missed[number] = report
        doubtful = sorted({near for n in misled for near, _ in grid.touching(_with_ring(grid, grid.box(n)))})


def _overlap(grid: Grid, markers: Array, mask: Array) -> list[int]:
    """Any gives the same result. One as wide as a typical region spares most chunks a second flood."""
    counts = summarise(lambda c: (count(c.arrays[0] != 0), count(c.arrays[1])), markers, mask)
    marked, inside = np.sum(counts, axis=0).tolist()
    width = 1.7 * (inside / max(marked, 1)) ** (1 / max(1, sum(length > 1 for length in grid.shape)))
    widest = (min(edge / 3, max(edge / 8, _AFFORDABLE)) for edge in grid.edges)
    return [
        math.ceil(min(max(width, edge / 16), most)) for edge, most in zip(grid.edges, widest, strict=True)
    ]


def _flood(seams: _Seams, steps: Sequence[Step], invert: bool, chunk: Chunk) -> tuple[Array, Missed]:
    flood = Flood(chunk.arrays, steps, invert, seams.offered_to(chunk) if chunk.own else ())
    seams.note(chunk, flood)
    return flood.labels(chunk.local(chunk.core))


def _with_ring(grid: Grid, box: Box) -> Box:
    return grown(box, (1, 1, 1), (1, 1, 1), grid.shape)


class _Seams:
    """No pass reads what it also writes, so the chunks can run in any order, and again after a stop."""

    def __init__(self, grid: Grid) -> None:
        self._grid, self._rings = grid, current_driver().new_shelf()
        # For each axis, the image with only the first and the last plane of each chunk.
        self._faces = [
            new_store(Grid(replaced(grid.cuts, axis, range(0, 2 * len(cuts), 2))).after([3]), np.int64)
            for axis, cuts in enumerate(grid.cuts)
        ]

    def _ring(self, chunk: Chunk) -> Iterator[tuple[str, int, Box, int]]:
        """Planes that do not overlap: a name, the axis across it, its box, and its place among the faces."""
        rest = _with_ring(self._grid, chunk.core)
        for axis, (own, place) in enumerate(zip(chunk.core, self._grid.position(chunk.number), strict=True)):
            for at, face in (own.start - 1, 2 * place - 1), (own.stop, 2 * place + 2):
                if 0 <= at < chunk.shape[axis]:
                    yield f"{chunk.number}-{axis}-{face}", axis, replaced(rest, axis, slice(at, at + 1)), face
            rest = replaced(rest, axis, own)

    def _get(self, name: str, box: Box, chunk: Chunk) -> Array:
        return to_device(self._rings.get(name, (3, *shape_of(box)), np.int64), chunk.device)

    def note(self, chunk: Chunk, flood: Flood) -> None:
        core = chunk.local(chunk.core)
        for axis, (own, faces) in enumerate(zip(core, self._faces, strict=True)):
            if len(self._grid.cuts[axis]) > 2:
                ends = [
                    flood.state(replaced(core, axis, slice(at, at + 1))) for at in (own.start, own.stop - 1)
                ]
                faces.write(chunk.number, namespace(ends[0]).concatenate(ends, axis + 1))
        for name, _, box, _ in self._ring(chunk):
            self._rings.put(f"{name}-assumed", flood.state(chunk.local(box)))

    def was_misled(self, chunk: Chunk) -> bool:
        found, differs = {}, False
        for name, axis, box, face in self._ring(chunk):
            found[name] = self._faces[axis].read(
                _STATE + replaced(box, axis, slice(face, face + 1)), chunk.device
            )
            differs = differs or bool((found[name] != self._get(f"{name}-assumed", box, chunk)).any())
        for name, state in found.items() if differs else ():
            self._rings.put(f"{name}-found", state.copy())
        return differs

    def offered_to(self, chunk: Chunk) -> list[tuple[Box, Array]]:
        return [
            (chunk.local(box), self._get(f"{name}-found", box, chunk))
            for name, _, box, _ in self._ring(chunk)
        ]
