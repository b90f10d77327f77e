"""The spatial term: each voxel is pulled towards those neighbours that look like the same tissue.

Neighbours are compared on a lightly blurred guide, in units of the noise, so edges survive and a
clean image is left alone.
"""

from collections.abc import Sequence

import numpy as np

from imgpipe.chunks import Box, Chunk
from imgpipe.compute import Array, helper, kernel, namespace
from imgpipe.compute.language import Constants, Flags, Floats, f32, float_from, scratch
from imgpipe.compute.maths import is_finite
from imgpipe.ops.grid import Padded, Step, is_inner, neighbour_steps, padded_index, strides_of

HALO = 2
_REACH = 1.85  # the neighbourhood's width, relative to the guide's
_SHARPENING = f32(0.5)  # of the detail that the guide lacks; restores thin sulci and gyri


def step_weights(steps: Sequence[Step], spacing: Sequence[float], width: float) -> np.ndarray:
    lengths = np.reshape(steps, (-1, 3)) * np.array(spacing) / width
    return np.exp(-np.minimum((lengths**2).sum(1) / 2, 30))


def estimate_noise(sample: np.ndarray, weights: np.ndarray) -> list[float]:
    """Each channel's standard deviation of noise, from how samples differ from their neighbours' mean."""
    shares = (weights / weights.sum()).astype(np.float32)
    with np.errstate(invalid="ignore"):
        residuals = np.abs(sample[0] - np.einsum("n,n...->...", shares, sample[1:]))
    to_deviation = 1.4826 / np.sqrt(1 + (shares**2).sum())
    usable = [channel[np.isfinite(channel)] for channel in residuals]
    return [float(to_deviation * np.median(channel)) if channel.size else 0.0 for channel in usable]


def smooth(chunk: Chunk, box: Box, noise: Sequence[float], spacing: Sequence[float], width: float) -> Array:
    """The chunk's values, smoothed. All usable voxels lie in `box`."""
    (values,) = chunk.arrays
    xp, local = namespace(values), chunk.local(box)
    smoothed = values.copy()
    grid = Padded([part.stop - part.start for part in local])
    if 0 in grid.inner:
        return smoothed
    steps = [(0, 0, 0), *neighbour_steps(grid.inner, 3)]
    offsets = tuple(map(grid.offset, steps))
    blur, reach = (tuple(step_weights(steps, spacing, w).tolist()) for w in (width, _REACH * width))
    strides = strides_of(values.shape)
    corner = sum(part.start * stride for part, stride in zip(local, strides, strict=True))
    scaled, guide = xp.empty((2, grid.size), np.float32)
    usable = xp.empty(grid.size, bool)
    for channel, out, sigma in zip(values, smoothed, noise, strict=True):
        if sigma > 0:
            _pad(grid.shape, grid.inner, grid.margins, corner, strides, sigma, channel, scaled, usable, guide)
            _blur(grid.span, grid.origin, offsets, blur, scaled, usable, guide)
            place = grid.origin, grid.strides, corner, strides
            _average_alike(grid.inner, *place, offsets, reach, sigma, scaled, guide, out)
    return smoothed


@kernel()
def _pad(
    z: int,
    y: int,
    x: int,
    inner: Constants,
    margins: Constants,
    corner: int,
    strides: Constants,
    sigma: f32,
    values: Floats,
    scaled: Floats,
    usable: Flags,
    guide: Floats,
) -> None:
    infinity = float_from(0x7F800000)
    value = infinity
    if is_inner(z, y, x, inner, margins):
        value = values[corner + (z - margins[0]) * strides[0] + (y - margins[1]) * strides[1] + x - 1] / sigma
    p = padded_index(z, y, x, inner, margins)
    scaled[p] = value if is_finite(value) else f32(0)
    usable[p] = is_finite(value)
    guide[p] = infinity  # unlike every usable voxel, so it gets no weight


@kernel()
def _blur(
    i: int, origin: int, offsets: Constants, weights: Constants, scaled: Floats, usable: Flags, guide: Floats
) -> None:
    p = i + origin
    total = f32(0)
    weight = f32(0)
    for k in range(len(offsets)):
        total += weights[k] * scaled[p + offsets[k]]
        weight += weights[k] * f32(usable[p + offsets[k]])
    guide[p] = total / weight if usable[p] else float_from(0x7F800000)


@helper
def _add_alike(
    first: int, p: int, offsets: Constants, weights: Constants, scaled: Floats, guide: Floats, sums: Floats
) -> None:
    for k in range(min(9, len(offsets))):
        q = p + offsets[first + k]
        unlike = f32(1) + (guide[q] - guide[p]) * (guide[q] - guide[p])
        share = weights[first + k] / (unlike * unlike)
        sums[0] += share * scaled[q]
        sums[1] += share


@kernel()
def _average_alike(
    z: int,
    y: int,
    x: int,
    origin: int,
    padded_strides: Constants,
    corner: int,
    strides: Constants,
    offsets: Constants,
    weights: Constants,
    sigma: f32,
    scaled: Floats,
    guide: Floats,
    out: Floats,
) -> None:
    p = origin + z * padded_strides[0] + y * padded_strides[1] + x
    sums = scratch(f32, 2)
    sums[0] = f32(0)
    sums[1] = f32(0)
    # Nine at a time: LLVM does not unroll a longer loop, and then cannot vectorise across voxels.
    _add_alike(0, p, offsets, weights, scaled, guide, sums)
    if len(offsets) > 9:
        _add_alike(9, p, offsets, weights, scaled, guide, sums)
        _add_alike(18, p, offsets, weights, scaled, guide, sums)
    mean = sums[0] / sums[1]  # NaN where the voxel itself is left out
    detail = min(max(_SHARPENING * (mean - guide[p]), f32(-1)), f32(1))
    out[corner + z * strides[0] + y * strides[1] + x] = (mean + detail) * sigma
