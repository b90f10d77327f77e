"""Tune the panel's pipeline against a labels layer."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from napari.layers import Labels, Layer
from qtpy.QtCore import QSignalBlocker, QTimer, Signal
from qtpy.QtWidgets import QVBoxLayout, QWidget

from imgpipe.pipeline import Pipeline
from imgpipe.tuning.one_image import OneImageSearch
from imgpipe.tuning.scoring import Unlabelled
from imgpipe.viewer.background import Background, on_closing, soon
from imgpipe.viewer.sources import Source
from imgpipe.viewer.widgets import Choice, button, explain_with, fill, label, row

_COVERAGES: dict[str, Unlabelled] = {"whole": None, "partial": 0, "slices": "slices"}
_COVERAGE_TIP = "whole: 0 is background.\npartial: 0 is unlabelled.\nslices: blank slices are unlabelled."
_PROGRESS_MS = 250


class Tuner(QWidget):
    wanted = Signal(object)  # the truth's layer
    said = Signal(str, str)
    found = Signal(object, str)  # values by parameter, and what they gain

    def __init__(self, viewer: Any, device: str, is_result: Callable[[Layer], bool]) -> None:
        super().__init__()
        self._viewer, self._device, self._is_result = viewer, device, is_result
        self._truths: list[Layer] = []
        self._running: list[OneImageSearch] = []
        self.truth, self.coverage = Choice(), Choice()
        self.truth.setPlaceholderText("(no labels)")
        explain_with(
            self.truth, "A labels layer with the right answer. It can be a result that you have mended."
        )
        self.coverage.addItems(list(_COVERAGES))
        self.coverage.setFixedWidth(88)
        explain_with(self.coverage, _COVERAGE_TIP)
        self.button = button("Tune", "Search the parameters in the pipeline's tune: block", self._clicked)
        fill(QVBoxLayout(self), row(label("truth"), self.truth, self.coverage, self.button))
        self._background, self._progress = Background(self), QTimer(self, interval=_PROGRESS_MS)
        self._background.failed.connect(self._failed)
        self._progress.timeout.connect(lambda: self.said.emit(self._running[0].progress(), "ok"))
        for event in "inserted", "removed", "renamed":
            getattr(viewer.layers.events, event).connect(self._list_soon)
        self._soon = soon(self, self._list_layers)  # once a new layer is known to be a result or not
        on_closing(self, partial(_stop_all, self._running))
        self._list_layers()
        self.hide()

    @property
    def busy(self) -> bool:
        return self._background.busy or self._soon.isActive()

    def start(self, pipeline: Pipeline, sources: Mapping[str, Source], truth: Source) -> None:
        search = OneImageSearch(pipeline, _COVERAGES[self.coverage.currentText()], self._device)
        self._running.append(search)
        self.button.setText("Stop")
        self._progress.start()
        self._background.start(
            lambda: search.run({name: source.image for name, source in sources.items()}, truth.image),
            partial(self._finished, truth.name),
        )

    def abandon(self) -> None:
        """Whatever it would find no longer fits the pipeline or its inputs."""
        self._background.forget()
        self._progress.stop()
        _stop_all(self._running)
        self.button.setText("Tune")

    def _clicked(self) -> None:
        if self._running:
            self._running[0].stop()
        elif self._truths:
            self.wanted.emit(self._truths[self.truth.currentIndex()])
        else:
            self.said.emit("Open or paint a labels layer with the right answer first.", "warning")

    def _finished(self, truth: str, outcome: tuple[Mapping[str, Any], str]) -> None:
        self.abandon()
        self.found.emit(outcome[0], f"Against '{truth}': {outcome[1]}")

    def _failed(self, message: str) -> None:
        self.abandon()
        self.said.emit(message, "failed")

    def _list_soon(self) -> None:
        self._soon.start()

    def _list_layers(self) -> None:
        chosen = self._truths[self.truth.currentIndex()] if self._truths else None
        self._truths = [
            each for each in self._viewer.layers if isinstance(each, Labels) and not self._is_result(each)
        ]
        with QSignalBlocker(self.truth):
            self.truth.clear()
            self.truth.addItems([layer.name for layer in self._truths])
            self.truth.setCurrentIndex(
                self._truths.index(chosen) if chosen in self._truths else len(self._truths) - 1
            )


def _stop_all(running: list[OneImageSearch]) -> None:
    while running:
        running.pop().stop()
