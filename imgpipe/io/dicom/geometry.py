"""Put DICOM frames in order by their position, and refuse any that form no regular grid."""

from typing import NamedTuple

import numpy as np

from imgpipe.errors import DataError
from imgpipe.io.common import LPS, affine_from
from imgpipe.io.dicom.frames import Frame

_SAME_MM = 0.005
_SAME_DIRECTION = 2e-3
_OFF_GRID = 0.05  # of the step between slices, since positions are rounded


class Arrangement(NamedTuple):
    order: np.ndarray  # the frames' indices, by volume and slice
    affine: np.ndarray
    unit: str | None
    leading: str  # what the volumes are


def arrange(frames: list[Frame]) -> Arrangement:
    first = frames[0]
    unit = "mm" if first.spacing and min(first.spacing) > 0 else None
    sizes = np.array(first.spacing)[::-1] if unit else np.ones(2)
    if any(frame.position is None for frame in frames):
        if len({frame.identity[0] for frame in frames}) > 1:
            raise DataError("Some of its images state no position, so they cannot be stacked. Name one file.")
        return Arrangement(np.arange(len(frames))[:, None], affine_from(np.diag(sizes)), unit, "item")
    if np.ptp([frame.orientation or [] for frame in frames], axis=0).max() > _SAME_DIRECTION:
        raise DataError("Its slices lie in different planes, as a localiser's do, so they form no volume.")
    if np.ptp([frame.spacing or [0, 0] for frame in frames], axis=0).max() > 1e-3 * sizes.min():
        raise DataError("Its slices have different pixel sizes, so they form no volume.")

    directions = np.reshape(first.orientation or [], (2, 3))
    normal = np.cross(*directions)
    positions = np.array([frame.position for frame in frames])
    order = _by_volume_and_slice(frames, positions @ normal)
    places = positions[order]
    if places.shape[1] == 1:
        step = normal * abs(first.number("SpacingBetweenSlices", "SliceThickness") or 1)
    else:  # with a tilted gantry, this is not along the normal
        step = (places[0, -1] - places[0, 0]) / (places.shape[1] - 1)
    expected = places[0, 0] + np.arange(places.shape[1])[:, None] * step
    if np.abs(places - expected).max() > _OFF_GRID * np.linalg.norm(step):
        gaps = np.diff(places[0] @ normal)
        if not gaps.size or np.ptp(gaps) < _OFF_GRID * gaps.min():
            raise DataError("Its slices are shifted sideways against each other, so they form no volume.")
        raise DataError(
            f"Its slices are unevenly spaced, from {gaps.min():.4g} to {gaps.max():.4g} mm apart. "
            "A slice may be missing."
        )
    edges = np.column_stack([*(directions * sizes[:, None]), step])
    return Arrangement(order, LPS @ affine_from(edges, places[0, 0]), unit, "time")


def _by_volume_and_slice(frames: list[Frame], depths: np.ndarray) -> np.ndarray:
    rising = depths.argsort(kind="stable")
    slices = []
    for group in np.split(rising, np.flatnonzero(np.diff(depths[rising]) > _SAME_MM) + 1):
        indices = group.tolist()
        if len(indices) > 1:  # time points or echoes, or copies of a file
            distinct = {(*frames[n].rank(), *frames[n].identity): n for n in indices}
            indices = [distinct[key] for key in sorted(distinct)]
            if len({key[:-2] + key[-1:] for key in distinct}) < len(distinct):
                raise DataError(
                    "Several of its images share a position, and nothing says in which order they come."
                )
        slices.append(indices)
    counts = set(map(len, slices))
    if len(counts) > 1:
        raise DataError(
            f"Some positions have {min(counts)} images and others {max(counts)}. A slice may be missing."
        )
    return np.array(slices).T
