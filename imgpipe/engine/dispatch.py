"""Feed a Dask cluster. A worker gets cases only as it finishes others, so faster ones take more.

Each task is tied to its worker. Left to itself, Dask would send a case that kills a worker on to the next.
"""

import os
import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Any

from distributed import Client, Future, KilledWorker, fire_and_forget

from imgpipe.engine import tasks
from imgpipe.engine.crew import Crew, Member
from imgpipe.engine.local_cluster import LocalWorkers
from imgpipe.engine.roll import POLL_SECONDS, Roll
from imgpipe.engine.work import Queue, Work
from imgpipe.errors import UsageError, explain, notice


@dataclass
class _Task:
    future: Future
    address: str
    cases: Sequence[Any]  # none while the worker joins
    alone: bool = False
    start: float = field(default_factory=time.perf_counter)


class Dispatcher:
    def __init__(
        self, client: Client, own: LocalWorkers | None, job: Work, backlog: Queue[Any], crew: Crew, mark: Path
    ) -> None:
        self._client, self._roll = client, Roll(client, own)
        self._job, self._backlog, self._crew = job, backlog, crew
        self._parcel = tasks.Parcel.of(job)
        self._join = partial(tasks.join, self._parcel, mark, crew.wants_gpus)
        self._known: set[str] = set()
        self._refused: dict[str, str] = {}  # why, by address
        self._running: dict[str, _Task] = {}
        self._finished: SimpleQueue[tuple[str, Any]] = SimpleQueue()  # a key, and a result or an error
        self._suspects: deque[Any] = deque()  # were on a worker that died
        self._struck: set[str] = set()

    def run(self) -> None:
        polled = 0.0
        try:
            while self._backlog.waiting or self._suspects or self._has_cases_out():
                if time.monotonic() - polled > POLL_SECONDS:
                    self._call_roll()
                    polled = time.monotonic()
                self._hand_out()
                with suppress(Empty):
                    self._collect(*self._finished.get(timeout=POLL_SECONDS))
        finally:
            for task in self._running.values():
                task.future.release()
        for address, member in self._crew.members.items():
            fire_and_forget(
                self._client.submit(
                    partial(tasks.leave, self._parcel.key, member.gpu), workers=[address], pure=False
                )
            )

    def _has_cases_out(self) -> bool:
        return any(task.cases for task in self._running.values())

    def _call_roll(self) -> None:
        present = self._roll.call()
        for address in self._known - present:
            self._lose(address)
        for address in present - self._known:
            self._known.add(address)
            self._submit(self._join, address, ())
        if self._crew.members:
            self._roll.note_staffed()
        elif len(self._known) <= len(self._refused):  # and none is still joining
            if self._refused and not self._roll.was_ever_staffed:
                address, reason = next(iter(self._refused.items()))
                raise UsageError(f"No worker can run this job. {address}: {reason}")
            self._roll.note_short()

    def _hand_out(self) -> None:
        for member, count in list(self._crew.offers(len(self._backlog.waiting))):
            self._assign(member, self._backlog.take(count))
        # Last and one at a time, so that a second death can have only one cause and costs no other case.
        if self._suspects and self._crew.members and not self._has_cases_out():
            self._assign(next(iter(self._crew.members.values())), [self._suspects.popleft()]).alone = True

    def _assign(self, member: Member, cases: Sequence[Any]) -> _Task:
        member.busy += 1
        batch = tasks.Batch(self._parcel, cases, member.profile.threads, member.gpu, member.turns)
        return self._submit(batch, member.address, cases)

    def _submit(self, work: Callable[[], Any], address: str, cases: Sequence[Any]) -> _Task:
        key = f"imgpipe-{'cases' if cases else 'join'}-{os.urandom(8).hex()}"
        future = self._client.submit(work, key=key, workers=[address])
        task = self._running[key] = _Task(future, address, cases)
        assert self._client.loop
        self._client.loop.add_callback(self._fetch, key, future)
        return task

    async def _fetch(self, key: str, future: Future) -> None:
        """On the client's own loop: a thread that waited there could outlive it, and block the exit."""
        try:
            self._finished.put((key, await future))
        except BaseException as error:
            self._finished.put((key, error))

    def _collect(self, key: str, result: Any) -> None:
        if key in self._running and isinstance(result, KilledWorker | CancelledError):
            self._call_roll()  # the scheduler may be what has gone
        if key not in self._running:
            return
        if isinstance(result, KilledWorker | CancelledError):
            self._lose(self._running[key].address)
        elif isinstance(result, BaseException):
            self._refuse(self._running.pop(key), result)
        else:
            self._accept(self._running.pop(key), result)

    def _accept(self, task: _Task, result: Any) -> None:
        task.future.release()
        if task.cases:
            if member := self._crew.members.get(task.address):
                member.busy -= 1
                member.note_pace((time.perf_counter() - task.start) / len(task.cases))
            self._backlog.settle(task.cases, result)
        elif not self._crew.add(task.address, result):
            self._refused[task.address] = "It has no usable GPU of its own, and the device is cuda."

    def _refuse(self, task: _Task, error: BaseException) -> None:
        """A task fails only if its worker cannot run the job at all."""
        self._backlog.waiting.extend(task.cases)
        self._crew.remove(task.address)
        self._refused[task.address] = explain(error)
        if len(self._known) > len(self._refused):
            notice(f"The worker {task.address} is left out. {explain(error)}")

    def _lose(self, address: str) -> None:
        self._known -= {address, *self._refused}  # they are asked again, since a GPU may have come free
        self._refused.clear()
        self._crew.remove(address)
        lost = [
            self._running.pop(key) for key, task in list(self._running.items()) if task.address == address
        ]
        for task in lost:
            task.future.release()
            if task.alone:
                self._strike(task.cases[0])
            elif task.cases:
                self._sort_out(task.cases)

    def _sort_out(self, cases: Sequence[Any]) -> None:
        """A batch runs in order, so the cases after the first one without a record had not begun."""
        for done, case in enumerate(cases, start=1):
            succeeded = self._job.has_succeeded(case)
            (self._backlog.waiting if succeeded else self._suspects).append(case)
            if succeeded is None:
                self._backlog.waiting += cases[done:]
                notice(f"A worker died while it had '{case.name}', which will be tried again at the end.")
                return

    def _strike(self, case: Any) -> None:
        """imgpipe's own workers are quickly replaced, so there a case gets one more chance."""
        if self._crew.allotted and case.name not in self._struck:
            self._struck.add(case.name)
            self._suspects.append(case)
        else:
            self._backlog.settle([case], [self._job.give_up(case)])
