"""The axes that napari shows, and each image's place along them.

napari slices an array only along its own axes, whatever its affine says. So the space follows the first
image's grid, and every layer gets a plain scale and offset in it.
"""

import itertools
import math
from typing import Any, NamedTuple

import numpy as np

from imgpipe.errors import DataError
from imgpipe.ops.warp import warp
from imgpipe.values import Image
from imgpipe.values.conform import is_unplaced, on_grid_of
from imgpipe.values.image import MILLIMETRES

_MOST_DRIFT = 0.05  # voxels, from one side of an image to the other
_MOST_GROWTH = 8  # of a resampled image, in voxels


class Placed(NamedTuple):
    """Index n along an axis lies at `translate + n * scale`."""

    data: Any  # with the image's axis before space, if it has one
    scale: np.ndarray
    translate: np.ndarray
    axes: tuple[str, ...]
    unit: str | None


class Space:
    """A scan's axes rise towards superior, anterior and right, and are RAS itself unless it is oblique."""

    def __init__(self, reference: Image) -> None:
        rank = len(reference.shape)
        if rank < 2:
            raise DataError("It has one axis, and napari needs two.")
        self.reference, self.unit, self.anatomical = reference, reference.unit, _is_anatomical(reference)
        directions = (
            np.eye(3, rank) if reference.has_own_axes else reference.affine[:3, :rank] / reference.spacing
        )
        self.axes = reference.spatial_axes
        if self.anatomical:
            nearest = _nearest_axes(directions)
            directions = (directions * np.sign(directions[nearest, range(rank)]))[
                :, np.argsort(nearest)[::-1]
            ]
            self.axes = tuple("RAS"[axis] for axis in sorted(nearest, reverse=True))
        self._to_world, self._from_world = directions, np.linalg.pinv(directions)
        corner = reference.affine[:3, 3]
        self._origin = corner - directions @ self._from_world @ corner  # a 2D image's plane

    def holds(self, image: Image) -> bool:
        """An image with no geometry is taken to lie on a reference of its shape."""
        if is_unplaced(image) and image.shape == self.reference.shape:
            return True
        return (len(image.shape), _is_anatomical(image)) == (len(self.axes), self.anatomical) and (
            (image.unit is None) == (self.unit is None)
        )

    def place(self, image: Image) -> Placed:
        """A view of the voxels. Only a grid that is turned against this space's is resampled."""
        if is_unplaced(image) and image.shape == self.reference.shape:
            image = on_grid_of(image, self.reference)
        if not self.holds(image):
            return Space(image).place(image)
        rank, extra = len(image.shape), image.data.ndim - len(image.shape)
        affine = self._from_world @ image.affine_mm[:3] / MILLIMETRES[self.unit or "mm"]
        steps, start, last = affine[:, :rank], affine[:, 3], np.array(image.shape) - 1
        order = np.argsort(_nearest_axes(steps / np.linalg.norm(steps, axis=0).clip(1e-30)))
        scale = steps[range(rank), order]
        drift = np.abs(steps[:, order] - np.diag(scale)) @ last[order]
        if not (drift < _MOST_DRIFT * np.abs(scale)).all():
            return self._resampled(image, steps, start, order)
        flips = (slice(None, None, -1 if step < 0 else 1) for step in scale)
        data = image.data.transpose(*range(extra), *(extra + order))[(slice(None),) * extra + tuple(flips)]
        return Placed(data, np.abs(scale), start + np.minimum(scale, 0) * last[order], self.axes, self.unit)

    def _resampled(self, image: Image, steps: np.ndarray, start: np.ndarray, order: np.ndarray) -> Placed:
        if np.linalg.cond(steps) > 1e6:  # a plane at right angles to this one
            return Space(image).place(image)
        corners = np.array(list(itertools.product(*((0, n - 1) for n in image.shape)))) @ steps.T + start
        low, extent = corners.min(0), np.ptp(corners, axis=0)
        scale = np.linalg.norm(steps, axis=0)[order]
        growth = np.prod(extent / scale + 1) / (_MOST_GROWTH * math.prod(image.shape))
        scale *= max(growth, 1) ** (1 / len(scale))
        shape = (np.ceil(extent / scale).astype(int) + 1).tolist()
        matrix = np.linalg.solve(steps, np.column_stack([np.diag(scale), low - start]))
        volumes = [
            warp(each, matrix, shape, nearest=image.kind != "intensity") for each in image.loaded().volumes()
        ]
        return Placed(
            np.stack(volumes) if image.leading_axis else volumes[0], scale, low, self.axes, self.unit
        )

    def image_at(
        self, data: np.ndarray, steps: np.ndarray, start: np.ndarray, leading: tuple[str, ...]
    ) -> Image:
        """The reverse of `place`, for voxels whose index n lies at `start + steps @ n`."""
        rank = len(self.axes)
        affine = self.reference.affine.copy()
        affine[:3, :rank], affine[:3, 3] = self._to_world @ steps, self._to_world @ start + self._origin
        return Image(data, affine, self.unit, axes=(*leading, *self.reference.spatial_axes))


def _is_anatomical(image: Image) -> bool:
    return not (image.has_own_axes or is_unplaced(image) or (image.unit is None and len(image.shape) == 2))


def _nearest_axes(directions: np.ndarray) -> tuple[int, ...]:
    """For each column, a different row."""
    rows, columns = map(range, directions.shape)
    choices = itertools.permutations(rows, len(columns))
    return max(choices, key=lambda choice: np.abs(directions[choice, columns]).sum())
