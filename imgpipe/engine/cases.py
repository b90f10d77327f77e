"""Run cases from files to an output folder. Each is one Dask task: read, upload, compute, download, write."""

import platform
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import dask.local
import numpy as np

from imgpipe import __version__, io
from imgpipe.compute.devices import choose_device
from imgpipe.engine.evaluate import Trace, evaluate, on_host
from imgpipe.engine.folder import PICTURE_FILE, Case, OutputFolder
from imgpipe.engine.inputs import load_inputs, workload
from imgpipe.engine.record import Record
from imgpipe.engine.tables import write_table
from imgpipe.errors import ImgpipeError, collect_warnings
from imgpipe.files import atomic_write
from imgpipe.values import Image, Table, Value

# From the first input and the latest mask and labels, to an image file and its legend.
Draw = Callable[[Image, Mapping[str, Image]], tuple[bytes, dict[str, str]]]


@dataclass(frozen=True)
class Job:
    folder: OutputFolder
    cases: Sequence[Case]
    device: str
    draw: Draw
    on_step: Callable[[str, str], None] = lambda case, step: None
    on_done: Callable[[Record], None] = lambda record: None


def run_cases(job: Job) -> list[Record]:
    choose_device(job.device, voxels=0)  # refuse a wrong device before touching anything
    job.folder.prepare(job.cases)
    # Dask starts from the last key as text. One case at a time, since its kernels already use every core.
    keys = [f"case-{remaining:09}" for remaining in range(len(job.cases), 0, -1)]
    tasks = {key: (partial(_run_case, job, case),) for key, case in zip(keys, job.cases, strict=True)}
    return list(dask.local.get_sync(tasks, keys))


def _run_case(job: Job, case: Case) -> Record:
    plan, start = job.folder.plan, time.perf_counter()
    versions = {"imgpipe": __version__, "python": platform.python_version(), "numpy": np.__version__}
    paths = {name: str(path.absolute()) for name, path in case.inputs.items()}
    record = Record(case.name, plan.resolved(), paths, versions, case.volume)
    trace, on_step = Trace(), partial(job.on_step, case.name)
    inputs: dict[str, Image] = {}
    outputs: dict[str, Value] = {}
    with _failing(record):
        on_step("reading")
        with collect_warnings() as trace.warnings:
            inputs = load_inputs(plan, case.inputs, case.volume)
        record.timings["(read)"] = time.perf_counter() - start
        record.device = device = choose_device(job.device, workload(inputs) * len(job.cases))
        outputs = on_host(evaluate(plan, inputs, device, trace, on_step))
    record.timings |= trace.seconds
    record.warnings = trace.warnings
    if record.status == "ok" and trace.warnings:
        record.status, record.message = "warning", " ".join(trace.warnings)

    on_step("writing")
    writing = time.perf_counter()
    with _failing(record):
        folder = job.folder.begin(case, record)
        with _failing(record):
            _write_outputs(job.folder.file_names(case), folder, outputs, record)
        if inputs:
            regions = {kind: image.on("cpu") for kind, image in trace.regions.items()}
            picture, record.legend = job.draw(next(iter(inputs.values())), regions)
            with atomic_write(folder / PICTURE_FILE) as stream:
                stream.write(picture)
            record.files.append(PICTURE_FILE)
        record.timings["(write)"] = time.perf_counter() - writing
        record.timings = {name: round(seconds, 4) for name, seconds in record.timings.items()}
        record.seconds = round(time.perf_counter() - start, 3)
        record.save(folder)
    job.on_done(record)
    return record


def _write_outputs(
    names: Mapping[str, str], folder: Path, outputs: Mapping[str, Value], record: Record
) -> None:
    record.files += (names[name] for name in outputs)  # all of them: if one fails, older ones remain
    for name, value in outputs.items():
        path = folder / names[name]
        if isinstance(value, Table):
            record.note_table(name, value)
            write_table(path, value, record.case)
        else:
            io.write(value, path)


@contextmanager
def _failing(record: Record) -> Iterator[None]:
    """Any fault fails this case alone. The first cause is the one reported."""
    try:
        yield
    except Exception as error:
        if record.status != "failed":
            record.message = _describe(error)
        record.status, record.tables, record.rows = "failed", {}, {}


def _describe(error: Exception) -> str:
    if isinstance(error, ImgpipeError):
        return str(error)
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}."
    return f"Unexpected {type(error).__name__}: {error}"
