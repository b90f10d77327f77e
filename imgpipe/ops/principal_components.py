"""Principal components of an image's channels. Both matrix products go chunk by chunk."""

from functools import partial
from typing import NamedTuple

import numpy as np

from imgpipe.chunks import Chunk, apply, as_array, summarise
from imgpipe.compute import Array, batch_size, namespace, to_host
from imgpipe.compute.devices import memory_order
from imgpipe.errors import DataError, UsageError
from imgpipe.ops.grid import as_float32

MOST_CHANNELS = 4096
_VALUES_AT_ONCE = 1 << 28  # for a GPU. A CPU takes a part of that, which stays in its cache.
_LEAST_VOXELS_AT_ONCE = 2048
_ROUNDING = 1e-6  # the deviation that float32 sums can give a constant, against its value


class Components(NamedTuple):
    scores: Array  # float32, with a first axis for the components
    weights: np.ndarray  # a row for each component, which multiplies the channels less their means
    variances: np.ndarray
    shares: np.ndarray  # of the variance of all channels


# How many voxels, their means, and the summed products of their differences from those.
type _Scatter = tuple[int, np.ndarray, np.ndarray]


def pca(
    image: Array, components: int = 3, mask: Array | None = None, standardise: bool = False
) -> Components:
    """The mixtures of channels that vary most. Each one's largest weight is positive.

    Args:
        image: Channels first. A voxel with a NaN in any channel does not count, and gets NaN.
        components: How many to keep, at most.
        mask: The voxels to find them from. All voxels get scores.
        standardise: First give every channel the same deviation.
    """
    if image.ndim < 2 or len(image) > MOST_CHANNELS:
        raise DataError(
            f"The image has shape {image.shape}, but needs up to {MOST_CHANNELS:,} channels first."
        )
    if mask is not None and mask.shape != image.shape[1:]:
        raise DataError(f"The shape of the mask is {mask.shape}, but a channel's is {image.shape[1:]}.")
    if components < 1:
        raise UsageError(f"components is {components}, but must be 1 or more.")
    arrays, none = [as_array(each) for each in (image, mask) if each is not None], (0,) * (image.ndim - 1)
    ((voxels, means, products),) = summarise(_scatter_in, *arrays, halo=none, merge=_merged)
    if voxels < 2:
        raise DataError("The mask is empty, or nearly: fewer than two voxels have a value in every channel.")
    covariances = products / (voxels - 1)
    deviations = np.sqrt(covariances.diagonal().clip(0)) if standardise else np.ones(len(means))
    scales = 1 / np.where(deviations > _ROUNDING * abs(means) * standardise, deviations, np.inf)
    variances, vectors = np.linalg.eigh(covariances * np.outer(scales, scales))
    variances, weights = variances[::-1].clip(0), vectors.T[::-1][:components]
    largest = np.abs(weights).round(4).argmax(1)  # rounded, so that a tie goes the same way on any device
    weights = weights * np.sign(weights[range(len(weights)), largest])[:, None] * scales
    project = partial(_scores_in, weights, means)
    scores = apply(project, arrays[0], dtype=np.float32, halo=none, leading=(len(weights),), costly=True)
    kept = variances[:components]
    return Components(scores, weights, kept, kept / (variances.sum() or 1))


def _blocks(image: Array) -> tuple[list[int], Array, list[slice]]:
    """The order of the spatial axes in memory, a row for each channel, and parts of those to take in turn."""
    order = memory_order(image[0])
    rows = image.transpose(0, *(axis + 1 for axis in order)).reshape(len(image), -1)
    step = max(_LEAST_VOXELS_AT_ONCE, _VALUES_AT_ONCE // batch_size(image) // len(image))
    return order, rows, [slice(start, start + step) for start in range(0, rows.shape[1], step)]


def _scatter_in(chunk: Chunk) -> _Scatter:
    image, *masks = chunk.arrays
    xp, (order, rows, blocks) = namespace(image), _blocks(image)
    chosen = [mask.transpose(order).ravel().astype(bool, copy=False) for mask in masks]
    total = (0, np.zeros(len(image)), np.zeros((len(image),) * 2))
    for block in blocks:
        values = as_float32(rows[:, block][:, chosen[0][block]] if chosen else rows[:, block])
        with np.errstate(invalid="ignore", over="ignore"):
            if not xp.isfinite(sums := values.sum(1)).all():
                values = values[:, xp.isfinite(values).all(0)]
                sums = values.sum(1)
        if voxels := values.shape[1]:
            rough = sums / np.float32(voxels)
            centred = values - rough[:, None]
            rest = to_host(centred.sum(1)).astype(np.float64) / voxels  # what rounding left of the means
            products = to_host(centred @ centred.T) - np.outer(rest, rest * voxels)
            total = _merged(total, (voxels, to_host(rough) + rest, products))
    return total


def _merged(*parts: _Scatter) -> _Scatter:
    (before, means, products), (added, other_means, other_products) = parts
    share, gap = added / max(1, before + added), other_means - means
    products = products + other_products + np.outer(gap, gap * (before * share))
    return (before + added, means + gap * share, products)


def _scores_in(weights: np.ndarray, means: np.ndarray, chunk: Chunk) -> Array:
    (image,) = chunk.arrays
    xp, (order, rows, blocks) = namespace(image), _blocks(image)
    mixing, offsets = (xp.asarray(each, np.float32) for each in (weights, weights @ means[:, None]))
    scores = xp.empty((len(weights), rows.shape[1]), np.float32)
    with np.errstate(invalid="ignore", over="ignore"):
        for block in blocks:
            xp.subtract(mixing @ as_float32(rows[:, block]), offsets, out=scores[:, block])
    stored = scores.reshape(-1, *(image.shape[axis + 1] for axis in order))
    return stored.transpose(0, *(order.index(axis) + 1 for axis in range(len(order))))
