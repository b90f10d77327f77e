"""Stages from intensities to intensities."""

from functools import partial
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from imgpipe.chunks import local
from imgpipe.compute import namespace, to_host
from imgpipe.errors import DataError, UsageError, warn
from imgpipe.ops import denoise, separable
from imgpipe.ops import median as medians
from imgpipe.ops.gradient import steepness
from imgpipe.ops.grid import as_float32, as_narrow, count, count_undefined
from imgpipe.ops.histogram import histogram
from imgpipe.stages.declare import stage
from imgpipe.values import Image, Length, Mask

Percentile = Annotated[float, Field(ge=0, le=100)]
_NOTABLE_GAP = 0.02
_PAIRS = 100_000
_GROUPS = 64


@stage(lazy=True)
def gaussian(image: Image, sigma: Length = Length(1)) -> Image:
    """Blur with a Gaussian.

    Args:
        image: The image.
        sigma: The standard deviation.
    """
    return image.with_data(separable.gaussian(image.data, sigma.voxels(image)))


@stage(halo=lambda radius: 2 * radius)  # NaN voxels are filled from as far again
def median(image: Image, radius: Length = Length(1)) -> Image:
    """Take the median over a ball.

    Args:
        image: The image.
        radius: The ball's radius.
    """
    return image.with_data(medians.median(image.data, radius.voxels(image)))


@stage(halo=1)
def despeckle(image: Image) -> Image:
    """Remove hot and dead pixels, by holding each within the range of its face neighbours.

    Args:
        image: The image.
    """
    return image.with_data(denoise.despeckle(image.data))


@stage(lazy=True)
def bilateral(
    image: Image, sigma: Length = Length(1.5), strength: Annotated[float, Field(gt=0)] = 1.0
) -> Image:
    """Remove noise and keep edges, by averaging the neighbours that are alike.

    Args:
        image: The image. Its noise is estimated from it.
        sigma: The standard deviation of the neighbours' weights by distance.
        strength: The contrast that counts as alike, in standard deviations of the noise.
    """
    return image.with_data(denoise.bilateral(image.data, sigma.voxels(image), strength))


@stage(lazy=True)
def gradient_magnitude(image: Image, sigma: Length = Length(1)) -> Image:
    """The steepness of the image, for each unit of length.

    Args:
        image: The image.
        sigma: The blur to apply first.
    """
    smooth = separable.gaussian(image.data, sigma.voxels(image))
    slopes = partial(steepness, spacing=image.square_spacing)
    return image.with_data(local(slopes, smooth, dtype=np.float32, halo=1))


@stage(lazy=True)
def subtract_background(image: Image, radius: Length) -> Image:
    """Keep what is brighter than its surroundings and narrower than a box: a white top-hat.

    Args:
        image: The image, best smoothed first, since the background follows its darkest values.
        radius: Half the box's side. It must exceed the objects' radius.
    """
    values, radii = as_narrow(image.data), radius.voxels(image)
    background = separable.box_extreme(separable.box_extreme(values, radii, "min"), radii, "max")
    with np.errstate(invalid="ignore"):
        return image.with_data(as_float32(values - background))


@stage(lazy=True)
def normalise(
    image: Image,
    mask: Mask | None = None,
    method: Literal["percentiles", "zscore"] = "percentiles",
    low: Percentile = 1,
    high: Percentile = 99.8,
    clip: bool = False,
) -> Image:
    """Take two percentiles to 0 and 1, or the mean to 0 and the standard deviation to 1.

    Args:
        image: The image. A constant one becomes 0.
        mask: The voxels to take the statistics from.
        method: Which statistics.
        low: The percentile that becomes 0.
        high: The percentile that becomes 1.
        clip: Hold the result between 0 and 1.
    """
    if low >= high:
        raise UsageError(f"low is {low:g}, but must be below high, which is {high:g}.")
    values = histogram(image.data, mask.data if mask else None)
    if not values.levels.size:
        raise DataError(
            "The mask is empty, or every voxel in it is NaN, so there is nothing to normalise by."
        )
    if method == "zscore":
        zero = np.average(values.levels, weights=values.counts)
        span = np.sqrt(np.average((values.levels - zero) ** 2, weights=values.counts))
    else:
        zero, one = values.quantiles(low / 100, high / 100)
        span = one - zero or np.ptp(values.levels)
    scaled = (as_float32(image.data) - np.float32(zero)) / np.float32(span or 1)
    return image.with_data(
        local(lambda piece: piece.clip(0, 1), scaled, dtype=np.float32) if clip else scaled
    )


@stage
def fill_missing(image: Image, guide: Image, mask: Mask | None = None) -> Image:
    """Replace each NaN voxel by the image's usual value where another image looks as it does there.

    Args:
        image: The image with gaps, as `align` leaves them.
        guide: An image without them.
        mask: The voxels to learn from.
    """
    xp, values, known = namespace(image.data), as_float32(image.data), as_float32(guide.data)
    if not count_undefined(values):
        return image
    missing = ~xp.isfinite(values)
    wanted = mask.data if mask else xp.ones_like(missing)
    shown = wanted & ~missing & xp.isfinite(known)
    if not count(shown):
        raise DataError("The mask is empty, or the image is NaN throughout it.")
    if (share := count(wanted & missing) / count(wanted)) > 0.5:
        raise DataError(f"{share:.0%} of the voxels are missing. Do the two images show the same thing?")
    if share > _NOTABLE_GAP:
        warn(f"{share:.0%} of the voxels were missing, and were filled in from the guide.")
    step = -(-count(shown) // _PAIRS)
    causes, effects = (to_host(each[shown][::step].copy()) for each in (known, values))
    groups = np.array_split(causes.argsort(kind="stable"), min(_GROUPS, len(causes)))
    curve = (xp.asarray([np.median(each[group]) for group in groups]) for each in (causes, effects))
    filled = values.copy("K")
    filled[missing] = xp.interp(known[missing], *curve)
    return image.with_data(filled)
