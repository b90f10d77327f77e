"""Lines and a progress bar in the terminal."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn

_LOG_SECONDS = 10  # between lines of progress, where there is no terminal


class Terminal:
    def __init__(self, shown: bool = True) -> None:
        self._console = Console(highlight=False, markup=False, emoji=False, soft_wrap=True, quiet=not shown)
        self._live = shown and (self._console.is_terminal or self._console.is_jupyter)
        columns = SpinnerColumn(), BarColumn(20), TextColumn("{task.description}", markup=False)
        self._bar = Progress(*columns, console=self._console, transient=True, disable=not self._live)
        self._task = self._bar.add_task("", total=None)
        self._logged = time.monotonic()
        self._said: set[str] = set()

    def say(self, text: str, style: str | None = None) -> None:
        self._console.print(printable(text), style=style)

    @contextmanager
    def showing_notices(self) -> Iterator[None]:
        """Each once, though every worker may send it."""
        terminal = self

        class Notices(logging.Handler):
            def emit(self, record: logging.LogRecord) -> None:
                if (text := record.getMessage()) not in terminal._said:
                    terminal._said.add(text)
                    terminal.say(text, "dim")

        logger, notices = logging.getLogger("imgpipe"), Notices()
        logger.addHandler(notices)
        try:
            yield
        finally:
            logger.removeHandler(notices)

    def bar(self, total: float, state: str) -> Progress:
        self._bar.update(self._task, total=total, description=state)
        return self._bar

    def report(self, done: float, state: str) -> None:
        if self._live:
            self._bar.update(self._task, completed=done, description=state)
        elif (now := time.monotonic()) - self._logged > _LOG_SECONDS:
            self._logged = now
            self.say(state)


def printable(text: str) -> str:
    """Keep a file's name from steering the terminal."""
    return "".join(character if character.isprintable() else "?" for character in text)
