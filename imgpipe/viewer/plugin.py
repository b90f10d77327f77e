"""The reader and the samples that `napari.yaml` offers."""

from collections.abc import Callable, Sequence
from pathlib import Path

import napari

from imgpipe import io
from imgpipe.errors import DataError, warn
from imgpipe.files import SAMPLES, absolute, shipped
from imgpipe.viewer.layer_inputs import origin_of
from imgpipe.viewer.layers import LayerData, layers_of, stacked
from imgpipe.viewer.looking import face
from imgpipe.viewer.saved import SavedResults, is_results
from imgpipe.viewer.sources import Source
from imgpipe.viewer.space import Space


def reader_for(path: str | Path | Sequence[str]) -> Callable[[str], list[LayerData]] | None:
    """Stacking files is left to napari's own reader."""
    if not isinstance(path, str | Path):
        return None
    place = Path(path)
    if place.is_dir():
        return read if is_results(place) or io.is_zarr(place) or any(io.dicom_files(place)) else None
    return read if io.is_image(place) or io.is_stack(place) else None


def read(path: str | Path) -> list[LayerData]:
    place = absolute(path)
    if is_results(place):
        return _worst_case(SavedResults(place))
    source = Source.read(place)
    return layers_of(source, _space_for(source), source.name)


def head_sample() -> list[LayerData]:
    return read(shipped("data") / SAMPLES["brain-tissue"])


def nuclei_sample() -> list[LayerData]:
    return read(shipped("data") / SAMPLES["nuclei"])


def _space_for(source: Source) -> Space:
    """That of the layers already open, so that all line up."""
    viewer = napari.current_viewer()
    spaces = [origin.space for layer in (viewer.layers if viewer else ()) if (origin := origin_of(layer))]
    space = next((space for space in spaces if space.holds(source.image)), None) or Space(source.image)
    if viewer:
        face(viewer, space)
    return space


def _worst_case(results: SavedResults) -> list[LayerData]:
    case = results.load(results.rows[0].case)
    if not case.space:
        raise DataError(" ".join([case.record.message, *case.problems]))
    for text in filter(None, [case.record.message, *case.problems]):
        warn(f"{case.record.case}: {text}")
    if viewer := napari.current_viewer():
        face(viewer, case.space)
    groups = [(content, not number) for number, content in enumerate(case.inputs.values())]
    groups += [(content, title in case.visible) for title, content in case.results.items()]
    return stacked(groups)
