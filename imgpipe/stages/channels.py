"""Stages that add or remove an axis."""

from dataclasses import replace
from functools import partial
from typing import Annotated, Literal, NamedTuple

import numpy as np
from pydantic import Field

from imgpipe import chunks, ops
from imgpipe.compute import namespace
from imgpipe.errors import DataError
from imgpipe.ops.grid import as_float32, count_undefined
from imgpipe.stages.declare import stage
from imgpipe.values import AnyImage, Image, Mask, Table
from imgpipe.values.image import LEADING_AXES, channels_of


@stage(whole=LEADING_AXES, lazy=True)
def pick(image: AnyImage, index: Annotated[int, Field(ge=0)] | None = None) -> Image:
    """Take one channel, time point or class.

    Args:
        image: The image.
        index: Which one, counting from 0. It can be left out if only one is not blank.
    """
    if index is None and image.leading_axis:
        volumes = image.volumes()
        filled = [n for n, volume in enumerate(volumes) if not _is_blank(volume)]
        if len(filled) > 1:
            raise DataError(
                f"The image has {image.describe_volumes()}. Choose one with this step's index, "
                "as in --set STEP.index=0."
            )
        return image.with_data(volumes[filled[0] if filled else 0], "intensity")
    return image.pick(index or 0)


def _is_blank(volume: np.ndarray) -> bool:
    extremes = np.array(
        chunks.summarise(lambda c: (c.arrays[0].min().item(), c.arrays[0].max().item()), volume)
    )
    return bool(extremes.min() == extremes.max())


@stage(whole=["channel"], lazy=True)
def stack(images: list[Image]) -> Image:
    """Make images the channels of one.

    Args:
        images: The images, in order.
    """
    channels = channels_of(images)
    return images[0].with_data(chunks.stack(channels), names=())


class Components(NamedTuple):
    scores: Image
    variances: Table
    weights: Table


@stage(whole=["channel", "time"], lazy=True)
def pca(
    image: list[Image],
    mask: Mask | None = None,
    components: Annotated[int, Field(ge=1)] = 3,
    standardise: bool = False,
) -> Components:
    """Replace many channels by the few mixtures of them that vary most.

    `variances` has a row for each component, and `weights` one for each channel.

    Args:
        image: One image, or a list of them. Time points count as channels.
        mask: The voxels to find the components from. All voxels get scores.
        components: How many to keep, at most.
        standardise: Give every channel equal say, whatever its scale.
    """
    first = image[0]
    data = first.data if len(image) == 1 and first.leading_axis else chunks.stack(channels_of(image))
    found = ops.pca(data, components, mask.data if mask else None, standardise)
    names = [f"PC{n}" for n in range(1, len(found.weights) + 1)]

    def rounded(values: np.ndarray) -> list[float]:
        return [float(f"{value:.6g}") for value in values]

    return Components(
        first.pick(0).with_data(found.scores, "intensity", tuple(names)),
        Table({"component": names, "variance": rounded(found.variances), "share": rounded(found.shares)}),
        Table({"channel": range(len(data))} | dict(zip(names, map(rounded, found.weights), strict=True))),
    )


@stage(whole=LEADING_AXES, lazy=True)
def project(
    image: Image,
    axis: Literal["slices", "time", "channel", "i", "j", "k", "z", "y", "x"] = "slices",
    method: Literal["max", "min", "mean", "sum"] = "max",
) -> Image:
    """Collapse one axis.

    Args:
        image: The image.
        axis: The axis's name. The slices are z in a TIFF, and k in a scan. A 2D image has none, and stays.
        method: How to combine the values along it. NaN voxels do not count.
    """
    if axis == "slices" and len(image.shape) < 3:
        return image
    name = image.slice_axis if axis == "slices" else axis
    if name not in image.axes or image.spatial_axes == (name,):
        raise DataError(f"The image has the axes {', '.join(image.axes)}, so '{name}' cannot be projected.")
    along, dtype = image.axes.index(name), image.data.dtype if method in ("max", "min") else np.float32
    reduced = partial(_reduced, axis=along, method=method)
    data = chunks.along_lines(reduced, image.data, along, dtype, collapses=True)[
        (slice(None),) * along + (0,)
    ]
    if name == image.leading_axis:
        return image.with_data(data, names=())
    gone = image.spatial_axes.index(name)
    order = [*(each for each in range(3) if each != gone), gone, 3]
    kept = tuple(each for each in image.spatial_axes if each != name)
    # Axes with names of their own are also the world's.
    affine = image.affine[order if image.has_own_axes else slice(None)][:, order]
    spatial = kept if image.has_own_axes else tuple("ijk"[: len(kept)])
    return replace(image, data=data, affine=affine, axes=(*image.axes[: data.ndim - len(kept)], *spatial))


def _reduced(data: np.ndarray, axis: int, method: str) -> np.ndarray:
    """The axis stays, with a length of one."""
    xp, is_extreme = namespace(data), method in ("max", "min")
    is_exact = data.dtype.kind != "f" and data.shape[axis] << 8 * data.itemsize <= 1 << 24  # in float32
    summing = {} if is_extreme else {"dtype": np.float32 if is_exact else np.float64}
    with np.errstate(invalid="ignore"):
        result = getattr(data, "sum" if method == "mean" else method)(axis, keepdims=True, **summing)
    if not count_undefined(result) or not (missing := xp.isnan(data)).any():
        if method == "mean":
            result /= data.shape[axis]
        return result if is_extreme else as_float32(result)
    present = (~missing).sum(axis, keepdims=True)
    filled = xp.where(missing, data.dtype.type({"max": -np.inf, "min": np.inf}.get(method, 0)), data)
    result = _reduced(filled, axis, method) if is_extreme else filled.sum(axis, np.float64, keepdims=True)
    result = xp.where(present > 0, result / xp.maximum(present, 1) if method == "mean" else result, np.nan)
    return result.astype(data.dtype if is_extreme else np.float32)
