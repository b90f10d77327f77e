"""Stages that divide voxels by their value alone."""

from collections.abc import Callable
from functools import partial
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from imgpipe.compute import Array
from imgpipe.errors import plural, warn
from imgpipe.ops import separable, thresholds
from imgpipe.ops.grid import as_float32, count_undefined, filled_like
from imgpipe.ops.histogram import Histogram, histogram
from imgpipe.stages.declare import stage
from imgpipe.stages.scale import radius_in
from imgpipe.values import Image, Labels, Length, Mask, Table


@stage(lazy=True)
def threshold(
    image: Image,
    mask: Mask | None = None,
    scale: Table | None = None,
    method: Literal["otsu", "li"] = "otsu",
    value: float | None = None,
    above_noise: Annotated[float, Field(ge=0)] | None = None,
    invert: bool = False,
) -> Mask:
    """The voxels above one threshold.

    Args:
        image: The image. A constant one has no threshold of its own, and gives an empty mask.
        mask: The voxels to choose the threshold from, and to keep.
        scale: A table from object_size. If that found no objects, the mask is empty.
        method: How to choose the threshold. Li's suits objects of unequal brightness.
        value: A fixed threshold, in place of the method's.
        above_noise: If background fills most of the image, keep the method's threshold this many
            standard deviations above it.
        invert: Take the voxels at or below the threshold.
    """
    data, level = image.data, value
    if level is None:
        values = histogram(data, mask.data if mask else None)
        if len(values.levels) > 1:
            level = getattr(thresholds, method)(values)
            if above_noise is not None:
                level = max(level, thresholds.noise_ceiling(values, above_noise))
    if level is None or (scale and radius_in(scale) is None):
        return image.with_data(filled_like(data, False, bool), "mask")
    chosen = thresholds.exceeding(data, level)
    return _within(image, ~chosen if invert else chosen, mask, "mask", report=True)


@stage(lazy=True)
def multi_otsu(
    image: Image, mask: Mask | None = None, classes: Annotated[int, Field(ge=2, le=5)] = 3
) -> Labels:
    """Divide voxels by several thresholds into classes, numbered from 1 for the darkest.

    Args:
        image: The image.
        mask: The voxels to classify.
        classes: How many classes.
    """
    return _divided(image, mask, partial(thresholds.multi_otsu, classes=classes))


@stage(lazy=True)
def multilevel_threshold(
    image: Image,
    mask: Mask | None = None,
    classes: Annotated[int, Field(ge=2, le=16)] = 4,
    criterion: Literal["otsu", "kapur"] = "otsu",
    seed: Annotated[int, Field(ge=0)] = 0,
) -> Labels:
    """Divide voxels into many classes, by thresholds that a particle swarm finds. The darkest is 1.

    Args:
        image: The image.
        mask: The voxels to classify.
        classes: How many classes.
        criterion: Otsu's makes the classes compact. Kapur's maximises their entropy, and keeps rare ones.
        seed: For the swarm.
    """
    return _divided(
        image, mask, partial(thresholds.multilevel, classes=classes, criterion=criterion, seed=seed)
    )


def _divided(image: Image, mask: Mask | None, find_levels: Callable[[Histogram], list[float]]) -> Image:
    values = histogram(image.data, mask.data if mask else None)
    labels = filled_like(image.data, 1, np.uint8)
    for level in find_levels(values) if values.levels.size else ():
        labels += image.data >= level
    return _within(image, labels, mask, "labels", report=True)


@stage(lazy=True)
def local_threshold(
    image: Image,
    radius: Length,
    mask: Mask | None = None,
    reference: Literal["mean", "max"] = "mean",
    factor: float = 1.0,
    offset: float = 0.0,
) -> Mask:
    """The voxels above factor × reference + offset, with the reference taken from their surroundings.

    Args:
        image: The image.
        radius: For the mean, a Gaussian's standard deviation. For the max, half a box's side.
        mask: The voxels to keep.
        reference: The local mean follows shading. The local max outlines dim and bright objects alike.
        factor: The share of the reference to exceed.
        offset: Added to that, in the image's values.
    """
    values, radii = as_float32(image.data), radius.voxels(image)
    local = (
        separable.gaussian(values, radii)
        if reference == "mean"
        else separable.box_extreme(values, radii, "max")
    )
    return _within(image, thresholds.above(values, local, factor, offset), mask, "mask", report=mask is None)


def _within(
    image: Image, result: Array, mask: Mask | None, kind: Literal["mask", "labels"], report: bool
) -> Image:
    if undefined := count_undefined(image.data):
        result *= np.isfinite(image.data)
        if report:
            warn(f"Left out {plural(undefined, 'NaN or infinite voxel')}.")
    if mask:
        result *= mask.data
    return image.with_data(result, kind)
