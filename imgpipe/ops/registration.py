"""Rigid alignment by mutual information, through SimpleITK. It runs on the host."""

import math
from collections.abc import Iterator

import numpy as np
import SimpleITK as sitk

from imgpipe.compute import ndimage
from imgpipe.errors import DataError, ImplausibleError
from imgpipe.ops.grid import every_nth
from imgpipe.ops.separable import gaussian

_WORKING_VOXELS = 1 << 20
_SAMPLES = (5_000, 10_000, 20_000)  # for each level of the pyramid
_SHRINK = (4, 2, 1)
_LEAST_SIDE = 8
_LEAST_SHARPNESS = 0.2  # one subject gives about 0.6, and two about 0.1
_WIDE_TURN = math.radians(35)


def rigid_index_map(
    moving: np.ndarray, moving_place: np.ndarray, fixed: np.ndarray, fixed_place: np.ndarray, verify: bool
) -> np.ndarray:
    """The matrix from indices of `fixed` to those of `moving` that show the same point.

    Each of these matrices has a row for each axis, and a last column for the offset. A place takes
    indices to coordinates that the two images share.
    """
    if min(*moving.shape, *fixed.shape) < _LEAST_SIDE or moving.ndim < 2:
        raise DataError(f"Alignment needs 2D or 3D images of at least {_LEAST_SIDE} voxels along each axis.")
    source, target = _working_copy(moving, moving_place), _working_copy(fixed, fixed_place)
    euler = sitk.Euler3DTransform if fixed.ndim == 3 else sitk.Euler2DTransform
    centred = euler(sitk.CenteredTransformInitializer(target, source, euler()))
    turned = list(_turned(centred))  # before the search moves it
    as_stated = euler(centred)
    as_stated.SetTranslation([0.0] * fixed.ndim)
    # Headers are right within one visit to the scanner, and centres of mass between visits.
    found = _search(source, target, [as_stated, centred])
    sharp = _is_sharp(source, target, found)
    if not sharp:
        found = _search(source, target, [*filter(None, [found]), *turned])
    if not found:
        raise DataError("The images overlap too little to be aligned.")
    if verify and not (sharp or _is_sharp(source, target, found)):
        raise ImplausibleError(
            "No position makes the images' details match. Do they show the same subject? "
            "To keep the best position anyway, set STEP.verify=false."
        )
    turn = np.reshape(euler(found).GetMatrix(), (fixed.ndim,) * 2)
    moved = turn @ fixed_place
    moved[:, -1] += np.array(found.TransformPoint([0.0] * fixed.ndim)) - moving_place[:, -1]
    return np.linalg.solve(moving_place[:, :-1], moved)


def _search(source: sitk.Image, target: sitk.Image, starts: list[sitk.Transform]) -> sitk.Transform | None:
    tried = filter(None, (_optimise(source, target, start, 0) for start in starts))
    best = min(tried, key=lambda outcome: outcome[0], default=None)
    for level in range(1, len(_SHRINK)):
        best = best and _optimise(source, target, best[1], level)
    return best[1] if best else None


def _turned(transform: sitk.Transform) -> Iterator[sitk.Transform]:
    for axis in range(3 if transform.GetDimension() == 3 else 1):
        for angle in -_WIDE_TURN, _WIDE_TURN:
            parameters, start = list(transform.GetParameters()), type(transform)(transform)
            parameters[axis] = angle
            start.SetParameters(parameters)
            yield start


def _working_copy(image: np.ndarray, place: np.ndarray) -> sitk.Image:
    spacing = np.linalg.norm(place[:, :-1], axis=0)
    coarse = (math.prod(spacing * image.shape) / _WORKING_VOXELS) ** (1 / image.ndim)
    steps = np.clip(np.rint(coarse / spacing), 1, np.array(image.shape) // _LEAST_SIDE).astype(int)
    small = every_nth(gaussian(image, (steps / 2).tolist()), steps)
    finite = small[np.isfinite(small)]
    low, high = np.percentile(finite, [0.5, 99.9]) if finite.size else (0, 0)
    if not low < high:
        raise DataError("A blank image cannot be aligned.")
    copy = sitk.GetImageFromArray(np.nan_to_num((small - low) / (high - low)).clip(0, 1).astype(np.float32).T)
    copy.SetSpacing((spacing * steps).tolist())
    copy.SetDirection((place[:, :-1] / spacing).ravel().tolist())
    copy.SetOrigin(place[:, -1].tolist())
    return copy


def _is_sharp(source: sitk.Image, target: sitk.Image, transform: sitk.Transform | None) -> bool:
    return transform is not None and _sharpness(source, target, transform) >= _LEAST_SHARPNESS


def _sharpness(source: sitk.Image, target: sitk.Image, transform: sitk.Transform) -> float:
    """The share of the mutual information in the target's bright parts that a shift of two voxels loses."""
    fixed = sitk.GetArrayFromImage(target)
    moved = sitk.GetArrayFromImage(sitk.Resample(source, target, transform, defaultPixelValue=np.nan))
    inside = ndimage(fixed).binary_erosion(fixed > fixed.mean(), iterations=3)

    def information(other: np.ndarray) -> float:
        both = inside & np.isfinite(other)
        joint = np.histogram2d(fixed[both], other[both], 24, [(0, 1), (0, 1)])[0] / max(both.sum(), 1)
        apart = np.outer(joint.sum(1), joint.sum(0))[joint > 0]
        return float((joint[joint > 0] * np.log(joint[joint > 0] / apart)).sum())

    shifted = np.mean([information(np.roll(moved, 2, axis)) for axis in range(fixed.ndim)])
    return float(1 - shifted / max(information(moved), 1e-9))


def _optimise(
    source: sitk.Image, target: sitk.Image, transform: sitk.Transform, level: int
) -> tuple[float, sitk.Transform] | None:
    shrink = min(_SHRINK[level], min(target.GetSize()) // _LEAST_SIDE)
    step = shrink * min(target.GetSpacing())
    voxels = target.GetNumberOfPixels() / shrink ** target.GetDimension()
    method = sitk.ImageRegistrationMethod()
    method.SetNumberOfWorkUnits(1)  # sums in a fixed order, for the same answer every time
    method.SetMetricAsMattesMutualInformation(32)
    method.SetMetricSamplingStrategy(method.RANDOM)
    method.SetMetricSamplingPercentage(min(1.0, _SAMPLES[level] / voxels), seed=1)
    method.SetMetricUseFixedImageGradientFilter(False)
    method.SetMetricUseMovingImageGradientFilter(False)
    method.SetInterpolator(sitk.sitkLinear)
    method.SetShrinkFactorsPerLevel([shrink])
    method.SetSmoothingSigmasPerLevel([step / 2 * (shrink > 1)])
    method.SetOptimizerAsRegularStepGradientDescent(step / 2, step / 200, 200, 0.6, 1e-10)
    method.SetOptimizerScalesFromPhysicalShift()
    method.SetInitialTransform(transform)
    try:
        method.Execute(target, source)
    except RuntimeError:
        return None
    return method.GetMetricValue(), transform
