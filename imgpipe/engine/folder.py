"""The output folder: where each result goes, and what it must never replace."""

import filecmp
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from imgpipe.engine.record import RECORD_FILE, Record
from imgpipe.engine.tables import merge_tables, write_table
from imgpipe.errors import UsageError
from imgpipe.io import files_of, result_suffix
from imgpipe.pipeline import Plan
from imgpipe.values import Table

PICTURE_FILE = "overlay.jpg"
REPORT_FILE = "report.html"
_CASES_FILE = "cases.csv"
_STATUS_COLUMNS = ("case", "status", "message", "seconds")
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
        self._tables = {name: f"{name}.csv" for name, link in plan.outputs.items() if link.kind == "table"}

    def file_names(self, case: Case) -> dict[str, str]:
        """By output."""
        suffix = result_suffix(next(iter(case.inputs.values())))
        return {name: self._tables.get(name, name + suffix) for name in self.plan.outputs}

    def prepare(self, cases: Sequence[Case]) -> None:
        """Create the folder, unless a run would replace an input, a foreign file or other results."""
        shared = [_CASES_FILE, REPORT_FILE, *self._tables.values()]
        _check_names(cases, reserved=shared)
        if not _is_list_of_cases(self.path / _CASES_FILE):
            _refuse_if_present(self.path / name for name in shared)
        paths = {path for case in cases for path in case.inputs.values()}
        inputs = {_identity(file) for path in paths for file in files_of(path)}
        for case in cases:
            self._check_case(case, inputs)
        try:
            self.path.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise UsageError(f"Cannot create the output folder {self.path}: {error.strerror}.") from None

    def _check_case(self, case: Case, inputs: set[object]) -> None:
        folder = self.path / case.name
        earlier = Record.load(folder)
        planned = {RECORD_FILE, *self._case_files(case)}
        written = {RECORD_FILE, *earlier.files} if earlier else set()
        for target in (place / name for place in (folder, folder / _PREVIOUS) for name in planned | written):
            if target.exists() and _identity(target) in inputs:
                raise UsageError(f"The input {target} would be overwritten. Choose another output folder.")
        _refuse_if_present(folder / name for name in sorted(planned - written))
        if earlier and earlier.status != "failed" and (other := _other_scan(earlier, case)):
            raise UsageError(f"{folder} holds the results of {other}. Choose another output folder.")

    def _case_files(self, case: Case) -> list[str]:
        return [*self.file_names(case).values(), PICTURE_FILE]

    def begin(self, case: Case, record: Record) -> Path:
        """Clear the way for a case's new files.

        Earlier results that they will not replace move to `previous/`, so none is lost or taken for current.
        """
        folder = self.path / record.case
        folder.mkdir(exist_ok=True)
        planned = [PICTURE_FILE] if record.status == "failed" else self._case_files(case)
        earlier = Record.load(folder)
        if earlier and (stale := [n for n in earlier.files if n not in planned and (folder / n).exists()]):
            (folder / _PREVIOUS).mkdir(exist_ok=True)
            for name in stale:
                (folder / name).replace(folder / _PREVIOUS / name)
            earlier.save(folder / _PREVIOUS)
        # Until the real record replaces it, this claims the files, but not that they are finished.
        replace(record, status="failed", message="The run was cut short.", files=planned).save(folder)
        (folder / PICTURE_FILE).unlink(missing_ok=True)
        return folder

    def summarise(self, fresh: Sequence[Record]) -> tuple[list[Record], list[Record]]:
        """Write the tables of these cases and of earlier ones that ran the same pipeline.

        Returns the cases that the tables hold, and the earlier ones that ran something else or lost a table.
        """
        records = {record.case: record for record in fresh}
        others = []
        for folder in self.path.iterdir():
            if folder.name not in records and (earlier := Record.load(folder)):
                earlier.case = folder.name
                whole = all((folder / self._tables.get(name, "")).is_file() for name in earlier.tables)
                if earlier.pipeline == fresh[0].pipeline and whole:
                    records[folder.name] = earlier
                else:
                    others.append(earlier)
        cohort = [records[name] for name in sorted(records)]
        statuses = {column: [getattr(record, column) for record in cohort] for column in _STATUS_COLUMNS}
        write_table(self.path / _CASES_FILE, Table(statuses))
        for name, file in self._tables.items():
            merge_tables(
                self.path / file, [self.path / each.case / file for each in cohort if name in each.tables]
            )
        return cohort, others


def _check_names(cases: Sequence[Case], reserved: Sequence[str]) -> None:
    sources: dict[str, Path] = {}
    for case in cases:
        source, key = next(iter(case.inputs.values())), case.name.casefold()
        if not case.name.strip(". ") or key in reserved:
            raise UsageError(f"{source}: '{case.name}' cannot name a case's folder. Rename the file.")
        if key in sources:
            raise UsageError(
                f"{sources[key]} and {source} would both be the case '{case.name}'. "
                "Rename one, or run them into different folders."
            )
        sources[key] = source


def _is_list_of_cases(path: Path) -> bool:
    """Whether imgpipe wrote it, and so the tables and the report beside it."""
    if not path.is_file():
        return False
    with path.open("rb") as stream:
        heading = stream.readline(100)
    return all(column.encode() in heading for column in _STATUS_COLUMNS)


def _refuse_if_present(paths: Iterable[Path]) -> None:
    for path in paths:
        if path.exists():
            raise UsageError(f"imgpipe did not write {path}, and will not replace it. Choose another folder.")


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
    olds, news = files_of(old) if old.exists() else [], files_of(new)
    differs = any(
        first.exists() and second.exists() and not filecmp.cmp(first, second, shallow=False)
        for first, second in zip(olds[:1], news[:1], strict=False)
    )
    return f"another scan, {old}" if differs else None
