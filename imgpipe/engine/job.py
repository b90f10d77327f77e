"""One case, from its files to the output folder: read, upload, compute, download, draw, write."""

import errno
import os
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

from filelock import Timeout

from imgpipe.compute import Device
from imgpipe.dataset import Case
from imgpipe.dataset.series import forget_series, read_time_point
from imgpipe.engine.chunking import Chunking, as_lazy_image, finish, reporting, scratch_in
from imgpipe.engine.evaluate import Trace, evaluate_with_fallback
from imgpipe.engine.inputs import Inputs, conform_inputs, open_inputs, workload
from imgpipe.engine.work import Seat
from imgpipe.errors import DataError, collect_warnings, explain
from imgpipe.files import digest_of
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
class Job:
    folder: OutputFolder
    draw: Draw
    chunking: Chunking = field(default_factory=Chunking)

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

    def _open(self, case: Case, version: object) -> Inputs:
        if case.problem:
            raise DataError(case.problem)
        given: dict[str, Any] = dict(case.inputs)
        first = self.folder.recipe.pipeline.first_input
        if case.time_point:
            given[first] = read_time_point(case.scan, case.time_point.number, case.selection, version)
        return open_inputs(self.folder.recipe.plan(given), given, case.volume, case.selection)

    def _run_locked(self, case: Case, seat: Seat, earlier: Record | None, outcome: Outcome) -> None:
        record, start = outcome.record, time.perf_counter()
        # Before reading, so that a file that changes meanwhile looks changed.
        for name, path in case.inputs.items():
            record.input_stamps[name] = stamp_image(path, known_stamp(earlier, name, path))
        with ExitStack() as lasting:
            contents = self._compute(case, seat, record, lasting)
            writer = CaseWriter(self.folder, case, earlier, outcome.notices)
            with _timing(record, "(write)"):
                writer.write(record, contents)
        record.seconds = round(time.perf_counter() - start, 3)
        record.save(self.folder.case_folder(case.name))
        outcome.saved = True

    def _compute(self, case: Case, seat: Seat, record: Record, lasting: ExitStack) -> dict[str, Content]:
        """Lazy results can be read until `lasting` ends."""
        trace, on_step, home = Trace(), seat.on_step, self.folder.case_folder(case.name)
        inputs: Inputs = {}
        outputs: dict[str, Value] = {}
        contents: dict[str, Content] = {}
        with _failing(record):
            seat.on_step("reading")
            with _timing(record, "(read)"), collect_warnings() as trace.warnings:
                opened = self._open(case, next(iter(record.input_stamps.values())))
                plan = self.folder.recipe.plan(opened)
                trace.device = seat.device(workload(opened, plan))
                in_chunks = self.chunking.applies(plan, opened, trace.device)
                scratch = scratch_in(home, self._key(case, record, trace.device) if in_chunks else None)
                if in_chunks:
                    driver = lasting.enter_context(self.chunking.driving(opened, trace.device, scratch))
                    on_step = reporting(driver, on_step)
                inputs = conform_inputs(
                    plan, case.inputs, opened, as_lazy_image if in_chunks else Image.loaded
                )
                del opened
            with seat.turn:
                outputs = evaluate_with_fallback(plan, inputs, trace, on_step)
            on_step("writing")
            if in_chunks:
                with _timing(record, "(last chunks)"), collect_warnings() as late:
                    finish(outputs)
                trace.warnings += late
            for name, value in outputs.items():
                if isinstance(value, Table):
                    record.note_table(name, value)
            contents |= self.folder.contents(case, outputs)
        record.device, record.warnings = trace.device if inputs else None, trace.warnings
        if inputs and seat.used_a_gpu_elsewhere():
            record.device = "cuda"
        record.timings |= {name: round(seconds, 4) for name, seconds in trace.seconds.items()}
        if inputs:
            with _failing(record), _timing(record, "(draw)"):
                regions = {kind: image.on("cpu") for kind, image in trace.regions.items()}
                scan = next(iter(inputs.values()))
                if scan.is_lazy and record.status == "failed":  # making them may be what failed
                    regions = {}
                contents[PICTURE_FILE], record.legend = self.draw(scan, regions, outputs.values())
        if record.status == "failed":
            return {name: content for name, content in contents.items() if name == PICTURE_FILE}
        if trace.warnings:
            record.status, record.message = "warning", " ".join(trace.warnings)
        return contents

    def _key(self, case: Case, record: Record, device: Device) -> str:
        """Of all that decides the passes of a run in chunks."""
        stamps = {name: stamp and stamp[:2] for name, stamp in record.input_stamps.items()}
        part = case.volume, case.time_point, case.selection
        return digest_of(
            ascii([self.folder.recipe.digest, stamps, part, self.chunking.edges, device]).encode()
        )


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
