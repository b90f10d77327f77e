"""Where chunks wait between passes: in memory, or as raw files."""

import math
import mmap
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from imgpipe.chunks.boxes import Box, Grid, shape_of, within
from imgpipe.compute import Array, Device, device_of, kernel, namespace, to_device, to_host
from imgpipe.compute.language import Floats, Ints, Sums, bits_of, f32, i32
from imgpipe.errors import DataError

_SAMPLE_STEP = 1009


class Shelf(Protocol):
    """C-ordered arrays by name. Within a pass, each has one writer or else none.

    One may come back in a narrower type that holds the same values.
    """

    def put(self, name: str, array: Array) -> None: ...
    def get(self, name: str, shape: Sequence[int], dtype: Any) -> Array: ...


class MemoryShelf:
    """Each array stays on the device that made it."""

    def __init__(self) -> None:
        self._arrays: dict[str, Array] = {}

    def put(self, name: str, array: Array) -> None:
        self._arrays[name] = array

    def get(self, name: str, shape: Sequence[int], dtype: Any) -> Array:
        return self._arrays[name]


@dataclass(eq=False)
class DiskShelf:
    """Raw files are several times faster than Zarr, and a halo's few rows can be read without the rest."""

    folder: Path
    owner: object = field(default=None, repr=False)  # the folder lasts as long as this does

    def __reduce__(self) -> tuple[Any, ...]:
        return DiskShelf, (self.folder,)

    def put(self, name: str, array: Array) -> None:
        try:
            (self.folder / name).write_bytes(to_host(_packed(array)).data)
        except OSError as error:
            error.filename = str(self.folder)
            raise

    def get(self, name: str, shape: Sequence[int], dtype: Any) -> Array:
        try:
            with open(f"{self.folder}/{name}", "rb", buffering=0) as file:  # noqa: PTH123 - twice as fast
                content = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)
            holds_counts = dtype == np.float32 and len(content) == _size_of_counts(math.prod(shape))
            return np.ndarray(shape, np.uint16 if holds_counts else dtype, content)
        except FileNotFoundError, TypeError, ValueError:
            raise DataError(f"The work in progress in {self.folder} is damaged. Run it again.") from None


def _packed(array: Array) -> Array:
    """Floats as counts of 16 bits, if that loses nothing, since a large run waits for its disk."""
    if array.dtype != np.float32:
        return array
    packed = namespace(array).empty(_size_of_counts(array.size), np.uint8)
    packed[-1] = 0
    for part in array.ravel()[::_SAMPLE_STEP].copy(), array:
        if _narrow(part.size, part, packed[:-1].view(np.uint16))[0]:
            return array
    return packed


def _size_of_counts(count: int) -> int:
    """It is odd, so that a file of floats that was cut in half is not taken for counts."""
    return 2 * count + 1


@kernel(sums=1, grain=1 << 17)
def _narrow(i: int, misfits: Sums, values: Floats, counts: Ints) -> None:
    count = i32(min(max(f32(0), values[i]), f32(65535)))
    counts[i] = np.uint16(count)
    misfits[0] += f32(bits_of(f32(count)) != bits_of(values[i]))


@dataclass(frozen=True)
class Store:
    """An array on a shelf. It is written a chunk at a time, and any box of it can be read."""

    shelf: Shelf
    grid: Grid
    dtype: np.dtype
    order: tuple[int, ...]  # the axes, from the slowest in memory

    def write(self, number: int, piece: Array) -> None:
        self.shelf.put(
            str(number), namespace(piece).ascontiguousarray(piece.transpose(self.order), self.dtype)
        )

    def read(self, box: Box, device: Device) -> Array:
        touched, joined = list(self.grid.touching(box)), None
        for number, own in touched:  # one by one, since a mapped file counts as memory until it is let go
            part = self._piece(number, own)[within(own, box)]
            if len(touched) == 1:
                return to_device(part, device).astype(self.dtype, copy=False)
            joined = (
                empty(namespace(part), shape_of(box), self.dtype, self.order) if joined is None else joined
            )
            joined[within(box, own)] = to_device(part, device_of(joined))
        return to_device(joined, device)

    def _piece(self, number: int, box: Box) -> Array:
        lengths = [box[axis].stop - box[axis].start for axis in self.order]
        return self.shelf.get(str(number), lengths, self.dtype).transpose(inverse(self.order))


def inverse(order: Sequence[int]) -> list[int]:
    return sorted(range(len(order)), key=order.__getitem__)


def empty(xp: Any, shape: Sequence[int], dtype: Any, order: Sequence[int]) -> Array:
    return xp.empty([shape[axis] for axis in order], dtype).transpose(inverse(order))
