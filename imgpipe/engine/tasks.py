"""The tasks that a Dask worker runs: join a job, run some of its cases, and leave."""

import os
import pickle
import socket
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import cloudpickle
from distributed import get_worker
from threadpoolctl import threadpool_limits

from imgpipe.compute import Device
from imgpipe.compute.gpus import Gpu, release_gpu_memory, using_gpu, visible_gpus
from imgpipe.compute.threads import THREADS_VARIABLE, open_cores, process_threads, using_threads
from imgpipe.engine.work import Seat, Work
from imgpipe.errors import UsageError
from imgpipe.stages.sources import Source, adopt, package_digest

_jobs: dict[str, Work] = {}  # unpacked in this process
_unpacking = threading.Lock()
_JOBS_KEPT = 4


@dataclass(frozen=True)
class Parcel:
    """A job with the code that it needs, for a worker that has never seen either."""

    key: str
    build: str
    sources: dict[str, Source]
    pickled: bytes

    @classmethod
    def of(cls, job: Work) -> Parcel:
        try:
            pickled = cloudpickle.dumps(job)
        except Exception as error:
            raise UsageError(
                f"A stage refers to something that cannot be sent to workers ({error}). "
                "Move the stage to a file of its own, and import it."
            ) from None
        parcel = cls(os.urandom(8).hex(), package_digest(), job.sources, pickled)
        _keep(parcel.key, job)  # for workers that are threads of this process
        return parcel

    def unpack(self) -> Work:
        with _unpacking:
            if self.key not in _jobs:
                adopt(self.sources)
                _keep(self.key, pickle.loads(self.pickled))
            return _jobs[self.key]


def _keep(key: str, job: Work) -> None:
    _jobs[key] = job
    for old in list(_jobs)[:-_JOBS_KEPT]:
        del _jobs[old]


class Profile(NamedTuple):
    """What a worker has to offer."""

    host: str
    cores: frozenset[int]
    tasks: int
    threads: int  # for each task
    memory: int | None
    gpus: list[Gpu]


def join(parcel: Parcel, mark: Path, wants_gpus: bool) -> Profile:
    offer = profile(parcel.build, wants_gpus)
    if not mark.exists():
        raise UsageError(f"It cannot see {mark}. Workers must share the files with this machine.")
    parcel.unpack()
    threadpool_limits(offer.threads)
    return offer


def profile(build: str, wants_gpus: bool) -> Profile:
    if build != package_digest():
        raise UsageError("It has another build of imgpipe. Install the same one everywhere, and restart it.")
    worker = get_worker()
    # Dask gave it a thread for each core that it may use, unless it was told how many more a case may take.
    threads = process_threads() if os.environ.get(THREADS_VARIABLE) else 1
    limit, gpus = worker.memory_manager.memory_limit, visible_gpus() if wants_gpus else []
    return Profile(socket.gethostname(), open_cores(), worker.state.nthreads, threads, limit, gpus)


@dataclass(frozen=True)
class Batch:
    """Each case is uploaded, computed and downloaded within it, so no array outlives the task."""

    parcel: Parcel
    cases: Sequence[Any]
    threads: int
    gpu: Gpu | None
    turns: int

    def __call__(self) -> list[Any]:
        job = self.parcel.unpack()
        with computing_with(self.threads, self.gpu) as device:
            seat = Seat(lambda voxels: device, _turns(self.gpu, self.turns))
            return [job.run(case, seat) for case in self.cases]


@contextmanager
def computing_with(threads: int, gpu: Gpu | None) -> Iterator[Device]:
    with using_threads(threads), using_gpu(gpu.number) if gpu else nullcontext():
        yield "cuda" if gpu else "cpu"


def leave(key: str, gpu: Gpu | None) -> None:
    """Give back the memory that was kept for the next case."""
    if job := _jobs.get(key):
        job.forget()
    if gpu:
        with using_gpu(gpu.number):
            release_gpu_memory()


@cache
def _turns(gpu: Gpu | None, at_once: int) -> threading.Semaphore:
    return threading.Semaphore(at_once)
