"""The window that `imgpipe view` opens."""

from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import napari
from qtpy.QtCore import QRect, QSize
from qtpy.QtGui import QGuiApplication

from imgpipe import io
from imgpipe.compute.devices import choose_device
from imgpipe.errors import UsageError
from imgpipe.files import absolute
from imgpipe.pipeline import load_pipeline
from imgpipe.pipeline.load import SUFFIXES
from imgpipe.values import Image, Model, Table
from imgpipe.viewer.layers import LayerData, contrast_limits, layers_of, shown_at_first, stacked
from imgpipe.viewer.looking import face, frame
from imgpipe.viewer.panel import Panel
from imgpipe.viewer.saved import SavedResults, is_results
from imgpipe.viewer.scene import create_layer
from imgpipe.viewer.sources import Source
from imgpipe.viewer.space import Space

_SIZE = 1400, 900  # at least, since napari's own leaves the image little room beside the panel
_MOST_FILES = 64
_DOCK_NAME = "Pipeline (imgpipe)"  # as the Plugins menu has it, which then finds this one


def open_window(
    things: Sequence[tuple[str, Any]],
    pipeline: str | PathLike[str] | None = None,
    device: str = "auto",
    among: frozenset[str] = frozenset(),
) -> Panel:
    """Whatever is wrong with the call is found before a window opens."""
    choose_device(device, voxels=0)
    paths = [absolute(each) for _, each in things if isinstance(each, str | PathLike)]
    pipeline = pipeline or next((path for path in paths if path.suffix in SUFFIXES), None)
    stacks = bool(pipeline and load_pipeline(pipeline).takes_stacks)
    results = _results_among([path for path in paths if path.suffix not in SUFFIXES], stacks)
    layers = [] if results else _layers_of(things)

    viewer = napari.Viewer(title="imgpipe", show=False)
    panel = Panel(viewer, device)
    viewer.window.add_dock_widget(panel, name=_DOCK_NAME, area="right", add_vertical_stretch=False)
    viewer.show()
    _enlarge(viewer.window)
    for layer in layers:
        viewer.add_layer(create_layer(layer))
    if layers:
        face(viewer, layers[0].origin.space)
        frame(viewer, viewer.layers[0])
    for name, thing in things:
        if isinstance(thing, Table):
            panel.live.tables.put(name or "table", thing)
        elif _is_lazy(thing):
            viewer.add_image(thing, name="image", contrast_limits=contrast_limits(thing))
    if pipeline:
        panel.open_pipeline(pipeline)
        if panel.draft and layers and layers[0].origin.source.is_lazy:  # which the panel never takes unasked
            panel.inputs.choose(panel.draft.original.first_input, viewer.layers[0])
    if results:
        panel.cases.open(results, among)
    return panel


def _enlarge(window: Any) -> None:
    room, size = QGuiApplication.primaryScreen().availableGeometry(), QSize(*window.geometry()[2:])
    larger = size.expandedTo(QSize(*_SIZE).boundedTo(0.9 * room.size()))
    if larger != size:
        place = QRect(room.topLeft(), larger)
        place.moveCenter(room.center())
        window.set_geometry(*place.getRect())


def _results_among(paths: Sequence[Path], stacks: bool) -> SavedResults | None:
    if len(paths) > _MOST_FILES:
        raise UsageError(f"That is over {_MOST_FILES} images. Run a pipeline on them, and view its folder.")
    for path in filter(Path.is_dir, paths):
        if is_results(path):
            if paths[1:]:
                raise UsageError(f"{path} holds results, and must be viewed on its own.")
            return SavedResults(path)
        if not (io.is_zarr(path) or any(io.dicom_files(path)) or (stacks and io.is_stack(path))):
            raise UsageError(f"{path} holds neither results nor a DICOM series. Name the images in it.")
    return None


def _layers_of(things: Sequence[tuple[str, Any]]) -> list[LayerData]:
    sources = [(name, source) for name, thing in things if (source := _source(name, thing))]
    visible = ["", *shown_at_first({name: source.image.kind for name, source in sources if name})]
    visible += [name for name, source in sources if source.image.kind == "intensity"][:1]
    if not sources:
        return []
    space = Space(sources[0][1].image)
    return stacked((layers_of(source, space, source.name), name in visible) for name, source in sources)


def _source(name: str, thing: Any) -> Source | None:
    if isinstance(thing, str | PathLike):
        return None if Path(thing).suffix in SUFFIXES else Source.read(absolute(thing))
    if isinstance(thing, Table | Model) or _is_lazy(thing):
        return None
    image = thing if isinstance(thing, Image) else Image(thing)
    image = image.with_data(image.data, "mask") if image.data.dtype == bool else image
    return Source.of(name or ("image" if image.kind == "intensity" else image.kind), image.on("cpu"))


def _is_lazy(thing: Any) -> bool:
    """As Dask's and Zarr's arrays are."""
    return bool(getattr(thing, "chunks", None))
