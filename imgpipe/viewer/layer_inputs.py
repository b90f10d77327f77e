"""A napari layer as a pipeline's input."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from napari.layers import Labels, Layer

from imgpipe.compute.memory import available_memory
from imgpipe.errors import DataError
from imgpipe.io.common import affine_from, without_colour
from imgpipe.stages.geometry import resample_like
from imgpipe.values import Image
from imgpipe.values.conform import on_grid_of
from imgpipe.values.image import LEADING_AXES, MILLIMETRES
from imgpipe.values.length import known_unit
from imgpipe.viewer.layers import MARK, Origin
from imgpipe.viewer.sources import Source
from imgpipe.viewer.space import Space

_LEADING = {"t": "time", "c": "channel"}


def origin_of(layer: Layer) -> Origin | None:
    return layer.metadata.get(MARK)


def voxels_of(layer: Layer) -> Any:
    return layer.data[0] if layer.multiscale else layer.data


def is_in_memory(layer: Layer) -> bool:
    return isinstance(voxels_of(layer), np.ndarray)


def is_paintable(layer: Layer) -> bool:
    return isinstance(layer, Labels) and not layer.multiscale and is_in_memory(layer)


def spatial_rank(layer: Layer) -> int:
    return min(layer.ndim - bool(_leading_axis(layer)), 3)


def _leading_axis(layer: Layer) -> str | None:
    name = layer.axis_labels[0].casefold()
    return name if name in LEADING_AXES else _LEADING.get(name)


class LayerInput:
    """A layer as it is now. One that imgpipe did not make is placed by how it lies over `first`."""

    def __init__(self, layer: Layer, first: LayerInput | None) -> None:
        self.layer, origin = layer, origin_of(layer)
        self.space: Space | None = origin.space if origin else None
        # A copy, since the user goes on painting while the pipeline reads it.
        self._voxels = voxels = layer.data.copy("K") if is_paintable(layer) else voxels_of(layer)
        if origin and (
            np.array_equal(voxels, origin.pristine) if is_paintable(layer) else voxels is origin.pristine
        ):
            self.source: Source = origin.source
        else:
            self.source = Source(layer.name, self._fetcher(first, origin))

    def is_stale(self) -> bool:
        return is_paintable(self.layer) and not np.array_equal(self.layer.data, self._voxels)

    def _fetcher(self, first: LayerInput | None, origin: Origin | None) -> Callable[[], Image]:
        """What it needs of the layer is taken now, on the window's thread. A lazy array is read later."""
        layer, voxels, own_space = self.layer, self._voxels, self.space
        name, is_colour, is_labels = layer.name, getattr(layer, "rgb", False), isinstance(layer, Labels)
        leading, rank = _leading_axis(layer), spatial_rank(layer)
        corner = np.array(layer.data_to_world([0] * layer.ndim))
        steps = np.array([layer.data_to_world(step) - corner for step in np.eye(layer.ndim)]).T[
            -rank:, -rank:
        ]
        unit, factor = known_unit(str(layer.units[-1]))

        def fetch() -> Image:
            data = _in_memory(voxels, name)
            if is_colour:
                data = without_colour(np.moveaxis(data, -1, 0)[:3])
                data = data[0] if len(data) == 1 else data
            if data.ndim > rank + 1:
                raise DataError(
                    f"The layer '{name}' has {data.ndim} axes, but only one besides space is supported."
                )
            extra = (leading or "channel",) * (data.ndim - rank)
            space = own_space or (first and (first.space or Space(first.source.image)))
            if space and len(space.axes) == rank:
                size = factor * MILLIMETRES[unit] / MILLIMETRES[space.unit] if unit and space.unit else 1
                image = space.image_at(data, steps * size, corner[-rank:] * size, extra)
            else:
                affine = affine_from(steps * factor, corner[-rank:] * factor)
                image = Image(data, affine, unit, axes=(*extra, *"zyx"[-rank:]))
            if not is_labels:
                return image
            image = replace(image, kind="labels")
            return _mended(origin, image) if origin and origin.pristine.shape == data.shape else image

        return fetch


def _mended(origin: Origin, painted: Image) -> Image:
    """On the original's grid. If it was resampled to be shown, only the strokes are carried back."""
    original = origin.source.image.loaded()
    try:
        return replace(on_grid_of(painted, original), names=original.names)
    except DataError:
        changed = resample_like(painted.with_data(painted.data != origin.pristine, "mask"), original)
    return original.with_data(
        np.where(changed.data, resample_like(painted, original).data, original.data), "labels", original.names
    )


def _in_memory(voxels: Any, name: str) -> np.ndarray:
    size = math.prod(voxels.shape) * np.dtype(voxels.dtype).itemsize
    if not isinstance(voxels, np.ndarray) and size > available_memory():
        raise DataError(f"The layer '{name}' holds {size / 1e9:,.0f} GB, and does not fit in memory.")
    return np.asarray(voxels)
