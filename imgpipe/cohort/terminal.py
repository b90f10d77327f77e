"""Lines and a progress bar in the terminal."""

import time
from contextlib import AbstractContextManager

from rich.console import Console
from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn

from imgpipe.errors import hearing_notices

_LOG_SECONDS = 10  # between lines of progress, where there is no terminal


class Terminal:
    def __init__(self, shown: bool = True) -> None:
        self._console = Console(
            highlight=False, markup=False, emoji=False, soft_wrap=True, quiet=not shown, force_jupyter=False
        )
        # In a notebook the bar would need ipywidgets, so progress is logged in lines there.
        self._live = shown and self._console.is_terminal and not Console().is_jupyter
        columns = SpinnerColumn(), BarColumn(20), TextColumn("{task.description}", markup=False)
        self._bar = Progress(*columns, console=self._console, transient=True, disable=not self._live)
        self._task = self._bar.add_task("", total=None)
        self._logged = time.monotonic()
        self._said: set[str] = set()

    def say(self, text: str, style: str | None = None) -> None:
        self._console.print(printable(text), style=style)

    def showing_notices(self) -> AbstractContextManager[None]:
        return hearing_notices(self._say_once)

    def _say_once(self, text: str) -> None:
        """Every worker may send the same notice."""
        if text not in self._said:
            self._said.add(text)
            self.say(text, "dim")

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
