"""From one level of a pyramid to the next."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from imgpipe.chunks import Box, Lazy
from imgpipe.chunks.boxes import Shape, strided
from imgpipe.chunks.lazy import Need
from imgpipe.compute import Array, Device, namespace


def shrunk(array: Any, steps: Sequence[int], nearest: bool) -> Any:
    """By a whole factor along each of the last axes: the first voxel of each block, or their mean."""
    steps = (*[1] * (array.ndim - len(steps)), *steps)
    if nearest:
        return array[strided(steps)]
    return _Means(array, steps) if isinstance(array, Lazy) else _block_means(array, steps)


def _block_means(array: Array, steps: Sequence[int]) -> Array:
    """A block that the edge cuts short is filled with its last voxels."""
    xp = namespace(array)
    padded = xp.pad(
        array, [(0, -length % step) for length, step in zip(array.shape, steps, strict=True)], "edge"
    )
    corners = list(itertools.product(*map(range, steps)))
    parts = (
        padded[tuple(slice(at, None, n) for at, n in zip(corner, steps, strict=True))] for corner in corners
    )
    total = next(parts).astype(np.result_type(array.dtype, np.float32))
    with np.errstate(all="ignore"):
        for part in parts:
            total += part
    total /= len(corners)
    return (total if array.dtype.kind == "f" else xp.rint(total)).astype(array.dtype, copy=False)


class _Means(Lazy):
    def __init__(self, base: Lazy, steps: Shape) -> None:
        super().__init__(
            [-(-n // step) for n, step in zip(base.shape, steps, strict=True)], base.dtype, base.order, base
        )
        self.steps = steps

    def needs(self, box: Box) -> list[Need]:
        parts = zip(box, self.steps, self.inputs[0].shape, strict=True)
        return [
            (self.inputs[0], tuple(slice(part.start * n, min(part.stop * n, end)) for part, n, end in parts))
        ]

    def make(self, box: Box, pieces: list[Array], device: Device) -> Array:
        return _block_means(pieces[0], self.steps)
