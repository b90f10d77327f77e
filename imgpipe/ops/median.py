"""The median filter: by a sorting network for small neighbourhoods, and bit by bit for large ones."""

from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any

import numpy as np

from imgpipe.compute import Array, Kernel, helper, kernel, namespace, ndimage
from imgpipe.compute.kernels import function_from
from imgpipe.compute.language import Constants, Ints, Numbers, scratch
from imgpipe.ops.grid import Layout, as_float32, count_undefined
from imgpipe.ops.windows import LANES, Windows, ellipsoid

_LARGEST_NETWORK = 37  # a larger one takes too long to compile


def median(image: Array, radii: Sequence[float]) -> Array:
    """Over an ellipsoid with these radii in voxels. NaN voxels stay NaN, and count as their surroundings."""
    xp, layout = namespace(image), Layout(image)
    values = as_float32(image) if image.dtype.char in "eg" else image
    if count_undefined(values):
        defined = xp.isfinite(as_float32(values))
        nearest = ndimage(image).distance_transform_edt(~defined, return_distances=False, return_indices=True)
        filled = values[tuple(nearest)] if defined.any() else xp.zeros_like(values)
        return xp.where(defined, median(filled, radii), values.dtype.type("nan"))
    volume = layout.volume(values, "image")
    windows = Windows(volume, ellipsoid(layout.per_axis(radii, 0.0)))
    size = len(windows.offsets)
    if size <= _LARGEST_NETWORK:
        numbers = volume.view(np.uint8) if volume.dtype == bool else volume
        found = _medians(_by_network(size), windows, numbers)
    else:
        ordered = _ordered(volume)
        low = ordered.min().item()
        span = ordered.max().item() - low
        keys = (ordered - ordered.dtype.type(low)).astype(np.min_scalar_type(span))  # any wrapping cancels
        ranks = _medians(_by_bits(keys.dtype.type, windows.block), windows, keys, span.bit_length())
        found = _ordered((ranks.astype(ordered.dtype) + ordered.dtype.type(low)).view(volume.dtype))
    return layout.restore(found.view(volume.dtype))


def _ordered(volume: Array) -> Array:
    """Integers that sort as the values do. Done twice, it gives back their bits."""
    if volume.dtype.kind != "f":
        return volume.view(np.uint8) if volume.dtype == bool else volume
    bits = volume.view(f"i{volume.itemsize}")
    return bits ^ ((bits >> (8 * volume.itemsize - 1)) & np.iinfo(bits.dtype).max)


def _medians(select: Kernel, windows: Windows, volume: Array, bits: int = 0) -> Array:
    out = namespace(volume).empty_like(volume)
    taps = windows.offsets, len(windows.offsets), bits
    run = _median_of_block(select, volume.dtype, windows.block)
    run(windows.extent, volume.shape, windows.strides, *taps, windows.padded(volume), out)
    return out


@cache
def _median_of_block(select: Kernel, dtype: np.dtype, block: int) -> Kernel:
    number = dtype.type

    @kernel(grain=1 << 6)
    def median_of_block(
        z: int,
        y: int,
        nth: int,
        shape: Constants,
        strides: Constants,
        offsets: Ints,
        taps: int,
        bits: int,
        values: Numbers,
        out: Numbers,
    ) -> None:
        x = nth * block
        size = 1
        lanes = 1
        if block > 1:
            size = min(block, shape[2] - x)
            lanes = (size + LANES - 1) & -LANES
        found = scratch(number, block)
        select(z * strides[0] + y * strides[1] + x, lanes, offsets, taps, bits, values, found)
        for k in range(size):
            out[(z * shape[1] + y) * shape[2] + x + k] = found[k]

    return median_of_block


@cache
def _by_network(size: int) -> Kernel:
    """Written out, so that its values stay in registers. Only what leads to the middle is kept."""
    needed, lines = {size // 2}, [f"found[k] = v{size // 2}"]
    for low, high in reversed(list(merge_exchange(size))):
        if {low, high} <= needed:
            lines += [f"v{low} = least", f"v{high} = max(v{low}, v{high})", f"least = min(v{low}, v{high})"]
        elif {low, high} & needed:
            kept, extreme = (low, "min") if low in needed else (high, "max")
            lines.append(f"v{kept} = {extreme}(v{low}, v{high})")
            needed |= {low, high}
    lines += [f"v{n} = values[corner + offsets[{n}] + k]" for n in range(size)]
    head = "def select(corner, lanes, offsets, taps, bits, values, found):\n    for k in range(lanes):"
    return helper(function_from("\n        ".join([head, *reversed(lines)]), {}))


def merge_exchange(size: int) -> Iterator[tuple[int, int]]:
    """The pairs that Batcher's network puts in order."""
    powers = [1 << n for n in reversed(range((size - 1).bit_length()))]
    for bit in powers:
        rounds = [(bit, 0), *((larger - bit, bit) for larger in powers if larger > bit)]
        for gap, chosen in rounds:
            yield from ((low, low + gap) for low in range(size - gap) if low & bit == chosen)


@cache
def _by_bits(number: Any, block: int) -> Kernel:
    """The greatest number that at most half of the values lie below, from its highest bit down."""
    tally = np.promote_types(number, np.uint16).type

    @helper
    def select(
        corner: int, lanes: int, offsets: Ints, taps: int, bits: int, values: Numbers, found: Numbers
    ) -> None:
        below = scratch(tally, block)
        for k in range(lanes):
            found[k] = number(0)
        for done in range(bits):
            bit = number(number(1) << number(bits - 1 - done))
            for k in range(lanes):
                found[k] = number(found[k] | bit)
                below[k] = tally(values[corner + offsets[0] + k] < found[k])
            for tap in range(1, taps, 2):  # their number is odd
                first = corner + offsets[tap]
                second = corner + offsets[tap + 1]
                for k in range(lanes):
                    below[k] += tally(values[first + k] < found[k]) + tally(values[second + k] < found[k])
            for k in range(lanes):
                found[k] = number(found[k] ^ bit) if below[k] > tally(taps >> 1) else found[k]

    return select
