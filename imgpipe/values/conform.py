"""Bring an image to the kind and the grid that its user expects, where that loses nothing."""

import itertools
from dataclasses import replace

import numpy as np

from imgpipe.chunks import Chunk, local, summarise
from imgpipe.compute import namespace
from imgpipe.errors import DataError
from imgpipe.values.image import Image, Kind

_TOLERANCE_VOXELS = 0.05


def as_kind(image: Image, kind: Kind) -> Image:
    data = image.data
    if kind == "mask" and data.dtype != bool:
        if data.dtype.kind == "f":
            lows, highs = zip(*summarise(_positive_range, data), strict=True)
            if max(highs) < 1.001 and min(lows) < max(highs) / 2:
                raise DataError("It holds probabilities, but a mask must be 0 outside. Threshold it first.")
        data = data > 0
    elif kind == "labels" and data.dtype.kind == "f":
        whole = local(_rounded, data, dtype=data.dtype)
        if not all(summarise(_is_whole, data, whole)):
            raise DataError("It holds fractions or huge numbers, but labels must be whole numbers.")
        data = whole.astype(np.int32)
    return image if data is image.data and kind == image.kind else image.with_data(data, kind)


def _positive_range(chunk: Chunk) -> tuple[float, float]:
    values = chunk.arrays[0][chunk.arrays[0] > 0]
    return (float(values.min()), float(values.max())) if values.size else (np.inf, 0)


def _rounded(values: np.ndarray) -> np.ndarray:
    return namespace(values).rint(namespace(values).nan_to_num(values))


def _is_whole(chunk: Chunk) -> bool:
    """Labels saved as scaled integers come back a little off."""
    values, whole = chunk.arrays
    return not ((abs(values - whole) > 0.01).any() or abs(whole).max() >= 2**31)


def on_grid_of(image: Image, reference: Image) -> Image:
    """The same voxels in the reference's axis order. An image with no geometry need only match its shape."""
    if image is reference:
        return image
    if image.shape == reference.shape:
        if image.unit == reference.unit and image.affine.tolist() == reference.affine.tolist():
            return _placed(image, image.data, reference)
        if is_unplaced(image) or is_unplaced(reference):
            return _placed(image, image.data, reference)
    rank, extra = len(reference.shape), image.data.ndim - len(image.shape)
    if sorted(image.shape) == sorted(reference.shape) and not (is_unplaced(image) or is_unplaced(reference)):
        # Where the corners of the reference's grid fall among this image's indices.
        corners = np.array(list(itertools.product(*((0, length - 1) for length in reference.shape))))
        world = corners @ reference.affine_mm[:3, :rank].T + reference.affine_mm[:3, 3]
        for order in itertools.permutations(range(rank)):
            for flips in itertools.product((False, True), repeat=rank):
                indices = np.where(flips, np.array(reference.shape) - 1 - corners, corners)
                own = indices @ image.affine_mm[:3, list(order)].T + image.affine_mm[:3, 3]
                finest = np.linalg.norm(reference.affine_mm[:3, :rank], axis=0).min()
                fits = tuple(image.shape[axis] for axis in order) == reference.shape
                if fits and np.abs(own - world).max() <= _TOLERANCE_VOXELS * finest:
                    turned = image.data.transpose(*range(extra), *(extra + axis for axis in order))
                    steps = (slice(None, None, -1 if flip else 1) for flip in (False,) * extra + flips)
                    return _placed(image, turned[tuple(steps)], reference)
    raise DataError(
        f"It lies on another grid than the image: {_describe(image)}, against {_describe(reference)}. "
        "Resample it onto the image first, as the stage resample_like does."
    )


def is_unplaced(image: Image) -> bool:
    return image.unit is None and np.array_equal(image.affine, np.eye(4))


def _placed(image: Image, data: np.ndarray, reference: Image) -> Image:
    axes = (*image.axes[: data.ndim - len(reference.shape)], *reference.spatial_axes)
    return replace(reference, data=data, kind=image.kind, names=image.names, axes=axes, items=image.items)


def _describe(image: Image) -> str:
    shape = " × ".join(map(str, image.shape))
    if is_unplaced(image):
        return f"{shape} voxels"
    spacing = " × ".join(f"{size:.4g}" for size in image.spacing)
    origin = ", ".join(f"{along:.5g}" for along in image.affine[:3, 3])
    return f"{shape} voxels of {spacing} {image.unit or 'units'} from ({origin})"
