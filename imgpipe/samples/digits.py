"""Digits of Pillow's own font, bent, thickened and speckled at random."""

import numpy as np
from PIL import Image as Picture
from PIL import ImageDraw

from imgpipe.values import Image
from imgpipe.values.stacks import stack_of

_SIDE, _DRAWN = 32, 64
_BEND = 11  # how far a corner moves, in drawn pixels


def glyphs(count: int = 1000, seed: int = 0) -> Image:
    """A stack of generated digits, in dark ink on grey paper, with their labels."""
    generator = np.random.default_rng(seed)
    labels, weights = generator.integers(10, size=count), generator.integers(3, size=count)
    clean = {(digit, weight): _drawn(str(digit), weight) for digit in range(10) for weight in range(3)}
    corners = _DRAWN * np.array([0, 0, 0, 1, 1, 1, 1, 0]) + generator.normal(0, _BEND, (count, 8))
    bent = [
        clean[digit, weight].transform((_DRAWN, _DRAWN), Picture.Transform.QUAD, quad).reduce(_DRAWN // _SIDE)
        for digit, weight, quad in zip(labels.tolist(), weights.tolist(), corners.tolist(), strict=True)
    ]
    ink = np.array(bent) * generator.uniform(0.25, 0.8, (count, 1, 1))
    return stack_of((220 - ink + generator.normal(0, 10, ink.shape)).clip(0, 255).astype(np.uint8), labels)


def _drawn(text: str, weight: int) -> Picture.Image:
    picture = Picture.new("L", (_DRAWN, _DRAWN))
    middle = _DRAWN // 2, _DRAWN // 2
    ImageDraw.Draw(picture).text(middle, text, 255, anchor="mm", stroke_width=weight, font_size=48)
    return picture
