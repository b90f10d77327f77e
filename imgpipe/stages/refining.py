"""Stages that refine a rough segmentation."""

from typing import Annotated, Literal, NamedTuple

import numpy as np
from pydantic import Field

from imgpipe import ops
from imgpipe.chunks import local, stack
from imgpipe.compute import Array, namespace
from imgpipe.ops.labels import label_sizes
from imgpipe.ops.level_sets.refining import MOST_SMOOTHING
from imgpipe.stages.declare import stage
from imgpipe.values import Image, Labels, Length, Mask, Memberships
from imgpipe.values.image import channels_of

Weight = Annotated[float, Field(ge=0)]


class Walk(NamedTuple):
    labels: Labels
    probabilities: Memberships


class Surface(NamedTuple):
    mask: Mask
    distance: Image


@stage(lazy=True)
def confident_seeds(memberships: Memberships, above: Annotated[float, Field(ge=0.5, lt=1)] = 0.9) -> Labels:
    """Label only the voxels whose class is nearly certain, as seeds.

    Args:
        memberships: Each class's share of each voxel, as from fuzzy_cmeans.
        above: The share that a seed must exceed.
    """

    def seeds_in(*shares: Array) -> Array:
        xp, limit = namespace(shares[0]), np.float32(above)
        seeds = (shares[0] > limit).view(np.uint8).astype(dtype, copy=False)
        for label, share in enumerate(shares[1:], start=2):
            xp.maximum(seeds, (share > limit).view(np.uint8) * dtype.type(label), out=seeds)
        return seeds

    dtype = np.min_scalar_type(len(memberships.data))
    seeds = local(seeds_in, *memberships.volumes(), dtype=dtype)
    return memberships.with_data(seeds, "labels", memberships.names)


@stage(whole=["channel"], effort=4, splits=True)
def random_walker(image: list[Image], seeds: Labels, mask: Mask | None = None, beta: Weight = 1000) -> Walk:
    """Give each voxel the label whose seeds a random walk from it is likeliest to meet first.

    Unlike a flood, it does not leak through a gap in an edge. `probabilities` has a class for each label
    that is seeded, in rising order. Voxels that no seed can reach get 0.

    Args:
        image: One image, or a list of channels, which get equal say whatever their scales.
        seeds: A few voxels of each region, and of the background.
        mask: Where walks may go. NaN voxels are outside it.
        beta: How hard an edge is to cross. Higher suits few seeds, and lower smooths between many.
    """
    first, channels = image[0], channels_of(image)
    found = ops.random_walker(
        stack(channels) if len(channels) > 1 else channels[0],
        seeds.data,
        beta,
        mask.data if mask else None,
        spacing=np.divide(first.spacing, min(first.spacing)).tolist(),
        channel_axis=0 if len(channels) > 1 else None,
        standardise=True,
    )
    seeded = [label for label in label_sizes(seeds.data)[0].tolist() if label > 0]
    names = tuple(seeds.names[n - 1] if n <= len(seeds.names) else str(n) for n in seeded)
    return Walk(seeds.with_data(found.labels), first.with_data(found.probabilities, "memberships", names))


@stage(effort=4, splits=True)
def level_set(
    image: Image,
    mask: Mask,
    reach: Length = Length(3),
    region: Weight = 1,
    edge: Weight = 0.25,
    smoothing: Annotated[float, Field(ge=0, le=MOST_SMOOTHING)] = 0.1,
    order: Literal[3, 5, 7, 9] = 5,
) -> Surface:
    """Move a mask's boundary to where the image puts it, smoothly and to a fraction of a voxel.

    The inside can be brighter or darker, and each part is judged by its own surroundings. `distance`
    is from the new boundary, in the image's unit: negative inside, and held within the reach.

    Args:
        image: The image.
        mask: Where to start.
        reach: How far the boundary may move. The time grows with its square.
        region: The weight of the pull to halfway between the means inside and outside.
        edge: The weight of the pull to the steepest gradient.
        smoothing: The weight of curvature, in voxels. It can remove a ball whose radius is twice this.
        order: Of the WENO derivatives.
    """
    found = ops.level_set(
        image.data,
        mask.data,
        max(min(np.multiply(reach.voxels(image), image.spacing)), min(image.spacing)),
        region=region,
        edge=edge,
        smoothing=smoothing,
        order=order,
        spacing=image.square_spacing,
    )
    return Surface(mask.with_data(found.mask), image.with_data(found.distance))
