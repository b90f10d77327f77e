"""One unit of work, and the folder that its name stands for."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from imgpipe.io.selecting import EVERYTHING, Selection

MAX_CASES = 1_000_000
# A part that is empty or starts with a dot could leave the output folder, or hide in it.
_UNSAFE = re.compile(r"(?:^|(?<=/))[./]|/$|[\\\0-\x1f]")


class TimePoint(NamedTuple):
    number: int
    of: int


@dataclass(frozen=True, slots=True)
class Case:
    name: str
    inputs: Mapping[str, str]  # absolute paths, in the pipeline's order
    origin: str = ""  # the folder, glob or manifest that listed it
    volume: int | None = None
    time_point: TimePoint | None = None
    problem: str = ""  # why it cannot run
    selection: Selection = EVERYTHING

    @property
    def scan(self) -> Path:
        return Path(next(iter(self.inputs.values())))


def folder_name(case: str) -> str:
    """A relative path that stays below the output folder, and is the name itself where that is safe."""
    return _UNSAFE.sub(lambda match: f"%{ord(match[0]):02X}", case)
