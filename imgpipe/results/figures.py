"""A few numbers from each of a case's tables, by which cases can be compared."""

from collections.abc import Sequence
from numbers import Real
from typing import Any

import numpy as np

from imgpipe.values import Table

Figures = dict[str, float]  # by title
_MOST_NAMED_ROWS = 12
_NOT_COMPARABLE = ("centroid_", "predicted", "label", "object", "position")


def figures_of(name: str, table: Table) -> Figures:
    """Rows with names give each cell. Numbered rows give their count and medians."""
    if not table.columns or table.is_matrix:
        return {}
    (_, keys), *columns = table.columns.items()
    named = 0 < len(keys) <= _MOST_NAMED_ROWS and all(isinstance(key, str) for key in keys)
    numbered = not named and (len(keys) != 1 or (isinstance(keys[0], int) and bool(columns)))
    figures: dict[str, float | None] = {f"{name}: count": len(table)} if numbered else {}
    for column, cells in columns if named or numbered else table.columns.items():
        unit = f" ({table.units[column]})" if column in table.units else ""
        title = unit if table.is_named_by_unit(column) else f" {column.replace('_', ' ')}{unit}"
        if named:
            figures |= {
                f"{name}: {key}{title}": _median([cell]) for key, cell in zip(keys, cells, strict=True)
            }
        elif not (numbered and column.startswith(_NOT_COMPARABLE)):
            figures[f"{name}:{' median' * numbered}{title}"] = _median(cells)
    return {title: value for title, value in figures.items() if value is not None}


def _median(cells: Sequence[Any]) -> float | None:
    if not all(issubclass(kind, Real | None) for kind in set(map(type, cells))):
        return None
    values = np.array(cells, float)
    values = np.sort(values[np.isfinite(values)])
    return (
        float(f"{values[(len(values) - 1) // 2] / 2 + values[len(values) // 2] / 2:.7g}")
        if len(values)
        else None
    )
