"""What a run may use, and the Dask cluster that this comes to: the user's, or one started for it."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from imgpipe.compute.devices import check_device_name, choose_device
from imgpipe.compute.gpus import visible_gpus
from imgpipe.compute.memory import available_memory
from imgpipe.compute.threads import process_threads
from imgpipe.engine.local_cluster import LocalWorkers
from imgpipe.engine.sizing import Allotment, Demand, allot
from imgpipe.engine.work import Queue, Work
from imgpipe.errors import UsageError, notice, plural

_CONNECTION_SECONDS = 10


@dataclass(frozen=True)
class Resources:
    device: str = "auto"
    workers: int | None = None
    cluster: Any = None  # a `distributed.Client`, or a scheduler's address
    chunks: tuple[int, ...] | None = None  # their edges

    def __post_init__(self) -> None:
        if self.workers is not None and self.cluster is not None:
            raise UsageError("A cluster has its own workers, so their number cannot be set here.")
        if self.workers is not None and not (isinstance(self.workers, int) and self.workers >= 1):
            raise UsageError(
                f"The number of workers is {self.workers}, but must be a whole number from 1 up."
            )
        if self.cluster is None:
            choose_device(self.device, voxels=0)
        else:  # only the workers need a GPU
            check_device_name(self.device)

    @property
    def names_workers(self) -> bool:
        """If not, imgpipe starts some only where they pay."""
        return self.workers is not None or self.cluster is not None

    @contextmanager
    def client(self, demand: Demand) -> Iterator[tuple[Any, LocalWorkers | None]]:
        """With its workers, if they were started for it."""
        own = None if self.cluster is not None else LocalWorkers(self._allot(demand))
        with own.serving() if own else _connected(self.cluster) as client:
            yield client, own

    @contextmanager
    def dispatcher(self, demand: Demand, mark: Path) -> Iterator[Callable[[Work, Queue[Any]], None]]:
        """What empties a queue on the workers. `mark` is a file that each of them must be able to see."""
        with self.client(demand) as (client, own):
            from imgpipe.engine.crew import Crew
            from imgpipe.engine.dispatch import Dispatcher

            def dispatch(job: Work, backlog: Queue[Any]) -> None:
                crew = Crew(demand, self.device, allotted=own is not None)
                Dispatcher(client, own, job, backlog, crew, mark).run()

            yield dispatch

    def _allot(self, demand: Demand) -> list[Allotment]:
        from dask.system import CPU_COUNT  # it heeds a container's limit

        gpus = visible_gpus() if demand.takes_a_gpu(self.device) else []
        cores = min(process_threads(), CPU_COUNT)
        if self.workers and self.workers > cores:
            notice(f"Using {plural(cores, 'worker')}, not {self.workers}: one for each core.")
        return allot(demand, cores, available_memory(), gpus, self.workers, mixed=self.device == "auto")


@contextmanager
def _connected(cluster: Any) -> Iterator[Any]:
    from distributed import Client
    from distributed.utils import silence_logging_cmgr

    if isinstance(cluster, Client):
        yield cluster
        return
    with silence_logging_cmgr(logging.CRITICAL):  # it logs a lost connection with tracebacks
        try:
            client = Client(cluster, timeout=_CONNECTION_SECONDS, set_as_default=False)
        except (OSError, ValueError, TypeError, RuntimeError) as error:
            raise UsageError(f"Cannot reach a Dask scheduler at {cluster}: {error}") from None
        with client:
            yield client
