"""What a Dask worker does for a split volume: solve its slab, in talk with the workers that hold the others.

Messages go straight from worker to worker, on Dask's own ports and with its security.
"""

import asyncio
import pickle
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from queue import Empty, SimpleQueue
from typing import Any, NamedTuple, cast
from weakref import WeakValueDictionary

import numpy as np
from distributed import get_worker, secede
from distributed.comm import CommClosedError, connect

from imgpipe.compute import Device, to_device, to_host
from imgpipe.compute.gpus import Gpu, release_gpu_memory
from imgpipe.engine.tasks import computing_with
from imgpipe.slabs import Slab, Team
from imgpipe.slabs.pace import measure_speed
from imgpipe.slabs.splitting import Solver

_HANDLER = "imgpipe_slab"
_POLL_SECONDS = 0.1
_inboxes: WeakValueDictionary[str, SimpleQueue[bytes | OSError | None]] = WeakValueDictionary()
_opening = threading.Lock()


class Bench(NamedTuple):
    """What a worker computes with."""

    threads: int
    gpu: Gpu | None

    @contextmanager
    def taken(self) -> Iterator[Device]:
        with computing_with(self.threads, self.gpu) as device:
            try:
                yield device
            finally:
                release_gpu_memory()

    def enlist(self, is_timed: bool) -> float:
        """Begin to take other workers' calls. Returns its speed."""
        get_worker().handlers[_HANDLER] = _listen
        with self.taken() as device:
            return measure_speed(device) if is_timed else 1


@dataclass(frozen=True)
class SlabTask:
    solver: Solver
    bench: Bench
    key: str
    addresses: Sequence[str]
    rank: int

    def __call__(self, slab: Slab) -> np.ndarray | None:
        """None if another slab stopped first, so that only the cause is reported."""
        secede()  # or two runs on one cluster could each hold a thread that the other waits for
        team = _Workers(self.key, self.addresses, self.rank)
        try:
            with self.bench.taken() as device, suppress(_Abandoned):
                arrays = [
                    to_device(np.require(each, requirements=["C", "A"]), device) for each in slab.arrays
                ]
                return to_host(self.solver(replace(slab, arrays=arrays, team=team)))
            return None
        finally:
            team.hang_up()


class _Abandoned(Exception):
    pass


class _Workers(Team):
    def __init__(self, key: str, addresses: Sequence[str], rank: int) -> None:
        self.rank, self.size, self._worker = rank, len(addresses), get_worker()
        self._task = self._worker.state.tasks[self._worker.get_current_task()]
        self._loop = cast(Any, self._worker.loop).asyncio_loop
        others = [other for other in range(self.size) if other != rank]
        self._inboxes = {other: _inbox(f"{key}-{other}-{rank}") for other in others}
        self._outboxes: dict[int, asyncio.Queue[bytes | None]] = {other: asyncio.Queue() for other in others}
        self._calls = [
            asyncio.run_coroutine_threadsafe(self._call(addresses[n], f"{key}-{rank}-{n}", n), self._loop)
            for n in others
        ]

    def send(self, rank: int, message: Any) -> None:
        self._loop.call_soon_threadsafe(self._outboxes[rank].put_nowait, pickle.dumps(message))

    def receive(self, rank: int) -> Any:
        # Dask cannot stop a task's thread. It only marks the task once nobody waits for it.
        while self._task.state != "cancelled" and self._worker.status.name in ("running", "paused"):
            with suppress(Empty):
                message = self._inboxes[rank].get(timeout=_POLL_SECONDS)
                if isinstance(message, OSError):
                    raise message
                if message is None:
                    break
                return pickle.loads(message)
        raise _Abandoned

    def hang_up(self) -> None:
        for outbox in self._outboxes.values():
            self._loop.call_soon_threadsafe(outbox.put_nowait, None)

    async def _call(self, address: str, inbox: str, rank: int) -> None:
        try:
            line = await connect(address, **self._worker.connection_args)
            await line.write({"op": _HANDLER, "inbox": inbox, "reply": False})
            while message := await self._outboxes[rank].get():
                await line.write(message)
            await line.close()
        except OSError as error:
            self._inboxes[rank].put(ConnectionError(f"{self._worker.address} lost {address} ({error})"))


def _inbox(name: str) -> SimpleQueue[bytes | OSError | None]:
    """Either the task or the call may come first. It lasts as long as one of them does."""
    with _opening:
        return _inboxes.setdefault(name, SimpleQueue())


async def _listen(comm: Any, inbox: str) -> None:
    messages = _inbox(inbox)
    try:
        with suppress(CommClosedError):
            while True:
                messages.put(await comm.read())
    finally:
        messages.put(None)
