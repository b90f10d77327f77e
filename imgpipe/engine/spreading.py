"""Who computes the chunks of a pass: Dask's threads in this process, or its workers."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from imgpipe.chunks.driver import CPU_CHUNK_VOXELS, Done, Items, Spread, Task
from imgpipe.compute import Device
from imgpipe.compute.gpus import gpu_fault, release_gpu_memory
from imgpipe.compute.memory import available_gpu_memory, available_memory
from imgpipe.compute.threads import thread_count, using_threads
from imgpipe.engine.work import Queue, Seat, Work
from imgpipe.errors import DataError, ImgpipeError, explain
from imgpipe.stages.sources import Source

_BYTES_A_VOXEL = 80  # a flood with its overlap
_ON_A_GPU, _TRANSFERS = 4, 12  # at once, so that the host's part overlaps with kernels


def in_threads(device: Device, chunk_voxels: int) -> Spread:
    """Larger chunks run fewer at a time, each on more threads, so that memory stays as it is."""
    cores = thread_count()
    if device == "cuda":
        most, memory = _ON_A_GPU, available_gpu_memory() // 4
    else:
        most, memory = cores * CPU_CHUNK_VOXELS // chunk_voxels, available_memory() // 2
    return partial(
        _in_threads, device, cores, max(1, min(most, cores, memory // (_BYTES_A_VOXEL * chunk_voxels)))
    )


def _in_threads(device: Device, cores: int, most: int, task: Task, items: Items, done: Done) -> None:
    from dask import threaded

    at_once = min(len(items), min(cores, _TRANSFERS) if task.is_transfer and device == "cuda" else most)

    def run(number: int) -> None:
        with using_threads(cores // at_once):
            done(number, _with_fallback(task, number, items[number], device))

    graph = {("chunk", number): (run, number) for number in items}
    with ThreadPoolExecutor(at_once, "imgpipe-chunk") as pool:
        threaded.get(graph, list(graph), pool=pool)


def _with_fallback(task: Task, number: int, own: Any, device: Device) -> tuple[Any, list[str]]:
    try:
        return task(number, own, device)
    except Exception as error:
        if not (fault := gpu_fault(error)):
            raise
    release_gpu_memory()
    report, warnings = task(number, own, "cpu")
    return report, [*warnings, f"{fault}, so some chunks ran on the CPU."]


@dataclass
class OnWorkers:
    dispatch: Callable[[Work, Queue[Any]], None]
    sources: dict[str, Source]
    used_a_gpu: bool = False

    def __call__(self, task: Task, items: Items, done: Done) -> None:
        def noting(number: int, outcome: Any) -> None:
            device, result = outcome
            self.used_a_gpu |= device == "cuda"
            done(number, result)

        self.dispatch(_ChunkWork(task, self.sources), _Chunks(items, noting))


class _Item(NamedTuple):
    number: int
    own: Any

    @property
    def name(self) -> str:
        return f"chunk {self.number}"


@dataclass(frozen=True)
class _ChunkWork:
    task: Task
    sources: dict[str, Source]

    def run(self, item: _Item, seat: Seat) -> Any:
        try:
            return seat.device(0), _with_fallback(self.task, item.number, item.own, seat.device(0))
        except Exception as error:
            return ImgpipeError(explain(error)) if isinstance(error, OSError) else DataError(explain(error))

    def has_succeeded(self, item: _Item) -> None:
        return None

    def give_up(self, item: _Item) -> Exception:
        return ImgpipeError(f"Its {item.name} kills the workers that run it. Try smaller chunks.")

    def forget(self) -> None:
        pass


class _Chunks(Queue[_Item]):
    def __init__(self, items: Items, done: Done) -> None:
        super().__init__(map(_Item._make, items.items()))
        self._done = done

    def settle(self, items: Sequence[_Item], outcomes: Sequence[Any]) -> None:
        for item, outcome in zip(items, outcomes, strict=True):
            if isinstance(outcome, Exception):
                raise outcome
            self._done(item.number, outcome)
