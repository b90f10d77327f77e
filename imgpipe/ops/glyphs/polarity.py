"""Tell ink from background."""

import numpy as np

from imgpipe.compute import Array, namespace

_CLEAR = 0.25  # of the way from the rim's mean to the nearer extreme
_MOSTLY = 0.9


def has_dark_ink(rim_levels: Array) -> Array:
    """From the mean of each glyph's rim, where 0 is its darkest value, 1 its brightest, and NaN no contrast.

    Ink touches the rim of a tight crop, so there the stack decides for all.
    """
    xp = namespace(rim_levels)
    known = rim_levels[~xp.isnan(rim_levels)]
    if not known.size:
        return xp.zeros(len(rim_levels), bool)
    is_clear, by_most = np.abs(rim_levels - 0.5) > 0.5 - _CLEAR, known.mean() > 0.5
    return xp.where(is_clear & (is_clear.sum() >= _MOSTLY * known.size), rim_levels > 0.5, by_most)
