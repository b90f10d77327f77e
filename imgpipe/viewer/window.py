"""The window that `imgpipe view` opens."""

import gc
from collections.abc import Sequence
from os import PathLike
from typing import Any

import napari
from napari.layers import Layer
from qtpy.QtCore import QPoint, QSize
from qtpy.QtGui import QGuiApplication

from imgpipe.compute.devices import choose_device
from imgpipe.errors import UsageError
from imgpipe.files import absolute
from imgpipe.pipeline import load_pipeline
from imgpipe.values import Image, Table
from imgpipe.viewer.layers import layers_of
from imgpipe.viewer.panel import Panel
from imgpipe.viewer.saved import SavedResults, is_results
from imgpipe.viewer.scene import face, frame
from imgpipe.viewer.sources import Source
from imgpipe.viewer.space import Space

_SIZE = 1400, 900  # at least, since napari's own leaves the image little room beside the panel
_DOCK_NAME = "Pipeline (imgpipe)"  # as the Plugins menu has it, which then finds this one


def open_window(
    things: Sequence[tuple[str, Any]],
    pipeline: str | PathLike[str] | None = None,
    device: str = "auto",
    among: frozenset[str] = frozenset(),
) -> Panel:
    """Whatever is wrong with the call is found before a window opens."""
    choose_device(device, voxels=0)
    loaded = load_pipeline(pipeline) if pipeline else None
    folders = [
        absolute(each)
        for _, each in things
        if isinstance(each, str | PathLike) and is_results(absolute(each))
    ]
    if folders and things[1:]:
        raise UsageError(f"{folders[0]} holds results, and must be viewed on its own.")
    results = SavedResults(folders[0]) if folders else None
    sources = [] if folders else [_source(name, each) for name, each in things if not isinstance(each, Table)]
    space = Space(sources[0].image) if sources else None
    images = [layer for source in sources if space for layer in layers_of(source, space, source.name)]

    viewer = napari.Viewer(title="imgpipe", show=False)
    panel = Panel(viewer, device)
    viewer.window.add_dock_widget(panel, name=_DOCK_NAME, area="right", add_vertical_stretch=False)
    viewer.show()
    room, (_, _, width, height) = QGuiApplication.primaryScreen().availableGeometry(), viewer.window.geometry()
    if width < _SIZE[0] or height < _SIZE[1]:
        size = QSize(*_SIZE).boundedTo(0.95 * room.size())
        corner = room.center() - QPoint(size.width(), size.height()) / 2
        viewer.window.set_geometry(corner.x(), corner.y(), size.width(), size.height())
    for data, options, layer_type in sorted(images, key=lambda layer: layer.type == "labels"):
        viewer.add_layer(Layer.create(data, options, layer_type))
    if space:
        face(viewer, space)
        frame(viewer, viewer.layers[0])
    for name, table in things:
        if isinstance(table, Table):
            panel.live.tables.put(name or "table", table)
    if loaded:
        panel.open_pipeline(loaded.source)
    if results:
        panel.cases.open(results, among)
    return panel


def _source(name: str, thing: Any) -> Source:
    if isinstance(thing, str | PathLike):
        return Source.read(absolute(thing))
    image = thing.on("cpu") if isinstance(thing, Image) else Image(thing).on("cpu")
    return Source.of(name or ("image" if image.kind == "intensity" else image.kind), image)


def run_until_closed() -> None:
    # Each full collection stops every thread while it walks napari's own objects, which are here to stay.
    gc.freeze()
    napari.run()
    gc.unfreeze()
