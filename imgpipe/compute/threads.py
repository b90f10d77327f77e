"""How many CPU threads a kernel, a reader or a writer may use."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache

from imgpipe.errors import DeviceError

THREADS_VARIABLE = "IMGPIPE_THREADS"
_share: ContextVar[int | None] = ContextVar("share", default=None)


def thread_count() -> int:
    """The caller's share, where several cases run at once, or else all of the process's threads."""
    return _share.get() or process_threads()


@cache
def process_threads() -> int:
    setting = os.environ.get(THREADS_VARIABLE, "")
    if not setting:
        return len(open_cores())
    if not setting.isdecimal() or int(setting) < 1:
        raise DeviceError(f"{THREADS_VARIABLE} is '{setting}', but must be a whole number from 1 up.")
    return int(setting)


def open_cores() -> frozenset[int]:
    return frozenset(
        os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else range(os.cpu_count() or 1)
    )


@contextmanager
def using_threads(count: int) -> Iterator[None]:
    token = _share.set(count)
    try:
        yield
    finally:
        _share.reset(token)
