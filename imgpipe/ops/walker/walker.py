"""The random walker (Grady 2006), with scikit-image's weights."""

import math
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from imgpipe.compute import Array, device_of, kernel, namespace
from imgpipe.compute.language import Flags, Floats, Ints, Sums, f32, i32
from imgpipe.compute.maths import is_finite
from imgpipe.compute.memory import available_gpu_memory, available_memory, gigabytes
from imgpipe.errors import DataError, UsageError
from imgpipe.ops.components import components_touching
from imgpipe.ops.grid import Layout, as_float32, bounding_box, widened
from imgpipe.ops.labels import compact, label_sizes
from imgpipe.ops.walker.lattice import Lattice
from imgpipe.slabs import Slab, on_slabs
from imgpipe.slabs.splitting import planes_first, sizes_planes_first

_STANDARD_DEVIATION = 0.25  # about that of an image that fills the range from 0 to 1
_MOST_LABELS = 32_767


class Walk(NamedTuple):
    labels: Array
    probabilities: Array  # float32, with a first axis for the labels that are seeded, in rising order


def random_walker(
    image: Array,
    seeds: Array,
    beta: float = 130,
    mask: Array | None = None,
    *,
    spacing: Sequence[float] | None = None,
    channel_axis: int | None = None,
    standardise: bool = False,
    tolerance: float = 1e-3,
) -> Walk:
    """Give each voxel the label whose seeds a random walk from it is likeliest to meet first.

    Voxels that no seed can reach get the label 0, and so do those that are NaN or outside the mask.

    Args:
        image: One to three spatial axes. As in scikit-image, integers are divided by their type's
            greatest value, and floats should lie between about -1 and 1.
        seeds: Whole numbers: 0 where unknown, and below 0 to leave a voxel out.
        beta: How hard an edge is to cross. A step weighs exp(-beta × gradient² / (10 × deviation)) + 1e-10.
        mask: Where walks may go.
        spacing: The voxel's size along each spatial axis, which divides the gradients.
        channel_axis: The image's axis of channels, if it has one.
        standardise: First give each channel a deviation of 0.25 in the box around the unknown voxels,
            so that its unit has no effect.
        tolerance: The error that a probability may have.

    >>> walk = random_walker(np.zeros(5), np.array([1, 0, 0, 0, 2]))
    >>> walk.probabilities[1].round(3).tolist()
    [0.0, 0.25, 0.5, 0.75, 1.0]
    """
    xp = namespace(image)
    image = xp.asarray(image)
    channels = [image] if channel_axis is None else list(xp.moveaxis(image, channel_axis, 0))
    layout = Layout(channels[0])
    sizes = layout.spacing(spacing)
    if not (0 <= beta < math.inf and 1e-8 <= tolerance < 1):
        raise UsageError("beta must be 0 or more, and the tolerance from 1e-8 to below 1.")
    volumes = [layout.volume(as_float32(channel), "image") for channel in channels]
    seeds = layout.volume(seeds, "seeds")
    classes, names = _classes_of(seeds, layout.mask(mask), volumes)
    _check_room(len(names), classes)
    probabilities = xp.zeros((len(names), *classes.shape), np.float32)
    if unknown := bounding_box(classes == 0):
        box = widened(unknown, (1, 1, 1))
        near, cut = _reachable(classes[box]), [volume[box] for volume in volumes]
        channels_near = xp.stack(cut) if len(cut) > 1 else xp.ascontiguousarray(cut[0])[None]
        classes[box] = near
        if standardise:
            sharpness = [_STANDARD_DEVIATION / _variance([each], near) for each in channels_near]
        else:
            unit = 1 / np.iinfo(image.dtype).max if image.dtype.kind in "iu" else 1
            sharpness = [unit / math.sqrt(_variance(volumes, None))] * len(volumes)
        sharpness = [beta * each / (10 * math.sqrt(len(volumes))) for each in sharpness]
        sizes = sizes_planes_first(sizes, near)
        solver = partial(_probabilities_in, len(names) - 1, sharpness, sizes, tolerance)
        arrays = planes_first(channels_near), planes_first(near)
        solved = on_slabs(solver, *arrays, halo=1, work=lambda: arrays[1] == 0)
        probabilities[(slice(-1), *box)] = solved.reshape(len(solved), *near.shape)
    labels = xp.empty(classes.shape, seeds.dtype)
    _decide(
        labels.size, labels.size, len(names), xp.asarray(names, seeds.dtype), classes, probabilities, labels
    )
    return Walk(layout.restore(labels), layout.restore(probabilities))


def _classes_of(seeds: Array, mask: Array, volumes: Sequence[Array]) -> tuple[Array, list[int]]:
    """The seeds numbered from 1 without gaps, with -1 where no walk may go, and each one's label."""
    if seeds.dtype.kind not in "biu":
        raise DataError(f"The seeds hold {seeds.dtype} values, but must hold whole numbers.")
    xp, seeds = namespace(seeds), seeds.view(np.uint8) if seeds.dtype == bool else seeds
    names = [label for label in label_sizes(seeds)[0].tolist() if label > 0]
    if not names:
        raise DataError("The seeds are empty. Give each region at least one, and the background too.")
    if len(names) > _MOST_LABELS:
        raise DataError(f"The seeds have {len(names):,} labels, but can have at most {_MOST_LABELS:,}.")
    rows, labels = compact(seeds)
    numbers = np.where(labels < 0, -1, np.searchsorted(np.array(names, labels.dtype), labels, "right"))
    classes = xp.empty(seeds.shape, np.int16)
    _number(classes.size, xp.asarray(numbers.astype(np.int16)), rows, mask, classes)
    for volume in volumes:
        _leave_out_undefined(classes.size, volume, classes)
    return classes, names


def _reachable(classes: Array) -> Array:
    """Without the parts that hold no seed, for which the equations have no one answer."""
    classes = namespace(classes).ascontiguousarray(classes)
    if classes.min() < 0:
        classes[~components_touching(classes >= 0, classes > 0)] = -1
    return classes


def _check_room(labels: int, classes: Array) -> None:
    needed = 2 * 4 * labels * classes.size
    room = available_gpu_memory() if device_of(classes) == "cuda" else available_memory()
    if labels > 2 and needed > room:
        raise DataError(
            f"{labels:,} labels' probabilities take {gigabytes(needed)}, but {gigabytes(room)} is free. "
            "A watershed suits many objects."
        )


def _variance(volumes: Sequence[Array], classes: Array | None) -> float:
    """Of the finite values, or of those where walks may go. It is never 0."""
    where = namespace(volumes[0]).zeros(volumes[0].shape, np.int16) if classes is None else classes
    mean = 0.0
    for _ in range(2):  # the second time around the mean, which keeps the digits
        count, total, squares = np.sum(
            [_moments(each.size, mean, each, where) for each in volumes], 0
        ).tolist()
        shift = total / max(count, 1)
        mean = float(f32(mean + shift))
    return max(squares / max(count, 1) - shift**2, 1e-30)


def _probabilities_in(
    count: int, sharpness: list[float], spacing: tuple[float, ...], tolerance: float, slab: Slab
) -> Array:
    lattice, classes = Lattice(slab, sharpness, spacing), slab.arrays[1]
    probabilities = namespace(classes).empty((count, len(slab.own), *classes.shape[1:]), np.float32)
    for nth in range(count):
        probabilities[nth] = lattice.probability(nth + 1, tolerance)
    return probabilities


@kernel(grain=1 << 16)
def _number(i: int, numbers: Ints, rows: Ints, mask: Flags, classes: Ints) -> None:
    classes[i] = i32(numbers[rows[i]]) if mask[i] else i32(-1)


@kernel(grain=1 << 17)
def _leave_out_undefined(i: int, values: Floats, classes: Ints) -> None:
    classes[i] = i32(classes[i]) if is_finite(values[i]) else i32(-1)


@kernel(sums=3, grain=1 << 14)
def _moments(i: int, sums: Sums, centre: f32, values: Floats, classes: Ints) -> None:
    counts = is_finite(values[i]) & (classes[i] >= 0)
    offset = values[i] - centre if counts else f32(0)
    sums[0] += f32(counts)
    sums[1] += offset
    sums[2] += offset * offset


@kernel()
def _decide(
    i: int, size: int, count: int, names: Ints, classes: Ints, probabilities: Floats, labels: Ints
) -> None:
    """The last label gets what the others leave."""
    left = f32(1)
    best = 0
    most = f32(-1)
    for nth in range(count):
        solved = min(max(probabilities[nth * size + i], f32(0)), left) if nth + 1 < count else left
        share = solved if classes[i] == 0 else f32(classes[i] == nth + 1)
        probabilities[nth * size + i] = share
        left -= share
        best = nth if share > most else best
        most = max(most, share)
    labels[i] = names[best] * (classes[i] >= 0)
