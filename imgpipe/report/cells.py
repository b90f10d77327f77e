"""Tables as people read them."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

from imgpipe.errors import plural
from imgpipe.values import Table


def format_cell(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:,.1f}" if abs(value) >= 10 else f"{value:.3g}"
    return "" if value is None else str(value)


def tally(statuses: Iterable[str]) -> str:
    """As in "12 cases: 11 ok, 1 failed"."""
    counts = Counter(statuses)
    parts = [f"{counts[status]:,} {status}" for status in ("ok", "warning", "failed") if counts[status]]
    return f"{plural(counts.total(), 'case')}: {', '.join(parts)}"


def headings(table: Table) -> list[str]:
    def heading(column: str) -> str:
        if column not in table.units:
            return column
        return table.units[column] if table.is_named_by_unit(column) else f"{column} ({table.units[column]})"

    return list(map(heading, table.columns))
