"""Glyphs of many sizes as one stack."""

from collections.abc import Iterator, Sequence

import numpy as np

from imgpipe.io.common import checked_size
from imgpipe.ops.glyphs.polarity import has_dark_ink

_SIDE_STEP = 16  # each shape has its own machine code, so there should be few
_LEAST_CLEAN = 0.75  # the share of a rim's background that is of one value, if it has no noise


def padded(glyphs: Sequence[np.ndarray], paper: int | None = None) -> np.ndarray:
    """Each in the middle of that value, or else of its own background. All are uint8."""
    largest = np.max([glyph.shape for glyph in glyphs], axis=0) + 2
    shape = len(glyphs), *(-(-largest // _SIDE_STEP) * _SIDE_STEP).tolist()
    checked_size(shape, 1)
    stack = np.full(shape, paper or 0, np.uint8)
    for canvas, background in zip(stack, _backgrounds(glyphs) if paper is None else (), strict=False):
        canvas[:] = np.resize(background, canvas.shape) if np.ndim(background) else background
    for canvas, glyph in zip(stack, glyphs, strict=True):
        height, width = glyph.shape
        top, left = (shape[1] - height) // 2, (shape[2] - width) // 2
        canvas[top : top + height, left : left + width] = glyph
    return stack


def _backgrounds(glyphs: Sequence[np.ndarray]) -> Iterator[float | np.ndarray]:
    """One value, or the rim's own noise to repeat."""
    rims = [np.concatenate([glyph[0], glyph[-1], glyph[:, 0], glyph[:, -1]], dtype=float) for glyph in glyphs]
    lows, highs = np.array([(glyph.min(), glyph.max()) for glyph in glyphs], float).T
    is_dark = has_dark_ink(([rim.sum() / len(rim) for rim in rims] - lows) / (highs - lows))
    for rim, low, high, dark in zip(rims, lows.tolist(), highs.tolist(), is_dark.tolist(), strict=True):
        paper = 255 * dark if low == high else high if dark else low
        background = rim[np.abs(rim - paper) < (high - low) / 2]
        is_clean = np.count_nonzero(background == paper) >= _LEAST_CLEAN * len(background)
        yield paper if is_clean or len(background) < len(rim) / 2 else background
