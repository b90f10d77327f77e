"""The brain mask's working grid: 2 mm voxels, with axes towards the top, the front and the right."""

import itertools
from typing import Any

import numpy as np

from imgpipe.compute import Array, namespace
from imgpipe.errors import DataError
from imgpipe.ops.grid import Layout
from imgpipe.ops.resample import resample

VOXEL_MM = 2.0
VOXEL_ML = VOXEL_MM**3 / 1000
_BLUR_MM = 0.85
_FIELD_OF_VIEW_MM = (60, 600)


class Upright:
    """Carries volumes between a scan's own grid and the working grid, which share their centre."""

    def __init__(self, image: Array, affine: np.ndarray) -> None:
        self._layout = layout = Layout(image)
        directions = np.array(layout.per_axis(list(affine[:3, :3].T), np.zeros(3)))
        self._spacing = np.linalg.norm(directions, axis=1)
        self._shape = layout.per_axis(image.shape, 1)
        extent = self._spacing * self._shape
        if not (_FIELD_OF_VIEW_MM[0] <= extent.min() and extent.max() <= _FIELD_OF_VIEW_MM[1]):
            sides = " × ".join(f"{side:.3g}" for side in np.linalg.norm(affine[:3, :3], axis=0) * image.shape)
            raise DataError(f"The image spans {sides} mm, which is not a whole head. Check its voxel size.")
        self._coarse_shape = np.round(extent / VOXEL_MM).astype(int)
        cosines = (directions / self._spacing[:, None])[:, ::-1]
        self._order = max(
            itertools.permutations(range(3)), key=lambda order: np.abs(cosines[list(order)]).trace()
        )
        self._flips = tuple(
            slice(None, None, 1 if cosine > 0 else -1) for cosine in cosines[list(self._order)].diagonal()
        )

    def shrink(self, image: Any) -> Array:
        positions = map(_centred, self._coarse_shape, self._shape, VOXEL_MM / self._spacing)
        coarse = resample(
            self._layout.volume(image, "image"), list(positions), list(_BLUR_MM / self._spacing)
        )
        return namespace(coarse).ascontiguousarray(coarse.transpose(self._order)[self._flips])

    def enlarge(self, volume: Array) -> Array:
        coarse = namespace(volume).ascontiguousarray(
            volume[self._flips].transpose(*np.argsort(self._order).tolist())
        )
        positions = map(_centred, self._shape, self._coarse_shape, self._spacing / VOXEL_MM)
        return self._layout.restore(resample(coarse, list(positions)))


def _centred(count: int, source_count: int, step: float) -> np.ndarray:
    return (np.arange(count) - (count - 1) / 2) * step + (source_count - 1) / 2
