"""One pass of a symmetric filter along an axis of a C-ordered volume, reflected at its edges as in SciPy."""

import math
from functools import cache
from typing import Any, Literal, cast

import numpy as np

from imgpipe.compute import Array, Kernel, batch_size, constant, helper, kernel, namespace
from imgpipe.compute.language import Numbers, float_from, i64, scratch

# A weighted sum; an extreme, in which NaN does not count; or the least of each value plus its weight.
type Rule = Literal["sum", "min", "max", "envelope"]

MOST_REACH = 1 << 14
_BLOCK_BYTES = 1 << 12  # what a CPU thread filters together


def filtered(volume: Array, axis: int, rule: Rule, weights: np.ndarray, step: int = 1) -> Array:
    """`weights[n]` is for the two voxels n steps away, which can be at most the axis's length."""
    xp, length, pairs = namespace(volume), volume.shape[axis], len(weights) - 1
    if not pairs or length == 1:
        return volume
    if pairs * step > min(length, MOST_REACH):
        raise ValueError(f"A filter cannot reach {pairs * step} voxels along an axis of {length}.")
    outer, inner = math.prod(volume.shape[:axis]), math.prod(volume.shape[axis + 1 :])
    # Pairs are taken two at a time, so the last may come again, and must then add nothing to a sum.
    table = constant(np.array([*weights.tolist(), 0 if rule == "sum" else weights[-1]], volume.dtype), volume)
    block = _BLOCK_BYTES // volume.itemsize if batch_size(volume) > 1 else 1
    out, number = xp.empty_like(volume), cast(Any, volume.dtype.type)
    if inner == 1:
        run, extent = _along_rows(rule, number, block), (1, outer, -(-length // block))
    else:
        run, extent = _across_rows(rule, number, block), (outer, length, -(-inner // block))
    run(extent, length, inner, pairs, step, table, volume, out)
    return out


@helper
def _reflected(at: int, length: int) -> int:
    return -1 - at if at < 0 else 2 * length - 1 - at if at >= length else at


@cache
def _block_filter(rule: Rule, number: Any, block: int) -> Kernel:
    summing, rising, falling = rule == "sum", rule == "max", rule == "min"
    is_float = number is np.float32
    top = 0 if is_float else np.iinfo(number).max
    unbeaten = int(np.float32(-np.inf if rising else np.inf).view(np.int32))

    @helper
    def started(weight: Any, value: Any) -> Any:
        if summing:
            return number(weight * value)
        if is_float:
            return value if value == value else number(float_from(unbeaten))
        return value

    @helper
    def combined(total: Any, weight: Any, before: Any, after: Any) -> Any:
        if summing:
            return number(total + weight * (before + after))
        if rising:
            return max(max(total, before), after)
        if falling:
            return min(min(total, before), after)
        if is_float:
            return min(total, number(min(before, after) + weight))
        return min(total, number(min(min(before, after), number(top - weight)) + weight))

    @helper
    def filter_block(
        size: int,
        centre: int,
        along: int,
        length: int,
        stride: int,
        pairs: int,
        step: int,
        weights: Numbers,
        source: Numbers,
        p: int,
        out: Numbers,
    ) -> None:
        totals = scratch(number, block)
        for k in range(size):
            totals[k] = started(weights[0], source[centre + k])
        meets_an_end = along < pairs * step or along + pairs * step >= length
        for pair in range(1, pairs + 1, 2):
            near = i64(pair) * step
            far = min(i64(pair) + 1, i64(pairs)) * step
            first = centre - near * stride
            second = centre + near * stride
            third = centre - far * stride
            fourth = centre + far * stride
            if meets_an_end:
                first = centre + (_reflected(along - near, length) - along) * stride
                second = centre + (_reflected(along + near, length) - along) * stride
                third = centre + (_reflected(along - far, length) - along) * stride
                fourth = centre + (_reflected(along + far, length) - along) * stride
            for k in range(size):
                total = combined(totals[k], weights[pair], source[first + k], source[second + k])
                totals[k] = combined(total, weights[pair + 1], source[third + k], source[fourth + k])
        for k in range(size):
            out[p + k] = totals[k]

    return filter_block


@cache
def _across_rows(rule: Rule, number: Any, block: int) -> Kernel:
    filter_block = _block_filter(rule, number, block)

    @kernel(grain=1 << 7)
    def across_rows(
        z: int,
        along: int,
        nth: int,
        length: int,
        inner: int,
        pairs: int,
        step: int,
        weights: Numbers,
        source: Numbers,
        out: Numbers,
    ) -> None:
        size = 1
        if block > 1:
            size = min(block, inner - nth * block)
        p = (z * length + along) * inner + nth * block
        filter_block(size, p, along, length, inner, pairs, step, weights, source, p, out)

    return across_rows


@cache
def _along_rows(rule: Rule, number: Any, block: int) -> Kernel:
    filter_block, room = _block_filter(rule, number, block), block + 2 * MOST_REACH

    @kernel(grain=1 << 7)
    def along_rows(
        _: int,
        row: int,
        nth: int,
        length: int,
        inner: int,
        pairs: int,
        step: int,
        weights: Numbers,
        source: Numbers,
        out: Numbers,
    ) -> None:
        x = nth * block
        p = row * length + x
        if block == 1:
            filter_block(1, p, x, length, 1, pairs, step, weights, source, p, out)
        else:
            # With its reflections written out, a block's taps all read in sequence.
            window = scratch(number, room)
            size = min(block, length - x)
            reach = pairs * step
            low = max(reach - x, 0)
            high = min(size + 2 * reach, length + reach - x)
            for k in range(low):
                window[k] = source[p - x + low - 1 - k]
            for k in range(low, high):
                window[k] = source[p - reach + k]
            for k in range(high, size + 2 * reach):
                window[k] = source[p - x + length - 1 + high - k]
            filter_block(size, reach, reach, room, 1, pairs, step, weights, window, p, out)

    return along_rows
