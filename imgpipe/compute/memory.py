"""How much memory a job can have."""

import sys
from contextlib import suppress
from pathlib import Path

_CONTAINER_LIMITS = "/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"


def memory_limit() -> int:
    """The host's memory, or less within a container or under `ulimit`."""
    import psutil

    limits = [psutil.virtual_memory().total]
    for file in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError):
            limits.append(int(Path(file).read_bytes()))
    with suppress(AttributeError):  # only some systems have it
        limits += [limit for limit in psutil.Process().rlimit(psutil.RLIMIT_AS) if limit > 0]
    return min(limits)


def available_memory() -> int:
    import psutil

    return min(psutil.virtual_memory().available, memory_limit())


def gpu_memory() -> int:
    return sys.modules["cupy"].cuda.runtime.memGetInfo()[1]


def available_gpu_memory() -> int:
    cupy = sys.modules["cupy"]
    return cupy.cuda.runtime.memGetInfo()[0] + cupy.get_default_memory_pool().free_bytes()


def gigabytes(size: float) -> str:
    return f"{size / 1e9:,.1f} GB"
