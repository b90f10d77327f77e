"""The time points of a series, each as a case."""

import re
import threading
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from imgpipe import io
from imgpipe.dataset.case import Case, TimePoint
from imgpipe.errors import DataError, collect_warnings, warn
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
            count = len(_volumes_by_time(io.read(series.scan)))
    for number in range(count):
        yield replace(series, name=time_point_name(series.name, number), time_point=TimePoint(number, count))


def read_time_point(path: Path, number: int, version: object) -> Image:
    """The series stays in memory for its next time point. `version` changes whenever the file does."""
    with _reading:
        if (path, version) not in _latest:
            _latest.clear()
            with collect_warnings() as warnings:
                series = io.read(path)
            _latest[path, version] = series, _volumes_by_time(series), warnings
        series, groups, warnings = _latest[path, version]
    for warning in warnings:
        warn(warning)
    if number >= len(groups):
        raise DataError(f"{path}: It changed during the run, and now has no time point {number}.")
    if not series.leading_axis:
        return series
    # A copy, so that a stage that works in place spoils nothing.
    volumes = series.data[groups[number]] if groups[number][1:] else series.data[groups[number][0]].copy("K")
    axes = ("channel",) * (len(groups[number]) > 1) + series.spatial_axes
    return replace(series, data=volumes, axes=axes, names=())


def forget_series() -> None:
    with _reading:
        _latest.clear()


def _volumes_by_time(image: Image) -> list[list[int]]:
    """A TIFF with time and channels has them along one axis, with names such as 'time 2 channel 0'."""
    numbers = range(len(image.data) if image.leading_axis else 1)
    if image.leading_axis in ("channel", "class"):
        return [list(numbers)]
    groups: dict[object, list[int]] = {}
    for number in numbers:
        time = re.search(r"\btime \d+", image.names[number]) if image.names else None
        groups.setdefault(time[0] if time else number, []).append(number)
    return list(groups.values())
