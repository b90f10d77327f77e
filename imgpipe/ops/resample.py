"""Separable resampling of C-ordered volumes."""

import math
from collections.abc import Sequence
from functools import cache

import numpy as np

from imgpipe.compute import Array, Kernel, batch_size, constant, helper, kernel, namespace
from imgpipe.compute.language import Constants, Floats, Ints, Numbers, f32, scratch
from imgpipe.compute.maths import is_finite
from imgpipe.ops.grid import strides_of


def resample(
    volume: Array,
    positions: Sequence[np.ndarray],
    blur: Sequence[float] = (0, 0, 0),
    spread_nan: bool = False,
) -> Array:
    """Sample on a grid of fractional indices, through a Gaussian of `blur` voxels or else linearly.

    NaN and infinite voxels count as 0, or with `spread_nan` spoil the results that they have a share in.
    """
    xp, block = namespace(volume), batch_size(volume)
    growths = [round(len(along) / length, 1) for along, length in zip(positions, volume.shape, strict=True)]
    # The axis that shrinks most goes first. Of equals, the slow pass along rows meets the fewest of them.
    for axis in sorted(range(3), key=lambda axis: (growths[axis], axis if growths[axis] < 1 else -axis)):
        length = volume.shape[axis]
        if spread_nan and not blur[axis] and np.array_equal(positions[axis], np.arange(length)):
            continue
        first, weights = _taps(positions[axis], length, blur[axis])
        outer, inner = math.prod(volume.shape[:axis]), math.prod(volume.shape[axis + 1 :])
        out = xp.empty((*volume.shape[:axis], len(first), *volume.shape[axis + 1 :]), np.float32)
        taps = weights.shape[1], constant(first, volume), constant(weights, volume), not spread_nan
        if inner == 1:
            _along_rows((1, outer, len(first)), length, len(first), *taps, volume, out)
        else:
            extent = outer, len(first), -(-inner // block)
            _across_rows(block)(extent, length, len(first), inner, *taps, volume, out)
        volume = out
    return volume


def picked(volume: Array, indices: Sequence[np.ndarray]) -> Array:
    """As `volume[np.ix_(*indices)]`, which takes several times as long."""
    xp = namespace(volume)
    out = xp.empty(tuple(map(len, indices)), volume.dtype)
    offsets = (
        constant(along * n, volume) for along, n in zip(indices, strides_of(volume.shape), strict=True)
    )
    _pick(out.shape, out.shape, *offsets, volume, out)
    return out


def _taps(positions: np.ndarray, length: int, blur: float) -> tuple[np.ndarray, np.ndarray]:
    """For each position, the first voxel that it draws on, and the weights from there on."""
    positions = np.clip(positions, 0, length - 1)
    radius = max(1.0, 2.5 * blur)
    count = min(length, int(np.ceil(2 * radius)))
    first = (np.floor(positions - radius).astype(np.int64) + 1).clip(0, length - count)
    gaps = np.abs(
        first + np.arange(count)[:, None] - positions
    )  # a row for each tap, which NumPy is quicker on
    if blur < 0.4:  # narrower than linear interpolation
        weights = np.maximum(1 - gaps, 0)
    else:  # lowered to end at 0, so that which voxels fall inside does not matter
        weights = np.maximum(np.exp(-((gaps / blur) ** 2) / 2) - np.exp(-((radius / blur) ** 2) / 2), 0)
    return first, (weights / weights.sum(0)).T.astype(np.float32, "C")


@helper
def _share(weight: f32, value: f32, skips_nan: int) -> f32:
    return weight * value if is_finite(value) or (skips_nan == 0 and weight != f32(0)) else f32(0)


@kernel()
def _along_rows(
    _: int,
    row: int,
    x: int,
    length: int,
    count: int,
    taps: int,
    first: Ints,
    weights: Floats,
    skips_nan: int,
    volume: Numbers,
    out: Floats,
) -> None:
    p = row * length + first[x]
    total = _share(weights[x * taps], f32(volume[p]), skips_nan)
    if taps == 2:  # written out, for a loop would take twice as long
        total += _share(weights[2 * x + 1], f32(volume[p + 1]), skips_nan)
    else:
        for tap in range(1, taps):
            total += _share(weights[x * taps + tap], f32(volume[p + tap]), skips_nan)
    out[row * count + x] = total


@cache
def _across_rows(block: int) -> Kernel:
    @kernel(grain=1 << 7)
    def across_rows(
        z: int,
        y: int,
        nth: int,
        length: int,
        count: int,
        inner: int,
        taps: int,
        first: Ints,
        weights: Floats,
        skips_nan: int,
        volume: Numbers,
        out: Floats,
    ) -> None:
        size = 1
        if block > 1:
            size = min(block, inner - nth * block)
        totals = scratch(f32, block)
        for k in range(size):
            totals[k] = f32(0)
        for tap in range(taps):
            p = (z * length + first[y] + tap) * inner + nth * block
            for k in range(size):
                totals[k] += _share(weights[y * taps + tap], f32(volume[p + k]), skips_nan)
        for k in range(size):
            out[(z * count + y) * inner + nth * block + k] = totals[k]

    return across_rows


@kernel(grain=1 << 16)
def _pick(
    z: int,
    y: int,
    x: int,
    shape: Constants,
    planes: Ints,
    rows: Ints,
    columns: Ints,
    volume: Numbers,
    out: Numbers,
) -> None:
    out[(z * shape[1] + y) * shape[2] + x] = volume[planes[z] + rows[y] + columns[x]]
