"""A first look at the image: which voxels count, where they lie, and where the centres should start."""

from functools import reduce
from typing import NamedTuple

import numpy as np

from imgpipe.chunks import Box, Chunk, apply, summarise
from imgpipe.chunks.boxes import hull
from imgpipe.compute import Array, kernel, namespace
from imgpipe.compute.language import Flags, Floats, Numbers, f32, float_from
from imgpipe.compute.maths import is_finite
from imgpipe.errors import DataError, plural, warn
from imgpipe.ops.grid import as_float32, bounding_box, count

_START_QUANTILES = (0.05, 0.9)
_START_WINDOW = 0.025


def usable_values(channels: Array, mask: Array | None) -> Array:
    """The channels as float32, and NaN outside the mask."""
    if mask is None:
        return as_float32(channels)
    return apply(_blanked, channels, mask, dtype=np.float32, leading=channels.shape[:1])


def _blanked(chunk: Chunk) -> Array:
    channels, mask = chunk.arrays
    values = namespace(channels).empty(channels.shape, np.float32)
    for channel, out in zip(channels, values, strict=True):
        _blank_outside(out.size, channel, mask, out)
    return values


@kernel(grain=1 << 16)
def _blank_outside(i: int, channel: Numbers, mask: Flags, out: Floats) -> None:
    value = f32(channel[i])
    out[i] = value if mask[i] else float_from(0x7FC00000)


class Survey(NamedTuple):
    voxels: int
    box: Box


def survey(values: Array, mask: Array | None) -> Survey:
    """The number of usable voxels, and the box that holds them."""
    offered = values[0].size if mask is None else count(mask)
    if not offered:
        raise DataError("The mask is empty, so there is nothing to classify.")
    parts = [part for part in summarise(_survey_chunk, values) if part]
    voxels = sum(part.voxels for part in parts)
    if not voxels:
        raise DataError("Every voxel to classify is NaN or infinite.")
    if voxels < offered:
        warn(f"Left out {plural(offered - voxels, 'NaN or infinite voxel')}.")
    return Survey(voxels, reduce(hull, (part.box for part in parts)))


def _survey_chunk(chunk: Chunk) -> Survey | None:
    usable = _usable(chunk.arrays[0])
    box = bounding_box(usable)
    if box is None:
        return None
    placed = (
        slice(own.start + part.start, own.start + part.stop) for own, part in zip(chunk.box, box, strict=True)
    )
    return Survey(count(usable), tuple(placed))


def _usable(values: Array) -> Array:
    usable = namespace(values).empty(values.shape[1:], bool)
    for c, channel in enumerate(values):
        _mark_finite(usable.size, c == 0, channel, usable)
    return usable


@kernel(grain=1 << 16)
def _mark_finite(i: int, first: int, channel: Floats, usable: Flags) -> None:
    usable[i] = is_finite(channel[i]) & ((first != 0) | (usable[i] != 0))


def starting_centres(
    sample: np.ndarray, values: Array, classes: int, standardise: bool
) -> tuple[np.ndarray, tuple[float, ...]]:
    """Distinct centres spread over the data, and the factor that brings each channel's spread near 1."""
    points = sample.reshape(len(sample), -1)
    points = points[:, np.isfinite(points).all(0)].astype(np.float64)
    if points.size:
        spread = points.std(1)
        guide = points[spread.argmax() if not standardise else (spread > 0).argmax()]
        ordered = np.sort(guide)
        ranks = np.linspace(*_START_QUANTILES, classes)[:, None] + [-_START_WINDOW, _START_WINDOW]
        windows = ordered[(ranks * (len(ordered) - 1)).round().astype(int)]
        centres = np.array([points[:, (guide >= low) & (guide <= high)].mean(1) for low, high in windows])
    if not points.size or len(np.unique(centres, axis=0)) < classes:
        # One value fills most of the image, and centres that start together never part.
        low, high = _value_range(values)
        centres, spread = np.linspace(low, high, classes), (high - low) / 4
    spread = np.where(spread > 0, spread, spread.max()) if standardise else np.full_like(spread, spread.max())
    return centres, tuple((1 / spread).tolist())


def _value_range(values: Array) -> tuple[np.ndarray, np.ndarray]:
    def extremes(chunk: Chunk) -> list[list[float]]:
        chosen = chunk.arrays[0][:, _usable(chunk.arrays[0])]
        return [chosen.min(1).tolist(), chosen.max(1).tolist()] if chosen.size else []

    found = np.array([row for rows in summarise(extremes, values) for row in rows])
    low, high = found.min(0), found.max(0)
    if (low == high).all():
        raise DataError(f"The image is constant ({low[0]:g}) wherever it is to be classified.")
    return low, high
