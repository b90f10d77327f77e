"""After a run: the cohort's tables, from every case whose results are current."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from imgpipe.dataset import Case
from imgpipe.files import digest_of
from imgpipe.results.folder import CASES_FILE, OutputFolder, table_file
from imgpipe.results.ledger import Ledger, ledger_lock
from imgpipe.results.record import Record
from imgpipe.results.tables import merge_tables, write_table
from imgpipe.values import Table


class Row(NamedTuple):
    """A line of `cases.csv`, and a checksum of the results behind it."""

    case: str
    status: str
    message: str
    seconds: float
    checksum: int

    @classmethod
    def of(cls, record: Record) -> Row:
        checksum = sum(stamp.checksum for stamp in record.files.values() if stamp)
        return cls(record.case, record.status, record.message, record.seconds, checksum)


@dataclass(frozen=True)
class Summary:
    folder: OutputFolder
    rows: Sequence[Row]
    left_out: Sequence[str]  # cases that are not run yet, or whose results are stale
    unsaved: Mapping[str, Record]  # failures that could not even be recorded

    def record(self, case: str) -> Record | None:
        """Loaded anew each time, so that memory does not grow with the cohort."""
        return self.unsaved.get(case) or self.folder.load(case)

    def statuses(self) -> Table:
        return Table({name: [getattr(row, name) for row in self.rows] for name in Row._fields[:-1]})


def summarise(
    folder: OutputFolder,
    cases: Sequence[Case],
    checked: Mapping[str, Row],
    unsaved: Mapping[str, Record],
    write_report: Callable[[Summary], None],
    alone: bool,
) -> Summary:
    """Of these cases and, unless `alone`, those of other runs. `checked` rows are known to be current.

    Files that would not change are left as they are.
    """
    with ledger_lock(folder):
        ledger = Ledger.load(folder) or Ledger(folder)
        own = {case.name: case for case in cases}
        names = sorted(own if alone else {*ledger.origins(), *own})
        known = {**checked, **{name: Row.of(record) for name, record in unsaved.items()}}
        rows = list(_current_rows(folder, names, own, known))
        shown = {row.case for row in rows}
        summary = Summary(folder, rows, [name for name in names if name not in shown], unsaved)
        facts = folder.recipe.digest, folder.recipe.pipeline.description, rows, summary.left_out
        digest = digest_of(ascii(facts).encode())
        if digest != ledger.summary or not ledger.is_whole():
            with ledger.writing_files(digest):
                _write_tables(summary)
                write_report(summary)
    return summary


def _current_rows(
    folder: OutputFolder, names: Sequence[str], own: Mapping[str, Case], known: Mapping[str, Row]
) -> Iterator[Row]:
    for name in names:
        if name in known:
            yield known[name]
        elif (record := folder.load(name)) and folder.restamped(record, own.get(name)):
            yield Row.of(record)


def _write_tables(summary: Summary) -> None:
    folder = summary.folder
    write_table(folder.path / CASES_FILE, summary.statuses())
    succeeded = [row.case for row in summary.rows if row.status != "failed"]
    for file in map(table_file, folder.recipe.tables):
        merge_tables(folder.path / file, [str(folder.place(case, file)) for case in succeeded])
