"""Find the head on the working grid, and a ball that lies inside its brain."""

from dataclasses import dataclass, replace

import numpy as np

from imgpipe.compute import Array, namespace, to_host
from imgpipe.errors import ImplausibleError
from imgpipe.ops.brain.shading import STRIDE, thin
from imgpipe.ops.brain.upright import VOXEL_MM
from imgpipe.ops.components import fill_holes, largest_component
from imgpipe.ops.histogram import Histogram
from imgpipe.ops.morphology import close, erode
from imgpipe.ops.thresholds import otsu

_CROWN_AREA_MM2 = 500
_CORE_DEPTH_MM = 18
_BALL_DEPTH_MM = 70
_BALL_RADIUS_MM = 50


def voxels(mm: float) -> float:
    return mm / VOXEL_MM


@dataclass(frozen=True)
class Head:
    intensity: Array  # near 1 in the brightest tissue
    foreground: Array
    solid: Array
    ball: Array
    top: float  # the slice of the crown

    def above(self, depth_mm: float, mask: Array) -> Array:
        """The part of a mask that lies less than that far below the crown."""
        mask = mask.copy()
        mask[: max(0, int(self.top - voxels(depth_mm)) + 1)].fill(False)
        return mask

    def anchored_on(self, core: Array) -> Head:
        """With depths taken from the brain itself: ghosts and a wrapped neck can pass for the crown."""
        return replace(self, top=_highest_wide_slice(to_host(core)) + voxels(_CORE_DEPTH_MM))


def find_head(image: Array) -> Head:
    xp = namespace(image)
    values = thin(image).ravel()
    bright = values[values > values.mean(dtype=np.float64)]
    scale = np.percentile(bright, 99) if bright.size else 0
    if not scale > 0:
        raise ImplausibleError("No head was found: the image is blank.")
    intensity = image * np.float32(1 / scale)
    counts, edges = np.histogram(np.clip(values / scale, 0, 1), 256, (0, 1))
    foreground = intensity > np.float32(otsu(Histogram(counts, edges[1:])) / 2)
    solid = fill_holes(close(foreground, voxels(10)))

    bulk = to_host(largest_component(erode(solid, voxels(6))))
    top = _highest_wide_slice(bulk) + voxels(6)
    _, front, side = np.nonzero(bulk[max(0, int(top - voxels(100))) :: STRIDE, ::STRIDE, ::STRIDE])
    centre = top - voxels(_BALL_DEPTH_MM), STRIDE * front.mean(), STRIDE * side.mean()
    up, ahead, across = (
        xp.asarray((along - middle) ** 2, np.float32)
        for along, middle in zip(np.ix_(*map(np.arange, image.shape)), centre, strict=True)
    )
    return Head(
        intensity, foreground, solid, up + ahead + across <= np.float32(voxels(_BALL_RADIUS_MM) ** 2), top
    )


def _highest_wide_slice(mask: np.ndarray) -> int:
    wide = [
        index for index, plane in enumerate(mask) if np.count_nonzero(plane) * VOXEL_MM**2 >= _CROWN_AREA_MM2
    ]
    if not wide:
        raise ImplausibleError("No brain was found in the image.")
    return wide[-1]
