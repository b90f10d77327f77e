"""Bring each glyph to a standard contrast, place, size and slant.

A glyph fills `shape` at the top left of its canvas.
"""

import math

import numpy as np

from imgpipe.compute import Array, namespace
from imgpipe.compute.language import Numbers, Single, f32
from imgpipe.dialect import bulk
from imgpipe.dialect.batches import empty_batch
from imgpipe.ops.glyphs.polarity import has_dark_ink

Shape = tuple[int, int]
_SPAN = 5.5  # of the frame, in standard deviations of the ink
_NOISE_FLOOR = 2.5  # standard deviations of the background
_MOST_TAPS = 32
_FEW_PIXELS = 1 << 22


def normalise(glyphs: Array, size: int, slant: float, dark_ink: bool | None = None) -> Array:
    """Ink from 0 to 255, in squares of that size. `slant` is the share of the lean to take out."""
    xp, shape = namespace(glyphs), glyphs.shape[1:]
    canvases = glyphs.view(np.uint8) if glyphs.dtype == bool else glyphs
    side = 1 << (max(*shape, 32) - 1).bit_length()
    if len(glyphs) * side * side <= _FEW_PIXELS:  # not worth compiling for their own shape
        canvases = xp.pad(canvases, [(0, 0), *((0, side - length) for length in shape)])
    low, high, rim = _levels(canvases, shape)
    is_dark = has_dark_ink(rim) if dark_ink is None else xp.full(len(glyphs), dark_ink)
    paper, ink = xp.where(is_dark, high, low), xp.where(is_dark, low, high)
    # Samples for each pixel along each axis, so that no thin line is missed
    taps = min(max(shape) // (3 * size) + 1, _MOST_TAPS)
    out = empty_batch(glyphs, (size, size), np.uint8)
    _draw(canvases, shape, paper, ink, slant, tuple(f32((n + 0.5) / taps) for n in range(taps)), out)
    return out


def _inside(shape: Shape, glyph: Numbers) -> Shape:
    """The same shape, with bounds that spare every index its check."""
    return min(max(shape[0], 1), glyph.shape[0]), min(max(shape[1], 1), glyph.shape[1])


def _rim_pixel(glyph: Numbers, shape: Shape, n: int) -> Single:
    """By turns on one side and its opposite."""
    (height, width), along, is_far = shape, n // 2, n % 2
    y, x = (is_far * height, along) if along < width else (along - width, is_far * width)
    return f32(glyph[max(min(y, height - 1), 0), min(x, width - 1)])


@bulk
def _levels(glyph: Numbers, shape: Shape) -> tuple[Single, Single, Single]:
    """The extremes, and the rim's mean between them. Values that are not finite do not count."""
    height, width = shape = _inside(shape, glyph)
    low, high = f32(math.inf), f32(-math.inf)
    for y in range(height):
        for x in range(width):
            value = f32(glyph[y, x])
            if math.isfinite(value):
                low, high = min(low, value), max(high, value)
    total, count = f32(0), 0
    for n in range(2 * (height + width)):
        level = (_rim_pixel(glyph, shape, n) - low) / (high - low)
        if math.isfinite(level):
            total, count = total + level, count + 1
    return low, high, total / count


def _ink(value: Single, paper: Single, gain: Single) -> Single:
    share = (f32(value) - paper) * gain
    return share if 0 < share < 2 else 0


def _above_noise(glyph: Numbers, shape: Shape, paper: Single, ink: Single) -> Single:
    """The level that ink starts at, from the rim's pixels that are not ink."""
    total, squares, count, clean = 0.0, 0.0, 0, 0
    for n in range(2 * (shape[0] + shape[1])):
        share = _ink(_rim_pixel(glyph, shape, n), paper, 1 / (ink - paper))
        if share < 0.5:
            total, squares = total + share, squares + share * share
            count, clean = count + 1, clean + (share == 0)
    mean = total / count
    floor = mean + _NOISE_FLOOR * math.sqrt(abs(squares / count - mean * mean))
    return paper if 4 * clean >= 3 * count else paper + min(floor, 0.5) * (ink - paper)


def _moments(glyph: Numbers, shape: Shape, paper: Single, gain: Single) -> tuple[float, ...]:
    """The ink's centre, its variances and its covariance. Only the sums along a row are float32."""
    height, width = shape
    mass, down, across, down2, across2, product = 1e-30, 0.0, 0.0, 0.0, 0.0, 0.0
    for y in range(height):
        line, first, second = 0.0, 0.0, 0.0
        for x in range(width):
            amount, along = _ink(glyph[y, x], paper, gain), x - width // 2
            line, first, second = line + amount, first + amount * along, second + amount * along * along
        mass, across, across2 = mass + float(line), across + float(first), across2 + float(second)
        down, down2, product = down + float(line) * y, down2 + float(line) * y * y, product + float(first) * y
    down, across = down / mass, across / mass
    variance_y, variance_x = max(down2 / mass - down**2, 0), max(across2 / mass - across**2, 0)
    pixel = 1 / 12  # the variance within one
    return down, across + width // 2, variance_y + pixel, variance_x + pixel, product / mass - down * across


@bulk
def _draw(
    glyph: Numbers,
    shape: Shape,
    paper: Single,
    ink: Single,
    slant: float,
    taps: tuple[Single, ...],
    out: Numbers,
) -> None:
    shape = _inside(shape, glyph)
    paper = _above_noise(glyph, shape, paper, ink)
    gain = 1 / (ink - paper)
    centre_y, centre_x, variance_y, variance_x, covariance = _moments(glyph, shape, paper, gain)
    lean = slant * covariance / variance_y
    variance_x = max(variance_x - lean * (2 * covariance - lean * variance_y), 0)
    # The shorter side is stretched half way to a square, so that a stroke does not fill it.
    longer, scale = max(variance_y, variance_x), _SPAN / len(out)
    step_y = f32(scale * math.sqrt(math.sqrt(variance_y * longer)))
    step_x = f32(scale * math.sqrt(math.sqrt(variance_x * longer)))
    middle_y, middle_x, shear = f32(centre_y), f32(centre_x), f32(lean)
    for i in range(len(out)):
        for j in range(len(out)):
            total = 0.0
            for tap_y in taps:
                for tap_x in taps:
                    drop = (i - f32(len(out) / 2) + tap_y) * step_y
                    shift = (j - f32(len(out) / 2) + tap_x) * step_x + shear * drop
                    total += _between(glyph, shape, middle_y + drop, middle_x + shift, paper, gain)
            out[i, j] = min(max(total * (255 / len(taps) ** 2) + 0.5, 0), 255)


def _between(glyph: Numbers, shape: Shape, y: Single, x: Single, paper: Single, gain: Single) -> Single:
    top, bottom, above, below = _either_side(y, shape[0])
    left, right, before, after = _either_side(x, shape[1])
    upper = before * _ink(glyph[top, left], paper, gain) + after * _ink(glyph[top, right], paper, gain)
    lower = before * _ink(glyph[bottom, left], paper, gain) + after * _ink(glyph[bottom, right], paper, gain)
    return above * upper + below * lower


def _either_side(place: Single, length: int) -> tuple[int, int, Single, Single]:
    """Two pixels and their weights, which are 0 for a place far outside."""
    first = min(max(int(place), 0), length - 1)
    second = min(first + 1, length - 1)
    return first, second, max(1 - abs(place - first), 0), max(1 - abs(place - second), 0) * (second > first)
