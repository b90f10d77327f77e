"""Tables, one to a tab."""

from collections.abc import Collection
from typing import Any

from qtpy.QtCore import QAbstractTableModel, Qt
from qtpy.QtWidgets import QTableView, QTabWidget

from imgpipe.report.cells import format_cell, headings
from imgpipe.values import Table
from imgpipe.viewer.widgets import explain_with

_ROW_HEIGHT = 20


class _Cells(QAbstractTableModel):
    """It formats only what is on the screen."""

    def __init__(self, table: Table) -> None:
        super().__init__()
        self._columns, self._headings, self._rows = list(table.columns.values()), headings(table), len(table)

    def rowCount(self, parent: Any = None) -> int:
        return self._rows

    def columnCount(self, parent: Any = None) -> int:
        return len(self._columns)

    def data(self, index: Any, role: int = Qt.ItemDataRole.DisplayRole) -> str | None:
        is_text = role == Qt.ItemDataRole.DisplayRole
        return format_cell(self._columns[index.column()][index.row()]) if is_text else None

    def headerData(
        self, section: int, orientation: Any, role: int = Qt.ItemDataRole.DisplayRole
    ) -> str | None:
        is_heading = role == Qt.ItemDataRole.DisplayRole and orientation == Qt.Orientation.Horizontal
        return self._headings[section] if is_heading else None


class Tables(QTabWidget):
    def __init__(self) -> None:
        super().__init__()
        self.tables: dict[str, Table] = {}
        self._views: dict[str, QTableView] = {}
        self._keys: dict[str, str] = {}
        self.hide()

    def shows(self, title: str, key: str) -> bool:
        return self._keys.get(title) == key

    def put(self, title: str, table: Table, key: str = "") -> None:
        if title not in self._views:
            self._views[title] = view = QTableView()
            view.verticalHeader().hide()
            view.verticalHeader().setDefaultSectionSize(_ROW_HEIGHT)
            self.addTab(view, "")
        view, old = self._views[title], self._views[title].model()
        cells = _Cells(table)
        cells.setParent(view)
        view.setModel(cells)
        if old:
            old.deleteLater()
        explain_with(view, table.note)
        self.setTabText(self.indexOf(view), f"{title} ({len(table):,})" if len(table) != 1 else title)
        self.tables[title], self._keys[title] = table, key
        self.show()

    def withhold(self, title: str) -> None:
        if title in self.tables:
            self.put(title, self.tables[title].head(0))
            self.setTabText(self.indexOf(self._views[title]), title)

    def keep_only(self, titles: Collection[str]) -> None:
        for title in self._views.keys() - set(titles):
            self.removeTab(self.indexOf(self._views[title]))
            self._views.pop(title).deleteLater()
            del self.tables[title], self._keys[title]
        self.setVisible(bool(self._views))
