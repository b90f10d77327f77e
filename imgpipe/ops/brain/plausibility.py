"""Checks that a brain mask and a tissue split look like a brain's. Each returns its objection, if any."""

import numpy as np

from imgpipe.compute import Array, to_host
from imgpipe.ops.brain.upright import VOXEL_ML, VOXEL_MM
from imgpipe.ops.grid import count, every_nth
from imgpipe.ops.morphology import dilate

BRAIN_ML = (750, 2200)
_LARGEST_GIVEN_ML = 2600  # a user's mask can be generous, or hold a small part or a small animal
_LEAST_ELLIPSOID_FILL = 0.90
_MOST_BRIGHT_SHELL = 0.45
_MOST_CUT_MM2 = 2500  # the brainstem and the tip of the cerebellum often leave the image
_TISSUE_SHARES = {"CSF": (0.0, 0.42), "GM": (0.25, 0.72), "WM": (0.15, 0.62)}
# WM's mean squared distance from the centre, over GM's: 0.7 to 0.9 on T1, from 0.96 up on other contrasts.
_MOST_WHITE_SPREAD = 0.92
_POINTS_PER_AXIS = 40


def mask_problem(brain: Array, bright: Array) -> str | None:
    """For a mask on the working grid. `bright` marks what is as bright as brain tissue."""
    voxels = count(brain)
    low, high = BRAIN_ML
    if not low <= voxels * VOXEL_ML <= high:
        return f"The brain mask holds {voxels * VOXEL_ML:,.0f} mL, but a brain has {low} to {high:,} mL."
    _, moments = _about_centre(every_nth(brain, [2] * 3))
    fill = voxels / 8 / (4 / 3 * np.pi * np.sqrt(np.linalg.det(5 * moments)))
    if fill < _LEAST_ELLIPSOID_FILL:
        return f"The brain mask is not shaped like a brain: it fills only {fill:.0%} of its ellipsoid."
    shell = dilate(brain, 1) & ~brain
    share = count(shell & bright) / max(count(shell), 1)
    if share > _MOST_BRIGHT_SHELL:
        return f"The brain mask does not follow the skull: {share:.0%} of its surface lies in bright tissue."
    return None


def coverage_problem(brain: Array) -> str | None:
    """For a mask on the working grid."""
    mask = to_host(brain)
    faces = (np.moveaxis(mask, axis, 0)[end] for axis in range(3) for end in (0, -1))
    area = max(map(np.count_nonzero, faces)) * VOXEL_MM**2
    if area > _MOST_CUT_MM2:
        return f"The image's edge cuts the brain over {area / 100:.0f} cm², so volumes will be too low."
    return None


def tissue_problem(labels: Array, voxel_ml: float | None) -> str | None:
    """For labels 1 CSF, 2 GM and 3 WM."""
    steps = [max(1, length // _POINTS_PER_AXIS) for length in labels.shape]
    sample = every_nth(labels, steps)
    if np.count_nonzero(sample) < _POINTS_PER_AXIS**2:  # a small mask
        steps, sample = [1], to_host(labels)
    tissues = sample[sample > 0]
    total = len(tissues) * np.prod(steps) * (voxel_ml or 0)
    if total > _LARGEST_GIVEN_ML:
        return f"The mask holds about {round(total, -2):,.0f} mL, which is more than a brain."
    for label, (name, (low, high)) in enumerate(_TISSUE_SHARES.items(), start=1):
        share = np.count_nonzero(tissues == label) / max(len(tissues), 1)
        if not low <= share <= high:
            return f"The tissue split is implausible: {name} is {share:.0%}, not {low:.0%} to {high:.0%}."
    points, moments = _about_centre(sample)
    spread = np.einsum("an,an->n", points, np.einsum("ab,bn->an", np.linalg.pinv(moments), points))
    if spread[tissues == 3].mean() > _MOST_WHITE_SPREAD * spread[tissues == 2].mean():
        return "The tissue split is implausible: what would be WM does not lie inside the GM."
    return None


def _about_centre(region: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The positions of the non-zero voxels about their centroid, and their covariance."""
    points = np.array(np.nonzero(region), float)
    points -= points.mean(1, keepdims=True)
    return points, np.einsum("an,bn->ab", points, points) / points.shape[1]
