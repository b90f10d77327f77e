"""Choose the file for an input that is a model."""

from pathlib import Path
from typing import Any, cast

from qtpy.QtCore import Signal
from qtpy.QtWidgets import QFileDialog, QPushButton

from imgpipe import io
from imgpipe.viewer.sources import Source
from imgpipe.viewer.widgets import explain_with


class ModelFile(QPushButton):
    chosen = Signal()  # by the user

    def __init__(self) -> None:
        super().__init__("Choose a file…")
        self.source: Source | None = None
        self.clicked.connect(self._ask)

    def take(self, path: Path) -> None:
        """It is read by the run that needs it, which reports any fault."""
        self.source = Source(io.stem(path), lambda: cast(Any, io.read_model(path)), path)
        self.setText(path.name.replace("&", "&&"))
        explain_with(self, str(path))

    def _ask(self) -> None:
        if path := QFileDialog.getOpenFileName(self, "Open a model", "", "Models (*.npz)")[0]:
            self.take(Path(path))
            self.chosen.emit()
