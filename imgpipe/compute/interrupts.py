"""Stop a thread's work between two kernels, once its result is no longer wanted."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_unwanted: ContextVar[Callable[[], bool] | None] = ContextVar("unwanted", default=None)


class Interrupted(BaseException):
    """Not an Exception, so that nothing takes it for a stage's fault."""


@contextmanager
def interrupted_when(unwanted: Callable[[], bool]) -> Iterator[None]:
    token = _unwanted.set(unwanted)
    try:
        yield
    finally:
        _unwanted.reset(token)


def stop_if_unwanted() -> None:
    if (unwanted := _unwanted.get()) and unwanted():
        raise Interrupted
