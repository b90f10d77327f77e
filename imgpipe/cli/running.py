"""`run`, `demo` and `bids`: from arguments to a cohort's run."""

from collections.abc import Sequence
from pathlib import Path

from imgpipe import io, viewer
from imgpipe.cli.options import load_with_settings, other_inputs
from imgpipe.cohort.display import Display
from imgpipe.cohort.run import lay_out, run_cohort
from imgpipe.engine.running import Resources
from imgpipe.errors import UsageError, suggest
from imgpipe.files import SAMPLES, absolute, shipped
from imgpipe.io.selecting import EVERYTHING, Selection
from imgpipe.ops.scores import match_objects

_GLYPH_SAMPLES = {"glyphs-train": ("train", 2000), "glyphs": ("test", 1000)}


def run_demo(pipeline: str, out: Path, device: str, view: bool) -> int:
    if pipeline not in (demos := [*SAMPLES, *_GLYPH_SAMPLES]):
        raise UsageError(f"There is no demo of '{pipeline}'. {suggest(pipeline, demos)}")
    if view:
        viewer.check_can_view()
    if pipeline in _GLYPH_SAMPLES:
        return _run_glyph_demo(absolute(out), device, view)
    sample = shipped("data") / SAMPLES[pipeline]
    status = run_files(pipeline, [sample], out, Resources(device))
    truth = sample.with_stem(f"{sample.stem}-truth")
    if truth.exists() and not status:
        found = io.read(absolute(out) / sample.stem / "labels.tif")
        matches = match_objects(found.data, io.read(truth).data)
        print(f"It matches {matches.matched} of the {matches.true} nuclei in the mask: F1 {matches.f1:.2f}.")
    if view:
        viewer.view_run(absolute(out), [io.stem(sample)], device)
    return status


def _run_glyph_demo(out: Path, device: str, view: bool) -> int:
    """Learn from one generated sample, and read another."""
    from imgpipe.cli.glyph_sample import glyph_sample

    train, test = paths = [out / "glyph-samples" / f"{name}.npz" for name, _ in _GLYPH_SAMPLES.values()]
    for seed, (path, (_, count)) in enumerate(zip(paths, _GLYPH_SAMPLES.values(), strict=True)):
        if not path.exists():
            io.write(glyph_sample(count, seed), path)
    model, resources = f"model={out / 'glyphs-train' / train.stem / 'model.npz'}", Resources(device)
    return run_files("glyphs-train", [train], out / "glyphs-train", resources) or run_files(
        "glyphs", [test], out / "glyphs", resources, [model], view=view
    )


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
