"""Step through the cases of an output folder, worst first."""

from functools import partial
from pathlib import Path

from qtpy.QtCore import QSignalBlocker, Signal
from qtpy.QtWidgets import QVBoxLayout, QWidget

from imgpipe.viewer.background import Background
from imgpipe.viewer.saved import SavedResults
from imgpipe.viewer.saved_case import SavedCase
from imgpipe.viewer.widgets import Choice, Message, button, fill, row


class CaseBar(QWidget):
    loaded = Signal(object)

    def __init__(self) -> None:
        super().__init__()
        self.results: SavedResults | None = None
        self._ahead: dict[str, SavedCase] = {}
        self.menu, self.message = Choice(), Message()
        self.back = button("◀", "The case before (Page Up)", partial(self.step, -1))
        self.on = button("▶", "The next case (Page Down)", partial(self.step, 1))
        self.back.setShortcut("PgUp")
        self.on.setShortcut("PgDown")
        fill(QVBoxLayout(self), row(self.back, self.menu, self.on), self.message)
        self._reader = Background(self)
        self._reader.failed.connect(partial(self.message.say, status="failed"))
        self.menu.currentIndexChanged.connect(self._go)
        self.hide()

    @property
    def busy(self) -> bool:
        return self._reader.busy

    def open(self, results: SavedResults, among: frozenset[str] = frozenset()) -> None:
        """At its worst case, or the worst `among` these."""
        self.results, rows = results, results.rows
        self._ahead = {}
        with QSignalBlocker(self.menu):
            self.menu.clear()
            self.menu.addItems([f"{n:,} of {len(rows):,}: {row.case}" for n, row in enumerate(rows, start=1)])
            self.menu.setCurrentIndex(next((n for n, row in enumerate(rows) if row.case in among), 0))
        self.show()
        self._go(self.menu.currentIndex())

    def open_folder(self, path: Path) -> None:
        self.show()
        self.message.say(f"Reading {path}…")
        self._reader.start(partial(SavedResults, path), self.open)

    def reload(self) -> None:
        if self.results:
            self._go(self.menu.currentIndex())

    def step(self, by: int) -> None:
        self.menu.setCurrentIndex(max(0, min(self.menu.currentIndex() + by, self.menu.count() - 1)))

    def _go(self, index: int) -> None:
        assert self.results
        results, ahead, name = self.results, self._ahead, self.results.rows[index].case
        self.back.setEnabled(index > 0)
        self.on.setEnabled(index + 1 < self.menu.count())
        self.message.say(f"Reading {name}…")
        self._reader.start(lambda: ahead.pop(name, None) or results.load(name), partial(self._arrived, index))

    def _arrived(self, index: int, case: SavedCase) -> None:
        assert self.results
        record, rows = case.record, self.results.rows
        outliers = self.results.outliers[rows[index].case]
        lines = [f"{record.status}: {record.message}" if record.message else record.status, *case.problems]
        lines += [f"Against the other cases, {'; '.join(outliers[:4])}."] * bool(outliers)
        status = "failed" if record.status == "failed" else "warning" if lines[1:] or record.message else "ok"
        self.message.say("\n".join(lines), status)
        self.loaded.emit(case)
        if rows[index + 1 :]:
            self._reader.prepare(partial(_read_ahead, self.results, rows[index + 1].case, self._ahead))


def _read_ahead(results: SavedResults, name: str, ahead: dict[str, SavedCase]) -> None:
    ahead.clear()
    ahead[name] = results.load(name)
