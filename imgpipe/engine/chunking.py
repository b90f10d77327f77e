"""When a case runs chunk by chunk, and the driver that then runs it."""

import math
import os
import re
import shutil
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from imgpipe.chunks import Grid, as_array, as_lazy, settled
from imgpipe.chunks.driver import Driver, current_driver
from imgpipe.compute import Device
from imgpipe.compute.memory import available_gpu_memory, available_memory, gigabytes, memory_limit
from imgpipe.engine.inputs import Inputs, images_among, workload
from imgpipe.engine.sizing import fits_whole
from imgpipe.engine.spreading import OnWorkers, in_threads
from imgpipe.errors import DataError, UsageError, notice, plural
from imgpipe.pipeline import Plan
from imgpipe.values import Image, Value

_SCRATCH = ".chunks-"
# For each voxel, in bytes: what `nuclei` keeps between passes, and the least that any pipeline needs.
_KEPT, _LEAST = 20, 8
_CHANNELS_THAT_FIT = 8  # in the memory that a usual chunk takes. With more, chunks are smaller.


def parse_edges(given: Any) -> tuple[int, ...] | None:
    """From a number, several, or text such as "64,256,256"."""
    if given is None:
        return None
    text = " ".join(map(str, given)) if isinstance(given, tuple | list) else str(given)
    words = re.findall(r"[^\s,x×()\[\]]+", text)
    if not 1 <= len(words) <= 3 or not all(re.fullmatch("[1-9][0-9]{0,8}", word) for word in words):
        raise UsageError(
            f"The chunks' edge is '{given}', but must be a whole number from 1 up, or one for each axis."
        )
    return tuple(map(int, words))


def needs_whole(plan: Plan) -> str | None:
    """Why a plan cannot run in chunks, if it cannot."""
    steps = [step for step in plan.steps if not step.stage.runs_in_chunks]
    if not steps:
        return None
    listed = ", ".join(f"'{step.name}' ({step.stage.name})" for step in steps)
    has_own = not all(step.stage.built_in for step in steps)
    advice = " A local stage of your own can declare its halo." * has_own
    return f"{plan.name} cannot run in chunks: the whole image is needed by {listed}.{advice}"


@dataclass(frozen=True)
class Chunking:
    edges: tuple[int, ...] | None = None  # as asked for, which also forces it
    workers: OnWorkers | None = None

    def check(self, plan: Plan) -> None:
        if self.edges and (reason := needs_whole(plan)):
            raise UsageError(reason)

    def applies(self, plan: Plan, inputs: Inputs, device: Device) -> bool:
        self.check(plan)
        voxels = workload(inputs)
        if not self.edges and fits_whole(voxels, device):
            return False
        # The estimate is generous, so a plan that has no other way is tried unless that is hopeless.
        if (reason := needs_whole(plan)) and 2 * _LEAST * voxels > memory_limit():
            raise DataError(f"It is too large for {gigabytes(memory_limit())} of memory, and {reason}")
        return not reason

    @contextmanager
    def driving(self, inputs: Inputs, device: Device, scratch: Path | None) -> Iterator[Driver]:
        """With a `scratch` folder it can resume, so that stays if the run is stopped."""
        voxels, shape = workload(inputs), images_among(inputs)[0].shape
        driver = Driver(self.edges, device, scratch, resident=self._stays_in_memory(voxels, device, scratch))
        driver.voxels //= max(1, voxels // math.prod(shape) // _CHANNELS_THAT_FIT)
        grid = Grid.of(shape, driver.edges(shape))
        driver.threads, driver.workers = in_threads(device, math.prod(grid.edges)), self.workers
        is_resumed = bool(scratch and scratch.exists())
        if not (driver.is_resident or is_resumed):
            _check_room(scratch or Path(tempfile.gettempdir()), voxels)
        if scratch:
            size = " × ".join(map(str, grid.edges))
            notice(f"{'Resuming' if is_resumed else 'Running'} in {plural(len(grid), 'chunk')} of {size}.")
        with driver.driving():
            yield driver
        if scratch and not driver.is_cut_short:
            _discard(scratch)

    def _stays_in_memory(self, voxels: int, device: Device, scratch: Path | None) -> bool:
        """A GPU is through in less time than files would add. A CPU's work is worth being able to resume."""
        if self.workers:
            return False
        if device == "cuda":
            return _KEPT * voxels < 0.75 * available_gpu_memory()
        return not scratch and _KEPT * voxels < 0.5 * available_memory()


def _check_room(folder: Path, voxels: int) -> None:
    place = next(each for each in (folder, *folder.parents) if each.exists())
    if (free := shutil.disk_usage(place).free) < _LEAST * voxels:
        raise DataError(
            f"Running it in chunks takes up to {gigabytes(_KEPT * voxels)} of disk in {place}, "
            f"but {gigabytes(free)} is free. Free some, or take a coarser level."
        )


def scratch_in(home: Path, key: str | None) -> Path:
    """The folder for a case's work in progress. That of other files or settings is removed."""
    wanted = home / f"{_SCRATCH}{key}"
    for folder in list(home.glob(f"{_SCRATCH}*")):
        if folder != wanted:
            _discard(folder)
    return wanted


def _discard(scratch: Path) -> None:
    """Under another name, so that no run resumes from a part of it."""
    with suppress(OSError):
        shutil.rmtree(scratch.rename(scratch.with_name(_SCRATCH + os.urandom(4).hex())))


def as_lazy_image(image: Image) -> Image:
    return replace(image, data=as_array(as_lazy(image.data).afresh()))


def finish(outputs: Mapping[str, Value]) -> None:
    """Do the work that the outputs still wait on."""
    for value in outputs.values():
        if isinstance(value, Image):
            settled(value.data)
    current_driver().stop_journal()


def reporting(driver: Driver, say: Callable[[str], None]) -> Callable[[str], None]:
    """What to call as each step begins, so that `say` hears of its chunks too."""

    def on_step(step: str) -> None:
        say(step)
        driver.on_progress = lambda number, done, total: say(
            f"{step}, pass {number}, chunk {done:,}/{total:,}"
        )

    return on_step
