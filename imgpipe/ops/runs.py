"""A C-ordered mask as bits, whose runs along rows are joined into connected components."""

import math

import numpy as np

from imgpipe.compute import Array, helper, kernel, namespace
from imgpipe.compute.language import (
    Constants,
    Flags,
    Ints,
    Numbers,
    atomic_add,
    count_ones,
    i32,
    i64,
    nonzero_bits,
    u32,
)
from imgpipe.ops.union_find import root_of, unite

WORD = 32
_FULL = (1 << WORD) - 1
# The earlier rows that a row can touch, by their steps along z and y, nearest first.
_EARLIER = (0, -1), (-1, 0), (-1, -1), (-1, 1)


def stretches(volume: Array) -> tuple[int, int, int]:
    """The extent of a kernel whose items are a word's length of a row."""
    return volume.shape[0], volume.shape[1], -(-volume.shape[2] // WORD)


class Runs:
    """They are numbered from 1 in raster order, and `roots` has the first run of each one's component.

    With `inverse`, they are the runs of the background.
    """

    def __init__(self, mask: Array, connectivity: int = 1, inverse: bool = False) -> None:
        xp, self._image_shape = namespace(mask), mask.shape
        self._shape = depth, height, width = (1, 1, 1, *(n for n in mask.shape if n > 1))[-3:]
        # Each row ends in a blank bit and each plane in a blank row, so that neighbours need no checks.
        row = width // WORD + 1
        plane = (height + 1) * row
        moves = [(z, y) for z, y in _EARLIER if abs(z) + abs(y) <= connectivity and (depth > 1 or not z)]
        origin = 1 + row + plane * (depth > 1)
        self._extent, self._places = (depth, height, -(-width // WORD)), (origin, plane, row)
        self._size = origin + depth * plane + 1
        self._words = words = self._packed(mask, inverse)
        counts = xp.zeros(self._size, np.int32)
        _count_starts(self._size - 1, words, counts)
        self._totals = counts.cumsum(dtype=np.int32)
        parent = xp.arange(int(self._totals[-1]) + 1, dtype=np.int32)
        offsets = tuple(z * plane + y * row for z, y in _EARLIER)
        slanted = sum(abs(z) + abs(y) < connectivity for z, y in moves)
        _join(depth * plane, origin, offsets, len(moves), slanted, words, self._totals, parent)
        self.roots = xp.empty_like(parent)
        _find_roots(parent.size, parent, self.roots)

    def weights(self, counted: Array | None = None) -> Array:
        """At each root, its component's voxels, or those of them in another mask."""
        weights = namespace(self.roots).zeros_like(self.roots)
        chosen = self._words.copy() if counted is None else self._packed(counted, inverse=False)
        _weigh(self._size - 1, self._words, chosen, self._totals, self.roots, weights)
        return weights

    def painted(self, values: Array, over: Array | None = None) -> Array:
        """An image with a value for each run, where that is not 0, on a blank one or a copy of `over`."""
        out = namespace(values).zeros(self._image_shape, values.dtype) if over is None else over.copy()
        _paint(self._extent, self._shape, self._places, self._words, self._totals, values, out)
        return out

    def numbered(self) -> tuple[Array, int]:
        """Labels by each component's first voxel, and how many there are."""
        xp = namespace(self.roots)
        numbers = (self.roots == xp.arange(self.roots.size, dtype=np.int32)).cumsum(dtype=np.int32) - 1
        return self.painted(numbers.take(self.roots)), int(numbers[-1])

    def _packed(self, mask: Array, inverse: bool) -> Array:
        if mask.size != math.prod(self._shape):
            raise ValueError(f"A mask of shape {mask.shape} does not fit {self._image_shape}.")
        words = namespace(mask).zeros(self._size, np.uint32)
        _pack(self._extent, self._shape, self._places, inverse, mask, words)
        return words


@helper
def lowest_bit(bits: i64) -> i64:
    return i64(count_ones(bits ^ (bits - 1)) - 1)


@helper
def word_of(z: int, y: int, nth: int, shape: Constants, inverse: int, mask: Flags) -> i64:
    """The bits of the nth stretch of a row, or of its inverse."""
    p = (z * shape[1] + y) * shape[2] + nth * WORD
    size = min(shape[2] - nth * WORD, WORD)
    bits = i64(0)
    if p + WORD <= shape[0] * shape[1] * shape[2]:  # a row's last word may read on into the next row
        bits = nonzero_bits(mask, p)
    else:
        for k in range(size):
            bits |= i64(mask[p + k] != 0) << k
    return (bits ^ -inverse) & ((i64(1) << size) - 1)


@helper
def _starts(w: i64, words: Ints) -> i64:
    bits = i64(words[w])
    return bits & ~((bits << 1) | (i64(words[w - 1]) >> (WORD - 1)))


@helper
def _run_at(bit: i64, words: Ints, totals: Ints) -> i64:
    w = bit >> 5
    return i64(totals[w]) - count_ones(_starts(w, words) >> ((bit & (WORD - 1)) + 1))


@helper
def _with_both_neighbours(w: i64, words: Ints) -> i64:
    """The word's bits, moved up by one to make room for the bit before it."""
    return (i64(words[w - 1]) >> (WORD - 1)) | (i64(words[w]) << 1) | ((i64(words[w + 1]) & 1) << (WORD + 1))


@kernel(grain=1 << 12)
def _pack(
    z: int, y: int, x: int, shape: Constants, places: Constants, inverse: int, mask: Flags, words: Ints
) -> None:
    words[places[0] + z * places[1] + y * places[2] + x] = u32(word_of(z, y, x, shape, inverse, mask))


@kernel(grain=1 << 16)
def _count_starts(i: int, words: Ints, counts: Ints) -> None:
    counts[i + 1] = count_ones(_starts(i64(i + 1), words))


@kernel(grain=1 << 12)
def _join(
    i: int, origin: int, offsets: Constants, rows: int, slanted: int, words: Ints, totals: Ints, parent: Ints
) -> None:
    w = i64(origin + i)
    if words[w] == 0:
        return
    own = _with_both_neighbours(w, words)
    for row in range(rows):
        other = _with_both_neighbours(w + offsets[row], words)
        for move in range(-1 if row < slanted else 0, 2 if row < slanted else 1):
            # Two runs need joining only where their overlap begins, or at a corner if they have none.
            contacts = own & other & ~((own & other) << 1)
            if move != 0:
                contacts = own & ~other & (((other & ~own) << 1) >> (1 + move))
            contacts = (contacts >> 1) & _FULL
            while contacts != 0:
                bit = w * WORD + lowest_bit(contacts)
                beside = bit + offsets[row] * WORD + move
                unite(_run_at(bit, words, totals), _run_at(beside, words, totals), parent)
                contacts &= contacts - 1


@kernel()
def _find_roots(run: int, parent: Ints, roots: Ints) -> None:
    roots[run] = root_of(i64(run), parent)


@kernel(grain=1 << 12)
def _weigh(i: int, words: Ints, counted: Ints, totals: Ints, roots: Ints, weights: Ints) -> None:
    bits = i64(words[i + 1])
    while bits & i64(counted[i + 1]) != 0:
        rest = bits & (bits + (bits & -bits))
        weight = count_ones((bits ^ rest) & i64(counted[i + 1]))
        if weight != 0:
            run = _run_at((i + 1) * WORD + lowest_bit(bits), words, totals)
            atomic_add(weights, roots[run], i32(weight))
        bits = rest


@kernel(grain=1 << 12)
def _paint(
    z: int,
    y: int,
    x: int,
    shape: Constants,
    places: Constants,
    words: Ints,
    totals: Ints,
    values: Numbers,
    out: Numbers,
) -> None:
    w = i64(places[0] + z * places[1] + y * places[2] + x)
    p = (z * shape[1] + y) * shape[2] + x * WORD
    bits = i64(words[w])
    if bits == 0:
        return
    run = _run_at(w * WORD + lowest_bit(bits), words, totals)
    while bits != 0:
        past = bits + (bits & -bits)
        if values[run] != 0:
            for k in range(lowest_bit(bits), lowest_bit(past)):
                out[p + k] = values[run]
        bits &= past
        run += 1
