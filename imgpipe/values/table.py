"""Named columns with units."""

import reprlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from imgpipe.errors import DataError, plural

_MOST_COLUMNS_SHOWN = 20


@dataclass(frozen=True, repr=False)
class Table:
    """`pandas.DataFrame(table.columns)` makes a data frame of it."""

    columns: Mapping[str, Sequence[Any]]  # None marks a missing value
    units: Mapping[str, str] = field(default_factory=dict)
    note: str = ""  # what a reader must know, shown beside the table
    is_matrix: bool = False  # counts under a column of names, which the report shows whole and shaded

    def __post_init__(self) -> None:
        plain = {
            name: cells.tolist()
            if hasattr(cells, "tolist")
            else list(cells)
            if isinstance(cells, range)
            else cells
            for name, cells in self.columns.items()
        }
        object.__setattr__(self, "columns", plain)
        if len(set(map(len, self.columns.values()))) > 1:
            raise DataError("A table's columns must be equally long.")

    def __repr__(self) -> str:
        """Cut short, since a notebook stores it beside the table that it shows."""
        columns = [f"{name!r}: {reprlib.repr(cells)}" for name, cells in self.columns.items()]
        shown = columns[:_MOST_COLUMNS_SHOWN] + ["..."] * (len(columns) > _MOST_COLUMNS_SHOWN)
        return f"<Table of {plural(len(self), 'row')} {{{', '.join(shown)}}}>"

    def __len__(self) -> int:
        return len(next(iter(self.columns.values()), ()))

    def __bool__(self) -> bool:
        """True with no rows too, so that `if table` asks whether an optional one was given."""
        return True

    def __getitem__(self, column: str) -> Sequence[Any]:
        return self.columns[column]

    def is_named_by_unit(self, column: str) -> bool:
        """As `ml` is, so that showing both would say it twice."""
        return column in self.units and self.units[column].casefold() == column.casefold()

    def rows(self) -> list[tuple[Any, ...]]:
        return list(zip(*self.columns.values(), strict=True))

    def head(self, count: int) -> Table:
        return replace(self, columns={name: cells[:count] for name, cells in self.columns.items()})
