"""Before a run: which cases are already done, and whether the rest can be run safely."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from filelock import Timeout

from imgpipe.dataset import Case
from imgpipe.dataset.series import time_point_name, time_points_of
from imgpipe.errors import UsageError
from imgpipe.files import LEDGER_FILE, RECORD_FILE
from imgpipe.results import guards
from imgpipe.results.documents import load_document
from imgpipe.results.folder import OutputFolder, known_stamp
from imgpipe.results.ledger import Ledger, ledger_lock, sharing
from imgpipe.results.record import WORKER_DIED, Record
from imgpipe.results.setting_aside import set_aside
from imgpipe.results.stamps import same, stamp_image
from imgpipe.results.summary import Row


@dataclass
class Survey:
    pending: list[Case] = field(default_factory=list)
    done: dict[str, Row] = field(default_factory=dict)
    moved: list[Record] = field(default_factory=list)  # done, with new paths or times to record
    redone: bool = False  # whether a pending case has earlier results
    lethal: bool = False  # whether one has killed a worker before
    mark: Path = Path()  # exists while this run lasts, and every worker must be able to see it


def holds_results(out: Path, folder: Path) -> bool:
    """Whether a search for scans should pass this folder by."""
    marks = (LEDGER_FILE, RECORD_FILE) if folder.is_relative_to(out) else (LEDGER_FILE,)
    return any("versions" in load_document(folder / name) for name in marks)


def as_time_points(folder: OutputFolder, series: Sequence[Case]) -> list[Case]:
    """A series that has not changed need not be read again to count them."""

    def known_count(case: Case) -> int | None:
        first, (name, path) = folder.load(time_point_name(case.name, 0)), next(iter(case.inputs.items()))
        if not (first and first.succeeded and first.time_point):
            return None
        unchanged = same(stamp_image(path, known_stamp(first, name, path)), first.input_stamps.get(name))
        return first.time_point[1] if unchanged else None

    return [each for case in series for each in time_points_of(case, known_count(case))]


@contextmanager
def begin_run(folder: OutputFolder, cases: Sequence[Case]) -> Iterator[Survey]:
    """Refuse, or else make the folder and enter these cases in its ledger."""
    guards.check_names(folder, cases)
    guards.check_outside_inputs(folder, cases)
    survey = _survey(folder, cases)
    try:
        folder.locks.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UsageError(f"Cannot create the output folder {folder.path}: {error.strerror}.") from None
    with sharing(folder) as survey.mark:
        with ledger_lock(folder):
            ledger = Ledger.load(folder)
            if ledger is None and os.path.lexists(folder.records / LEDGER_FILE):
                set_aside([folder.records / LEDGER_FILE], folder.records)
            ledger = ledger or Ledger(folder)
            if survey.redone:
                ledger.withdraw_files()
            if ledger.enrol(cases) or survey.redone:
                ledger.save()
        while survey.moved:
            _refresh(folder, survey.moved.pop())
        yield survey


def _survey(folder: OutputFolder, cases: Sequence[Case]) -> Survey:
    survey, ledger = Survey(), Ledger.load(folder)
    origins = ledger.origins() if ledger else {}
    present = [folder.records / LEDGER_FILE, *(folder.path / name for name in folder.shared_files)]
    present += [folder.path / name for name in ledger.files] if ledger else []
    homes, is_ours = [], ledger is not None
    for case in cases:
        earlier = folder.load(case.name)
        is_ours |= earlier is not None
        if earlier and earlier.succeeded and not case.problem:
            if current := folder.restamped(earlier, case):
                survey.done[case.name] = Row.of(current)
                if current is not earlier:
                    survey.moved.append(current)
                    present += guards.targets_of(folder, case, earlier)
                continue
            if not case.origin or origins.get(case.name) != case.origin:
                guards.check_same_scan(folder, case, earlier)
        survey.pending.append(case)
        survey.redone |= earlier is not None and earlier.succeeded
        survey.lethal |= earlier is not None and earlier.message == WORKER_DIED
        if os.path.lexists(home := folder.case_folder(case.name)):
            homes.append(home)
        present += filter(os.path.lexists, guards.targets_of(folder, case, earlier))
    guards.check_inputs_are_safe(cases, [*present, *homes])
    if not (is_ours or Ledger.load(folder)):  # another run may have just begun
        guards.refuse_if_present(present)
    return survey


def _refresh(folder: OutputFolder, current: Record) -> None:
    """Spare the next run from reading files that were only copied or touched."""
    with suppress(OSError, Timeout), folder.lock(current.case).acquire(timeout=0):
        if folder.restamped(current) is current:  # no other run has rewritten it since
            current.save(folder.case_folder(current.case))
