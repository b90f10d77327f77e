"""Results on disk, as the viewer reads them."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from imgpipe import io
from imgpipe.bids.derivatives import RECORDS_FOLDER, derivative_path
from imgpipe.dataset.case import folder_name
from imgpipe.dataset.series import read_time_point
from imgpipe.errors import DataError, ImgpipeError, UsageError, collect_warnings, explain
from imgpipe.files import LEDGER_FILE, RECORD_FILE
from imgpipe.io.selecting import Selection
from imgpipe.report.review import OUTLYING, Review
from imgpipe.results.documents import load_document
from imgpipe.results.folder import PICTURE_FILE
from imgpipe.results.record import Record
from imgpipe.results.stamps import same, stamp_image
from imgpipe.results.summary import Row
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


def is_results(path: Path) -> bool:
    return any(
        (path / name).is_file() for name in (LEDGER_FILE, RECORD_FILE, f"{RECORDS_FOLDER}/{LEDGER_FILE}")
    )


class SavedResults:
    """An output folder, a BIDS derivative or one case's folder. Nothing is ever written to it."""

    def __init__(self, path: Path) -> None:
        self._homes = _case_folders(path)
        records = {name: record for name, home in self._homes.items() if (record := Record.load(home))}
        rows = [Row.of(record)._replace(case=name) for name, record in records.items()]
        rows = [row for row in rows if row.status != "unfinished"]
        if not rows:
            raise UsageError(f"{path} holds no finished case. Give the folder that `imgpipe run -o` named.")
        review = Review(rows, records.get)
        self.rows = [rows[index] for index in review.worst_first]
        self.outliers = {
            row.case: [
                f"{title} is {'high' if score > 0 else 'low'}"
                for title, score in zip(review.titles, scores, strict=True)
                if abs(score) > OUTLYING
            ]
            for row, scores in zip(rows, review.scores.tolist(), strict=True)
        }

    def load(self, name: str) -> SavedCase:
        home = self._homes[name]
        if not (record := Record.load(home)):
            raise DataError(f"{home / RECORD_FILE} is missing or damaged.")
        case = SavedCase(record)
        paths = [_place(home, record.case, file) for file in record.files if file != PICTURE_FILE]
        echoed = [name for name, link in record.pipeline["outputs"].items() if link in record.inputs]
        paths = [path for path in paths if io.stem(path) not in echoed]
        for path in [path for path in paths if path.suffix == ".npz"]:
            with suppress(DataError):  # or else it is a stack
                case.tables[path.stem] = io.read_model(path).summary()
                paths.remove(path)
        entities = record.case.removesuffix("T1w") if record.case.endswith("_T1w") else ""  # of BIDS names
        with ThreadPoolExecutor() as pool:
            inputs = {
                key: pool.submit(_read_input, record, key, case.problems)
                for key in record.inputs
                if record.pipeline["inputs"][key] != "model"
            }
            images = {
                io.stem(path).removeprefix(entities): pool.submit(_read_result, path)
                for path in paths
                if io.is_image(path) or path.suffix == ".npz"
            }
        for layers, reads in (case.inputs, inputs), (case.results, images):
            for title, read in reads.items():
                try:
                    source = read.result()
                    case.space = case.space or Space(source.image)
                    layers[title] = layers_of(source, case.space, title)
                except ImgpipeError as error:
                    case.problems.append(str(error))
        for path in paths:
            if head := path.suffix == ".csv" and record.tables.get(path.stem):
                try:
                    case.tables[path.stem] = Table(read_table(path).columns, head.units, head.note)
                except OSError as error:
                    case.problems.append(explain(error))
        return case


def _case_folders(path: Path) -> dict[str, Path]:
    for records in path, path / RECORDS_FOLDER:
        if isinstance(listed := load_document(records / LEDGER_FILE).get("cases"), dict):
            names = sorted(name for names in listed.values() for name in names)
            return {name: records / folder_name(name) for name in names}
    record = Record.load(path)
    return {record.case: path} if record else {}


def _place(home: Path, case: str, file: str) -> Path:
    in_bids = home.parent.name == RECORDS_FOLDER and not (home / file).exists()
    return (derivative_path(home.parent.parent, case, file) if in_bids else None) or home / file


def _read_result(path: Path) -> Source:
    with collect_warnings():
        source = Source.opened(path)
    return source.showing(drawable(source.image))


def _read_input(record: Record, name: str, problems: list[str]) -> Source:
    path, known = Path(record.inputs[name]), record.input_stamps.get(name)
    stamp, is_first = stamp_image(str(path), known), name == next(iter(record.inputs))
    if stamp and not same(stamp, known):
        problems.append(f"{path} has changed since these results were made.")
    selection = Selection(**record.selection)
    with collect_warnings():  # the record has them
        if is_first and record.time_point:
            source = (
                Source.opened(path, selection._replace(time=record.time_point[0]))
                if io.is_zarr(path)
                else Source.of(
                    record.case,
                    read_time_point(path, record.time_point[0], selection, stamp),
                    path,
                    ("--time-points",),
                )
            )
        elif is_first:
            source = Source.opened(path, selection)
        else:
            source = Source.opened(path, io.selection_beside(path, selection))
    source = source.volume(record.volume) if is_first and record.volume is not None else source
    try:
        kind = record.pipeline["inputs"][name]
        image = as_stack(source.image.loaded()) if kind == "stack" else as_shown(source.image, kind)
    except DataError as error:
        raise DataError(f"{path}: {error}") from None
    return source.showing(image)
