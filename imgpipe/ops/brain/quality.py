"""How good a scan is, judged from its tissue classes."""

import numpy as np

from imgpipe.compute import Array
from imgpipe.errors import DataError
from imgpipe.ops.grid import every_nth

_POINTS_PER_AXIS = 50


def scan_quality(scan: Array, corrected: Array, labels: Array) -> tuple[float | None, float]:
    """Contrast to noise, which is None without noise, and the bias range. Labels 2 and 3 are GM and WM."""
    coarse = [max(1, length // _POINTS_PER_AXIS) for length in labels.shape]
    for steps in coarse, [1] * labels.ndim:  # a small mask needs every voxel
        tissues = every_nth(labels, steps)
        if min(np.count_nonzero(tissues == label) for label in (2, 3)) >= _POINTS_PER_AXIS**2 // 10:
            break
    inside = (tissues == 2) | (tissues == 3)
    raw, flat = (every_nth(each, steps)[inside].astype(float) for each in (scan, corrected))
    usable = np.isfinite(raw) & np.isfinite(flat) & (flat != 0)
    grey, white = (flat[usable & (tissues[inside] == label)] for label in (2, 3))
    if not (grey.size and white.size):
        raise DataError("GM or WM is empty. Quality needs both, labelled 2 and 3.")
    noise = np.sqrt((grey.var() + white.var()) / 2)
    low, median, high = np.percentile(raw[usable] / flat[usable], [1, 50, 99])
    contrast = float(abs(white.mean() - grey.mean()) / noise) if noise else None
    return contrast, float((high - low) / abs(median or 1))
