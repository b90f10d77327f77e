"""Stages for brain MRI."""

from typing import Literal, NamedTuple

import numpy as np

from imgpipe import ops
from imgpipe.errors import DataError, ImplausibleError
from imgpipe.ops.brain.plausibility import tissue_problem
from imgpipe.ops.brain.quality import scan_quality
from imgpipe.stages.declare import stage
from imgpipe.values import Image, Labels, Mask, Memberships, Table

_TISSUES = ("CSF", "GM", "WM")


def placed_affine(head: Image) -> np.ndarray:
    if head.unit is None:
        raise DataError(
            "This needs the head's voxel size and orientation, and the image has none. "
            "In Python, pass imgpipe.Image(array, affine, unit='mm')."
        )
    if len(head.shape) != 3:
        raise DataError(f"This needs a 3D head, but the image is {len(head.shape)}D.")
    return head.affine_mm


@stage
def brain_mask(image: Image) -> Mask:
    """Find the brain in a T1-weighted head. A scan that is already stripped stays whole.

    It fails the case if what it finds does not look like a brain.

    Args:
        image: The scan, with its true voxel size and orientation.
    """
    affine = placed_affine(image)
    try:
        return image.with_data(ops.brain_mask(image.data, affine), "mask")
    except ImplausibleError as error:
        raise ImplausibleError(
            f"{error} Is this a T1-weighted head, with the right orientation in its header? "
            "If so, give a brain mask of your own.",
            None if error.rejected is None else image.with_data(error.rejected, "mask"),
        ) from None


class Tissues(NamedTuple):
    labels: Labels
    memberships: Memberships


@stage
def name_tissues(labels: Labels, memberships: Memberships, contrast: Literal["t1", "t2"] = "t1") -> Tissues:
    """Name three intensity classes as 1 CSF, 2 GM and 3 WM.

    It fails the case if their amounts and places are not a brain's.

    Args:
        labels: Classes numbered from the darkest.
        memberships: Their memberships.
        contrast: The weighting of the first channel. CSF is darkest on t1, and brightest on t2.
    """
    if len(memberships.data) != len(_TISSUES):
        raise DataError(f"Naming tissues needs 3 classes, not {len(memberships.data)}.")
    numbers, shares = labels.data, memberships.data
    if contrast == "t2":
        numbers, shares = (np.uint8(4) - numbers) * (numbers > 0), shares[::-1]
    named = labels.with_data(numbers, names=_TISSUES)
    if problem := tissue_problem(numbers, labels.voxel_ml):
        advice = f"Is the scan {contrast.upper()}-weighted, and does the mask hold just the brain?"
        raise ImplausibleError(f"{problem} {advice}", named)
    return Tissues(named, memberships.with_data(shares, names=_TISSUES))


@stage(whole=["channel"])
def tissue_quality(image: Image, corrected: Image, labels: Labels) -> Table:
    """A scan's contrast to noise, and the range of its bias field. Of several channels, it takes the first.

    `contrast_to_noise` is the gap between the means of GM and WM, over their pooled standard deviation.
    `bias_range` is the field's span from its 1st to its 99th percentile in GM and WM, over its median.

    Args:
        image: The scan.
        corrected: The scan divided by its bias field.
        labels: 1 CSF, 2 GM and 3 WM.
    """
    contrast, bias = scan_quality(image.volumes()[0], corrected.volumes()[0], labels.data)
    figures = {"contrast_to_noise": contrast and round(contrast, 2), "bias_range": round(100 * bias, 1)}
    return Table({name: [value] for name, value in figures.items()}, {"bias_range": "%"})
