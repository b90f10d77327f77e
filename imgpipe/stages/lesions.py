"""Stages that outline a bright lesion in a head."""

from imgpipe.errors import ImplausibleError
from imgpipe.ops.brain import lesion
from imgpipe.ops.brain.lesion_markers import lesion_markers as lesion_markers_of
from imgpipe.stages.brain import placed_affine
from imgpipe.stages.declare import stage
from imgpipe.values import Image, Labels, Mask


@stage
def head_interior(image: Image) -> Mask:
    """The head without scalp and neck, in any contrast. It is far rougher than a brain mask.

    Args:
        image: The scan, with its true voxel size and orientation. A stripped one stays whole.
    """
    return image.with_data(lesion.head_interior(image.data, placed_affine(image)), "mask")


@stage
def find_lesion(image: Image, mask: Mask) -> Mask:
    """The core of the bright mass that has least of a twin on the other side of the head.

    It fails the case if there is none.

    Args:
        image: A FLAIR or T2, with its true voxel size and orientation.
        mask: Where to look.
    """
    try:
        return image.with_data(lesion.find_lesion(image.data, mask.data, placed_affine(image)), "mask")
    except ImplausibleError as error:
        raise ImplausibleError(f"{error} If there is one, give a mask of its core.") from None


@stage
def lesion_markers(image: Image, labels: Labels, core: Mask) -> Labels:
    """Markers for a watershed: 1 well inside a lesion, and 2 outside it.

    Args:
        image: The scan.
        labels: Intensity classes around the lesion.
        core: Part of the lesion.
    """
    markers = lesion_markers_of(image.data, labels.data, core.data, image.spacing_mm.tolist())
    return image.with_data(markers, "labels")
