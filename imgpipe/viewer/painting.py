"""Layers that the user paints on."""

from typing import Any

import numpy as np
from napari.layers import Labels, Layer

from imgpipe.viewer.layer_inputs import is_paintable, spatial_rank, voxels_of
from imgpipe.viewer.layers import paintable

_BRUSH = {"mask": 10, "labels": 3}


def canvas_from(viewer: Any, start: Layer | None, scan: Layer, name: str) -> Labels:
    """`start` itself if napari can paint on it; else a copy of it, or a blank layer over the scan."""
    if start is not None and is_paintable(start):
        return start
    like = start if isinstance(start, Labels) else scan
    rank = spatial_rank(like)
    shape = tuple(like.level_shapes[0][: like.ndim][-rank:])
    data = paintable(np.asarray(voxels_of(start))) if like is start else np.zeros(shape, np.uint16)
    geometry = {key: getattr(like, key)[-rank:] for key in ("scale", "translate", "units", "axis_labels")}
    return viewer.add_labels(data, name=name, opacity=0.5, **geometry)


def take_up_brush(viewer: Any, layer: Labels, kind: str) -> None:
    """A stroke adds to a mask, or starts a new label."""
    layer.visible = True
    viewer.layers.selection.active = layer
    layer.brush_size = _BRUSH[kind]
    most = np.iinfo(layer.data.dtype).max
    layer.selected_label = 1 if kind == "mask" else min(int(layer.data.max()) + 1, most)
    layer.mode = "paint"
