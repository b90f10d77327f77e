"""One case on disk, with its inputs, as layers and tables. No window is touched here."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from imgpipe import io
from imgpipe.bids.derivatives import RECORDS_FOLDER, derivative_path
from imgpipe.dataset.series import read_time_point
from imgpipe.errors import DataError, ImgpipeError, collect_warnings, explain, naming
from imgpipe.files import RECORD_FILE
from imgpipe.io.selecting import Selection
from imgpipe.results.folder import PICTURE_FILE
from imgpipe.results.record import Record
from imgpipe.results.stamps import Stamp, same, stamp_image
from imgpipe.results.tables import read_table
from imgpipe.values import Table
from imgpipe.values.stacks import as_stack
from imgpipe.viewer.layers import LayerData, drawable, layers_of, shown_at_first
from imgpipe.viewer.sources import Source, as_shown
from imgpipe.viewer.space import Space


@dataclass
class SavedCase:
    """Ready to show. Whatever could not be read is named in `problems`."""

    record: Record
    space: Space | None = None
    inputs: dict[str, list[LayerData]] = field(default_factory=dict)
    results: dict[str, list[LayerData]] = field(default_factory=dict)
    tables: dict[str, Table] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)

    @property
    def visible(self) -> list[str]:
        """Of the results."""
        return shown_at_first(
            {title: each[0].origin.source.image.kind for title, each in self.results.items()}
        )


def load_case(home: Path) -> SavedCase:
    if not (record := Record.load(home)):
        raise DataError(f"{home / RECORD_FILE} is missing or damaged.")
    case = SavedCase(record)
    echoed = [name for name, link in record.pipeline["outputs"].items() if link in record.inputs]
    paths = [_place(home, record.case, file) for file in record.files if file != PICTURE_FILE]
    paths = [path for path in paths if io.stem(path) not in echoed]
    for path in paths:
        _add_table(case, path)
    _add_layers(case, [path for path in paths if path.stem not in case.tables])
    return case


def _add_table(case: SavedCase, path: Path) -> None:
    """If the file holds one. A model is shown as one too."""
    if path.suffix == ".npz":
        with suppress(DataError):  # or else it is a stack
            case.tables[path.stem] = io.read_model(path).summary()
    elif path.suffix == ".csv" and (head := case.record.tables.get(path.stem)):
        try:
            case.tables[path.stem] = Table(read_table(path).columns, head.units, head.note)
        except OSError as error:
            case.problems.append(explain(error))


def _add_layers(case: SavedCase, paths: list[Path]) -> None:
    record = case.record
    entities = record.case.removesuffix("T1w") if record.case.endswith("_T1w") else ""  # of BIDS names
    with ThreadPoolExecutor() as pool:
        inputs = {
            name: pool.submit(_read_input, record, name, case.problems)
            for name in record.inputs
            if record.pipeline["inputs"][name] != "model"
        }
        results = {
            io.stem(path).removeprefix(entities): pool.submit(_read_result, path)
            for path in paths
            if io.is_image(path) or path.suffix == ".npz"
        }
    for layers, reads in (case.inputs, inputs), (case.results, results):
        for title, read in reads.items():
            try:
                source = read.result()
                case.space = case.space or Space(source.image)
                layers[title] = layers_of(source, case.space, title)
            except ImgpipeError as error:
                case.problems.append(str(error))


def _place(home: Path, case: str, file: str) -> Path:
    in_bids = home.parent.name == RECORDS_FOLDER and not (home / file).exists()
    return (derivative_path(home.parent.parent, case, file) if in_bids else None) or home / file


def _read_result(path: Path) -> Source:
    with collect_warnings():
        source = Source.opened(path)
    return source.showing(drawable(source.image))


def _read_input(record: Record, name: str, problems: list[str]) -> Source:
    path, known, kind = (
        Path(record.inputs[name]),
        record.input_stamps.get(name),
        record.pipeline["inputs"][name],
    )
    if (stamp := stamp_image(str(path), known)) and not same(stamp, known):
        problems.append(f"{path} has changed since these results were made.")
    with naming(path), collect_warnings():  # the record has them
        if name == next(iter(record.inputs)):
            source = _read_scan(record, path, stamp)
        else:
            source = Source.opened(path, io.selection_beside(path, Selection(**record.selection)))
        image = source.image
        return source.showing(as_stack(image.loaded()) if kind == "stack" else as_shown(image, kind))


def _read_scan(record: Record, path: Path, stamp: Stamp | None) -> Source:
    """The part of it that the case took."""
    selection = Selection(**record.selection)
    if not record.time_point:
        source = Source.opened(path, selection)
    elif io.is_zarr(path):
        source = Source.opened(path, selection._replace(time=record.time_point[0]))
    else:
        image = read_time_point(path, record.time_point[0], selection, stamp)
        source = Source.of(record.case, image, path, ("--time-points",))
    return source if record.volume is None else source.volume(record.volume)
