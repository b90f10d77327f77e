"""The length of the gradient, by central differences that are one-sided at the edges."""

from collections.abc import Sequence

import numpy as np

from imgpipe.compute import Array, helper, kernel, namespace
from imgpipe.compute.language import Constants, Floats, f32
from imgpipe.ops.grid import Layout, strides_of


def steepness(values: Array, spacing: Sequence[float]) -> Array:
    """Of float32 values, for each unit of `spacing`."""
    layout = Layout(values)
    volume = layout.volume(values, "image")
    out, scales = namespace(volume).empty_like(volume), layout.per_axis([1 / size for size in spacing], 1.0)
    _steepness(volume.shape, volume.shape, strides_of(volume.shape), scales, volume, out)
    return layout.restore(out)


@helper
def _squared_slope(p: int, along: int, length: int, stride: int, scale: f32, values: Floats) -> f32:
    before = values[p - stride] if along > 0 else values[p]
    after = values[p + stride] if along + 1 < length else values[p]
    slope = (after - before) * (scale * f32(0.5) if along > 0 and along + 1 < length else scale)
    return slope * slope if length > 1 else f32(0)


@kernel(grain=1 << 16)
def _steepness(
    z: int,
    y: int,
    x: int,
    shape: Constants,
    strides: Constants,
    scales: Constants,
    values: Floats,
    out: Floats,
) -> None:
    p = z * strides[0] + y * strides[1] + x
    first = _squared_slope(p, z, shape[0], strides[0], scales[0], values)
    second = _squared_slope(p, y, shape[1], strides[1], scales[1], values)
    third = _squared_slope(p, x, shape[2], 1, scales[2], values)
    # In every order, so that rounding does not depend on the order of the axes in memory.
    out[p] = np.sqrt(max(max(first + second + third, first + third + second), second + third + first))
