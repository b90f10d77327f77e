"""Fuzzy C-means, from a plain array to labels and memberships."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from imgpipe.chunks import Chunk, Lazy, apply, as_array, stack, summarise
from imgpipe.compute import Array, namespace, to_host
from imgpipe.errors import DataError, UsageError, warn
from imgpipe.ops.clustering import spatial
from imgpipe.ops.clustering.first_bias import first_bias
from imgpipe.ops.clustering.lattice import Lattice
from imgpipe.ops.clustering.memberships import Rule
from imgpipe.ops.clustering.refine import refine
from imgpipe.ops.clustering.survey import starting_centres, survey, usable_values
from imgpipe.ops.grid import Layout, neighbour_steps
from imgpipe.ops.polynomial import Field

MAX_CLASSES = 255  # labels are uint8
_MAX_SUMS = 765  # classes × (channels + 1), which must fit a CUDA block's shared memory
_MAX_PASSES = 1000
_SAMPLES = 55_000
_SAMPLES_FOR_NOISE = 12_000


class Clusters(NamedTuple):
    labels: Array  # uint8, from 1 by rising centre in the first channel; 0 where left out
    memberships: Array  # float32, (classes, *shape); they sum to 1, or are 0 where left out
    centres: Array  # (classes,), or (classes, channels)
    corrected: Array  # the image divided by its bias field; without `bias`, the image


@dataclass(frozen=True)
class Settings:
    classes: int
    m: float
    bias: bool
    spatial: float
    robust: bool
    standardise: bool
    weights: tuple[float, ...]
    tolerance: float
    spacing: tuple[float, ...]  # of the volume's three axes, relative to the finest


def fuzzy_cmeans(
    image: Any,
    classes: int = 3,
    mask: Any = None,
    m: float = 2.0,
    *,
    bias: bool = False,
    spatial: float = 0.0,
    robust: bool = False,
    spacing: Sequence[float] | None = None,
    channel_axis: int | None = None,
    standardise: bool = False,
    weights: Sequence[float] | None = None,
    tolerance: float = 1e-5,
) -> Clusters:
    """Divide voxels softly among classes by their intensity. With its defaults, this is plain FCM.

    Args:
        image: One to three spatial axes. NaN and infinite voxels are left out, with a warning.
        classes: How many classes, from 2 to 255.
        mask: The voxels to classify.
        m: Fuzziness, above 1. Near 1 it is k-means.
        bias: Also fit a smooth multiplicative field to each channel, as MRI needs.
        spatial: The width, in voxels, over which like neighbours outvote noise. 0.65 suits MRI.
        robust: Take centres from the classes' interiors, so that mixed voxels do not pull them.
        spacing: The voxel's size along each spatial axis, for `spatial`.
        channel_axis: The axis of `image` that holds channels, if any.
        standardise: Give the channels equal say, whatever their scales.
        weights: A factor on each channel's differences, to give it more or less say.
        tolerance: Plain FCM stops when no centre moves by this share of the standard deviation.

    >>> fuzzy_cmeans([0, 0, 10, 10], classes=2).labels.tolist()
    [1, 1, 2, 2]
    """
    image = as_array(image)
    xp = namespace(image)
    channels = image[None] if channel_axis is None else np.moveaxis(image, channel_axis, 0)
    layout = Layout(channels[0])
    _check(classes, len(channels), m, spatial, tolerance)
    weights = (1.0,) * len(channels) if weights is None else tuple(weights)
    if len(weights) != len(channels) or not all(0 < weight < math.inf for weight in weights):
        raise UsageError(
            f"weights is {weights}, but must be {len(channels)} positive numbers, one for each channel."
        )
    relative = _relative_spacing(layout, spacing)
    settings = Settings(int(classes), m, bias, spatial, robust, standardise, weights, tolerance, relative)
    volumes = [
        layout.volume(channel, "image", np.float32 if image.dtype == "f2" else None) for channel in channels
    ]
    stacked = volumes[0][None] if len(volumes) == 1 else stack(volumes)
    labels, memberships, centres, corrected = _cluster(
        stacked, None if mask is None else layout.mask(mask), settings
    )
    labels, memberships, flattened = map(layout.restore, (labels, memberships, corrected))
    if channel_axis is None:
        return Clusters(labels, memberships, xp.asarray(centres[:, 0]), flattened[0])
    return Clusters(labels, memberships, xp.asarray(centres), np.moveaxis(flattened, 0, channel_axis))


def _check(classes: int, channels: int, m: float, width: float, tolerance: float) -> None:
    if classes not in range(2, MAX_CLASSES + 1):
        raise UsageError(f"classes is {classes}, but must be a whole number from 2 to {MAX_CLASSES}.")
    if classes * (channels + 1) > _MAX_SUMS:
        raise UsageError(f"{classes} classes allow {_MAX_SUMS // classes - 1} channels, not {channels}.")
    if not 1 < m < math.inf:
        raise UsageError(f"m is {m}, but must be above 1.")
    if not 0 <= width < math.inf:
        raise UsageError(f"spatial is {width}, but must be 0 or more.")
    if not tolerance > 0:
        raise UsageError(f"tolerance is {tolerance}, but must be above 0.")


def _relative_spacing(layout: Layout, spacing: Sequence[float] | None) -> tuple[float, ...]:
    if spacing is None:
        return (1.0, 1.0, 1.0)
    if len(spacing) != len(layout.shape) or not all(0 < size < math.inf for size in spacing):
        raise UsageError(f"spacing is {tuple(spacing)}, but must be one positive size for each spatial axis.")
    finest = min((size for size, n in zip(spacing, layout.shape, strict=True) if n > 1), default=1.0)
    return layout.per_axis([size / finest for size in spacing], 1.0)


def _cluster(channels: Array, mask: Array | None, settings: Settings) -> Clusters:
    values = usable_values(channels, mask)
    voxels, box = survey(values, mask)
    faces = neighbour_steps(channels.shape[1:], 1)
    if settings.spatial and faces:
        weights = spatial.step_weights(faces, settings.spacing, settings.spatial)
        sample = Lattice(box, voxels, _SAMPLES_FOR_NOISE).sample(values, faces)
        noise = spatial.estimate_noise(to_host(sample), weights)
        smooth = partial(
            spatial.smooth, box=box, noise=noise, spacing=settings.spacing, width=settings.spatial
        )
        values = apply(smooth, values, dtype=np.float32, halo=spatial.HALO, leading=values.shape[:1])

    lattice = Lattice(box, voxels, _SAMPLES)
    sample = lattice.sample(values, faces if settings.robust else ())
    points, bias = to_host(sample[0]), None
    if settings.bias:
        points, bias = first_bias(points, lattice)
    centres, scales = starting_centres(points, values, settings.classes, settings.standardise)
    rule = Rule(settings.classes, settings.m, tuple(np.multiply(scales, settings.weights).tolist()))
    corrected = channels
    if settings.bias or settings.robust:
        if not np.isfinite(points).all(0).any():
            raise DataError("The mask is too sparse to fit a bias field or robust centres.")
        centres, fields = refine(sample, lattice, rule, centres, bias, settings.robust)
        if fields:
            correct = partial(apply, partial(_correct, fields), dtype=np.float32, leading=values.shape[:1])
            values, corrected = correct(values), correct(channels)
    else:
        # Passes over the sample are nearly free, and leave few to make over the whole image.
        centres, _ = _converge(rule, centres, partial(rule.sums, sample), settings.tolerance)
        centres, has_settled = _converge(
            rule, centres, partial(_merged_sums, values, rule), settings.tolerance
        )
        if not has_settled:
            warn(f"The centres were still moving after {_MAX_PASSES} passes.")
    centres = centres[np.lexsort(centres.T[::-1])]
    return Clusters(*_classified(values, rule, centres), centres, corrected)


def _classified(values: Array, rule: Rule, centres: np.ndarray) -> tuple[Array, Array]:
    if not isinstance(values, Lazy):
        return rule.classify(values, centres)

    def part(number: int, chunk: Chunk) -> Array:
        return rule.classify(chunk.arrays[0], centres)[number]

    labels = apply(partial(part, 0), values, dtype=np.uint8, costly=True)
    return labels, apply(partial(part, 1), values, dtype=np.float32, leading=(rule.classes,))


def _merged_sums(values: Array, rule: Rule, centres: np.ndarray) -> np.ndarray:
    return np.sum(summarise(lambda chunk: rule.sums(chunk.arrays[0], centres), values), axis=0)


def _converge(
    rule: Rule, centres: np.ndarray, sums_at: Callable[[np.ndarray], np.ndarray], tolerance: float
) -> tuple[np.ndarray, bool]:
    for _ in range(_MAX_PASSES):
        rounded = centres.astype(np.float32)  # as the kernel sees them
        centres = rule.moved(rounded, sums_at(rounded))
        if (
            np.abs(centres - rounded) <= tolerance / np.array(rule.scales) + np.spacing(np.abs(rounded))
        ).all():
            return centres, True
    return centres, False


def _correct(fields: Sequence[Field], chunk: Chunk) -> Array:
    channels = chunk.arrays[0]
    corrected = namespace(channels).empty(channels.shape, np.float32)
    for field, channel, out in zip(fields, channels, corrected, strict=True):
        field.divide(channel, out, start=chunk.start)
    return corrected
