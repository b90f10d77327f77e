"""`imgpipe.batch`, and the steps of a run that every interface shares."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

from imgpipe.cohort.display import Display
from imgpipe.dataset import Case, find_cases
from imgpipe.engine.chunking import Chunking, parse_edges
from imgpipe.engine.job import Job, Outcome
from imgpipe.engine.keywords import load_for
from imgpipe.engine.resources import Resources
from imgpipe.engine.running import Runner
from imgpipe.errors import DataError, ImgpipeError, UsageError, explain
from imgpipe.files import absolute
from imgpipe.io.selecting import EVERYTHING, Selection
from imgpipe.pipeline import Pipeline
from imgpipe.report import draw_case, write_report
from imgpipe.results.folder import REPORT_FILE, OutputFolder, table_file
from imgpipe.results.recipe import Recipe
from imgpipe.results.record import Record
from imgpipe.results.saving import tidy
from imgpipe.results.summary import Row, Summary, summarise
from imgpipe.results.survey import Survey, as_time_points, begin_run, holds_results
from imgpipe.stages import load_plugin
from imgpipe.values import Table

AnyPath = str | PathLike[str]


@dataclass(frozen=True)
class Cohort:
    """How a run went.

    Attributes:
        failed: The message of each of this run's cases that has no result.
        skipped: How many cases were already done.
    """

    summary: Summary
    failed: Mapping[str, str]
    skipped: int

    @property
    def cases(self) -> Table:
        """The rows of `cases.csv`, which also lists earlier runs' cases that are still current."""
        return self.summary.statuses()

    @property
    def tables(self) -> dict[str, Path]:
        """The CSV file of each table output."""
        folder = self.summary.folder
        return {name: folder.path / table_file(name) for name in folder.recipe.tables}

    @property
    def report(self) -> Path:
        """The page to review the cases on."""
        return self.summary.folder.path / REPORT_FILE

    def __repr__(self) -> str:
        return f"<Cohort of {len(self.summary.rows):,} cases, {len(self.failed):,} failed: {self.report}>"


def batch(
    pipeline: AnyPath,
    scans: AnyPath | Iterable[AnyPath],
    /,
    out: AnyPath,
    *,
    params: Mapping[str, Any] | None = None,
    device: str = "auto",
    workers: int | None = None,
    client: Any = None,
    chunks: int | Sequence[int] | None = None,
    plugins: Iterable[AnyPath] = (),
    channel: int | str | None = None,
    time: int | None = None,
    level: int | None = None,
    volume: int | None = None,
    time_points: bool = False,
    progress: bool = True,
    **inputs: AnyPath,
) -> Cohort:
    """Run a pipeline on a dataset, as `imgpipe run` does. Cases that are already done are skipped.

    Args:
        pipeline: A YAML file, or the name of a built-in.
        scans: A file, a folder, a glob or a CSV manifest, or a list of these.
        out: The folder for the results.
        params: Changes to parameters, as in `{"classes.m": 1.8}`.
        device: "auto", "cpu" or "cuda".
        workers: How many worker processes to start. By default that follows the cores, memory and GPUs.
        client: A `dask.distributed.Client`, or a scheduler's address, to run there instead.
        chunks: The edge of the chunks to run in, or one for each axis. An image too large for memory runs in
            chunks anyway.
        plugins: Python files with stages of your own.
        channel: The one to take, by its name or counting from 0.
        time: The time point to take, counting from 0.
        level: The level of an OME-Zarr's pyramid. 0 is the finest.
        volume: The time point or channel to take, counting from 0.
        time_points: Run each time point of a series as a case.
        progress: Show progress, failures and a summary.
        inputs: For each other input, a file that serves every case, or a folder paired with them by name.

    Raises:
        ImgpipeError: If the call is wrong, or the run cannot go on. A failed case raises nothing.
    """
    for plugin in as_paths(plugins):
        load_plugin(plugin)
    loaded = load_for(batch, pipeline, params)
    resources = Resources(device, workers, client, parse_edges(chunks))
    others = named_paths(inputs)
    folder, cases = lay_out(
        loaded, as_paths(scans), others, absolute(out), volume, time_points, Selection(channel, time, level)
    )
    return run_cohort(folder, cases, resources, Display(progress))


def as_paths(given: AnyPath | Iterable[AnyPath]) -> list[Path]:
    try:
        return list(map(absolute, [given] if isinstance(given, str | PathLike) else given))
    except TypeError:
        raise UsageError("This takes paths. For an image in memory, use imgpipe.run.") from None


def named_paths(inputs: Mapping[str, AnyPath | None]) -> dict[str, Path]:
    return {name: as_paths([path])[0] for name, path in inputs.items() if path is not None}


def lay_out(
    pipeline: Pipeline,
    sources: Sequence[Path],
    others: Mapping[str, Path],
    out: Path,
    volume: int | None,
    time_points: bool,
    selection: Selection = EVERYTHING,
) -> tuple[OutputFolder, list[Case]]:
    if time_points and selection.time is not None:
        raise UsageError("Either choose one time, or run all the time points.")
    folder = OutputFolder(out, Recipe(pipeline))
    cases = find_cases(pipeline, sources, others, volume, partial(holds_results, out))
    if chosen := selection.chosen():
        selection = selection._replace(level=chosen.get("level") or None)
        cases = [replace(case, selection=selection) for case in cases]
    return folder, as_time_points(folder, cases) if time_points else cases


def run_cohort(folder: OutputFolder, cases: Sequence[Case], resources: Resources, display: Display) -> Cohort:
    """A run that is stopped still leaves tables of the cases that it finished."""
    unsaved: dict[str, Record] = {}
    for case in cases[:1]:
        Chunking(resources.chunks).check(folder.recipe.plan(case.inputs))
    with display.showing_notices(), begin_run(folder, cases) as survey:
        try:
            run_pending(folder, survey, resources, display, unsaved)
        except KeyboardInterrupt, ImgpipeError:
            with suppress(ImgpipeError):
                summary = write_summary(folder, cases, unsaved=unsaved)
                for name in summary.left_out:
                    tidy(folder, name)
                display.stopped(summary)
            raise
        # Skipped cases are checked again if the run took time, since their files may have changed meanwhile.
        summary = write_summary(folder, cases, {} if survey.pending else survey.done, unsaved)
    own = {case.name for case in cases}
    failed = {row.case: row.message for row in summary.rows if row.status == "failed" and row.case in own}
    failed |= {name: "Its files changed during the run." for name in summary.left_out if name in own}
    display.finished(summary, own)
    return Cohort(summary, failed, len(survey.done))


def run_pending(
    folder: OutputFolder, survey: Survey, resources: Resources, display: Display, unsaved: dict[str, Record]
) -> None:
    def on_done(outcome: Outcome) -> None:
        if not outcome.saved:
            unsaved[outcome.record.case] = outcome.record
        display.case_done(outcome)

    with display.progress(len(survey.pending), len(survey.done)):
        if survey.pending:
            Runner(Job(folder, draw_case), resources, survey, display.step).run(on_done)


def write_summary(
    folder: OutputFolder,
    cases: Sequence[Case],
    checked: Mapping[str, Row] | None = None,
    unsaved: Mapping[str, Record] | None = None,
    alone: bool = False,
) -> Summary:
    try:
        return summarise(folder, cases, checked or {}, unsaved or {}, write_report, alone)
    except OSError as error:
        raise DataError(
            f"The tables could not be written. {explain(error)} Finished cases are kept for the next run."
        ) from None
