"""Stages that find objects, and choose among them."""

import math
from typing import Annotated

import numpy as np
from pydantic import Field

from imgpipe import ops
from imgpipe.errors import warn
from imgpipe.ops.grid import filled_like
from imgpipe.ops.labels import Census, connected_components
from imgpipe.ops.object_size import typical_radius
from imgpipe.ops.objects import UNIT_BALL
from imgpipe.stages.declare import stage
from imgpipe.values import Image, Labels, Length, Mask, Table

Connectivity = Annotated[int, Field(ge=1, le=3)]
Count = Annotated[int, Field(ge=0)]


@stage(lazy=True)
def object_size(image: Image) -> Table:
    """The typical radius of the bright objects, which lets other steps give lengths in % of it.

    Args:
        image: The image. If nothing stands out from its noise, the radius is empty.
    """
    radius = typical_radius(image.data, image.square_spacing)
    if radius is None:
        warn("No bright objects stand out from the noise.")
    return Table({"radius": [radius], "unit": [image.unit or "px"]})


@stage(lazy=True)
def peaks(
    image: Image, prominence: Length = Length(0), mask: Mask | None = None, connectivity: Connectivity = 1
) -> Labels:
    """Mark one voxel on each peak that is prominent enough.

    Args:
        image: The heights.
        prominence: How far one must descend from a peak to reach higher ground. A bare number is in
            the image's values. For a distance map it can be a length.
        mask: Where to look. Each island keeps its highest peak.
        connectivity: Along how many axes one step may move.
    """
    where, steps = mask.data if mask else None, min(connectivity, len(image.shape))
    found = ops.peaks(image.data, prominence.in_unit_of(image), where, steps)
    return image.with_data(found, "labels")


@stage(lazy=True)
def label(mask: Mask, connectivity: Connectivity = 1) -> Labels:
    """Number the connected components of a mask.

    Args:
        mask: The mask.
        connectivity: Along how many axes one step may move.
    """
    return mask.with_data(connected_components(mask.data, min(connectivity, len(mask.shape))), "labels")


@stage(lazy=True)
def filter_size(
    labels: Labels,
    min_voxels: Count = 0,
    max_voxels: Count | None = None,
    min_radius: Length = Length(0),
    max_radius: Length | None = None,
    largest: Annotated[int, Field(ge=1)] | None = None,
    renumber: bool = True,
) -> Labels:
    """Keep the objects within a range of sizes.

    Args:
        labels: The objects. Those of a mask are its connected components.
        min_voxels: The fewest voxels.
        max_voxels: The most voxels.
        min_radius: The least radius of a ball of the same size.
        max_radius: The greatest such radius.
        largest: Of those, keep only this many.
        renumber: Number them from 1 without gaps.
    """

    def ball(radius: Length) -> float:
        radii = [each for each, length in zip(radius.voxels(labels), labels.shape, strict=True) if length > 1]
        return UNIT_BALL[len(radii)] * math.prod(radii)

    census = Census(objects_of(labels))
    most = min(math.inf if max_voxels is None else max_voxels, ball(max_radius) if max_radius else math.inf)
    chosen = (census.voxels >= max(min_voxels, ball(min_radius))) & (census.voxels <= most)
    if largest:
        chosen[np.argsort(-census.voxels * chosen, kind="stable")[largest:]] = False
    return _kept(labels, census, chosen, renumber)


@stage(lazy=True)
def clear_border(labels: Labels, renumber: bool = True) -> Labels:
    """Drop the objects that touch the image's edge.

    Args:
        labels: The objects. Those of a mask are its connected components.
        renumber: Number the rest from 1 without gaps.
    """
    census = Census(objects_of(labels))
    return _kept(labels, census, ~census.on_edge(), renumber)


@stage(halo=0)
def select_labels(labels: Labels, keep: int | list[int]) -> Mask:
    """The mask of some labels.

    Args:
        labels: The labels.
        keep: One label, or a list.
    """
    numbers = keep if isinstance(keep, list) else [keep]
    chosen = labels.data == numbers[0] if numbers else filled_like(labels.data, False, bool)
    for number in numbers[1:]:
        chosen |= labels.data == number
    return labels.with_data(chosen, "mask")


def objects_of(labels: Labels) -> np.ndarray:
    return connected_components(labels.data) if labels.data.dtype == bool else labels.data


def _kept(labels: Labels, census: Census, chosen: np.ndarray, renumber: bool) -> Labels:
    return labels.with_data(census.keep(chosen, renumber), names=() if renumber else labels.names)
