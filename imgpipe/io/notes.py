"""What imgpipe writes in a header's free text, so that an image comes back as it was.

Other tools copy headers onto other data, so a note counts only where the data fits it.
"""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from imgpipe.chunks import Lazy
from imgpipe.io.common import small_boxes
from imgpipe.values import Image
from imgpipe.values.conform import is_unplaced


def note_of(image: Image) -> str:
    facts = {"shape": image.data.shape, "axes": image.axes, "kind": image.kind, "names": image.names}
    return json.dumps({"imgpipe": facts | {"unit": image.unit, "affine": image.affine.tolist()}})


def as_noted(image: Image, note: str | None, placed: bool, inside: int = 1) -> Image:
    """`placed` says that the format holds position and orientation itself. Its masks hold 0 and `inside`."""
    with suppress(ValueError, KeyError, TypeError, ArithmeticError, RecursionError):  # someone else's text
        facts = json.loads(note or "")["imgpipe"]
        if [n for n in facts["shape"] if n > 1] == [n for n in image.data.shape if n > 1]:
            noted = Image(
                image.data.reshape(facts["shape"]), facts["affine"], facts["unit"], axes=tuple(facts["axes"])
            )
            if _recalibrated(image, noted, placed):
                noted = image
            elif not placed and is_unplaced(noted) and not noted.has_own_axes:
                # A bare array takes on the format's axes.
                noted = replace(noted, axes=(*noted.axes[: -len(noted.shape)], *"zyx"[-len(noted.shape) :]))
            return as_noted_kind(noted, facts["kind"], list(map(str, facts["names"])), inside)
    return image


def _recalibrated(image: Image, noted: Image, placed: bool) -> bool:
    if placed:
        stated, remembered = (each.affine_mm[:3, [*range(len(noted.shape)), 3]] for each in (image, noted))
    else:
        rank = min(len(image.shape), len(noted.shape))
        stated, remembered = image.spacing_mm[-rank:], noted.spacing_mm[-rank:]
    return image.unit is not None and not np.allclose(stated, remembered, 1e-5, 1e-9)


def as_noted_kind(image: Image, kind: str, names: Sequence[str], inside: int = 1) -> Image:
    data = image.data
    if kind == "mask" and data.dtype == np.uint8 and _holds_only(data, inside):
        return image.with_data(data > 0, "mask")
    if kind == "labels" and data.dtype.kind in "iu":
        return image.with_data(data, "labels", tuple(names))
    if kind == "memberships" and image.leading_axis:
        return replace(image, kind="memberships", axes=("class", *image.spatial_axes), names=tuple(names))
    if kind == "intensity" and image.leading_axis and len(names) == len(data):
        return replace(image, names=tuple(names))
    return image


def _holds_only(data: np.ndarray | Lazy, inside: int) -> bool:
    """Besides 0. A lazy array is judged by one piece, so that a large mask opens at once."""
    values = np.asarray(data[next(small_boxes(data))]) if isinstance(data, Lazy) else data
    return bool(((values == 0) | (values == inside)).all())
