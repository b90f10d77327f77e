"""Results and pipelines in napari. Importing this package loads neither napari nor Qt."""

import os
import sys
from collections.abc import Collection, Mapping
from importlib.util import find_spec
from os import PathLike
from pathlib import Path
from typing import Any

from imgpipe.errors import UsageError

_SCREEN_VARIABLES = ("DISPLAY", "WAYLAND_DISPLAY", "QT_QPA_PLATFORM")


def view(*things: Any, pipeline: str | PathLike[str] | None = None, device: str = "auto") -> Any:
    """Open napari with the pipeline panel. It returns the viewer: in a script, once the window is closed.

    Args:
        things: An output folder or one case's folder in it; or else image files, Images, arrays and
            results of `imgpipe.run`.
        pipeline: A YAML file or a built-in's name, to run on the images.
        device: "auto", "cpu" or "cuda".
    """
    named = [
        each for thing in things for each in (thing.items() if isinstance(thing, Mapping) else [("", thing)])
    ]
    return _show(named, pipeline, device)


def view_run(out: Path, cases: Collection[str], device: str) -> None:
    """At the worst of this run's cases, though the folder may hold others."""
    _show([("", out)], None, device, frozenset(cases))


def _show(*arguments: Any) -> Any:
    check_can_view()
    import napari

    from imgpipe.viewer.window import open_window

    viewer = open_window(*arguments).viewer
    napari.run()
    return viewer


def check_can_view() -> None:
    """Qt would abort the process."""
    if not (find_spec("napari") and (find_spec("PySide6") or find_spec("PyQt6"))):
        raise UsageError("Viewing needs napari. In imgpipe's folder, run `pip install '.[napari]'`.")
    if sys.platform == "linux" and not any(map(os.environ.get, _SCREEN_VARIABLES)):
        raise UsageError("There is no screen to open napari on. Use `ssh -X`, or open report.html instead.")
