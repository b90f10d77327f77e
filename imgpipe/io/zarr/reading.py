"""From a store to a lazy image."""

import math
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from imgpipe.chunks import Source
from imgpipe.errors import DataError
from imgpipe.io.axes import arranged, unit_factors
from imgpipe.io.common import affine_from, checked_size
from imgpipe.io.damage import parsing
from imgpipe.io.notes import as_noted
from imgpipe.io.zarr.arrays import ZarrArray
from imgpipe.io.zarr_nodes import Node, is_node
from imgpipe.values import Image

_MOST_CHUNK_BYTES, _INDEX_ENTRY_BYTES = 4 << 30, 16
_USUAL_AXES = "tczyx"
_BY_TYPE = {"time": "T", "channel": "C"}


def read(path: Path, lazy: bool = False, level: int = 0) -> Image:
    with parsing("OME-Zarr"):
        node = _image_in(path)
        if not node.is_array:
            return _level_of(node, level, lazy)
        if level:
            raise DataError(f"It has no level {level}: it is a single array.")
        # One level of a pyramid has its axes and its voxel size in the group above.
        group = Node(node.path.parent)
        levels = group.attributes.get("multiscales", []) if is_node(group.path) else []
        paths = [each["path"] for each in levels[0]["datasets"]] if levels else []
        if node.path.name in paths:
            return _level_of(group, paths.index(node.path.name), lazy)
        voxels = _voxels(node)
        return arranged(voxels, _letters(node.axis_names, voxels.ndim))


def _image_in(path: Path) -> Node:
    if not is_node(path):
        raise DataError("It is not a Zarr folder: it has no zarr.json, .zgroup or .zarray.")
    if found := Node(path).image():
        return found
    names = [child.path.name for child in Node(path).children()]
    listed = f"Name one of its parts: {', '.join(names[:8])}{', ...' if names[8:] else '.'}"
    raise DataError(f"It holds several images. {listed}" if names else "It holds no image.")


def _voxels(node: Node) -> Source:
    array = ZarrArray(node.path, node.is_version_3)
    shape, dtype = array.store.shape, array.store.dtype.numpy_dtype
    if dtype.kind not in "biuf":
        raise DataError(f"It holds {dtype}, but only real numbers can be read.")
    checked_size(shape, dtype.itemsize, lazy=True)
    layout = array.store.chunk_layout
    chunk = layout.read_chunk.shape
    # TensorStore ends the process if it cannot allocate a chunk, or a shard's index.
    index_bytes = _INDEX_ENTRY_BYTES * math.prod(layout.write_chunk.shape) // math.prod(chunk)
    if max(math.prod(chunk) * dtype.itemsize, index_bytes) > _MOST_CHUNK_BYTES:
        raise DataError(
            f"Its metadata claims chunks of over {_MOST_CHUNK_BYTES >> 30} GiB, which is the limit."
        )
    return Source(array.read, shape, dtype, chunk, shared=True)


def _letters(axes: list[Any], rank: int) -> str:
    """Axes without the usual names go by their type, and then by the usual order."""
    if not 2 <= rank <= len(_USUAL_AXES):
        raise DataError(f"It has {rank} axes, but must have two to five.")
    if axes and len(axes) != rank:
        raise DataError(f"Its metadata lists {len(axes)} axes, but its array has {rank}.")
    described = [each if isinstance(each, dict) else {"name": each} for each in axes]
    letters = "".join(_BY_TYPE.get(each.get("type", ""), str(each["name"])[0].upper()) for each in described)
    if len(set(letters)) == rank and {"X", "Y"} <= set(letters) <= set("TCZYX"):
        return letters
    if spatial := [axis for axis, each in enumerate(described) if each.get("type") == "space"]:
        places = dict(zip(reversed(spatial), "XYZ", strict=False))
        return "".join(
            places.get(axis) or _BY_TYPE.get(each.get("type", ""), "R") for axis, each in enumerate(described)
        )
    return _USUAL_AXES[-rank:].upper()


def _level_of(group: Node, level: int, lazy: bool) -> Image:
    pyramid = group.attributes["multiscales"][0]
    levels, axes = pyramid["datasets"], pyramid.get("axes", [])
    if not levels:
        raise DataError("Its metadata lists no array.")
    if not 0 <= level < len(levels):
        raise DataError(f"It has no level {level}: they are numbered from 0 to {len(levels) - 1}.")
    voxels = _voxels(group.below(levels[level]["path"]))
    letters = _letters(axes, voxels.ndim)
    channels = [
        str(each.get("label") or n)
        for n, each in enumerate(group.attributes.get("omero", {}).get("channels", []))
    ]
    count = voxels.shape[letters.index("C")] if "C" in letters else 1
    is_labels = "image-label" in group.attributes and voxels.dtype.kind in "iu"
    image = arranged(voxels, letters, channels if len(channels) == count and not is_labels else ())

    spatial = [letters.index(axis.upper()) for axis in image.spatial_axes]
    (scale, shift), *coarser = (
        _placement([each, pyramid], voxels.ndim)[:, spatial] for each in levels[level:]
    )
    stated = {
        letter.lower(): each.get("unit", "")
        for letter, each in zip(letters, axes, strict=False)
        if isinstance(each, dict)
    }
    factors, unit = unit_factors(stated, image.spatial_axes) or (1, None)
    shrinking = tuple(tuple(np.rint(each[0] / scale).clip(1).astype(int).tolist()) for each in coarser)
    image = replace(image, affine=affine_from(np.diag(scale * factors), shift * factors), unit=unit)
    image = replace(image, kind="labels") if is_labels else image
    image = as_noted(image if lazy else image.loaded(), group.attributes.get("note"), placed=False)
    return replace(image, pyramid=shrinking)


def _placement(holders: list[dict[str, Any]], rank: int) -> np.ndarray:
    """The scale and the shift of each axis, from a level's own transformations and then its pyramid's."""
    found = np.array([np.ones(rank), np.zeros(rank)])
    for step in (step for holder in holders for step in holder.get("coordinateTransformations") or ()):
        kind = step["type"]
        if kind not in ("scale", "translation", "identity"):
            raise DataError(f"It is placed by a '{kind}', but only scales and translations can be read.")
        numbers = step.get(kind, [0] * rank if kind == "identity" else [])
        if len(numbers) != rank or not all(isinstance(each, int | float) for each in numbers):
            raise DataError(
                f"Its {kind} is {str(numbers)[:80]}, but must be a number for each of its {rank} axes."
            )
        found = found * numbers if kind == "scale" else found + np.outer([0, 1], numbers)
    return found
