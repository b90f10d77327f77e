"""The brain mask of a T1-weighted head: a watershed between markers in white matter and in the scalp."""

from typing import Any

import numpy as np

from imgpipe.compute import Array, namespace
from imgpipe.errors import DataError, ImplausibleError, warn
from imgpipe.ops.brain.head import Head, find_head, voxels
from imgpipe.ops.brain.plausibility import coverage_problem, mask_problem
from imgpipe.ops.brain.shading import from_true_zero, grey_level, level
from imgpipe.ops.brain.upright import VOXEL_ML, VOXEL_MM, Upright
from imgpipe.ops.components import fill_holes, largest_component
from imgpipe.ops.flooding.watershed import watershed
from imgpipe.ops.grid import Layout, count
from imgpipe.ops.morphology import close, dilate, erode, squared_distance
from imgpipe.ops.resample import resample

# Intensities are levelled so that white matter is 1. Lengths are in mm.
_BRIGHTEST_WHITE = 1.3
_FAT = 1.4
_DEEPEST_BRAIN = 180  # below the crown
_REACH = 20  # of the brain, from its inner marker
_MARGIN = 1.4  # around the tissue, for the dim half of the cortex's outermost voxels
_STRIPPED_EXCESS = 1.3  # a head is always far larger than this, relative to its brain


def brain_mask(image: Any, affine: Any) -> Array:
    """Find the brain in a T1-weighted scan of an adult or a child, with or without its skull.

    Args:
        image: The scan, with three axes.
        affine: Its 4 × 4 matrix from voxel indices to RAS millimetres.

    Raises:
        ImplausibleError: If what was found does not look like a brain. It holds that mask.
    """
    xp = namespace(image)
    image = xp.asarray(image)
    if image.ndim != 3:
        raise DataError(f"A brain mask needs a 3D scan, and the image has shape {image.shape}.")
    grid = Upright(image, np.asarray(affine, float))
    head, levelled, grey = _level_on_core(find_head(grid.shrink(from_true_zero(image))))
    marker = _inner_marker(head, levelled, grey)
    tissue, brain = _flood(head, levelled, grey, marker)
    # With the whole brain to fit to, deep and dim parts can join the marker.
    levelled = level(head.intensity, tissue, degree=2)
    marker |= largest_component(erode(brain, voxels(6)) & _between(levelled, 0.85 * grey, _BRIGHTEST_WHITE))
    _, brain = _flood(head, levelled, grey, marker)

    mask = grid.enlarge(_smooth_depth(brain)) > np.float32(-_MARGIN)
    if problem := mask_problem(brain, levelled > np.float32(0.85 * grey)):
        raise ImplausibleError(problem, rejected=mask)
    if problem := coverage_problem(brain):
        warn(problem)
    return _whole_if_stripped(image, mask)


def _whole_if_stripped(image: Array, mask: Array) -> Array:
    """A stripped scan is blank but for little more than the mask, and then its own outline stands."""
    layout = Layout(image)
    volume = layout.volume(image, "image")
    outline = (volume != volume[0, 0, 0]) & (volume == volume)
    if count(outline) > _STRIPPED_EXCESS * count(layout.mask(mask)):
        return mask
    return layout.restore(fill_holes(outline))


def _between(values: Array, low: float, high: float) -> Array:
    return (values > np.float32(low)) & (values < np.float32(high))


def _core(head: Head, levelled: Array, lowest: float) -> Array:
    """The thick, bright tissue that reaches the middle of the head."""
    bright = head.above(_DEEPEST_BRAIN, _between(levelled, lowest, _BRIGHTEST_WHITE))
    return largest_component(erode(bright, voxels(4)), by_overlap_with=head.ball)


def _level_on_core(head: Head) -> tuple[Head, Array, float]:
    levelled = level(head.intensity, head.ball & head.foreground, degree=1)
    for _ in range(3):
        core = _core(head, levelled, grey_level(levelled, head.ball))
        head = head.anchored_on(core)
        levelled = level(head.intensity, head.above(140, core), degree=2)
    return head, levelled, grey_level(levelled, head.ball)


def _inner_marker(head: Head, levelled: Array, grey: float) -> Array:
    """The largest core that has not yet leaked into the scalp or the neck."""
    forbidden = ~head.above(165, erode(head.solid, voxels(8)))
    marker = _core(head, levelled, 1.1 * grey)
    allowed = count(marker & forbidden) + 1 / VOXEL_ML
    for share in 1.05, 1.0, 0.95, 0.9:
        wider = _core(head, levelled, share * grey)
        if count(wider & forbidden) >= allowed:
            break
        marker = wider
    return marker


def _flood(head: Head, levelled: Array, grey: float, marker: Array) -> tuple[Array, Array]:
    """The brain's tissue, and that tissue with its sulci and ventricles filled."""
    from_marker = squared_distance(fill_holes(close(marker, voxels(10))), voxels(_REACH))
    fat = (levelled > np.float32(_FAT)) & (from_marker > int(voxels(6) ** 2))
    outside = ~head.above(_DEEPEST_BRAIN, from_marker <= int(voxels(_REACH) ** 2)) | fat
    markers = marker.view(np.uint8) + (outside & ~marker).view(np.uint8) * np.uint8(2)
    basin = watershed(levelled, markers, invert=True) == 1

    tissue = basin & (levelled > np.float32(0.7 * grey))
    # Closing comes first, or the erosion that cuts bridges to the scalp would also remove gyri.
    trunk = largest_component(erode(close(tissue, voxels(4)) & basin, voxels(4)))
    tissue = largest_component(dilate(trunk, voxels(4)) & tissue)
    return tissue, fill_holes(close(tissue, voxels(10)))


def _smooth_depth(mask: Array) -> Array:
    """The signed distance from a mask's surface, in mm and positive inside, smoothed by 2 mm."""
    xp, reach = namespace(mask), 4
    inward, outward = (
        xp.sqrt(xp.minimum(squared_distance(mask, reach, to), reach**2).astype(np.float32))
        for to in (False, True)
    )
    depth = (inward - outward) * np.float32(VOXEL_MM)
    return resample(depth, [np.arange(length) for length in mask.shape], [voxels(2)] * 3)
