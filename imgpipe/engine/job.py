"""One case, from its files to the output folder: read, upload, compute, download, draw, write."""

import errno
import os
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

from filelock import Timeout

from imgpipe.compute import Device
from imgpipe.dataset import Case
from imgpipe.dataset.series import forget_series, read_time_point
from imgpipe.engine.evaluate import Trace, evaluate_with_fallback
from imgpipe.engine.inputs import Inputs, load_inputs, workload
from imgpipe.errors import DataError, collect_warnings, explain
from imgpipe.results.folder import PICTURE_FILE, OutputFolder, known_stamp
from imgpipe.results.record import WORKER_DIED, Record
from imgpipe.results.saving import CaseWriter, Content
from imgpipe.results.stamps import stamp_image
from imgpipe.stages.sources import Source
from imgpipe.values import Image, Table, Value

# From the first input, the latest mask and labels, and the outputs, to an image file and its legend.
Draw = Callable[[Image, Mapping[str, Image], Iterable[Value]], tuple[bytes, dict[str, str]]]
_PATIENCE = 0.05  # seconds, for a case that another run holds


@dataclass
class Outcome:
    record: Record
    saved: bool = False
    notices: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Seat:
    """Where a case computes."""

    device: Callable[[int], Device]  # for so many voxels
    turn: AbstractContextManager[Any] = field(default_factory=nullcontext)  # held while it computes
    on_step: Callable[[str], None] = lambda step: None


class Work(Protocol):
    """What workers can be given: a job of cases, or of a search's trials. Each item has a `name`."""

    @property
    def sources(self) -> dict[str, Source]:
        """Of the user's stages."""

    def run(self, item: Any, seat: Seat, /) -> Any: ...

    def has_succeeded(self, item: Any, /) -> bool | None:
        """After its worker died. None if it left no record."""

    def give_up(self, item: Any, /) -> Any:
        """The outcome of one that kills its workers."""

    def forget(self) -> None:
        """Give back the memory that was kept for the next item."""


@dataclass(frozen=True)
class Job:
    folder: OutputFolder
    draw: Draw

    @property
    def sources(self) -> dict[str, Source]:
        return self.folder.recipe.sources

    def has_succeeded(self, case: Case) -> bool | None:
        record = self.folder.current(case)
        return record.succeeded if record else None

    def give_up(self, case: Case) -> Outcome | None:
        return self.run(replace(case, problem=WORKER_DIED), Seat(lambda voxels: "cpu"))

    def forget(self) -> None:
        forget_series()

    def run(self, case: Case, seat: Seat) -> Outcome | None:
        """None if another run is at work on this case. Any fault fails this case alone."""
        outcome = Outcome(self.folder.recipe.new_record(case))
        with _failing(outcome.record):
            try:
                held = self.folder.lock(case.name).acquire(_PATIENCE)
            except Timeout:
                return None
            with held:
                earlier = self.folder.load(case.name)
                is_done = earlier and earlier.succeeded and not case.problem
                if earlier and is_done and self.folder.restamped(earlier, case):  # by another run
                    return Outcome(earlier, saved=True)
                self._run_locked(case, seat, earlier, outcome)
        return outcome

    def _load(self, case: Case, version: object) -> Inputs:
        if case.problem:
            raise DataError(case.problem)
        given: dict[str, Any] = dict(case.inputs)
        first = self.folder.recipe.pipeline.first_input
        if case.time_point:
            given[first] = read_time_point(case.scan, case.time_point.number, version)
        return load_inputs(self.folder.recipe.plan(given), given, case.volume)

    def _run_locked(self, case: Case, seat: Seat, earlier: Record | None, outcome: Outcome) -> None:
        record, start = outcome.record, time.perf_counter()
        # Before reading, so that a file that changes meanwhile looks changed.
        for name, path in case.inputs.items():
            record.input_stamps[name] = stamp_image(path, known_stamp(earlier, name, path))
        contents = self._compute(case, seat, record)
        seat.on_step("writing")
        writer = CaseWriter(self.folder, case, earlier, outcome.notices)
        with _timing(record, "(write)"):
            writer.write(record, contents)
        record.seconds = round(time.perf_counter() - start, 3)
        record.save(self.folder.case_folder(case.name))
        outcome.saved = True

    def _compute(self, case: Case, seat: Seat, record: Record) -> dict[str, Content]:
        trace = Trace()
        inputs: Inputs = {}
        outputs: dict[str, Value] = {}
        contents: dict[str, Content] = {}
        with _failing(record):
            seat.on_step("reading")
            with _timing(record, "(read)"), collect_warnings() as trace.warnings:
                inputs = self._load(case, next(iter(record.input_stamps.values())))
            plan = self.folder.recipe.plan(inputs)
            trace.device = seat.device(workload(inputs, plan))
            with seat.turn:
                outputs = evaluate_with_fallback(plan, inputs, trace, seat.on_step)
            for name, value in outputs.items():
                if isinstance(value, Table):
                    record.note_table(name, value)
            contents |= self.folder.contents(case, outputs)
        record.device, record.warnings = trace.device if inputs else None, trace.warnings
        record.timings |= {name: round(seconds, 4) for name, seconds in trace.seconds.items()}
        if inputs:
            with _failing(record), _timing(record, "(draw)"):
                regions = {kind: image.on("cpu") for kind, image in trace.regions.items()}
                scan = next(iter(inputs.values()))
                contents[PICTURE_FILE], record.legend = self.draw(scan, regions, outputs.values())
        if record.status == "failed":
            return {name: content for name, content in contents.items() if name == PICTURE_FILE}
        if trace.warnings:
            record.status, record.message = "warning", " ".join(trace.warnings)
        return contents


def is_for_lack_of_space(record: Record) -> bool:
    return any(os.strerror(number) in record.message for number in (errno.ENOSPC, errno.EDQUOT))


@contextmanager
def _failing(record: Record) -> Iterator[None]:
    try:
        yield
    except (Exception, SystemExit) as error:  # a user's stage may call sys.exit
        record.fail(explain(error))


@contextmanager
def _timing(record: Record, name: str) -> Iterator[None]:
    start = time.perf_counter()
    yield
    record.timings[name] = round(time.perf_counter() - start, 4)
