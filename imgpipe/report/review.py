"""Compare a cohort's cases, and rank them by how much they need a look."""

import math
from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np

from imgpipe.results.record import Record
from imgpipe.results.summary import Row

LEAST_CASES = 8  # fewer do not show what is usual
OUTLYING = 3.5  # standard deviations, as Iglewicz and Hoaglin advise
_MOST_FIGURES = 48
_QUARTILE = 0.6745  # of a normal distribution
_LEAST_SPREAD = 0.02  # of the median, so that a trifle does not stand out among near copies


class Review:
    """Arrays have a row for each case, and a column for each figure."""

    def __init__(self, rows: Sequence[Row], record_of: Callable[[str], Record | None]) -> None:
        count = len(rows)
        columns: dict[str, np.ndarray] = {}
        self.step_seconds: Counter[str] = Counter()
        self.devices: Counter[str] = Counter()
        self.notes: dict[str, None] = {}
        for index, row in enumerate(rows):
            if row.status == "failed" or not (record := record_of(row.case)):
                continue
            for title, value in record.figures.items():
                if title not in columns and len(columns) < _MOST_FIGURES:
                    columns[title] = np.full(count, np.nan)
                if title in columns:
                    columns[title][index] = value
            self.step_seconds.update(record.timings)
            self.devices[str(record.device)] += 1
            self.notes |= dict.fromkeys(table.note for table in record.tables.values() if table.note)
        columns = {
            title: values for title, values in columns.items() if np.nanmin(values) < np.nanmax(values)
        }
        self.titles = list(columns)
        self.values = np.array(list(columns.values())).reshape(len(columns), count).T
        self.scores = np.array(list(map(robust_scores, columns.values()))).reshape(len(columns), count).T
        worst = np.abs(self.scores).max(1, initial=0)
        self.outlying = worst > OUTLYING
        failed, warned = (
            np.array([row.status == each for row in rows], bool) for each in ("failed", "warning")
        )
        self.worst_first: list[int] = np.lexsort((-worst, ~warned, ~self.outlying, ~failed)).tolist()

    def figures(self, index: int) -> list[float | None]:
        """A case's value for each title."""
        return [None if math.isnan(value) else value for value in self.values[index].tolist()]

    def outliers(self, index: int) -> dict[int, float]:
        """The score of each figure in which a case stands out, by the figure's number."""
        return {n: score for n, score in enumerate(self.scores[index].tolist()) if abs(score) > OUTLYING}


def robust_scores(values: np.ndarray) -> np.ndarray:
    """Distances from the median in standard deviations, which outliers do not inflate. 0 for NaN.

    A skewed figure, such as a count, is given the wider spread on its long side.
    """
    known = values[~np.isnan(values)]
    if len(known) < LEAST_CASES:
        return np.zeros(len(values))
    low, median, high = np.percentile(known, [25, 50, 75])
    gaps = np.abs(known - median)
    least = max(np.median(gaps) / _QUARTILE, _LEAST_SPREAD * abs(median)) or gaps.mean() * np.sqrt(np.pi / 2)
    spread = np.maximum(np.where(values > median, high - median, median - low) / _QUARTILE, least or 1)
    return np.nan_to_num((values - median) / spread)
