"""What a run shows in the terminal."""

import time
from collections import Counter, deque
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from datetime import timedelta

from rich.text import Text

from imgpipe.cohort.terminal import Terminal, printable
from imgpipe.engine.job import Outcome
from imgpipe.errors import plural
from imgpipe.report.cells import format_cell, tally
from imgpipe.results.folder import REPORT_FILE
from imgpipe.results.record import Record
from imgpipe.results.summary import Summary
from imgpipe.values import Table

_STATUS_STYLES = {"ok": "green", "warning": "yellow", "failed": "red"}
_MOST_CASES_LISTED = 20  # in a larger run, only those with a message
_MOST_MESSAGES = 50
_MOST_CELLS_SHOWN = 12
_RATE_SECONDS = 30


class Display(Terminal):
    def __init__(self, shown: bool = True) -> None:
        super().__init__(shown)
        self._total = self._messages = 0
        self._history: deque[tuple[float, int]] = deque()
        self.statuses: Counter[str] = Counter()  # of the cases run

    @property
    def _done(self) -> int:
        return self.statuses.total()

    @contextmanager
    def progress(self, pending: int, skipped: int) -> Iterator[None]:
        if skipped:
            self.say(f"Skipping {plural(skipped, 'case')} already done.")
        self._total, start = pending, time.monotonic()
        with self.bar(pending, self._state()):
            yield
        if pending > _MOST_CASES_LISTED:
            seconds = time.monotonic() - start
            self.say(f"Ran {plural(pending, 'case')} in {_duration(seconds)}, {_rate(pending / seconds)}.")

    def step(self, case: str, step: str) -> None:
        self.report(self._done, f"{self._state()}  {printable(case)}: {step}")

    def case_done(self, outcome: Outcome) -> None:
        record, now = outcome.record, time.monotonic()
        self.statuses[record.status] += 1
        if not self._history or now - self._history[-1][0] > 0.2:
            self._history.append((now, self._done))
        while len(self._history) > 20 and now - self._history[0][0] > _RATE_SECONDS:
            self._history.popleft()
        for text in outcome.notices:
            self.say(text, "dim")
        self._messages += bool(record.message)
        if self._total <= _MOST_CASES_LISTED or (record.message and self._messages <= _MOST_MESSAGES):
            self._console.print(_lines(record))
        elif record.message and self._messages == _MOST_MESSAGES + 1:
            self.say("Further messages are in cases.csv and the report.", "dim")
        if self._done < self._total:
            self.report(self._done, self._state())

    def _state(self) -> str:
        """The rate is of the recent past, which leaves out start-up."""
        state = f"{self._done:,}/{self._total:,}"
        if len(self._history) > 1:
            since, before = self._history[0]
            rate = (self._done - before) / (time.monotonic() - since)
            state += f", {_rate(rate)}, {_duration((self._total - self._done) / rate)} left"
        return state + (f", {self.statuses['failed']:,} failed" if self.statuses["failed"] else "")

    def finished(self, summary: Summary, own: Collection[str]) -> None:
        for names, why in (
            (
                [name for name in summary.left_out if name in own],
                "not yet run on these files with these settings",
            ),
            ([name for name in summary.left_out if name not in own], "of other runs, stale or unfinished"),
        ):
            if names:
                listed = ", ".join(names[:3]) + ", ..." * (len(names) > 3)
                self.say(f"The tables leave out {plural(len(names), 'case')} {why}: {listed}")
        if len(summary.rows) > 1:
            self.say(f"{tally(row.status for row in summary.rows)}.")
        self.say(f"Report: {summary.folder.path / REPORT_FILE}")

    def stopped(self, summary: Summary) -> None:
        self.say(f"Stopped. The tables hold {plural(len(summary.rows), 'case')}. Run it again to go on.")


def _rate(cases_a_second: float) -> str:
    if cases_a_second >= 1:
        return f"{cases_a_second:,.1f} cases a second"
    return f"{1 / cases_a_second:,.1f} s a case"


def _duration(seconds: float) -> str:
    return f"{seconds:.0f} s" if seconds < 60 else str(timedelta(seconds=round(seconds)))


def _lines(record: Record) -> Text:
    text = Text.assemble(
        (f"{record.status:<8}", _STATUS_STYLES[record.status]), (printable(record.case), "bold")
    )
    if record.status != "failed":
        text.append(f"  {record.seconds:.2f} s on {record.device}", "dim")
    for name, table in record.tables.items():
        if not table.is_matrix:
            text.append(f"\n        {printable(_gist(name, table, record.rows[name]))}")
    if record.message:
        text.append(f"\n        {printable(record.message)}")
    return text


def _gist(name: str, table: Table, rows: int) -> str:
    if not 0 < rows * len(table.columns) <= _MOST_CELLS_SHOWN:
        return f"{name}: {rows:,}"

    def phrase(column: str, value: object) -> str:
        if value is None or (isinstance(value, str) and column != "unit"):
            return value or ""
        unit = table.units.get(column, "")
        label = "" if table.is_named_by_unit(column) else column.replace("_", " ")
        return f"{label} {format_cell(value)} {unit}".strip() + ","

    return ", ".join(
        " ".join(filter(None, map(phrase, table.columns, row))).rstrip(",") for row in table.rows()
    )
