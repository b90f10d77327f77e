"""Bring each glyph to a standard contrast, place, size and slant."""

import math

import numpy as np

from imgpipe.compute import Array, namespace
from imgpipe.compute.language import Floats, Numbers, Single, f32
from imgpipe.dialect import bulk
from imgpipe.dialect.batches import empty_batch
from imgpipe.ops.glyphs.polarity import has_dark_ink

_SPAN = 5.5  # of the frame, in standard deviations of the ink
_NOISE_FLOOR = 2.5  # standard deviations of the background


def normalise(glyphs: Array, size: int, slant: float, dark_ink: bool | None = None) -> Array:
    """Ink from 0 to 1, in squares of that size. `slant` is the share of the lean to take out."""
    xp = namespace(glyphs)
    glyphs = glyphs.view(np.uint8) if glyphs.dtype == bool else glyphs
    low, high, rim = _levels(glyphs)
    is_dark = has_dark_ink(rim) if dark_ink is None else xp.full(len(glyphs), dark_ink)
    out = empty_batch(glyphs, (size, size), np.float32)
    _draw(glyphs, xp.where(is_dark, high, low), xp.where(is_dark, low, high), f32(slant), out)
    return out


def _rim_pixel(glyph: Numbers, n: int) -> Single:
    height, width = glyph.shape
    if n < 2 * width:
        return f32(glyph[n // width * (height - 1), n % width])
    return f32(glyph[n % height, (n - 2 * width) // height % 2 * (width - 1)])


@bulk
def _levels(glyph: Numbers) -> tuple[Single, Single, Single]:
    """The extremes, and the rim's mean between them. Values that are not finite do not count."""
    low, high = f32(math.inf), f32(-math.inf)
    for row in glyph:
        for value in row:
            if math.isfinite(value):
                low, high = min(low, f32(value)), max(high, f32(value))
    total, count = f32(0), 0
    for n in range(2 * (glyph.shape[0] + glyph.shape[1])):
        level = (_rim_pixel(glyph, n) - low) / (high - low)
        if math.isfinite(level):
            total, count = total + level, count + 1
    return low, high, total / count


def _ink(value: Single, paper: Single, gain: Single) -> Single:
    share = (f32(value) - paper) * gain
    return share if 0 < share < 2 else f32(0)


def _above_noise(glyph: Numbers, paper: Single, ink: Single) -> Single:
    """The level that ink starts at, from the rim's pixels that are not ink."""
    total, squares, count, clean = f32(0), f32(0), 0, 0
    for n in range(2 * (glyph.shape[0] + glyph.shape[1])):
        share = _ink(_rim_pixel(glyph, n), paper, 1 / (ink - paper))
        if share < 0.5:
            total, squares = total + share, squares + share * share
            count, clean = count + 1, clean + (share == 0)
    mean = total / count
    floor = mean + _NOISE_FLOOR * math.sqrt(abs(squares / count - mean * mean))
    return paper if 4 * clean >= 3 * count else paper + min(floor, 0.5) * (ink - paper)


@bulk
def _draw(glyph: Numbers, paper: Single, ink: Single, slant: Single, out: Floats) -> None:
    height, width = glyph.shape
    paper = _above_noise(glyph, paper, ink)
    gain = 1 / (ink - paper)

    mass, down, across, down2, across2, product = 1e-30, 0.0, 0.0, 0.0, 0.0, 0.0
    for y in range(height):
        line, first, second = f32(0), f32(0), f32(0)
        for x in range(width):
            amount, along = _ink(glyph[y, x], paper, gain), f32(x - width // 2)
            line, first, second = line + amount, first + amount * along, second + amount * along * along
        mass, across, across2 = mass + float(line), across + float(first), across2 + float(second)
        down, down2, product = down + float(line) * y, down2 + float(line) * y * y, product + float(first) * y
    centre_y, centre_x = down / mass, across / mass
    variance_y = max(down2 / mass - centre_y**2, 0) + 1 / 12  # a pixel has a width of its own
    covariance = product / mass - centre_y * centre_x
    lean = float(slant) * covariance / variance_y
    variance_x = max(across2 / mass - centre_x**2 - lean * (2 * covariance - lean * variance_y), 0) + 1 / 12
    # The shorter side is stretched half way to a square, so that a stroke does not fill it.
    longer, scale = max(variance_y, variance_x), _SPAN / len(out)
    step_y = f32(scale * math.sqrt(math.sqrt(variance_y * longer)))
    step_x = f32(scale * math.sqrt(math.sqrt(variance_x * longer)))

    taps = max(height, width) // (3 * len(out)) + 1  # along each axis, so that no thin line is missed
    middle_y, middle_x, shear = f32(centre_y), f32(centre_x + width // 2), f32(lean)
    for i in range(len(out)):
        for j in range(len(out)):
            total = f32(0)
            for tap in range(taps * taps):
                drop = (i - len(out) / 2 + (tap // taps + 0.5) / taps) * step_y
                shift = (j - len(out) / 2 + (tap % taps + 0.5) / taps) * step_x + shear * drop
                total += _between(glyph, middle_y + drop, middle_x + shift, paper, gain)
            out[i, j] = total / (taps * taps)


def _between(glyph: Numbers, y: Single, x: Single, paper: Single, gain: Single) -> Single:
    top, bottom, above, below = _either_side(y, glyph.shape[0])
    left, right, before, after = _either_side(x, glyph.shape[1])
    upper = before * _ink(glyph[top, left], paper, gain) + after * _ink(glyph[top, right], paper, gain)
    lower = before * _ink(glyph[bottom, left], paper, gain) + after * _ink(glyph[bottom, right], paper, gain)
    return above * upper + below * lower


def _either_side(place: Single, length: int) -> tuple[int, int, Single, Single]:
    """Two pixels and their weights, which are 0 for a place far outside."""
    first = min(max(int(place), 0), length - 1)
    second = min(first + 1, length - 1)
    return first, second, max(1 - abs(place - first), 0), max(1 - abs(place - second), 0) * (second > first)
