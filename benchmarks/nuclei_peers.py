"""What `nuclei` is compared with, in SciPy and scikit-image."""

from typing import Any

import numpy as np
from scipy import ndimage
from skimage import feature, filters, measure, morphology, segmentation

_COLUMNS = (
    *("label", "num_pixels", "area", "centroid", "equivalent_diameter_area", "inertia_tensor_eigvals"),
    *("intensity_mean", "intensity_std", "intensity_min", "intensity_max"),
)


def same_steps(image: np.ndarray, radius: float) -> tuple[np.ndarray, dict[str, Any]]:
    """The pipeline's steps, but with the radius given, which no library finds."""
    faces = ndimage.generate_binary_structure(image.ndim, 1)
    faces[(1,) * image.ndim] = False
    bounds = (
        limit(image, footprint=faces, mode="mirror")
        for limit in (ndimage.minimum_filter, ndimage.maximum_filter)
    )
    smooth = ndimage.gaussian_filter(image.clip(*bounds), 0.1 * radius, output=np.float32)
    flat = ndimage.white_tophat(smooth, 2 * round(3 * radius) + 1)
    inside = flat > filters.threshold_li(flat, tolerance=1e-3 * float(flat.std()))
    inside &= flat > 0.35 * ndimage.maximum_filter(flat, 2 * round(0.7 * radius) + 1)
    inside &= flat > 0.9 * ndimage.gaussian_filter(flat, 0.7 * radius)
    solid = ndimage.binary_fill_holes(inside)
    hills = ndimage.gaussian_filter(ndimage.distance_transform_edt(solid), 0.2 * radius, output=np.float32)
    near = ndimage.generate_binary_structure(image.ndim, 2)
    seeds, _ = ndimage.label(morphology.h_maxima(hills * solid, 0.015 * radius, near), near)
    labels = segmentation.watershed(-hills, seeds, 2, mask=solid)
    least = np.pi * (4 / 3 if image.ndim == 3 else 1) * (0.4 * radius) ** image.ndim
    labels = segmentation.relabel_sequential(labels * (np.bincount(labels.ravel()) >= least)[labels])[0]
    return labels, measure.regionprops_table(labels, image, _COLUMNS)


def textbook(image: np.ndarray, radius: float) -> tuple[np.ndarray, dict[str, Any]]:
    """The fewest steps: Otsu, distance, local maxima, watershed, and the same table."""
    smooth = ndimage.gaussian_filter(image, 1, output=np.float32)
    inside = smooth > filters.threshold_otsu(smooth)
    depth = ndimage.distance_transform_edt(inside)
    box = np.ones((2 * round(0.7 * radius) + 1,) * image.ndim)
    seeds = np.zeros(image.shape, bool)
    seeds[tuple(feature.peak_local_max(depth, footprint=box, exclude_border=False).T)] = True
    markers, _ = ndimage.label(seeds, np.ones((3,) * image.ndim))
    labels = segmentation.watershed(-depth, markers, mask=inside)
    return labels, measure.regionprops_table(labels, image, _COLUMNS)
