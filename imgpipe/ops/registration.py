"""Rigid alignment by mutual information, through SimpleITK. It runs on the host."""

import math

import numpy as np
import SimpleITK as sitk

from imgpipe.errors import DataError
from imgpipe.ops.grid import as_float32
from imgpipe.ops.separable import gaussian

_WORKING_VOXELS = 1 << 20
_SAMPLES = (5_000, 10_000, 20_000)  # for each level of the pyramid
_SHRINK = (4, 2, 1)
_LEAST_SIDE = 8


def rigid_index_map(
    moving: np.ndarray, moving_place: np.ndarray, fixed: np.ndarray, fixed_place: np.ndarray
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
    as_stated = euler(centred)
    as_stated.SetTranslation([0.0] * fixed.ndim)
    # Headers are right within a session, and centres of mass between sessions.
    tried = [outcome for start in (as_stated, centred) if (outcome := _optimise(source, target, start, 0))]
    best = min(tried, key=lambda outcome: outcome[0], default=None)
    for level in range(1, len(_SHRINK)):
        best = best and _optimise(source, target, best[1], level)
    if not best:
        raise DataError("The images overlap too little to be aligned.")
    turn = np.reshape(euler(best[1]).GetMatrix(), (fixed.ndim,) * 2)
    moved = turn @ fixed_place
    moved[:, -1] += np.array(best[1].TransformPoint([0.0] * fixed.ndim)) - moving_place[:, -1]
    return np.linalg.solve(moving_place[:, :-1], moved)


def _working_copy(image: np.ndarray, place: np.ndarray) -> sitk.Image:
    spacing = np.linalg.norm(place[:, :-1], axis=0)
    coarse = (math.prod(spacing * image.shape) / _WORKING_VOXELS) ** (1 / image.ndim)
    steps = np.clip(np.rint(coarse / spacing), 1, np.array(image.shape) // _LEAST_SIDE).astype(int)
    small = gaussian(as_float32(image), (steps / 2).tolist())[
        tuple(slice(None, None, step) for step in steps)
    ]
    finite = small[np.isfinite(small)]
    low, high = np.percentile(finite, [0.5, 99.9]) if finite.size else (0, 0)
    if not low < high:
        raise DataError("A blank image cannot be aligned.")
    copy = sitk.GetImageFromArray(np.nan_to_num((small - low) / (high - low)).clip(0, 1).astype(np.float32).T)
    copy.SetSpacing((spacing * steps).tolist())
    copy.SetDirection((place[:, :-1] / spacing).ravel().tolist())
    copy.SetOrigin(place[:, -1].tolist())
    return copy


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
