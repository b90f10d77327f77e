"""Separable resampling of C-ordered volumes."""

from collections.abc import Sequence

import numpy as np

from imgpipe.compute import Array, kernel, namespace
from imgpipe.compute.language import Constants, Floats, Ints, Numbers, f32
from imgpipe.compute.maths import is_finite
from imgpipe.ops.grid import strides_of


def resample(volume: Array, positions: Sequence[np.ndarray], blur: Sequence[float] = (0, 0, 0)) -> Array:
    """Sample on a grid of fractional indices, through a Gaussian of `blur` voxels or else linearly.

    NaN and infinite voxels count as 0.
    """
    xp = namespace(volume)
    # The axis that shrinks most goes first, to leave the least work for the others.
    for axis in sorted(
        range(3), key=lambda axis: (round(len(positions[axis]) / volume.shape[axis], 1), -axis)
    ):
        first, weights = _taps(positions[axis], volume.shape[axis], blur[axis])
        shape = (*volume.shape[:axis], len(first), *volume.shape[axis + 1 :])
        out = xp.empty(shape, np.float32)
        taps = xp.asarray(first), xp.asarray(weights), weights.shape[1]
        _filter_axis(shape, shape, axis, strides_of(volume.shape), *taps, volume, out)
        volume = out
    return volume


def _taps(positions: np.ndarray, length: int, blur: float) -> tuple[np.ndarray, np.ndarray]:
    """For each position, the first voxel that it draws on, and the weights from there on."""
    positions = np.clip(positions, 0, length - 1)
    radius = max(1.0, 2.5 * blur)
    count = min(length, int(np.ceil(2 * radius)))
    first = np.clip(np.floor(positions - radius).astype(np.int64) + 1, 0, length - count)
    gaps = np.abs(first[:, None] + np.arange(count) - positions[:, None])
    if blur < 0.4:  # narrower than linear interpolation
        weights = np.maximum(1 - gaps, 0)
    else:  # lowered to end at 0, so that which voxels fall inside does not matter
        weights = np.maximum(np.exp(-((gaps / blur) ** 2) / 2) - np.exp(-((radius / blur) ** 2) / 2), 0)
    return first, (weights / weights.sum(1, keepdims=True)).astype(np.float32)


@kernel()
def _filter_axis(
    z: int,
    y: int,
    x: int,
    shape: Constants,
    axis: int,
    strides: Constants,
    first: Ints,
    weights: Floats,
    taps: int,
    volume: Numbers,
    out: Floats,
) -> None:
    along = z if axis == 0 else y if axis == 1 else x
    stride = strides[0] if axis == 0 else strides[1] if axis == 1 else 1
    source = z * strides[0] + y * strides[1] + x + (first[along] - along) * stride
    total = f32(0)
    for tap in range(taps):
        value = f32(volume[source + tap * stride])
        total += weights[along * taps + tap] * (value if is_finite(value) else f32(0))
    out[(z * shape[1] + y) * shape[2] + x] = total
