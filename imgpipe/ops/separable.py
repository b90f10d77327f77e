"""Filters that work along one axis at a time. They reflect at the edges, as SciPy's do, and give float32."""

import math
from collections.abc import Sequence
from functools import cache, partial
from typing import Literal

import numpy as np

from imgpipe.chunks import along_axis, fuses, local
from imgpipe.compute import Array, Kernel, batch_size, helper, kernel, namespace
from imgpipe.compute.language import Constants, Floats, Ints, f32, float_from, i64, scratch
from imgpipe.ops.grid import Layout, as_float32, count_undefined, strides_of

_TRUNCATE = 4  # standard deviations
_BLOCK = 512  # voxels of a row that a CPU thread filters together
_GROUP = 4  # taps for each visit to the running totals
_WIDEST_SINGLE_PASS = 7


def gaussian(image: Array, sigmas: Sequence[float]) -> Array:
    """NaN and infinite voxels stay NaN, and do not count towards their neighbours."""
    reaches = list(map(gaussian_reach, sigmas))
    if fuses(image, reaches):
        return local(partial(gaussian, sigmas=sigmas), image, dtype=np.float32, halo=reaches)
    values = as_float32(image)
    if image.dtype.kind != "f" or not count_undefined(values):
        return blur(values, sigmas)
    defined = np.isfinite(values)
    # Exactly 1 where no NaN is in reach, so that a voxel does not depend on whether its chunk has any.
    full = blur(np.ones([min(length, 2) for length in values.shape], np.float32), sigmas).flat[0]
    weights = _where(defined, blur(as_float32(defined), sigmas) / full, np.nan)
    return blur(_where(defined, values, 0), sigmas) / weights


def gaussian_reach(sigma: float) -> int:
    return int(_TRUNCATE * sigma + 0.5)


def _where(chosen: Array, values: Array, other: float) -> Array:
    return local(lambda v, c: namespace(v).where(c, v, np.float32(other)), values, chosen, dtype=np.float32)


def blur(values: Array, sigmas: Sequence[float]) -> Array:
    """The Gaussian of float32 values that are all finite."""
    layout = Layout(values)
    volume = layout.volume(values, "image")
    # In the image's order, so that rounding does not depend on the order in memory, which CuPy does not keep.
    for axis, sigma in zip(layout.axes, sigmas, strict=True):
        if (reach := gaussian_reach(sigma)) and volume.shape[axis] > 1:
            weights = np.exp(-0.5 * (np.arange(-reach, reach + 1) / sigma) ** 2)
            summed = partial(_filter, axis=axis, how="sum", weights=weights / weights.sum())
            volume = along_axis(summed, volume, axis, reach, np.float32)
    return layout.restore(volume)


def box_extreme(image: Array, radii: Sequence[float], which: Literal["min", "max"]) -> Array:
    """The least or greatest value in a box around each voxel. NaN voxels do not count."""
    layout = Layout(image)
    volume = layout.volume(as_float32(image), "image")
    for axis, radius in enumerate(layout.per_axis(radii, 0.0)):
        if reach := min(round(radius), volume.shape[axis] - 1):
            volume = along_axis(partial(_extreme, axis, reach, which), volume, axis, reach, np.float32)
    return layout.restore(volume)


def _extreme(axis: int, reach: int, which: str, volume: Array) -> Array:
    # A wide window is a few narrow ones side by side.
    jumps = 0 if reach <= _WIDEST_SINGLE_PASS else math.isqrt(reach // 2)
    narrow = reach if not jumps else -(-(reach - jumps) // (2 * jumps + 1))
    step, extra = divmod(reach - narrow, jumps) if jumps else (0, 0)
    volume = _filter(volume, axis, which, np.ones(2 * (narrow + extra) + 1))
    return _filter(volume, axis, which, np.ones(2 * jumps + 1), step)


def _filter(volume: Array, axis: int, how: str, weights: np.ndarray, step: int = 1) -> Array:
    xp, reach = namespace(volume), len(weights) // 2 * step
    depth, height, width = volume.shape
    if not reach or volume.shape[axis] == 1:
        return volume
    block = min(_BLOCK, batch_size(volume))
    # The last group is filled with repeats of the last tap, which weigh nothing.
    shifts = np.pad(np.arange(0, 2 * reach + 1, step), (0, -len(weights) % _GROUP), "edge")
    weights = np.pad(weights, (0, len(shifts) - len(weights))).astype(np.float32)
    places = np.pad(np.arange(volume.shape[axis]), reach, "symmetric")
    taps = len(shifts), reach, xp.asarray(shifts), xp.asarray(weights), xp.asarray(places)
    out = xp.empty_like(volume)
    extent = depth, height, -(-width // block)
    _axis_filter(how, block)(extent, width, strides_of(volume.shape), axis, *taps, volume, out)
    return out


@cache
def _axis_filter(how: str, block: int) -> Kernel:
    summing, rising = how == "sum", how == "max"
    neutral = int(np.float32({"sum": 0, "max": -np.inf, "min": np.inf}[how]).view(np.int32))

    @helper
    def combined(total: f32, weight: f32, value: f32) -> f32:
        if summing:
            return total + weight * value
        if rising:
            return max(total, value)
        return min(total, value)

    @kernel(grain=1 << 7)
    def filter_block(
        z: int,
        y: int,
        nth: int,
        width: int,
        strides: Constants,
        axis: int,
        taps: int,
        reach: int,
        shifts: Ints,
        weights: Floats,
        places: Ints,
        source: Floats,
        out: Floats,
    ) -> None:
        x = nth * block
        size = 1
        if block > 1:
            size = min(block, width - x)
        row = z * strides[0] + y * strides[1]
        along = z if axis == 0 else y if axis == 1 else x
        stride = strides[0] if axis == 0 else strides[1] if axis == 1 else 1
        totals = scratch(f32, block)
        for k in range(size):
            totals[k] = float_from(neutral)
        starts = scratch(i64, _GROUP)
        for tap in range(0, taps, _GROUP):
            # Along a row, the voxels from `low` to `high` meet no reflection, and so read in sequence.
            low = 0
            high = size
            for j in range(_GROUP):
                starts[j] = row + x + (places[along + shifts[tap + j]] - along) * stride
            if block > 1 and axis == 2:
                low = min(max(reach - shifts[tap] - x, 0), size)
                high = max(min(width + reach - shifts[tap + _GROUP - 1] - x, size), low)
                for j in range(_GROUP):
                    starts[j] = row + x + shifts[tap + j] - reach
                    for end in range(2):
                        for k in range(high if end else 0, size if end else low):
                            value = source[row + places[x + k + shifts[tap + j]]]
                            totals[k] = combined(totals[k], weights[tap + j], value)
            for k in range(low, high):
                total = totals[k]
                for j in range(_GROUP):
                    total = combined(total, weights[tap + j], source[starts[j] + k])
                totals[k] = total
        for k in range(size):
            out[row + x + k] = totals[k]

    return filter_block
