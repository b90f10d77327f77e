"""The workers that have joined a job, and how much each should be given."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from imgpipe.compute.gpus import Gpu
from imgpipe.engine.sizing import Demand
from imgpipe.engine.tasks import Profile

_BATCH_SECONDS = 0.3  # a task costs Dask a few milliseconds
_LARGEST_BATCH = 100


@dataclass
class Member:
    address: str
    profile: Profile
    gpu: Gpu | None
    turns: int  # cases that may compute at once, while others read and write
    slots: int = 1
    busy: int = 0
    pace: float | None = None  # seconds a case, in one slot

    def note_pace(self, seconds: float) -> None:
        """A first case loads libraries, so a faster one counts at once, and a slower one by half."""
        self.pace = max(1e-4, seconds if self.pace is None else min(seconds, (self.pace + seconds) / 2))


class Crew:
    def __init__(self, demand: Demand, device: str, allotted: bool = False) -> None:
        """`allotted` workers were started by imgpipe, and each sees only the GPU that is meant for it."""
        self.members: dict[str, Member] = {}
        self.wants_gpus = demand.takes_a_gpu(device)
        self._demand, self._device, self.allotted = demand, device, allotted

    def add(self, address: str, profile: Profile) -> bool:
        """Each GPU goes to one worker, however many can see it. False if the worker is of no use."""
        taken = {(each.profile.host, each.gpu.identity) for each in self.members.values() if each.gpu}
        free = (gpu for gpu in profile.gpus if self.allotted or (profile.host, gpu.identity) not in taken)
        gpu = next(free, None)
        if gpu is None and self._device == "cuda":
            return False
        turns = self._demand.cases_on(gpu) if gpu else 1 if self.allotted else profile.tasks
        self.members[address] = Member(address, profile, gpu, turns)
        self._share_cores()
        return True

    def remove(self, address: str) -> None:
        self.members.pop(address, None)
        self._share_cores()

    def _share_cores(self) -> None:
        """Workers that were each told they have the whole machine get a part of it."""
        wanted: dict[object, int] = {}
        profiles = [member.profile for member in self.members.values()]
        for profile in profiles:
            place = profile.host, profile.cores
            wanted[place] = wanted.get(place, 0) + profile.tasks * profile.threads
        for member, profile in zip(self.members.values(), profiles, strict=True):
            share = profile.tasks * len(profile.cores) // wanted[profile.host, profile.cores]
            fitting = self._demand.cases_in(profile.memory) if profile.memory else profile.tasks
            member.slots = profile.tasks if self.allotted else max(1, min(profile.tasks, share, fitting))

    def offers(self, waiting: int) -> Iterator[tuple[Member, int]]:
        """A member and a number of cases for each free slot, the fastest first."""
        members = sorted(self.members.values(), key=lambda each: (each.pace or math.inf, each.gpu is None))
        slots = sum(member.slots for member in members)
        rate = sum(member.slots / member.pace for member in members if member.pace)
        for member in members:
            for _ in range(member.slots - member.busy):
                # Near the end, the others would finish everything before a slow one finished its case.
                late = member.pace and member.pace > waiting / rate + 2 * (members[0].pace or 0)
                if waiting > 0 and not late:
                    by_time = int(_BATCH_SECONDS / (member.pace or math.inf))
                    count = max(1, min(by_time, _LARGEST_BATCH, waiting // (2 * slots)))
                    waiting -= count
                    yield member, count
