"""Filters that work along one axis at a time."""

import math
from collections.abc import Sequence
from functools import lru_cache, partial
from typing import Literal

import numpy as np

from imgpipe.chunks import along_axis, fuses, local
from imgpipe.compute import Array, namespace
from imgpipe.ops.grid import Layout, as_float32, as_narrow, count_undefined
from imgpipe.ops.lines import filtered

_TRUNCATE = 4  # standard deviations
_WIDEST_SINGLE_PASS = 10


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
    full = np.float32(1)
    for length, reach, sigma in zip(values.shape, reaches, sigmas, strict=True):
        full = blur(np.full(min(length, reach + 1), full), [sigma])[0]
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
            volume = along_axis(partial(_blurred_along, axis, sigma), volume, axis, reach, np.float32)
    return layout.restore(volume)


def _blurred_along(axis: int, sigma: float, volume: Array) -> Array:
    return filtered(volume, axis, "sum", _bell(sigma, volume.shape[axis]))


@lru_cache
def _bell(sigma: float, length: int) -> np.ndarray:
    reach = gaussian_reach(sigma)
    moves = np.arange(-reach, reach + 1)
    # Reflections repeat, so a move past the axis's length is the same as a shorter one.
    weights = np.bincount(abs((moves + length) % (2 * length) - length), np.exp(-0.5 * (moves / sigma) ** 2))
    weights /= weights.sum()
    weights[1:] /= 2
    return weights


def box_extreme(image: Array, radii: Sequence[float], which: Literal["min", "max"]) -> Array:
    """The least or greatest value in a box around each voxel, as `as_narrow` types it. NaN does not count."""
    layout = Layout(image)
    volume = layout.volume(as_narrow(image), "image")
    for axis, radius in enumerate(layout.per_axis(radii, 0.0)):
        if reach := min(round(radius), volume.shape[axis] - 1):
            volume = along_axis(partial(_extreme, axis, reach, which), volume, axis, reach, volume.dtype)
    return layout.restore(volume)


def _extreme(axis: int, reach: int, which: Literal["min", "max"], volume: Array) -> Array:
    # A wide window is a few narrow ones side by side.
    jumps = 0 if reach <= _WIDEST_SINGLE_PASS else math.isqrt(reach // 2)
    narrow = reach if not jumps else -(-(reach - jumps) // (2 * jumps + 1))
    step, extra = divmod(reach - narrow, jumps) if jumps else (0, 0)
    volume = filtered(volume, axis, which, np.zeros(narrow + extra + 1))
    return filtered(volume, axis, which, np.zeros(jumps + 1), step)
