"""Checks that a brain mask and a tissue split look like a brain's."""

import numpy as np

from imgpipe.compute import Array, to_host
from imgpipe.ops.brain.upright import VOXEL_ML
from imgpipe.ops.grid import count
from imgpipe.ops.morphology import dilate

_VOLUME_ML = (750, 2200)
_LEAST_ELLIPSOID_FILL = 0.90
_MOST_BRIGHT_SHELL = 0.45


def mask_problem(brain: Array, bright: Array) -> str | None:
    """Why a mask on the working grid cannot be a brain, if so. `bright` marks tissue-like intensity."""
    volume = count(brain) * VOXEL_ML
    if not _VOLUME_ML[0] <= volume <= _VOLUME_ML[1]:
        return f"The brain mask holds {volume:,.0f} mL, outside {_VOLUME_ML[0]} to {_VOLUME_ML[1]:,} mL"
    points = np.array(np.nonzero(to_host(brain)[::2, ::2, ::2])) * 2.0
    points -= points.mean(1, keepdims=True)
    moments = np.einsum("an,bn->ab", points, points) / points.shape[1]
    fill = volume / VOXEL_ML / (4 / 3 * np.pi * np.sqrt(np.linalg.det(5 * moments)))
    shell = dilate(brain, 1) & ~brain
    share = count(shell & bright) / max(count(shell), 1)
    print('      fill',round(fill,3),'shell',round(share,3),'vol',volume)
    if fill < _LEAST_ELLIPSOID_FILL:
        return f"The brain mask is not shaped like a brain: it fills {fill:.0%} of its ellipsoid"
    if share > _MOST_BRIGHT_SHELL:
        return f"The brain mask's surface is not dark: {share:.0%} of it runs through bright tissue"
    return None
