"""How each stage is called, and what a user would call instead. It imports no library that it does not time.

A peer is a function of its library and the scene. On a GPU, it gets CuPy's or cuCIM's twin of that library.
"""

from collections.abc import Callable
from importlib import import_module
from typing import Any

import numpy as np

type Peer = Callable[[Any, Any], Any]

# Each library's module on the CPU, and on a GPU.
_MODULES = {
    "numpy": ("numpy", "cupy"),
    "scipy": ("scipy.ndimage", "cupyx.scipy.ndimage"),
    "skimage": ("skimage", "cucim.skimage"),
    "sklearn": ("sklearn.decomposition", None),
    "opencv": ("cv2", None),
    "itk": ("SimpleITK", None),
    **{name: (name, None) for name in ("cc3d", "edt", "fill_voids", "skfuzzy")},
}
_COLUMNS = (
    *("label", "area", "centroid", "equivalent_diameter_area", "inertia_tensor_eigvals"),
    *("intensity_mean", "intensity_std", "intensity_min", "intensity_max"),
)


def library(name: str, device: str, image: Any = None) -> Any:
    """None where it is not installed, or does not take such an image."""
    module = _MODULES[name][device == "cuda"]
    if not module or (name == "opencv" and image is not None and image.ndim != 2):
        return None
    try:
        return import_module(module)
    except ImportError:
        return None


class Job:
    """`given` has the parameters, and the scene's name for each image that it calls otherwise."""

    def __init__(
        self, stage: str, given: dict[str, Any] | None = None, title: str = "", **peers: Peer
    ) -> None:
        self.stage, self.given, self.title, self.peers = stage, given or {}, title or stage, peers


def _ball(radius: int, like: Any) -> Any:
    ball = sum(along**2 for along in np.ogrid[(slice(-radius, radius + 1),) * like.ndim]) <= radius**2
    return ball if isinstance(like, np.ndarray) else import_module("cupy").asarray(ball)


def _itk(name: str, *arrays: np.ndarray, **options: Any) -> np.ndarray:
    itk = import_module("SimpleITK")
    images = (itk.GetImageFromArray(each.view("u1") if each.dtype == bool else each) for each in arrays)
    return itk.GetArrayFromImage(getattr(itk, name)(*images, **options))


def _blurred_by_opencv(cv: Any, image: np.ndarray, sigma: float) -> np.ndarray:
    weights = cv.getGaussianKernel(2 * round(4 * sigma) + 1, sigma, cv.CV_32F)
    return cv.sepFilter2D(image, cv.CV_32F, weights, weights)


def _steepness_by_opencv(cv: Any, s: Any) -> np.ndarray:
    smooth = _blurred_by_opencv(cv, s.image, 1)
    return cv.magnitude(*(cv.Sobel(smooth, -1, dx, 1 - dx, ksize=1, scale=0.5) for dx in (0, 1)))


def _despeckled(ndimage: Any, s: Any) -> Any:
    faces = _ball(1, s.image)
    faces[(1,) * s.image.ndim] = False
    return s.image.clip(
        *(f(s.image, footprint=faces) for f in (ndimage.minimum_filter, ndimage.maximum_filter))
    )


def _normalised(xp: Any, s: Any) -> Any:
    low, high = xp.percentile(s.image, xp.array([1, 99.8])).astype(np.float32)
    return (s.image - low) / (high - low)


def _cropped_to_mask(xp: Any, s: Any) -> Any:
    axes = set(range(s.mask.ndim))
    spans = (xp.flatnonzero(s.mask.any(tuple(axes - {axis}))) for axis in axes)
    return s.image[tuple(slice(int(span[0]), int(span[-1]) + 1) for span in spans)].copy()


def _large_objects(xp: Any, s: Any) -> Any:
    kept = xp.bincount(s.labels.ravel()) >= 8
    kept[0] = False
    return (kept.cumsum() * kept).astype(np.int32)[s.labels]


def _measured_by_itk(itk: Any, s: Any) -> list[Any]:
    found = itk.LabelIntensityStatisticsImageFilter()
    found.Execute(itk.GetImageFromArray(s.labels.view("u4")), itk.GetImageFromArray(s.image))
    columns = found.GetCentroid, found.GetPrincipalMoments, found.GetMean, found.GetStandardDeviation
    return [[column(label) for column in columns] for label in found.GetLabels()]


def _profiles(xp: Any, s: Any) -> list[Any]:
    axes = set(range(s.image.ndim))
    sums = [s.image.sum(tuple(axes - {axis}), np.float64) for axis in axes]
    if s.image.ndim == 2:
        lines = range(1 - len(s.image), s.image.shape[1])
        sums += [
            xp.stack([each.trace(n, dtype=np.float64) for n in lines]) for each in (s.image, s.image[::-1])
        ]
    return [(each, xp.diff(each)) for each in sums]


def _scored(ndimage: Any, s: Any) -> list[Any]:
    first, second = (mask & ~ndimage.binary_erosion(mask) for mask in (s.labels > 0, s.truth > 0))
    return [ndimage.distance_transform_edt(~one)[other] for one, other in ((first, second), (second, first))]


def _object_stack(sk: Any, s: Any) -> list[Any]:
    pictures = (each.image_intensity for each in sk.measure.regionprops(s.labels, s.image))
    return [sk.transform.resize(each.sum(0) if each.ndim == 3 else each, (16, 16)) for each in pictures]


def _rescaled(image: Any, factor: float) -> list[int]:
    return [round(length * factor) for length in image.shape]


JOBS = [
    Job(
        "arithmetic",
        {"operation": "subtract"},
        numpy=lambda xp, s: xp.subtract(s.image, s.other, dtype=xp.result_type(s.image.dtype, "f4")),
    ),
    Job("rescale", {"factor": 2, "offset": 1}, numpy=lambda xp, s: s.image * np.float32(2) + np.float32(1)),
    Job("pick", {"image": "channels", "index": 1}),
    Job("stack", {"images": ["image", "other"]}, numpy=lambda xp, s: xp.stack([s.image, s.other])),
    Job("project", {"image": "channels", "axis": "channel"}, numpy=lambda xp, s: s.channels.max(0)),
    Job(
        "project",
        {"image": "channels", "axis": "channel", "method": "mean"},
        "project, mean",
        numpy=lambda xp, s: s.channels.mean(0, np.float32),
    ),
    Job(
        "pca",
        {"image": ["channels"]},
        sklearn=lambda sk, s: sk.PCA(3).fit_transform(s.channels.reshape(3, -1).T.astype("f4")),
    ),
    *(
        Job(
            "gaussian",
            {"sigma": sigma},
            f"gaussian, σ {sigma}",
            scipy=lambda nd, s, sigma=sigma: nd.gaussian_filter(s.image, sigma, output=np.float32),
            opencv=lambda cv, s, sigma=sigma: _blurred_by_opencv(cv, s.image, sigma),
            itk=lambda _, s, sigma=sigma: _itk("SmoothingRecursiveGaussian", s.image, sigma=sigma),
        )
        for sigma in (2, 12)
    ),
    *(
        Job(
            "median",
            {"radius": radius},
            f"median, r {radius}",
            scipy=lambda nd, s, r=radius: nd.median_filter(s.image, footprint=_ball(r, s.image)),
            opencv=lambda cv, s, r=radius: cv.medianBlur(s.image, 2 * r + 1),
        )
        for radius in (1, 2)
    ),
    Job("despeckle", scipy=_despeckled),
    Job(
        "bilateral",
        opencv=lambda cv, s: cv.bilateralFilter(s.image.astype("f4"), 7, 10, 1.5),
        itk=lambda _, s: _itk(
            "Bilateral", s.image.astype("f4"), domainSigma=1.2, rangeSigma=float(s.image.std())
        ),
    ),
    Job(
        "gradient_magnitude",
        scipy=lambda nd, s: nd.gaussian_gradient_magnitude(s.image, 1, np.float32),
        opencv=_steepness_by_opencv,
    ),
    Job(
        "subtract_background",
        {"radius": 15},
        scipy=lambda nd, s: nd.white_tophat(s.image, 31),
        opencv=lambda cv, s: cv.morphologyEx(s.image, cv.MORPH_TOPHAT, np.ones((31, 31), "u1")).astype("f4"),
    ),
    Job("normalise", numpy=_normalised),
    Job("fill_missing", {"image": "gappy", "guide": "image"}),
    Job(
        "resample",
        {"spacing": 0.75},
        scipy=lambda nd, s: nd.zoom(s.image, 1 / 0.75, np.float32, order=1),
        opencv=lambda cv, s: cv.resize(s.image.astype("f4"), _rescaled(s.image, 1 / 0.75)[::-1]),
    ),
    Job(
        "resample",
        {"image": "labels", "spacing": 2},
        "resample, labels",
        scipy=lambda nd, s: nd.zoom(s.labels, 0.5, order=0),
        opencv=lambda cv, s: cv.resize(
            s.labels, _rescaled(s.labels, 0.5)[::-1], interpolation=cv.INTER_NEAREST
        ),
    ),
    Job("resample_like", {"like": "other"}, scipy=lambda nd, s: nd.shift(s.image, 0, np.float32, order=1)),
    Job("crop", numpy=lambda xp, s: s.image[(slice(3, -3),) * s.image.ndim].copy()),
    Job("crop_to_mask", numpy=_cropped_to_mask),
    *(
        Job(
            "morphology",
            {"operation": "open", "radius": radius},
            f"morphology, r {radius}",
            scipy=lambda nd, s, r=radius: nd.binary_opening(s.mask, _ball(r, s.mask)),
            skimage=lambda sk, s, r=radius: sk.morphology.isotropic_opening(s.mask, r),
            opencv=lambda cv, s, r=radius: cv.morphologyEx(
                s.mask.view("u1"), cv.MORPH_OPEN, _ball(r, s.mask).view("u1")
            ),
        )
        for radius in (1, 4)
    ),
    Job(
        "fill_holes",
        scipy=lambda nd, s: nd.binary_fill_holes(s.mask),
        fill_voids=lambda fv, s: fv.fill(s.mask),
    ),
    Job(
        "distance",
        scipy=lambda nd, s: nd.distance_transform_edt(s.mask),
        edt=lambda edt, s: edt.edt(s.mask, parallel=0),
        opencv=lambda cv, s: cv.distanceTransform(s.mask.view("u1"), cv.DIST_L2, cv.DIST_MASK_PRECISE),
    ),
    Job("invert_mask", numpy=lambda xp, s: ~s.mask),
    Job(
        "combine_masks",
        {"other": "other_mask", "operation": "and"},
        numpy=lambda xp, s: s.mask & s.other_mask,
    ),
    Job("volumes", numpy=lambda xp, s: xp.bincount(s.labels.ravel()).tolist()),
    Job(
        "measure",
        {"image": "image"},
        skimage=lambda sk, s: sk.measure.regionprops_table(s.labels, s.image, _COLUMNS),
        itk=_measured_by_itk,
    ),
    Job("profiles", numpy=_profiles),
    Job("score", scipy=_scored),
    Job("object_size"),
    Job(
        "peaks",
        {"prominence": 0.1},
        skimage=lambda sk, s: sk.morphology.h_maxima(s.image.astype("f4"), 0.1, _ball(1, s.image)),
    ),
    Job(
        "label",
        scipy=lambda nd, s: nd.label(s.mask),
        cc3d=lambda cc3d, s: cc3d.connected_components(s.mask, connectivity=2 * s.mask.ndim),
        opencv=lambda cv, s: cv.connectedComponents(s.mask.view("u1"), connectivity=4),
    ),
    Job(
        "label",
        {"connectivity": 3},
        "label, corners",
        scipy=lambda nd, s: nd.label(s.mask, np.ones((3,) * s.mask.ndim, bool)),
        cc3d=lambda cc3d, s: cc3d.connected_components(s.mask, connectivity=3**s.mask.ndim - 1),
        opencv=lambda cv, s: cv.connectedComponents(s.mask.view("u1"), connectivity=8),
    ),
    Job("filter_size", {"min_voxels": 8}, numpy=_large_objects),
    Job("clear_border", skimage=lambda sk, s: sk.segmentation.clear_border(s.labels)),
    Job("select_labels", {"keep": [1, 3]}, numpy=lambda xp, s: (s.labels == 1) | (s.labels == 3)),
    Job(
        "threshold",
        skimage=lambda sk, s: s.image > sk.filters.threshold_otsu(s.image),
        opencv=lambda cv, s: cv.threshold(s.image, 0, 1, cv.THRESH_OTSU),
    ),
    Job(
        "threshold",
        {"method": "li"},
        "threshold, Li",
        skimage=lambda sk, s: s.image > sk.filters.threshold_li(s.image),
    ),
    Job("threshold", {"value": 0.5}, "threshold, fixed", numpy=lambda xp, s: s.image > 0.5),
    Job("multi_otsu", skimage=lambda sk, s: sk.filters.threshold_multiotsu(s.image).searchsorted(s.image)),
    Job(
        "multilevel_threshold",
        skimage=lambda sk, s: sk.filters.threshold_multiotsu(s.image.astype("f4"), 4).searchsorted(s.image),
    ),
    Job(
        "local_threshold",
        {"radius": 5},
        scipy=lambda nd, s: s.image > nd.gaussian_filter(s.image, 5, output=np.float32),
        opencv=lambda cv, s: s.image > _blurred_by_opencv(cv, s.image, 5),
    ),
    Job(
        "fuzzy_cmeans",
        skfuzzy=lambda fuzzy, s: fuzzy.cmeans(s.image.reshape(1, -1), 3, 2, 0.005, 1000, seed=0),
    ),
    Job(
        "watershed",
        {"invert": True},
        skimage=lambda sk, s: sk.segmentation.watershed(s.image.max() - s.image, s.markers),
        itk=lambda _, s: _itk(
            "MorphologicalWatershedFromMarkers", s.image.max() - s.image, s.markers, markWatershedLine=False
        ),
    ),
    Job(
        "watershed",
        {"mask": "mask"},
        "watershed, masked",
        skimage=lambda sk, s: sk.segmentation.watershed(s.image, s.markers, mask=s.mask),
    ),
    Job(
        "confident_seeds",
        numpy=lambda xp, s: (s.memberships[0] > 0.9) + np.uint8(2) * (s.memberships[1] > 0.9),
    ),
    Job("random_walker", skimage=lambda sk, s: sk.segmentation.random_walker(s.image, s.seeds, prob_tol=1)),
    Job("level_set", skimage=lambda sk, s: sk.segmentation.morphological_chan_vese(s.image, 3, s.mask)),
    Job("object_stack", {"image": "image", "size": 16}, skimage=_object_stack),
    Job("slice_stack"),
    Job(
        "profile_features",
        {"lines": ["rows", "columns"], "measures": ["sum"]},
        numpy=lambda xp, s: xp.hstack([s.glyphs.sum(axis, np.float32) for axis in (2, 1)]),
    ),
    Job("feature_table"),
]
