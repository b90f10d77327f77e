"""Stages that put an image on another grid, and keep its place in the world."""

import math
from dataclasses import replace
from typing import Annotated

import numpy as np
from pydantic import Field

from imgpipe.errors import DataError
from imgpipe.ops.grid import bounding_box, widened
from imgpipe.ops.separable import gaussian
from imgpipe.ops.warp import warp
from imgpipe.stages.declare import stage
from imgpipe.values import AnyImage, Image, Length, Mask
from imgpipe.values.length import MAX_VOXELS

_LARGEST = 1 << 32


@stage
def resample(image: AnyImage, spacing: Length) -> AnyImage:
    """Change the voxel size. Labels and masks take the nearest voxel, and intensities are interpolated.

    Args:
        image: The image. The sheared grid of a tilted CT becomes square.
        spacing: The new voxel size. A bare number is a multiple of the old one along each axis.
    """
    rank = len(image.shape)
    edges = image.affine[:3, :rank]
    directions = _square_directions(image)
    sizes = np.array([spacing.in_unit_of(image)] * rank) * (1 if spacing.unit else image.spacing)
    extent = np.abs(directions.T @ edges) @ image.shape
    thin = np.array(image.shape) == 1
    sizes[thin] = extent[thin]
    if not sizes.all() or math.prod((extent / sizes).tolist()) > _LARGEST:
        raise DataError(f"At that spacing the image would have over {_LARGEST:,} voxels. Check its unit.")
    shape = np.maximum(np.rint(extent / sizes), 1).astype(int)
    affine = image.affine.copy()
    affine[:3, :rank] = directions * sizes
    affine[:3, 3] += edges @ (np.array(image.shape) - 1) / 2 - affine[:3, :rank] @ (shape - 1) / 2
    data = _sampled(image, _index_map(image.affine, affine, rank), tuple(shape.tolist()))
    return replace(image, data=data, affine=affine)


@stage(any_grid=["like"])
def resample_like(image: AnyImage, like: AnyImage) -> AnyImage:
    """Put an image on the grid of another, by their places in the world. It is 0 where it does not reach.

    Args:
        image: The image.
        like: The image whose grid to take.
    """
    _check_comparable(image, like)
    return _onto(
        like, image, _sampled(image, _index_map(image.affine_mm, like.affine_mm, len(like.shape)), like.shape)
    )


@stage(gpu=False, any_grid=["to"])
def align(image: Image, to: Image, verify: bool = True) -> Image:
    """Shift and turn an image to match another of any contrast, and put it on that one's grid.

    It is NaN where it does not reach.

    Args:
        image: The image to move. Each volume of a series moves on its own.
        to: The image that stays, or its first volume.
        verify: Fail the case unless the images' details match in the end.
    """
    from imgpipe.ops.registration import rigid_index_map

    _check_comparable(image, to)
    to = to.pick(0)
    directions = _square_directions(to)
    moving, fixed = (directions.T @ each.affine_mm[:3, [*range(len(to.shape)), 3]] for each in (image, to))
    matrix = rigid_index_map(image.data, moving, to.data, fixed, verify)
    return _onto(to, image, _sampled(image, matrix, to.shape, outside=np.nan))


@stage(lazy=True)
def crop(image: AnyImage, start: list[Annotated[int, Field(ge=0)]], stop: list[int]) -> AnyImage:
    """Cut out a box.

    Args:
        image: The image.
        start: The first index along each spatial axis, counting from 0.
        stop: The index after the last along each. A negative one counts from the end.
    """
    if not len(start) == len(stop) == len(image.shape):
        raise DataError(
            f"start and stop need one index for each of the axes {', '.join(image.spatial_axes)}."
        )
    box = tuple(map(slice, start, stop))
    if not image.data[box].size:
        raise DataError(f"That box holds none of the image, whose shape is {image.shape}.")
    return _cut(image, box)


@stage(lazy=True)
def crop_to_mask(image: AnyImage, mask: Mask, margin: Length = Length(0)) -> AnyImage:
    """Cut out the box around a mask.

    Args:
        image: The image.
        mask: What to keep. It must not be empty.
        margin: How much more to keep on each side.
    """
    box = bounding_box(mask.data)
    if box is None:
        raise DataError("The mask is empty, so there is nothing to crop to.")
    margins = (math.ceil(voxels - 1e-6) for voxels in margin.voxels(image))
    return _cut(image, widened(box, margins))


def _cut(image: Image, box: tuple[slice, ...]) -> Image:
    part = image.data[box]
    return image.shifted(part if image.is_lazy else part.copy("K"), [each.start for each in box])


def _square_directions(image: Image) -> np.ndarray:
    """Orthonormal columns that follow the image's axes, the first exactly."""
    directions, scales = np.linalg.qr(image.affine[:3, : len(image.shape)])
    return directions * np.sign(scales.diagonal())


def _check_comparable(image: Image, other: Image) -> None:
    if len(image.shape) != len(other.shape):
        raise DataError(f"One image is {len(image.shape)}D and the other {len(other.shape)}D.")
    if (image.unit is None) != (other.unit is None):
        raise DataError("Only one of the images has a voxel size, so they cannot be placed together.")


def _index_map(source: np.ndarray, target: np.ndarray, rank: int) -> np.ndarray:
    """From the target's indices to the source's."""
    steps = np.column_stack([target[:3, :rank], target[:3, 3] - source[:3, 3]])
    return np.linalg.pinv(source[:3, :rank]) @ steps


def _sampled(image: Image, matrix: np.ndarray, shape: tuple[int, ...], outside: float = 0) -> np.ndarray:
    if image.kind != "intensity":
        return warp(image.data, matrix, shape, nearest=True)
    # Shrinking blurs first, so that fine detail does not alias.
    sigmas = ((np.linalg.norm(matrix[:, :-1], axis=1) - 1) / 2).clip(0, np.minimum(image.shape, MAX_VOXELS))
    return warp(gaussian(image.data, sigmas.tolist()), matrix, shape, nearest=False, outside=outside)


def _onto(grid: Image, image: Image, data: np.ndarray) -> Image:
    return grid.with_data(data, image.kind, image.names)
