"""The time points of a series, each as a case."""

import threading
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from imgpipe import io
from imgpipe.dataset.case import Case, TimePoint
from imgpipe.errors import collect_warnings, naming, warn
from imgpipe.io.selecting import Selection, select_among, volumes_by_time
from imgpipe.values import Image

_reading = threading.Lock()
_latest: dict[object, tuple[Image, list[list[int]], list[str]]] = {}


def time_point_name(series: str, number: int) -> str:
    return f"{series}/t{number:04}"


def time_points_of(series: Case, count: int | None) -> Iterator[Case]:
    """Without a count, the file is read for it. If it cannot be, its one case will say why."""
    if count is None:
        count = 1
        with suppress(Exception), collect_warnings():
            count = len(volumes_by_time(io.read(series.scan, lazy=True)))
    for number in range(count):
        yield replace(series, name=time_point_name(series.name, number), time_point=TimePoint(number, count))


def read_time_point(path: Path, number: int, selection: Selection, version: object) -> Image:
    """The series stays open for its next time point. `version` changes whenever the file does."""
    with _reading:
        if (key := (path, selection.level, version)) not in _latest:
            _latest.clear()
            with collect_warnings() as warnings:
                series = io.read(path, level=selection.level, lazy=True)
            _latest[key] = series, volumes_by_time(series), warnings
        series, groups, warnings = _latest[key]
    for warning in warnings:
        warn(warning)
    with naming(path):
        return select_among(series, groups, selection.channel, number)


def forget_series() -> None:
    with _reading:
        _latest.clear()
