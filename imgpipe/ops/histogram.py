"""The distribution of an image's values, in one pass and fine enough to be exact for 16 bits."""

from functools import partial
from typing import NamedTuple

import numpy as np

from imgpipe.chunks import Chunk, summarise
from imgpipe.chunks.mapping import are_lazy
from imgpipe.compute import Array, batch_size, kernel, namespace, to_host
from imgpipe.compute.language import Constants, Floats, Ints, atomic_add, f32, i32
from imgpipe.compute.maths import is_finite
from imgpipe.ops.grid import as_float32, flat

_BINS = 1 << 16
_MOST_COPIES = 16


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
    lows, highs = zip(*summarise(lambda chunk: _finite_range(_chosen(*chunk.arrays)), *given), strict=True)
    low, high = min(lows), max(highs)
    if not low <= high:
        return Histogram(np.empty(0, np.int64), np.empty(0))
    width = max((high - low) / (_BINS - 1), 1e-37 if image.dtype.kind == "f" else 1)
    ((filled, counts),) = summarise(partial(_bins_of, (low / 2, 2 / width)), *given, merge=_added)
    return Histogram(counts, low + width * filled)


def _chosen(image: Array, mask: Array | None = None) -> Array:
    return flat(as_float32(image if mask is None else image[mask]))


def _bins_of(binning: tuple[float, float], chunk: Chunk) -> tuple[np.ndarray, np.ndarray]:
    """Those that are filled, and their counts."""
    values = _chosen(*chunk.arrays)
    # Threads count in separate copies, since most voxels fall in a few bins.
    copies = min(_MOST_COPIES, 1 << (values.size // (4 * _BINS)).bit_length())
    tallies = namespace(values).zeros((copies, _BINS), np.int32)
    # A CPU thread has a copy to itself, and needs no atomics. GPU threads take one voxel each.
    span = 1 if batch_size(values) == 1 else max(1, -(-values.size // copies))
    _tally(-(-values.size // span), span, values.size, copies - 1, binning, values, tallies)
    return _filled(to_host(tallies.sum(0)))


def _added(*parts: tuple[np.ndarray, np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    total = np.zeros(_BINS, np.int64)
    for filled, counts in parts:
        total[filled] += counts
    return _filled(total)


def _filled(counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    filled = np.flatnonzero(counts != 0)
    return filled, counts[filled]


def _finite_range(values: Array) -> tuple[float, float]:
    if not values.size:
        return np.inf, -np.inf
    low, high = float(values.min()), float(values.max())
    return (
        (low, high)
        if np.isfinite([low, high]).all()
        else _finite_range(values[namespace(values).isfinite(values)])
    )


@kernel(grain=1)
def _tally(
    nth: int, span: int, size: int, last_copy: int, binning: Constants, values: Floats, tallies: Ints
) -> None:
    for i in range(nth * span, min((nth + 1) * span, size)):
        if is_finite(values[i]):
            # Halved, so as not to overflow.
            level = i32((values[i] * f32(0.5) - binning[0]) * binning[1] + f32(0.5))
            slot = (nth & last_copy) * _BINS + min(level, i32(_BINS - 1))
            if span == 1:
                atomic_add(tallies, slot, 1)
            else:
                tallies[slot] += 1
