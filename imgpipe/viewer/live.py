"""Keep the viewer's results in step with a pipeline that changes."""

import time
from collections.abc import Callable, Collection, Mapping
from functools import partial
from typing import Any

from napari.layers import Layer
from qtpy.QtCore import QObject, QTimer, Signal

from imgpipe.errors import hearing_notices
from imgpipe.pipeline import Link, Pipeline
from imgpipe.values import Table
from imgpipe.viewer.background import Background, ShortCollections, on_closing, soon
from imgpipe.viewer.reruns import Outcome, Request, Reruns
from imgpipe.viewer.saved_case import SavedCase
from imgpipe.viewer.scene import Scene, warm_up
from imgpipe.viewer.sources import Source
from imgpipe.viewer.space import Space
from imgpipe.viewer.tables import Tables

_PROGRESS_MS = 250  # a quicker run is not slowed by redrawing the window for each step
_TURN_SECONDS = 0.04  # of updating layers, before the window gets to answer the user


class LiveResults(QObject):
    progressed = Signal(str)
    finished = Signal(object)

    def __init__(
        self, parent: QObject, viewer: Any, device: str, on_painted: Callable[[str, Layer], None]
    ) -> None:
        super().__init__(parent)
        self.scene, self.tables = Scene(viewer, on_painted), Tables()
        self._reruns, self._background = Reruns(device), Background(self)
        self._updates: list[Callable[[], None]] = []
        self._next_turn = soon(self, self._apply)
        self._notices: list[str] = []  # of the run under way, such as that it is compiling
        self._progress = QTimer(self, interval=_PROGRESS_MS)
        self._progress.timeout.connect(self._tell_progress)
        self._collections = ShortCollections(self, lambda: self.busy)
        self._background.failed.connect(lambda message: self.finished.emit(Outcome(error=message)))
        on_closing(self, partial(self._reruns.want, None))

    @property
    def busy(self) -> bool:
        return self._background.busy or bool(self._updates)

    def stop(self) -> None:
        self._reruns.want(None)
        self._background.forget()
        self._updates.clear()

    def keep_only(self, titles: Collection[str]) -> None:
        self.scene.keep_only(titles)
        self.tables.keep_only(titles)

    def withhold(self, title: str) -> None:
        self.scene.withhold(title)
        self.tables.withhold(title)

    def show_saved(self, case: SavedCase, titles: Collection[str]) -> None:
        """All else belongs to another case, and is hidden until it has run again."""
        for title in {*self.scene.titles(), *self.tables.tables} - set(titles):
            self.withhold(title)
        for title, content in case.results.items():
            if title in titles:
                self.scene.put(title, content, visible=title in case.visible)
        for title, table in case.tables.items():
            if title in titles:
                self.tables.put(title, table)
        self.scene.settle()

    def update(
        self,
        pipeline: Pipeline,
        sources: Mapping[str, Source],
        space: Space | None,
        wanted: Mapping[str, Link],
        visible: Collection[str],
    ) -> None:
        """`visible` says which layers are, if they are new."""

        def is_shown(title: str, key: str) -> bool:
            return self.scene.shows(title, key) or self.tables.shows(title, key)

        self._collections.keep()
        request = Request.of(pipeline, sources, space, wanted, is_shown)
        reruns, notices = self._reruns, self._notices

        def work() -> Outcome:
            notices.clear()
            with hearing_notices(notices.append):
                outcome = reruns.run(request)
            for _, content in outcome.shown.values():
                if not isinstance(content, Table):
                    warm_up(content)
            return outcome

        self._updates.clear()
        reruns.want(request)
        self._background.start(work, partial(self._receive, visible))
        if not self._progress.isActive():
            self._progress.start()

    def _tell_progress(self) -> None:
        if self._background.busy:
            step = self._reruns.step
            self.progressed.emit("\n".join([f"Running {step}…" if step else "Running…", *self._notices[-1:]]))
        else:
            self._progress.stop()

    def _receive(self, visible: Collection[str], outcome: Outcome) -> None:
        self._updates = [partial(self.withhold, title) for title in outcome.missing]
        for title, (key, content) in sorted(outcome.shown.items(), key=lambda item: item[0] not in visible):
            if isinstance(content, Table):
                self._updates.append(partial(self.tables.put, title, content, key))
            else:
                self._updates += self.scene.changes(title, content, key, title in visible)
        self._updates += [self.scene.settle, partial(self.finished.emit, outcome)]
        self._apply()

    def _apply(self) -> None:
        deadline = time.perf_counter() + _TURN_SECONDS
        while self._updates and time.perf_counter() < deadline:
            self._updates.pop(0)()
        if self._updates:
            self._next_turn.start()
