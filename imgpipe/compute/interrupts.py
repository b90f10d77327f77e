"""Stop a thread's work once its result is no longer wanted: at its next kernel, or on the CPU inside one."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_current: ContextVar[Interruption | None] = ContextVar("interruption", default=None)


class Interrupted(BaseException):
    """Not an Exception, so that nothing takes it for a stage's fault."""


class Interruption:
    def __init__(self) -> None:
        self.is_requested = False
        self.cut_kernel_short: Callable[[], None] = lambda: None

    def request(self) -> None:
        """From any thread."""
        self.is_requested = True  # first, so that a kernel that is cut short never passes for whole
        self.cut_kernel_short()

    @contextmanager
    def heeded(self) -> Iterator[None]:
        token = _current.set(self)
        try:
            yield
        finally:
            _current.reset(token)


def stop_if_interrupted() -> None:
    if (interruption := _current.get()) and interruption.is_requested:
        raise Interrupted


def on_interruption(cut_kernel_short: Callable[[], None]) -> None:
    if interruption := _current.get():
        interruption.cut_kernel_short = cut_kernel_short
