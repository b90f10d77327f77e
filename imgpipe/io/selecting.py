"""One channel, time point or level of a file."""

import re
from dataclasses import replace
from typing import Any, NamedTuple

from imgpipe.chunks import stack
from imgpipe.errors import DataError, suggest
from imgpipe.values import Image


class Selection(NamedTuple):
    channel: int | str | None = None
    time: int | None = None
    level: int | None = None

    def chosen(self) -> dict[str, Any]:
        return {name: value for name, value in self._asdict().items() if value is not None}


EVERYTHING = Selection()


def volumes_by_time(image: Image) -> list[list[int]]:
    """A file with time and channels has them along one axis, with names such as 'time 2 channel 0'."""
    numbers = range(len(image.data) if image.leading_axis else 1)
    if image.leading_axis in ("channel", "class"):
        return [list(numbers)]
    groups: dict[object, list[int]] = {}
    for number in numbers:
        time = re.search(r"\btime \d+", image.names[number]) if image.names and image.leading_axis else None
        groups.setdefault(time[0] if time else number, []).append(number)
    return list(groups.values())


def select(image: Image, channel: int | str | None = None, time: int | None = None) -> Image:
    if channel is None and time is None:
        return image
    return select_among(image, volumes_by_time(image), channel, time)


def select_among(image: Image, groups: list[list[int]], channel: int | str | None, time: int | None) -> Image:
    """`groups` is the image's `volumes_by_time`."""
    names = [
        re.sub(r"^(time \d+ )?channel | time \d+$", "", image.names[n]) for n in groups[0] if image.names
    ]
    if time is not None:
        groups = [groups[_checked(time, len(groups), "time point")]]
    if channel is not None:
        if channel not in names and not str(channel).lstrip("-").isdecimal():
            advice = suggest(channel, names) if names else "Its channels have no names, so give a number."
            raise DataError(f"It has no channel '{channel}'. {advice}")
        number = int(channel) if str(channel).lstrip("-").isdecimal() else names.index(str(channel))
        groups = [[group[_checked(number, len(group), "channel")]] for group in groups]
    if not image.leading_axis:
        return image
    volumes = [image.data[n] for group in groups for n in group]
    if len(volumes) == 1:
        return image.with_data(volumes[0] if image.is_lazy else volumes[0].copy("K"), "intensity", ())
    if channel is None:
        return replace(image, data=stack(volumes), axes=("channel", *image.spatial_axes), names=tuple(names))
    return replace(image, data=stack(volumes), axes=("time", *image.spatial_axes), names=())


def _checked(number: int, count: int, noun: str) -> int:
    if not 0 <= number < count:
        raise DataError(f"It has no {noun} {number}: they are numbered from 0 to {count - 1}.")
    return number
