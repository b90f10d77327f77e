"""How much memory a job can have, and reusing it."""

import ctypes
import sys
from contextlib import suppress
from pathlib import Path

_CONTAINER_LIMITS = "/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"
_GLIBC_SETTINGS = {-8: 1, -4: 0, -1: 1 << 30}  # one arena, no separate mappings, and how much to keep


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


def reuse_freed_memory() -> None:
    """For a process of imgpipe's own, before it starts threads. Fresh pages take up to a quarter of a run."""
    if sys.platform == "linux" and hasattr(libc := ctypes.CDLL(None), "mallopt"):
        for setting, value in _GLIBC_SETTINGS.items():
            libc.mallopt(setting, value)


def gigabytes(size: float) -> str:
    return f"{size / 1e9:,.1f} GB"
