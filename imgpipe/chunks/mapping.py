"""Local work: a result that depends on the input nearby. Nothing is computed until a pass needs it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from imgpipe.chunks.boxes import Box, Shape, all_of, grown, shape_of, within
from imgpipe.chunks.lazy import Lazy, Need, as_lazy
from imgpipe.chunks.shelves import Store
from imgpipe.compute import Array, Device, device_of

Halo = int | Sequence[int]  # one for each of the last axes, or the same for the last three


@dataclass(frozen=True)
class Chunk:
    """The same box of several arrays. Any axes before those of the box are whole."""

    arrays: tuple[Array, ...]
    box: Box  # where the pieces lie in the image, with the halo, which ends at the image's edges
    core: Box  # the part of the image that this chunk answers for
    shape: Shape  # of the image
    device: Device
    number: int = 0
    own: Any = None  # what the op gave this chunk alone

    @classmethod
    def whole(cls, arrays: Sequence[Array], rank: int, own: Any = None) -> Chunk:
        shape = arrays[0].shape[-rank:]
        return cls(tuple(arrays), all_of(shape), all_of(shape), shape, device_of(arrays[0]), own=own)

    @property
    def start(self) -> Shape:
        return tuple(part.start for part in self.box)

    def local(self, box: Box) -> Box:
        """The part of a box of the image that this chunk holds, as an index into its arrays."""
        return within(self.box, box)

    def in_image(self, indices: np.ndarray) -> np.ndarray:
        """From flat indices into this chunk to those into the image."""
        if shape_of(self.box) == self.shape:
            return indices.astype(np.int64, copy=False)
        position = np.unravel_index(indices, shape_of(self.box))
        return np.ravel_multi_index([p + s for p, s in zip(position, self.start, strict=True)], self.shape)


def halo_for(arrays: Sequence[Any], halo: Halo) -> Shape:
    return (halo,) * min(3, *(array.ndim for array in arrays)) if isinstance(halo, int) else tuple(halo)


def are_lazy(arrays: Sequence[Any]) -> bool:
    return any(isinstance(array, Lazy) for array in arrays)


def needs_of(arrays: Sequence[Lazy], box: Box) -> list[Need]:
    return [(array, (*all_of(array.shape[: -len(box)]), *box)) for array in arrays]


class Mapped(Lazy):
    def __init__(
        self,
        function: Callable[[Chunk], Array],
        inputs: Sequence[Lazy],
        halo: Shape,
        dtype: Any,
        leading: Shape,
    ) -> None:
        first, rank = inputs[0], len(halo)
        spatial = [
            axis - first.ndim + rank + len(leading) for axis in first.order if axis >= first.ndim - rank
        ]
        super().__init__((*leading, *first.shape[-rank:]), dtype, (*range(len(leading)), *spatial), *inputs)
        self._function, self.halo = function, halo

    def _wider(self, box: Box) -> Box:
        return grown(box[-len(self.halo) :], self.halo, self.halo, self.shape[-len(self.halo) :])

    def needs(self, box: Box) -> list[Need]:
        return needs_of(self.inputs, self._wider(box))

    def make(self, box: Box, pieces: list[Array], device: Device) -> Array:
        rank = len(self.halo)
        chunk = Chunk(tuple(pieces), self._wider(box), box[-rank:], self.shape[-rank:], device)
        with np.errstate(all="ignore"):
            made = self._function(chunk)
        return made[(*box[:-rank], *chunk.local(chunk.core))].astype(self.dtype, copy=False)

    def reach(self, of_inputs: list[Shape]) -> Shape:
        furthest = map(max, zip(*(each[-len(self.halo) :] for each in of_inputs), strict=True))
        return (0,) * (self.ndim - len(self.halo)) + tuple(map(sum, zip(furthest, self.halo, strict=True)))

    def keep_in(self, store: Store) -> None:
        super().keep_in(store)
        del self._function


def apply(
    function: Callable[[Chunk], Array],
    *arrays: Any,
    dtype: Any,
    halo: Halo = 0,
    leading: Shape = (),
    costly: bool = False,
) -> Any:
    """A new array on the same grid. The function returns it with the halo, which is dropped.

    It may have `leading` axes of those lengths. Work with a halo counts as `costly`.
    """
    margins = halo_for(arrays, halo)
    if not are_lazy(arrays):
        return function(Chunk.whole(arrays, len(margins)))
    mapped = Mapped(function, list(map(as_lazy, arrays)), margins, dtype, leading)
    mapped.is_costly = costly or any(margins)
    return mapped


def local(function: Callable[..., Array], *arrays: Any, dtype: Any, halo: Halo = 0) -> Any:
    """Like `apply`, for a function of the arrays alone."""
    if not are_lazy(arrays):
        return function(*arrays)
    return apply(partial(_on_arrays, function), *arrays, dtype=dtype, halo=halo)


def _on_arrays(function: Callable[..., Array], chunk: Chunk) -> Array:
    return function(*chunk.arrays)
