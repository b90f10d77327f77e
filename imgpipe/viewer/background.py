"""Work on another thread, with its results handed to the window's."""

import gc
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import Any

from qtpy.QtCore import QCoreApplication, QObject, Qt, QTimer, Signal

from imgpipe.compute.interrupts import Interrupted
from imgpipe.errors import explain

_LULL_MS = 20_000


class Background(QObject):
    """Jobs run one after another. Only the latest one is answered."""

    _posted = Signal(object)
    failed = Signal(str)

    def __init__(self, parent: QObject) -> None:
        super().__init__(parent)
        self._pool = ThreadPoolExecutor(1, thread_name_prefix="imgpipe-viewer")
        self._latest: object = None
        self._posted.connect(self._call, Qt.ConnectionType.QueuedConnection)

    @property
    def busy(self) -> bool:
        return self._latest is not None

    def start(self, work: Callable[[], Any], then: Callable[[Any], None]) -> None:
        self._latest = ticket = object()

        def answer(receive: Callable[[Any], None], result: Any) -> None:
            if self._latest is ticket:
                self._latest = None
                receive(result)

        def attempt() -> None:
            try:
                if self._latest is ticket:
                    self._post(answer, then, work())
            except Interrupted:
                pass
            except Exception as error:
                self._post(answer, lambda message: self.failed.emit(message), explain(error))

        self._pool.submit(attempt)

    def prepare(self, work: Callable[[], Any]) -> None:
        """Work that no one waits for. It is skipped if a job has started since."""
        self._pool.submit(lambda: self.busy or work())

    def forget(self) -> None:
        self._latest = None

    def _post(self, function: Callable[..., None], *arguments: Any) -> None:
        with suppress(RuntimeError):  # the window has closed
            self._posted.emit(partial(function, *arguments))

    def _call(self, function: Callable[[], None]) -> None:
        function()


def soon(parent: QObject, action: Callable[[], None], milliseconds: int = 0) -> QTimer:
    """However often it is started, it acts once, after the events that are waiting."""
    timer = QTimer(parent, singleShot=True, interval=milliseconds)
    timer.timeout.connect(action)
    return timer


def on_closing(owner: QObject, action: Callable[[], None]) -> None:
    """When it or the application goes. The action must not refer to it, or it would never go."""
    for ending in owner.destroyed, QCoreApplication.instance().aboutToQuit:
        ending.connect(lambda *_: action())


class ShortCollections(QTimer):
    """Python's collector stops all threads for 0.3 s to walk napari's objects. Skip those until a lull."""

    def __init__(self, parent: QObject, is_busy: Callable[[], bool]) -> None:
        super().__init__(parent, singleShot=True, interval=_LULL_MS)
        self.timeout.connect(lambda: self.start() if is_busy() else gc.unfreeze())
        self.destroyed.connect(lambda: gc.unfreeze())

    def keep(self) -> None:
        if not self.isActive():
            gc.freeze()
        self.start()
