"""The splittable form of an algorithm: partial results for each chunk, merged, then applied.

An op is written against `Chunks`, and so never learns how its image is split or where the pieces run.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol, Self, TypeVar

from imgpipe.compute import Array

Box = tuple[slice, ...]
Partial = TypeVar("Partial")


@dataclass(frozen=True)
class Chunk:
    """C-contiguous pieces of several arrays whose last three axes are space."""

    arrays: tuple[Array, ...]
    box: Box  # where the pieces lie in the image, with the halo, which ends at the image's edges
    core: Box  # the part of the image that this chunk answers for

    def local(self, box: Box) -> Box:
        """The part of a box of the image that this chunk holds, as an index into its arrays."""
        return tuple(
            slice(*(min(max(end, own.start), own.stop) - own.start for end in (other.start, other.stop)))
            for own, other in zip(self.box, box, strict=True)
        )


class Chunks(Protocol):
    @property
    def shape(self) -> tuple[int, ...]:
        """The three spatial lengths of the whole image."""

    def partials(self, function: Callable[[Chunk], Partial], halo: int = 0) -> list[Partial]:
        """A small result for each chunk, for the op to merge."""

    def apply(self, function: Callable[[Chunk], tuple[Array, ...]], halo: int = 0) -> Self:
        """New arrays on the same grid. The function returns them with the halo, which is dropped."""


class Whole:
    """An image in memory: the one-chunk case."""

    def __init__(self, *arrays: Array) -> None:
        self.arrays = arrays
        self.shape = arrays[0].shape[-3:]
        box = tuple(slice(0, length) for length in self.shape)
        self._chunk = Chunk(arrays, box, box)

    def partials(self, function: Callable[[Chunk], Partial], halo: int = 0) -> list[Partial]:
        return [function(self._chunk)]

    def apply(self, function: Callable[[Chunk], tuple[Array, ...]], halo: int = 0) -> Self:
        return type(self)(*function(self._chunk))
