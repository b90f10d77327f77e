"""From an image to a pyramid. Each shard has one writer, whatever chunks the image was made in."""

import json
import math
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from imgpipe.chunks import Chunk, export, kept
from imgpipe.compute.devices import passing_through_host
from imgpipe.errors import DataError
from imgpipe.files import atomic_folder
from imgpipe.io.notes import note_of
from imgpipe.io.zarr.arrays import ZarrArray
from imgpipe.io.zarr_nodes import is_node
from imgpipe.ops.pyramid import shrunk
from imgpipe.values import Image

_UNITS = {"um": "micrometer", "mm": "millimeter", "m": "meter"}
_CHUNK_VOXELS, _SHARD_VOXELS = 1 << 18, 1 << 24
_TOP_VOXELS, _TOP_SIDE = 1 << 24, 1024  # of a pyramid's last level
_CODECS = [
    {"name": "bytes", "configuration": {"endian": "little"}},
    {"name": "zstd", "configuration": {"level": 1}},
]


def write(image: Image, path: Path) -> None:
    if len(image.shape) < 2:
        raise DataError("OME-Zarr needs at least two axes. Use NIfTI.")
    if path.exists() and not is_node(path) and (path.is_file() or any(path.iterdir())):
        raise DataError("Something that is not Zarr is there already.")
    is_region = image.kind in ("mask", "labels")
    data = image.data.astype(
        np.uint8 if image.data.dtype == bool else image.data.dtype.newbyteorder("="), copy=False
    )
    axes, factors, levels = _axes(image), np.ones(len(image.shape), int), []
    with atomic_folder(path) as folder:
        for number, steps in enumerate([factors, *_steps(image)]):
            data = kept(shrunk(data, steps.tolist(), nearest=is_region)) if number else data
            factors = factors * steps
            _write_level(folder / str(number), data, axes, len(image.shape))
            levels.append(
                {"path": str(number), "coordinateTransformations": _placement(image, factors, is_region)}
            )
        pyramid = {
            "name": image.kind,
            "axes": axes,
            "datasets": levels,
            "type": "nearest" if is_region else "mean",
        }
        ome = {"version": "0.5", "multiscales": [pyramid]} | (_label_facts(image) if is_region else {})
        group = {"zarr_format": 3, "node_type": "group", "attributes": {"ome": ome, "note": note_of(image)}}
        (folder / "zarr.json").write_text(json.dumps(group, indent=1))


def _steps(image: Image) -> Iterator[np.ndarray]:
    """From each level to the next: as in the source, so that they line up, or else finest axes first."""
    factors = np.ones(len(image.shape), int)
    for wanted in image.pyramid:
        steps = np.rint(wanted / factors).clip(1, image.shape).astype(int)
        factors = factors * steps
        yield steps
    while not image.pyramid:
        shape = -(-np.array(image.shape) // factors)
        if shape.max() <= _TOP_SIDE and shape.prod() <= _TOP_VOXELS:
            return
        sizes = np.where(shape > 1, factors * image.spacing, np.inf)
        steps = np.where(sizes < 1.5 * sizes.min(), 2, 1)
        factors = factors * steps
        yield steps


def _axes(image: Image) -> list[dict[str, str]]:
    unit = {"unit": _UNITS[image.unit]} if image.unit else {}
    leading = (
        {"name": "t", "type": "time"} if image.leading_axis == "time" else {"name": "c", "type": "channel"}
    )
    spatial = [{"name": name, "type": "space"} | unit for name in "zyx"[-len(image.shape) :]]
    return [leading, *spatial] if image.leading_axis else spatial


def _placement(image: Image, factors: np.ndarray, is_nearest: bool) -> list[dict[str, Any]]:
    """A scan's orientation has no place here, and is kept in the note."""
    spacing, extra = np.array(image.spacing), bool(image.leading_axis)
    corner = image.affine[: len(spacing), 3] * image.has_own_axes + (
        0 if is_nearest else spacing * (factors - 1) / 2
    )
    return [
        {"type": "scale", "scale": [1.0] * extra + (spacing * factors).tolist()},
        {"type": "translation", "translation": [0.0] * extra + corner.tolist()},
    ]


def _label_facts(image: Image) -> dict[str, Any]:
    named = [{"label-value": value, "name": name} for value, name in enumerate(image.names, start=1)]
    return {
        "image-label": {"colors": [{"label-value": 0, "rgba": [0, 0, 0, 0]}]}
        | ({"properties": named} if named else {})
    }


def _write_level(path: Path, data: Any, axes: list[dict[str, str]], rank: int) -> None:
    shape, ones = data.shape[-rank:], [1] * (data.ndim - rank)
    chunk = _doubled(shape, [1] * rank, _CHUNK_VOXELS)
    shard = _doubled(shape, chunk, _SHARD_VOXELS)
    sharding = {"chunk_shape": ones + chunk, "codecs": _CODECS}
    array = ZarrArray(path)
    array.create(
        {
            "shape": data.shape,
            "data_type": data.dtype.name,
            "dimension_names": [axis["name"] for axis in axes],
            "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": ones + shard}},
            "codecs": [{"name": "sharding_indexed", "configuration": sharding}],
        }
    )
    export(partial(_write_shard, array), data, ones + shard)


def _doubled(shape: tuple[int, ...], start: list[int], voxels: int) -> list[int]:
    edges = list(start)
    while 2 * math.prod(edges) <= voxels and (short := [a for a in range(len(shape)) if edges[a] < shape[a]]):
        edges[min(reversed(short), key=edges.__getitem__)] *= 2
    return edges


def _write_shard(array: ZarrArray, chunk: Chunk) -> None:
    array.write(chunk.box, passing_through_host(chunk.arrays[0]))
