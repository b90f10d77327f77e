"""Tables as CSV files."""

import csv
import io
import itertools
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO

from imgpipe.files import atomic_write
from imgpipe.values import Table


def write_table(path: Path, table: Table, case: str | None = None) -> None:
    """With `case`, that is the first column."""
    columns: list[Iterable[Any]] = [_as_text(column) for column in table.columns.values()]
    headings = list(table.columns)
    if case is not None:
        columns, headings = [itertools.repeat(_as_text([case])[0], len(table)), *columns], ["case", *headings]
    with _writing(path) as stream:
        writer = csv.writer(stream, lineterminator="\n")
        writer.writerow(_as_text(headings))
        writer.writerows(zip(*columns, strict=True))


def merge_tables(path: Path, sources: Sequence[Path]) -> None:
    """One after another, under all of their columns: 2D and 3D cases differ."""
    headings = []
    for source in sources:
        with _reading(source) as stream:
            headings.append(next(csv.reader(stream), []))
    columns = list(dict.fromkeys(["case", *itertools.chain(*headings)]))
    with _writing(path) as merged:
        writer = csv.DictWriter(merged, columns, lineterminator="\n", extrasaction="ignore")
        writer.writeheader()
        for source, own in zip(sources, headings, strict=True):
            with _reading(source) as stream:
                if own == columns:  # no need to parse
                    merged.writelines(itertools.islice(stream, 1, None))
                else:
                    writer.writerows(csv.DictReader(stream))


def _reading(path: Path) -> TextIO:
    return path.open(encoding="utf-8-sig", errors="replace", newline="")


@contextmanager
def _writing(path: Path) -> Iterator[TextIO]:
    with atomic_write(path) as raw, io.TextIOWrapper(raw, "utf-8", "backslashreplace", newline="") as stream:
        yield stream


def _as_text(cells: Sequence[Any]) -> Sequence[Any]:
    """Keep a spreadsheet from running a name as a formula."""
    if str not in set(map(type, cells)):
        return cells
    risky = ("=", "+", "-", "@", "\t", "\r")
    return [f"'{cell}" if isinstance(cell, str) and cell.startswith(risky) else cell for cell in cells]
