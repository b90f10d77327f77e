"""Choose where a cohort runs: in this process, on workers started for it, or on the user's cluster."""

import itertools
import logging
import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from imgpipe.compute import Device
from imgpipe.compute.devices import check_device_name, choose_device
from imgpipe.compute.gpus import visible_gpus
from imgpipe.compute.threads import process_threads
from imgpipe.dataset.series import forget_series
from imgpipe.engine.backlog import Backlog
from imgpipe.engine.job import Job, Outcome, Seat
from imgpipe.engine.local_cluster import LocalWorkers
from imgpipe.engine.sizing import Allotment, Demand, allot, repays_workers
from imgpipe.errors import UsageError, notice, plural
from imgpipe.results.survey import Survey

_CONNECTION_SECONDS = 10


@dataclass(frozen=True)
class Resources:
    device: str = "auto"
    workers: int | None = None
    cluster: Any = None  # a `distributed.Client`, or a scheduler's address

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


@dataclass(frozen=True)
class Runner:
    job: Job
    resources: Resources
    survey: Survey
    on_step: Callable[[str, str], None]

    def run(self, on_done: Callable[[Outcome], None]) -> None:
        cases = self.survey.pending
        backlog, several = Backlog(cases, on_done), len(cases) > 1
        if self.resources.cluster is not None:
            with _connected(self.resources.cluster) as client:
                self._dispatch(client, backlog, Demand.of(cases))
            return
        demand = Demand.of(cases) if several or self.resources.workers else Demand(1, 0)
        if not (self._needs_workers() or (several and repays_workers(demand.core_seconds))):
            try:
                self._run_here(backlog, demand)
            finally:
                forget_series()
        if backlog.waiting:
            demand = replace(demand, cases=len(backlog.waiting))
            workers = LocalWorkers(self._allot(demand))
            with workers.serving() as client:
                self._dispatch(client, backlog, demand, workers)

    def _needs_workers(self) -> bool:
        """They also keep a crash, as in a user's stage, from ending the cohort's run."""
        is_cohort = len(self.survey.pending) + len(self.survey.done) > 1
        at_risk = self.survey.lethal or (is_cohort and self.job.folder.recipe.has_plugins)
        return at_risk or self.resources.workers is not None

    def _run_here(self, backlog: Backlog, demand: Demand) -> None:
        """Until the cases prove slow enough to repay starting workers. The first one also loads libraries."""

        def device(voxels: int) -> Device:
            if self.resources.device == "auto" and demand.cases > 1:
                return choose_device("auto", voxels * demand.cases if demand.takes_a_gpu("auto") else 0)
            return choose_device(self.resources.device, voxels)

        pace = math.inf
        for done in itertools.count(1):
            start, (case,) = time.perf_counter(), backlog.take(1)
            outcome = self.job.run(case, Seat(device, on_step=partial(self.on_step, case.name)))
            backlog.settle([case], [outcome])
            pace, left = min(pace, time.perf_counter() - start), len(backlog.waiting)
            # Once this process has the GPU, a worker may not be allowed it.
            movable = done > 1 and left > 1 and outcome and outcome.record.device == "cpu"
            if not left or (movable and repays_workers(pace * left)):
                return

    def _allot(self, demand: Demand) -> list[Allotment]:
        import psutil
        from dask.system import CPU_COUNT  # these two heed a container's limits
        from distributed.system import MEMORY_LIMIT

        device, workers = self.resources.device, self.resources.workers
        gpus = visible_gpus() if demand.takes_a_gpu(device) else []
        cores, memory = (
            min(process_threads(), CPU_COUNT),
            min(psutil.virtual_memory().available, MEMORY_LIMIT),
        )
        if workers and workers > cores:
            notice(f"Using {plural(cores, 'worker')}, not {workers}: one for each core.")
        return allot(demand, cores, memory, gpus, workers, mixed=device == "auto")

    def _dispatch(
        self, client: Any, backlog: Backlog, demand: Demand, own: LocalWorkers | None = None
    ) -> None:
        from imgpipe.engine.crew import Crew
        from imgpipe.engine.dispatch import Dispatcher

        crew = Crew(demand, self.resources.device, allotted=own is not None)
        Dispatcher(client, self.job, backlog, crew, self.survey.mark).run(own.tend if own else lambda: None)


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
