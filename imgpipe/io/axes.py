"""The axes of microscopy formats, by their letters, and the sizes that they state."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from imgpipe.chunks import Lazy, stack
from imgpipe.errors import warn
from imgpipe.io.common import stacked_image
from imgpipe.values import Image
from imgpipe.values.image import MILLIMETRES
from imgpipe.values.length import known_unit

_LEADING = {"T": "time", "C": "channel", "S": "channel"}
_UNNAMED = "QI"  # pages of no stated meaning, which count as slices


def arranged(data: Any, letters: str, channels: Sequence[str] = ()) -> Image:
    """Several axes before space become one, whose names say what each volume is."""
    varied = [axis for axis, letter in enumerate(letters) if data.shape[axis] > 1 and letter not in "YX"]
    slices = [axis for axis in varied if letters[axis] == "Z"] or [
        a for a in varied if letters[a] in _UNNAMED
    ]
    spatial = [*slices[-1:], letters.index("Y"), letters.index("X")]
    leading = [axis for axis in varied if axis not in spatial]
    rest = [axis for axis in range(data.ndim) if axis not in leading + spatial]
    data = data.transpose(*rest, *leading, *spatial)[(0,) * len(rest)]
    lengths, meanings = data.shape[: len(leading)], [_LEADING.get(letters[axis], "item") for axis in leading]
    if isinstance(data, Lazy) and len(leading) > 1:
        volumes = stack([data[index] for index in np.ndindex(lengths)])
    else:
        volumes = data.reshape(math.prod(lengths), *data.shape[len(leading) :])
    axis = meanings[0] if len(set(meanings)) == 1 else "item"
    image = stacked_image(volumes, axis, "zyx"[-len(spatial) :], np.eye(4), None)
    if len(leading) < 2:
        return replace(image, names=tuple(channels)) if meanings in ([], ["channel"]) else image
    parts = [
        [f"{meaning} {n}" for n in (meaning == "channel" and channels) or range(length)]
        for meaning, length in zip(meanings, lengths, strict=True)
    ]
    return replace(image, names=tuple(map(" ".join, itertools.product(*parts))))


def unit_factors(stated: Mapping[str, str], axes: Sequence[str]) -> tuple[list[float], str] | None:
    """From each axis's unit to one for all, and how many of it each is. None unless all are known."""
    units = [known_unit(stated.get(axis, "")) for axis in axes]
    known = [(unit, factor) for unit, factor in units if unit]
    if len(known) < len(axes):
        if known:
            warn("The file states a pixel size but no distance between slices, so all sizes are in voxels.")
        return None
    common = known[-1][0]
    return [factor * MILLIMETRES[unit] / MILLIMETRES[common] for unit, factor in known], common
