"""The `tune:` block: which parameters a search may change, and how a number from 0 to 1 picks a value."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache, partial
from typing import TYPE_CHECKING, Any

from pydantic import TypeAdapter, ValidationError

from imgpipe.pipeline.document import Node, wrap
from imgpipe.pipeline.parameters import check_parameters
from imgpipe.values import Length

if TYPE_CHECKING:
    from imgpipe.pipeline.graph import Step

_LEVELS = 100  # at least, in a range: finer values would only look precise


@dataclass(frozen=True)
class Choices:
    values: tuple[Any, ...]  # plain

    def value_at(self, place: float) -> Any:
        return self.values[min(int(place * len(self.values)), len(self.values) - 1)]

    def place_of(self, value: Any) -> float | None:
        return (self.values.index(value) + 0.5) / len(self.values) if value in self.values else None


@dataclass(frozen=True)
class Range:
    low: float
    high: float
    log: bool
    whole: bool
    unit: str | None  # of a length

    def value_at(self, place: float) -> Any:
        low, high = self._ends()
        value = low + place * (high - low)
        value = math.exp(value) if self.log else value
        step = (high - low) / _LEVELS * (value if self.log else 1)
        value = round(value) if self.whole else round(value, -math.floor(math.log10(step))) + 0.0
        return self.plain(min(max(value, self.low), self.high))

    def place_of(self, value: Any) -> float | None:
        if self.unit is not None and value is not None:
            length = Length.parse(value)
            value = length.value if length.unit == self.unit else None
        if not (isinstance(value, int | float) and self.low <= value <= self.high):
            return None
        low, high = self._ends()
        return ((math.log(value) if self.log else value) - low) / (high - low)

    def plain(self, value: float) -> Any:
        return value if self.unit is None else Length(value, self.unit).plain()

    def _ends(self) -> tuple[float, float]:
        margin = 0.5 * self.whole  # so that the ends get a full share
        low, high = self.low - margin, self.high + margin
        return (math.log(low), math.log(high)) if self.log else (low, high)


Tunable = Choices | Range


def read_tunables(block: Node, steps: Iterable[Step]) -> dict[str, Tunable]:
    """Each entry names a parameter, and gives it a range or choices that the stage accepts."""
    owners = {f"{step.name}.{key}": (step, key) for step in steps for key in step.parameters}
    entries = block.mapping("The list of tunable parameters", owners)
    return {name: _tunable(node, *owners[name]) for name, node in entries.items()}


def _tunable(node: Node, step: Step, key: str) -> Tunable:
    checked = partial(_checked, step, key)
    if isinstance(node.value, list) and node.value:
        return Choices(
            tuple(step.with_parameters({key: checked(each)}).plain_parameters()[key] for each in node.value)
        )
    entries = node.mapping("A range", ("low", "high", "log"))
    low, high = (checked(node.require(end, "A range", "1")) for end in ("low", "high"))
    unit = None
    if isinstance(low, Length) and isinstance(high, Length) and (low.unit == high.unit or not low.value):
        unit = high.unit
        low, high = low.value, high.value
    if not (type(low) in (int, float) and type(high) in (int, float) and 0 < high - low < math.inf):
        node.fail("A range needs numbers of one unit, with 'low' below 'high'. For choices, give a list.")
    try:
        log = "log" in entries and _switch().validate_python(entries["log"].value)
    except ValidationError:
        entries["log"].fail("'log' must be true or false.")
    if log and low <= 0:
        node.fail("A logarithmic range must start above 0.")
    return Range(low, high, log, unit is None and type(low) is type(high) is int, unit)


@cache
def _switch() -> TypeAdapter[bool]:
    return TypeAdapter(bool)


def _checked(step: Step, key: str, value: Node) -> Any:
    current = {other: wrap(each, value.where) for other, each in step.parameters.items()}
    found = check_parameters(step.stage, current | {key: value}, value)[key]
    if isinstance(found, Length) and found.unit == "%" and "scale" not in step.links:
        value.fail(f"That is a percentage, so the step '{step.name}' needs `scale: STEP`.")
    return found
