"""`run` and `bids`: from arguments to a cohort's run."""

from collections.abc import Sequence
from pathlib import Path

from imgpipe import viewer
from imgpipe.cli.options import load_with_settings, other_inputs
from imgpipe.cohort.display import Display
from imgpipe.cohort.run import lay_out, run_cohort
from imgpipe.engine.resources import Resources
from imgpipe.files import absolute
from imgpipe.io.selecting import EVERYTHING, Selection


def run_files(
    source: str,
    scans: Sequence[Path],
    out: Path,
    resources: Resources,
    inputs: Sequence[str] = (),
    settings: Sequence[str] = (),
    volume: int | None = None,
    time_points: bool = False,
    view: bool = False,
    selection: Selection = EVERYTHING,
) -> int:
    if view:
        viewer.check_can_view()
    pipeline = load_with_settings(source, settings)
    others = other_inputs(inputs)
    folder, cases = lay_out(
        pipeline, list(map(absolute, scans)), others, absolute(out), volume, time_points, selection
    )
    failed = run_cohort(folder, cases, resources, Display()).failed
    if view:
        viewer.view_run(folder.path, [case.name for case in cases], resources.device)
    return int(bool(failed))


def run_bids(
    dataset: Path, out: Path, level: str, labels: Sequence[str], settings: Sequence[str], resources: Resources
) -> int:
    from imgpipe import bids

    call = load_with_settings("brain-tissue", settings), absolute(dataset), absolute(out), labels
    return int(not (bids.run_group(*call) if level == "group" else bids.run_participants(*call, resources)))
