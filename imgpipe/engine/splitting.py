"""Share one volume's solver among Dask workers, in slabs sized by their speeds."""

import asyncio
import os
from collections.abc import Awaitable, Coroutine, Iterator, Sequence
from concurrent.futures import CancelledError, wait
from contextlib import contextmanager
from functools import partial
from typing import Any, cast

import numpy as np
from distributed import Client, Future, KilledWorker

from imgpipe.compute.devices import check_device_name
from imgpipe.engine import tasks
from imgpipe.engine.crew import Crew
from imgpipe.engine.local_cluster import LocalWorkers
from imgpipe.engine.roll import Roll
from imgpipe.engine.sizing import Demand
from imgpipe.engine.slab_tasks import Bench, SlabTask
from imgpipe.errors import DataError, UsageError, explain, notice, plural
from imgpipe.slabs.splitting import Problem, splitting_with
from imgpipe.stages.sources import package_digest

_ATTEMPTS = 3
_ROLL_SECONDS = 0.5


@contextmanager
def split_across(client: Client, device: str = "auto") -> Iterator[None]:
    """Within this, random walkers and level sets run on all of a Dask cluster's workers at once.

    Args:
        client: A `dask.distributed.Client`.
        device: For the workers: "cpu", "cuda" for only those with a GPU, or "auto" for whatever each has.
    """
    check_device_name(device)
    if not isinstance(client, Client):
        raise UsageError(f"The client is {type(client).__name__}, but must be a dask.distributed.Client.")
    with splitting_with(SlabWorkers(client, device)):
        yield


class SlabWorkers:
    def __init__(
        self, client: Client, device: str, own: LocalWorkers | None = None, alike: float = 0.8
    ) -> None:
        """`own` are the client's workers, if imgpipe started them.

        Speeds above `alike` times the greatest count as equal, since the measure is noisy.
        """
        self._client, self._device, self._alike = client, device, alike
        self._roll, self._are_own = Roll(client, own), own is not None
        self._benches: dict[str, Bench] = {}
        self._speeds: dict[str, float] = {}
        self._known: set[str] = set()
        self.used_a_gpu = False

    def __call__(self, problem: Problem) -> list[np.ndarray]:
        for attempt in range(_ATTEMPTS):
            try:
                self._muster()
                return self._solve(problem)
            except (OSError, KilledWorker, CancelledError) as error:
                cause = str(error) if isinstance(error, ConnectionError) else "A worker died"
                self._known = set()
            if attempt + 1 < _ATTEMPTS:
                notice(f"{cause}, so the split step starts again.")
        raise DataError(f"{cause}, in each of {_ATTEMPTS} attempts. Check the workers' memory and network.")

    def _muster(self) -> None:
        """Find out what each worker has, unless they are the same as last time."""
        if (present := self._roll.wait()) == self._known:
            return
        crew = Crew(Demand(len(present), 0), self._device, allotted=self._are_own)
        asked = dict.fromkeys(
            sorted(present), partial(tasks.profile, package_digest(), self._device != "cpu")
        )
        for address, profile in zip(asked, self._watched(self._on_each(asked), present), strict=True):
            crew.add(address, profile)
        if not crew.members:
            raise UsageError("No worker has a usable GPU of its own, and the device is cuda.")
        self._benches = {
            address: Bench(member.slots * member.profile.threads, member.gpu)
            for address, member in crew.members.items()
        }
        trials = {
            address: partial(bench.enlist, len(crew.members) > 1) for address, bench in self._benches.items()
        }
        speeds = self._watched(self._on_each(trials), present)
        evened = (1.0 if speed > self._alike * max(speeds) else speed / max(speeds) for speed in speeds)
        gpus = sum(bool(bench.gpu) for bench in self._benches.values())
        notice(f"Split across {plural(len(trials), 'worker')}{f', {gpus} with a GPU' * bool(gpus)}.")
        self._speeds, self._known = dict(zip(trials, evened, strict=True)), present

    def _solve(self, problem: Problem) -> list[np.ndarray]:
        fastest = sorted(self._speeds, key=self._speeds.__getitem__, reverse=True)[: problem.most_slabs]
        # In the order of their addresses, so that workers on one machine are neighbours.
        addresses = sorted(fastest)
        slabs, key = problem.slabs([self._speeds[each] for each in addresses]), os.urandom(8).hex()
        work = {
            address: SlabTask(problem.solver, self._benches[address], key, addresses, rank)
            for rank, address in enumerate(addresses)
        }
        parts = self._watched(self._on_each(work, slabs), set(addresses))
        if any(part is None for part in parts):
            raise ConnectionError("The workers lost each other")
        self.used_a_gpu |= any(self._benches[each].gpu for each in addresses)
        return parts

    async def _on_each(self, work: dict[str, Any], arguments: Sequence[Any] = ()) -> list[Any]:
        client, direct = self._client, self._are_own or None
        futures: list[Future] = []

        async def run(address: str, *argument: Any) -> Any:
            sent = argument and await client.scatter([*argument], [address], direct=direct, hash=False)
            futures.extend(sent)
            key = f"imgpipe-slab-{os.urandom(8).hex()}"
            futures.append(future := client.submit(work[address], *sent, key=key, workers=[address]))
            try:
                return await _left_to_end(client.gather(future, direct=direct))
            except OSError, KilledWorker, CancelledError:
                raise
            except Exception as error:
                raise DataError(f"On the worker {address}: {explain(error)}") from None

        runs = [asyncio.create_task(each) for each in map(run, work, *([arguments] if arguments else []))]
        try:
            return await asyncio.gather(*runs)
        finally:
            for each in runs:
                each.cancel()
            for future in futures:
                future.release()

    def _watched(self, work: Coroutine[Any, Any, list[Any]], needed: set[str]) -> list[Any]:
        """Dask would wait for ever for a worker that a task is tied to."""
        running = asyncio.run_coroutine_threadsafe(work, cast(Any, self._client.loop).asyncio_loop)
        try:
            while not wait([running], _ROLL_SECONDS).done:
                if needed - self._roll.call():
                    raise CancelledError
            return running.result()
        finally:
            running.cancel()


async def _left_to_end(gathering: Awaitable[Any]) -> Any:
    """Cancelled, Dask's `gather` leaves a task that prints a traceback. Releasing its future ends it."""
    task = asyncio.ensure_future(gathering)
    task.add_done_callback(lambda ended: ended.cancelled() or ended.exception())
    await asyncio.wait([task])
    return task.result()
