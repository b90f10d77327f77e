"""The marker watershed: each voxel takes the label of the neighbour that the flood reaches first."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from imgpipe.chunks import Box, Lazy, as_array, local, summarise
from imgpipe.chunks.boxes import all_of, shape_of
from imgpipe.compute import Array, namespace
from imgpipe.errors import DataError, plural, warn
from imgpipe.ops.flooding.chunked import flood_in_chunks
from imgpipe.ops.flooding.flood import Flood, Missed
from imgpipe.ops.grid import Layout, Step, bounding_box, count, overlap
from imgpipe.ops.labels import connected_components

_LARGEST_CUT = 0.7  # of the image. Copying a larger box saves nothing.


def watershed(
    image: Any,
    markers: Any,
    mask: Any = None,
    connectivity: int = 1,
    *,
    invert: bool = False,
    lines: bool = False,
) -> Array:
    """Flood an image from its markers, and label each voxel by the marker that reaches it first.

    Where no two values tie, this equals `skimage.segmentation.watershed`. A plateau is shared by
    distance. The result does not depend on the device, the threads or the memory order.

    Args:
        image: Heights, with one to three axes. NaN voxels count as outside the mask.
        markers: Integer labels of the same shape, 0 where there is no marker.
        mask: Where to flood. A marker outside it seeds nothing.
        connectivity: Along how many axes one step may move, from 1 to `image.ndim`.
        invert: Flood from the highest values down.
        lines: Where two labels meet, set the voxel nearer the crest to 0. Markers are spared.

    Returns:
        Labels in the dtype of `markers`, 0 outside the mask and on islands without a marker.

    >>> watershed(np.zeros(8), [1, 0, 0, 0, 0, 0, 0, 2]).tolist()
    [1, 1, 1, 1, 2, 2, 2, 2]
    """
    image = as_array(image)
    layout = Layout(image)
    steps = layout.steps(connectivity)
    markers = layout.volume(markers, "markers")
    volume, _, where = arrays = layout.volume(image, "image"), _as_int32(markers), layout.mask(mask)
    if isinstance(volume, Lazy):
        labels, reports = flood_in_chunks(arrays, steps, invert)
        missed = Missed(*map(sum, zip(*reports, strict=True)))
        if missed.voxels > missed.undefined:  # chunks cannot count what they share
            islands = connected_components(where & (labels == 0) & ~np.isnan(volume), connectivity)
            missed = missed._replace(islands=max(summarise(lambda c: int(c.arrays[0].max()), islands)))
    else:
        box = None if mask is None else bounding_box(where)
        labels, missed = _flood_within(box or all_of(volume.shape), arrays, steps, invert)
    _warn_of(missed)
    if lines:
        labels = local(partial(_with_lines, steps, invert), labels, volume, markers, dtype=np.int32, halo=1)
    return layout.restore(labels.astype(markers.dtype, copy=False) if markers.dtype.kind in "iu" else labels)


def _flood_within(
    box: Box, arrays: Sequence[Array], steps: Sequence[Step], invert: bool
) -> tuple[Array, Missed]:
    """A small mask costs only the box around it."""
    xp, shape = namespace(arrays[0]), arrays[0].shape
    if math.prod(shape_of(box)) > _LARGEST_CUT * math.prod(shape):
        return Flood(arrays, steps, invert).labels(all_of(shape))
    labels, cut = xp.zeros(shape, np.int32), [xp.ascontiguousarray(each[box]) for each in arrays]
    labels[box], missed = Flood(cut, steps, invert).labels(all_of(cut[0].shape))
    return labels, missed


def _warn_of(missed: Missed) -> None:
    if missed.undefined:
        warn(f"The watershed left out {plural(missed.undefined, 'NaN voxel')}.")
    if voxels := missed.voxels - missed.undefined:
        islands = plural(missed.islands, "island")
        warn(f"No marker reaches {islands} of the mask ({plural(voxels, 'voxel')}), left as 0.")


def _as_int32(markers: Array) -> Array:
    with np.errstate(invalid="ignore"):
        narrow = markers.astype(np.int32, copy=False)
    if not np.can_cast(markers.dtype, np.int32) and count(narrow != markers):
        raise DataError("Markers must be whole numbers that fit in 32 bits.")
    return narrow


def _with_lines(steps: Sequence[Step], invert: bool, labels: Array, image: Array, markers: Array) -> Array:
    line = namespace(labels).zeros(labels.shape, bool)
    free = markers == 0
    for step in steps:
        here, there = overlap(step)
        own, other = labels[here], labels[there]
        later = image[here] < image[there] if invert else image[here] > image[there]
        later |= (image[here] == image[there]) & (own > other)
        line[here] |= (own != other) & (other != 0) & free[here] & (later | ~free[there])
    return labels * ~line
