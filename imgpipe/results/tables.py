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
    headings, columns = list(table.columns), list(table.columns.values())
    if case is not None:
        headings, columns = ["case", *headings], [[case] * len(table), *columns]
    groups = [(are_numbers, list(group)) for are_numbers, group in itertools.groupby(columns, _holds_numbers)]
    with _writing(path) as stream:
        stream.write(_line(headings))
        for start in range(0, len(table), _ROWS_AT_ONCE):
            parts = (
                (_numbers if are_numbers else _texts)([each[start : start + _ROWS_AT_ONCE] for each in group])
                for are_numbers, group in groups
            )
            stream.write("".join([(",".join(row) or '""') + "\n" for row in zip(*parts, strict=True)]))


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


def _holds_numbers(column: Sequence[Any]) -> bool:
    return set(map(type, column)) <= {int, float, NoneType}


def _numbers(columns: Sequence[Sequence[Any]]) -> list[str]:
    """Pydantic writes numbers several times faster than Python does, which shows on a million objects."""
    text = to_json(list(zip(*columns, strict=True)), inf_nan_mode="constants")[2:-2].decode()
    return text.replace("null", "").lower().replace("infinity", "inf").split("],[")


def _texts(columns: Sequence[Sequence[Any]]) -> list[str]:
    rows = list(zip(*columns, strict=True))
    if all(isinstance(cell, str) for cell in rows[0]) and rows.count(rows[0]) == len(rows):
        return [_line([*rows[0], ""])[:-2]] * len(rows)
    return [_line([*row, ""])[:-2] for row in rows]


def _line(cells: Iterable[Any]) -> str:
    """It keeps a spreadsheet from running a name as a formula."""
    risky, line = ("=", "+", "-", "@", "\t", "\r"), io.StringIO()
    safe = (f"'{cell}" if isinstance(cell, str) and cell.startswith(risky) else cell for cell in cells)
    csv.writer(line, lineterminator="\n").writerow(safe)
    return line.getvalue()
