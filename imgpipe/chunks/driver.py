"""How a run cuts its images, where it keeps their chunks, and who computes them."""

import itertools
import shutil
import tempfile
import threading
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from pathlib import Path
from typing import Any, Protocol

from imgpipe.chunks import journal
from imgpipe.chunks.boxes import Shape, even_edges
from imgpipe.chunks.shelves import DiskShelf, MemoryShelf, Shelf
from imgpipe.compute import Device
from imgpipe.compute.memory import gpu_memory
from imgpipe.errors import DataError, warn


class Task(Protocol):
    @property
    def is_transfer(self) -> bool: ...

    def __call__(self, number: int, own: Any, device: Device) -> tuple[Any, list[str]]:
        """One chunk's report and warnings."""


Items = Mapping[int, Any]  # by number, what each chunk alone is given
Done = Callable[[int, tuple[Any, list[str]]], None]
Spread = Callable[[Task, Items, Done], None]
CPU_CHUNK_VOXELS = 10_000_000
_current: ContextVar[Driver | None] = ContextVar("driver", default=None)


class Driver:
    """With a `folder` it can resume. Without, its chunks are `resident` in memory, or temporary files.

    Attributes:
        threads: Runs chunks in this process.
        workers: Runs them in others.
        is_cut_short: Whether a pass was stopped by something other than the data.
    """

    def __init__(
        self,
        edges: Sequence[int] | None = None,
        device: Device = "cpu",
        folder: Path | None = None,
        resident: bool = False,
    ) -> None:
        self._edges, self.device, self.voxels = edges, device, _usual_voxels(device)
        self._folder, self.is_resident, self._resumable = folder, resident, bool(folder and not resident)
        self._temporary: tempfile.TemporaryDirectory[str] | None = None
        self._shelves, self._passes = itertools.count(), 0
        self._is_replaying = True
        self._unused: list[Path] = []
        self._sweeper = ThreadPoolExecutor(1)  # removing a file waits until the disk has taken it
        self.threads: Spread = self._in_turn
        self.workers: Spread | None = None
        self.on_progress: Callable[[int, int, int], None] = lambda pass_number, done, total: None
        self.is_cut_short = False

    @contextmanager
    def driving(self) -> Iterator[Driver]:
        token = _current.set(self)
        try:
            yield self
        finally:
            _current.reset(token)
            if not self._folder:
                self._sweep()
            self._sweeper.shutdown()

    def edges(self, shape: Sequence[int]) -> Shape:
        """One edge serves the last three axes, and several serve as many of the last."""
        given = tuple(self._edges or even_edges(shape[-3:], self.voxels))
        given = (given * 3 if len(given) == 1 else given)[-len(shape) :]
        return tuple(map(min, shape, (*shape[: -len(given)], *given)))

    def new_shelf(self) -> Shelf:
        if self.is_resident:
            return MemoryShelf()
        if not (self._folder or self._temporary):
            self._temporary = tempfile.TemporaryDirectory(prefix="imgpipe-")
        home = Path(self._temporary.name) if self._temporary else self._folder
        assert home
        shelf = DiskShelf(home / str(next(self._shelves)), self._temporary)
        shelf.folder.mkdir(parents=True, exist_ok=True)
        # Only noted here: a run that is being stopped drops its shelves too, and needs them to resume.
        weakref.finalize(shelf, self._unused.append, shelf.folder)
        return shelf

    def stop_journal(self) -> None:
        """Later passes are run again on resuming, so the shelves that they start from must stay."""
        self._sweep()
        self._resumable, self._unused = False, []

    def run(
        self,
        task: Task,
        items: Items,
        merge: Callable[[Any, Any], Any] | None = None,
        shared: bool = True,
        serial: bool = False,
    ) -> list[Any]:
        """Each item's report, or with `merge`, one for all. Only a `shared` task may go to workers."""
        self._sweep()
        self._passes += 1
        log = self._folder / f"{self._passes}.journal" if self._folder and self._resumable else None
        reports: dict[int, Any] = {}
        warnings: dict[str, None] = {}
        waiting, lock = dict(items), threading.Lock()

        def take(number: int, outcome: tuple[Any, list[str]]) -> None:
            del waiting[number]
            report, said = outcome
            warnings.update(dict.fromkeys(said))
            reports[0 if merge else number] = merge(reports[0], report) if merge and reports else report

        def done(number: int, outcome: tuple[Any, list[str]]) -> None:
            with lock:
                if log:
                    journal.note(log, number, outcome)
                take(number, outcome)
                self.on_progress(self._passes, len(items) - len(waiting), len(items))

        if log and not self._is_replaying:  # it would have been written after work that is being done again
            log.unlink(missing_ok=True)
        for number, outcome in journal.replay(log) if log else ():
            if number in waiting:
                take(number, outcome)
        self._is_replaying &= not waiting
        spread = self._in_turn if serial else (shared and len(items) > 1 and self.workers) or self.threads
        try:
            if waiting:
                spread(task, dict(waiting), done)
        except BaseException as error:
            self.is_cut_short |= not isinstance(error, DataError)
            raise
        for warning in warnings:
            warn(warning)
        return [reports[number] for number in ([0] if merge else items)]

    def _in_turn(self, task: Task, items: Items, done: Done) -> None:
        for number, own in items.items():
            done(number, task(number, own, self.device))

    def _sweep(self) -> None:
        while self._unused:
            self._sweeper.submit(shutil.rmtree, self._unused.pop(), ignore_errors=True)


def _usual_voxels(device: Device) -> int:
    """A GPU's chunks are as large as leaves room for a few at once, since each costs it many launches."""
    return CPU_CHUNK_VOXELS if device == "cpu" else min(1 << 27, 1 << (gpu_memory() >> 10).bit_length())


def current_driver() -> Driver:
    return _current.get() or _outside_a_run()


@cache
def _outside_a_run() -> Driver:
    return Driver()
