"""How kernels see an image: three axes in memory order, and neighbours at fixed flat offsets."""

import itertools
import math
from collections.abc import Iterable, Sequence
from functools import reduce
from typing import Any

import numpy as np

from imgpipe.chunks import Box, Chunk, Lazy, as_array, as_lazy, kept, local, summarise
from imgpipe.chunks.boxes import hull, strided
from imgpipe.compute import Array, device_of, helper, kernel, namespace, to_device, to_host
from imgpipe.compute.devices import memory_order
from imgpipe.compute.language import (
    Constants,
    Flags,
    Floats,
    Ints,
    Sums,
    atomic_min,
    count_ones,
    f32,
    i32,
    i64,
)
from imgpipe.compute.maths import is_finite
from imgpipe.errors import DataError, UsageError
from imgpipe.ops.runs import WORD, lowest_bit, stretches, word_of

Step = tuple[int, ...]


class Layout:
    """Presents an image of one to three axes as a C-ordered volume, if possible without a copy."""

    def __init__(self, image: Array, raster: bool = False) -> None:
        """With `raster`, the axes keep their order, for results that depend on it."""
        if image.dtype.kind not in "biuf":
            raise DataError(f"The image holds {image.dtype} values, but must hold real numbers.")
        if not 1 <= image.ndim <= 3 or image.size == 0:
            raise DataError(f"The image has shape {image.shape}, but needs one to three axes, none empty.")
        self.shape = image.shape
        self.device = device_of(image)
        self._lazy = image if isinstance(image, Lazy) else None
        self._order = list(range(image.ndim)) if raster else memory_order(image)
        if not raster:  # an axis of length one can have any stride, and must not become the rows
            self._order.sort(key=lambda axis: self.shape[axis] > 1)

    def volume(self, array: Any, name: str, dtype: Any = None) -> Array:
        """An array of the image's shape, as kernels take it."""
        array = to_device(array, self.device) if self._lazy is None else as_lazy(as_array(array))
        if array.shape != self.shape:
            raise DataError(f"The shape of the {name} is {array.shape}, but the image's is {self.shape}.")
        dtype = dtype or array.dtype.newbyteorder("=")
        ordered = array.transpose(self._order)[(None,) * (3 - len(self.shape))]
        return in_c_order(ordered, dtype)

    def mask(self, mask: Any) -> Array:
        """A mask as a volume. No mask selects every voxel."""
        if mask is not None:
            return self.volume(mask, "mask", bool)
        if self._lazy is not None:
            return filled_like(self.volume(self._lazy, "image"), True, bool)
        return namespace(to_device(np.empty(0), self.device)).ones(self.per_axis(self.shape, 1), bool)

    def restore(self, volume: Array) -> Array:
        """Back to the image's axes. Axes before the last three stay in front."""
        leading = volume.shape[:-3]
        ordered = volume.reshape(*leading, *volume.shape[-len(self.shape) :])
        spatial = (len(leading) + self._order.index(axis) for axis in range(len(self.shape)))
        return ordered.transpose(*range(len(leading)), *spatial)

    def per_axis[PerAxis](self, values: Sequence[PerAxis], filler: PerAxis) -> tuple[PerAxis, ...]:
        """One value for each of the image's axes, rearranged for the volume's."""
        return (filler,) * (3 - len(self.shape)) + tuple(values[axis] for axis in self._order)

    @property
    def axes(self) -> list[int]:
        """Where each of the image's axes lies among the volume's."""
        return [3 - len(self.shape) + self._order.index(axis) for axis in range(len(self.shape))]

    def spacing(self, sizes: Sequence[float] | None) -> tuple[float, ...]:
        """The voxel's size along each of the volume's axes."""
        given = np.ones(len(self.shape)) if sizes is None else np.asarray(sizes, float)
        if given.shape != (len(self.shape),) or not ((given > 0) & np.isfinite(given)).all():
            raise UsageError(f"The spacing is {sizes}, but must be {len(self.shape)} positive numbers.")
        return self.per_axis(given.tolist(), float(given.min()))

    def steps(self, connectivity: int) -> list[Step]:
        """Steps in the volume to each neighbour, in the raster order of the image's own axes."""
        if connectivity not in range(1, len(self.shape) + 1):
            raise UsageError(
                f"connectivity is {connectivity}, but must be from 1 to {len(self.shape)} for this image."
            )
        return [self.per_axis(step, 0) for step in neighbour_steps(self.shape, connectivity)]


def in_c_order(array: Any, dtype: Any) -> Array:
    made = local(lambda piece: namespace(piece).ascontiguousarray(piece, dtype), array, dtype=dtype)
    if isinstance(made, Lazy):
        made.order = tuple(range(made.ndim))
    return made


def filled_like(array: Array, value: Any, dtype: Any) -> Array:
    return local(lambda piece: namespace(piece).full_like(piece, value, dtype), array, dtype=dtype)


def neighbour_steps(shape: Sequence[int], connectivity: int) -> list[Step]:
    """Steps that move along at most `connectivity` axes, and along none of length one."""
    moves = [(-1, 0, 1) if length > 1 else (0,) for length in shape]
    return [step for step in itertools.product(*moves) if 0 < sum(map(abs, step)) <= connectivity]


def overlap(step: Step) -> tuple[tuple[slice, ...], tuple[slice, ...]]:
    """Indices of the voxels that have a neighbour one step away, and of those neighbours."""
    parts = {-1: slice(1, None), 0: slice(None), 1: slice(None, -1)}
    return tuple(parts[move] for move in step), tuple(parts[-move] for move in step)


class Padded:
    """A volume inside a ring of one voxel, so that kernels reach neighbours without bounds checks.

    The `span` flat indices from `origin` cover the volume, and some of the ring with it.
    """

    def __init__(self, inner: Sequence[int]) -> None:
        self.inner = tuple(inner)
        self.margins = (int(inner[0] > 1), int(inner[1] > 1), 1)
        self.shape = tuple(length + 2 * margin for length, margin in zip(inner, self.margins, strict=True))
        self.size = math.prod(self.shape)
        self.strides = strides_of(self.shape)
        self.origin = self.offset(self.margins)
        self.span = self.size - 2 * self.origin

    def offset(self, step: Sequence[Any]) -> Any:
        return sum(move * stride for move, stride in zip(step, self.strides, strict=True))

    def neighbours(self, steps: Sequence[Step]) -> tuple[int, ...]:
        """The offset of each step that the volume has room for. A single voxel gets two into the ring."""
        possible = [
            step for step in steps if all(n > 1 or not move for n, move in zip(self.inner, step, strict=True))
        ]
        return tuple(map(self.offset, possible or [(0, 0, -1), (0, 0, 1)]))

    def inside(self, padded: Array) -> Array:
        """A view of a flat, padded array, without the ring."""
        box = (
            slice(margin, margin + length) for margin, length in zip(self.margins, self.inner, strict=True)
        )
        return padded.reshape(self.shape)[tuple(box)]

    def unpadded(self, indices: Array) -> Array:
        """From flat indices with the ring to those without."""
        moves = indices - self.origin
        rows = moves // self.shape[2]
        skipped_rows = rows // self.shape[1] * (2 * self.margins[1])
        return moves - 2 * rows - skipped_rows * self.inner[2]

    def padded(self, indices: np.ndarray) -> np.ndarray:
        return self.origin + self.offset(np.unravel_index(indices, self.inner))


@helper
def is_inner(z: int, y: int, x: int, inner: Constants, margins: Constants) -> bool:
    """Whether a position in a padded volume lies inside the ring."""
    across = (z >= margins[0]) & (z < inner[0] + margins[0]) & (y >= margins[1]) & (y < inner[1] + margins[1])
    return across & (x > 0) & (x <= inner[2])


@helper
def inner_index(z: int, y: int, x: int, inner: Constants, margins: Constants) -> int:
    """Where a position inside the ring lies in the volume without it."""
    return ((z - margins[0]) * inner[1] + y - margins[1]) * inner[2] + x - 1


@helper
def padded_index(z: int, y: int, x: int, inner: Constants, margins: Constants) -> int:
    return (z * (inner[1] + 2 * margins[1]) + y) * (inner[2] + 2) + x


def strides_of(shape: Sequence[int]) -> tuple[int, int, int]:
    """The flat step along each axis of a C-ordered volume."""
    return shape[-2] * shape[-1], shape[-1], 1


def every_nth(array: Array, steps: Sequence[int]) -> np.ndarray:
    """A regular sample on the host, with one step for each axis."""
    thinned = array[strided(steps)]
    if not isinstance(thinned, Lazy):
        return to_host(thinned.copy())
    sample = np.empty(thinned.shape, thinned.dtype)
    for box, piece in summarise(lambda chunk: (chunk.box, chunk.arrays[0]), kept(thinned)):
        sample[box] = piece
    return sample


def image_edge(array: Array, chunk: Chunk | None = None) -> Array:
    """A mask of the image's outermost voxels. An axis of length one has no ends, so a slice counts as 2D."""
    chunk = chunk or Chunk.whole([array], array.ndim)
    edge = namespace(array).full(array.shape, max(chunk.shape) == 1)
    for axis, (part, length) in enumerate(zip(chunk.box, chunk.shape, strict=True)):
        for end in (0, length - 1) if length > 1 else ():
            if part.start <= end < part.stop:
                edge[(slice(None),) * axis + (end - part.start, ...)].fill(True)
    return edge


def bounding_box(mask: Array) -> Box | None:
    boxes = [box for box in summarise(_box_in, mask) if box]
    return reduce(hull, boxes) if boxes else None


def _box_in(chunk: Chunk) -> Box | None:
    layout = Layout(chunk.arrays[0])
    mask = layout.mask(chunk.arrays[0])
    bounds = namespace(mask).full((3, 2), np.iinfo(np.int32).max, np.int32)
    _bound(stretches(mask), mask.shape, mask, bounds)
    found = to_host(bounds)[layout.axes].tolist()
    box = tuple(
        slice(at + first, at + 1 - last) for at, (first, last) in zip(chunk.start, found, strict=True)
    )
    return box if box[0].start < box[0].stop else None


@kernel(grain=1 << 13)
def _bound(z: int, y: int, nth: int, shape: Constants, mask: Flags, bounds: Ints) -> None:
    """For each axis, the least index and minus the greatest."""
    bits = word_of(z, y, nth, shape, 0, mask)
    if bits != 0:
        for shift in range(5):  # fill the gaps between the lowest bit and the highest
            bits |= bits >> (1 << shift) & -(bits & -bits)
        for n in range(6):
            x = nth * WORD + lowest_bit(bits) + (count_ones(bits) - 1) * (n & 1)
            bound = i32((i64(z) if n < 2 else i64(y) if n < 4 else x) * (1 - 2 * (n & 1)))
            if bound < bounds[n]:
                atomic_min(bounds, n, bound)


def widened(box: tuple[slice, ...], margins: Iterable[int]) -> tuple[slice, ...]:
    return tuple(
        slice(max(part.start - margin, 0), part.stop + margin)
        for part, margin in zip(box, margins, strict=True)
    )


@kernel(sums=1, grain=1 << 17)
def _count(i: int, total: Sums, mask: Flags) -> None:
    total[0] += f32(mask[i])


def count(mask: Array) -> int:
    """The true voxels of a boolean array."""
    return sum(summarise(_count_in, mask))


def _count_in(chunk: Chunk) -> int:
    return int(_count(chunk.arrays[0].size, flat(chunk.arrays[0]))[0])


def flat(array: Array) -> Array:
    """The voxels in memory order, if possible without a copy."""
    return array.transpose(memory_order(array)).ravel()


@kernel(sums=1, grain=1 << 17)
def _count_undefined(i: int, total: Sums, values: Floats) -> None:
    total[0] += f32(0) if is_finite(f32(values[i])) else f32(1)


def count_undefined(values: Array) -> int:
    """The NaN and infinite voxels of an array, as float32 has them."""
    if values.dtype.kind != "f":
        return 0
    known = values.facts if isinstance(values, Lazy) else {}
    if "undefined" not in known:
        known["undefined"] = sum(summarise(_undefined_in, values))
    return known["undefined"]


def _undefined_in(chunk: Chunk) -> int:
    (values,) = chunk.arrays
    return int(
        _count_undefined(values.size, flat(values if values.dtype == np.float64 else as_float32(values)))[0]
    )


def as_float32(array: Array) -> Array:
    with np.errstate(over="ignore"):
        return array.astype(np.float32, copy=False)


def as_narrow(array: Array) -> Array:
    """Unsigned 8 and 16 bits stay, since a CPU compares more of them at once. The rest becomes float32."""
    return array if array.dtype in (np.uint8, np.uint16) else as_float32(array)
