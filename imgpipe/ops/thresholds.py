"""Thresholds. Objects are the values above them, and a histogram needs at least two levels."""

import math
from functools import partial

import numpy as np

from imgpipe.chunks import local
from imgpipe.compute import Array, kernel, namespace
from imgpipe.compute.language import Flags, Floats, f32
from imgpipe.errors import DataError
from imgpipe.ops.grid import Layout
from imgpipe.ops.histogram import Histogram

_MULTI_OTSU_BINS = 256
_GENERATIONS_A_CLASS = 30
_NORMAL_QUANTILES = -1.645, -0.674, 0.674  # at 5, 25 and 75%


def otsu(histogram: Histogram) -> float:
    """The level that leaves the least variance within the two classes."""
    below, darker, brighter = _splits(histogram)
    separation = below * (1 - below) * (brighter - darker) ** 2
    return float(histogram.levels[separation.argmax()])


def li(histogram: Histogram) -> float:
    """Li and Tam's minimum cross-entropy threshold, iterated from the mean."""
    levels, lowest = histogram.levels, histogram.levels[0]
    _, darker, brighter = _splits(histogram)
    level = np.average(levels, weights=histogram.counts)
    seen = set()
    while (split := int(np.searchsorted(levels[1:-1], level, "right"))) not in seen and darker[split] > 0:
        seen.add(split)
        level = lowest + (brighter[split] - darker[split]) / np.log(brighter[split] / darker[split])
    return float(level)


def multi_otsu(histogram: Histogram, classes: int) -> list[float]:
    from skimage.filters import threshold_multiotsu

    counts, edges = _coarse(histogram, classes)
    return threshold_multiotsu(classes=classes, hist=(counts, edges[1:])).tolist()


def multilevel(histogram: Histogram, classes: int, criterion: str, seed: int = 0) -> list[float]:
    """The lower edges of all classes but the first, by swarms. A full search grows as 256 to their number."""
    from imgpipe.swarm import minimize

    counts, edges = _coarse(histogram, classes)
    filled = np.flatnonzero(counts)
    shares, levels = counts[filled] / counts.sum(), filled / len(counts)
    terms = shares * (levels - levels @ shares if criterion == "otsu" else np.log(shares))
    weights, moments = (np.subtract.outer(*[np.append(0, each.cumsum())] * 2).T for each in (shares, terms))
    with np.errstate(all="ignore"):
        merits = moments**2 / weights if criterion == "otsu" else np.log(weights) - moments / weights
    # Of the class from one bin up to another. An empty one is worse than any other.
    merits = np.where(weights > 0, merits, -1 - classes * np.log(len(counts)))

    def cuts_at(points: np.ndarray) -> np.ndarray:
        return np.sort(points, axis=-1).round().astype(int)

    def cost(points: np.ndarray) -> np.ndarray:
        cuts = cuts_at(points)
        return -merits[0, cuts[:, 0]] - merits[cuts[:, :-1], cuts[:, 1:]].sum(1) - merits[cuts[:, -1], -1]

    even = np.linspace(0, len(filled), classes + 1)[1:-1]
    bounds = [(1, len(filled) - 1)] * (classes - 1)
    found = minimize(
        cost, bounds, "apso", 16, 16 * _GENERATIONS_A_CLASS * classes, seed, start=even, swarms=8
    )
    return edges[filled[cuts_at(found.x)]].tolist()


def _coarse(histogram: Histogram, classes: int) -> tuple[np.ndarray, np.ndarray]:
    counts, edges = np.histogram(histogram.levels, _MULTI_OTSU_BINS, weights=histogram.counts)
    if np.count_nonzero(counts) < classes:
        raise DataError(f"The image has too few distinct values for {classes} classes.")
    return counts, edges


def noise_ceiling(histogram: Histogram, deviations: float) -> float:
    """So many standard deviations above the background, or -inf unless that fills most of the image.

    Otsu's and Li's thresholds fall inside the noise when objects are rare.
    """
    low, quartile, upper = histogram.quantiles(0.05, 0.25, 0.75)
    spread = (quartile - low) / (_NORMAL_QUANTILES[1] - _NORMAL_QUANTILES[0])
    middle = quartile - _NORMAL_QUANTILES[1] * spread
    is_background = upper < middle + (_NORMAL_QUANTILES[2] + 0.5) * spread
    return middle + deviations * spread if is_background else -np.inf


def _splits(histogram: Histogram) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For a split after each level: the share below, and both means, from the lowest level."""
    counts = histogram.counts.cumsum()
    sums = (histogram.counts * (histogram.levels - histogram.levels[0])).cumsum()
    below, above = np.maximum(counts[:-1], 1), np.maximum(counts[-1] - counts[:-1], 1)
    return counts[:-1] / counts[-1], sums[:-1] / below, (sums[-1] - sums[:-1]) / above


def exceeding(image: Array, level: float) -> Array:
    """Integers are compared as they are, which saves converting each."""
    if image.dtype.kind in "iu" and np.iinfo(image.dtype).min <= level <= np.iinfo(image.dtype).max:
        return image > image.dtype.type(math.floor(level))
    return image > level


def above(values: Array, reference: Array, factor: float, offset: float) -> Array:
    """Where float32 values exceed `factor * reference + offset`."""
    layout = Layout(values)
    volume, reference = layout.volume(values, "image"), layout.volume(reference, "reference")
    return layout.restore(local(partial(_above, factor, offset), volume, reference, dtype=bool))


def _above(factor: float, offset: float, volume: Array, reference: Array) -> Array:
    out = namespace(volume).empty(volume.shape, bool)
    _exceeds(out.size, factor, offset, volume, reference, out)
    return out


@kernel(grain=1 << 17)
def _exceeds(i: int, factor: f32, offset: f32, values: Floats, reference: Floats, out: Flags) -> None:
    # The margin keeps the rounding of a mean from speckling flat regions.
    out[i] = values[i] > factor * reference[i] + offset + abs(reference[i]) * f32(2e-6)
