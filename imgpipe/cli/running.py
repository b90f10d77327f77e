"""`run` and `demo`: from arguments to cases, with progress and a summary."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from rich.console import Console
from rich.progress import (
    BarColumn,
    MofNCompleteColumn,
    Progress,
    SpinnerColumn,
    TextColumn,
    TimeElapsedColumn,
)
from rich.text import Text

from imgpipe import io
from imgpipe.cli.options import load_with_settings, pairs
from imgpipe.engine.cases import Job, run_cases
from imgpipe.engine.folder import Case, OutputFolder
from imgpipe.engine.record import Record
from imgpipe.errors import UsageError, plural, suggest
from imgpipe.files import shipped
from imgpipe.ops.scores import match_objects
from imgpipe.report import draw_overlay, write_report
from imgpipe.report.page import format_cell
from imgpipe.values import Table

_SAMPLES = {"brain-tissue": "colin27.nii.gz", "nuclei": "nuclei.tif"}
_STATUS_STYLES = {"ok": "green", "warning": "yellow", "failed": "red"}
_MOST_CELLS_SHOWN = 12


def run_demo(pipeline: str, out: Path, device: str) -> int:
    if pipeline not in _SAMPLES:
        raise UsageError(f"There is no demo of '{pipeline}'. {suggest(pipeline, _SAMPLES)}")
    sample = shipped("data") / _SAMPLES[pipeline]
    status = run_files(pipeline, [sample], out, (), (), device, None)
    truth = sample.with_stem(f"{sample.stem}-truth")
    if truth.exists() and not status:
        found = io.read(out.expanduser() / sample.stem / "labels.tif")
        matches = match_objects(found.data, io.read(truth).data)
        print(f"It matches {matches.matched} of the {matches.true} nuclei in the mask: F1 {matches.f1:.2f}.")
    return status


def run_files(
    source: str,
    scans: Sequence[Path],
    out: Path,
    inputs: Sequence[str],
    settings: Sequence[str],
    device: str,
    volume: int | None,
) -> int:
    pipeline = load_with_settings(source, settings)
    shared = {name: Path(path).expanduser() for name, path in pairs("-i", "NAME=FILE", inputs).items()}
    if not scans or pipeline.first_input in shared:
        raise UsageError(
            f"Give the files for '{pipeline.first_input}' after the pipeline's name, without -i."
        )
    plan = pipeline.plan([pipeline.first_input, *shared])
    for path in (*scans, *shared.values()):
        if path.is_dir() and not io.files_of(path):
            raise UsageError(
                f"{path} is a folder with no DICOM files in it. Name what it holds, as in {path / '*'}."
            )
        if not path.exists():
            raise UsageError(f"{path}: No such file.")
    distinct = {io.files_of(scan)[0]: scan for scan in scans}.values()  # a wildcard matches .hdr and .img
    cases = [Case(io.stem(scan), {pipeline.first_input: scan, **shared}, volume) for scan in distinct]
    folder = OutputFolder(out.expanduser(), plan)

    console = Console(highlight=False, markup=False, emoji=False, soft_wrap=True)
    with _progress(console) as progress:
        task = progress.add_task("", total=len(cases))

        def on_step(case: str, step: str) -> None:
            progress.update(task, description=f"{_printable(case)}: {step}", refresh=True)

        def on_done(record: Record) -> None:
            progress.advance(task)
            console.print(_summary(record))

        records = run_cases(Job(folder, cases, device, draw_overlay, on_step, on_done))
    cohort, others = folder.summarise(records)
    if others:
        left_out = plural(len(others), "earlier case")
        console.print(f"The tables leave out {left_out} run with other settings, or with a table missing.")
    console.print(f"Report: {_printable(str(write_report(folder.path, cohort, pipeline.description)))}")
    return int(any(record.status == "failed" for record in records))


@contextmanager
def _progress(console: Console) -> Iterator[Progress]:
    """A live display, with the package's notices printed above it."""

    class Notices(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            console.print(record.getMessage(), style="dim")

    columns = SpinnerColumn(), BarColumn(20), MofNCompleteColumn(), TimeElapsedColumn()
    description = TextColumn("{task.description}", markup=False)
    logger, notices = logging.getLogger("imgpipe"), Notices()
    logger.addHandler(notices)
    try:
        with Progress(
            *columns, description, console=console, transient=True, disable=not console.is_terminal
        ) as shown:
            yield shown
    finally:
        logger.removeHandler(notices)


def _summary(record: Record) -> Text:
    line = Text.assemble(
        (f"{record.status:<8}", _STATUS_STYLES[record.status]), (_printable(record.case), "bold")
    )
    if record.status != "failed":
        line.append(f"  {record.seconds:.2f} s on {record.device}", "dim")
    for name, table in record.tables.items():
        line.append(f"\n        {_printable(_gist(name, table, record.rows[name]))}")
    if record.message:
        line.append(f"\n        {_printable(record.message)}")
    return line


def _gist(name: str, table: Table, rows: int) -> str:
    if not 0 < rows * len(table.columns) <= _MOST_CELLS_SHOWN:
        return f"{name}: {rows:,}"

    def phrase(column: str, value: object) -> str:
        if column in table.units:
            return f"{format_cell(value)} {table.units[column]}"
        return value if isinstance(value, str) and column != "unit" else f"{column} {format_cell(value)},"

    return ", ".join(" ".join(map(phrase, table.columns, row)).rstrip(",") for row in table.rows())


def _printable(text: str) -> str:
    """Keep a file's name from steering the terminal."""
    return "".join(character if character.isprintable() else "?" for character in text)
