"""Filters that remove noise and keep edges."""

import math
from collections.abc import Sequence
from functools import cache, partial

import numpy as np

from imgpipe.chunks import local
from imgpipe.compute import Array, Kernel, constant, kernel, namespace
from imgpipe.compute.language import Constants, Floats, Ints, f32, float_from, scratch
from imgpipe.compute.maths import INFINITY_BITS
from imgpipe.ops.grid import Layout, as_float32, every_nth, strides_of
from imgpipe.ops.separable import gaussian, gaussian_reach
from imgpipe.ops.windows import LANES, Windows, ellipsoid

_GUIDE_SIGMA = 0.7  # voxels
_SQUARINGS = 4  # (1 - t/16)¹⁶ is within 0.02 of exp(-t), and takes a third of the time
_NOISE_SAMPLES = 100_000


def despeckle(image: Array) -> Array:
    """Hold each voxel within the range of its face neighbours."""
    layout = Layout(image)
    volume = layout.volume(as_float32(image), "image")
    out = namespace(volume).empty_like(volume)
    _clamp_to_neighbours(volume.shape, volume.shape, strides_of(volume.shape), volume, out)
    return layout.restore(out)


@kernel(grain=1 << 16)
def _clamp_to_neighbours(
    z: int, y: int, x: int, shape: Constants, strides: Constants, source: Floats, out: Floats
) -> None:
    p = z * strides[0] + y * strides[1] + x
    low = float_from(INFINITY_BITS)
    high = -low
    for axis in range(3):
        along = z if axis == 0 else y if axis == 1 else x
        stride = strides[axis] if axis < 2 else 1
        before = source[p - stride] if along > 0 else float_from(-1)  # a NaN, which never counts
        after = source[p + stride] if along + 1 < shape[axis] else float_from(-1)
        low = min(min(low, before), after)
        high = max(max(high, before), after)
    out[p] = min(max(source[p], low), high) if low <= high else source[p]


def bilateral(image: Array, sigmas: Sequence[float], strength: float) -> Array:
    """A mean of the neighbours that are near, and alike on a lightly blurred copy.

    `strength` is the contrast that counts as alike, in standard deviations of the noise.
    """
    layout = Layout(image, raster=True)
    volume = layout.volume(as_float32(image), "image")
    sigmas = [
        sigma * (length > 1) for sigma, length in zip(layout.per_axis(sigmas, 0.0), volume.shape, strict=True)
    ]
    noise = noise_level(volume)
    if not noise or not max(sigmas):
        return layout.restore(volume)
    footprint = ellipsoid(tuple(2 * sigma for sigma in sigmas))
    halo = [length // 2 + gaussian_reach(_GUIDE_SIGMA) for length in footprint.shape]
    averaged = partial(_bilateral, sigmas, footprint, strength * noise)
    return layout.restore(local(averaged, volume, dtype=np.float32, halo=halo))


def _bilateral(sigmas: Sequence[float], footprint: np.ndarray, alike: float, volume: Array) -> Array:
    xp, windows = namespace(volume), Windows(volume, footprint)
    guide = gaussian(volume, [_GUIDE_SIGMA * sigma / max(sigmas) for sigma in sigmas])
    guide *= np.float32(1 / (math.sqrt(2 << _SQUARINGS) * alike))
    moves = np.argwhere(footprint) - np.array(footprint.shape) // 2
    nearness = np.exp(-0.5 * ((moves / np.maximum(sigmas, 1e-9)) ** 2).sum(1))
    taps = windows.centre, windows.offsets, constant(nearness.astype(np.float32), volume), len(moves)
    out, padded = xp.empty_like(volume), map(windows.padded, (volume, guide))
    _mean_of_alike(windows.block)(windows.extent, volume.shape, windows.strides, *taps, *padded, out)
    return out


@cache
def _mean_of_alike(block: int) -> Kernel:
    @kernel(grain=1 << 6)
    def mean_of_alike(
        z: int,
        y: int,
        nth: int,
        shape: Constants,
        strides: Constants,
        centre: int,
        offsets: Ints,
        nearness: Floats,
        taps: int,
        values: Floats,
        guide: Floats,
        out: Floats,
    ) -> None:
        x = nth * block
        size = 1
        lanes = 1
        if block > 1:
            size = min(block, shape[2] - x)
            lanes = (size + LANES - 1) & -LANES
        corner = z * strides[0] + y * strides[1] + x
        totals = scratch(f32, block)
        weights = scratch(f32, block)
        for k in range(lanes):
            totals[k] = f32(0)
            weights[k] = f32(0)
        for tap in range(taps):
            other = corner + offsets[tap]
            for k in range(lanes):
                contrast = guide[other + k] - guide[corner + centre + k]
                value = values[other + k]
                likeness = max(f32(0), f32(1) - contrast * contrast)  # 0 for a NaN
                for _ in range(_SQUARINGS):
                    likeness *= likeness
                weight = nearness[tap] * likeness
                totals[k] += weight * (value if likeness > f32(0) else f32(0))
                weights[k] += weight
        for k in range(size):
            out[(z * shape[1] + y) * shape[2] + x + k] = totals[k] / weights[k]

    return mean_of_alike


def noise_level(volume: Array) -> float:
    """The standard deviation of white noise, from second differences. Blank regions do not count."""
    axis = int(np.argmax(volume.shape))
    if volume.shape[axis] < 3:
        return 0.0
    step = max(1, round((volume.size / _NOISE_SAMPLES) ** (1 / sum(length > 1 for length in volume.shape))))
    before, here, after = (
        every_nth(volume[(slice(None),) * axis + (part,)], [step] * 3).astype(np.float64)
        for part in (slice(-2), slice(1, -1), slice(2, None))
    )
    with np.errstate(invalid="ignore"):
        bends = np.abs(before - 2 * here + after)[(before != here) | (here != after)]
    bends = bends[np.isfinite(bends)]
    return float(1.4826 * np.median(bends) / math.sqrt(6)) if bends.size else 0.0
