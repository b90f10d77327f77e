"""The menu of pipelines, and the dialogs for opening and saving."""

from pathlib import Path

from qtpy.QtCore import QSignalBlocker, Signal
from qtpy.QtWidgets import QFileDialog, QHBoxLayout, QMenu, QPushButton, QWidget

from imgpipe.pipeline import built_in_pipelines
from imgpipe.viewer.widgets import Choice, button, explain_with, fill

_PIPELINES = "Pipelines (*.yaml *.yml)"


class Chooser(QWidget):
    pipeline_chosen = Signal(str)
    results_chosen = Signal(object)
    plugin_chosen = Signal(object)
    destination_chosen = Signal(object)

    def __init__(self) -> None:
        super().__init__()
        self._source = ""
        self.menu = Choice()
        self.menu.setPlaceholderText("Choose a pipeline")
        for name in built_in_pipelines():
            self.menu.addItem(name, name)
        self.menu.setCurrentIndex(-1)
        self.menu.activated.connect(lambda index: self.pipeline_chosen.emit(self.menu.itemData(index)))
        opener, self.actions_menu = QPushButton("Open"), QMenu(self)
        self.actions_menu.addAction("A pipeline file…", self._ask_for_pipeline)
        self.actions_menu.addAction("A folder of results…", self._ask_for_results)
        self.actions_menu.addAction("Stages in a Python file…", self._ask_for_plugin)
        opener.setMenu(self.actions_menu)
        self.save = button("Save", "Write the pipeline as it is now, and any painted inputs", self._ask_where)
        self.save.setEnabled(False)
        fill(QHBoxLayout(self), self.menu, opener, self.save)

    def show_choice(self, source: str, description: str) -> None:
        self._source = source
        with QSignalBlocker(self.menu):
            if source and self.menu.findData(source) < 0:
                self.menu.addItem(Path(source).name, source)
            self.menu.setCurrentIndex(self.menu.findData(source))
        explain_with(self.menu, f"{source}\n{description}")
        self.save.setEnabled(bool(source))

    def _ask_for_pipeline(self) -> None:
        if path := QFileDialog.getOpenFileName(self, "Open a pipeline", "", _PIPELINES)[0]:
            self.pipeline_chosen.emit(path)

    def _ask_for_results(self) -> None:
        if path := QFileDialog.getExistingDirectory(self, "Open a folder of results"):
            self.results_chosen.emit(Path(path))

    def _ask_for_plugin(self) -> None:
        if path := QFileDialog.getOpenFileName(self, "Load stages", "", "Python files (*.py)")[0]:
            self.plugin_chosen.emit(Path(path))

    def _ask_where(self) -> None:
        start = f"my-{self._source}.yaml" if self._source in built_in_pipelines() else self._source
        dialog = QFileDialog(self, "Save the pipeline", str(Path(start).absolute()), _PIPELINES)
        dialog.setAcceptMode(QFileDialog.AcceptMode.AcceptSave)
        dialog.setDefaultSuffix("yaml")  # before it asks about replacing a file
        dialog.fileSelected.connect(lambda path: self.destination_chosen.emit(Path(path)))
        dialog.finished.connect(dialog.deleteLater)
        dialog.open()
