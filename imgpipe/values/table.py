"""Named columns with units."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from imgpipe.errors import DataError


@dataclass(frozen=True)
class Table:
    """`pandas.DataFrame(table.columns)` makes a data frame of it."""

    columns: Mapping[str, Sequence[Any]]  # None marks a missing value
    units: Mapping[str, str] = field(default_factory=dict)
    note: str = ""  # what a reader must know, shown beside the table

    def __post_init__(self) -> None:
        if len(set(map(len, self.columns.values()))) > 1:
            raise DataError("A table's columns must be equally long.")

    def __getitem__(self, column: str) -> Sequence[Any]:
        return self.columns[column]

    def rows(self) -> list[tuple[Any, ...]]:
        return list(zip(*self.columns.values(), strict=True))
