"""A regular sample of the image, which is all that the centres, the bias field and the noise need."""

import math
from collections.abc import Sequence

import numpy as np

from imgpipe.chunks import Box, Chunk, summarise
from imgpipe.compute import Array, kernel, namespace
from imgpipe.compute.language import Constants, Floats, Ints, float_from
from imgpipe.ops.grid import Step

_MOST_POINTS = 2_000_000
_CELLS_PER_AXIS = 16


class Lattice:
    """Points that span a box and fall into cells, symmetrically: a flipped image gives the same sample."""

    def __init__(self, box: Box, usable_voxels: int, wanted: int) -> None:
        lengths = [part.stop - part.start for part in box]
        thinning = max(usable_voxels / wanted, math.prod(lengths) / _MOST_POINTS, 1)
        stride = thinning ** (1 / max(1, sum(length > 1 for length in lengths)))
        self.cells = tuple(min(_CELLS_PER_AXIS, length) for length in lengths)
        self.per_cell = tuple(
            max(1, min(round(length / stride / cells), length // cells))
            for length, cells in zip(lengths, self.cells, strict=True)
        )
        self.points = [
            part.start + spread(cells * per_cell, length)
            for part, length, cells, per_cell in zip(box, lengths, self.cells, self.per_cell, strict=True)
        ]
        self.shape = tuple(map(len, self.points))

    def cell_centres(self) -> list[np.ndarray]:
        return [
            along.reshape(cells, -1).mean(1) for along, cells in zip(self.points, self.cells, strict=True)
        ]

    def sample(self, values: Array, neighbours: Sequence[Step] = ()) -> Array:
        """The values at each point, then at its neighbours: (1 + neighbours, channels, *shape)."""
        steps = [(0, 0, 0), *neighbours]
        pieces = summarise(lambda chunk: self._sample_chunk(chunk, steps), values, halo=1)
        first = pieces[0][1]
        if len(pieces) == 1:
            return first
        merged = namespace(first).empty(first.shape[:2] + self.shape, np.float32)
        for place, piece in pieces:
            merged[(..., *place)] = piece
        return merged

    def _sample_chunk(self, chunk: Chunk, steps: Sequence[Step]) -> tuple[Box, Array]:
        (values,) = chunk.arrays
        xp = namespace(values)
        place = tuple(
            slice(*np.searchsorted(along, (part.start, part.stop)).tolist())
            for along, part in zip(self.points, chunk.core, strict=True)
        )
        local = [
            along[own] - part.start for along, own, part in zip(self.points, place, chunk.box, strict=True)
        ]
        shape = tuple(map(len, local))
        piece = xp.empty((len(steps), len(values), *shape), np.float32)
        points = xp.asarray(np.concatenate(local))
        for step, out in zip(steps, piece, strict=True):
            _gather(shape, shape, points, step, len(values), values.shape[1:], values, out)
        return place, piece


def spread(count: int, length: int) -> np.ndarray:
    """That many indices, evenly and symmetrically spaced."""
    points = ((np.arange(count) + 0.5) * length / count).astype(np.int64)
    points[count - count // 2 :] = length - 1 - points[: count // 2][::-1]
    return points


@kernel(grain=1 << 12)
def _gather(
    z: int,
    y: int,
    x: int,
    shape: Constants,
    points: Ints,
    step: Constants,
    channels: int,
    source: Constants,
    values: Floats,
    out: Floats,
) -> None:
    sz = points[z] + step[0]
    sy = points[shape[0] + y] + step[1]
    sx = points[shape[0] + shape[1] + x] + step[2]
    inside = (sz >= 0) & (sz < source[0]) & (sy >= 0) & (sy < source[1]) & (sx >= 0) & (sx < source[2])
    for c in range(channels):
        value = float_from(0x7FC00000)
        if inside:
            value = values[((c * source[0] + sz) * source[1] + sy) * source[2] + sx]
        out[((c * shape[0] + z) * shape[1] + y) * shape[2] + x] = value
