"""Bright masses on the working grid, scored by how much they look like a lesion.

Fluid, fat and the eyes can be as bright as one, but they are thin, border on bone, or have a twin on the
other side. This runs on the host: the grid is small, and each mass takes many tiny steps.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from imgpipe.chunks import Box
from imgpipe.compute import ndimage
from imgpipe.ops.brain.head import voxels
from imgpipe.ops.brain.symmetry import best_mirror
from imgpipe.ops.brain.upright import VOXEL_MM
from imgpipe.ops.components import fill_holes, largest_component
from imgpipe.ops.distance import distance
from imgpipe.ops.grid import count, image_edge, widened
from imgpipe.ops.labels import connected_components
from imgpipe.ops.morphology import dilate, erode
from imgpipe.ops.objects import UNIT_BALL

BONE = 0.55  # like all levels here, a multiple of the usual tissue's
_LEVELS = 1.15 * 1.12 ** np.arange(11)
_BAND = 1.4  # parts a lesion from brighter fluid beside it
_OPENINGS_MM = (3, 4.5)
_LEAST_DEPTH_MM = 5
_DEEPEST_CISTERN_MM = 9
_LEAST_COMPACT, _COMPACT = 0.45, 0.62  # 1 for a ball
_LEAST_EMBEDDED = 0.7
_LEAST_CONTRAST = 0.15
_MOST_TWINNED, _SYMMETRIC = 0.45, 0.75
_ALIKE = 0.2


class Mass(NamedTuple):
    score: float
    box: Box
    shape: np.ndarray


class Search:
    def __init__(self, values: np.ndarray, inside: np.ndarray) -> None:
        self._values, self._inside, self._edge = values, inside, image_edge(inside)
        self._mirror, self._fluid = best_mirror(values, inside), np.quantile(values[inside], 0.97)

    def masses(self) -> Iterator[Mass]:
        for low in _LEVELS:
            for high in low * _BAND, np.inf:
                yield from self._in_band((self._values > low) & (self._values < high) & self._inside)

    def _in_band(self, band: np.ndarray) -> Iterator[Mass]:
        cores = {radius: core for radius in _OPENINGS_MM if count(core := erode(band, voxels(radius)))}
        if cores:
            alike = dilate(erode(band, 1), 1.8)
            for radius, thick in cores.items():
                yield from self._thick_parts(thick, radius, alike)

    def _thick_parts(self, thick: np.ndarray, radius: float, alike: np.ndarray) -> Iterator[Mass]:
        labels = connected_components(fill_holes(dilate(thick, voxels(radius))))
        depth = distance(labels > 0, [VOXEL_MM] * 3)
        boxes = ndimage(labels).find_objects(labels)
        for number in np.unique(labels[depth >= _LEAST_DEPTH_MM]).tolist():
            box = widened(boxes[number - 1], [3] * 3)
            shape = labels[box] == number
            opposite = self._opposite(shape, box)
            if mass := self._scored(
                box, depth[box] * shape, alike[opposite], labels[opposite] == number, radius
            ):
                yield mass

    def _opposite(self, shape: np.ndarray, box: Box) -> tuple[np.ndarray, ...]:
        points = np.argwhere(shape) + [part.start for part in box]
        mirrored = np.rint(points @ self._mirror[:, :3].T + self._mirror[:, 3]).astype(int)
        return tuple(mirrored.clip(0, np.array(self._values.shape) - 1).T)

    def _scored(
        self, box: Box, depth: np.ndarray, twinned: np.ndarray, own_twin: np.ndarray, radius: float
    ) -> Mass | None:
        """`twinned` marks voxels whose mirror image is as bright, and `own_twin` if it is in this mass."""
        values, shape, deepest = self._values[box], depth > 0, float(depth.max())
        compactness = min(voxels(deepest) / (count(shape) / UNIT_BALL[3]) ** (1 / 3), 1)
        shell = (values * self._inside[box])[dilate(shape, 2.5) & ~dilate(shape, 1)]
        embedded = (
            np.count_nonzero(shell > BONE) / max(shell.size, 1) * (1 - 3 * self._edge[box][shape].mean())
        )
        if compactness < _LEAST_COMPACT or embedded < _LEAST_EMBEDDED:
            return None
        level = np.median(values[depth > 0.6 * deepest])
        contrast, like_fluid = 1 - max(np.median(shell), 1) / level, abs(level / self._fluid - 1) < _ALIKE
        # On the midline a lesion is its own twin. So is a ventricle, which is as bright as fluid.
        unlike_a_ventricle = compactness > _COMPACT or twinned.mean() < _SYMMETRIC
        if not like_fluid or (unlike_a_ventricle and deepest > _DEEPEST_CISTERN_MM):
            twinned = twinned & ~own_twin
        if contrast < _LEAST_CONTRAST or twinned.mean() > _MOST_TWINNED:
            return None
        purity = (np.abs(values[shape] / level - 1) < max(contrast / 2, _ALIKE)).mean()
        if like_fluid:  # only a waist can part it from the fluid that it touches
            waist = max(deepest / 2, radius)
            bulk = largest_component(depth > waist, depth == deepest)
            shape &= dilate(bulk, voxels(waist) + 0.5)
        return Mass(deepest**2 * compactness * contrast * purity**3 * (1 - twinned.mean()), box, shape)
