"""The exact Euclidean distance transform."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from imgpipe.chunks import along_lines
from imgpipe.compute import Array, batch_size, helper, kernel, namespace
from imgpipe.compute.language import Flags, Floats, Ints, f32, float_from, i64
from imgpipe.compute.maths import INFINITY_BITS
from imgpipe.ops.grid import Layout, strides_of

_LINES_PER_STACK = 64
_GPU_PART = 16


def distance(mask: Array, spacing: Sequence[float]) -> Array:
    """From each voxel to the nearest one outside the mask, in float32. It is infinite if there is none.

    >>> distance(np.array([0, 1, 1, 1, 0], bool), [2.0]).tolist()
    [0.0, 2.0, 4.0, 2.0, 0.0]
    """
    # Unequal sizes make sums round, and that must not depend on the order in memory.
    layout = Layout(mask, raster=min(spacing) != max(spacing))
    volume, finest = layout.mask(mask), float(min(spacing))
    sizes = layout.per_axis([size / finest for size in spacing], 1.0)
    # The slowest axis goes first, so that a CPU scans many lines at once in vector registers.
    axes = [axis for axis in range(3) if volume.shape[axis] > 1] or [2]
    for axis in axes:
        along = partial(_along, axis, sizes[axis], finest if axis == axes[-1] else None)
        volume = along_lines(along, volume, axis, np.float32)
    return layout.restore(volume)


def _along(axis: int, size: float, unit: float | None, volume: Array) -> Array:
    """From a mask, or squared distances, to those with one more axis. With a unit, to their roots."""
    xp, batch = namespace(volume), batch_size(volume)
    length, stride = volume.shape[axis], strides_of(volume.shape)[axis]
    out = xp.empty(volume.shape, np.float32)
    if volume.dtype == bool:
        _scan(-(-stride // batch), batch, stride, length, size, volume, out)
    else:
        outer, inner = xp.arange(0, volume.size, length * stride), xp.arange(stride)
        starts, batch = (outer[:, None] + inner).ravel(), min(batch, _LINES_PER_STACK)
        # A CPU thread takes many whole lines. A GPU thread takes the runs that begin in part of one.
        part = length if batch > 1 else _GPU_PART
        stacks = xp.empty((-(-starts.size // batch), 2 * length + 2), np.int32)
        shares, line = (batch, starts.size, part, starts), (length, stride, size**2)
        _lower_envelopes((1, len(stacks), -(-length // part)), *shares, *line, volume, stacks, out)
    if unit is not None:
        _take_root(out.size, unit, out)
    return out


@kernel(grain=1)
def _scan(nth: int, batch: int, lines: int, length: int, size: f32, mask: Flags, out: Floats) -> None:
    """The squared distance along each line, by counting forwards and then backwards."""
    first = nth * batch
    last = min(first + batch, lines)
    for p in range(first, last):
        out[p] = float_from(INFINITY_BITS) if mask[p] else f32(0)
    for along in range(1, length):
        for p in range(along * lines + first, along * lines + last):
            further = out[p - lines] + f32(1)
            out[p] = further if mask[p] else f32(0)
    for back in range(1, length):
        along = length - back
        for p in range(along * lines + first, along * lines + last):
            steps = out[p]
            out[p - lines] = min(out[p - lines], steps + f32(1))
            out[p] = (steps * size) * (steps * size)
    for p in range(first, last):
        out[p] = (out[p] * size) * (out[p] * size)


@helper
def _parabola(site: i64, at: int, start: i64, stride: int, weight: f32, squared: Floats) -> f32:
    return squared[start + site * stride] + weight * f32(at - site) * f32(at - site)


@helper
def _is_hidden(
    left: i64, middle: i64, right: int, start: i64, stride: int, weight: f32, squared: Floats
) -> bool:
    """Whether the middle parabola is nowhere the lowest (Maurer et al. 2003)."""
    before = f32(middle - left)
    after = f32(right - middle)
    own = squared[start + middle * stride]
    excess = after * (own - squared[start + left * stride]) + before * (own - squared[start + right * stride])
    return bool(excess > weight * before * after * (before + after))


@helper
def _envelope_of_run(
    first: int,
    base: int,
    start: i64,
    length: int,
    stride: int,
    weight: f32,
    squared: Floats,
    stack: Ints,
    out: Floats,
) -> int:
    """Returns where the run ends. It needs no site beyond the zeros at its two ends."""
    infinity = float_from(INFINITY_BITS)
    top = base - 1
    end = max(first - 1, 0)
    inside = True
    while inside and end < length:
        value = squared[start + end * stride]
        inside = value > f32(0) or end < first
        if value < infinity:
            while top > base and _is_hidden(
                i64(stack[top - 1]), i64(stack[top]), end, start, stride, weight, squared
            ):
                top -= 1
            top += 1
            stack[top] = end
        end += 1
    site = base
    for at in range(first, end):
        least = infinity
        while site <= top:
            height = _parabola(i64(stack[site]), at, start, stride, weight, squared)
            if height > least:
                break
            least = height
            site += 1
        site = max(site - 1, base)
        out[start + at * stride] = least
    return end


@kernel(grain=1)
def _lower_envelopes(
    _: int,
    nth: int,
    nth_part: int,
    batch: int,
    lines: int,
    part: int,
    starts: Ints,
    length: int,
    stride: int,
    weight: f32,
    squared: Floats,
    stacks: Ints,
    out: Floats,
) -> None:
    for line in range(nth * batch, min((nth + 1) * batch, lines)):
        start = starts[line]
        at = nth_part * part
        while at < min((nth_part + 1) * part, length):
            p = start + at * stride
            if squared[p] == f32(0):
                out[p] = f32(0)
                at += 1
            elif at > 0 and squared[p - stride] > f32(0):
                at += 1
            else:
                base = 2 * (nth * (length + 1) + at)
                at = _envelope_of_run(at, base, start, length, stride, weight, squared, stacks, out)


@kernel(grain=1 << 17)
def _take_root(i: int, unit: f32, squared: Floats) -> None:
    squared[i] = np.sqrt(squared[i]) * unit
