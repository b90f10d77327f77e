"""Timing that repeats quick work often, and gives up on a peer that is far behind."""

import signal
import statistics
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from benchmarks.timing import timed

_ENOUGH = 0.1  # seconds of repeats
_SLOWEST_WARM_UP = 3  # a first run that is quicker may have been mostly importing
_COMPILING = 40  # what a first run on a GPU may take
PATIENCE = 5


class Timing(NamedTuple):
    seconds: float
    peer: str = ""
    peer_seconds: float = 0

    @classmethod
    def beside_fastest(cls, seconds: float, peers: Mapping[str, float]) -> Timing:
        return cls(seconds, *min(peers.items(), key=lambda peer: peer[1], default=()))

    def __str__(self) -> str:
        ratio = f"{self.peer_seconds / self.seconds:6.2f}× {self.peer[:7]}" if self.peer else ""
        return f"{1000 * self.seconds:9.2f} {ratio:15}"


class _Overdue(BaseException):
    """Not an Exception, so that no library catches it."""


def typical_seconds(work: Callable[[], Any]) -> float:
    """The first run may compile or import, so it does not count."""
    work()
    times = [timed(work)[0]]
    while sum(times) < _ENOUGH or (len(times) < 3 and sum(times) < 10 * _ENOUGH):
        times.append(timed(work)[0])
    return statistics.median(times)


def peer_seconds(work: Callable[[], Any], ours: float, compiles: bool = False) -> float:
    """One that takes over PATIENCE seconds and five times ours is stopped, and counts as taking that long."""

    def give_up(*_: Any) -> None:
        raise _Overdue

    signal.signal(signal.SIGALRM, give_up)
    limit = max(PATIENCE, 5 * ours)
    signal.setitimer(signal.ITIMER_REAL, limit + _COMPILING * compiles)
    try:
        first = timed(work)[0]
        if compiles or first < _SLOWEST_WARM_UP:
            signal.setitimer(signal.ITIMER_REAL, limit)
            first = timed(work)[0]
    except _Overdue:
        return limit
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
    return first if first > 5 * max(ours, _ENOUGH) else typical_seconds(work)
