"""What the napari panel adds to a rerun, and how long its window goes without answering.

Run it on a screen, or under `xvfb-run -a`. An empty NAPARI_CONFIG gives the default window.
"""

import itertools
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import napari
import numpy as np
from qtpy.QtCore import QEventLoop, Qt, QTimer

import imgpipe
from benchmarks.data import data_folder, head_path, mirrored_to, nuclei_volume
from imgpipe.files import SAMPLES, shipped
from imgpipe.viewer.panel import Panel
from imgpipe.viewer.window import open_window

CHANGES = 11
Change = Callable[[Panel, int], Callable[[], Any]]  # prepares an action, which is timed


def watch(panel: Panel, action: Callable[[], Any]) -> tuple[float, float]:
    """Seconds until the result is drawn, and the longest gap between the ticks of a 2 ms timer."""
    loop, timer = QEventLoop(), QTimer(interval=2, timerType=Qt.TimerType.PreciseTimer)
    ticks, quiet = [time.perf_counter()], itertools.count()

    def tick() -> None:
        ticks.append(time.perf_counter())
        if not panel.busy and next(quiet):  # the window draws between the last two
            loop.quit()

    timer.timeout.connect(tick)
    timer.start()
    action()
    loop.exec()
    timer.stop()
    return ticks[-1] - ticks[0], float(np.diff(ticks).max())


def measure(title: str, panel: Panel, change: Change) -> None:
    outcomes: list[Any] = []
    panel.live.finished.connect(outcomes.append)
    rows = []
    for number in range(CHANGES):
        seconds, gap = watch(panel, change(panel, number))
        assert not outcomes[-1].error, outcomes[-1].error
        steps = sum(outcomes[-1].trace.seconds.values())
        rows.append((steps, seconds - steps, gap))
    panel.live.finished.disconnect(outcomes.append)
    steps, added, gaps = (1000 * np.array(rows)).T
    print(
        f"{title:48} steps {median(steps):5.0f} ms   adds {median(added):4.0f} (at most {max(added):4.0f})"
        f"   longest block {median(gaps):4.0f} (at most {max(gaps):4.0f})",
        flush=True,
    )


def setting(name: str, first: float, step: float, unit: str = "") -> Change:
    """A new value each time, so that none is found in the cache."""
    return lambda panel, number: partial(panel.set, name, f"{first + number * step:g}{unit}")


def stroke(name: str) -> Change:
    def paint(panel: Panel, number: int) -> Callable[[], Any]:
        layer = panel.inputs.layer(name) or panel.viewer.layers[name]
        middle = np.array(layer.data.shape) // 2
        label = 0 if name == "mask" else 50_000 + number
        return partial(layer.paint, (*middle[:-1], middle[-1] + 3 * number), label)

    return paint


def dragging(name: str, first: float, step: float, unit: str = "") -> Change:
    """A change that comes while the run of the one before is under way."""

    def drag(panel: Panel, number: int) -> Callable[[], Any]:
        panel.set(name, f"{first + (number + 0.5) * step:g}{unit}")
        pause = QEventLoop()
        QTimer.singleShot(40 + 10 * number, pause.quit)
        pause.exec()
        return setting(name, first, step, unit)(panel, number)

    return drag


def trials(folder: Path) -> Iterator[tuple[str, Path, str, dict[str, Change]]]:
    head = {
        "a parameter": setting("classes.spatial", 0.7, 0.01),
        "a stroke on the mask": stroke("mask"),
    }
    nuclei = {"a parameter": setting("seeds.prominence", 2, 0.1, "%")}
    cancelling = {"a change that cancels another": dragging("seeds.prominence", 4, 0.1, "%")}
    yield "1 mm head", head_path("colin27"), "brain-tissue", head
    if data_folder():
        yield "Oblique head", head_path("uih_3t"), "brain-tissue", head
    small = shipped("data") / SAMPLES["nuclei"]
    yield "Nuclei sample", small, "nuclei", nuclei | {"a stroke on the markers": stroke("markers")}
    large = {"2,048²": (imgpipe.read(small).data, 2048), "8,192²": (imgpipe.read(small).data, 8192)}
    if data_folder():
        large |= {f"{edge}³": (nuclei_volume()[0], edge) for edge in (256, 400)}
    for title, (image, edge) in large.items():
        imgpipe.write(mirrored_to(image, edge), folder / "tiled.tif")
        yield f"{title} nuclei", folder / "tiled.tif", "nuclei", nuclei | cancelling


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        for title, path, pipeline, changes in trials(Path(folder)):
            panel = open_window([("", path)], pipeline)
            watch(panel, lambda: None)
            for name, change in changes.items():
                measure(f"{title}, {name}", panel, change)
            napari.Viewer.close_all()


if __name__ == "__main__":
    main()
