"""How much memory a job can have, and reusing it."""

import ctypes
import sys
from contextlib import suppress
from pathlib import Path

_CGROUP = Path("/sys/fs/cgroup")
_CGROUP_LIMITS = (
    "memory.max",
    "memory.high",
    "memory.low",
    "memory/memory.limit_in_bytes",
    "memory/memory.soft_limit_in_bytes",
)
_GLIBC_SETTINGS = {-8: 1, -4: 0, -1: 1 << 30}  # one arena, no separate mappings, and how much to keep


def memory_limit() -> int:
    """The host's memory, or less within a container or under `ulimit`."""
    import psutil

    limits = [psutil.virtual_memory().total]
    for name in _CGROUP_LIMITS:
        with suppress(OSError, ValueError):
            limits.append(int((_CGROUP / name).read_bytes()))
    with suppress(AttributeError):  # only some systems have them
        rlimit = psutil.Process().rlimit
        limits += [*rlimit(psutil.RLIMIT_AS), rlimit(psutil.RLIMIT_RSS)[1]]
    return min(limit for limit in limits if limit > 0)


def available_memory() -> int:
    import psutil

    return min(psutil.virtual_memory().available, memory_limit())


def gpu_memory() -> int:
    return sys.modules["cupy"].cuda.runtime.memGetInfo()[1]


def available_gpu_memory() -> int:
    cupy = sys.modules["cupy"]
    return cupy.cuda.runtime.memGetInfo()[0] + cupy.get_default_memory_pool().free_bytes()


def reuse_freed_memory() -> None:
    """For a process of imgpipe's own, before it starts threads. Fresh pages take up to a quarter of a run."""
    if sys.platform == "linux" and hasattr(libc := ctypes.CDLL(None), "mallopt"):
        for setting, value in _GLIBC_SETTINGS.items():
            libc.mallopt(setting, value)


def gigabytes(size: float) -> str:
    return f"{size / 1e9:,.1f} GB"
