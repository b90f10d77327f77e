"""Find one bright lesion in a head of any contrast.

Fluid, fat and the eyes can be as bright as a lesion, but they are thin or have a twin on the other side.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from imgpipe.compute import Array, namespace, ndimage, to_host
from imgpipe.errors import ImplausibleError, warn
from imgpipe.ops import distance
from imgpipe.ops.brain.head import find_head, voxels
from imgpipe.ops.brain.upright import VOXEL_ML, VOXEL_MM, Upright
from imgpipe.ops.components import fill_holes, largest_component
from imgpipe.ops.grid import count, image_edge
from imgpipe.ops.histogram import histogram
from imgpipe.ops.labels import connected_components
from imgpipe.ops.morphology import close, dilate, erode
from imgpipe.ops.objects import UNIT_BALL
from imgpipe.ops.separable import gaussian

_LARGEST_BRAIN_ML = 2200
_SCALP_MM = 8
_CRANIUM_MM = 170
_BONE = 0.55  # of the usual tissue
_BRIDGE_MM = 5
_LEVELS = 1.15 * 1.12 ** np.arange(11)  # times the usual tissue
_BAND = 1.4  # parts a lesion from brighter fluid beside it
_OPENINGS_MM = (3, 4.5)  # the wider one parts a lesion from fluid of the same brightness
_LEAST_DEPTH_MM = 5
_LEAST_COMPACT = 0.45
_COMPACT = 0.62
_LIKE_FLUID = 0.2
_DEEPEST_CISTERN_MM = 9
_LEAST_EMBEDDED = 0.7
_LEAST_CONTRAST = 0.15
_MOST_TWINNED = 0.45
_LEAST_SCORE = 7
_CLEAR_SCORE = 12
_MIRROR_SAMPLES = 6000


def head_interior(image: Array, affine: np.ndarray) -> Array:
    """The head without scalp and neck. A stripped scan stays whole."""
    upright = Upright(image, affine)
    head = find_head(upright.shrink(image))
    inside = head.solid
    if count(inside) * VOXEL_ML > _LARGEST_BRAIN_ML:
        inside = head.above(_CRANIUM_MM, erode(inside, voxels(_SCALP_MM)))
        inside[-round(voxels(_SCALP_MM)) :].fill(False)  # for a scalp that the image cuts off
        # Bone is dark in every contrast, so only thin bridges join the brain to the face.
        (usual,) = histogram(head.intensity, head.ball).quantiles(0.5)
        tissue = inside & (head.intensity > np.float32(_BONE * usual))
        brain = largest_component(erode(tissue, voxels(_BRIDGE_MM)), head.ball)
        inside &= dilate(fill_holes(close(brain, voxels(16))), voxels(_BRIDGE_MM + 6))
    return upright.enlarge(largest_component(inside)) > 0.5


def find_lesion(image: Array, mask: Array, affine: np.ndarray) -> Array:
    """The thickest, clearest mass that is not normal anatomy, without its thin parts."""
    upright = Upright(image, affine)
    # The working grid is small, and weighing each candidate takes many tiny steps.
    values, inside = to_host(upright.shrink(image)), to_host(upright.shrink(mask) > 0.5)
    levels = histogram(values, inside)
    if len(levels.levels) < 2:
        raise ImplausibleError("No lesion was found: the mask is empty, or the image is blank in it.")
    black = min(histogram(values).quantiles(0.01)[0], levels.levels[0])
    usual = levels.quantiles(0.5)[0] - black or np.ptp(levels.levels) / 2
    values = (values - np.float32(black)) / np.float32(usual)
    mirror, fluid = _mirror(values, inside), (levels.quantiles(0.97)[0] - black) / usual
    bands = ((values > low) & (values < high) & inside for low in _LEVELS for high in (low * _BAND, np.inf))
    masses = (
        mass
        for band in bands
        for radius in _OPENINGS_MM
        for mass in _masses(band, radius, values, inside, mirror, fluid)
    )
    best = max(masses, key=lambda mass: mass.score, default=None)
    if best is None or best.score < _LEAST_SCORE:
        raise ImplausibleError("No bright mass stands out from the normal anatomy.")
    if best.score < _CLEAR_SCORE:
        warn("The mass found is small or faint, and could be normal anatomy. Look at its picture.")
    core = np.zeros(values.shape, bool)
    core[best.box] = best.shape
    return (upright.enlarge(namespace(image).asarray(core)) > 0.5) & mask


class _Mass(NamedTuple):
    score: float
    box: tuple[slice, ...]
    shape: np.ndarray


def _masses(
    band: np.ndarray, radius: float, values: np.ndarray, inside: np.ndarray, mirror: np.ndarray, fluid: float
) -> Iterator[_Mass]:
    """The thick parts of one band of intensities that could be a lesion."""
    thick = erode(band, voxels(radius))
    if not count(thick):
        return
    labels = connected_components(dilate(thick, voxels(radius)))
    depth = distance.distance(labels > 0, [VOXEL_MM] * 3)
    alike = dilate(erode(band, 1), 1.8)
    on_edge = image_edge(band)
    boxes = ndimage(labels).find_objects(labels)
    for number in np.unique(labels[depth >= _LEAST_DEPTH_MM]).tolist():
        box = tuple(slice(max(part.start - 3, 0), part.stop + 3) for part in boxes[number - 1])
        shape = labels[box] == number
        deepest = float(depth[box][shape].max())
        # 1 for a ball. Ventricles, white matter and fat are sheets and tubes.
        compactness = min(deepest / (VOXEL_MM * (count(shape) / UNIT_BALL[3]) ** (1 / 3)), 1)
        shell = (values[box] * inside[box])[dilate(shape, 2.5) & ~dilate(shape, 1)]
        # Marrow, mucosa and fat border on bone and air, or on the end of the search.
        embedded = np.count_nonzero(shell > _BONE) / max(shell.size, 1) * (1 - 3 * on_edge[box][shape].mean())
        if compactness < _LEAST_COMPACT or embedded < _LEAST_EMBEDDED:
            continue
        own = np.median(values[box][shape])
        contrast = 1 - max(np.median(shell), 1) / own
        points = np.argwhere(shape) + [part.start for part in box]
        opposite = tuple(
            np.rint(points @ mirror[:, :3].T + mirror[:, 3]).clip(0, np.array(band.shape) - 1).astype(int).T
        )
        twinned = alike[opposite]
        # On the midline a lesion is its own mirror image. So is a ventricle, which is as bright as fluid.
        if abs(own / fluid - 1) > _LIKE_FLUID or (compactness > _COMPACT and deepest > _DEEPEST_CISTERN_MM):
            twinned &= labels[opposite] != number
        if contrast > _LEAST_CONTRAST and twinned.mean() < _MOST_TWINNED:
            yield _Mass(deepest**2 * compactness * contrast * (1 - twinned.mean()), box, shape)


def _mirror(values: np.ndarray, inside: np.ndarray) -> np.ndarray:
    """The reflection, between left and right, under which the head is most like itself."""
    from scipy.optimize import minimize

    smooth, points = gaussian(values, [1.5] * 3), np.argwhere(inside)
    points = points[:: -(-len(points) // _MIRROR_SAMPLES)]
    own, centre, radius = smooth[tuple(points.T)], points.mean(0), points.std(0).mean() + 1

    def reflection(plane: np.ndarray) -> np.ndarray:
        normal = np.array([*plane[:2] / radius, 1])
        normal /= np.linalg.norm(normal)
        offset = 2 * (normal @ centre + plane[2]) * normal
        return np.column_stack([np.eye(3) - 2 * np.outer(normal, normal), offset])

    def mismatch(plane: np.ndarray) -> float:
        matrix = reflection(plane)
        mirrored = ndimage(smooth).map_coordinates(smooth, matrix[:, :3] @ points.T + matrix[:, 3:], order=1)
        return float(np.abs(own - mirrored).mean())

    start = np.vstack([np.zeros(3), 2 * np.eye(3)])
    options = {"initial_simplex": start, "xatol": 0.05, "fatol": np.inf}
    return reflection(minimize(mismatch, start[0], method="Nelder-Mead", options=options).x.round(1))
