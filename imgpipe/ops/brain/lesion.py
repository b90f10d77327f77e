"""Find one bright lesion in a head of any contrast."""

import numpy as np

from imgpipe.compute import Array, namespace, to_host
from imgpipe.errors import ImplausibleError, warn
from imgpipe.ops.brain.head import find_head, voxels
from imgpipe.ops.brain.masses import BONE, Search
from imgpipe.ops.brain.plausibility import BRAIN_ML
from imgpipe.ops.brain.upright import VOXEL_ML, Upright
from imgpipe.ops.components import fill_holes, largest_component
from imgpipe.ops.grid import count
from imgpipe.ops.histogram import histogram
from imgpipe.ops.morphology import close, dilate, erode

_SCALP_MM = 8
_CRANIUM_MM = 170
_BRIDGE_MM = 5
_LEAST_SCORE = 7
_CLEAR_SCORE = 12


def head_interior(image: Array, affine: np.ndarray) -> Array:
    """The head without scalp and neck. A stripped scan stays whole."""
    upright = Upright(image, affine)
    head = find_head(upright.shrink(image))
    inside = head.solid
    if count(inside) * VOXEL_ML > max(BRAIN_ML):
        inside = head.above(_CRANIUM_MM, erode(inside, voxels(_SCALP_MM)))
        inside[-round(voxels(_SCALP_MM)) :].fill(False)  # for a scalp that the image cuts off
        # Bone is dark in every contrast, so only thin bridges join the brain to the face.
        (usual,) = histogram(head.intensity, head.ball).quantiles(0.5)
        tissue = inside & (head.intensity > np.float32(BONE * usual))
        brain = largest_component(erode(tissue, voxels(_BRIDGE_MM)), head.ball)
        inside &= dilate(fill_holes(close(brain, voxels(16))), voxels(_BRIDGE_MM + 6))
    return upright.enlarge(largest_component(inside)) > 0.5


def find_lesion(image: Array, mask: Array, affine: np.ndarray) -> Array:
    """The thickest, clearest mass that is not normal anatomy, without its thin parts."""
    upright = Upright(image, affine)
    values, inside = to_host(upright.shrink(image)), to_host(upright.shrink(mask) > 0.5)
    levels = histogram(values, inside)
    if len(levels.levels) < 2:
        raise ImplausibleError("No lesion was found: the mask is empty, or the image is blank in it.")
    black = min(histogram(values).quantiles(0.01)[0], levels.levels[0])
    usual = levels.quantiles(0.5)[0] - black or np.ptp(levels.levels) / 2
    search = Search((values - np.float32(black)) / np.float32(usual), inside)
    best = max(search.masses(), key=lambda mass: mass.score, default=None)
    if best is None or best.score < _LEAST_SCORE:
        raise ImplausibleError("No bright mass stands out from the normal anatomy.")
    if best.score < _CLEAR_SCORE:
        warn("The mass found is small or faint, and could be normal anatomy. Look at its picture.")
    core = np.zeros(values.shape, bool)
    core[best.box] = best.shape
    return (upright.enlarge(namespace(image).asarray(core)) > 0.5) & mask
