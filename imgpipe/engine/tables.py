"""Tables as CSV files."""

import csv
import io
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from imgpipe.engine.record import Record
from imgpipe.files import write_text


def table_rows(record: Record, name: str) -> list[dict[str, Any]]:
    table = record.tables.get(name)
    if table is None:
        return []
    return [{"case": record.case, **dict(zip(table.columns, row, strict=True))} for row in table.rows()]


def write_csv(path: Path, rows: Iterable[Mapping[str, Any]]) -> None:
    rows = [{column: _as_text(cell) for column, cell in row.items()} for row in rows]
    text = io.StringIO()
    columns = dict.fromkeys(["case", *(column for row in rows for column in row)])
    writer = csv.DictWriter(text, list(columns), lineterminator="\n")
    writer.writeheader()
    writer.writerows(rows)
    write_text(path, text.getvalue())


def _as_text(cell: Any) -> Any:
    """Keep a spreadsheet from running a name as a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(("=", "+", "-", "@", "\t", "\r")) else cell
