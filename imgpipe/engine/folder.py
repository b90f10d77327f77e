"""The output folder: where each result goes, and what it must never replace."""

import csv
import filecmp
import io
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from imgpipe.engine.record import RECORD_FILE, Record
from imgpipe.errors import UsageError
from imgpipe.files import write_text
from imgpipe.io import files_of
from imgpipe.pipeline import Plan

PICTURE_FILE = "overlay.jpg"
REPORT_FILE = "report.html"
_CASES_FILE = "cases.csv"
_PREVIOUS = "previous"


@dataclass(frozen=True)
class Case:
    name: str
    inputs: Mapping[str, Path]
    volume: int | None = None


class OutputFolder:
    def __init__(self, path: Path, plan: Plan) -> None:
        self.path = path
        self.plan = plan
        self._tables = [name for name, link in plan.outputs.items() if link.kind == "table"]

    def file_name(self, output: str) -> str:
        return f"{output}.csv" if output in self._tables else f"{output}.nii.gz"

    def prepare(self, cases: Sequence[Case]) -> None:
        """Create the folder, unless a run would overwrite an input or another scan's results."""
        shared = [_CASES_FILE, REPORT_FILE, *map(self.file_name, self._tables)]
        own = [RECORD_FILE, PICTURE_FILE, *map(self.file_name, self.plan.outputs)]
        inputs = {
            _identity(file): file
            for case in cases
            for path in case.inputs.values()
            for file in files_of(path)
        }
        named: dict[str, Case] = {}
        for case in cases:
            source = next(iter(case.inputs.values()))
            if not case.name.strip(". ") or case.name.casefold() in shared:
                raise UsageError(f"{source}: '{case.name}' cannot name a case's folder. Rename the file.")
            if (twin := named.setdefault(case.name.casefold(), case)) is not case:
                raise UsageError(
                    f"{next(iter(twin.inputs.values()))} and {source} would both be the case '{case.name}'. "
                    "Rename one, or run them into different folders."
                )
            folder = self.path / case.name
            earlier = Record.load(folder)
            touched = [*own, *(earlier.files if earlier else ())]
            for target in (place / name for place in (folder, folder / _PREVIOUS) for name in touched):
                if target.exists() and _identity(target) in inputs:
                    raise UsageError(
                        f"The input {target} would be overwritten. Choose another output folder."
                    )
            if earlier and earlier.status != "failed" and (other := _other_scan(earlier, case)):
                raise UsageError(f"{folder} holds the results of {other}. Choose another output folder.")
        try:
            self.path.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise UsageError(f"Cannot create the output folder {self.path}: {error.strerror}.") from None

    def begin(self, case: Case, failed: bool) -> Path:
        """Clear the way for a case's new files.

        Earlier results that they will not replace move to `previous/`, so none is lost or taken for current.
        """
        folder = self.path / case.name
        folder.mkdir(exist_ok=True)
        if earlier := Record.load(folder):
            replaced = {PICTURE_FILE, *(() if failed else map(self.file_name, self.plan.outputs))}
            stale = [name for name in earlier.files if name not in replaced and (folder / name).exists()]
            if stale:
                (folder / _PREVIOUS).mkdir(exist_ok=True)
                for name in (*stale, RECORD_FILE):
                    (folder / name).replace(folder / _PREVIOUS / name)
            for name in RECORD_FILE, PICTURE_FILE:  # a run cut short must not look finished
                (folder / name).unlink(missing_ok=True)
        return folder

    def summarise(self, fresh: Sequence[Record]) -> tuple[list[Record], list[Record]]:
        """Write the tables of these cases and of earlier ones that ran the same pipeline.

        Returns the cases that the tables hold, and the earlier ones that ran something else.
        """
        records = {record.case: record for record in fresh}
        others = []
        for folder in self.path.iterdir():
            if folder.name not in records and (earlier := Record.load(folder)):
                earlier.case = folder.name
                if earlier.pipeline == fresh[0].pipeline:
                    records[folder.name] = earlier
                else:
                    others.append(earlier)
        cohort = [records[name] for name in sorted(records)]
        statuses = [
            {"case": r.case, "status": r.status, "message": r.message, "seconds": r.seconds} for r in cohort
        ]
        write_csv(self.path / _CASES_FILE, statuses)
        for name in self._tables:
            write_csv(
                self.path / self.file_name(name),
                [row for record in cohort for row in table_rows(record, name)],
            )
        return cohort, others


def table_rows(record: Record, name: str) -> list[dict[str, Any]]:
    table = record.tables.get(name)
    return (
        [{"case": record.case, **dict(zip(table.columns, row, strict=True))} for row in table.rows()]
        if table
        else []
    )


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


def _identity(path: Path) -> object:
    try:
        status = path.stat()
    except OSError:
        return path
    return status.st_dev, status.st_ino


def _other_scan(earlier: Record, case: Case) -> str | None:
    old, new = Path(next(iter(earlier.inputs.values()))), next(iter(case.inputs.values()))
    if earlier.volume != case.volume:
        return f"another volume of {old}"
    old_voxels, new_voxels = files_of(old)[0], files_of(new)[0]
    differs = (
        old_voxels.exists() and new_voxels.exists() and not filecmp.cmp(old_voxels, new_voxels, shallow=False)
    )
    return f"another scan, {old}" if differs else None
