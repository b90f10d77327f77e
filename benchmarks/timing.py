"""How everything is timed. The peers' environment imports this too, so it knows nothing of imgpipe."""

import statistics
import time
import tracemalloc
from collections.abc import Callable
from typing import Any


def timed(work: Callable[[], Any]) -> tuple[float, Any]:
    start = time.perf_counter()
    result = work()
    return time.perf_counter() - start, result


def median_seconds(work: Callable[[], Any], repeats: int = 9) -> float:
    """After one run to warm up."""
    work()
    return statistics.median(timed(work)[0] for _ in range(repeats))


def peak_bytes(work: Callable[[], Any]) -> int:
    """The most that Python and NumPy held at once, beyond the inputs."""
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
