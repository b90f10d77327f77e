"""Checks that a brain mask and a tissue split look like a brain's. Each returns its objection, if any."""

import numpy as np

from imgpipe.compute import Array, to_host
from imgpipe.ops.brain.upright import VOXEL_ML
from imgpipe.ops.counting import label_counts
from imgpipe.ops.grid import Layout, count
from imgpipe.ops.morphology import dilate, erode

_VOLUME_ML = (750, 2200)
_LEAST_ELLIPSOID_FILL = 0.90
_MOST_BRIGHT_SHELL = 0.45
_TISSUE_SHARES = {"CSF": (0.0, 0.42), "GM": (0.25, 0.72), "WM": (0.2, 0.62)}
_MOST_SURFACE_WHITE = 0.6  # relative to its share of the whole


def mask_problem(brain: Array, bright: Array) -> str | None:
    """For a mask on the working grid. `bright` marks what is as bright as brain tissue."""
    voxels = count(brain)
    low, high = _VOLUME_ML
    if not low <= voxels * VOXEL_ML <= high:
        return f"The brain mask holds {voxels * VOXEL_ML:,.0f} mL, but a brain has {low} to {high:,} mL."
    points = np.array(np.nonzero(to_host(brain)[::2, ::2, ::2])) * 2.0
    points -= points.mean(1, keepdims=True)
    moments = np.einsum("an,bn->ab", points, points) / points.shape[1]
    fill = voxels / (4 / 3 * np.pi * np.sqrt(np.linalg.det(5 * moments)))
    if fill < _LEAST_ELLIPSOID_FILL:
        return f"The brain mask is not shaped like a brain: it fills only {fill:.0%} of its ellipsoid."
    shell = dilate(brain, 1) & ~brain
    share = count(shell & bright) / max(count(shell), 1)
    if share > _MOST_BRIGHT_SHELL:
        return f"The brain mask does not follow the skull: {share:.0%} of its surface runs through bright tissue."
    return None


def tissue_problem(labels: Array) -> str | None:
    """For labels 1 CSF, 2 GM and 3 WM."""
    volume = Layout(labels).volume(labels, "labels")
    counts = label_counts(volume)
    shares = [counts.get(label, 0) / max(sum(counts.values()), 1) for label in (1, 2, 3)]
    inside = volume > 0
    surface = inside & ~erode(inside, 1)
    white_outside = count(surface & (volume == 3)) / max(count(surface), 1)
    if DEBUG: print('     ',np.round(shares,3),round(white_outside/shares[2],3))
    for (name, (low, high)), share in zip(_TISSUE_SHARES.items(), shares, strict=True):
        if not low <= share <= high:
            return f"The tissue split is implausible: {name} is {share:.0%} of the brain, not {low:.0%} to {high:.0%}."
    if white_outside > _MOST_SURFACE_WHITE * shares[2]:
        return f"The tissue split is implausible: WM makes up {white_outside:.0%} of the brain's surface."
    return None
DEBUG=False
