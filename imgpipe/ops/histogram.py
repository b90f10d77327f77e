"""The distribution of an image's values, in one pass and fine enough to be exact for 16 bits."""

from functools import cache, partial
from typing import NamedTuple

import numpy as np

from imgpipe.chunks import Chunk, summarise
from imgpipe.chunks.mapping import are_lazy
from imgpipe.compute import Array, Kernel, batch_size, kernel, namespace, to_host
from imgpipe.compute.language import Constants, Ints, Numbers, atomic_add, f32, i32, scratch
from imgpipe.compute.maths import is_finite
from imgpipe.compute.threads import thread_count
from imgpipe.ops.grid import as_float32, flat

_BINS = 1 << 16
_MOST_GPU_BINS = 1 << 20


class Histogram(NamedTuple):
    counts: np.ndarray
    levels: np.ndarray  # rising

    def quantiles(self, *shares: float) -> list[float]:
        below = self.counts.cumsum()
        return self.levels[np.searchsorted(below, np.multiply(shares, below[-1]))].tolist()


def histogram(image: Array, mask: Array | None = None) -> Histogram:
    """The levels that occur, and their counts. NaN and infinite voxels are left out."""
    given = (image,) if mask is None else (image, mask)
    given = given if are_lazy(given) else (_chosen(*given),)  # once for both passes
    if _is_short(image):
        low, width, binning = float(np.iinfo(image.dtype).min), 1.0, None
    else:
        ranges = summarise(lambda chunk: _finite_range(_chosen(*chunk.arrays)), *given)
        low, high = min(low for low, _ in ranges), max(high for _, high in ranges)
        if not low <= high:
            return Histogram(np.empty(0, np.int64), np.empty(0))
        width = max((high - low) / (_BINS - 1), 1e-37 if image.dtype.kind == "f" else 1)
        binning = low / 2, 2 / width
    ((filled, counts),) = summarise(partial(_bins_of, binning), *given, merge=_added)
    return Histogram(counts, low + width * filled)


def _is_short(image: Array) -> bool:
    """Whether each value of its type can have a bin."""
    return image.dtype in (np.uint8, np.uint16, np.int16)


def _chosen(image: Array, mask: Array | None = None) -> Array:
    values = image if mask is None else image[mask]
    return flat(values if _is_short(values) else as_float32(values))


def _bins_of(binning: tuple[float, float] | None, chunk: Chunk) -> tuple[np.ndarray, np.ndarray]:
    """Those that are filled, and their counts."""
    values = _chosen(*chunk.arrays)
    bins, on_cpu = min(_BINS, 1 << 8 * values.itemsize), batch_size(values) > 1
    # Threads count in separate copies, since most voxels fall in a few bins.
    most = 1 << (thread_count() - 1).bit_length() if on_cpu else _MOST_GPU_BINS // bins
    copies = min(most, 1 << (values.size // (4 * _BINS if on_cpu else 4 * bins)).bit_length())
    tallies = namespace(values).zeros((copies, bins), np.int32)
    # A CPU thread has a copy to itself, and needs no atomics. GPU threads take one voxel each.
    span = max(1, -(-values.size // copies)) if on_cpu else 1
    tally = _tally(np.iinfo(values.dtype).min if binning is None else None, batch_size(values))
    tally(
        -(-values.size // span), span, values.size, copies - 1, bins, binning or (0.0, 0.0), values, tallies
    )
    return _filled(to_host(tallies.sum(0) if copies > 1 else tallies[0]))


def _added(*parts: tuple[np.ndarray, np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    total = np.zeros(_BINS, np.int64)
    for filled, counts in parts:
        total[filled] += counts
    return _filled(total)


def _filled(counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    filled = np.flatnonzero(counts != 0)
    return filled, counts[filled].astype(np.int64, copy=False)


def _finite_range(values: Array) -> tuple[float, float]:
    if not values.size:
        return np.inf, -np.inf
    low, high = float(values.min()), float(values.max())
    return (
        (low, high)
        if np.isfinite([low, high]).all()
        else _finite_range(values[namespace(values).isfinite(values)])
    )


@cache
def _tally(least_integer: int | None, block: int) -> Kernel:
    are_floats, least = least_integer is None, least_integer or 0

    @kernel(slow=True)
    def tally(
        nth: int,
        span: int,
        size: int,
        last_copy: int,
        bins: int,
        binning: Constants,
        values: Numbers,
        tallies: Ints,
    ) -> None:
        start = (nth & last_copy) * bins
        end = min((nth + 1) * span, size)
        levels = scratch(i32, block)
        for first in range(nth * span, end, block):
            # In two loops, so that the first vectorises.
            for k in range(min(block, end - first)):
                if are_floats:
                    value = f32(values[first + k])
                    # Halved, so as not to overflow.
                    level = (value * f32(0.5) - binning[0]) * binning[1] + f32(0.5)
                    levels[k] = i32(min(level, f32(_BINS - 1)) if is_finite(value) else f32(-1))
                else:
                    levels[k] = i32(values[first + k]) - least
            for k in range(min(block, end - first)):
                if levels[k] >= 0:
                    if block == 1:
                        atomic_add(tallies, start + levels[k], 1)
                    else:
                        tallies[start + levels[k]] += 1

    return tally
