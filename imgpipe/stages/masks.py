"""Stages that reshape masks."""

from typing import Literal

import numpy as np

from imgpipe.errors import warn
from imgpipe.ops import components
from imgpipe.ops import distance as distances
from imgpipe.ops.grid import Layout, count
from imgpipe.ops.morphology import dilate, erode
from imgpipe.stages.declare import stage
from imgpipe.values import Image, Length, Mask

_STEPS = {"erode": [erode], "dilate": [dilate], "open": [erode, dilate], "close": [dilate, erode]}


@stage(lazy=True)
def morphology(
    mask: Mask, operation: Literal["erode", "dilate", "open", "close"], radius: Length = Length(1)
) -> Mask:
    """Erode, dilate, open or close by a ball. The image's edge does not erode.

    Args:
        mask: The mask.
        operation: Opening removes what is thinner than the ball, and closing fills such gaps.
        radius: The ball's radius.
    """
    data = mask.data
    for step in _STEPS[operation]:
        data = step(data, radius.voxels(mask))
    return mask.with_data(data)


@stage(lazy=True)
def fill_holes(mask: Mask) -> Mask:
    """Add the background that cannot reach the image's edge across faces.

    Args:
        mask: The mask.
    """
    layout = Layout(mask.data)
    return mask.with_data(layout.restore(components.fill_holes(layout.mask(mask.data))))


@stage(lazy=True)
def distance(mask: Mask) -> Image:
    """The distance to the nearest voxel outside a mask, in the image's unit or else in voxels.

    Args:
        mask: The mask. What lies past the image's edge does not count as outside.
    """
    if count(mask.data) == mask.data.size:
        warn("The mask fills the image, so every distance is infinite.")
    return mask.with_data(distances.distance(mask.data, mask.square_spacing), "intensity")


@stage(halo=0)
def invert_mask(mask: Mask) -> Mask:
    """The voxels outside a mask.

    Args:
        mask: The mask.
    """
    return mask.with_data(~mask.data)


@stage(halo=0)
def combine_masks(mask: Mask, other: Mask, operation: Literal["and", "or", "xor", "subtract"]) -> Mask:
    """Combine two masks voxel by voxel.

    Args:
        mask: The first mask.
        other: The second mask.
        operation: How to combine them.
    """
    combine = {"and": np.logical_and, "or": np.logical_or, "xor": np.logical_xor, "subtract": np.greater}
    return mask.with_data(combine[operation](mask.data, other.data))
