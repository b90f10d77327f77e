"""What a notebook shows of each kind of thing."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import singledispatch
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

from imgpipe.cohort import Cohort
from imgpipe.engine.single import Result
from imgpipe.errors import plural
from imgpipe.pipeline.editing import as_yaml
from imgpipe.report.cells import format_cell, tally
from imgpipe.report.page import embedded, table_cells, template
from imgpipe.report.pictures import draw_case, draw_volumes
from imgpipe.report.review import Review
from imgpipe.results.folder import PICTURE_FILE
from imgpipe.tuning import Tuned
from imgpipe.values import Image, Model, Table

_REGIONS = "mask", "labels"
_MOST_ROWS, _MOST_COLUMNS = 10, 40
_MOST_CASES_DRAWN, _MOST_FIGURES = 4, 6


class Figure(NamedTuple):
    source: str
    caption: str = ""
    legend: Mapping[str, str] = {}


class View(NamedTuple):
    title: str
    lines: tuple[str, ...] = ()
    figures: tuple[Figure, ...] = ()
    tables: Mapping[str, Table] = {}
    report: Path | None = None


def html_of(thing: object) -> str:
    view = _view_of(thing)
    tables = [_shortened(name, table) for name, table in view.tables.items()]
    return template("notebook.html").render(view=view, tables=tables, link=view.report and _link(view.report))


@singledispatch
def _view_of(thing: object) -> View:
    raise TypeError(f"There is no view of {type(thing).__name__}.")


@_view_of.register
def _of_image(image: Image) -> View:
    figures = tuple(
        Figure(embedded(jpeg, whole=True), caption, legend) for caption, (jpeg, legend) in draw_volumes(image)
    )
    lines = ["It is lazy, so only its middle is read."] if image.is_lazy else []
    if image.leading_axis and (image.is_lazy or not image.is_stack) and len(figures) < len(image.data):
        lines.append(f"These are the first {len(figures)} of {len(image.data):,}. pick(n) takes another.")
    return View(_title(image), tuple(lines), figures)


@_view_of.register
def _of_table(table: Table) -> View:
    return View("", tables={"": table})


@_view_of.register
def _of_model(model: Model) -> View:
    return View(f"Model {model.method}", (model.features,), tables={"": model.summary()})


@_view_of.register
def _of_result(result: Result) -> View:
    images = [value for value in result.values() if isinstance(value, Image)]
    regions: dict[str, Image] = {each.kind: each for each in reversed(images) if each.kind in _REGIONS}
    jpeg, legend = draw_case(result.scan, regions, result.values())
    tables = {name: value for name, value in result.items() if isinstance(value, Table)}
    return View(
        f"{result.pipeline}: {sum(result.seconds.values()):.2f} s on {result.device}",
        (
            *(f"Warning: {warning}" for warning in result.warnings),
            *(f"{name}: {_title(value)}" for name, value in result.items() if name not in tables),
        ),
        (Figure(embedded(jpeg, whole=True), "", legend),),
        tables,
    )


@_view_of.register
def _of_cohort(cohort: Cohort) -> View:
    summary = cohort.summary
    review = Review(summary.rows, summary.record)
    rows = [summary.rows[index] for index in review.worst_first]
    columns: dict[str, Any] = {"case": [row.case for row in rows], "status": [row.status for row in rows]}
    figures = zip(*map(review.figures, review.worst_first), strict=True)
    columns |= zip(review.titles[:_MOST_FIGURES], figures, strict=False)
    return View(
        f"{summary.folder.recipe.pipeline.name} on {tally(columns['status'])}",
        tuple(_concerns(cohort, review)),
        tuple(islice(_pictures(cohort, columns["case"]), _MOST_CASES_DRAWN)),
        {"Worst first": Table(columns)},
        cohort.report,
    )


@_view_of.register
def _of_tuning(tuned: Tuned) -> View:
    before, after = tuned.training.before.changes, tuned.parameters
    columns = {
        "parameter": list(after),
        "before": [as_yaml(before[name]) for name in after],
        "after": list(map(as_yaml, after.values())),
    }
    title = f"{tuned.pipeline.name}, from {plural(tuned.evaluations, 'candidate')}"
    return View(title, tuple(tuned.findings()), tables={"": Table(columns)}, report=tuned.report)


def _concerns(cohort: Cohort, review: Review) -> Iterator[str]:
    for index in review.worst_first[:_MOST_ROWS]:
        row = cohort.summary.rows[index]
        if row.message:
            yield f"{row.case}: {row.message}"
        values = review.figures(index)
        if odd := [f"{review.titles[n]} is {format_cell(values[n])}" for n in review.outliers(index)]:
            yield f"{row.case} is an outlier. {'; '.join(odd[:3])}."


def _pictures(cohort: Cohort, cases: list[str]) -> Iterator[Figure]:
    for case in cases:
        with suppress(OSError):  # a case that could not be read has none
            jpeg = cohort.summary.folder.place(case, PICTURE_FILE).read_bytes()
            yield Figure(embedded(jpeg, whole=len(cases) == 1), case)


def _title(value: object) -> str:
    return repr(value)[1:-1]


def _shortened(name: str, table: Table) -> dict[str, Any]:
    first = table.head(_MOST_COLUMNS if table.is_matrix else _MOST_ROWS)
    return table_cells(name, first, len(table)) | {"note": table.note, "columns": _MOST_COLUMNS}


def _link(path: Path) -> str | None:
    """Jupyter serves only what lies under its own folder."""
    if path.is_relative_to(Path.cwd()):
        return quote(path.relative_to(Path.cwd()).as_posix(), errors="surrogateescape")
    return None
