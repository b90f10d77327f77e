"""Tables as CSV files."""

import csv
import io
import itertools
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from types import NoneType
from typing import Any, TextIO

from pydantic_core import to_json

from imgpipe.files import atomic_write
from imgpipe.values import Table

_ROWS_AT_ONCE = 1024


def write_table(path: Path, table: Table, case: str | None = None) -> None:
    """With `case`, that is the first column."""
    columns: list[Iterable[Any]] = list(map(_cells, table.columns.values()))
    headings = list(table.columns)
    if case is not None:
        columns, headings = [itertools.repeat(_as_text([case])[0], len(table)), *columns], ["case", *headings]
    with _writing(path) as stream:
        writer = csv.writer(stream, lineterminator="\n")
        writer.writerow(_as_text(headings))
        writer.writerows(zip(*columns, strict=True))


def read_table(path: Path) -> Table:
    """One case's file, with numbers as numbers."""
    with _reading(str(path)) as stream:
        columns = itertools.zip_longest(*csv.reader(stream), fillvalue="")
        return Table(
            {column[0]: list(map(_as_value, column[1:])) for column in columns if column[0] != "case"}
        )


def merge_tables(path: Path, sources: Sequence[str]) -> None:
    """One after another, under all of their columns: 2D and 3D cases differ."""
    columns = dict.fromkeys(["case"])
    for source in sources:
        with _reading(source) as stream:
            columns |= dict.fromkeys(next(csv.reader(stream), []))
    with _writing(path) as merged:
        writer = csv.DictWriter(merged, list(columns), lineterminator="\n", extrasaction="ignore")
        writer.writeheader()
        for source in sources:
            with _reading(source) as stream:
                reader = csv.DictReader(stream)
                if reader.fieldnames == writer.fieldnames:  # no need to parse
                    merged.writelines(stream)
                else:
                    writer.writerows(reader)


def _as_value(text: str) -> Any:
    for kind in int, float:
        with suppress(ValueError):
            return kind(text)
    return text or None


def _reading(path: str) -> TextIO:
    return Path(path).open(encoding="utf-8-sig", errors="replace", newline="")


@contextmanager
def _writing(path: Path) -> Iterator[TextIO]:
    with atomic_write(path) as raw, io.TextIOWrapper(raw, "utf-8", "backslashreplace", newline="") as stream:
        yield stream


def _cells(column: Sequence[Any]) -> Iterable[Any]:
    """Pydantic writes numbers several times faster than Python does, which shows on a million objects."""
    if not set(map(type, column)) <= {int, float, NoneType}:
        return _as_text(column)
    parts = (
        to_json(column[at : at + _ROWS_AT_ONCE], inf_nan_mode="constants")
        for at in range(0, len(column), _ROWS_AT_ONCE)
    )
    spelt = (part[1:-1].decode().replace("null", "").lower().replace("infinity", "inf") for part in parts)
    return itertools.chain.from_iterable(text.split(",") for text in spelt)


def _as_text(cells: Sequence[Any]) -> Sequence[Any]:
    """Keep a spreadsheet from running a name as a formula."""
    if str not in set(map(type, cells)):
        return cells
    risky = ("=", "+", "-", "@", "\t", "\r")
    return [f"'{cell}" if isinstance(cell, str) and cell.startswith(risky) else cell for cell in cells]
