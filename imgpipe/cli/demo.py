"""`imgpipe demo`: each built-in pipeline on a sample."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from imgpipe import io, samples, viewer
from imgpipe.cli.running import run_files
from imgpipe.engine.resources import Resources
from imgpipe.errors import UsageError, suggest
from imgpipe.ops.scores import match_objects
from imgpipe.pipeline import built_in_pipelines
from imgpipe.samples.packaged import HEAD, NUCLEI
from imgpipe.values import Image


def run_demo(pipeline: str, out: Path, device: str, view: bool) -> int:
    if pipeline not in built_in_pipelines():
        raise UsageError(f"There is no demo of '{pipeline}'. {suggest(pipeline, built_in_pipelines())}")
    if view:
        viewer.check_can_view()

    def run(scan: Path, *inputs: str) -> int:
        return run_files(pipeline, [scan], out, Resources(device), inputs)

    def saved(name: str, make: Callable[[], Image]) -> Path:
        if not (path := out / "samples" / name).exists():
            io.write(make(), path)
        return path

    match pipeline:
        case "brain-tissue":
            status = run(HEAD)
        case "brain-tissue-t1-t2":
            print("The T2 is simulated from the T1.")
            status = run(HEAD, f"t2={saved('simulated-t2.nii.gz', samples.t2)}")
        case "lesion" | "refine":
            print(
                f"The lesion is simulated: {_millilitres(samples.lesion_truth()):.1f} mL in a healthy head."
            )
            status = run(saved("planted-lesion.nii.gz", samples.lesion))
        case "nuclei":
            if not (status := run(NUCLEI)):
                print(_against_the_truth(io.read(out / NUCLEI.stem / "labels.tif")))
        case _:
            print("The digits are generated from a font.")
            train = saved("train.npz", partial(samples.glyphs, 2000, seed=0))
            fitted = out / "fitted" if pipeline == "glyphs" else out
            status = run_files("glyphs-train", [train], fitted, Resources(device))
            if pipeline == "glyphs" and not status:
                status = run(saved("test.npz", partial(samples.glyphs, 1000, seed=1)), f"model={fitted}")
    if view:
        viewer.view(out, device=device)
    return status


def _millilitres(mask: Image) -> float:
    return mask.data.sum() * (mask.voxel_ml or 0)


def _against_the_truth(labels: Image) -> str:
    matches = match_objects(labels.data, samples.nuclei_truth().data)
    return f"It matches {matches.matched} of the {matches.true} nuclei in the mask: F1 {matches.f1:.2f}."
