"""The two levels of the BIDS App. Participants may run in parallel, so only `group` writes tables."""

from collections.abc import Sequence
from pathlib import Path

from imgpipe.bids.derivatives import Derivatives
from imgpipe.bids.scans import find_scans
from imgpipe.cohort.display import Display
from imgpipe.cohort.run import run_pending, write_summary
from imgpipe.engine.resources import Resources
from imgpipe.errors import UsageError
from imgpipe.files import LEDGER_FILE
from imgpipe.pipeline import Pipeline
from imgpipe.results.ledger import ledger_lock
from imgpipe.results.recipe import Recipe
from imgpipe.results.survey import begin_run


def run_participants(
    pipeline: Pipeline, dataset: Path, out: Path, labels: Sequence[str], resources: Resources
) -> bool:
    """True if every scan has its derivatives."""
    folder, display = Derivatives(out, Recipe(pipeline), dataset), Display()
    with display.showing_notices():
        cases = find_scans(dataset, labels)
        folder.check_is_ours()
        with begin_run(folder, cases) as survey:
            with ledger_lock(folder):
                folder.describe()
            run_pending(folder, survey, resources, display, {})
    display.say(f"Derivatives: {out}. For tables and a report, run the level group.")
    return not display.statuses["failed"]


def run_group(pipeline: Pipeline, dataset: Path, out: Path, labels: Sequence[str]) -> bool:
    """True if every scan is in the tables. It computes nothing."""
    folder, display = Derivatives(out, Recipe(pipeline), dataset), Display()
    with display.showing_notices():
        cases = find_scans(dataset, labels)
        if not (folder.records / LEDGER_FILE).exists():
            raise UsageError(f"{out} holds no derivatives of imgpipe's. Run the level participant first.")
        summary = write_summary(folder, cases, alone=True)
    display.finished(summary, {case.name for case in cases})
    return not summary.left_out and all(row.status != "failed" for row in summary.rows)
