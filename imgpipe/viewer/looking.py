"""Where the viewer looks from, and at which slice."""

from typing import Any

import numpy as np
from napari.layers import Layer

from imgpipe.viewer.layer_inputs import is_in_memory, voxels_of
from imgpipe.viewer.space import Space

_THICK = 2  # times the finest spacing
_SAMPLED_SIDE = 128


def face(viewer: Any, space: Space) -> None:
    """A scan is seen with the patient's right on the right, and a picture with its rows running down."""
    viewer.scene.camera.orientation2d = "up" if space.anatomical else "down", "right"
    compass = viewer.canvas.overlays.axes
    compass.visible, compass.box, compass.size = space.anatomical, False, 70
    viewer.canvas.overlays.scale_bar.visible = True


def slice_across(viewer: Any, axis: int) -> None:
    """Of the last three axes. The other two keep their order, so that a head stays upright."""
    *leading, first, second, third = range(viewer.dims.ndim)
    plane = [first, second, third]
    viewer.dims.order = (*leading, plane.pop(axis), *plane)
    viewer.reset_view()


def frame(viewer: Any, layer: Layer) -> None:
    """Go to the middle of a layer, in the plane that it was scanned in."""
    if layer.ndim > 2:
        coarseness = np.where(np.array(layer.level_shapes[0][-3:]) == 1, np.inf, layer.scale[-3:])
        if coarseness.max() >= _THICK * coarseness.min():
            slice_across(viewer, int(coarseness.argmax()))
    middle = layer.data_to_world([length // 2 for length in layer.level_shapes[0][: layer.ndim]])
    viewer.dims.set_point(range(-layer.ndim, 0), middle)
    viewer.reset_view()


def seek_labels(viewer: Any, layer: Layer) -> None:
    """If the slice in view has none of them, as is likely with a small lesion, go to their middle."""
    data = voxels_of(layer)
    if data.ndim != 3 or not is_in_memory(layer) or viewer.dims.ndisplay != 2:
        return
    steps = -(-np.array(data.shape) // _SAMPLED_SIDE)
    found = np.argwhere(data[:: steps[0], :: steps[1], :: steps[2]]) * steps
    axis = viewer.dims.order[-3] - (viewer.dims.ndim - 3)
    if len(found) and axis >= 0:
        here = layer.world_to_data(viewer.dims.point)[axis]
        if np.abs(found[:, axis] - here).min() >= steps[axis]:
            nearest = np.abs(found - np.median(found, axis=0)).sum(1).argmin()
            viewer.dims.set_point(range(-3, 0), layer.data_to_world(found[nearest]))
