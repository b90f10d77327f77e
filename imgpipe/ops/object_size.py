"""The typical radius of bright objects, from the scale at which the image is most blob-like.

A band-pass filter of the objects' size answers with rare, large, positive values, while noise and
shading answer symmetrically. The mean cube of the answer therefore peaks at that size.
"""

import math
from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from imgpipe.chunks import Chunk, local, thin_out
from imgpipe.compute import Array, batch_size, helper, kernel, namespace, to_host
from imgpipe.compute.language import Floats, Ints, f32, i32, i64
from imgpipe.compute.maths import is_finite
from imgpipe.ops.grid import Layout, as_float32, flat
from imgpipe.ops.histogram import Histogram, histogram
from imgpipe.ops.separable import blur, gaussian_reach
from imgpipe.ops.thresholds import li

_RADIUS_PER_SIGMA = 1.6
_CEILING = 6  # times the threshold, so that bright debris does not outvote the objects
_FAVOUR_SMALL = 0.25  # over the clusters that the objects form
_FEW_LEVELS = 16
_LEAST_SIDE = 8
_SIGNIFICANT = 7  # the skewness that noise does not reach, times the root of the number of samples
_LEAST_SKEWNESS = 0.15
_ABOVE_WHITE = 4
_LEAST_EDGE = 0.005
# Moments are summed as whole numbers of such parts of 1, so that no way of cutting the image changes them.
_HALF_BITS = 25
_GRAINS = 1 << 2 * _HALF_BITS
_LONGEST_SPAN = 4096  # of terms up to 1, whose sum then fits 63 bits


class _Band(NamedTuple):
    sigma: float
    score: float
    stands_out: bool


def typical_radius(image: Array, spacing: Sequence[float]) -> float | None:
    """In the unit of `spacing`, or None if nothing stands out from the noise."""
    layout = Layout(image)
    volume = layout.volume(as_float32(image), "image")
    values = histogram(volume)
    if len(values.levels) < 2:
        return None
    if len(values.levels) > _FEW_LEVELS:  # the lowest may be the padding of a mosaic
        values = Histogram(values.counts[1:], values.levels[1:])
    low, middle = values.quantiles(0.01, 0.5)
    span = _CEILING * (li(Histogram(values.counts, np.maximum(values.levels, low))) - low)
    scale = 1 / (span or values.levels[-1] - values.levels[0])
    levelled = local(partial(_levelled, low, middle, scale), volume, dtype=np.float32)
    bands = list(_bands(levelled, layout.per_axis(spacing, math.inf)))
    scores = [band.score for band in bands] + [0.0]
    extent = max(np.multiply(image.shape, spacing))
    summits = [
        (band.score, band.sigma * 2 ** (_vertex(*scores[k - 1 : k + 2]) / 2))
        for k, band in enumerate(bands)
        if k and band.stands_out and scores[k - 1] < band.score >= scores[k + 1]
        # A blob as large as the image is vignetting, unless it has an edge that finer bands see.
        if band.sigma < extent / 16 or scores[max(k - 4, 0)] > _LEAST_EDGE * band.score
    ]
    if not summits:
        return None
    # Rounded, so that both devices go on with the same number.
    return float(f"{_RADIUS_PER_SIGMA * max(summits)[1] / min(spacing):.3g}") * min(spacing)


def _bands(volume: Array, spacing: Sequence[float]) -> Iterator[_Band]:
    """Differences of Gaussians, two to an octave, on a pyramid whose axes halve as the blur allows."""
    sizes = np.where(np.array(volume.shape) > 1, spacing, math.inf)
    sigma = float(sizes.min())
    blurs, white, thinned = [sigma / sizes], None, 1
    while max(volume.shape) >= _LEAST_SIDE:
        blurs += [sigma / sizes, sigma * math.sqrt(2) / sizes]
        steps, voxels = np.where(2 * sigma > 1.9 * sizes, 2, 1), volume.size
        halo = tuple(sum(map(gaussian_reach, along)) for along in zip(*blurs, strict=True))
        volume, reports = thin_out(partial(_octave, blurs), volume, tuple(steps.tolist()), np.float32, halo)
        for totals in zip(*reports, strict=True):
            square, cube = (sum(parts) / _GRAINS / voxels for parts in zip(*totals, strict=True))
            cell = np.maximum(2 * sigma / sizes, 1)  # the voxels that one independent sample spans
            white = square * cell.prod() * thinned if white is None else white
            chance = _SIGNIFICANT * math.sqrt(cell.prod() / voxels)
            # Too few samples cannot beat chance, but can still show more power than white noise has.
            structured = square * cell.prod() * thinned > _ABOVE_WHITE * white
            skewed = cube > max(0 if structured else chance, _LEAST_SKEWNESS) * square**1.5
            yield _Band(sigma, cube / sigma**_FAVOUR_SMALL, skewed)
            sigma *= math.sqrt(2)
        blurs, sizes, thinned = [], sizes * steps, thinned * steps.prod()


def _octave(blurs: Sequence[np.ndarray], chunk: Chunk) -> tuple[Array, list[list[int]]]:
    """The image after each blur in turn, and the moments of what the last two took away."""
    smooth, core, moments = chunk.arrays[0], chunk.local(chunk.core), []
    for left, sigmas in zip(reversed(range(len(blurs))), blurs, strict=True):
        before, smooth = smooth, blur(smooth, sigmas.tolist())
        if left < 2:
            moments.append(_moments(flat(before[core]), flat(smooth[core])))
    return smooth, moments


def _vertex(before: float, here: float, after: float) -> float:
    return (before - after) / (2 * (before - 2 * here + after))


def _levelled(low: float, middle: float, scale: float, volume: Array) -> Array:
    out = namespace(volume).empty_like(volume)
    _level(volume.size, low, middle, scale, volume, out)
    return out


@kernel(grain=1 << 17)
def _level(i: int, low: f32, middle: f32, scale: f32, values: Floats, out: Floats) -> None:
    value = values[i] if is_finite(values[i]) else middle
    out[i] = min(max(value - low, f32(0)) * scale, f32(1))


def _moments(smooth: Array, smoother: Array) -> list[int]:
    """The sums of the band's squares and cubes."""
    span = min(_LONGEST_SPAN, 16 * batch_size(smooth))
    sums = namespace(smooth).empty((2, -(-smooth.size // span)), np.int64)
    _sum_powers(sums.shape[1], sums.shape[1], span, smooth.size, smooth, smoother, sums)
    high, low = (to_host(half.sum(1)).tolist() for half in (sums >> 32, sums & 0xFFFFFFFF))
    return [(upper << 32) + lower for upper, lower in zip(high, low, strict=True)]


@helper
def _in_grains(value: f32) -> i64:
    """In two halves, because vectors convert only to 32 bits."""
    scaled = value * f32(1 << _HALF_BITS)
    upper = i32(scaled)
    return i64(upper) * (1 << _HALF_BITS) + i64(i32((scaled - f32(upper)) * f32(1 << _HALF_BITS)))


@kernel(grain=16)
def _sum_powers(
    nth: int, spans: int, span: int, size: int, smooth: Floats, smoother: Floats, sums: Ints
) -> None:
    squares = i64(0)
    cubes = i64(0)
    for i in range(nth * span, min((nth + 1) * span, size)):
        band = smooth[i] - smoother[i]
        squares += _in_grains(band * band)
        cubes += _in_grains(band * band * band)
    sums[nth] = squares
    sums[spans + nth] = cubes
