"""Choose where a cohort runs: in this process, on workers started for it, or on the user's cluster."""

import itertools
import math
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from imgpipe.chunks.driver import CPU_CHUNK_VOXELS
from imgpipe.compute import Device
from imgpipe.compute.devices import choose_device
from imgpipe.compute.threads import process_threads
from imgpipe.engine.backlog import Backlog
from imgpipe.engine.chunking import Chunking, needs_whole
from imgpipe.engine.job import Job, Outcome
from imgpipe.engine.resources import Resources
from imgpipe.engine.sizing import Demand, fits_whole, repays_workers
from imgpipe.engine.spreading import OnWorkers
from imgpipe.engine.trials import Rounds, TrialJob
from imgpipe.engine.work import Seat
from imgpipe.results.survey import Survey
from imgpipe.slabs.splitting import splitting_with

if TYPE_CHECKING:
    from imgpipe.engine.splitting import SlabWorkers

_TRIALS_TO_JUDGE_BY = 2


@dataclass(frozen=True)
class Runner:
    job: Job
    resources: Resources
    survey: Survey
    on_step: Callable[[str, str], None]

    def run(self, on_done: Callable[[Outcome], None]) -> None:
        cases = self.survey.pending
        backlog, several = Backlog(cases, on_done), len(cases) > 1
        demand = Demand.of(cases) if several or self.resources.names_workers else Demand(1, 0)
        plan = self.job.folder.recipe.plan(cases[0].inputs)
        if self.resources.chunks or not (fits_whole(demand.voxels) or needs_whole(plan)):
            self._run_in_chunks(backlog, demand)
        elif not several and self._has_several_workers() and any(step.stage.splits for step in plan.steps):
            self._run_in_slabs(backlog, demand.voxels * plan.effort)
        elif not (self._needs_workers() or (several and repays_workers(demand.core_seconds))):
            try:
                self._run_here(backlog, demand)
            finally:
                self.job.forget()
        if backlog.waiting:
            demand = replace(demand, cases=len(backlog.waiting))
            with self.resources.dispatcher(demand, self.survey.mark) as dispatch:
                dispatch(self.job, backlog)

    def _run_in_chunks(self, backlog: Backlog, demand: Demand) -> None:
        """One case after another. If there are workers, they share each one's chunks."""
        resources, edges = self.resources, self.resources.chunks
        if not resources.names_workers:
            self._run_in_turn(backlog, Chunking(edges), None)
            return
        voxels = min(demand.voxels, math.prod((edges * 3)[:3]) if edges else CPU_CHUNK_VOXELS) or 1
        each = Demand(max(demand.voxels // voxels, resources.workers or 1), 2 * voxels)
        with resources.dispatcher(each, self.survey.mark) as dispatch:
            workers = OnWorkers(dispatch, self.job.sources)
            self._run_in_turn(backlog, Chunking(edges, workers), workers)

    def _run_in_slabs(self, backlog: Backlog, workload: float) -> None:
        """The case runs here, and its solvers on the workers."""
        count = self.resources.workers or 1
        each = Demand(count, int(workload / count))
        with self.resources.client(each) as (client, own):
            from imgpipe.engine.splitting import SlabWorkers

            workers = SlabWorkers(client, self.resources.device, own)
            with splitting_with(workers):
                self._run_in_turn(backlog, Chunking(), workers)

    def _run_in_turn(
        self, backlog: Backlog, chunking: Chunking, workers: OnWorkers | SlabWorkers | None
    ) -> None:
        """Any GPU is left to the workers, if there are some."""
        job = replace(self.job, chunking=chunking)
        seat = Seat(
            partial(choose_device, "cpu" if workers else self.resources.device),
            used_a_gpu_elsewhere=lambda: bool(workers and workers.used_a_gpu),
        )
        try:
            while cases := backlog.take(1):
                own = replace(seat, on_step=partial(self.on_step, cases[0].name))
                backlog.settle(cases, [job.run(cases[0], own)])
        finally:
            job.forget()

    def _has_several_workers(self) -> bool:
        return self.resources.cluster is not None or (self.resources.workers or 1) > 1

    def _needs_workers(self) -> bool:
        """They also keep a crash, as in a user's stage, from ending the cohort's run."""
        is_cohort = len(self.survey.pending) + len(self.survey.done) > 1
        at_risk = self.survey.lethal or (is_cohort and self.job.folder.recipe.has_plugins)
        return at_risk or self.resources.names_workers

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


def run_trials(
    job: TrialJob, rounds: Rounds, resources: Resources, demand: Demand, mark: Path, seconds: float | None
) -> None:
    """Here, until the rest proves long enough to repay starting workers. The device must be settled."""
    device: Any = resources.device
    began, pace, done = time.perf_counter(), math.inf, 0
    has_plugins = bool(job.sources)  # whose crash must not end the search
    while rounds.waiting and not (resources.names_workers or has_plugins):
        start, (trial,) = time.perf_counter(), rounds.take(1)
        rounds.settle([trial], [job.run(trial, Seat(lambda voxels: device))])
        pace, done = min(pace, time.perf_counter() - start), done + 1
        left = seconds - (start - began) if seconds else pace * (demand.cases - done)
        if done > _TRIALS_TO_JUDGE_BY and device == "cpu" and process_threads() > 1 and repays_workers(left):
            job.forget()
            break
    if rounds.waiting:
        with resources.dispatcher(demand, mark) as dispatch:
            dispatch(job, rounds)
