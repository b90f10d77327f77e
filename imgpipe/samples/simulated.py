"""Scans made from the packaged head. They show how a pipeline is used, and nothing about its accuracy."""

import numpy as np

from imgpipe.samples.packaged import head
from imgpipe.values import Image

_LESION_CENTRE, _LESION_RADII = (120, 140, 98), (11, 15, 12)  # voxels, in the right frontal lobe
_LESION_LEVEL, _LESION_NOISE = 180, 6
_T2_FOR_T1 = {0: 0, 15: 10, 30: 220, 85: 120, 112: 75, 254: 110}  # air, bone, CSF, GM, WM and fat
_T2_SHIFT_MM = 4, -6, 3


def t2() -> Image:
    """`head()` with a T2's contrast, in slices of 2 mm, and a few millimetres out of place."""
    scan = head()
    values = np.interp(scan.data[:, :, ::2], list(_T2_FOR_T1), list(_T2_FOR_T1.values()))
    affine = scan.affine @ np.diag([1, 1, 2, 1])
    affine[:3, 3] += _T2_SHIFT_MM
    return Image(values.astype(np.uint8), affine, scan.unit)


def lesion() -> Image:
    """`head()` with a bright mass planted in it."""
    scan = head()
    inside, values = _mass(scan.shape), scan.data.copy(order="K")
    values[inside] = np.random.default_rng(0).normal(_LESION_LEVEL, _LESION_NOISE, np.count_nonzero(inside))
    return scan.with_data(values)


def lesion_truth() -> Image:
    """The mask of the mass in `lesion()`."""
    scan = head()
    return scan.with_data(_mass(scan.shape), "mask")


def _mass(shape: tuple[int, ...]) -> np.ndarray:
    """An ellipsoid with lobes."""
    x, y, z = np.ix_(
        *(
            (np.arange(length, dtype=np.float32) - centre) / radius
            for length, centre, radius in zip(shape, _LESION_CENTRE, _LESION_RADII, strict=True)
        )
    )
    return x**2 + y**2 + z**2 < 1 + 0.4 * np.sin(4 * x + 1) * np.sin(4 * y) * np.cos(3 * z)
