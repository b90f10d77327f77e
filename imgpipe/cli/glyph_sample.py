"""Where some tests take the sample of glyphs from."""

from imgpipe.samples import glyphs as glyph_sample

__all__ = ["glyph_sample"]
