"""Filters that remove noise and keep edges."""

import math
from collections.abc import Sequence
from functools import cache, partial

import numpy as np

from imgpipe.chunks import local
from imgpipe.compute import Array, Kernel, batch_size, kernel, namespace, ndimage
from imgpipe.compute.language import Constants, Floats, Ints, f32, float_from, scratch
from imgpipe.compute.maths import INFINITY_BITS, exp2, is_finite
from imgpipe.errors import UsageError
from imgpipe.ops.grid import Layout, as_float32, count_undefined, every_nth, strides_of
from imgpipe.ops.separable import gaussian, gaussian_reach

MAX_NEIGHBOURS = 2500
_GUIDE_SIGMA = 0.7  # voxels
_NOISE_SAMPLES = 100_000
_BLOCK = 256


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


def median(image: Array, radii: Sequence[float]) -> Array:
    """Over an ellipsoid with these radii in voxels. NaN voxels stay NaN, and count as their surroundings."""
    xp, footprint = namespace(image), _ellipsoid(radii)
    values = as_float32(image) if image.dtype == np.float16 else image
    if image.dtype.kind == "f" and count_undefined(floats := as_float32(values)):
        defined = xp.isfinite(floats)
        nearest = ndimage(image).distance_transform_edt(~defined, return_distances=False, return_indices=True)
        filled = values[tuple(nearest)] if defined.any() else xp.zeros_like(values)
        return xp.where(defined, median(filled, radii), values.dtype.type("nan"))
    return ndimage(image).median_filter(values, footprint=xp.asarray(footprint))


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
    footprint = _ellipsoid([2 * sigma for sigma in sigmas])
    halo = [length // 2 + gaussian_reach(_GUIDE_SIGMA) for length in footprint.shape]
    averaged = partial(_bilateral, sigmas, footprint, strength * noise)
    return layout.restore(local(averaged, volume, dtype=np.float32, halo=halo))


def _bilateral(sigmas: Sequence[float], footprint: np.ndarray, alike: float, volume: Array) -> Array:
    xp, margins = namespace(volume), [(length // 2,) * 2 for length in footprint.shape]
    guide = gaussian(volume, [_GUIDE_SIGMA * sigma / max(sigmas) for sigma in sigmas])
    guide *= np.float32(math.sqrt(math.log2(math.e) / 2) / alike)
    padded, guide = (xp.pad(each, margins, "symmetric") for each in (volume, guide))
    moves, strides = np.argwhere(footprint), strides_of(padded.shape)
    centre = np.array(footprint.shape) // 2
    nearness = np.exp(-0.5 * (((moves - centre) / np.maximum(sigmas, 1e-9)) ** 2).sum(1))
    taps = xp.asarray(moves @ strides), xp.asarray(nearness.astype(np.float32)), len(moves)
    out = xp.empty_like(volume)
    block = min(_BLOCK, batch_size(volume))
    extent = *volume.shape[:2], -(-volume.shape[2] // block)
    _mean_of_alike(block)(extent, volume.shape, strides, int(centre @ strides), *taps, padded, guide, out)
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
        if block > 1:
            size = min(block, shape[2] - x)
        corner = z * strides[0] + y * strides[1] + x
        totals = scratch(f32, block)
        weights = scratch(f32, block)
        for k in range(block):
            totals[k] = f32(0)
            weights[k] = f32(0)
        for tap in range(taps):
            other = corner + offsets[tap]
            for k in range(size):
                contrast = guide[other + k] - guide[corner + centre + k]
                value = values[other + k]
                weight = nearness[tap] * exp2(max(f32(-60), -contrast * contrast))
                totals[k] += weight * value if is_finite(contrast) else f32(0)
                weights[k] += weight if is_finite(contrast) else f32(0)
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


def _ellipsoid(radii: Sequence[float]) -> np.ndarray:
    reaches = [math.floor(radius + 1e-6) for radius in radii]
    if math.prod(2 * reach + 1 for reach in reaches) > MAX_NEIGHBOURS:
        sides = " × ".join(str(2 * reach + 1) for reach in reaches)
        raise UsageError(f"The neighbourhood spans {sides} voxels, but can hold at most {MAX_NEIGHBOURS:,}.")
    axes = (
        np.arange(-reach, reach + 1) / max(radius, 1e-9) for reach, radius in zip(reaches, radii, strict=True)
    )
    return np.asarray(sum(along**2 for along in np.ix_(*axes))) <= 1 + 1e-5
