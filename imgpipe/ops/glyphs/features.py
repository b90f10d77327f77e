"""Projection profiles of each item of a stack, as a row of features."""

import math
from collections.abc import Sequence
from typing import Literal, get_args

import numpy as np

from imgpipe.compute import Array, namespace
from imgpipe.compute.language import Floats, Numbers, Single, f32
from imgpipe.dialect import bulk

Line = Literal["rows", "columns", "diagonals", "antidiagonals"]
Measure = Literal["sum", "derivative", "edges"]
DIRECTIONS = 8


def profiles(glyphs: Array, lines: Sequence[Line], measures: Sequence[Measure]) -> Array:
    """By measure, and within that by line."""
    xp, (count, height, width) = namespace(glyphs), glyphs.shape
    ends = np.cumsum([0, height, width, *[height + width - 1] * 2]).tolist()
    totals = xp.zeros((count, 1 + ("edges" in measures), ends[-1]), np.float32)
    _project(glyphs, totals)
    parts = []
    for measure in measures:
        for n in map(get_args(Line).index, lines):
            part = totals[:, int(measure == "edges"), ends[n] : ends[n + 1]]
            parts.append(xp.diff(part) if measure == "derivative" else part)
    return xp.concatenate(parts, axis=1)


@bulk
def _project(glyph: Numbers, totals: Floats) -> None:
    """Sums along each line, and if there is room, sums of the changes from one pixel to the next."""
    height, width = glyph.shape
    for y in range(height):
        for x in range(width):
            value, diagonal = f32(glyph[y, x]), height + width + (x - y + height - 1)
            antidiagonal = 2 * (height + width) - 1 + x + y
            for line, down, across in (y, 0, 1), (height + x, 1, 0), (diagonal, 1, 1), (antidiagonal, 1, -1):
                totals[0, line] += value
                if len(totals) > 1 and y + down < height and 0 <= x + across < width:
                    totals[1, line] += abs(_nearest(glyph, y + down, x + across) - value)


def _nearest(glyph: Numbers, y: int, x: int) -> Single:
    return f32(glyph[min(max(y, 0), glyph.shape[0] - 1), min(max(x, 0), glyph.shape[1] - 1)])


@bulk
def directional_profiles(glyph: Numbers, bands: int) -> Floats:
    """The derivative in each direction, summed in overlapping bands of columns and then of rows.

    Each gradient is split between the two directions that it lies between. The result is the fourth root
    of the sums, by row, column and direction, scaled to a length of 1.
    """
    height, width = glyph.shape
    sums = np.zeros((bands + 2, bands + 2, DIRECTIONS), f32)  # with a band beyond each edge
    for y in range(height):
        row = np.zeros((bands + 2, DIRECTIONS), f32)
        for x in range(width):
            rising = _nearest(glyph, y + 1, x + 1) - _nearest(glyph, y - 1, x - 1)
            falling = _nearest(glyph, y + 1, x - 1) - _nearest(glyph, y - 1, x + 1)
            across = 2 * (_nearest(glyph, y, x + 1) - _nearest(glyph, y, x - 1)) + rising - falling
            down = 2 * (_nearest(glyph, y + 1, x) - _nearest(glyph, y - 1, x)) + rising + falling
            slanted = min(abs(across), abs(down))
            diagonal = math.copysign(slanted * math.sqrt(2), down)
            band, share = _band(x, width, bands)
            _add(row, band, share, 0, math.copysign(abs(across) - slanted, across))
            _add(row, band, share, 1, diagonal if (across < 0) == (down < 0) else 0)
            _add(row, band, share, 2, math.copysign(abs(down) - slanted, down))
            _add(row, band, share, 3, 0 if (across < 0) == (down < 0) else diagonal)
        band, share = _band(y, height, bands)
        for column in range(1, bands + 1):
            for direction in range(DIRECTIONS):
                sums[band, column, direction] += (1 - share) * row[column, direction]
                sums[band + 1, column, direction] += share * row[column, direction]

    features, squares = np.empty(bands * bands * DIRECTIONS, f32), f32(0)
    for n in range(len(features)):
        cell = n // DIRECTIONS
        features[n] = math.sqrt(sums[cell // bands + 1, cell % bands + 1, n % DIRECTIONS])
        squares += features[n]
    for n in range(len(features)):
        features[n] = math.sqrt(features[n] / squares) if squares != 0 else 0
    return features


def _band(position: int, length: int, bands: int) -> tuple[int, Single]:
    """The band whose middle lies before the pixel, and the share that goes to the next."""
    band, rest = divmod((2 * position + 1) * bands + length, 2 * length)
    return band, f32(rest) / (2 * length)


def _add(row: Floats, band: int, share: Single, direction: int, derivative: Single) -> None:
    forward, backward = max(derivative, 0), max(-derivative, 0)
    row[band, direction] += (1 - share) * forward
    row[band + 1, direction] += share * forward
    row[band, direction + DIRECTIONS // 2] += (1 - share) * backward
    row[band + 1, direction + DIRECTIONS // 2] += share * backward
