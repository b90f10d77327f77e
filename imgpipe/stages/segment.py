"""Stages that divide any image into regions."""

from typing import Annotated, NamedTuple

from pydantic import Field

from imgpipe import ops
from imgpipe.chunks import stack
from imgpipe.ops.clustering.fcm import MAX_CLASSES
from imgpipe.stages.declare import stage
from imgpipe.stages.objects import Connectivity
from imgpipe.values import Image, Labels, Mask, Memberships
from imgpipe.values.image import channels_of


class Classes(NamedTuple):
    labels: Labels
    memberships: Memberships
    corrected: Image


@stage(whole=["channel"], lazy=True)
def fuzzy_cmeans(
    image: list[Image],
    mask: Mask | None = None,
    classes: Annotated[int, Field(ge=2, le=MAX_CLASSES)] = 3,
    m: Annotated[float, Field(gt=1)] = 2.0,
    bias: bool = False,
    spatial: Annotated[float, Field(ge=0)] = 0.0,
    robust: bool = False,
    weights: list[Annotated[float, Field(gt=0)]] | None = None,
) -> Classes:
    """Divide voxels softly among classes by their intensity.

    Classes are numbered from 1, darkest first in the first channel. `corrected` is the image
    divided by its bias field.

    Args:
        image: One image, or a list of channels, which get equal say whatever their scales.
        mask: The voxels to classify.
        classes: How many classes.
        m: Fuzziness. Near 1 it is k-means.
        bias: Also fit a smooth multiplicative field to each channel, as MRI needs.
        spatial: The width, in voxels, over which like neighbours outvote noise. 0.65 suits MRI.
        robust: Take centres from the classes' interiors, so that mixed voxels do not pull them.
        weights: A factor on each channel's differences, to give it more or less say.
    """
    first = image[0]
    channels = channels_of(image)
    several = len(channels) > 1
    found = ops.fuzzy_cmeans(
        stack(channels) if several else channels[0],
        classes,
        mask.data if mask else None,
        m,
        bias=bias,
        spatial=spatial,
        robust=robust,
        spacing=first.spacing,
        channel_axis=0 if several else None,
        standardise=True,
        weights=weights,
    )
    return Classes(
        first.with_data(found.labels, "labels"),
        first.with_data(found.memberships, "memberships"),
        first.with_data(found.corrected),
    )


@stage(lazy=True)
def watershed(
    image: Image,
    markers: Labels,
    mask: Mask | None = None,
    connectivity: Connectivity = 1,
    invert: bool = False,
    lines: bool = False,
) -> Labels:
    """Flood an image from markers, and label each voxel by the marker that reaches it first.

    Args:
        image: The heights to flood.
        markers: Where each label starts.
        mask: Where to flood. A marker outside it seeds nothing.
        connectivity: Along how many axes one step may move.
        invert: Flood from the highest values down.
        lines: Leave a line of 0 between labels that meet.
    """
    where, steps = mask.data if mask else None, min(connectivity, len(image.shape))
    labels = ops.watershed(image.data, markers.data, where, steps, invert=invert, lines=lines)
    return markers.with_data(labels)
